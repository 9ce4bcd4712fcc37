package brokertest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Await returns once done does, and fails the test if that takes too long.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until", what)
		}
	}
}

// Ask sends a request to this broker and no other, at the latest version.
func Ask[R kmsg.Response](b *Broker, req kmsg.Request) R {
	b.t.Helper()
	if b.client == nil {
		b.client = b.Client()
	}
	resp, err := b.client.SeedBrokers()[0].Request(Context(b.t), req)
	if err != nil {
		b.t.Fatalf("%s to node %d: %v", kmsg.NameForKey(req.Key()), b.ID, err)
	}
	typed, _ := resp.(R)
	return typed
}

// Metadata returns the brokers and the named topics, as this broker sees them.
func (b *Broker) Metadata(topics ...string) *kmsg.MetadataResponse {
	b.t.Helper()
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return Ask[*kmsg.MetadataResponse](b, req)
}

// Partition returns a topic's first partition as this broker sees it: with no leader, if it does not know the topic.
func (b *Broker) Partition(topic string) kmsg.MetadataResponseTopicPartition {
	b.t.Helper()
	t := b.Metadata(topic).Topics[0]
	if len(t.Partitions) == 0 {
		return kmsg.MetadataResponseTopicPartition{ErrorCode: t.ErrorCode, Leader: -1, LeaderEpoch: -1}
	}
	return t.Partitions[0]
}

// Quorum returns this broker's own replica of a topic's first partition.
func (b *Broker) Quorum(topic string) *kmsg.DescribeQuorumResponseTopicPartition {
	b.t.Helper()
	return &Ask[*kmsg.DescribeQuorumResponse](b, &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: topic, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}}}}).Topics[0].Partitions[0]
}

// Elect asks for an election in a topic's first partition, and returns its outcome.
func (b *Broker) Elect(topic string, unclean bool) error {
	b.t.Helper()
	req := &kmsg.ElectLeadersRequest{TimeoutMillis: 20_000, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
	if unclean {
		req.ElectionType = 1
	}
	return kerr.ErrorForCode(Ask[*kmsg.ElectLeadersResponse](b, req).Topics[0].Partitions[0].ErrorCode)
}

// Create makes a topic of one partition with "key=value" configs, and returns once the first replica leads all the others.
func (c *Cluster) Create(topic string, replicas []int32, configs ...string) {
	c.t.Helper()
	t := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	made := Ask[*kmsg.CreateTopicsResponse](c.Node(replicas[0]), &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{t}}).Topics[0]
	if err := kerr.ErrorForCode(made.ErrorCode); err != nil {
		c.t.Fatalf("creating topic %s: %v", topic, err)
	}
	c.Prefer(topic)
}

// Prefer waits until every replica of a topic's first partition is in sync, and has the first of them lead.
func (c *Cluster) Prefer(topic string) {
	c.t.Helper()
	var replicas []int32
	Await(c.t, "a broker knows "+topic, func() bool {
		replicas = c.Brokers()[0].Partition(topic).Replicas
		return len(replicas) > 0
	})
	Await(c.t, "the first replica leads "+topic, func() bool {
		leader := c.Leader(topic, len(replicas))
		return leader.ID == replicas[0] || leader.Elect(topic, false) == nil && c.Leader(topic, len(replicas)).ID == replicas[0]
	})
}

// Leader waits until the brokers that run agree that one of them leads a topic's first partition, with so many in sync.
func (c *Cluster) Leader(topic string, inSync int) (leader *Broker) {
	c.t.Helper()
	Await(c.t, "the brokers agree on the leader and the ISR of "+topic, func() bool {
		brokers := c.Brokers()
		node := brokers[0].Partition(topic).Leader
		if node < 0 {
			return false
		}
		leader = c.Node(node)
		return leader.serves() && !slices.ContainsFunc(brokers, func(b *Broker) bool {
			p := b.Partition(topic)
			return p.Leader != node || len(p.ISR) != inSync || slices.ContainsFunc(p.ISR, func(n int32) bool { return !c.Node(n).serves() })
		})
	})
	return leader
}
