package controller

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// census counts a snapshot's placement by broker, and within a broker by shard or by heir.
type census struct {
	leaders, replicas                  []int
	shardLeaders, shardReplicas, heirs [][]int
}

func takeCensus(s *meta.Snapshot) census {
	table := func(width int) [][]int { return each(s.Nodes, func(meta.Node) []int { return make([]int, width) }) }
	brokers, shards := len(s.Nodes), s.Nodes[0].Shards
	c := census{make([]int, brokers), make([]int, brokers), table(shards), table(shards), table(brokers)}
	for topic := range s.Topics() {
		for number, p := range topic.Partitions {
			shard, leader := meta.ShardOf(id.Partition{Topic: topic.ID, Number: int32(number)}, shards), p.Replicas[0]-1
			c.leaders[leader]++
			c.shardLeaders[leader][shard]++
			for _, node := range p.Replicas {
				c.replicas[node-1]++
				c.shardReplicas[node-1][shard]++
			}
			if len(p.Replicas) > 1 {
				c.heirs[leader][p.Replicas[1]-1]++
			}
		}
	}
	for i := range c.heirs {
		c.heirs[i] = slices.Delete(c.heirs[i], i, i+1)
	}
	return c
}

func even(t *testing.T, what string, slack int, rows ...[]int) {
	t.Helper()
	for _, counts := range rows {
		if slices.Max(counts)-slices.Min(counts) > slack {
			t.Errorf("%s: %v differ by more than %d", what, rows, slack)
			return
		}
	}
}

func TestPlacementIsEvenOverBrokersShardsAndHeirs(t *testing.T) {
	const partitions = 240
	for _, brokers := range []int{2, 3, 4, 6} {
		for _, shards := range []int{2, 4} {
			for factor := 1; factor <= min(brokers, 3); factor++ {
				for _, size := range []int{1, 2, 3, 12, partitions} {
					n := cluster(t, shards, make([]string, brokers)...)
					for i := range partitions / size {
						n.first(spec(fmt.Sprint(i), int32(size), int16(factor)))
					}
					c, what := takeCensus(n.Snapshot()), fmt.Sprintf("%d brokers of %d shards, topics of %d by %d", brokers, shards, size, factor)
					even(t, what+": leaders", 1, c.leaders)
					even(t, what+": replicas", 2, c.replicas)
					even(t, what+": leaders by shard", 6, c.shardLeaders...)
					even(t, what+": replicas by shard", 8, c.shardReplicas...)
					even(t, what+": heirs", 6, c.heirs...)
				}
			}
		}
	}
}

func TestASmallTopicUsesEveryShardOfEveryBroker(t *testing.T) {
	for _, brokers := range []int{2, 3, 4} {
		n := cluster(t, 2, make([]string, brokers)...)
		n.first(spec("t", int32(2*brokers), 2))
		c := takeCensus(n.Snapshot())
		same(t, "leaders", c.shardLeaders, slices.Repeat([][]int{{1, 1}}, brokers))
		even(t, "replicas by shard", 2, c.shardReplicas...)
		even(t, "heirs", 1, c.heirs...)
	}
}

func TestReplicasGoToDifferentRacks(t *testing.T) {
	for layout, racks := range map[string]int{"aabbcc": 3, "abcabc": 3, "aaaabc": 3, "aabb": 2} {
		n := cluster(t, 2, strings.Split(layout, "")...)
		n.first(spec("t", 120, 3))
		s := n.Snapshot()
		for _, p := range s.Topic("t").Partitions {
			same(t, layout, len(tally(p.Replicas, func(node id.Node) string { return s.Node(node).Rack })), racks)
		}
		c := takeCensus(s)
		even(t, layout+": leaders", 0, c.leaders)
		if layout != "aaaabc" {
			even(t, layout+": replicas", 2, c.replicas)
		}
	}
}

func TestANewBrokerGetsOnlyItsShareOfATopic(t *testing.T) {
	n := cluster(t, 2, "", "", "")
	n.first(spec("old", 300, 2))
	n.join(broker(4, "", 2))
	n.first(spec("new", 6, 2))
	n.growTo(growth{Topic: "new", Count: 8})
	leaders := tally(n.Snapshot().Topic("new").Partitions, func(p meta.Partition) id.Node { return p.Replicas[0] })
	same(t, "leaders", leaders, map[id.Node]int{1: 2, 2: 2, 3: 2, 4: 2})
}

func TestDeadBrokersAreALastResort(t *testing.T) {
	n := cluster(t, 2, "", "", "")
	n.join(meta.Node{Member: member(4), Shards: 2}) // only a controller
	n.SetLive(2, false)
	n.createTopics(spec("two", 6, 2), spec("three", 6, 3))
	for topic := range n.Snapshot().Topics() {
		for _, p := range topic.Partitions {
			same(t, "the first two replicas", slices.Sorted(slices.Values(p.Replicas[:2])), []id.Node{1, 3})
		}
	}
	refused(t, "four replicas", n.createTopics(spec("t", 1, 4))[0].ErrorCode, kerr.InvalidReplicationFactor)
	n.SetLive(3, false)
	refused(t, "a live minority", n.createTopics(spec("t", 1, 3))[0].ErrorCode, kerr.InvalidReplicationFactor)
	refused(t, "growing then", n.growTo(growth{Topic: "two", Count: 7}), kerr.InvalidReplicationFactor)
}

func TestManualAssignmentsAreKept(t *testing.T) {
	n := cluster(t, 2, "", "", "")
	n.join(meta.Node{Member: member(4), Shards: 2})
	n.SetLive(3, false)
	topic := assigned("t", 1, 3, 1)
	topic.ReplicaAssignment = append(topic.ReplicaAssignment, assigned("", 0, 2, 1).ReplicaAssignment...)
	same(t, "factor", n.createTopics(topic)[0].ReplicationFactor, 2)
	grow := func(replicas ...int32) int16 {
		return n.growTo(growth{Topic: "t", Count: 3, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: replicas}}})
	}
	for _, replicas := range [][]int32{{1}, {1, 2, 3}, {1, 4}, {1, 5}, {1, 1}} {
		refused(t, fmt.Sprint(replicas), grow(replicas...), kerr.InvalidReplicaAssignment)
	}
	refused(t, "no live replica", n.createTopics(assigned("u", 0, 3))[0].ErrorCode, kerr.InvalidReplicaAssignment)
	grow(1, 2)
	same(t, "replicas", each(n.Snapshot().Topic("t").Partitions, func(p meta.Partition) []id.Node { return p.Replicas }), [][]id.Node{{2, 1}, {3, 1}, {1, 2}})
}
