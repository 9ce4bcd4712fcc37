package controller

import (
	"maps"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// share counts replicas, and the preferred leaders among them.
type share struct{ replicas, leaders int }

// load is what is placed on one broker.
type load struct {
	share
	shards map[int]share
	// heirs counts its leaderships by their second replica, which takes over if it fails.
	heirs map[id.Node]int
}

type loads map[id.Node]*load

func (l loads) of(node id.Node) *load {
	if l[node] == nil {
		l[node] = &load{shards: map[int]share{}, heirs: map[id.Node]int{}}
	}
	return l[node]
}

func (l loads) clone() loads {
	own := make(loads, len(l))
	for node, on := range l {
		own[node] = &load{on.share, maps.Clone(on.shards), maps.Clone(on.heirs)}
	}
	return own
}

// add counts n times the replica at a position among its partition's replicas.
func (l loads) add(founders []id.Member, position, shard, n int) {
	on := l.of(founders[position].Node)
	part := on.shards[shard]
	on.replicas, part.replicas = on.replicas+n, part.replicas+n
	switch position {
	case 0:
		on.leaders, part.leaders = on.leaders+n, part.leaders+n
	case 1:
		l.of(founders[0].Node).heirs[founders[1].Node] += n
	}
	on.shards[shard] = part
}

// weigh adds a topic's partitions from one on to l, or with n = -1 takes them off.
func (c *Controller) weigh(l loads, t *topic, from, n int) {
	for number := from; number < len(t.partitions); number++ {
		c.weighOne(l, id.Partition{Topic: t.id, Number: int32(number)}, t.partitions[number].Founders, n)
	}
}

func (c *Controller) weighOne(l loads, p id.Partition, founders []id.Member, n int) {
	for position, m := range founders {
		l.add(founders, position, shardOn(c.nodes[m.Node].Shards, p), n)
	}
}

// shardOn allows for a node whose registration comes later in the log than its partitions, and so has no shards yet.
func shardOn(shards int, p id.Partition) int { return meta.ShardOf(p, max(shards, 1)) }
