package controller

import (
	"slices"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// idDraws is how many ids a new topic chooses among. The id picks the shard of its first partition.
const idDraws = 16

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
type cost [9]int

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
	own   loads // the topic's partitions, old and new
	fresh loads // the new ones, which the plan does not count yet
	// rackLeaders counts the new partitions' leaders.
	rackLeaders map[string]int
}

// spread chooses all leaders first, so that the followers can even out what those leave.
func (p *plan) spread(t *topic, count, factor int) [][]id.Member {
	s := spreader{plan: p, topic: t, own: loads{}, fresh: loads{}, rackLeaders: map[string]int{}}
	p.c.weigh(s.own, t, 0, 1)
	leaders, placed := make([]int, count), make([][]id.Member, count)
	for i := range placed {
		leaders[i] = s.leader(s.partition(i))
		placed[i] = append(make([]id.Member, 0, factor), p.brokers[leaders[i]].Member)
		s.count(s.partition(i), placed[i])
		s.rackLeaders[p.brokers[leaders[i]].Rack]++
	}
	for i := range placed {
		for _, follower := range s.followers(s.partition(i), leaders[i], factor-1) {
			placed[i] = append(placed[i], p.brokers[follower].Member)
			s.count(s.partition(i), placed[i])
		}
	}
	return placed
}

func (s *spreader) partition(i int) id.Partition {
	return id.Partition{Topic: s.topic.id, Number: int32(len(s.topic.partitions) + i)}
}

// count adds the last of a partition's replicas so far to the loads.
func (s *spreader) count(p id.Partition, founders []id.Member) {
	last := len(founders) - 1
	shard := shardOn(s.c.nodes[founders[last].Node].Shards, p)
	s.own.add(founders, last, shard, 1)
	s.fresh.add(founders, last, shard, 1)
}

// standing is a broker's load, and that of the shard which a partition would have there.
type standing struct {
	dead, full        int
	topic, topicShard share
	total, totalShard share
}

func (s *spreader) standing(b *meta.Node, p id.Partition) standing {
	shard, own, old, fresh := shardOn(b.Shards, p), s.own.of(b.Node), s.loads.of(b.Node), s.fresh.of(b.Node)
	sum := func(a, b share) share { return share{a.replicas + b.replicas, a.leaders + b.leaders} }
	total := sum(old.share, fresh.share)
	return standing{oneIf(!b.Live), oneIf(total.replicas >= MaxPartitions), own.share, own.shards[shard], total, sum(old.shards[shard], fresh.shards[shard])}
}

// heirs returns how often one broker is second to another: in the topic, and in the cluster.
func (s *spreader) heirs(leader, second int) (topic, total int) {
	from, to := s.brokers[leader].Node, s.brokers[second].Node
	return s.own.of(from).heirs[to], s.loads.of(from).heirs[to] + s.fresh.of(from).heirs[to]
}

func (s *spreader) leader(p id.Partition) int {
	return cheapest(len(s.brokers), func(i int) cost {
		on := s.standing(&s.brokers[i], p)
		return cost{on.dead, on.full, on.topic.leaders, on.topicShard.leaders, on.total.leaders, s.rackLeaders[s.brokers[i].Rack],
			on.totalShard.leaders, on.total.replicas}
	})
}

// followers returns a partition's other brokers, its heir first.
func (s *spreader) followers(p id.Partition, leader, n int) []int {
	var chosen, others []int
	for step := 1; step < len(s.brokers); step++ {
		others = append(others, (leader+step)%len(s.brokers))
	}
	racks := map[string]int{s.brokers[leader].Rack: 1}
	for range n {
		best := cheapest(len(others), func(i int) cost {
			b := &s.brokers[others[i]]
			on := s.standing(b, p)
			topicHeirs, totalHeirs := s.heirs(leader, others[i])
			if len(chosen) > 0 {
				topicHeirs, totalHeirs = 0, 0
			}
			return cost{on.dead, on.full, racks[b.Rack], on.topic.replicas, topicHeirs + on.topicShard.replicas,
				on.total.replicas, totalHeirs + on.totalShard.replicas}
		})
		chosen = append(chosen, others[best])
		racks[s.brokers[others[best]].Rack]++
		others = slices.Delete(others, best, best+1)
	}
	if n > 1 {
		heir := cheapest(n, func(i int) cost {
			topicHeirs, totalHeirs := s.heirs(leader, chosen[i])
			return cost{oneIf(!s.brokers[chosen[i]].Live), topicHeirs, totalHeirs}
		})
		chosen[0], chosen[heir] = chosen[heir], chosen[0]
	}
	return chosen
}
