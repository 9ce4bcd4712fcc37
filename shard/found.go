package shard

import (
	"fmt"
	"log/slog"

	"millrace/netio/peer"
	"millrace/shard/id"
	"millrace/shard/meta"
)

// waitingTicks is how often a node with no cluster says whom it waits for.
const waitingTicks = 50

// founding is a node's way into a cluster. An empty disk cannot tell a first start from a wipe, so a cluster is founded
// only when every voter has shown one. Otherwise the node takes its cluster from a voter or seed that has one.
type founding struct {
	fresh   map[id.Node]id.UUID // the voters that have shown an empty disk
	joining bool
}

// met takes the hello of a node that this one has dialed.
func (c *control) met(h *peer.Hello) {
	switch {
	case c.replica != nil:
	case h.Cluster != id.UUID{}:
		c.join(h.Identity)
	default:
		c.fresh[h.Node] = h.Disk
		c.found()
	}
}

func (c *control) missingVoters() (missing []id.Node) {
	for _, v := range c.shard.Config.Voters {
		if _, shown := c.fresh[v.Node]; !shown {
			missing = append(missing, v.Node)
		}
	}
	return missing
}

func (c *control) found() {
	s := c.shard
	if voters := s.Config.Voters; len(voters) == 0 || voters[0].Node != s.Self.Node || c.missingVoters() != nil {
		return
	}
	identity := id.Identity{Cluster: id.NewUUID(s.Rand)}
	for _, v := range s.Config.Voters {
		identity.Founders = append(identity.Founders, id.Member{Node: v.Node, Disk: c.fresh[v.Node]})
	}
	c.join(identity)
}

func (c *control) tickFounding() {
	if c.replica == nil && !c.joining && c.shard.ticks.count%waitingTicks == waitingTicks/5 {
		slog.Warn("this node has no cluster yet: it waits for a voter that has one, or for all of them to found one", "silent_voters", c.missingVoters())
	}
}

func (c *control) join(identity id.Identity) {
	if c.joining {
		return
	}
	s := c.shard
	c.joining = true
	var err error
	s.Block(func() { err = s.Join(identity) }, func() {
		if err != nil {
			s.Fail(fmt.Errorf("storing the cluster's id: %w", err))
		} else if !s.stopping {
			c.joined(identity)
		}
	})
}

func (c *control) joined(identity id.Identity) {
	s := c.shard
	if c.replica = s.replicas[controlPartition]; c.replica == nil {
		c.replica = s.createReplica(controlPartition, meta.ControlTopic, identity.Founders)
	}
	c.replica.config, c.replica.internal, c.replica.raft.Eager = controlConfig, true, true
	c.change(func() { c.machine.SetCluster(identity.Cluster) })
	c.place()
	for _, peer := range s.peers {
		s.Send(peer, func() {
			peer.network.mesh.Self.Identity = identity
			for _, n := range peer.network.known {
				n.link.Dial()
			}
		})
	}
}
