// Package wal owns the logs on local disk: segments, the journal that makes them durable, recovery, reads, truncation,
// retention, compaction and the checks for damage.
//
// Open recovers the log directories and returns one Store for each shard. From then on only that shard may call the
// Store and its Logs, and nothing blocks: I/O goes to the shard's disk.Queue and disk.Runner.
//
// An append is copied once, into the tail of its segment in memory. At the next Flush it takes one of two routes:
//
//	a large run:  whole pages -> segment, flushed     the run's headers and ragged end -> journal frame, flushed
//	a small run:  all of it -> journal frame, flushed whole pages -> segment, later and in large pieces
//
// The journal alone defines a log. It holds a state record for each, and what happened since; a checkpoint writes a new
// state record so that older frames can go. A page of a segment is written only when it is whole or the segment is sealed.
// docs/formats.md draws the bytes.
package wal

import (
	"container/list"
	"slices"
	"time"

	"millrace/raftlite"
	"millrace/shard/clock"
	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal/disk"
)

// Host is what a Store needs from its shard.
type Host struct {
	Queue disk.Queue
	Run   disk.Runner // for file system calls
	Churn disk.Runner // for compaction, which may take minutes
	// Fail reports the first I/O error. The store makes nothing durable afterwards.
	Fail func(error)
}

// Store is one shard's logs, in every log directory.
type Store struct {
	host     Host
	fs       disk.FS
	clock    clock.Clock
	now      time.Time
	arena    *mem.Arena
	journals []*journal
	logs     []*Log
	failed   bool
	draining bool
	busy     int // operations and jobs under way

	tails       tails
	cache       cache
	frames      mem.Budget
	headers     []byte // scratch
	spareFrames []*frame

	descriptors  descriptors
	cleaning     bool
	cleanerBytes int64
}

// Start connects the store to its shard. It comes before any call but Arena and Logs.
func (s *Store) Start(host Host) {
	s.host, s.now = host, s.clock.Now()
	for _, l := range s.logs {
		l.advance()
	}
}

// Arena is the shard's memory.
func (s *Store) Arena() *mem.Arena { return s.arena }

// Logs returns the logs that are not dropped.
func (s *Store) Logs() []*Log {
	return slices.DeleteFunc(slices.Clone(s.logs), func(l *Log) bool { return l.dropped })
}

// Stuck returns the logs of which a shortage has kept anything from becoming durable since the last Tick.
func (s *Store) Stuck() (logs []*Log) {
	for _, j := range s.journals {
		if j.space.short && j.durable == j.lastTick {
			logs = append(logs, slices.DeleteFunc(s.Logs(), func(l *Log) bool { return l.journal != j })...)
		}
	}
	return logs
}

// Probe has each journal that was idle since the last Tick write a frame, so that Stalled can tell of a disk that hangs.
func (s *Store) Probe() {
	for _, j := range s.journals {
		j.mustVouch = j.mustVouch || len(j.inFlight) == 0 && j.durable == j.lastTick
	}
}

// Stalled returns for how many Ticks in a row some journal has had a frame to write, with none becoming durable.
func (s *Store) Stalled() (ticks int) {
	for _, j := range s.journals {
		ticks = max(ticks, j.stalled)
	}
	return ticks
}

// Congested reports whether appends to some log should wait for the disk. A lack of space, which waiting may never
// cure, does not count.
func (s *Store) Congested() bool {
	return s.tails.congested(len(s.logs)) && !s.short() ||
		slices.ContainsFunc(s.journals, func(j *journal) bool { return j.congested() && !j.space.full() })
}

func (s *Store) short() bool {
	return slices.ContainsFunc(s.journals, func(j *journal) bool { return j.space.short })
}

// Create starts an empty log, in the directory where the shard has the fewest. Batches may be appended only once
// something of it has been reported durable.
func (s *Store) Create(partition id.Partition, topic string, machine Machine) *Log {
	j := slices.MinFunc(s.journals, func(a, b *journal) int { return a.logs - b.logs })
	l := &Log{partition: partition, topic: topic, machine: machine, hard: raftlite.Fresh}
	l.segments = []*segment{newSegment(l, 0)}
	s.adopt(l, j)
	l.checkpoint()
	return l
}

func (s *Store) adopt(l *Log, j *journal) {
	j.logs++
	j.lastHandle++
	l.store, l.journal, l.handle, l.slot = s, j, j.lastHandle, len(s.logs)
	s.logs = append(s.logs, l)
}

func (s *Store) forget(l *Log) {
	last := s.logs[len(s.logs)-1]
	s.logs[l.slot], last.slot = last, l.slot
	s.logs = slices.Delete(s.logs, len(s.logs)-1, len(s.logs))
	l.journal.forget(l)
}

// Flush starts the disk work that has built up. The shard calls it at the end of each step, which is the group commit.
func (s *Store) Flush(now time.Time) {
	s.now = now
	s.descriptors.handOut()
	if !s.failed {
		s.relieve()
		for _, j := range s.journals {
			j.flush()
		}
	}
	s.descriptors.reclaim()
	s.host.Queue.Flush()
}

// Tick does what can wait: it looks at free space, retries what a shortage held up, and vouches for the last frames.
func (s *Store) Tick() {
	for _, j := range s.journals {
		j.tick()
	}
}

// Drain abandons a compaction and makes every log write a fresh state record, so that the next start has little to read.
func (s *Store) Drain() {
	for _, j := range s.journals {
		j.retireBelow = j.next
	}
	s.draining = true
	s.cancelCleaning()
}

func (s *Store) cancelCleaning() {
	for _, l := range s.logs {
		l.abandonCleaning()
	}
}

// Compacting reports whether a compaction is running. There is one at a time.
func (s *Store) Compacting() bool { return s.cleaning }

// Idle reports whether no disk work is under way.
func (s *Store) Idle() bool { return s.busy == 0 }

// Close frees the files and memory of a store that is Idle. It blocks.
func (s *Store) Close() {
	// Everything that matters was flushed, so a failed close loses nothing.
	for e := s.descriptors.open.Front(); e != nil; e = e.Next() {
		_ = valueOf[*segment](e).file.Close()
	}
	for _, j := range s.journals {
		for _, f := range slices.Concat(j.files, j.spares) {
			_ = f.file.Close()
		}
	}
	s.arena.Close()
}

func (s *Store) fail(err error) {
	if !s.failed {
		s.failed = true
		s.cancelCleaning()
		s.host.Fail(err)
	}
}

// job runs blocking work on a worker, and then done on the shard.
func (s *Store) job(run disk.Runner, work func() error, done func(error)) {
	var err error
	s.busy++
	run(func() { err = work() }, func() {
		s.busy--
		done(err)
	})
}

func (s *Store) submit(op *disk.Op, done func(n int, err error)) {
	s.busy++
	op.Done = func(n int, err error) {
		s.busy--
		done(n, err)
	}
	s.host.Queue.Submit(op)
}

func valueOf[T any](e *list.Element) T {
	v, _ := e.Value.(T)
	return v
}
