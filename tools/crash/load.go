package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/tools/ledger"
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

const tailer = "the tailing consumer"

// load is the clients of one topic. They outlive the kills, so that their retries test idempotence across restarts.
type load struct {
	topic     ledger.Topic
	ledger    *ledger.Ledger
	producers []*kgo.Client
	consumer  *kgo.Client
	tailing   sync.WaitGroup
}

func (l *load) open() (err error) {
	for range shapes {
		producer, err := l.topic.Producer(kgo.ProducerLinger(0))
		if err != nil {
			return err
		}
		l.producers = append(l.producers, producer)
	}
	if l.consumer, err = l.topic.Consumer(); err == nil {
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
		if _, down := errors.AsType[*net.OpError](fetches.Err()); !down && fetches.Err() != nil {
			l.ledger.Fail(fmt.Errorf("%s failed: %w", tailer, fetches.Err()))
		}
		for r := range fetches.RecordsAll() {
			l.ledger.Consumed(tailer, r)
		}
		if l.ledger.Tally().Repeated > 0 {
			l.ledger.Fail(errors.New(tailer + " was sent back to records that it had"))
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
				partition := uint16(random.IntN(ledger.Partitions))
				for range s.burst {
					r := l.ledger.Send(uint16(i), partition, uint32(random.IntN(s.maxSize)))
					l.producers[i].Produce(context.Background(), r, l.ledger.Answered)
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
	return l.ledger.Audit(ctx, l.topic)
}
