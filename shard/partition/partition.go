// Package partition is what a partition's log adds up to: its start offset, its leader epochs and its idempotent
// producers. It is a state machine that does no I/O; the log shows it each entry, and stores its snapshot.
package partition

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/shard/id"
)

const snapshotVersion = 1

// The kinds of control entry. Each is its kind, then a term and an offset as varints.
const (
	termStart byte = iota + 1
	logStart
)

// State is one replica's state. Producers and epochs follow the end of the log, and the start offset follows its commit.
type State struct {
	start     id.Offset
	starts    []pendingStart // appended, and not yet committed
	epochs    []epoch
	producers map[id.Producer]*producer
	deferred  map[id.Producer]*deferred
}

type pendingStart struct {
	index  id.Index
	offset id.Offset
}

type epoch struct {
	term  id.Term
	first id.Offset
}

// TermStart is the entry with which a leader opens its term, at the log's next offset.
func TermStart(term id.Term, next id.Offset) []byte { return entry(termStart, term, next) }

// LogStart is the entry that deletes the records below an offset.
func LogStart(term id.Term, offset id.Offset) []byte { return entry(logStart, term, offset) }

func entry(kind byte, term id.Term, offset id.Offset) []byte {
	return appendNumbers([]byte{kind}, int64(term), int64(offset))
}

// Control takes in a control entry as it is appended.
func (s *State) Control(index id.Index, entry []byte) error {
	r := kbin.Reader{Src: entry}
	kind, term, offset := byte(r.Int8()), id.Term(r.Varlong()), id.Offset(r.Varlong())
	switch {
	case r.Ok() && kind == termStart:
		// As in Kafka, a term that wrote nothing leaves no trace.
		s.epochs = append(slices.DeleteFunc(s.epochs, func(e epoch) bool { return e.first >= offset }), epoch{term, offset})
	case r.Ok() && kind == logStart:
		s.starts = append(s.starts, pendingStart{index, offset})
	default:
		return fmt.Errorf("control entry %x does not decode", entry)
	}
	return nil
}

// Commit applies the entries up to an index, and reports whether the start offset moved.
func (s *State) Commit(index id.Index) (moved bool) {
	for ; len(s.starts) > 0 && s.starts[0].index <= index; s.starts = s.starts[1:] {
		if s.starts[0].offset > s.start {
			s.start, moved = s.starts[0].offset, true
		}
	}
	if moved {
		s.epochs = s.epochs[max(s.epochOf(s.start), 0):]
		s.epochs[0].first = max(s.epochs[0].first, s.start)
	}
	return moved
}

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

// Snapshot appends the whole state to dst.
func (s *State) Snapshot(dst []byte) []byte {
	dst = appendNumbers(dst, snapshotVersion, int64(s.start), int64(len(s.starts)))
	for _, p := range s.starts {
		dst = appendNumbers(dst, int64(p.index), int64(p.offset))
	}
	dst = appendNumbers(dst, int64(len(s.epochs)))
	for _, e := range s.epochs {
		dst = appendNumbers(dst, int64(e.term), int64(e.first))
	}
	dst = appendNumbers(dst, int64(len(s.producers)))
	for _, pid := range slices.Sorted(maps.Keys(s.producers)) {
		p := s.producers[pid]
		dst = appendNumbers(dst, int64(pid), int64(p.epoch), p.idleSince, int64(p.count))
		for _, b := range p.recent[:p.count] {
			dst = appendNumbers(dst, int64(b.first), int64(b.last), int64(b.base), b.timestamp)
		}
	}
	return dst
}

// Restore reads a snapshot.
func Restore(snapshot []byte) (*State, error) {
	r := kbin.Reader{Src: snapshot}
	if version := r.Varlong(); version != snapshotVersion {
		return nil, fmt.Errorf("a partition's snapshot is of version %d, and this build reads %d", version, snapshotVersion)
	}
	s := &State{start: id.Offset(r.Varlong()), producers: map[id.Producer]*producer{}}
	for n := r.Varlong(); n > 0 && r.Ok(); n-- {
		s.starts = append(s.starts, pendingStart{id.Index(r.Varlong()), id.Offset(r.Varlong())})
	}
	for n := r.Varlong(); n > 0 && r.Ok(); n-- {
		s.epochs = append(s.epochs, epoch{id.Term(r.Varlong()), id.Offset(r.Varlong())})
	}
	for n := r.Varlong(); n > 0 && r.Ok(); n-- {
		pid, p := id.Producer(r.Varlong()), &producer{epoch: int16(r.Varlong()), idleSince: r.Varlong()}
		for n := r.Varlong(); n > 0 && r.Ok(); n-- {
			p.remember(stored{int32(r.Varlong()), int32(r.Varlong()), id.Offset(r.Varlong()), r.Varlong()})
		}
		if s.producers[pid] = p; p.count == 0 {
			return nil, errSnapshot
		}
	}
	if !r.Ok() || len(r.Src) > 0 {
		return nil, errSnapshot
	}
	return s, nil
}

var errSnapshot = errors.New("a partition's snapshot does not decode")
