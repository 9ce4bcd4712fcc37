package wal

import (
	"container/list"

	"millrace/wal/disk"
)

// descriptors keeps a shard's open segment files within a limit. A segment that finds none free waits its turn.
type descriptors struct {
	limit   int
	held    int // open, or being opened or closed
	closing int
	open    list.List // of *segment, least recently used first
	waiting []*segment
	turn    *segment // the one that has just left waiting
}

// takeDescriptor reports whether the segment may open its file, and must then call opened. If not, it is resumed later.
func (s *segment) takeDescriptor() bool {
	d := &s.log.store.descriptors
	if d.held < d.limit && (len(d.waiting) == 0 || d.turn == s) {
		d.held++
		return true
	}
	if !s.inLine {
		s.inLine, d.waiting = true, append(d.waiting, s)
	}
	return false
}

// opened takes the file that a job opened, or nil if it could not.
func (s *segment) opened(f disk.File) {
	if d := &s.log.store.descriptors; f == nil {
		d.held--
	} else {
		s.file, s.byUse = f, d.open.PushBack(s)
	}
}

func (s *segment) closeFile() {
	if s.file == nil || s.users > 0 || s.working {
		return
	}
	store, f := s.log.store, s.file
	d := &store.descriptors
	d.open.Remove(s.byUse)
	s.file, s.byUse = nil, nil
	d.closing++
	// A sync on a later descriptor still reports any write error, so the result of close adds nothing.
	store.job(store.host.Run, f.Close, func(error) {
		d.closing--
		d.held--
	})
}

// handOut offers the free descriptors to the segments that have waited longest.
func (d *descriptors) handOut() {
	for len(d.waiting) > 0 && d.held < d.limit {
		d.turn, d.waiting = d.waiting[0], d.waiting[1:]
		d.turn.inLine = false
		d.turn.resume()
	}
	d.turn = nil
}

// reclaim closes an idle file for each segment that waits.
func (d *descriptors) reclaim() {
	for e := d.open.Front(); e != nil && d.closing < len(d.waiting); {
		s := valueOf[*segment](e)
		if e = e.Next(); !s.queued {
			s.closeFile()
		}
	}
}
