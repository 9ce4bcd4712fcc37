package main

import (
	"slices"
	"time"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// failOver takes one node out of a settled cluster, and requires that its leaderships pass on while it is still away.
func (c *cluster) failOver() {
	const away = 5 * time.Second
	h, all := c.anyLeader(), c.placements(c.hosts[0])
	c.setLoad(c.chance(2))
	c.steady = true
	c.runFor(c.upTo(300 * time.Millisecond))
	switch c.rand.IntN(6) {
	case 0:
		h.process.kill()
	case 1:
		h.process.cutPower()
	case 2:
		c.pauseFor(h, away)
	case 3:
		c.isolateFor(h, away)
	case 4:
		for _, other := range c.hosts {
			c.cut(h, other, away)
		}
	default:
		for _, other := range c.hosts {
			c.cut(other, h, away)
		}
	}
	c.lasting(away, h.start)
	c.runFor(time.Second)
	c.requireLeaders(all, h, "a second", func(p placed) bool { return p.voters >= 3 })
	if c.voters > 1 || h.id > 1 {
		c.runFor(time.Second)
		c.requireLeaders(all, h, "two seconds", func(p placed) bool { return p.voters == 2 && p.minInSync == 1 })
	}
	c.steady = false
	c.counts[failovers]++
}

// requireLeaders requires that every node but the lost one knows another leader for each of the groups that due picks.
func (c *cluster) requireLeaders(all []placed, lost *host, within string, due func(placed) bool) {
	for _, p := range slices.DeleteFunc(slices.Clone(all), func(p placed) bool { return !due(p) }) {
		for _, h := range c.hosts {
			if h == lost {
				continue
			}
			leader := h.snapshot().Controller
			if p.id != meta.ControlPartition {
				leader = h.snapshot().TopicByID(p.id.Topic).Partitions[p.id.Number].Leader
			}
			require(leader != id.NoNode && leader != lost.id, errStalled, "%s after %s was lost, %s has node %d leading %s", within, lost.name, h.name, leader, p.name)
		}
	}
}

// revealDamage gives the scrub the time to find the victim's flipped bits, or restarts it so that nothing hides them.
func (c *cluster) revealDamage() {
	if c.chance(2) {
		c.runFor(3 * time.Second)
	} else {
		c.crash(c.victim)
	}
}

// stallBriefly requires that the stalls which any machine has now and then cause no election.
func (c *cluster) stallBriefly() {
	before := c.terms()
	c.setLoad(!c.chance(4))
	c.steady = true
	c.runFor(c.upTo(300 * time.Millisecond))
	switch h := c.anyHost(); c.rand.IntN(3) {
	case 0:
		c.pauseFor(h, 400*time.Millisecond)
	case 1:
		c.stallDiskFor(h, 2*time.Second)
	default:
		c.saturate(h)
	}
	c.runFor(3 * time.Second)
	for _, t := range before {
		require(t.group.term == t.term, errNervous, "%s went from term %d to %d", t.group.name, t.term, t.group.term)
	}
	c.steady = false
	c.counts[briefStalls]++
}

// saturate offers the routes from a host several times what they can carry.
func (c *cluster) saturate(h *host) {
	c.note("the routes from %s are saturated", h.name)
	c.counts[slowLinks]++
	c.setLoad(true)
	c.pace, c.batchBytes = 10*time.Millisecond, 4<<10
	for i := range h.routes[1:] {
		r := &h.routes[1+i]
		r.rate, r.delay = 48<<10, 150*time.Millisecond
		c.lasting(2*time.Second, func() { r.rate, r.delay = 0, 0 })
	}
	c.after(1500*time.Millisecond, func() { c.setLoad(false) })
}
