package main

import (
	"errors"
	"fmt"
	"iter"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"millrace/shard/id"
	"millrace/tiered/objstore"
)

var errStore = errors.New("the simulated store failed")

// bucket is a cluster's object store, and the workers that wait for it.
type bucket struct {
	store     *objstore.Memory // with no faults or delay
	uplinks   []uplink         // by node id
	jobs      []*cloudJob
	running   *cloudJob
	manifests map[id.Partition]*manifest
	named     map[string]*manifest // the keys that those name
	// purged is the topic folders that each host has begun to empty. stragglers is the keys that its killed process wrote
	// there afterwards, which no node can know of.
	purged     map[purge]bool
	stragglers map[string]bool
	upset      bool // some request has failed, or asked for an object that had gone
}

type purge struct {
	host   *host
	folder string
}

// uplink is the faults between one host and the store.
type uplink struct{ down, flaky, slow int }

// cloudJob is a worker's call. It is a coroutine that sleeps before each request, so that anything can happen between two.
type cloudJob struct {
	sleep func(time.Duration) bool // false if the history is over
	stop  func()
}

func newBucket() *bucket {
	return &bucket{store: objstore.NewMemory(), manifests: map[id.Partition]*manifest{}, named: map[string]*manifest{},
		purged: map[purge]bool{}, stragglers: map[string]bool{}}
}

// startTier makes the bucket, and returns settings so small that a few seconds see all that the tier does.
func (c *cluster) startTier(nodes int) []string {
	if !c.tier {
		return nil
	}
	c.bucket = newBucket()
	c.bucket.uplinks = make([]uplink, nodes+1)
	return []string{"tiered.url=s3://simulated",
		fmt.Sprint("tiered.upload.bytes=", pick(c.rand, 2<<10, 16<<10, 1<<20)),
		fmt.Sprint("tiered.upload.interval.ms=", pick(c.rand, 150, 400, 400, 2000)),
		fmt.Sprint("tiered.upload.bytes.per.second=", pick(c.rand, 1<<20, 1<<30)),
		fmt.Sprint("tiered.merge.target.bytes=", pick(c.rand, 16<<10, 256<<10, 4<<20)),
		fmt.Sprint("tiered.merge.min.age.ms=", pick(c.rand, 100, 400, 2000)),
		fmt.Sprint("tiered.cache.bytes=", pick(c.rand, 1, 64<<10, 8<<20))}
}

// stopTier ends the coroutines.
func (c *cluster) stopTier() {
	if c.tier {
		for _, job := range c.bucket.jobs {
			c.bucket.running = job
			job.stop()
		}
	}
}

// openBucket returns the process's handle on the store, or nil if there is no tier.
func (p *process) openBucket() objstore.Store {
	if !p.cluster.tier {
		return nil
	}
	view := p.cluster.bucket.store.View()
	view.Fault = p.request
	return view
}

// cloud is the store's workers.
func (p *process) cloud(work func()) {
	c, b, job := p.cluster, p.cluster.bucket, &cloudJob{}
	var next func() (time.Duration, bool)
	var resume func()
	resume = func() {
		b.running = job
		wait, asleep := next()
		if b.running = nil; asleep {
			c.after(wait, resume)
		} else {
			b.jobs = slices.DeleteFunc(b.jobs, func(j *cloudJob) bool { return j == job })
		}
	}
	c.after(c.upTo(100*time.Microsecond), func() {
		if p.ended {
			return
		}
		next, job.stop = iter.Pull(func(sleep func(time.Duration) bool) {
			defer keepStack()
			job.sleep = sleep
			work()
		})
		b.jobs = append(b.jobs, job)
		resume()
	})
}

// keepStack adds a coroutine's stack to its panic, which is raised again on another.
func keepStack() {
	switch cause := recover(); cause.(type) {
	case nil:
	case violation:
		panic(cause)
	default:
		panic(fmt.Sprintf("%v\n%s", cause, debug.Stack()))
	}
}

// request decides the fate of one request to the store.
func (p *process) request(op, key string) (before, after error) {
	c, b := p.cluster, p.cluster.bucket
	require(b.running != nil, errWrong, "%s waits for the store on a shard: %s %s", p.name, op, key)
	if p.ended || !p.travel(op) {
		return errStore, nil
	}
	if link := b.uplinks[p.id]; link.down > 0 || link.flaky > 0 && c.chance(4) {
		before = errStore
		c.counts[storeErrors]++
	} else if link.flaky > 0 && c.chance(3) {
		after = errStore
		c.counts[lostReplies]++
	}
	b.upset = b.upset || before != nil || after != nil
	if c.note("%s: store: %s %s: %v, %v", p.name, op, key, before, after); before == nil {
		p.takeEffect(op, key)
	}
	return before, after
}

// travel takes a request to the store, and reports whether it arrives. A write may, long after its process has ended.
func (p *process) travel(op string) bool {
	c, job, writes := p.cluster, p.cluster.bucket.running, op != "get" && op != "list"
	delay := c.between(200*time.Microsecond, 20*time.Millisecond)
	if c.bucket.uplinks[p.id].slow > 0 {
		delay = c.between(20*time.Millisecond, 3*time.Second)
	}
	if c.storming && writes && c.chance(100) {
		c.ambushRequest(p, delay)
	}
	awake := job.sleep(delay)
	for awake && !p.ended && p.paused > 0 {
		awake = job.sleep(100 * time.Millisecond)
	}
	if !awake || !p.ended {
		return awake
	}
	if !writes || c.chance(3) || !job.sleep(c.between(time.Millisecond, 8*time.Second)) {
		return false
	}
	c.counts[lateRequests]++
	return true
}

// ambushRequest strikes a process just before or after a write of its own reaches the store.
func (c *cluster) ambushRequest(p *process, delay time.Duration) {
	c.after(c.upTo(delay+2*time.Millisecond), func() {
		if c.storming {
			c.counts[aimedFaults]++
			pick(c.rand, c.powerCut, c.crash, c.isolate, c.pause)(p.host)
		}
	})
}

// takeEffect checks and counts a request that the store is about to carry out.
func (p *process) takeEffect(op, key string) {
	c, b := p.cluster, p.cluster.bucket
	switch op {
	case "delete":
		c.checkDeletion(p, key)
	case "put", "part":
		require(b.named[key] == nil, errLost, "%s writes %s again, which is committed", p.name, key)
		if p.ended && b.purged[purge{p.host, topicFolder(key)}] {
			b.stragglers[key] = true
		}
	case "get":
		c.counts[storeReads]++
		b.upset = b.upset || !b.has(key, 0)
	case "list":
		if key == topicFolder(key) {
			b.purged[purge{p.host, key}] = true
		}
	case "abandon":
		c.counts[uploadsAbandoned]++
	}
}

// topicFolder returns the first two parts of a key.
func topicFolder(key string) string {
	parts := strings.SplitAfterN(key, "/", 3)
	return parts[0] + parts[1]
}

// has reports whether there is an object of at least a size.
func (b *bucket) has(key string, size int64) bool { return b.store.ReadAt(key, nil, size) == nil }

// upsetStore deals faults of the store, to one host or to all, for as long as a storm lasts. It turns the tier on
// in their midst.
func (c *cluster) upsetStore() {
	if !c.tier {
		return
	}
	c.after(c.between(100*time.Millisecond, 4*time.Second), func() {
		if !c.storming {
			return
		}
		if live := c.live(); len(live) > 0 {
			c.turnTierOn(pick(c.rand, live...))
		}
		kind, d := c.rand.IntN(4), c.outage()
		for _, h := range pick(c.rand, c.hosts, []*host{c.anyLeader()}) {
			link := &c.bucket.uplinks[h.id]
			fault := [...]*int{&link.down, &link.slow, &link.flaky, &link.flaky}[kind]
			*fault++
			c.note("the way from %s to the store is %+v for %v", h.name, *link, d)
			c.lasting(d, func() { *fault-- })
		}
		c.upsetStore()
	})
}
