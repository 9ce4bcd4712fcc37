package wal

import (
	"container/list"
	"fmt"
	"path/filepath"
	"sort"
	"time"

	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/wal/batch"
)

// maxUnfinished is how many segments a log may seal faster than the disk finishes them.
const maxUnfinished = 64

// Machine is the state that a log's entries add up to. The log shows it each entry as that is appended, or replayed by
// recovery, and stores its snapshot in every state record.
type Machine interface {
	// Batch may look only at the header, and only during the call.
	Batch(header batch.Batch)
	Control(entry []byte) error
	// Mark returns the index of the last entry, and of the last one known to be committed.
	Mark() (last, commit id.Index)
	// Commit gives back, in recovery, the commit that Mark returned when the record just replayed was written.
	Commit(index id.Index)
	Snapshot(dst []byte) []byte
}

// Roll says when a segment is sealed: before it would pass a size, or span more than a time in milliseconds.
type Roll struct {
	Bytes, Ms int64
}

// Log is one replica's entries and hard state.
type Log struct {
	// OnDurable is told how much of the log is on stable storage.
	OnDurable func(raftlite.Progress)

	store     *Store
	journal   *journal
	partition id.Partition
	topic     string
	machine   Machine
	handle    uint32 // the log's number in this run's journal
	slot      int    // its place in the store

	segments []*segment // never empty, and the last one takes the appends
	finished int        // this many of the first segments have nothing left to write
	next     id.Offset
	hard     raftlite.HardState
	sparse   id.Offset // below it lie the gaps of batches that were appended already compacted
	pending  bool      // it is in the journal's list of logs with a run to commit

	checkpointState
	rewrite   *rewrite // the one under way
	hints     hints
	lastRead  time.Time
	readerLag int64 // how much written data to keep in memory

	cleanings   []cleaning
	cleaner     *cleaner // the compaction under way
	generation  int32    // of the last one started
	compactions int32    // installed in this run
}

// checkpointState is where a log stands with its state records.
type checkpointState struct {
	stateSeq     uint64        // the frame of the last durable state record
	stateBytes   int64         // what the next one is likely to cost
	byState      *list.Element // its place in the journal's order of those frames
	settling     bool          // segment writes are draining so that a state record can be written
	retiring     bool          // the journal asked for that record
	stateWritten bool          // and it is in a frame
	garbage      []*segment    // those that the next state record no longer names
	removals     int           // lots of files that a state record has given up, and that are still to be removed or cut
	jobs         int           // workers that may still touch its files
	dropped      bool
	onDropped    func()
}

// Partition is the partition that the log belongs to.
func (l *Log) Partition() id.Partition { return l.partition }

// Machine is the log's state machine.
func (l *Log) Machine() Machine { return l.machine }

// Next is the offset that the next record will get.
func (l *Log) Next() id.Offset { return l.next }

// First is the offset at which the first segment starts.
func (l *Log) First() id.Offset { return l.segments[0].base }

// HardState is the last term and vote that were set, durable or not.
func (l *Log) HardState() raftlite.HardState { return l.hard }

// Dir is the log directory that holds the log.
func (l *Log) Dir() string { return l.journal.dir }

// Size is the bytes in the log's segments.
func (l *Log) Size() (bytes int64) {
	for _, s := range l.segments {
		bytes += s.size
	}
	return bytes
}

// Congested reports whether appends should wait until the disk has caught up. It clears without further calls.
func (l *Log) Congested() bool {
	return l.journal.congested() || l.store.tails.congested(len(l.store.logs)) || len(l.segments)-l.finished > maxUnfinished
}

// Full reports whether appends should be refused for lack of disk space: in this log's directory, or in another whose
// unwritten data has taken the memory.
func (l *Log) Full() bool {
	s := l.store
	return l.journal.space.full() || s.tails.congested(len(s.logs)) && s.short()
}

// Overdrawn reports whether the appends made although the log was Full have used their part of the reserve.
func (l *Log) Overdrawn() bool { return l.journal.space.overdraft > l.journal.baseWindow/2 }

// folder is the log's folder in a log directory. The id keeps it apart from an earlier topic of the same name.
func (l *Log) folder(dir string) string {
	return filepath.Join(dir, fmt.Sprintf("%.200s-%d.%s", l.topic, l.partition.Number, l.partition.Topic))
}

func (l *Log) active() *segment { return l.segments[len(l.segments)-1] }

// segmentOf returns the place of the last segment that starts at or below offset, or of the first if there is none.
func (l *Log) segmentOf(offset id.Offset) int {
	if offset >= l.active().base {
		return len(l.segments) - 1
	}
	return max(sort.Search(len(l.segments), func(i int) bool { return l.segments[i].base > offset })-1, 0)
}

// Append adds a batch that is stamped with Next, or beyond it if it comes from a compacted range, and keeps no reference to it.
func (l *Log) Append(b batch.Batch, roll Roll) {
	s, now := l.active(), l.store.now.UnixMilli()
	if s.size > 0 && (s.size+int64(len(b)) > roll.Bytes || ageOf(b, now)-s.firstAge > roll.Ms) {
		s = l.roll()
	}
	s.copyIn(b, s.size)
	s.runSum = sumOfRun(s.runSum, b)
	l.account(b, now)
	j := l.journal
	j.unlogged += int64(len(b))
	j.space.spend(int64(len(b)))
	if !l.pending {
		l.pending, j.pending = true, append(j.pending, l)
	}
}

// account adds a batch's header to everything that the log knows of its contents.
func (l *Log) account(header batch.Batch, now int64) {
	base, next := header.BaseOffset(), header.NextOffset()
	if base < l.next {
		panic(fmt.Sprintf("wal: a batch at offset %d was appended to %s-%d at %d", base, l.topic, l.partition.Number, l.next))
	}
	l.active().account(header, now)
	if id.Offset(header.Count()) != next-base {
		l.sparse = next
	} else if base > l.next {
		l.sparse = base
	}
	l.next = next
	l.machine.Batch(header)
}

func (l *Log) roll() *segment {
	l.journal.logRun(l)
	l.active().sealed = true
	l.segments = append(l.segments, newSegment(l, l.next))
	l.advance()
	return l.active()
}

// AppendControl adds an entry that has no offset.
func (l *Log) AppendControl(entry []byte) {
	l.journal.logRun(l)
	if err := l.machine.Control(entry); err != nil {
		panic(fmt.Sprintf("wal: the machine refused its own control entry: %v", err))
	}
	l.journal.log(l, appendControl(l.journal.scratch[:0], l.prefix(), entry))
}

// prefix opens a record that is written now.
func (l *Log) prefix() prefix {
	_, commit := l.machine.Mark()
	return prefix{l.handle, commit}
}

// SetHardState stores a term and a vote.
func (l *Log) SetHardState(state raftlite.HardState) {
	l.journal.logRun(l)
	l.hard = state
	l.journal.log(l, appendVote(l.journal.scratch[:0], l.prefix(), state))
}

// Then calls done once all that was stored so far is durable, with the commit index that went with it.
func (l *Log) Then(done func()) {
	l.journal.logRun(l)
	f := l.journal.open()
	f.afterwards = append(f.afterwards, func(uint64) { done() })
}
