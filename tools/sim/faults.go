package main

import (
	"slices"
	"time"

	"millrace/shard/id"
)

// moment is a point in a replica's life at which a fault is most likely to do harm.
type moment int

const (
	voted moment = iota
	elected
	appended
	committed
	truncated
	emptied
	refilled
	regrouped
	moments
)

// nemesis is the state of the faults.
type nemesis struct {
	storming bool
	broken   bool     // some disk has had an I/O error
	forcing  bool     // a forced recovery may have been asked for
	cures    []func() // each ends one fault, and does nothing the second time
	traps    [moments]int

	// victim is the one node that may lose what it has flushed, until the cluster has settled again. One with a flipped bit
	// stays the victim, as nothing need have found that yet.
	victim  *host
	flipped bool
	vouched time.Time // later frames vouch for all that it had flushed by then
}

// lasting ends a fault after a time, or when the cluster is healed.
func (c *cluster) lasting(d time.Duration, cure func()) {
	done := false
	once := func() {
		if !done {
			done = true
			cure()
		}
	}
	c.cures = append(c.cures, once)
	c.after(d, once)
}

func (c *cluster) heal() {
	c.note("the faults end")
	c.storming, c.traps = false, [moments]int{}
	for len(c.cures) > 0 {
		cure := c.cures[0]
		c.cures = c.cures[1:]
		cure()
	}
	for _, h := range c.hosts {
		if h.volume.failing = false; h.process != nil {
			h.volume.defuse()
		}
	}
}

// storm is a few seconds of faults, mostly under load. It may begin with every group asleep.
func (c *cluster) storm() {
	c.note("a storm begins")
	c.storming = true
	c.upsetStore()
	c.chooseVictim()
	// The rare moments would seldom meet a trap that is set at random.
	for _, m := range []moment{truncated, emptied, refilled, regrouped} {
		c.traps[m] = pick(c.rand, 0, 0, 1, 2)
	}
	if c.victim != nil && c.layout == paired {
		c.lose(c.victim)
	}
	for range 2 + c.rand.IntN(7) {
		c.setLoad(!c.chance(5))
		c.runFor(c.between(20*time.Millisecond, 1500*time.Millisecond))
		switch c.rand.IntN(12) {
		case 0, 1, 2:
			c.traps[c.rand.IntN(int(moments))] += 1 + c.rand.IntN(3)
			c.strike(c.anyHost())
		case 3:
			c.blackout()
		case 4, 5, 6:
			c.harm()
		case 7:
			c.strand(c.anyLeader())
		default:
			c.strike(pick(c.rand, c.anyHost(), c.anyLeader()))
		}
	}
	c.runFor(c.between(100*time.Millisecond, 2*time.Second))
}

func (c *cluster) chooseVictim() {
	if !c.flipped {
		c.victim = nil
		// A cluster that is not yet founded cannot tell a wiped node from a new one.
		if h := c.anyHost(); c.counts[settlings] > 0 && c.layout != fragile && (c.voters > 1 || h.id > 1) && !c.chance(3) {
			c.victim = h
		}
	}
	c.vouched = c.clock.Now().Add(-3 * time.Second)
}

// spring strikes a host just after a moment, if a trap is set for that.
func (c *cluster) spring(m moment, h *host) {
	if c.traps[m] == 0 || c.chance(2) {
		return
	}
	c.traps[m]--
	c.after(c.between(time.Microsecond, 5*time.Millisecond), func() {
		if !c.storming {
			return
		}
		c.counts[aimedFaults]++
		c.note("a fault is aimed at moment %d on %s", m, h.name)
		pick(c.rand, c.powerCut, c.powerCut, c.crash, c.isolate, c.pause, func(*host) { c.blackout() })(h)
	})
}

func (c *cluster) strike(h *host) {
	pick(c.rand, c.powerCut, c.powerCut, c.crash, c.crash, c.terminate, c.terminate, c.breakDisk, c.isolate, c.isolate, c.split, c.split,
		c.pause, c.jumpClock, c.stallDisk, c.resetSockets, c.slowLink)(h)
}

// anyLeader returns the last to be elected for some partition, or any host.
func (c *cluster) anyLeader() *host {
	if live := c.live(); len(live) > 0 {
		if g := c.groups[pick(c.rand, live...).id()]; g != nil && g.leader != id.NoNode {
			return c.host(g.leader)
		}
	}
	return c.anyHost()
}

// strand gives a leader entries that no other node gets, and then strikes the leaders that follow it.
func (c *cluster) strand(h *host) {
	c.isolateFor(h, c.between(time.Second, 3*time.Second))
	c.setLoad(true)
	for _, p := range c.live() {
		c.produce(pick(c.rand, c.producers...), p)
	}
	c.traps[pick(c.rand, elected, truncated)] += 2
}

// outage is how long a fault lasts: often too short to be noticed, often long enough for a failover, and at times for a
// replica to fall behind compaction and retention.
func (c *cluster) outage() time.Duration {
	return pick(c.rand, c.between(time.Millisecond, time.Second), c.between(600*time.Millisecond, 3*time.Second), c.between(time.Second, 9*time.Second))
}

func (c *cluster) powerCut(h *host) {
	if h.process != nil {
		h.process.cutPower()
		c.lasting(c.outage(), h.start)
	}
}

func (c *cluster) blackout() {
	c.counts[blackouts]++
	spared := pick(c.rand, nil, c.anyHost())
	for _, h := range c.hosts {
		if h != spared {
			c.powerCut(h)
		}
	}
}

func (c *cluster) crash(h *host) {
	if h.process != nil {
		c.counts[kills]++
		h.process.kill()
		c.lasting(c.outage(), h.start)
	}
}

func (c *cluster) terminate(h *host) {
	if h.process != nil {
		c.counts[cleanStops]++
		h.process.leave()
	}
}

// breakDisk fails the next write or flush.
func (c *cluster) breakDisk(h *host) {
	c.note("%s is to have an I/O error", h.name)
	c.broken, h.faulty, h.volume.failing = true, true, true
}

func (c *cluster) pause(h *host) { c.pauseFor(h, c.outage()) }

func (c *cluster) pauseFor(h *host, d time.Duration) {
	c.counts[pauses]++
	c.note("%s pauses for %v", h.name, d)
	h.paused++
	c.lasting(d, func() {
		if h.paused--; h.process != nil {
			h.process.wakeAll()
		}
	})
}

// jumpClock goes back only a little: a real node's timers run on a monotonic clock, but these stand still meanwhile.
func (c *cluster) jumpClock(h *host) {
	by := pick(c.rand, c.between(time.Millisecond, 30*time.Second), -c.between(time.Millisecond, time.Second))
	c.counts[clockJumps]++
	c.note("the clock of %s jumps by %v", h.name, by)
	h.ahead += by
	if c.skew = max(c.skew, h.ahead); h.process != nil {
		h.process.wakeAll()
	}
}

func (c *cluster) stallDisk(h *host) {
	if c.chance(2) {
		c.stallDiskFor(h, c.outage())
		return
	}
	c.counts[diskStalls]++
	c.note("the disk of %s is slow", h.name)
	h.slowDisk++
	c.lasting(c.outage(), func() { h.slowDisk-- })
}

func (c *cluster) stallDiskFor(h *host, d time.Duration) {
	c.counts[diskStalls]++
	c.note("the disk of %s stalls for %v", h.name, d)
	h.diskStuck = c.clock.Now().Add(d)
}

func (c *cluster) cut(from, to *host, d time.Duration) {
	if from != to {
		c.note("nothing gets from %s to %s for %v", from.name, to.name, d)
		from.routes[to.id].cut++
		c.lasting(d, func() { from.routes[to.id].cut-- })
	}
}

func (c *cluster) isolate(h *host) { c.isolateFor(h, c.outage()) }

// isolateFor leaves the host its clients.
func (c *cluster) isolateFor(h *host, d time.Duration) {
	c.counts[splits]++
	for _, other := range c.hosts {
		c.cut(h, other, d)
		c.cut(other, h, d)
	}
}

// split cuts some routes between two sides, in one direction or in both. Other hosts may still reach both sides.
func (c *cluster) split(h *host) {
	c.counts[splits]++
	side, d, ways := []*host{h, pick(c.rand, h, c.anyHost())}, c.outage(), 1+c.rand.IntN(3)
	for _, other := range c.hosts {
		if slices.Contains(side, other) || c.chance(3) {
			continue
		}
		for _, member := range side {
			if ways&1 != 0 {
				c.cut(member, other, d)
			}
			if ways&2 != 0 {
				c.cut(other, member, d)
			}
		}
	}
}

func (c *cluster) resetSockets(h *host) {
	if h.process == nil {
		return
	}
	c.note("connections of %s are reset", h.name)
	for _, s := range h.process.sockets {
		if !s.closed && c.chance(2) {
			c.counts[resets]++
			s.reset()
		}
	}
}

func (c *cluster) slowLink(h *host) {
	c.counts[slowLinks]++
	r := &h.routes[c.anyHost().id]
	r.delay, r.rate = c.between(time.Millisecond, time.Second), pick(c.rand, 0, 20<<10)
	c.note("a route from %s takes up to %v, at %d bytes a second", h.name, r.delay, r.rate)
	c.lasting(c.outage(), func() { r.delay, r.rate = 0, 0 })
}

// harm takes from the victim something that it had flushed.
func (c *cluster) harm() {
	switch h, n := c.victim, c.rand.IntN(4); {
	case h == nil || c.layout != sturdy:
		c.strike(c.anyHost())
	case n < 2:
		c.flipBits(h)
	case n == 2:
		c.lose(h)
	default:
		c.ambush(h)
	}
}

func (c *cluster) lose(h *host) {
	h.wipe()
	c.lasting(c.between(time.Millisecond, 2*time.Second), h.start)
}

func (c *cluster) flipBits(h *host) {
	segment := !c.chance(4)
	for range 3 {
		if h.volume.flip(segment, c.vouched) {
			c.counts[bitsFlipped]++
			c.flipped = true
		}
	}
	if !segment || c.chance(2) {
		c.crash(h)
	}
}

// ambush leaves the victim wiped beside a node that lacks the latest writes, while those that have them are away.
func (c *cluster) ambush(h *host) {
	behind, head := c.anyHost(), c.between(time.Second, 2*time.Second)
	c.isolateFor(behind, head)
	c.setLoad(true)
	c.runFor(head)
	c.lose(h)
	for _, other := range c.hosts {
		if other != h && other != behind {
			c.isolateFor(other, 4*time.Second)
		}
	}
}
