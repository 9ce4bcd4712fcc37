// Package load is a load generator for any Kafka-protocol broker, cheap enough to saturate a fast one from one core.
//
// Producers are idempotent, use acks=all and keep five requests in flight. A request is encoded once; partition,
// sequence, time and CRC are patched in place. Consumers walk batch headers and decode no records. All of them run
// on a few threads over raw sockets, and allocate nothing for a request.
//
// CreateTopic rides out the errors of a topic that is still starting. After that, any error ends a run. Touch and Failover
// are apart from runs: they write once to each partition, and retry until a leader takes it.
package load

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"millrace/shard/id"
)

const (
	stallTimeout    = time.Minute
	maxClients      = 10_000
	maxPartitions   = 100_000
	maxRequestBytes = 64 << 20
	drainPoll       = time.Millisecond
)

// Shape is what the producers send.
type Shape struct {
	Producers  int
	Partitions int
	Batches    int // in a request, each for another partition
	Records    int // in a batch
	ValueBytes int // of a record; values are random
}

func (s Shape) requestBytes() int64 { return int64(s.Batches) * int64(s.Records) * int64(s.ValueBytes) }

func (s Shape) check() error {
	switch {
	case s.Producers < 1 || s.Producers > maxClients:
		return fmt.Errorf("%d producers: choose 1 to %d", s.Producers, maxClients)
	case s.Partitions < 1 || s.Partitions > maxPartitions:
		return fmt.Errorf("%d partitions: choose 1 to %d", s.Partitions, maxPartitions)
	case s.Batches < 1 || s.Batches > s.Partitions:
		return fmt.Errorf("%d batches a request: choose 1 to %d, since each goes to another partition", s.Batches, s.Partitions)
	case s.Records < 1:
		return fmt.Errorf("%d records a batch: choose 1 or more", s.Records)
	case s.ValueBytes < dueBytes:
		return fmt.Errorf("values of %d bytes: choose %d or more, to hold the time of sending", s.ValueBytes, dueBytes)
	case float64(s.Batches)*float64(s.Records)*float64(s.ValueBytes) > maxRequestBytes:
		return fmt.Errorf("a request would exceed %d MiB: choose fewer batches, fewer records or smaller values", maxRequestBytes>>20)
	}
	return nil
}

// Plan is one run. Sizes and rates count record values only.
type Plan struct {
	Topic     *Topic  // gets the load of its shape; nil for a replay alone
	Rate      float64 // bytes a second, offered whatever the broker does; 0 is as fast as it answers
	Consumers int     // each tails the whole of Topic
	Replay    Replay

	Ramp     time.Duration // not measured
	Duration time.Duration // measured; 0 lasts until MaxBytes are written or the replay is over
	MaxBytes int64         // ends the run early; 0 is no limit
	Threads  int

	// AtEdge, if set, is called as the measured time begins and as it ends.
	AtEdge func()
}

// Replay has consumers share the partitions of a topic that earlier runs filled, and read them from the start.
type Replay struct {
	Topic     *Topic
	Consumers int
	Rate      float64 // bytes a second, over and over for as long as the run lasts; 0 is one pass at full speed
}

func (p Plan) check() error {
	switch {
	case p.Consumers < 0 || p.Consumers > maxClients:
		return fmt.Errorf("%d consumers: choose 0 to %d", p.Consumers, maxClients)
	case p.Threads < 1 || p.Threads > maxClients:
		return fmt.Errorf("%d threads: choose 1 to %d", p.Threads, maxClients)
	case p.Rate == 0:
		return nil
	}
	// A slower pace could not be told from a broker that has stalled.
	if slowest := 2 * float64(p.Topic.shape.requestBytes()) / stallTimeout.Seconds(); !(p.Rate >= slowest) {
		return fmt.Errorf("a rate of %g MB/s: choose %g or more, or 0 for no limit", p.Rate/1e6, math.Ceil(slowest/1e3)/1e3)
	}
	return nil
}

// Counts are numbers of records.
type Counts struct{ Produced, Consumed, Replayed int64 }

// Result is what a run measured. Latencies begin when a batch was due to be sent, not when it could be.
type Result struct {
	Elapsed  time.Duration // the measured time
	Measured Counts        // within it
	Total    Counts        // with the ramp and the draining
	Ack      Histogram     // until the producer had the answer
	Delivery Histogram     // until a tailing consumer had the batch
}

type run struct {
	plan    Plan
	workers []*worker
	clients int
	began   time.Time
	until   time.Duration // nothing is due from then on

	unfinished atomic.Int64 // producers, and consumers that replay once
	finished   chan struct{}
	stopped    atomic.Bool
}

func (r *run) clock() time.Duration { return time.Since(r.began) }

func (r *run) finish() {
	if r.unfinished.Add(-1) == 0 {
		close(r.finished)
	}
}

// Run applies the load. It returns once all that was due has been acknowledged and has reached every consumer.
func Run(ctx context.Context, plan Plan) (*Result, error) {
	if err := plan.check(); err != nil {
		return nil, err
	}
	r := &run{plan: plan, until: never, finished: make(chan struct{})}
	if plan.Duration > 0 {
		r.until = plan.Ramp + plan.Duration
	}
	defer func() {
		for _, w := range r.workers {
			w.close()
		}
	}()
	for _, add := range []func(context.Context) error{r.addProducers, r.addConsumers, r.addReplay} {
		if err := add(ctx); err != nil {
			return nil, err
		}
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var threads sync.WaitGroup
	r.began = time.Now()
	for _, w := range r.workers {
		threads.Go(func() {
			if err := w.loop(); err != nil {
				fail(err)
			}
		})
	}
	go r.watch(ctx, fail)
	result := r.measure(ctx)
	r.stopped.Store(true)
	threads.Wait()
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	for _, w := range r.workers {
		result.Ack.merge(&w.ack)
		result.Delivery.merge(&w.delivery)
		for partition, records := range w.acked {
			plan.Topic.ends[partition] += id.Offset(records)
		}
	}
	return result, nil
}

func (r *run) counts() (c Counts) {
	for _, w := range r.workers {
		c.Produced += w.produced.Load()
		c.Consumed += w.consumed.Load()
		c.Replayed += w.replayed.Load()
	}
	return c
}

func (r *run) watch(ctx context.Context, fail context.CancelCauseFunc) {
	for last := (Counts{}); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(stallTimeout):
		}
		now := r.counts()
		if now == last {
			fail(fmt.Errorf("the broker has acknowledged and delivered nothing for %v", stallTimeout))
		}
		last = now
	}
}

func (r *run) measure(ctx context.Context) *Result {
	waitUntil := func(at time.Duration) {
		select {
		case <-ctx.Done():
		case <-r.finished:
		case <-time.After(at - r.clock()):
		}
	}
	edge := func() (time.Duration, Counts) {
		if r.plan.AtEdge != nil {
			defer r.plan.AtEdge()
		}
		return r.clock(), r.counts()
	}
	waitUntil(r.plan.Ramp)
	from, before := edge()
	waitUntil(r.until)
	to, after := edge()
	waitUntil(never)
	for ctx.Err() == nil && r.counts().Consumed < r.counts().Produced*int64(r.plan.Consumers) {
		time.Sleep(drainPoll)
	}
	return &Result{Elapsed: to - from, Total: r.counts(), Measured: Counts{
		after.Produced - before.Produced, after.Consumed - before.Consumed, after.Replayed - before.Replayed,
	}}
}
