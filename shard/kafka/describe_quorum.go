package kafka

import (
	"encoding/binary"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/raftlite"
	"millrace/shard"
	"millrace/shard/id"
	"millrace/shard/meta"
)

// replicaTag is the tagged field that holds a Replica. It is far above Kafka's own, and clients skip what they do not know.
const replicaTag = 10_000

// Replica is what DescribeQuorum adds to Kafka's fields: enough about the answering broker's own copy of a partition to
// compare it with the others. Later releases may only add fields at its end.
type Replica struct {
	Node      id.Node
	LastTerm  id.Term
	Last      id.Index
	Next      id.Offset
	Damaged   bool
	Refilling bool
	Current   bool // the broker has caught up with the controller since it started
}

// ReplicaOf reads the Replica of an answer, which only Millrace's have.
func ReplicaOf(answer *kmsg.DescribeQuorumResponseTopicPartition) (r Replica, ok bool) {
	answer.UnknownTags.Each(func(tag uint32, value []byte) {
		if tag == replicaTag {
			_, err := binary.Decode(value, binary.BigEndian, &r)
			ok = err == nil
		}
	})
	return r, ok
}

// findReplicated finds a partition of a topic, or the controller's log.
func findReplicated(snapshot *meta.Snapshot, topic string, number int32) (id.Partition, bool) {
	if t := snapshot.Topic(topic); has(t, number) {
		return id.Partition{Topic: t.ID, Number: number}, true
	}
	return meta.ControlPartition, topic == meta.ControlTopic && number == 0
}

// describeQuorum serves versions 0 to 2, for any partition. It is this broker's own replica that answers, so that there
// is an answer when there is no leader.
func describeQuorum(c *call, req *kmsg.DescribeQuorumRequest) {
	resp, v, asked := &kmsg.DescribeQuorumResponse{ErrorMessage: new("")}, c.newVisits(), seen[fetchKey]{}
	for _, t := range req.Topics {
		t.Partitions = slices.DeleteFunc(t.Partitions, func(p kmsg.DescribeQuorumRequestTopicPartition) bool {
			return asked.again(fetchKey{topicRef{name: t.Topic}, p.Partition})
		})
		answers := make([]kmsg.DescribeQuorumResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.DescribeQuorumResponseTopic{Topic: t.Topic, Partitions: answers})
		for i := range answers {
			answer := &answers[i]
			answer.Partition = t.Partitions[i].Partition
			p, known := findReplicated(c.shard.Meta(), t.Topic, answer.Partition)
			if !known {
				answer.ErrorCode, answer.ErrorMessage = absent(c.shard.Meta(), false), new("This broker knows no such partition.")
				continue
			}
			v.at(p, func(owner *shard.Shard, finish func()) {
				describeReplica(owner, p, answer)
				finish()
			})
		}
	}
	v.run(func() {
		resp.Nodes = c.peerEndpoints(resp)
		c.replyFromWorker(func() kmsg.Response { return resp })
	})
}

func describeReplica(s *shard.Shard, p id.Partition, answer *kmsg.DescribeQuorumResponseTopicPartition) {
	status, ok := s.Status(p)
	if !ok {
		answer.ErrorCode, answer.ErrorMessage = kerr.NotLeaderForPartition.Code, new("This broker has no replica of the partition.")
		return
	}
	answer.ErrorMessage, answer.LeaderID, answer.LeaderEpoch, answer.HighWatermark = new(""), int32(status.Leader), int32(status.Term), int64(status.High)
	members := status.Members
	if !slices.ContainsFunc(members, func(m raftlite.MemberStatus) bool { return m.Member == s.Self }) {
		members = append(slices.Clip(members), raftlite.MemberStatus{Member: s.Self})
	}
	// No replica fetches, so each time is now or never: whether the member is live, and whether it is in sync.
	when := map[bool]int64{true: s.Now().UnixMilli(), false: -1}
	for _, m := range members {
		if m.Member == s.Self {
			m.Live, m.Next = true, status.Next
		}
		state := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{ReplicaID: int32(m.Node), ReplicaDirectoryID: m.Disk,
			LogEndOffset: int64(m.Next), LastFetchTimestamp: when[m.Live], LastCaughtUpTimestamp: when[m.InSync]}
		if m.Voter {
			answer.CurrentVoters = append(answer.CurrentVoters, state)
		} else {
			answer.Observers = append(answer.Observers, state)
		}
	}
	own, _ := binary.Append(nil, binary.BigEndian, Replica{Node: s.Self.Node, LastTerm: status.LastTerm, Last: status.Last, Next: status.Next,
		Damaged: status.Damaged, Refilling: status.Refilling, Current: s.Meta().Current}) // it fails only for types of no fixed size
	answer.UnknownTags.Set(replicaTag, own)
}

// peerEndpoints describes the voters that a response names.
func (c *call) peerEndpoints(resp *kmsg.DescribeQuorumResponse) (nodes []kmsg.DescribeQuorumResponseNode) {
	votes := map[id.Node]bool{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			for _, voter := range p.CurrentVoters {
				votes[id.Node(voter.ReplicaID)] = true
			}
		}
	}
	for _, n := range c.shard.Meta().Nodes {
		if !votes[n.Node] {
			continue
		}
		node := kmsg.DescribeQuorumResponseNode{NodeID: int32(n.Node)}
		host, portText, _ := net.SplitHostPort(n.Peer) // a lone node may have no peer port
		if port, err := strconv.ParseUint(portText, 10, 16); err == nil && c.shard.Config.Peer != nil {
			node.Listeners = []kmsg.DescribeQuorumResponseNodeListener{{Name: c.shard.Config.Peer.Name, Host: host, Port: uint16(port)}}
		}
		nodes = append(nodes, node)
	}
	return nodes
}
