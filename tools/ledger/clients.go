package ledger

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Topic is where a ledger's records go. It makes franz-go clients that hide no fault.
type Topic struct {
	Name    string
	Brokers []string
	Backoff time.Duration // between a client's tries; at least 10 ms
}

// Connect makes a client that does not take a kill during its handshake for a sign that the broker wants TLS.
func (t Topic) Connect(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(t.Brokers...), kgo.AlwaysRetryEOF(), kgo.MetadataMinAge(t.Backoff),
		kgo.RetryBackoffFn(func(int) time.Duration { return t.Backoff }))...)
}

// Producer makes an idempotent acks=all producer that never blocks, and fails rather than start a new sequence.
func (t Topic) Producer(options ...kgo.Opt) (*kgo.Client, error) {
	return t.Connect(append(options, kgo.DefaultProduceTopic(t.Name), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MaxBufferedRecords(math.MaxInt32), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.StopProducerOnDataLossDetected())...)
}

// Consumer makes a consumer that begins at the start, and fails rather than reset its offset.
func (t Topic) Consumer(options ...kgo.Opt) (*kgo.Client, error) {
	return t.Connect(append(options, kgo.ConsumeTopics(t.Name), kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()))...)
}

// Audit reads the topic afresh, while no record is in flight, and returns the ledger's first fault.
func (l *Ledger) Audit(ctx context.Context, t Topic) error {
	consumer, err := t.Consumer()
	if err != nil {
		return err
	}
	defer consumer.Close()
	ends, err := kadm.NewClient(consumer).ListEndOffsets(ctx, t.Name)
	if err := errors.Join(err, ends.Error()); err != nil {
		return fmt.Errorf("asking where %s ends: %w", t.Name, err)
	}
	return l.audit(func(yield func(*kgo.Record, error) bool) {
		var next [Partitions]int64
		for p := range int32(Partitions) {
			for end := ends[t.Name][p].Offset; next[p] < end; {
				fetches := consumer.PollFetches(ctx)
				if err := fetches.Err(); err != nil {
					yield(nil, fmt.Errorf("reading %s back: partition %d gave %d of %d records: %w", t.Name, p, next[p], end, err))
					return
				}
				for r := range fetches.RecordsAll() {
					if next[r.Partition] = r.Offset + 1; !yield(r, nil) {
						return
					}
				}
			}
		}
	})
}
