package group

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// maxBalancePasses bounds the uniform assignor's work. Members that all subscribe alike are level after one pass.
const maxBalancePasses = 10

// demand is a topic and the members that subscribe to it, as ascending indexes into the list of members.
type demand struct {
	topic   *meta.Topic
	members []int
}

// assignors give each partition of the topics to one of its subscribers. former is what each member had before.
var assignors = map[string]func(topics []demand, former [][]id.Partition) [][]id.Partition{
	"range": assignRanges, "uniform": assignUniformly,
}

// assignRanges cuts every topic into runs, so that topics of one size and the same subscribers are cut alike.
func assignRanges(topics []demand, former [][]id.Partition) [][]id.Partition {
	shares := make([][]id.Partition, len(former))
	for _, d := range topics {
		left := partitionsOf(d.topic)
		for i, m := range d.members {
			takers := len(d.members) - i
			n := (len(left) + takers - 1) / takers
			shares[m], left = append(shares[m], left[:n]...), left[n:]
		}
	}
	return shares
}

func partitionsOf(t *meta.Topic) []id.Partition {
	all := make([]id.Partition, len(t.Partitions))
	for i := range all {
		all[i] = id.Partition{Topic: t.ID, Number: int32(i)}
	}
	return all
}

// pool is the partitions of all topics that have the same subscribers.
type pool struct {
	members []int
	held    [][]id.Partition // in step with members
	free    []id.Partition
}

// assignUniformly levels the number of partitions that members have, and leaves a partition where it is if it can.
func assignUniformly(topics []demand, former [][]id.Partition) [][]id.Partition {
	pools, load := poolsOf(topics, former)
	for pass, moved := 0, true; moved && pass < maxBalancePasses; pass++ {
		moved = false
		for _, p := range pools {
			moved = p.level(load) || moved
		}
	}
	shares := make([][]id.Partition, len(former))
	for _, p := range pools {
		for i, m := range p.members {
			shares[m] = append(shares[m], p.held[i]...)
		}
	}
	return shares
}

// poolsOf leaves partitions with their former members where those still subscribe. load counts them by member.
func poolsOf(topics []demand, former [][]id.Partition) (pools []*pool, load []int) {
	keeper := map[id.Partition]int{}
	for m, share := range former {
		for _, p := range share {
			keeper[p] = m
		}
	}
	load = make([]int, len(former))
	bySubscribers := map[string]*pool{}
	var key []byte
	for _, d := range topics {
		key = key[:0]
		for _, m := range d.members {
			key = binary.AppendUvarint(key, uint64(m))
		}
		p := bySubscribers[string(key)]
		if p == nil {
			p = &pool{members: d.members, held: make([][]id.Partition, len(d.members))}
			bySubscribers[string(key)], pools = p, append(pools, p)
		}
		for _, partition := range partitionsOf(d.topic) {
			m, kept := keeper[partition]
			if i, subscribes := slices.BinarySearch(p.members, m); kept && subscribes {
				p.held[i] = append(p.held[i], partition)
				load[m]++
			} else {
				p.free = append(p.free, partition)
			}
		}
	}
	// Those with the least choice go first, and the others fill in around them.
	slices.SortStableFunc(pools, func(a, b *pool) int { return cmp.Compare(len(a.members), len(b.members)) })
	return pools, load
}

// level deals the pool out again, given what its members have from other pools. It reports whether anything moved.
func (p *pool) level(load []int) bool {
	quotas := p.quotas(load)
	for i, quota := range quotas {
		load[p.members[i]] += quota - len(p.held[i])
		if len(p.held[i]) > quota {
			p.free, p.held[i] = append(p.free, p.held[i][quota:]...), p.held[i][:quota]
		}
	}
	moved := len(p.free) > 0
	for i, quota := range quotas {
		n := quota - len(p.held[i])
		p.held[i], p.free = append(p.held[i], p.free[:n]...), p.free[n:]
	}
	return moved
}

// quotas fills the members up to the highest common line that the pool can reach.
func (p *pool) quotas(load []int) []int {
	left, elsewhere := len(p.free), make([]int, len(p.members))
	for i, m := range p.members {
		left += len(p.held[i])
		elsewhere[i] = load[m] - len(p.held[i])
	}
	line := sort.Search(slices.Min(elsewhere)+left, func(below int) bool {
		need := 0
		for _, n := range elsewhere {
			need += max(0, below+1-n)
		}
		return need > left
	})
	quotas := make([]int, len(p.members))
	for i, n := range elsewhere {
		quotas[i] = max(0, line-n)
		left -= quotas[i]
	}
	// The remainder goes first to those who have it already.
	for _, anyone := range []bool{false, true} {
		for i, n := range elsewhere {
			if left > 0 && n+quotas[i] == line && (anyone || len(p.held[i]) > quotas[i]) {
				quotas[i]++
				left--
			}
		}
	}
	return quotas
}
