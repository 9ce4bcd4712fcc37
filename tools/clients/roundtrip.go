package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/wal/batch"
)

const (
	recordsPerTopic = 2000
	// unset stands for a client's own choice of codec.
	unset = "default"
)

var codecs = []string{"gzip", "snappy", "lz4", "zstd"}

// client is a stock producer and consumer.
type client struct {
	name         string
	codecs       []string
	defaultCodec batch.Codec
	// values is what produce is given for a topic.
	values  func(topic string) []string
	produce func(ctx context.Context, topic, codec string, values []string) error
	// consume reads the topics in the group that has the client's name, and compares what it gets with want.
	consume func(ctx context.Context, topics, want []string) error
}

func (c client) settings() []string { return append([]string{unset}, c.codecs...) }

// sampleValues shrink under every codec even one at a time, as some clients send a batch plain if it does not.
func sampleValues(topic string) []string {
	values := make([]string, recordsPerTopic)
	for i := range values {
		values[i] = fmt.Sprintf("%s-%d-%s", topic, i, strings.Repeat("é.", 100+i%50))
	}
	return values
}

// roundTrip writes a topic for each codec, and reads them all with one consumer.
func (s *suite) roundTrip(ctx context.Context, c client) error {
	var topics, all []string
	for _, codec := range c.settings() {
		topic := c.name + "-" + codec
		values := c.values(topic)
		topics, all = append(topics, topic), append(all, values...)
		stored, named := batch.ParseCodec(codec)
		if !named {
			stored = c.defaultCodec
		}
		if err := s.createTopic(ctx, topic, 3, nil); err != nil {
			return err
		}
		if err := c.produce(ctx, topic, codec, values); err != nil {
			return fmt.Errorf("producing %s: %w", topic, err)
		}
		if err := s.checkStored(ctx, topic, stored, values); err != nil {
			return fmt.Errorf("topic %s: %w", topic, err)
		}
	}
	if err := c.consume(ctx, topics, all); err != nil {
		return fmt.Errorf("consuming: %w", err)
	}
	return s.checkCommitted(ctx, c.name, len(all))
}

// checkStored checks that a topic holds the values, in their order within each partition, under the codec.
func (s *suite) checkStored(ctx context.Context, topic string, codec batch.Codec, values []string) error {
	ends, err := s.admin.ListEndOffsets(ctx, topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return err
	}
	count := 0
	ends.Each(func(end kadm.ListedOffset) { count += int(end.Offset) })
	records, err := s.read(ctx, count, kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	next := map[int32]int{}
	for _, r := range records {
		if got := batch.Codec(r.Attrs.CompressionType()); got != codec {
			return fmt.Errorf("the batch at offset %d of partition %d is %v, want %v", r.Offset, r.Partition, got, codec)
		}
		skipped := slices.Index(values[next[r.Partition]:], string(r.Value))
		if skipped < 0 {
			return fmt.Errorf("offset %d of partition %d is out of order or was not sent: %.60q", r.Offset, r.Partition, r.Value)
		}
		next[r.Partition] += skipped + 1
	}
	return sameValues(valuesOf(records), values)
}

func (s *suite) checkCommitted(ctx context.Context, group string, want int) error {
	offsets, err := s.admin.FetchOffsets(ctx, group)
	if err := errors.Join(err, offsets.Error()); err != nil {
		return err
	}
	got := 0
	offsets.Each(func(o kadm.OffsetResponse) { got += int(o.At) })
	if got != want {
		return fmt.Errorf("group %s has committed %d records, want %d", group, got, want)
	}
	return nil
}

// sameValues compares in any order, since partitions interleave.
func sameValues(got, want []string) error {
	got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
	if len(got) != len(want) {
		return fmt.Errorf("got %d records, want %d", len(got), len(want))
	}
	for i := range got {
		if got[i] != want[i] {
			return fmt.Errorf("got record %.60q, want %.60q", got[i], want[i])
		}
	}
	return nil
}

// printed makes a client's consume from a consumer that returns its values.
func printed(consume func(ctx context.Context, topics []string, count int) ([]string, error)) func(context.Context, []string, []string) error {
	return func(ctx context.Context, topics, want []string) error {
		got, err := consume(ctx, topics, len(want))
		return cmp.Or(err, sameValues(got, want))
	}
}

// withCodec adds a codec to a command line, after the given flag and prefix.
func withCodec(args []string, flag, prefix, codec string) []string {
	if codec == unset {
		return args
	}
	return append(args, flag, prefix+codec)
}
