package shard

import (
	"errors"
	"log/slog"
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
	toCompact                   []*wal.Log // what is left of a pass
	compacted                   bool       // in that pass
	complained                  time.Time
}

func (s *Shard) startChores() {
	c := s.Config
	s.every(&s.chores.tick, tickInterval, tickInterval, func() {
		s.timeOutAppends()
		s.Store.Tick()
		s.Hub.Sweep(c.ConnectionsMaxIdle)
		s.starveReads()
		s.network.checkDisk()
		s.runErrands()
		if s.Tier != nil {
			s.Tier.Cache.Tick()
		}
	})
	s.startScrub()
	s.startTier()
	s.every(&s.chores.retention, min(c.RetentionCheckInterval, firstRetention), c.RetentionCheckInterval, s.expire)
	s.every(&s.chores.compaction, c.CleanerBackoff, c.CleanerBackoff, func() {
		if len(s.chores.toCompact) == 0 {
			s.chores.toCompact = s.Store.Logs()
		}
		s.compact()
	})
}

func (s *Shard) every(t *clock.Timer, first, interval time.Duration, run func()) {
	t.Fire = func() {
		if !s.stopping {
			s.Timers.Set(t, s.onBeat(max(interval, time.Millisecond)))
			run()
		}
	}
	s.Timers.Set(t, s.now.Add(first))
}

// complain logs an error, though not on every retry.
func (s *Shard) complain(what string, p id.Partition, cause error) {
	if s.now.Sub(s.chores.complained) >= tickInterval {
		s.chores.complained = s.now
		slog.Error(what, "topic_id", p.Topic, "partition", p.Number, "error", cause)
	}
}

// maintained returns the log's replica if its data may be deleted: the settings of the last run may have changed since.
func (s *Shard) maintained(log *wal.Log) *Replica {
	if r := s.replicas[log.Partition()]; r != nil && r.config != nil && r.raft.Whole() && s.meta.Current && !s.stopping {
		return r
	}
	return nil
}

func (s *Shard) expire() {
	for _, log := range s.Store.Logs() {
		r := s.maintained(log)
		if r == nil {
			continue
		}
		r.state.ExpireProducers(s.now.UnixMilli(), s.Config.ProducerIDExpiration.Milliseconds())
		r.tidy()
		if r.config.Delete && r.serving && r.config.Restore == "" && !r.withheld() {
			r.DeleteBelow(r.expired(), func(int16) {})
		}
	}
}

// expired returns the offset below which retention lets go. With the tier, nothing goes before it has been uploaded.
func (r *Replica) expired() id.Offset {
	c, t := r.config, &r.state.Tier
	if r.tiered() {
		return t.Expired(r.shard.now.UnixMilli(), c.RetentionMs, c.RetentionBytes, r.log.BytesFrom(t.End))
	}
	return r.log.Expired(c.RetentionMs, c.RetentionBytes, r.high)
}

func (r *Replica) compaction(limit id.Offset) wal.Compaction {
	c := r.config
	return wal.Compaction{Limit: limit, MinDirtyRatio: c.MinCleanableDirtyRatio, MinLagMs: c.MinCompactionLagMs,
		MaxLagMs: c.MaxCompactionLagMs, TombstoneMs: c.DeleteRetentionMs, SegmentBytes: c.SegmentBytes, Pinned: r.state.LastBatches}
}

// compact starts on the next log that is due, and comes back as soon as that is finished. Each replica compacts for itself.
func (s *Shard) compact() {
	for pass := &s.chores.toCompact; len(*pass) > 0 && !s.Store.Compacting(); {
		r := s.maintained((*pass)[0])
		*pass = (*pass)[1:]
		if r == nil || !r.config.Compact || r.tiered() || r.replays > 0 || r.raft.Damaged() || !s.Config.CleanerEnable && r.config != controlConfig {
			continue
		}
		limit := r.raft.Needed()
		if r.config == controlConfig {
			limit = min(limit, s.control.applied)
		}
		if r.log.Compact(r.compaction(limit),
			func(err error) {
				if errors.Is(err, wal.ErrDamaged) {
					r.damage(err)
				}
				// One round may not have had the memory for all the keys, so another pass follows.
				r.tidy()
				s.chores.compacted = s.chores.compacted || err == nil
				s.compact()
			}) {
			return
		}
	}
	if c := &s.chores; c.compacted && len(c.toCompact) == 0 {
		c.compacted, c.toCompact = false, s.Store.Logs()
		s.compact()
	}
}
