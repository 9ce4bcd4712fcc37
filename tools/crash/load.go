package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// shape is how one producer writes: bursts of records, each burst to one partition.
type shape struct {
	burst, maxSize int
	pause          time.Duration
}

// The first two go through the journal, the last straight to segments, and the third either way.
// The pauses bound the bytes of a round.
var shapes = []shape{
	{burst: 1, maxSize: 100, pause: 50 * time.Microsecond},
	{burst: 20, maxSize: 500, pause: time.Millisecond},
	{burst: 16, maxSize: 12 << 10, pause: 4 * time.Millisecond},
	{burst: 8, maxSize: 128 << 10, pause: 8 * time.Millisecond},
}

// load is the clients of one topic. They outlive the kills, so that their retries test idempotence across restarts.
type load struct {
	addr, topic string
	ledger      *ledger
	producers   []*kgo.Client
	consumer    *kgo.Client
	tailing     sync.WaitGroup
}

// connect makes a client that finds a restarted broker at once, and does not take a kill during its handshake for a
// sign that the broker wants TLS.
func connect(addr string, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(addr), kgo.AlwaysRetryEOF(), kgo.MetadataMinAge(10*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))...)
}

func (l *load) reader() (*kgo.Client, error) {
	return connect(l.addr, kgo.ConsumeTopics(l.topic), kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NoResetOffset()))
}

func (l *load) open() (err error) {
	for range shapes {
		producer, err := connect(l.addr, kgo.DefaultProduceTopic(l.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.ProducerLinger(0), kgo.MaxBufferedRecords(math.MaxInt32),
			kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.StopProducerOnDataLossDetected())
		if err != nil {
			return err
		}
		l.producers = append(l.producers, producer)
	}
	if l.consumer, err = l.reader(); err == nil {
		l.tailing.Go(l.tail)
	}
	return err
}

func (l *load) close() {
	for _, producer := range l.producers {
		producer.Close()
	}
	if l.consumer != nil {
		l.consumer.Close()
	}
	l.tailing.Wait()
}

func (l *load) tail() {
	for {
		fetches := l.consumer.PollFetches(context.Background())
		if fetches.IsClientClosed() {
			return
		}
		// A broker that is down is no fault; such an error comes with no records.
		if _, down := errors.AsType[*net.OpError](fetches.Err()); !down || fetches.NumRecords() > 0 {
			l.ledger.consumed(fetches)
		}
	}
}

// during sends records for as long as event takes.
func (l *load) during(seed uint64, event func()) {
	ctx, stop := context.WithCancel(context.Background())
	var sending sync.WaitGroup
	for i, s := range shapes {
		sending.Go(func() {
			for random := rand.New(rand.NewPCG(seed, uint64(i))); ctx.Err() == nil; time.Sleep(s.pause) {
				partition := uint16(random.IntN(partitions))
				for range s.burst {
					r := l.ledger.send(uint16(i), partition, uint32(random.IntN(s.maxSize)))
					l.producers[i].Produce(context.Background(), r, l.ledger.answered)
				}
			}
		})
	}
	event()
	stop()
	sending.Wait()
}

// audit lets the producers finish their retries, then reads the topic afresh and checks it.
func (l *load) audit(ctx context.Context) error {
	for i, producer := range l.producers {
		if err := producer.Flush(ctx); err != nil {
			return fmt.Errorf("producer %d still has %d records unanswered: %w", i, producer.BufferedProduceRecords(), err)
		}
	}
	logs, err := l.readAll(ctx)
	if err != nil {
		return fmt.Errorf("reading %s back: %w", l.topic, err)
	}
	return l.ledger.audit(logs)
}

func (l *load) readAll(ctx context.Context) (logs [partitions][]*kgo.Record, err error) {
	reader, err := l.reader()
	if err != nil {
		return logs, err
	}
	defer reader.Close()
	ends, err := kadm.NewClient(reader).ListEndOffsets(ctx, l.topic)
	if err := errors.Join(err, ends.Error()); err != nil {
		return logs, err
	}
	for p := range int32(partitions) {
		for end := ends[l.topic][p].Offset; end > 0 && (logs[p] == nil || logs[p][len(logs[p])-1].Offset+1 < end); {
			fetches := reader.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return logs, fmt.Errorf("partition %d gave %d of %d records: %w", p, len(logs[p]), end, err)
			}
			for r := range fetches.RecordsAll() {
				logs[r.Partition] = append(logs[r.Partition], r)
			}
		}
	}
	return logs, nil
}
