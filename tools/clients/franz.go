package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/wal/batch"
)

var franzCodecs = map[string]kgo.CompressionCodec{
	"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func (s *suite) franz() client {
	const name = "franz-go"
	return client{name: name, codecs: codecs, defaultCodec: batch.Snappy, values: sampleValues,
		produce: func(ctx context.Context, topic, codec string, values []string) error {
			if codec == unset {
				return s.write(ctx, topic, values)
			}
			return s.write(ctx, topic, values, kgo.ProducerBatchCompression(franzCodecs[codec]))
		},
		consume: printed(func(ctx context.Context, topics []string, count int) ([]string, error) {
			records, err := s.read(ctx, count, kgo.ConsumeTopics(topics...), kgo.ConsumerGroup(name))
			return valuesOf(records), err
		}),
	}
}

func (s *suite) write(ctx context.Context, topic string, values []string, options ...kgo.Opt) error {
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, kgo.StringRecord(value))
	}
	return s.writeRecords(ctx, topic, records, options...)
}

func (s *suite) writeRecords(ctx context.Context, topic string, records []*kgo.Record, options ...kgo.Opt) error {
	producer, err := s.connect(append(options, kgo.DefaultProduceTopic(topic))...)
	if err != nil {
		return err
	}
	defer producer.Close()
	return producer.ProduceSync(ctx, records...).FirstErr()
}

// read polls until it has count records, and commits them if it is in a group.
func (s *suite) read(ctx context.Context, count int, options ...kgo.Opt) (records []*kgo.Record, err error) {
	consumer, err := s.connect(options...)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	for len(records) < count {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("after %d of %d records: %w", len(records), count, err)
		}
		records = append(records, fetches.Records()...)
	}
	if member, _ := consumer.GroupMetadata(); member != "" {
		err = consumer.CommitUncommittedOffsets(ctx)
	}
	return records, err
}

func valuesOf(records []*kgo.Record) (values []string) {
	for _, r := range records {
		values = append(values, string(r.Value))
	}
	return values
}
