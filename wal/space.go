package wal

import "log/slog"

// reserveWindows is the space that appends leave free, in journal windows for each journal. It covers the journal at its
// longest, and the data in it that has yet to reach a segment, so that deletions and restarts work on a full disk.
const reserveWindows = 4

// space rations a volume's free bytes, so that appends are refused before any write fails.
type space struct {
	writers   int64 // the journals that may share the volume
	granted   int64 // this journal's share of what was free above the reserve, at the last look
	credit    int64 // what is left of it
	overdraft int64 // appended since the volume was last not full
	pressed   bool  // a tenth of the volume is free at most, above the reserve
	stale     bool
	looking   bool
	short     bool // an operation failed for lack of space or descriptors since the last tick
	warned    bool
}

func (s *space) full() bool { return s.short || s.granted <= 0 }

// awaited reports whether the share is spent, and the next look has to say whether there is more.
func (s *space) awaited() bool { return s.credit <= 0 && !s.full() }

func (s *space) spend(bytes int64) {
	if s.credit -= bytes; s.full() {
		s.overdraft += bytes
	}
}

// reserve is this journal's part of the space that appends leave free. Many logs' state records widen the window.
func (j *journal) reserve() int64 { return reserveWindows*j.baseWindow + 2*(j.window()-j.baseWindow) }

func (s *space) grant(j *journal, free int64) {
	s.granted = free/s.writers - j.reserve()
	if s.credit = s.granted; !s.full() {
		s.overdraft = 0
	}
	// A volume that hovers at the limit is reported once.
	if full := s.granted <= 0 || s.warned && s.granted <= j.baseWindow; full != s.warned && !s.short {
		if s.warned = full; full {
			slog.Warn("the disk is full; writes are refused until there is space", "dir", j.dir, "shard", j.number, "free", free)
		} else {
			slog.Info("the disk takes writes again", "dir", j.dir, "shard", j.number, "free", free)
		}
	}
}

func (s *space) watch(j *journal) {
	if s.looking || !s.stale && (s.full() || s.credit > s.granted/2) {
		return
	}
	var free, total int64
	before := s.credit
	s.looking, s.stale = true, false
	j.store.job(j.store.host.Run, func() (err error) {
		free, total, err = j.store.fs.Space(j.dir)
		return err
	}, func(err error) {
		if s.looking = false; j.check(err, j.dir, func() {}) {
			spent := before - s.credit
			s.grant(j, free)
			s.credit, s.pressed = s.credit-spent, s.granted*s.writers < total/10
		}
	})
}

func (s *space) ranShort(j *journal, err error) {
	if s.short = true; !s.warned {
		s.warned = true
		slog.Warn("writes are refused until a shortage passes", "dir", j.dir, "shard", j.number, "cause", err)
	}
}

// tick looks even if nothing was written: another user may have filled the volume, and a write that is accepted then has
// to wait for space where it could have been refused.
func (s *space) tick() { s.stale, s.short = true, false }
