package shard

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard/id"
	"millrace/wal"
	"millrace/wal/batch"
)

// Append is one checked batch on its way to a partition, and what became of it.
type Append struct {
	Partition id.Partition
	Batch     batch.Batch

	// Code may be set beforehand, for a refused batch whose answer needs only Start.
	Code      int16
	Duplicate bool // the log held the batch already
	Base      id.Offset
	Timestamp int64     // the latest in the stored batch
	Start     id.Offset // the partition's first offset, if it has a leader here

	of *Appends
}

// Appends is one request's batches for one shard. It may be used again after Done.
type Appends struct {
	Items []*Append
	// Done is called on that shard, once every item is committed or refused.
	Done func()

	taken, open int
}

// Append appends batches to partitions that this shard owns, after all that came before them. It reports whether it is
// finished with the batches' bytes; otherwise they are needed until Done, because the disk has to catch up first.
func (s *Shard) Append(a *Appends) (copied bool) {
	a.taken, a.open = 0, len(a.Items)+1
	if len(s.stalled) == 0 && s.take(a) {
		return true
	}
	s.stalled = append(s.stalled, a)
	return false
}

func (s *Shard) take(a *Appends) (all bool) {
	for ; a.taken < len(a.Items); a.taken++ {
		item := a.Items[a.taken]
		r, code := s.leader(item.Partition, id.NoTerm)
		if item.of = a; r == nil {
			item.committed(code)
			continue
		}
		if r.log.Congested() && !r.log.Full() {
			return false
		}
		r.produce(item)
	}
	a.finishOne()
	return true
}

func (s *Shard) resumeAppends() {
	count := 0
	for count < len(s.stalled) && s.take(s.stalled[count]) {
		count++
	}
	s.stalled = slices.Delete(s.stalled, 0, count)
}

func (s *Shard) canResumeAppends() bool {
	if len(s.stalled) == 0 {
		return false
	}
	first := s.stalled[0]
	r, _ := s.leader(first.Items[first.taken].Partition, id.NoTerm)
	return r == nil || !r.log.Congested() || r.log.Full()
}

// timeOutAppends answers the appends that wait for a disk with no space left. They may yet commit. Until they are answered
// their requests hold memory, and enough of those would keep the shard from reading any other.
func (s *Shard) timeOutAppends() {
	for _, log := range s.Store.Stuck() {
		r := s.replicas[log.Partition()]
		r.waiters = slices.DeleteFunc(r.waiters, func(w waiter) bool {
			a, ok := w.committer.(*Append)
			if ok {
				a.committed(kerr.RequestTimedOut.Code)
			}
			return ok
		})
	}
}

func (a *Append) committed(code int16) {
	if a.Code == 0 {
		a.Code = code
	}
	a.of.finishOne()
}

func (a *Appends) finishOne() {
	if a.open--; a.open == 0 {
		a.Done()
	}
}

func (r *Replica) produce(a *Append) {
	if a.Start = r.state.Start(); a.Code != 0 {
		a.committed(a.Code)
		return
	}
	switch verdict := r.state.Judge(a.Batch, r.log.Next()); {
	case int64(len(a.Batch)) > r.config.SegmentBytes:
		a.committed(kerr.RecordListTooLarge.Code)
	case verdict.Duplicate:
		// The first copy may still be on its way to the disk.
		a.Duplicate, a.Base, a.Timestamp = true, verdict.Base, verdict.Timestamp
		r.await(a)
	case r.log.Full():
		r.state.Defer(a.Batch)
		a.committed(kerr.KafkaStorageError.Code)
	case verdict.Refusal != nil:
		a.committed(verdict.Refusal.Code)
	default:
		a.Base, a.Timestamp = r.log.Next(), a.Batch.MaxTimestamp()
		r.append(a.Batch)
		r.await(a)
	}
}

// append is the one way into a log's segments.
func (r *Replica) append(b batch.Batch) {
	c := r.config
	b.Stamp(r.log.Next(), r.Epoch())
	r.log.Append(b, wal.Roll{Bytes: c.SegmentBytes, Ms: c.SegmentMs - int64(r.jitter*float64(min(c.SegmentJitterMs, c.SegmentMs)))})
	r.raft.Appended(int64(b.NextOffset() - b.BaseOffset()))
}

// appendOwn appends the broker's own records as one batch, and calls done in the order of the calls. They use the disk's
// reserve, so that consumers can commit and topics be deleted when it is full, and are bounded by the requests in flight.
func (r *Replica) appendOwn(records []batch.Record, done func(code int16)) {
	b := batch.Build(r.shard.now.UnixMilli(), records)
	switch {
	case len(b) > r.config.Rules.MaxBytes:
		r.await(onCommit(func(int16) { done(kerr.MessageTooLarge.Code) }))
	case r.coordinator != nil && r.log.Overdrawn():
		// The rest of the reserve is for the deletions that free space.
		r.await(onCommit(func(int16) { done(kerr.KafkaStorageError.Code) }))
	default:
		r.append(b)
		r.await(onCommit(done))
	}
}
