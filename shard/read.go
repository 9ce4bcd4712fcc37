package shard

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal"
)

// maxColdRounds bounds how often one pass waits for the disk. A read needs three at most: to find its batch, to load
// what follows, and to finish a large one.
const maxColdRounds = 8

// Read is one partition of a fetch, and what was found there.
type Read struct {
	Partition id.Partition
	Offset    id.Offset
	MaxBytes  int
	Epoch     id.Term // the leader epoch that the client believes in
	LastEpoch id.Term // that of the last batch it has

	Code        int16
	Start, High id.Offset
	Slices      [][]byte // whole batches, valid until the Reads is released
	Bytes       int
	More        bool // the partition has committed records beyond them
	// Diverged means that the client holds records which the log does not. The two agree up to the end of an epoch.
	Diverged     bool
	AgreedEpoch  id.Term
	AgreedEndsAt id.Offset
}

// Reads is one fetch's partitions on one shard.
type Reads struct {
	Items    []*Read
	MaxBytes int
	// Changed, if set, is called on that shard, once, when any partition changes after a pass that found less than MinBytes.
	Changed  func()
	MinBytes int

	reader  wal.Reader
	watch   *watch
	rounds  int
	starved bool // it has waited too long for memory, and takes no records
	done    func()
}

// watch is shared by the partitions that a fetch waits on.
type watch struct{ changed func() }

// lending bounds the memory that responses hold.
type lending struct {
	mem.Budget
	waiting []*Reads
}

// Read makes one pass over partitions that this shard owns, waits for the disk if it must, and calls done. The first
// batch may exceed the limits, as Kafka's does. Release must follow, before or after any further passes.
func (s *Shard) Read(rs *Reads, done func()) {
	s.Release(rs)
	rs.done, rs.rounds, rs.starved = done, 0, false
	if rs.reader.Loaded == nil {
		rs.reader.Loan.Budget = &s.lending.Budget
		rs.reader.Loaded = func() { s.Send(s, func() { s.read(rs) }) }
	}
	if s.lending.Full() || len(s.lending.waiting) > 0 {
		s.lending.waiting = append(s.lending.waiting, rs)
		return
	}
	s.read(rs)
}

func (s *Shard) read(rs *Reads) {
	rs.reader.Slices = rs.reader.Slices[:0]
	// A response is kept well within the budget, so that several fit.
	left, found := min(rs.MaxBytes, int(s.lending.Limit/2)), 0
	first := true
	for _, item := range rs.Items {
		asked := s.readOne(rs, item, left, first)
		if item.More && !first && asked == 0 && left < item.MaxBytes {
			// The response is full. Trying what is left on each later partition would cost a wait for the disk apiece.
			left = 0
		}
		left, found, first = left-asked, found+item.Bytes, first && asked == 0
	}
	if rs.rounds++; rs.reader.Waiting() {
		return
	}
	if rs.Changed != nil && found < rs.MinBytes {
		rs.watch = &watch{rs.Changed}
		for _, item := range rs.Items {
			if r := s.replicas[item.Partition]; r != nil {
				r.addWatcher(rs.watch)
			}
		}
	}
	rs.done()
}

// readOne returns the bytes that it found or asked the disk for.
func (s *Shard) readOne(rs *Reads, item *Read, left int, first bool) int {
	item.Slices, item.Bytes, item.More, item.Diverged = nil, 0, false, false
	r, code := s.leader(item.Partition, item.Epoch)
	if item.Code = code; r == nil {
		return 0
	}
	if item.Start, item.High = r.Bounds(); r.config.Restore != "" {
		item.Code = kerr.KafkaStorageError.Code
		return 0
	}
	if item.Offset < item.Start || r.diverged(item) || item.Offset > r.log.Next() {
		if !item.Diverged {
			item.Code = kerr.OffsetOutOfRange.Code
		}
		return 0
	}
	if item.More = item.Offset < r.high; !item.More {
		r.log.Follow()
	}
	if !item.More || left <= 0 && !first || rs.starved {
		return 0
	}
	before := len(rs.reader.Slices)
	result := r.read(&rs.reader, wal.Range{From: item.Offset, Limit: r.high, MaxBytes: max(min(item.MaxBytes, left), 0),
		AtLeastOne: first, NoLoad: rs.rounds >= maxColdRounds})
	if item.Code = r.codeOf(result.Err); !result.Cold {
		item.Slices, item.Bytes, item.More = rs.reader.Slices[before:], result.Bytes, result.Next < r.high
	} else if result.Bytes == 0 {
		item.More = false // it is on its way from the bucket, and the fetch waits for it as for new records
	}
	return result.Bytes
}

// diverged checks the client's last epoch, and reports whether that is wrong or unknown.
func (r *Replica) diverged(item *Read) bool {
	if item.LastEpoch == id.NoTerm {
		return false
	}
	item.AgreedEpoch, item.AgreedEndsAt = r.EndOfEpoch(item.LastEpoch)
	if item.AgreedEpoch == id.NoTerm {
		return true
	}
	item.Diverged = item.AgreedEpoch < item.LastEpoch || item.AgreedEndsAt < item.Offset
	return item.Diverged
}

// Return gives back what the last pass read, and goes on watching.
func (s *Shard) Return(rs *Reads) { s.giveBack(&rs.reader) }

// Release is Return, and ends the watch.
func (s *Shard) Release(rs *Reads) {
	if rs.watch != nil {
		rs.watch.changed, rs.watch = nil, nil
	}
	s.Return(rs)
}

func (s *Shard) giveBack(reader *wal.Reader) {
	reader.Release()
	for l := &s.lending; len(l.waiting) > 0 && !l.Full(); {
		next := l.waiting[0]
		l.waiting = l.waiting[1:]
		s.read(next)
	}
}

// starveReads answers, with no records, the passes that have waited a whole tick for memory. Two fetches can each hold
// on one shard what the other needs, and a client that does not read holds its response.
func (s *Shard) starveReads() {
	l := &s.lending
	if len(l.waiting) == 0 {
		return
	}
	s.AskAll(func(peer *Shard, finish func()) {
		peer.Hub.Squeeze()
		finish()
	}, func() {})
	waiting := l.waiting
	l.waiting = nil
	for _, rs := range waiting {
		rs.starved = true
		s.read(rs)
	}
}

func (r *Replica) addWatcher(w *watch) {
	if len(r.watchers) == cap(r.watchers) {
		r.watchers = slices.DeleteFunc(r.watchers, func(w *watch) bool { return w.changed == nil })
		r.watchers = slices.Grow(r.watchers, len(r.watchers))
	}
	r.watchers = append(r.watchers, w)
}

func (r *Replica) changed() {
	for i, w := range r.watchers {
		if changed := w.changed; changed != nil {
			w.changed = nil
			changed()
		}
		r.watchers[i] = nil
	}
	r.watchers = r.watchers[:0]
}
