package partition

import (
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard/id"
	"millrace/wal/batch"
)

// window is how many of a producer's batches are remembered, which is how many Kafka lets it have in flight.
const window = 5

type producer struct {
	epoch  int16
	count  uint8
	recent [window]stored // oldest first
	// idleSince is the first sweep after its last batch, or zero. The batches' own timestamps could be any time at all.
	idleSince int64
}

type stored struct {
	first, last int32
	base        id.Offset
	timestamp   int64
}

func (p *producer) remember(b stored) {
	if p.count == window {
		p.count = uint8(copy(p.recent[:], p.recent[1:]))
	}
	p.recent[p.count] = b
	p.count++
}

// Verdict says what to do with a produced batch: refuse it, answer for an earlier copy, or, if neither, append it.
type Verdict struct {
	Refusal *kerr.Error
	// Duplicate means that the log holds the batch already, at Base and with the latest timestamp Timestamp.
	Duplicate bool
	Base      id.Offset
	Timestamp int64
}

// Judge checks a batch against its producer's epoch and sequence, for a log that ends at next.
func (s *State) Judge(b batch.Batch, next id.Offset) Verdict {
	if b.Producer() < 0 {
		return Verdict{}
	}
	p, first, expected := s.producers[b.Producer()], b.BaseSequence(), int32(0)
	switch {
	case p == nil && next > 0 && !s.overtakes(b):
		// Its earlier batches may have expired, so any sequence may be right.
		expected = first
	case p == nil || b.ProducerEpoch() > p.epoch:
	case b.ProducerEpoch() < p.epoch:
		return Verdict{Refusal: kerr.InvalidProducerEpoch}
	default:
		expected = (p.recent[p.count-1].last + 1) & math.MaxInt32
		for i := 0; first != expected && i < int(p.count); i++ {
			if old := &p.recent[i]; old.first == first && old.last == b.LastSequence() {
				return Verdict{Duplicate: true, Base: old.base, Timestamp: old.timestamp}
			}
		}
	}
	if first != expected {
		return Verdict{Refusal: kerr.OutOfOrderSequenceNumber}
	}
	return Verdict{}
}

// deferred is the first batch of an unknown producer that was told to try again. It is not stored.
type deferred struct {
	epoch     int16
	first     int32
	idleSince int64
}

// Defer notes that a batch was refused for now. If its producer is new here, the batches that it sent behind this one
// must not overtake it, although there is no stored sequence to hold them to.
func (s *State) Defer(b batch.Batch) {
	if b.Producer() < 0 || s.producers[b.Producer()] != nil || s.overtakes(b) {
		return
	}
	if s.deferred == nil {
		s.deferred = map[id.Producer]*deferred{}
	}
	s.deferred[b.Producer()] = &deferred{epoch: b.ProducerEpoch(), first: b.BaseSequence()}
}

func (s *State) overtakes(b batch.Batch) bool {
	d, ok := s.deferred[b.Producer()]
	return ok && d.epoch == b.ProducerEpoch() && d.first < b.BaseSequence()
}

// maxSpareUndo keeps one burst from pinning its table for good.
const maxSpareUndo = 256

// undo is how a producer stood before the batch at an offset. With no batches, it was unknown.
type undo struct {
	base     id.Offset
	producer id.Producer
	before   producer
}

func (s *State) noteProducer(b batch.Batch) {
	if b.Producer() < 0 {
		return
	}
	p := s.producers[b.Producer()]
	if p == nil {
		p = &producer{}
		s.setProducer(b.Producer(), p)
		delete(s.deferred, b.Producer())
	}
	s.undo = append(s.undo, undo{b.BaseOffset(), b.Producer(), *p})
	if p.epoch != b.ProducerEpoch() {
		*p = producer{epoch: b.ProducerEpoch()}
	}
	p.idleSince = 0
	p.remember(stored{b.BaseSequence(), b.LastSequence(), b.BaseOffset(), b.MaxTimestamp()})
}

func (s *State) setProducer(pid id.Producer, p *producer) {
	if s.producers == nil {
		s.producers = map[id.Producer]*producer{}
	}
	s.producers[pid] = p
}

func (s *State) undoFrom(offset id.Offset) int {
	return sort.Search(len(s.undo), func(i int) bool { return s.undo[i].base >= offset })
}

func (s *State) settleProducers(high id.Offset) {
	switch n := s.undoFrom(high); {
	case n == len(s.undo) && cap(s.undo) > maxSpareUndo:
		s.undo = nil
	case n < len(s.undo)/2:
		s.undo = s.undo[n:]
	default:
		s.undo = s.undo[:copy(s.undo, s.undo[n:])]
	}
}

func (s *State) undoProducers(from id.Offset) {
	n := s.undoFrom(from)
	for _, u := range slices.Backward(s.undo[n:]) {
		if u.before.count == 0 {
			delete(s.producers, u.producer)
		} else {
			s.setProducer(u.producer, &u.before)
		}
	}
	s.undo = s.undo[:n]
}

// ExpireProducers forgets the producers that have been idle for longer than maxMs.
func (s *State) ExpireProducers(now, maxMs int64) {
	expired := func(idleSince *int64) bool {
		if *idleSince == 0 {
			*idleSince = now
		}
		return now-*idleSince > maxMs
	}
	maps.DeleteFunc(s.producers, func(_ id.Producer, p *producer) bool { return expired(&p.idleSince) })
	maps.DeleteFunc(s.deferred, func(_ id.Producer, d *deferred) bool { return expired(&d.idleSince) })
}

// LastBatches returns the last offset of each producer's last batch, which compaction must keep.
func (s *State) LastBatches() map[id.Offset]bool {
	offsets := make(map[id.Offset]bool, len(s.producers))
	for _, p := range s.producers {
		last := p.recent[p.count-1]
		offsets[last.base+id.Offset((last.last-last.first)&math.MaxInt32)] = true
	}
	return offsets
}
