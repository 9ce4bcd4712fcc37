package main

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// disaster wipes most of the voters of a settled cluster at once, and recovers by force what that leaves with no leader.
// Such a partition may lose what was written since it settled, and all if no replica is left. The others lose nothing.
// What is in the bucket is never lost.
func (c *cluster) disaster() {
	c.note("a disaster begins")
	ends := map[*partition]id.Offset{}
	for _, p := range c.live() {
		ends[p] = p.end()
	}
	for range c.rand.IntN(20) {
		if live := c.live(); len(live) > 0 {
			c.batchBytes = 1000
			c.produce(pick(c.rand, c.producers...), pick(c.rand, live...))
			c.runFor(c.upTo(2 * time.Millisecond))
		}
	}
	c.quiesce()
	order := c.rand.Perm(c.voters)
	survivor := c.hosts[order[0]]
	c.outrun(survivor, ends)
	var wiped []id.Node
	for _, i := range order[1 : 2+c.voters/2] {
		c.lose(c.hosts[i])
		wiped = append(wiped, c.hosts[i].id)
	}
	c.runFor(5 * time.Second)
	c.force(survivor)
	c.converge()
	for _, p := range c.placements(survivor) {
		if c.groups[p.id].term.Era() > 0 {
			c.rewind(p, ends, !slices.ContainsFunc(p.nodes, func(node id.Node) bool { return !slices.Contains(wiped, node) }))
		}
	}
	for _, p := range slices.Clone(c.producers) {
		c.replace(p)
	}
	c.checkPromises()
}

// force asks for the recovery of the controller's log, and then of every partition without a leader.
func (c *cluster) force(through *host) {
	const unclean = 1
	c.forcing = true
	control := []kmsg.ElectLeadersRequestTopic{{Topic: meta.ControlTopic, Partitions: []int32{0}}}
	for _, topics := range [][]kmsg.ElectLeadersRequestTopic{control, nil} {
		resp := demand[*kmsg.ElectLeadersResponse](c, through, &kmsg.ElectLeadersRequest{Version: 2, ElectionType: unclean, TimeoutMillis: 15_000, Topics: topics})
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				require(p.ErrorCode == 0, errStalled, "the forced recovery of %s-%d gives code %d", t.Topic, p.Partition, p.ErrorCode)
			}
		}
		c.runFor(c.between(time.Millisecond, 3*time.Second))
	}
}

// rewind lets go of the promises that a forced recovery need not keep.
func (c *cluster) rewind(group placed, ends map[*partition]id.Offset, empty bool) {
	for _, p := range c.live() {
		if empty && group.name == meta.OffsetsTopic+"-0" {
			p.commit.confirmed = -1
		}
		if p.id() != group.id {
			continue
		}
		end := ends[p]
		if empty && !c.hosts[0].remote(p.id()) {
			end, p.start.confirmed = 0, 0
			clear(p.sent)
		}
		for _, s := range p.log[end:] {
			if s != nil {
				s.base, s.epoch = id.NoOffset, id.NoTerm
			}
		}
		p.log, p.cursor, p.forced = p.log[:end], 0, true
	}
}
