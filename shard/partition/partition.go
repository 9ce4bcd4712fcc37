// Package partition is what a partition's log adds up to: its outline, its start offset, its leader epochs and its
// idempotent producers. It is a state machine that does no I/O; the log shows it each entry, and stores its snapshot.
package partition

import (
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/tiered"
	"millrace/wal/batch"
)

// The kinds of control data. An offset follows the first, as a varint, and a tiered.Change the second.
const (
	logStart = iota + 1
	tierChange
)

// State is one replica's state. Producers follow the end of the log, and the start offset, the epochs and the manifest follow its commit.
type State struct {
	Outline raftlite.Outline
	Tier    tiered.Manifest

	start     id.Offset
	epochs    []epoch
	producers map[id.Producer]*producer
	undo      []undo // one for each producer's batch that is not committed
	deferred  map[id.Producer]*deferred

	skipped          id.Offset // the log has only gaps for what an adoption brought below here
	removed          []tiered.Object
	changes, misfits int
}

type epoch struct {
	term  id.Term
	first id.Offset
}

// New returns the state of an empty log.
func New(founders []id.Member) *State { return &State{Outline: raftlite.NewOutline(founders)} }

// LogStart is the control entry that deletes the records below an offset.
func LogStart(term id.Term, offset id.Offset) []byte {
	e := raftlite.Entry{Position: raftlite.Position{Term: term}, Data: appendNumbers(nil, logStart, int64(offset))}
	return e.Encode()
}

// Batch implements wal.Machine. The batches of a refill count for nothing, as their state follows them.
func (s *State) Batch(b batch.Batch) {
	if !s.Outline.Hollow() {
		s.Outline.Batch(b.NextOffset())
		s.noteProducer(b)
	}
}

// Control implements wal.Machine.
func (s *State) Control(entry []byte) error { return s.Outline.Control(entry) }

// Mark implements wal.Machine.
func (s *State) Mark() (last, commit id.Index) { return s.Outline.Last().Index, s.Outline.Applied() }

// Commit implements wal.Machine, and applies the entries up to an index.
func (s *State) Commit(index id.Index) {
	if s.Outline.Hollow() || index <= s.Outline.Applied() {
		return
	}
	for _, e := range s.Outline.Apply(index) {
		if len(s.epochs) == 0 || e.Term > s.epochs[len(s.epochs)-1].term {
			s.beginEpoch(e.Term, max(e.Offset, s.skipped))
		}
		switch r := (kbin.Reader{Src: e.Data}); r.Varlong() {
		case logStart:
			s.moveStart(min(id.Offset(r.Varlong()), e.Offset))
		case tierChange:
			s.changeTier(e.Position, r.Src)
		}
	}
	s.Outline.FoldBelow(s.start)
	s.settleProducers(s.High())
}

// beginEpoch forgets, as Kafka does, the terms that wrote nothing.
func (s *State) beginEpoch(term id.Term, first id.Offset) {
	s.epochs = append(slices.DeleteFunc(s.epochs, func(old epoch) bool { return old.first >= first }), epoch{term, first})
}

func (s *State) moveStart(offset id.Offset) {
	s.start = max(s.start, offset)
	s.epochs = s.epochs[max(s.epochOf(s.start), 0):]
	s.epochs[0].first = max(s.epochs[0].first, s.start)
	s.removed = append(s.removed, s.Tier.Trim(s.start)...)
	s.changes++
}

// Truncate undoes all after a position, which is not below the commit.
func (s *State) Truncate(to raftlite.Position) {
	s.Outline.Truncate(to)
	s.undoProducers(to.Offset)
}

// High is the offset that follows the last committed record.
func (s *State) High() id.Offset { return s.Outline.At(s.Outline.Applied()).Offset }

// Start is the first offset that may be read.
func (s *State) Start() id.Offset { return s.start }

func (s *State) epochOf(offset id.Offset) int {
	return sort.Search(len(s.epochs), func(i int) bool { return s.epochs[i].first > offset }) - 1
}

// EpochAt returns the leader epoch of an offset, or id.NoTerm if it is before the start.
func (s *State) EpochAt(offset id.Offset) id.Term {
	if i := s.epochOf(offset); i >= 0 {
		return s.epochs[i].term
	}
	return id.NoTerm
}

// EndOfEpoch answers OffsetForLeaderEpoch for a log that ends at next.
func (s *State) EndOfEpoch(asked id.Term, next id.Offset) (id.Term, id.Offset) {
	after := sort.Search(len(s.epochs), func(i int) bool { return s.epochs[i].term > asked })
	switch {
	case asked == id.NoTerm || len(s.epochs) == 0 || asked > s.epochs[len(s.epochs)-1].term:
		return id.NoTerm, id.NoOffset
	case after == len(s.epochs):
		return asked, next
	case after == 0:
		return asked, s.epochs[0].first
	}
	return s.epochs[after-1].term, s.epochs[after].first
}

func appendNumbers(dst []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		dst = kbin.AppendVarlong(dst, n)
	}
	return dst
}
