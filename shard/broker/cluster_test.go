package broker_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/broker/brokertest"
	"millrace/shard/meta"
)

func (o operator) awaitBrokers(want ...int32) {
	o.t.Helper()
	for _, b := range o.Brokers() {
		o.await(fmt.Sprint("node ", b.ID, " lists brokers ", want), func() bool {
			return slices.EqualFunc(b.Metadata().Brokers, want, func(listed kmsg.MetadataResponseBroker, node int32) bool { return listed.NodeID == node })
		})
	}
}

func TestThreeVotersFormOneClusterWithSafeDefaults(t *testing.T) {
	o := startThree(t)
	o.awaitBrokers(1, 2, 3)
	for _, b := range o.Nodes {
		if got, want := *b.Metadata().ClusterID, *o.Node(1).Metadata().ClusterID; got != want {
			t.Errorf("node %d is in cluster %s, and node 1 in %s", b.ID, got, want)
		}
	}
	admin := o.admin()
	_, err := admin.CreateTopic(o.ctx, 6, -1, nil, "plain")
	o.must(err)
	o.commit("crew", "plain", 0)
	for _, topic := range []string{"plain", meta.OffsetsTopic} {
		partitions, preferred := o.Node(2).Metadata(topic).Topics[0].Partitions, map[int32]int{}
		for _, p := range partitions {
			if preferred[p.Replicas[0]]++; len(p.Replicas) != 3 {
				t.Errorf("%s has replicas %v", topic, p.Replicas)
			}
		}
		if each := len(partitions) / 3; preferred[1] != each || preferred[2] != each {
			t.Errorf("the preferred leaders of %s are spread as %v", topic, preferred)
		}
		if got := o.setting(o.Node(3), topic, "min.insync.replicas"); got != "2" {
			t.Errorf("%s has min.insync.replicas=%s", topic, got)
		}
	}
}

func TestBrokerJoinsByPointingAtOneVoter(t *testing.T) {
	o := prepare(t, []string{brokertest.Combined, brokertest.Combined, brokertest.Combined, brokertest.BrokerOnly})
	o.Start(o.Nodes[:3]...)
	o.Create("before", []int32{1, 2, 3})
	o.Node(4).Restart("controller.quorum.voters=", "controller.quorum.bootstrap.servers="+o.Node(2).Peer)
	o.awaitBrokers(1, 2, 3, 4)
	o.Leader("before", 3)
	o.Create("after", []int32{4, 1, 3})
	records := noise(10, 100, 1)
	o.produce("after", records)
	o.holds("after", records)
	if q := o.Node(4).Quorum(meta.ControlTopic); len(q.CurrentVoters) != 3 || len(q.Observers) != 1 {
		t.Errorf("the controller has voters %v and learners %v", q.CurrentVoters, q.Observers)
	}
}

func TestControllerOnlyNodeVotesAndHoldsNoPartitions(t *testing.T) {
	o := prepare(t, []string{brokertest.ControllerOnly, brokertest.Combined, brokertest.Combined})
	o.Start(o.Nodes...)
	o.awaitBrokers(2, 3)
	if _, err := o.admin().CreateTopic(o.ctx, 1, 3, nil, "wide"); !errors.Is(err, kerr.InvalidReplicationFactor) {
		t.Errorf("three replicas on two brokers: %v", err)
	}
	o.Node(3).Stop()
	o.awaitBrokers(2)
	o.Create("narrow", []int32{2})
}

func TestEveryBrokerTakesAdminWritesAndAllSeeThemAtOnce(t *testing.T) {
	o := startThree(t)
	for _, b := range o.Nodes {
		topic, other := fmt.Sprint("by", b.ID), o.Node(b.ID%3+1)
		expect := func(what string, code int16, partitions int) {
			t.Helper()
			o.must(kerr.ErrorForCode(code))
			seen := other.Metadata(topic).Topics[0].Partitions
			if len(seen) != partitions || slices.ContainsFunc(seen, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader < 0 }) {
				t.Fatalf("after %s on node %d, node %d sees %+v", what, b.ID, other.ID, seen)
			}
		}
		expect("CreateTopics", brokertest.Ask[*kmsg.CreateTopicsResponse](b, &kmsg.CreateTopicsRequest{
			Topics: []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: 2, ReplicationFactor: -1}}}).Topics[0].ErrorCode, 2)
		expect("CreatePartitions", brokertest.Ask[*kmsg.CreatePartitionsResponse](b, &kmsg.CreatePartitionsRequest{
			Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: 5}}}).Topics[0].ErrorCode, 5)
		expect("IncrementalAlterConfigs", brokertest.Ask[*kmsg.IncrementalAlterConfigsResponse](b, &kmsg.IncrementalAlterConfigsRequest{
			Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic,
				Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "retention.ms", Value: new("7000000")}}}}}).Resources[0].ErrorCode, 5)
		if got := o.setting(other, topic, "retention.ms"); got != "7000000" {
			t.Errorf("node %d sees retention.ms=%s", other.ID, got)
		}
		expect("DeleteTopics", brokertest.Ask[*kmsg.DeleteTopicsResponse](b, &kmsg.DeleteTopicsRequest{
			Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &topic}}}).Topics[0].ErrorCode, 0)
	}
}

func TestNodeThatWasAwayLearnsOfNewAndDeletedTopics(t *testing.T) {
	o := startThree(t)
	o.Create("doomed", []int32{3, 1, 2}, smallSegments)
	o.produce("doomed", noise(3, segmentFiller, 1))
	away := o.Node(3)
	o.await("it has a folder", func() bool { return len(o.glob(away.Dir, "doomed-*")) == 1 })
	away.Stop()
	_, err := o.admin().DeleteTopic(o.ctx, "doomed")
	o.must(err)
	o.Create("new", []int32{1, 2})
	away.Restart()
	o.Leader("new", 2)
	o.await("its folder is gone", func() bool { return len(o.glob(away.Dir, "doomed-*")) == 0 })
}

// flood writes until the returned function is called, which gives the records.
func (o operator) flood(topic string) (stop func() []*kgo.Record) {
	producer := o.Client(kgo.DefaultProduceTopic(topic))
	var all []*kgo.Record
	var err error
	var stopped atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for err == nil && !stopped.Load() {
			more := noise(5, 100, 1)
			all, err = append(all, more...), producer.ProduceSync(o.ctx, more...).FirstErr()
		}
	})
	return func() []*kgo.Record {
		stopped.Store(true)
		running.Wait()
		o.must(err)
		return all
	}
}

func TestClientsRideOutTheLossOfEachNodeInTurn(t *testing.T) {
	for _, graceful := range []string{"true", "false"} {
		t.Run("graceful="+graceful, func(t *testing.T) {
			o := startThree(t, "controlled.shutdown.enable="+graceful)
			o.Create("flow", []int32{1, 2, 3})
			// This consumer reports a truncation, or an offset out of range, rather than move.
			consumer, read := o.Client(kgo.ConsumeTopics("flow"), kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart())), int64(0)
			readOn := func(to int64) {
				for read < to {
					fetches := consumer.PollFetches(o.ctx)
					o.must(fetches.Err())
					for r := range fetches.RecordsAll() {
						if read++; r.Offset != read-1 {
							t.Fatalf("offset %d follows %d", r.Offset, read-2)
						}
					}
				}
			}
			stop := o.flood("flow")
			for _, b := range o.Nodes {
				readOn(read + 20)
				b.Stop()
				readOn(o.Leader("flow", 2).Quorum("flow").HighWatermark + 20)
				b.Restart()
				o.Leader("flow", 3)
			}
			records := stop()
			o.holds("flow", records)
			readOn(int64(len(records)))
		})
	}
}

func TestGroupOffsetsSurviveTheLossOfTheirCoordinator(t *testing.T) {
	o := startThree(t, "offsets.topic.num.partitions=1")
	o.Create("work", []int32{1, 2, 3})
	for round := range int64(3) {
		o.commit("crew", "work", round+7)
		coordinator := o.Leader(meta.OffsetsTopic, 3)
		coordinator.Stop()
		o.Leader(meta.OffsetsTopic, 2)
		committed, err := o.admin().FetchOffsets(o.ctx, "crew")
		if o.must(err); committed["work"][0].At != round+7 {
			t.Fatalf("the group is at %d, want %d", committed["work"][0].At, round+7)
		}
		coordinator.Restart()
	}
}

func TestStoppingNodeHandsOverAndLaterGetsItsLeadersBack(t *testing.T) {
	o := startThree(t, "controlled.shutdown.enable=true", "auto.leader.rebalance.enable=true")
	o.Create("moved", []int32{1, 2, 3})
	o.Node(1).Stop()
	if leader := o.Node(2).Quorum("moved").LeaderID; leader != 2 && leader != 3 {
		t.Errorf("when node 1 has stopped, the leader is %d", leader)
	}
	o.Node(1).Restart()
	o.await("node 1 leads again", func() bool { return o.Leader("moved", 3).ID == 1 })
}

func TestTwoReplicasSurviveTheLossOfEitherUnlessBothAreRequired(t *testing.T) {
	o := startThree(t)
	o.Create("pair", []int32{1, 2}, "min.insync.replicas=1")
	o.Create("strict", []int32{1, 2}, "min.insync.replicas=2")
	records := noise(30, 100, 1)
	o.produce("pair", records[:10])
	for i, lost := range o.Nodes[:2] {
		lost.Stop()
		survivor := o.Leader("pair", 1)
		o.produce("pair", records[10*(i+1):][:10])
		o.holds("pair", records[:10*(i+2)])
		o.await("the strict topic has no leader", func() bool { return survivor.Partition("strict").Leader < 0 })
		lost.Restart()
		o.Leader("strict", 2)
		o.awaitVoters("pair", 2)
	}
}

func (o operator) commit(group, topic string, offset int64) {
	o.t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	o.must(o.admin().CommitAllOffsets(o.ctx, group, offsets))
}

func (o operator) setting(b *brokertest.Broker, topic, key string) string {
	o.t.Helper()
	return *brokertest.Ask[*kmsg.DescribeConfigsResponse](b, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{key}}}}).Resources[0].Configs[0].Value
}

func TestCutOffNodeSendsItsClientsElsewhere(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, "controlled.shutdown.enable=false")
	c.Create("far", []int32{1, 2, 3})
	c.Stop(c.Node(1), c.Node(2))
	conn, err := net.Dial("tcp", c.Node(3).Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	request, listed := kmsg.NewRequestFormatter().AppendRequest(nil, &kmsg.MetadataRequest{Version: 1}, 1), 0
	brokertest.Await(t, "the node to close a connection that it cannot help", func() bool {
		var size int32
		if _, err := conn.Write(request); err != nil || binary.Read(conn, binary.BigEndian, &size) != nil {
			return true
		}
		frame, resp := make([]byte, size), kmsg.MetadataResponse{Version: 1}
		if _, err := io.ReadFull(conn, frame); err != nil || resp.ReadFrom(frame[4:]) != nil {
			t.Fatalf("the last answer was cut: %v", err)
		}
		listed = len(resp.Brokers)
		return false
	})
	if listed != 3 {
		t.Errorf("it listed %d brokers for the client to try", listed)
	}
}
