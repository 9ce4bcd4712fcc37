package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/shard/id"
)

// ID asks the broker for the topic's id.
func (t *Topic) ID(ctx context.Context) (id.UUID, error) {
	topics, err := kadm.NewClient(t.client).ListTopics(ctx, t.Name)
	return id.UUID(topics[t.Name].ID), errors.Join(err, topics.Error())
}

// StoredPerValueByte is the bytes of batches for each byte of values.
func (t *Topic) StoredPerValueByte() float64 {
	return float64(len(t.template.batch)) / float64(t.shape.Records*t.shape.ValueBytes)
}

// Local is the bytes of values that each partition still serves from the broker's own disk.
func (t *Topic) Local(ctx context.Context) ([]int64, error) {
	listed, err := kadm.NewClient(t.client).ListLocalLogStartOffsets(ctx, t.Name)
	return t.bytesFrom(listed, 0), errors.Join(err, listed.Error())
}

// Waiting is the bytes of values that each partition has not uploaded.
func (t *Topic) Waiting(ctx context.Context) ([]int64, error) {
	listed, err := kadm.NewClient(t.client).ListLatestRemoteOffsets(ctx, t.Name)
	return t.bytesFrom(listed, 1), errors.Join(err, listed.Error())
}

func (t *Topic) bytesFrom(listed kadm.ListedOffsets, skip int64) []int64 {
	bytes := make([]int64, len(t.ends))
	for partition, end := range t.ends {
		bytes[partition] = (int64(end) - listed[t.Name][int32(partition)].Offset - skip) * int64(t.shape.ValueBytes)
	}
	return bytes
}

// Fill writes about so many bytes of values to one partition of a lone broker.
func (t *Topic) Fill(ctx context.Context, partition int32, bytes int64) error {
	one := *t // it shares the ends
	one.routes = []route{{node: t.routes[0].node, addr: t.routes[0].addr, partitions: []int32{partition}}}
	_, err := Run(ctx, Plan{Topic: &one, MaxBytes: bytes, Threads: 1})
	return err
}

// Seek fetches from a place in a lone broker's partition, 0 being its start and 1 its end, as a consumer that has just
// moved there would. It returns when the records came, and then checks the first batch.
func (t *Topic) Seek(ctx context.Context, partition int32, place float64) (arrived time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	offset := min(id.Offset(place*float64(t.ends[partition])), t.ends[partition]-1)
	var batches []byte
	for len(batches) == 0 && err == nil {
		batches, err = t.fetch(ctx, t.routes[0].node, partition, offset, fetchBytes, fetchWaitMillis)
	}
	if arrived = time.Now(); err == nil {
		err = t.template.check(batches)
	}
	if err != nil {
		return arrived, fmt.Errorf("seek to offset %d of partition %d of %s: %w", offset, partition, t.Name, err)
	}
	if base := id.Offset(be.Uint64(batches)); offset < base || offset >= base+id.Offset(t.shape.Records) {
		return arrived, fmt.Errorf("a seek to offset %d of partition %d of %s gave the batch at %d", offset, partition, t.Name, base)
	}
	return arrived, nil
}

// Consume reads a partition from its start to its end with a franz-go consumer on its defaults.
func (t *Topic) Consume(ctx context.Context, partition int32) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(t.brokers...),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{t.Name: {partition: kgo.NewOffset().AtStart()}}))
	if err != nil {
		return err
	}
	defer client.Close()
	for next := id.Offset(0); next < t.ends[partition]; {
		poll, cancel := context.WithTimeout(ctx, stallTimeout)
		fetches := client.PollFetches(poll)
		cancel()
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("consume offset %d of %s: %w", next, t.Name, err)
		}
		for record := range fetches.RecordsAll() {
			if id.Offset(record.Offset) != next || len(record.Value) != t.shape.ValueBytes {
				return fmt.Errorf("got %d bytes at offset %d of %s, want %d at %d", len(record.Value), record.Offset, t.Name, t.shape.ValueBytes, next)
			}
			next++
		}
	}
	return nil
}
