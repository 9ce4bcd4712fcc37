package kafka

import (
	"slices"
	"time"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// A node that cannot reach the others knows of no leader, although they may have one. Clients ask their least busy
// connection, which is then this one, so they would go on asking it for as long as the fault lasts.

// strandedTime is longer than any ordinary failover.
const strandedTime = time.Second

// hidden reports whether a partition with no leader here may have one that this node cannot reach.
func (v *view) hidden(p *meta.Partition) bool {
	return p.Leader == id.NoNode && (len(p.Replicas) > 2 || v.cutOff()) && slices.ContainsFunc(p.Replicas, func(node id.Node) bool { return !v.reachable(node) })
}

// cutOff reports whether this node reaches too few of the others to say which of them are down.
func (v *view) cutOff() bool {
	live := 0
	for i := range v.Nodes {
		if v.Nodes[i].Live {
			live++
		}
	}
	return v.Controller == id.NoNode && 2*live <= len(v.Nodes)
}

// strand notes whether the answer lacks a hidden leader. A connection that has asked for nothing else for too long is closed
// after the answer, so that its client tries another node.
func (c *call) strand(lacking bool) {
	switch now := c.shard.Now(); {
	case !lacking:
	case c.strandedBefore.IsZero():
		c.stranded = now
	default:
		c.stranded, c.hangUp = c.strandedBefore, now.Sub(c.strandedBefore) >= strandedTime
	}
}
