package wal

import (
	"container/list"
	"fmt"
	"path/filepath"
	"slices"
	"sort"
	"sync/atomic"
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
	Control(index id.Index, entry []byte) error
	Snapshot(dst []byte) []byte
}

// Roll says when a segment is sealed: before it would pass a size, or span more than a time in milliseconds.
type Roll struct {
	Bytes, Ms int64
}

// Log is one replica's entries and hard state.
type Log struct {
	// OnDurable is told how much of the log is on stable storage, and the offset that follows that.
	OnDurable func(raftlite.Progress, id.Offset)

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
	progress raftlite.Progress
	pending  bool // it is in the journal's list of logs with a run to commit

	checkpointState
	hints     hints
	lastRead  time.Time
	readerLag int64 // how much written data to keep in memory

	cleanings  []cleaning
	cleaning   bool
	generation int32       // of the last compaction
	cancelled  atomic.Bool // tells the cleaner to stop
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

// Progress is everything appended so far, durable or not.
func (l *Log) Progress() raftlite.Progress { return l.progress }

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
	return l.journal.space.full() ||
		s.tails.congested(len(s.logs)) && slices.ContainsFunc(s.journals, func(j *journal) bool { return j.space.short })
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

// Append adds a batch that is stamped with Next, and keeps no reference to it.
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
	if header.BaseOffset() != l.next {
		panic(fmt.Sprintf("wal: a batch at offset %d was appended to %s-%d at %d", header.BaseOffset(), l.topic, l.partition.Number, l.next))
	}
	l.active().account(header, now)
	l.progress.Last += id.Index(header.NextOffset() - l.next)
	l.next = header.NextOffset()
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
	if err := l.accountControl(entry); err != nil {
		panic(fmt.Sprintf("wal: the machine refused its own control entry: %v", err))
	}
	l.journal.log(l, appendControl(l.journal.scratch[:0], l.handle, entry))
}

func (l *Log) accountControl(entry []byte) error {
	l.progress.Last++
	return l.machine.Control(l.progress.Last, entry)
}

// SetHardState stores a term and a vote.
func (l *Log) SetHardState(state raftlite.HardState) {
	l.journal.logRun(l)
	l.progress.HardState = state
	l.journal.log(l, appendVote(l.journal.scratch[:0], l.handle, state))
}
