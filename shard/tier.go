package shard

import (
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"millrace/shard/clock"
	"millrace/shard/id"
	"millrace/shard/partition"
	"millrace/tiered"
	"millrace/tiered/objstore"
)

const (
	// maxCloudJobs is how many uploads, and how many of the small jobs around them, a shard runs at a time.
	maxCloudJobs = 8
	// minPressedSegment is the least that is sealed early so that it can be evicted.
	minPressedSegment = 1 << 20
	minTierTick       = 10 * time.Millisecond
	// A partition whose store fails tries again after firstRetry, and after twice as long each time up to lastRetry.
	firstRetry = 250 * time.Millisecond
	lastRetry  = 8 * time.Second
)

var errDeposed = errors.New("the replica no longer leads")

// Tier is what a shard takes from outside for the cloud tier. All but the cache is the node's.
type Tier struct {
	Bucket objstore.Store
	Cache  *tiered.Cache
	// Uploads and Merges count bytes.
	Uploads, Merges *rate.Limiter
}

// tierWork is the tier's jobs on one shard.
type tierWork struct {
	timer           clock.Timer
	uploads, chores int
	rewriting       bool
	due             []*Replica // leaders with work to start
	pressedAt       time.Time  // when producers last had to wait for the disk or the store
	complained      time.Time
}

// cloud is a leader's dealings with the bucket. It lasts one term, as a key may be committed only in the term that it names.
type cloud struct {
	*Replica
	term   id.Term
	serial uint64
	// inFlight is the keys that are being written, or that wait for their entry to commit.
	inFlight map[string]bool

	uploading    bool
	waiting      int64     // bytes appended since the last upload began
	waitingSince time.Time // zero if nothing waits
	compactions  int32     // of the local log, when this term's first upload began; -1 before that
	planAt       time.Time
	noLocalMerge bool
	upkeep

	failures int
	retryAt  time.Time
	err      error
}

func (s *Shard) startTier() {
	if s.Tier == nil {
		return
	}
	s.Tier.Cache.Start(tiered.CacheHost{Arena: s.Store.Arena(), Cloud: s.runner(s.Workers.Cloud), Disk: s.runner(s.Workers.Disk), Now: s.Now})
	interval := max(min(s.Config.Tier.UploadInterval/2, tickInterval), minTierTick)
	s.every(&s.tierWork.timer, interval, interval, func() {
		if len(s.stalled) > 0 || s.Store.Congested() {
			s.tierWork.pressedAt = s.now
		}
		for _, log := range s.Store.Logs() {
			r := s.replicas[log.Partition()]
			if r.evict(); r.cloud != nil {
				r.enqueue(cloudQueue, &s.tierWork.due)
			}
		}
		s.tendClouds()
	})
}

// TierStats returns the node's requests to the store, and this shard's cache.
func (s *Shard) TierStats() (objstore.Counts, tiered.CacheStats, bool) {
	if s.Tier == nil {
		return objstore.Counts{}, tiered.CacheStats{}, false
	}
	return s.Tier.Bucket.Counts(), s.Tier.Cache.Stats(), true
}

// tiered reports whether the bucket has, or is to get, the partition's older records.
func (r *Replica) tiered() bool { return r.config.Remote || len(r.state.Tier.Objects) > 0 }

// joinCloud gives a leader its cloud, once it has a use for one.
func (r *Replica) joinCloud() {
	s := r.shard
	if r.cloud != nil || s.Tier == nil || r.config == controlConfig || !r.internal && !r.tiered() && r.config.Restore == "" {
		return
	}
	r.cloud = &cloud{Replica: r, term: r.led, inFlight: map[string]bool{}, compactions: -1, waiting: r.log.BytesFrom(r.state.Tier.End)}
	r.cloud.beginUpkeep()
	r.cloud.soon()
}

// soon has the leader look for work in this step.
func (c *cloud) soon() {
	if s := c.shard; c.queued&cloudQueue == 0 {
		c.enqueue(cloudQueue, &s.tierWork.due)
		s.Send(s, s.tendClouds)
	}
}

// tendClouds starts the jobs that are due. A leader that finds no upload free keeps its place in the queue.
func (s *Shard) tendClouds() {
	serveQueue(cloudQueue, &s.tierWork.due, func(r *Replica) {
		c := r.cloud
		switch {
		case c == nil || !c.leads() || s.now.Before(c.retryAt) || !s.meta.Current:
		case r.internal:
			c.publishGroups()
		case r.withheld() || r.config.Restore != "":
			c.adopt()
		default:
			c.startUpload()
			c.startUpkeep()
			c.startRewrite()
		}
	})
}

// leads reports whether the term lasts, and the leader may append.
func (c *cloud) leads() bool { return c.cloud == c && c.serving && !c.shard.stopping }

func (c *cloud) place() tiered.Place {
	return tiered.Place{Cluster: c.shard.meta.ClusterID, Partition: c.log.Partition()}
}

func (c *cloud) description() tiered.Description {
	t := c.shard.meta.TopicByID(c.log.Partition().Topic)
	if t == nil {
		return tiered.Description{} // it is deleted, and the replica is about to be dropped
	}
	return tiered.Description{Name: t.Name, Partitions: len(t.Partitions), Configs: t.Overrides}
}

// job runs blocking work on the store. The replica's topic is not purged before it has ended.
func (c *cloud) job(work func() error, done func(error)) {
	r := c.Replica
	r.cloudJobs++
	var err error
	r.shard.runner(r.shard.Workers.Cloud)(func() { err = work() }, func() {
		done(err)
		if r.cloudJobs--; r.cloudJobs == 0 && r.cloudIdle != nil {
			r.cloudIdle()
			r.cloudIdle = nil
		}
	})
}

// outcome records how a piece of work ended, and backs off after a failure.
func (c *cloud) outcome(what string, err error) {
	s := c.shard
	switch {
	case err == nil:
		c.failures, c.err = 0, nil
		c.soon()
	case errors.Is(err, errDeposed) || s.stopping:
	default:
		c.failures, c.err = c.failures+1, err
		wait := min(firstRetry<<min(c.failures-1, 8), lastRetry)
		c.retryAt = s.now.Add(wait/2 + time.Duration(s.Rand.Int64N(int64(wait/2))))
		s.tierFailed(what, err)
	}
}

func (s *Shard) tierFailed(what string, err error) {
	if w := &s.tierWork; s.now.Sub(w.complained) >= lastRetry {
		w.complained = s.now
		slog.Warn(what+" failed, and is tried again", "error", err)
	}
}

// commit appends a change to the manifest. done gets errDeposed if its outcome is unknown, and then nothing may be deleted.
func (c *cloud) commit(change *tiered.Change, done func(error)) {
	s := c.shard
	if !c.leads() {
		done(errDeposed)
		return
	}
	c.appendControl(partition.TierChange(c.term, change), func(code int16) {
		s.Send(s, func() {
			if code != 0 {
				done(errDeposed)
			} else {
				done(nil)
			}
		})
	})
}

// pace calls next once a limiter has had the time for so many bytes.
func (s *Shard) pace(limiter *rate.Limiter, bytes int64, next func()) {
	var wait time.Duration
	for burst := int64(limiter.Burst()); bytes > 0; bytes -= burst {
		wait = limiter.ReserveN(s.now, int(min(bytes, burst))).DelayFrom(s.now)
	}
	s.after(wait, next)
}

func (s *Shard) after(wait time.Duration, run func()) {
	if wait <= 0 {
		s.Send(s, run)
	} else {
		s.Timers.Set(&clock.Timer{Fire: run}, s.now.Add(wait))
	}
}

// tierChanged follows the commit of a change to the manifest or to the start, on any replica.
func (r *Replica) tierChanged() {
	removed := r.state.TakeRemoved()
	if r.shard.Tier == nil {
		return
	}
	for _, o := range removed {
		if r.shard.Tier.Cache.Forget(r.log.Partition(), o.Key); r.cloud != nil {
			r.cloud.discard(o.Key, true)
		}
	}
	r.evict()
}

// evict drops the local segments that the bucket has, as far as the topic's local retention or the disk asks.
func (r *Replica) evict() {
	if r.config == nil || !r.raft.Whole() || !r.tiered() {
		return
	}
	c, limit := r.config, r.state.Evictable()
	if r.log.Pressed() {
		r.shard.Tier.Cache.Shrink()
		r.log.Seal(minPressedSegment)
	}
	if limit <= r.log.First() {
		return
	}
	maxBytes := c.LocalRetentionBytes
	if maxBytes > 0 {
		// It keeps at least what it is told to, and up to a segment more.
		maxBytes = max(maxBytes-r.roll().Bytes, 0)
	}
	switch {
	case r.log.Full():
		maxBytes = 0
	case r.log.Pressed() && (maxBytes < 0 || maxBytes > r.log.Size()/2):
		maxBytes = r.log.Size() / 2
	}
	r.log.Trim(max(r.log.Expired(c.LocalRetentionMs, maxBytes, limit), r.state.RemoteBelow()))
	r.tidy()
}
