package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/kafka"
	"millrace/shard/meta"
)

func newCluster() *cobra.Command {
	c := new(cluster)
	cmd := newNoun("cluster", "Check a cluster, and recover it from the loss of a majority", newClusterHealth(c), newClusterRecover(c))
	c.addFlags(cmd)
	return cmd
}

type partitionName struct {
	topic  string
	number int32
}

func (p partitionName) String() string { return fmt.Sprintf("%s-%d", p.topic, p.number) }

var controllerLog = partitionName{meta.ControlTopic, 0}

// overview is the cluster as one broker sees it.
type overview struct {
	brokers    []kmsg.DescribeClusterResponseBroker // those that are down too
	partitions []partitionState
	controller *replicaReport // nil until the broker has joined a cluster
}

type partitionState struct {
	partitionName
	kmsg.MetadataResponseTopicPartition
}

func (p partitionState) leaderless() bool { return id.Node(p.Leader) == id.NoNode }

// overview asks only the broker that is known to answer, so that a node which hangs costs no time.
func (a admin) overview() (o overview, err error) {
	seed := a.seed()
	nodes := kmsg.NewPtrDescribeClusterRequest()
	nodes.IncludeFencedBrokers = true
	described, err := nodes.RequestWith(a.ctx, seed)
	if err == nil {
		err = kerr.ErrorForCode(described.ErrorCode)
	}
	if err != nil {
		return o, fmt.Errorf("describing the cluster: %w", err)
	}
	o.brokers = described.Brokers
	topics, err := kmsg.NewPtrMetadataRequest().RequestWith(a.ctx, seed)
	if err != nil {
		return o, fmt.Errorf("listing the topics: %w", err)
	}
	for _, t := range topics.Topics {
		for _, p := range t.Partitions {
			o.partitions = append(o.partitions, partitionState{partitionName{*t.Topic, p.Partition}, p})
		}
	}
	reports, err := a.replicas(seed, []partitionName{controllerLog})
	o.controller = reports[controllerLog]
	return o, err
}

// live returns the brokers that are up.
func (o overview) live() (nodes []int32) {
	for _, b := range o.brokers {
		if !b.IsFenced {
			nodes = append(nodes, b.NodeID)
		}
	}
	return nodes
}

// replicaReport is what one broker says of its own replica of a partition.
type replicaReport struct {
	kafka.Replica
	leader           id.Node
	voters, learners []member
}

type member = kmsg.DescribeQuorumResponseTopicPartitionReplicaState

// absentees returns the nodes of the members that are down, or have lost the disk that they were members with.
func absentees(members []member) (nodes []int32) {
	for _, m := range members {
		if m.LastFetchTimestamp < 0 {
			nodes = append(nodes, m.ReplicaID)
		}
	}
	slices.Sort(nodes)
	return nodes
}

func (r *replicaReport) lostMajority() bool { return 2*len(absentees(r.voters)) >= len(r.voters) }

// replicas returns the replicas that a broker has of some partitions.
func (a admin) replicas(broker kmsg.Requestor, partitions []partitionName) (map[partitionName]*replicaReport, error) {
	req := kmsg.NewPtrDescribeQuorumRequest()
	for _, p := range partitions {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != p.topic {
			req.Topics = append(req.Topics, kmsg.DescribeQuorumRequestTopic{Topic: p.topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.DescribeQuorumRequestTopicPartition{Partition: p.number})
	}
	resp, err := req.RequestWith(a.ctx, broker)
	if err != nil {
		return nil, fmt.Errorf("describing replicas: %w", err)
	}
	reports := map[partitionName]*replicaReport{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 {
				continue
			}
			own, ok := kafka.ReplicaOf(&p)
			if !ok {
				return nil, errors.New("the broker is not Millrace, and `millrace cluster` works with no other")
			}
			reports[partitionName{t.Topic, p.Partition}] = &replicaReport{own, id.Node(p.LeaderID), p.CurrentVoters, p.Observers}
		}
	}
	return reports, nil
}

// count words a number of things.
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
