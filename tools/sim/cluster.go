package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"millrace/shard/clock"
	"millrace/shard/id"
)

// maxEvents ends a history in which something spins.
const maxEvents = 3_000_000

// layout is how a cluster's topics are replicated, which decides what losses of data the promises cover.
type layout int

const (
	sturdy  layout = iota // whatever is acknowledged has two copies, so one node may lose anything at any time
	paired                // a pair may go on with one member, so a node may be wiped only while all are in sync
	fragile               // there are lone replicas, so no node may lose anything
)

// cluster is a history of several nodes, and the scheduler that stands in for their threads, disks and network.
type cluster struct {
	*world
	watch
	traffic
	nemesis
	timers clock.Timers
	events int
	hosts  []*host // by node id, less one
	voters int     // the first so many hosts
	layout layout
	bucket *bucket // nil with no cloud tier
}

func runCluster(w *world) {
	c := &cluster{world: w, layout: pick(w.rand, sturdy, sturdy, sturdy, paired, paired, fragile)}
	c.watch = watch{groups: map[id.Partition]*group{}, followed: map[id.Partition]*partition{}}
	c.service, c.retainedBytes = c, 8<<10
	began := c.clock.Now()
	defer func() {
		c.counts[secondsSimulated] = int(c.clock.Now().Sub(began).Seconds())
		for _, h := range c.hosts {
			if h.process != nil {
				_ = h.process.node.Close() // locks in memory always close
			}
		}
	}()
	defer c.stopTier()
	c.build()
	if c.chance(4) {
		c.storm() // while it is being founded
	} else {
		c.warmUp()
	}
	c.settle()
	for range pick(c.rand, 1, 2, 2) {
		if c.chance(3) {
			pick(c.rand, c.stallBriefly, c.failOver)()
			c.settle()
		}
		c.storm()
		c.settle()
		if c.flipped {
			c.revealDamage()
			c.settle()
		}
	}
	if c.voters > 1 && !c.flipped && (c.chance(8) || c.tier && c.chance(4)) {
		c.disaster()
	}
	c.checkWrites()
	c.checkSweeps()
}

func (c *cluster) build() {
	nodes := pick(c.rand, 3, 3, 3, 3, 4, 5)
	c.voters = pick(c.rand, 1, 3, 3, 3, 3, nodes, nodes)
	c.note("%d nodes, %d voters, layout %d", nodes, c.voters, c.layout)
	var voters, addresses []string
	for node := 1; node <= c.voters; node++ {
		address := fmt.Sprintf("n%d:9093", node)
		voters, addresses = append(voters, fmt.Sprint(node, "@", address)), append(addresses, address)
	}
	common := []string{"controller.listener.names=CONTROLLER", "offsets.topic.replication.factor=3", "min.insync.replicas=2",
		fmt.Sprint("log.scrub.interval.ms=", pick(c.rand, 2000, 10_000)),
		fmt.Sprint("replica.lag.time.max.ms=", pick(c.rand, 3000, 30_000))}
	common = append(common, c.startTier(nodes)...)
	for i := range nodes {
		h := &host{cluster: c, id: id.Node(i + 1), name: fmt.Sprint("n", i+1), dirs: pick(c.rand, 1, 1, 1, 2), routes: make([]route, nodes+1)}
		listeners, quorum := "listeners=PLAINTEXT://"+h.name+":9092", "controller.quorum.voters="+strings.Join(voters, ",")
		own := []string{listeners + ",CONTROLLER://" + addresses[min(i, c.voters-1)], quorum}
		if i >= c.voters {
			own = []string{listeners, "process.roles=broker", "peer.port=9093",
				pick(c.rand, quorum, "controller.quorum.bootstrap.servers="+strings.Join(addresses, ","))}
		}
		h.config = loadSettings(slices.Concat(common, own, []string{fmt.Sprint("node.id=", h.id)})...)
		h.volume = newVolume(c.world, h.name)
		c.hosts = append(c.hosts, h)
		c.after(c.between(time.Millisecond, time.Second), h.start)
	}
	c.startTraffic()
}

// warmUp lets a new cluster take some load in peace.
func (c *cluster) warmUp() {
	c.await("the first start", c.unready)
	c.setLoad(true)
	c.runFor(c.between(100*time.Millisecond, time.Second))
}

func (c *cluster) host(node id.Node) *host { return c.hosts[node-1] }

func (c *cluster) anyHost() *host { return pick(c.rand, c.hosts...) }

func (c *cluster) after(d time.Duration, run func()) {
	c.timers.Set(&clock.Timer{Fire: run}, c.clock.Now().Add(d))
}

// turn jumps to the next event, unless that lies beyond a time, and reports whether there was one.
func (c *cluster) turn(limit time.Time) bool {
	at := c.timers.Next()
	if at.IsZero() || at.After(limit) {
		c.clock.Time = limit
		return false
	}
	if c.events++; c.events > maxEvents {
		require(false, errStalled, "something spins: there have been %d events", c.events)
	}
	if at.After(c.clock.Time) {
		c.clock.Time = at
	}
	c.timers.Run(c.clock.Time)
	return true
}

func (c *cluster) runFor(d time.Duration) { c.runUntil(d, func() bool { return false }) }

// runUntil reports whether a condition came to hold within a time.
func (c *cluster) runUntil(d time.Duration, done func() bool) bool {
	for limit := c.clock.Now().Add(d); !done(); {
		if !c.turn(limit) {
			return false
		}
	}
	return true
}

// await asks now and then what stands in the way of something, until nothing does.
func (c *cluster) await(what string, obstacle func() string) {
	const bound = time.Minute
	for deadline := c.clock.Now().Add(bound); ; c.runFor(250 * time.Millisecond) {
		why := obstacle()
		if why == "" {
			return
		}
		require(c.clock.Now().Before(deadline), errStalled, "%s is not over after %v: %s", what, bound, why)
	}
}
