package wal

import (
	"container/list"
	"fmt"
	"path/filepath"
	"regexp"
	"sort"
	"time"

	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal/batch"
	"millrace/wal/disk"
)

// indexInterval is the least distance between two entries of a segment's index. It is sparse enough for the indexes of
// a terabyte to stay in 32 MB of memory, and dense enough that a seek reads no more than a fetch does.
const indexInterval = 1 << 20

// mark is an entry of the index: a batch's position and base offset, and the latest timestamp and the sum of the base
// offsets before it in the segment.
type mark struct {
	at        int64
	offset    id.Offset
	maxBefore int64
	sumBefore id.Offset
}

// epoch is a run of a segment's batches that have one leader epoch.
type epoch struct {
	from id.Offset
	term id.Term
}

// outline is what a state record says of a segment.
type outline struct {
	base         id.Offset
	generation   int32 // the compaction that wrote it; zero if none did
	size         int64
	maxTimestamp int64
	// The earliest and the latest time by which the segment ages: see ageOf.
	firstAge, lastAge int64
	index             []mark
	// No batch's CRC covers its base offset or its epoch, so these two stand in for one.
	sum    id.Offset // of the base offsets, wrapping around
	epochs []epoch
}

// segment is one file of a log. Its positions are ordered: synced <= written <= issued, and logged <= size.
type segment struct {
	outline
	log *Log

	logged   int64  // the journal names everything below
	runSum   uint32 // of the batches from there on
	issued   int64  // handed to the file
	written  int64  // in the file, with no gap
	synced   int64  // on stable storage; a whole number of pages until the segment is finished
	goal     int64  // write up to here, however little that is
	sealed   bool
	finished bool // sealed, cut to its size and synced
	overlong bool // finished, but its file may still hold what a truncation cut off
	gone     bool // no longer part of the log
	queued   bool // waiting for its turn to write in the background
	writes   []*write

	tail  []chunk
	clean int // this many of the first chunks are written and kept only for readers

	file        disk.File
	allocated   int64
	ahead       int64 // how far beyond the data the last allocation went
	allocatedAt time.Time
	users       int // operations on the file
	working     bool
	afterWork   func() // the removal that waits for that work
	inLine      bool   // for a descriptor
	byUse       *list.Element
	blocks      map[int64]*cached
	unopened    []*cached // reads that wait for the file
}

func newSegment(l *Log, base id.Offset) *segment {
	return &segment{log: l, outline: outline{base: base, maxTimestamp: -1}}
}

// finishedSegment returns a segment whose file is complete.
func finishedSegment(l *Log, o outline) *segment {
	return &segment{outline: o, log: l, sealed: true, finished: true,
		logged: o.size, issued: o.size, written: o.size, synced: o.size, allocated: o.size}
}

var segmentName = regexp.MustCompile(`^\d{20}(\.\d+)?\.log$`)

func (o *outline) name() string {
	if o.generation == 0 {
		return fmt.Sprintf("%020d.log", o.base)
	}
	return fmt.Sprintf("%020d.%d.log", o.base, o.generation)
}

func (s *segment) path() string { return filepath.Join(s.log.folder(s.log.journal.dir), s.name()) }

// ageOf is the time that counts for rolling and retention: the batch's own, or now if it has none.
func ageOf(header batch.Batch, now int64) int64 {
	if t := header.MaxTimestamp(); t >= 0 {
		return t
	}
	return now
}

func (o *outline) account(header batch.Batch, now int64) {
	age, lastMark := ageOf(header, now), int64(0)
	if o.size == 0 {
		o.firstAge = age
	}
	if len(o.index) > 0 {
		lastMark = o.index[len(o.index)-1].at
	}
	if o.size-lastMark >= indexInterval {
		o.index = append(o.index, mark{at: o.size, offset: header.BaseOffset(), maxBefore: o.maxTimestamp, sumBefore: o.sum})
	}
	if last := len(o.epochs) - 1; last < 0 || o.epochs[last].term != header.LeaderEpoch() {
		o.epochs = append(o.epochs, epoch{header.BaseOffset(), header.LeaderEpoch()})
	}
	o.sum += header.BaseOffset()
	o.size += int64(header.Size())
	o.maxTimestamp, o.lastAge = max(o.maxTimestamp, header.MaxTimestamp()), max(o.lastAge, age)
}

// markFor returns the last entry of the index at or before an offset, or one for the segment's start.
func (o *outline) markFor(offset id.Offset) mark {
	if i := sort.Search(len(o.index), func(i int) bool { return o.index[i].offset > offset }); i > 0 {
		return o.index[i-1]
	}
	return mark{offset: o.base, maxBefore: -1}
}

// endRun notes that the journal need not name the bytes appended so far, as it has done so or never will.
func (s *segment) endRun() {
	s.log.journal.unlogged -= s.size - s.logged
	s.logged, s.runSum = s.size, 0
}

// writable is the end of what may go to the file without the journal's help.
func (s *segment) writable() int64 {
	if s.sealed {
		return mem.RoundUp(s.size)
	}
	return mem.RoundDown(s.logged)
}

// safe is the position below which the file has the segment's bytes, so that memory need not.
func (s *segment) safe() int64 {
	if s.finished {
		return s.size
	}
	return min(s.written, mem.RoundDown(s.size))
}

// work runs a job on the segment's file. There is one at a time, and failures are the journal's to judge.
func (s *segment) work(do func() error, done func(error)) {
	l := s.log
	s.working = true
	l.jobs++
	l.store.job(l.store.host.Run, do, func(err error) {
		s.working = false
		l.jobs--
		done(err)
		if after := s.afterWork; after != nil {
			s.afterWork = nil
			after()
		}
		s.resume()
	})
}

// resume carries on with whatever waited for an operation on the segment.
func (s *segment) resume() {
	if s.gone {
		s.closeFile()
	}
	s.startReads()
	s.log.advance()
}

// submit runs a read or write on the open file.
func (s *segment) submit(op *disk.Op, done func(n int, err error)) {
	store := s.log.store
	op.File = s.file
	s.users++
	store.descriptors.open.MoveToBack(s.byUse)
	store.submit(op, func(n int, err error) {
		s.users--
		done(n, err)
		s.resume()
	})
}

// discard takes the segment out of service. Its file is the caller's to remove.
func (s *segment) discard() {
	s.gone = true
	s.dropChunks(len(s.tail))
	s.dropCached()
	s.closeFile()
}
