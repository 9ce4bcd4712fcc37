package shard

import (
	"errors"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"millrace/shard/clock"
	"millrace/shard/id"
	"millrace/shard/partition"
	"millrace/tiered"
	"millrace/tiered/objstore"
	"millrace/wal"
)

const (
	// maxCloudJobs is how many uploads, and how many of the small jobs around them, a shard runs at a time.
	maxCloudJobs = 8
	// A segment is sealed early, so that it can be evicted, at pressedSegment as the disk fills, and never below minEarlySegment.
	minEarlySegment = 1 << 20
	pressedSegment  = 16 << 20
	minTierTick     = 10 * time.Millisecond
	// A partition whose store fails tries again after firstRetry, and after twice as long each time up to lastRetry.
	firstRetry = 250 * time.Millisecond
	lastRetry  = 8 * time.Second
)

var errGivenUp = errors.New("the job was given up, or its leader deposed")

// Tier is what a shard takes from outside for the cloud tier. All but the cache is the node's.
type Tier struct {
	Bucket objstore.Store
	Cache  *tiered.Cache
	// Uploads and Merges count bytes.
	Uploads, Merges *rate.Limiter
}

// tierWork is the tier's jobs on one shard.
type tierWork struct {
	timer clock.Timer
	due   []*Replica // leaders that should look for work
	// A merge or a compaction is a rewrite.
	uploads, chores, rewrites slots
	pressedAt                 time.Time // when producers last had to wait for the disk or the store
	complained                time.Time
}

// slots bounds the jobs of one kind. The leaders that find none free take their turns in order.
type slots struct {
	free    int
	queue   queues
	waiting []*Replica
}

// has reports whether a slot is free, and otherwise has the leader look again when one is.
func (sl *slots) has(c *cloud) bool {
	if sl.free == 0 {
		c.enqueue(sl.queue, &sl.waiting)
	}
	return sl.free > 0
}

func (sl *slots) release(s *Shard) {
	sl.free++
	s.Send(s, func() {
		for len(sl.waiting) > 0 && sl.free > 0 {
			r := sl.waiting[0]
			sl.waiting, r.queued = sl.waiting[1:], r.queued&^sl.queue
			r.tendCloud()
		}
	})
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
	rewriting    bool
	planAt       time.Time
	noLocalMerge bool
	mergeFrom    id.Offset // the objects below it have one that cannot be read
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
	w := &s.tierWork
	w.uploads, w.chores, w.rewrites = slots{free: maxCloudJobs, queue: uploadQueue}, slots{free: maxCloudJobs, queue: choreQueue}, slots{free: 1, queue: rewriteQueue}
	interval := max(min(s.Config.Tier.UploadInterval/2, tickInterval), minTierTick)
	s.every(&s.tierWork.timer, interval, interval, func() {
		if len(s.stalled) > 0 || s.Store.Congested() {
			s.tierWork.pressedAt = s.now
		}
		logs := s.Store.Logs()
		if slices.ContainsFunc(logs, (*wal.Log).Pressed) {
			s.Tier.Cache.Shrink()
		}
		for _, log := range logs {
			r := s.replicas[log.Partition()]
			r.evict()
			r.tendCloud()
		}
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

// inBucket reports whether the partition may have anything there, if only garbage.
func (r *Replica) inBucket() bool { return r.config.Remote || r.state.Tier.End > 0 }

// joinCloud gives a leader its cloud, once it has a use for one.
func (r *Replica) joinCloud() {
	s := r.shard
	if r.cloud != nil || s.Tier == nil || r.config == controlConfig || !r.internal && !r.inBucket() && r.config.Restore == "" {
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
		s.Send(s, func() { serveQueue(cloudQueue, &s.tierWork.due, (*Replica).tendCloud) })
	}
}

// tendCloud starts a leader's jobs that are due.
func (r *Replica) tendCloud() {
	switch s, c := r.shard, r.cloud; {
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
	case errors.Is(err, errGivenUp) || s.stopping:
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

// commit appends a change to the manifest. done gets errGivenUp if its outcome is unknown, and then nothing may be deleted.
func (c *cloud) commit(change *tiered.Change, done func(error)) {
	s := c.shard
	if !c.leads() {
		done(errGivenUp)
		return
	}
	c.appendControl(partition.TierChange(c.term, change), func(code int16) {
		s.Send(s, func() {
			if code != 0 {
				done(errGivenUp)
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
	// Only a sealed segment can go. Each costs an upload, so none is made while another is left.
	switch {
	case r.log.First() < r.log.Unsealed():
	case r.log.Full():
		r.log.Seal(minEarlySegment)
	case r.log.Pressed():
		r.log.Seal(pressedSegment)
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
	r.log.Trim(max(r.log.Expired(c.LocalRetentionMs, maxBytes, limit), min(r.state.RemoteBelow(), r.high)))
	r.tidy()
}
