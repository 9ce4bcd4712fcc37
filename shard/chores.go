package shard

import (
	"time"

	"millrace/shard/clock"
	"millrace/shard/id"
	"millrace/wal"
)

const (
	tickInterval = time.Second
	// firstRetention keeps a broker that restarts often from never checking.
	firstRetention = 30 * time.Second
)

// chores is the shard's periodic work.
type chores struct {
	tick, retention, compaction clock.Timer
	nextToCompact               int
	complained                  time.Time
}

func (s *Shard) startChores() {
	c := s.Config
	s.every(&s.chores.tick, tickInterval, tickInterval, func() {
		s.timeOutAppends()
		s.Store.Tick()
		s.Hub.Sweep(c.ConnectionsMaxIdle)
		s.starveReads()
	})
	s.every(&s.chores.retention, min(c.RetentionCheckInterval, firstRetention), c.RetentionCheckInterval, s.expire)
	s.every(&s.chores.compaction, c.CleanerBackoff, c.CleanerBackoff, s.compact)
}

func (s *Shard) every(t *clock.Timer, first, interval time.Duration, run func()) {
	t.Fire = func() {
		if !s.stopping {
			s.Timers.Set(t, s.now.Add(max(interval, time.Millisecond)))
			run()
		}
	}
	s.Timers.Set(t, s.now.Add(first))
}

// served returns the log's replica if that leads a known topic.
func (s *Shard) served(log *wal.Log) *Replica {
	r, _ := s.leader(log.Partition(), id.NoTerm)
	return r
}

func (s *Shard) expire() {
	for _, log := range s.Store.Logs() {
		r := s.served(log)
		if r == nil {
			continue
		}
		r.state.ExpireProducers(s.now.UnixMilli(), s.Config.ProducerIDExpiration.Milliseconds())
		log.Trim(r.state.Start())
		if c := r.config; c.Delete {
			r.DeleteBelow(log.Expired(c.RetentionMs, c.RetentionBytes, r.high), func(int16) {})
		}
	}
}

// compact starts on the next log that is due, and comes back as soon as that is finished.
func (s *Shard) compact() {
	logs := s.Store.Logs()
	for range logs {
		s.chores.nextToCompact = (s.chores.nextToCompact + 1) % len(logs)
		r := s.served(logs[s.chores.nextToCompact])
		if r == nil || !r.config.Compact || r.replaying || !s.Config.CleanerEnable && r.config != controlConfig {
			continue
		}
		c := r.config
		if r.log.Compact(wal.Compaction{Limit: r.high, MinDirtyRatio: c.MinCleanableDirtyRatio, MinLagMs: c.MinCompactionLagMs,
			MaxLagMs: c.MaxCompactionLagMs, TombstoneMs: c.DeleteRetentionMs, SegmentBytes: c.SegmentBytes, Pinned: r.state.LastBatches},
			func(succeeded bool) {
				if r.log.Trim(r.state.Start()); succeeded {
					s.compact()
				}
			}) {
			return
		}
	}
}
