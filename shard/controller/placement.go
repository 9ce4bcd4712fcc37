package controller

import (
	"slices"

	"millrace/shard/id"
	"millrace/shard/meta"
)

const (
	// idDraws is how many ids a new topic chooses among. The id picks the shard of its first partition.
	idDraws = 16
	// tolerance is how uneven a topic's followers may be over shards, for the sake of its heirs and the cluster's balance.
	tolerance = 3
)

// drawID returns an id for the next topic that starts it on shards with little load.
func (p *plan) drawID() id.UUID {
	ids := make([]id.UUID, idDraws)
	for i := range ids {
		ids[i] = meta.NewTopicID(p.c.rand, p.serial)
	}
	return ids[cheapest(len(ids), func(i int) (c cost) {
		for _, b := range p.brokers {
			c[0] += p.loads.of(b.Node).shards[shardOn(b.Shards, id.Partition{Topic: ids[i]})].replicas
		}
		return c
	})]
}

// cost is the reasons against a choice, the weightiest first.
type cost [7]int

// cheapest returns the first of n choices that has the least cost.
func cheapest(n int, of func(i int) cost) (best int) {
	var least cost
	for i := range n {
		if c := of(i); i == 0 || slices.Compare(c[:], least[:]) < 0 {
			best, least = i, c
		}
	}
	return best
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// spreader places one topic's new partitions, each replica on the broker where it costs least. The topic's own balance
// weighs more than the cluster's, or a new broker would get the whole of the next topic.
type spreader struct {
	*plan
	topic *topic
	// order is the brokers, shuffled so that small topics do not all pair the same ones. Choices index it.
	order []meta.Node
	own   loads // the topic's partitions, old and new
	fresh loads // the new ones, which the plan does not count yet
}

// spread chooses all leaders first, so that the followers can even out what those leave.
func (p *plan) spread(t *topic, count, factor int) [][]id.Member {
	s := spreader{plan: p, topic: t, order: slices.Clone(p.brokers), own: loads{}, fresh: loads{}}
	p.c.rand.Shuffle(len(s.order), func(i, j int) { s.order[i], s.order[j] = s.order[j], s.order[i] })
	p.c.weigh(s.own, t, 0, 1)
	live := tally(s.order, func(b meta.Node) bool { return b.Live })[true]
	leaders, placed, racks := make([]int, count), make([][]id.Member, count), map[string]int{}
	for i := range placed {
		leaders[i] = s.leader(s.partition(i), racks, i >= count-count%live)
		racks[s.order[leaders[i]].Rack]++
		placed[i] = s.add(s.partition(i), make([]id.Member, 0, factor), leaders[i])
	}
	for i := range placed {
		for _, follower := range s.followers(s.partition(i), leaders[i], factor-1, (count-i)*(factor-1) <= live) {
			placed[i] = s.add(s.partition(i), placed[i], follower)
		}
	}
	return placed
}

func (s *spreader) partition(i int) id.Partition {
	return id.Partition{Topic: s.topic.id, Number: int32(len(s.topic.partitions) + i)}
}

// add gives a partition one more replica.
func (s *spreader) add(p id.Partition, founders []id.Member, broker int) []id.Member {
	founders = append(founders, s.order[broker].Member)
	for _, l := range []loads{s.own, s.fresh} {
		l.add(founders, len(founders)-1, shardOn(s.order[broker].Shards, p), 1)
	}
	return founders
}

// standing is a broker's load, and that of the shard which a partition would have there.
type standing struct {
	dead, full        int
	topic, topicShard share
	total, totalShard share
}

func (s *spreader) standing(broker int, p id.Partition) standing {
	b := &s.order[broker]
	shard, own, old, fresh := shardOn(b.Shards, p), s.own.of(b.Node), s.loads.of(b.Node), s.fresh.of(b.Node)
	sum := func(a, b share) share { return share{a.replicas + b.replicas, a.leaders + b.leaders} }
	total := sum(old.share, fresh.share)
	return standing{oneIf(!b.Live), oneIf(total.replicas >= MaxPartitions), own.share, own.shards[shard], total, sum(old.shards[shard], fresh.shards[shard])}
}

// heirs returns how often one broker is second to another: in the topic, and in the cluster.
func (s *spreader) heirs(leader, second int) (topic, total int) {
	from, to := s.order[leader].Node, s.order[second].Node
	return s.own.of(from).heirs[to], s.loads.of(from).heirs[to] + s.fresh.of(from).heirs[to]
}

// leader chooses a partition's first broker. racks counts those chosen so far. A spare partition is one of those that
// do not divide among the brokers, and goes where the cluster has least.
func (s *spreader) leader(p id.Partition, racks map[string]int, spare bool) int {
	return cheapest(len(s.order), func(i int) cost {
		on := s.standing(i, p)
		return cost{on.dead, on.full, on.topic.leaders, oneIf(!spare) * on.topicShard.leaders,
			on.total.leaders, racks[s.order[i].Rack], on.totalShard.leaders}
	})
}

// followers chooses a partition's n other brokers, its heir first. The last few of a topic are spare.
// Heirs count double in the cluster, since an uneven failover costs more than a follower on a busier shard.
func (s *spreader) followers(p id.Partition, leader, n int, spare bool) []int {
	var chosen, others []int
	for step := 1; step < len(s.order); step++ {
		others = append(others, (leader+step)%len(s.order))
	}
	racks := map[string]int{s.order[leader].Rack: 1}
	for range n {
		best := cheapest(len(others), func(i int) cost {
			on := s.standing(others[i], p)
			var topicHeirs, totalHeirs int
			if len(chosen) == 0 {
				topicHeirs, totalHeirs = s.heirs(leader, others[i])
			}
			return cost{on.dead, on.full, racks[s.order[others[i]].Rack], on.topic.replicas,
				oneIf(!spare) * (topicHeirs + on.topicShard.replicas/tolerance), on.total.replicas + on.totalShard.replicas + 2*totalHeirs}
		})
		chosen = append(chosen, others[best])
		racks[s.order[others[best]].Rack]++
		others = slices.Delete(others, best, best+1)
	}
	if n > 1 {
		heir := cheapest(n, func(i int) cost {
			topicHeirs, totalHeirs := s.heirs(leader, chosen[i])
			return cost{oneIf(!s.order[chosen[i]].Live), topicHeirs, totalHeirs}
		})
		chosen[0], chosen[heir] = chosen[heir], chosen[0]
	}
	return chosen
}
