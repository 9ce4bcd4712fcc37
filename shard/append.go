package shard

import (
	"math"
	"slices"
	"time"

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
	// Acks is the request's. With 0 or 1, an item is done once this replica has it durably.
	Acks int16
	// Deadline is when the items that still wait for other replicas get REQUEST_TIMED_OUT.
	Deadline time.Time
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
			if follower := s.replicas[item.Partition]; follower != nil && item.Code == 0 {
				follower.state.Defer(item.Batch)
			}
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
		s.replicas[log.Partition()].timeOut(func(*Appends) bool { return true })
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
	waiters := &r.hasty
	if a.of.Acks < 0 {
		waiters = &r.waiters
	}
	switch verdict := r.state.Judge(a.Batch, r.log.Next()); {
	case int64(len(a.Batch)) > r.config.SegmentBytes:
		a.committed(kerr.RecordListTooLarge.Code)
	case r.config.Restore != "":
		r.state.Defer(a.Batch)
		a.committed(kerr.KafkaStorageError.Code)
	case a.of.Acks < 0 && r.underReplicated():
		r.state.Defer(a.Batch)
		a.committed(kerr.NotEnoughReplicas.Code)
	case verdict.Duplicate:
		// The first copy may still be on its way to the disks.
		a.Duplicate, a.Base, a.Timestamp = true, verdict.Base, verdict.Timestamp
		r.awaitIn(waiters, a)
	case r.log.Full():
		r.state.Defer(a.Batch)
		a.committed(kerr.KafkaStorageError.Code)
	case verdict.Refusal != nil:
		a.committed(verdict.Refusal.Code)
	default:
		a.Base, a.Timestamp = r.log.Next(), a.Batch.MaxTimestamp()
		r.append(a.Batch)
		r.awaitIn(waiters, a)
	}
}

// append is a leader's one way into its segments.
func (r *Replica) append(b batch.Batch) {
	b.Stamp(r.log.Next(), r.Epoch())
	r.log.Append(b, r.roll())
	if r.stir(); r.cloud != nil {
		r.cloud.waiting += int64(len(b))
	}
}

// appendControl appends a control entry, and calls done with 0 once it is committed, however few replicas are in sync.
func (r *Replica) appendControl(entry []byte, done func(code int16)) {
	if entry != nil {
		r.log.AppendControl(entry)
		r.stir()
	}
	r.await(onCommit(func(code int16) {
		if code == kerr.NotEnoughReplicasAfterAppend.Code {
			code = 0
		}
		done(code)
	}))
}

func (r *Replica) roll() wal.Roll {
	c := r.config
	if c == nil {
		// A follower that has restarted can be sent batches before it knows its topic.
		return wal.Roll{Bytes: math.MaxInt32, Ms: math.MaxInt64}
	}
	bytes := c.SegmentBytes
	if c.Remote && c.LocalRetentionBytes >= 0 {
		// Only whole segments are evicted, so several must fit in the limit.
		bytes = min(bytes, max(c.LocalRetentionBytes/retentionParts, minEarlySegment))
	}
	return wal.Roll{Bytes: bytes, Ms: c.SegmentMs - int64(r.jitter*float64(min(c.SegmentJitterMs, c.SegmentMs)))}
}

// appendOwn appends the broker's own records as one batch, and calls done in the order of the calls. They use the disk's
// reserve, so that consumers can commit and topics be deleted when it is full, and are bounded by the requests in flight.
func (r *Replica) appendOwn(records []batch.Record, done func(code int16)) {
	b := batch.Build(r.shard.now.UnixMilli(), records)
	switch {
	case len(b) > r.config.Rules.MaxBytes:
		r.await(onCommit(func(int16) { done(kerr.MessageTooLarge.Code) }))
	case r.underReplicated():
		r.await(onCommit(func(int16) { done(kerr.NotEnoughReplicas.Code) }))
	case r.coordinator != nil && r.log.Overdrawn():
		// The rest of the reserve is for the deletions that free space.
		r.await(onCommit(func(int16) { done(kerr.KafkaStorageError.Code) }))
	default:
		r.append(b)
		r.await(onCommit(done))
	}
}
