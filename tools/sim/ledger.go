package main

import (
	"bytes"
	"fmt"
	"time"

	"millrace/shard/id"
	"millrace/wal/batch"
)

// policy is what may take records out of a topic.
type policy int

const (
	trimmed policy = iota // DeleteRecords
	sized                 // retention.bytes
	aged                  // retention.ms
	compacted
)

const (
	retainedTime  = 6 * time.Second
	tombstoneLife = 3 * time.Second
)

// ledger is what the clients have sent, and what the broker has told them.
type ledger struct {
	topics        []*topic
	producerIDs   map[int64]bool
	retainedBytes int
	clusterID     string
	hasOffsets    bool // the offsets topic exists
}

// live returns the partitions that are known to exist.
func (l *ledger) live() (all []*partition) {
	for _, t := range l.topics {
		if t.state == present {
			all = append(all, t.partitions...)
		}
	}
	return all
}

// rising is a stored number that only grows. The broker has confirmed one value, and been asked for at most another.
type rising struct {
	confirmed, asked int64
	late             int64 // the most that a request may have asked for that is unanswered, and can still take effect
}

// observe checks a value that was read while no request to change it was in flight.
func (r *rising) observe(what string, of fmt.Stringer, value int64) {
	require(value >= r.confirmed, errLost, "the %s of %s fell from %d to %d", what, of, r.confirmed, value)
	require(value <= r.asked, errWrong, "the %s of %s is %d, and nobody asked for more than %d", what, of, value, r.asked)
	r.confirmed, r.asked = value, value
	if r.late > 0 {
		r.asked = max(value, r.late)
	}
}

type existence int

const (
	absent existence = iota
	creating
	present
	deleting
)

// topic is one incarnation of a name.
type topic struct {
	name                string
	policy              policy
	state               existence
	id                  id.UUID
	segmentBytes        int
	replicas, minInSync int
	busy                bool // a request to create or delete it is in flight
	partitions          []*partition
	width               rising // the count of partitions
	setting             rising // the value of alteredKey
}

func (t *topic) String() string { return t.name }

func (t *topic) widen(count int, epoch id.Term) {
	for n := len(t.partitions); n < count; n++ {
		t.partitions = append(t.partitions, &partition{topic: t, number: int32(n), sent: map[batchID]*sent{}, epoch: epoch,
			doubtful: map[int64]bool{}, commit: rising{confirmed: -1, asked: -1}})
	}
}

type partition struct {
	topic  *topic
	number int32
	sent   map[batchID]*sent
	log    []*sent // by offset, up to the last that was acknowledged or read; nil where nothing was
	start  rising
	commit rising
	epoch  id.Term
	cursor id.Offset // of the consumer that follows it

	leader     id.Node        // as some Metadata answer had it
	doubtful   map[int64]bool // offsets whose commit was never answered, and may overtake a later one
	committing bool
	forced     bool                         // it has had a forced recovery
	void       struct{ from, to id.Offset } // what that left of the log, and the bucket contradicted
}

func (p *partition) String() string { return fmt.Sprintf("%s-%d", p.topic.name, p.number) }

func (p *partition) id() id.Partition { return id.Partition{Topic: p.topic.id, Number: p.number} }

func (p *partition) end() id.Offset { return id.Offset(len(p.log)) }

func (p *partition) overVoid(at id.Offset) id.Offset {
	if at >= p.void.from && at < p.void.to {
		return p.void.to
	}
	return at
}

type batchID struct {
	producer id.Producer
	sequence int32
}

// sent is a batch that a producer has made.
type sent struct {
	batchID
	bytes      batch.Batch
	records    []batch.Record
	prev, next *sent     // of the same producer
	base       id.Offset // id.NoOffset until it is acknowledged or read
	epoch      id.Term   // id.NoTerm until it is read
	boot, turn int       // when it was made
}

// place records where the broker says that a batch is.
func (p *partition) place(s *sent, base id.Offset) {
	if s.base != id.NoOffset {
		require(s.base == base, errLost, "%s: batch %v was at offset %d, and is now at %d", p, s.batchID, s.base, base)
		return
	}
	end := base + id.Offset(len(s.records))
	require(base >= 0 && (s.prev == nil || s.prev.base < base) && (s.next == nil || s.next.base == id.NoOffset || s.next.base >= end),
		errWrong, "%s: batch %v at offset %d is out of its producer's order", p, s.batchID, base)
	p.log = append(p.log, make([]*sent, max(end-p.end(), 0))...)
	for at := base; at < end; at++ {
		if old := p.log[at]; old != nil {
			require(false, errLost, "%s: offset %d held batch %v, and now holds %v", p, at, old.batchID, s.batchID)
		}
		p.log[at] = s
	}
	s.base = base
}

// read checks the batches that a fetch from an offset returned, shows their records to visit, and returns the next offset.
func (p *partition) read(from id.Offset, data []byte, visit func(batch.Record)) id.Offset {
	epoch := id.NoTerm
	if from > 0 && from <= p.end() && p.log[from-1] != nil {
		epoch = p.log[from-1].epoch
	}
	from, used := p.overVoid(from), 0
	for b := range batch.Split(data) {
		s := p.sent[batchID{b.Producer(), b.BaseSequence()}]
		require(b.Intact(), errLost, "%s: the batch at offset %d fails its checksum", p, from)
		if b.Count() == 0 && b.Producer() < 0 && b.NextOffset() == p.void.to && (from >= p.void.from || p.topic.policy == compacted) {
			// It only takes the reader over offsets that a forced recovery gave up, and any that compaction removed before them.
			from, used = b.NextOffset(), used+len(b)
			continue
		}
		require(s != nil && b.NextOffset()-b.BaseOffset() == id.Offset(len(s.records)), errWrong, "%s: nobody sent the batch of offsets %d to %d", p, b.BaseOffset(), b.LastOffset())
		require(b.NextOffset() > from && (b.BaseOffset() <= from || p.topic.policy == compacted), errLost,
			"%s: offsets %d to %d came where %d was due", p, b.BaseOffset(), b.LastOffset(), from)
		p.place(s, b.BaseOffset())
		require(b.LeaderEpoch() >= epoch && (b.LeaderEpoch() <= p.epoch || p.topic.state != present) && (s.epoch == id.NoTerm || s.epoch == b.LeaderEpoch()), errWrong,
			"%s: offset %d is of epoch %d; it was of %d, follows %d, and the leader's is %d", p, from, b.LeaderEpoch(), s.epoch, epoch, p.epoch)
		p.compare(b, s, visit)
		s.epoch, epoch, from, used = b.LeaderEpoch(), b.LeaderEpoch(), p.overVoid(b.NextOffset()), used+len(b)
	}
	require(used == len(data), errLost, "%s: what follows offset %d is not a batch", p, from)
	return from
}

func (p *partition) compare(b batch.Batch, s *sent, visit func(batch.Record)) {
	require(p.topic.policy == compacted || int(b.Count()) == len(s.records), errLost, "%s: the batch at offset %d has shrunk", p, s.base)
	err := b.Records(func(got batch.Record) bool {
		want := s.records[got.Offset-s.base]
		if !bytes.Equal(got.Key, want.Key) || !bytes.Equal(got.Value, want.Value) || (got.Value == nil) != (want.Value == nil) {
			require(false, errWrong, "%s: the record at offset %d is not the one that was sent", p, got.Offset)
		}
		visit(got)
		return true
	})
	require(err == nil, errWrong, "%s: the batch at offset %d does not decode: %w", p, s.base, err)
}
