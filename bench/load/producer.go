package load

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard/id"
)

// inFlight is the most requests that an idempotent producer may have unanswered.
const inFlight = 5

// producer sends to its partitions in turn. Its n-th request follows from n and its due time alone, so one that a
// full socket cut short is stamped again instead of being kept.
type producer struct {
	worker     *worker
	conn       *conn
	id         id.Producer
	epoch      int16
	partitions []int32
	first      int64 // where in partitions it begins

	quota    int64         // requests
	firstDue time.Duration // under a rate
	interval time.Duration // between requests; 0 is as fast as the answers come

	queued, written, answered int64 // requests
	partial                   int   // bytes written of the request after the last whole one
	due                       [inFlight]time.Duration
	finished                  bool
}

func (p *producer) nextDue(now time.Duration) time.Duration {
	due := now
	if p.interval > 0 {
		due = p.firstDue + time.Duration(p.queued)*p.interval
	}
	if p.queued == p.quota || due >= p.worker.run.until {
		return never
	}
	return due
}

func (p *producer) wakeAt() time.Duration {
	if p.interval == 0 || p.queued-p.answered == inFlight {
		return never
	}
	return p.nextDue(0)
}

func (p *producer) send(now time.Duration) error {
	for p.queued-p.answered < inFlight && p.nextDue(now) <= now {
		p.due[p.queued%inFlight] = p.nextDue(now)
		p.queued++
	}
	if !p.finished && p.answered == p.queued && p.nextDue(now) == never {
		p.finished = true
		p.worker.run.finish()
	}
	if p.written == p.queued || p.conn.full {
		return nil
	}
	size, end := len(p.worker.run.plan.Topic.template.request), 0
	for n := p.written; n < p.queued; n++ {
		p.stamp(p.worker.requests[end:end+size], n)
		end += size
	}
	sent, err := p.conn.write(p.worker.requests[p.partial:end])
	p.written += int64((p.partial + sent) / size)
	p.partial = (p.partial + sent) % size
	return err
}

func (p *producer) stamp(request []byte, n int64) {
	r := p.worker.run
	be.PutUint32(request[correlationAt:], uint32(n))
	due, count := p.due[n%inFlight], int64(len(p.partitions))
	s := stamp{producerID: p.id, epoch: p.epoch, due: due, unixMilli: r.began.UnixMilli() + due.Milliseconds()}
	for i := range r.plan.Topic.shape.Batches {
		batch := n*int64(r.plan.Topic.shape.Batches) + int64(i)
		s.partition = p.partitions[(p.first+batch)%count]
		s.sequence = batch / count * int64(r.plan.Topic.shape.Records)
		r.plan.Topic.template.patch(request, i, s)
	}
}

func (p *producer) receive(response []byte) error {
	w, shape := p.worker, p.worker.run.plan.Topic.shape
	in := kbin.Reader{Src: response}
	if correlation := in.Int32(); correlation != int32(p.answered) || p.answered == p.written {
		return fmt.Errorf("the broker answered Produce %d out of turn", correlation)
	}
	batches := 0
	for range in.ArrayLen() {
		in.Span(int(in.Int16())) // topic
		for range in.ArrayLen() {
			partition, code := in.Int32(), in.Int16()
			in.Span(24) // base offset, append time, log start offset
			if code != 0 {
				return fmt.Errorf("produce to partition %d: %w", partition, kerr.ErrorForCode(code))
			}
			if partition < 0 || int(partition) >= len(w.acked) {
				return fmt.Errorf("the broker acknowledged partition %d, which the topic does not have", partition)
			}
			w.acked[partition] += int64(shape.Records)
			batches++
		}
	}
	if !in.Ok() || batches != shape.Batches {
		return fmt.Errorf("a malformed Produce response answers %d of %d batches", batches, shape.Batches)
	}
	if due := p.due[p.answered%inFlight]; due >= w.run.plan.Ramp {
		w.ack.add(w.now - due)
	}
	p.answered++
	w.produced.Add(int64(shape.Batches * shape.Records))
	return nil
}
