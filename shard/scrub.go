package shard

import (
	"errors"
	"slices"
	"time"

	"millrace/shard/clock"
	"millrace/shard/id"
	"millrace/wal"
)

const (
	scrubBytes = 2 << 20
	// minScrubRate, in bytes a second, lets a shard that holds little finish long before it must.
	minScrubRate = 4 << 20
	firstScrub   = 10 * time.Second
)

// scrub reads every log back at a steady pace, so that damage is found while other copies are good.
type scrub struct {
	timer clock.Timer
	began time.Time
	logs  []*wal.Log // those that are left in this pass
	from  id.Offset
	rate  float64
}

func (s *Shard) startScrub() {
	if interval := s.Config.ScrubInterval; interval > 0 {
		s.scrub.timer.Fire = s.scrubNext
		s.Timers.Set(&s.scrub.timer, s.now.Add(min(interval, firstScrub)))
	}
}

func (s *Shard) beginScrub() {
	sc, total := &s.scrub, int64(0)
	logs := slices.DeleteFunc(s.Store.Logs(), func(log *wal.Log) bool {
		total += log.Size()
		return log.Size() == 0
	})
	// A node that restarts often must not read only its first logs.
	first := s.Rand.IntN(len(logs) + 1)
	sc.logs, sc.began = slices.Concat(logs[first:], logs[:first]), s.now
	sc.rate = max(float64(total)/s.Config.ScrubInterval.Seconds(), minScrubRate)
}

func (s *Shard) scrubNext() {
	sc := &s.scrub
	if s.stopping {
		return
	}
	if len(sc.logs) == 0 {
		s.beginScrub()
	}
	proceed := func(next id.Offset, bytes int64) {
		at := s.now.Add(time.Duration(float64(bytes) / sc.rate * float64(time.Second)))
		if sc.from = next; next == id.NoOffset {
			sc.from, sc.logs = 0, sc.logs[min(1, len(sc.logs)):]
		}
		if len(sc.logs) == 0 {
			at = sc.began.Add(s.Config.ScrubInterval)
		}
		s.Timers.Set(&sc.timer, at)
	}
	if len(sc.logs) > 0 {
		if r := s.replicas[sc.logs[0].Partition()]; r != nil {
			r.verify(sc.from, func(next id.Offset, bytes int64, _ bool) { proceed(next, bytes) })
			return
		}
	}
	proceed(id.NoOffset, 0)
}

// verify checks the next piece of a log. next is id.NoOffset if there is no use in going on.
func (r *Replica) verify(from id.Offset, done func(next id.Offset, bytes int64, sound bool)) {
	if r.dropped || !r.raft.Whole() || r.raft.Damaged() || r.shard.stopping {
		done(id.NoOffset, 0, false)
		return
	}
	r.log.Verify(from, scrubBytes, func(next id.Offset, bytes int64, err error) {
		if errors.Is(err, wal.ErrDamaged) {
			r.damage(err)
		}
		if err != nil {
			next = id.NoOffset
		}
		done(next, bytes, err == nil)
	})
}

// heal refills a damaged follower, once this log has proved sound: otherwise it may hold the only good copy of some part.
func (r *Replica) heal() {
	if r.verifying {
		return
	}
	r.verifying = true
	var step func(next id.Offset, bytes int64, sound bool)
	step = func(next id.Offset, _ int64, sound bool) {
		if next != id.NoOffset {
			r.verify(next, step)
		} else if r.verifying = false; sound && !r.dropped {
			r.raft.Heal()
			r.settle()
		}
	}
	r.verify(0, step)
}
