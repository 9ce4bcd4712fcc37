package wal

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"millrace/shard/mem"
	"millrace/wal/disk"
)

const (
	// directBytes is the run from which writing it once, straight to its segment, beats writing it twice.
	directBytes = 128 << 10
	// backgroundBytes is the least of a segment that the journal holds before it is worth a write of its own.
	backgroundBytes = 256 << 10
	// maxBackgroundWrite and maxBackgroundBytes keep the queue in front of the next journal frame short.
	maxBackgroundBytes = 4 << 20
	maxBackgroundWrite = 2 << 20
	// maxAllocation is the most that a segment's file is extended ahead of its data.
	maxAllocation = 128 << 20
)

// write is a range of a segment on its way to the file.
type write struct {
	op     disk.Op
	to     int64
	blocks []*mem.Block
	done   bool
}

// advance starts whatever the log's segments and its checkpoint can do next. It may be called at any time.
func (l *Log) advance() {
	if l.store.failed {
		return
	}
	for l.finished < len(l.segments) && l.segments[l.finished].finished {
		l.finished++
	}
	if r := l.rewrite; r != nil && r.proceed != nil && l.finished >= r.awaited {
		proceed := r.proceed
		r.proceed = nil
		proceed()
	}
	settled := true
	for _, s := range l.segments[l.finished:] {
		if !s.finished && !s.gone {
			s.advance()
			settled = settled && s.settled()
		}
	}
	if l.settling && settled {
		l.writeState()
	}
}

// settled reports whether all that was handed to the file is on stable storage, and no more is due.
func (s *segment) settled() bool {
	return s.finished || !s.due() && s.written == s.issued && s.synced == s.safe()
}

// due reports whether the segment should write in the background. A checkpoint holds back all but its own writes, so
// that the bytes which its state record must carry stay in memory.
func (s *segment) due() bool {
	switch left := s.writable() - s.issued; {
	case left <= 0 || s.gone || s.log.journal.space.short:
		return false
	case s.issued < s.goal:
		return true
	default:
		return !s.log.settling && (s.sealed || left >= s.log.backgroundRun())
	}
}

// backgroundRun is one to three times backgroundBytes. It differs from log to log, or those that fill at one pace would
// all write at once.
func (l *Log) backgroundRun() int64 {
	return backgroundBytes + int64(l.handle*2654435761>>24)*backgroundBytes/128
}

func (s *segment) advance() {
	j := s.log.journal
	switch due := s.due(); {
	case due && s.ready(s.writable()):
		if !s.queued {
			s.queued, j.background = true, append(j.background, s)
		}
	case due || s.working || s.written < s.issued:
	case s.sealed && s.written >= s.size:
		s.sync(true)
	case s.log.settling && s.synced < s.safe():
		s.sync(false)
	}
}

// ready reports whether the file is open and has space up to a position. It asks for more space well before that runs out.
func (s *segment) ready(end int64) bool {
	if !s.working && !s.log.journal.space.short && (s.file == nil || s.allocated < end+s.ahead/4) {
		s.prepare(s.nextAllocation(end))
	}
	return s.file != nil && s.allocated >= end
}

// nextAllocation is the size to extend the file to. A segment that fills its space quickly gets much more: few large
// extents fit in the inode, and so save each flush a write. A slow one wastes little.
func (s *segment) nextAllocation(end int64) int64 {
	if s.allocated >= end+s.ahead/4 {
		return s.allocated
	}
	now := s.log.store.now
	s.ahead = min(max(end/4, 2*(end-s.issued)), maxAllocation)
	if now.Sub(s.allocatedAt) < time.Second {
		s.ahead = min(max(3*end, s.ahead), maxAllocation)
	}
	if s.sealed || end < directBytes {
		s.ahead = 0
	}
	s.ahead, s.allocatedAt = mem.RoundDown(max(min(s.ahead, s.log.journal.space.credit/64), 0)), now
	return max(end+s.ahead, s.allocated)
}

// prepare opens the file, makes it and its name durable if it may be new, and extends it.
func (s *segment) prepare(size int64) {
	if s.file == nil && !s.takeDescriptor() {
		return
	}
	j, fs := s.log.journal, s.log.store.fs
	f, path, from := s.file, s.path(), s.allocated
	j.space.credit -= size - from
	j.preparing++
	s.work(func() (err error) {
		if f == nil {
			if f, err = openSegment(fs, path, from == 0); err != nil {
				return err
			}
		}
		if size > from {
			return f.Allocate(from, size-from)
		}
		return nil
	}, func(err error) {
		j.preparing--
		if s.file == nil {
			s.opened(f)
		}
		// A segment may have gone because its file is lost.
		if !s.gone && j.check(err, path, s.log.advance) {
			s.allocated = size
		}
	})
}

func openSegment(fs disk.FS, path string, create bool) (disk.File, error) {
	if !create {
		return fs.Open(path, false)
	}
	if err := disk.MakeDir(fs, filepath.Dir(path)); err != nil {
		return nil, err
	}
	f, err := fs.Open(path, true)
	if err != nil {
		return nil, err
	}
	if err := fs.SyncDir(filepath.Dir(path)); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// sync flushes what is written, and if told to finish first cuts the file to the segment's size.
func (s *segment) sync(finish bool) {
	if s.file == nil {
		// Opening takes no space, but it may lack a descriptor.
		if !s.log.journal.space.short {
			s.prepare(s.allocated)
		}
		return
	}
	f, size, safe := s.file, s.size, s.safe()
	s.work(func() error {
		if finish {
			if err := f.Truncate(size); err != nil {
				return err
			}
		}
		return f.Sync()
	}, func(err error) {
		switch {
		case err != nil:
			// Not even a shortage is retried: a later flush can succeed without the pages that this one lost.
			s.log.store.fail(fmt.Errorf("flushing %s: %w", s.path(), err))
		case finish:
			s.synced, s.finished = size, true
			s.retire()
		default:
			s.synced = max(s.synced, safe)
		}
	})
}

// issue writes the tail from issued to a page boundary, and calls done if that succeeds.
func (s *segment) issue(to int64, sync bool, done func()) {
	w := &write{op: disk.Op{At: s.issued, Write: true, Sync: sync}, to: to}
	for block, piece := range s.pieces(s.issued, to) {
		block.Retain()
		w.blocks, w.op.Buffers = append(w.blocks, block), append(w.op.Buffers, piece)
	}
	if to > s.size {
		// The padding of a sealed segment must not carry another log's bytes to the disk.
		last := w.op.Buffers[len(w.op.Buffers)-1]
		clear(last[len(last)-int(to-s.size):])
	}
	s.issued, s.writes = to, append(s.writes, w)
	// The file stays open while a write that met a shortage waits to be tried again.
	s.users++
	var try func()
	try = func() {
		s.submit(&w.op, func(_ int, err error) {
			if err != nil && sync && s.synced < w.op.At {
				// Through the page cache, this may be the only report of an earlier write's loss, so it is not tried again.
				s.log.store.fail(fmt.Errorf("writing %s: %w", s.path(), err))
			} else if err == nil || s.log.journal.check(err, s.path(), try) {
				s.users--
				s.wrote(w)
				done()
			}
		})
	}
	try()
}

func (s *segment) wrote(w *write) {
	w.done = true
	for _, block := range w.blocks {
		block.Release()
	}
	count := 0
	for ; count < len(s.writes) && s.writes[count].done; count++ {
		first := s.writes[count]
		if s.written = first.to; first.op.Sync && s.synced == first.op.At {
			s.synced = first.to
		}
	}
	s.writes = slices.Delete(s.writes, 0, count)
	s.retire()
}

// writeBackground lets the segments that are due take their turns.
func (j *journal) writeBackground() {
	// The next frame's flush waits for these writes too, so they only keep pace with the frames unless they are behind.
	limit := min(max(2*j.lastFrameBytes, backgroundBytes), maxBackgroundBytes)
	if j.liveBytes > j.window()*3/2 || j.store.tails.tight(len(j.store.logs)) {
		limit = maxBackgroundBytes
	}
	for len(j.background) > 0 && j.backgroundBytes < limit {
		s := j.background[0]
		j.background, s.queued = j.background[1:], false
		if to := min(s.writable(), s.issued+maxBackgroundWrite); s.due() && s.ready(to) {
			size := to - s.issued
			j.backgroundBytes += size
			s.issue(to, false, func() { j.backgroundBytes -= size })
		}
		s.log.advance()
	}
}
