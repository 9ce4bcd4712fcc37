package kafka_test

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/broker/brokertest"
	"millrace/shard/kafka"
	"millrace/shard/meta"
)

// startThree runs a cluster in which node 1 leads the topic, and a node that stops has crashed as far as the others know.
func startThree(t *testing.T, configs ...string) *brokertest.Cluster {
	t.Helper()
	t.Parallel()
	c := brokertest.StartCluster(t, 3, "controlled.shutdown.enable=false", "auto.leader.rebalance.enable=false",
		"offsets.topic.num.partitions=3", "log.retention.ms=-1")
	c.Create(topic, []int32{1, 2, 3}, configs...)
	return c
}

func address(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

func (c *client) try(acks int16, records []byte) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return ask[*kmsg.ProduceResponse](c, produce(acks, records, 0)).Topics[0].Partitions[0]
}

func (c *client) initProducer() *kmsg.InitProducerIDResponse {
	c.t.Helper()
	return ask[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1})
}

func TestFollowerSendsClientsOnToTheLeader(t *testing.T) {
	c := startThree(t)
	// A restart leaves an epoch to be fenced in.
	c.Node(1).Restart()
	c.Prefer(topic)
	follower, state := dial(t, c.Node(2)), c.Node(2).Partition(topic)
	produced := ask[*kmsg.ProduceResponse](follower, produce(-1, records(1, 1), 0))
	refused := produced.Topics[0].Partitions[0]
	same(t, "the answer to Produce", fmt.Sprint(refused.ErrorCode, refused.BaseOffset, refused.CurrentLeader.LeaderID, refused.CurrentLeader.LeaderEpoch),
		fmt.Sprint(kerr.NotLeaderForPartition.Code, -1, 1, state.LeaderEpoch))
	same(t, "its broker", address(produced.Brokers[0].Host, produced.Brokers[0].Port), c.Node(1).Addr)

	// An offset that is out of range is for the leader to judge.
	req := fetch(99, 0)
	req.Version, req.Topics[0].TopicID = 16, c.Node(2).Metadata(topic).Topics[0].TopicID
	fetched := follower.wantFetched(req, fmt.Sprint("0[]!", kerr.NotLeaderForPartition.Code))
	same(t, "the hint of Fetch", fetched.Topics[0].Partitions[0].CurrentLeader.LeaderID, 1)
	same(t, "its broker", address(fetched.Brokers[0].Host, fetched.Brokers[0].Port), c.Node(1).Addr)

	req.Topics[0].Partitions[0].CurrentLeaderEpoch = state.LeaderEpoch - 1
	fenced := dial(t, c.Node(1)).wantFetched(req, fmt.Sprint("0[]!", kerr.FencedLeaderEpoch.Code))
	same(t, "the epoch that the leader hints", fenced.Topics[0].Partitions[0].CurrentLeader.LeaderEpoch, state.LeaderEpoch)
}

func TestMetadataFollowsTheLossOfNodes(t *testing.T) {
	c := startThree(t)
	epoch := c.Node(3).Partition(topic).LeaderEpoch
	watch := func(what string, done func(kmsg.MetadataResponseTopicPartition) bool) {
		brokertest.Await(t, what, func() bool {
			resp := c.Node(3).Metadata(topic)
			p := resp.Topics[0].Partitions[0]
			listed := func(node int32) bool {
				return slices.ContainsFunc(resp.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == node })
			}
			if p.LeaderEpoch < epoch || !listed(resp.ControllerID) || listed(p.Leader) != (p.ErrorCode == 0) ||
				!listed(p.Leader) && (p.Leader != -1 || p.ErrorCode != kerr.LeaderNotAvailable.Code) {
				t.Fatalf("after epoch %d: %+v", epoch, resp)
			}
			epoch = p.LeaderEpoch
			return done(p)
		})
	}
	c.Node(1).Stop()
	watch("another node leads", func(p kmsg.MetadataResponseTopicPartition) bool {
		return p.Leader > 1 && fmt.Sprint(p.Replicas, p.ISR, p.OfflineReplicas) == "[1 2 3] [2 3] [1]"
	})
	c.Node(2).Stop()
	watch("none does", func(p kmsg.MetadataResponseTopicPartition) bool {
		return p.Leader == -1 && len(p.ISR) == 0 && len(p.OfflineReplicas) == 2
	})

	for fenced, want := range map[bool]string{false: "3 false ", true: "1 true 2 true 3 false "} {
		got := ""
		for _, b := range brokertest.Ask[*kmsg.DescribeClusterResponse](c.Node(3), &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeFencedBrokers: fenced}).Brokers {
			got += fmt.Sprint(b.NodeID, b.IsFenced, " ")
		}
		same(t, "the brokers of DescribeCluster", got, want)
	}
}

func TestClientSeesOnlyTheEndpointsOfItsListener(t *testing.T) {
	c := startThree(t)
	second, third := c.AddListener(c.Node(2), "OUTER"), c.AddListener(c.Node(3), "OUTER")
	c.Prefer(topic)
	conn := dialAddress(t, second)
	for version, code := range map[int16]*kerr.Error{0: kerr.LeaderNotAvailable, 5: kerr.LeaderNotAvailable, 6: kerr.ListenerNotFound} {
		resp := ask[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{{Topic: new(topic)}}})
		var got []string
		for _, b := range resp.Brokers {
			got = append(got, address(b.Host, b.Port))
		}
		same(t, "the brokers", fmt.Sprint(got), fmt.Sprint([]string{second, third}))
		p := resp.Topics[0].Partitions[0]
		same(t, "a partition whose leader lacks the listener", fmt.Sprint(p.Leader, p.ErrorCode), fmt.Sprint(-1, code.Code))
	}
	same(t, "its hint", conn.try(-1, records(1, 1)).CurrentLeader.LeaderID, -1)
}

func TestNodeWithNoControllerGivesOnlyAnswersThatClientsRetry(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t, slices.Repeat([]string{brokertest.Combined}, 3))
	b := c.Node(2)
	c.Start(b)
	// These wait for a controller, so they are sent together.
	slow := []kmsg.Request{
		&kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1},
		&kmsg.FindCoordinatorRequest{CoordinatorKey: "g"},
		&kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: new(topic)}}},
		&kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 1000, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: 1, ReplicationFactor: 1}}},
	}
	var conns []*client
	for i, req := range slow {
		conns = append(conns, dial(t, b))
		conns[i].send(req)
	}
	same(t, "InitProducerID", receive[*kmsg.InitProducerIDResponse](conns[0], slow[0]).ErrorCode, kerr.CoordinatorLoadInProgress.Code)
	same(t, "FindCoordinator", receive[*kmsg.FindCoordinatorResponse](conns[1], slow[1]).ErrorCode, kerr.CoordinatorNotAvailable.Code)
	same(t, "auto-creation", receive[*kmsg.MetadataResponse](conns[2], slow[2]).Topics[0].ErrorCode, kerr.LeaderNotAvailable.Code)
	same(t, "CreateTopics", receive[*kmsg.CreateTopicsResponse](conns[3], slow[3]).Topics[0].ErrorCode, kerr.RequestTimedOut.Code)

	seen := b.Metadata(topic)
	same(t, "the cluster", fmt.Sprintln(len(seen.Brokers), address(seen.Brokers[0].Host, seen.Brokers[0].Port), seen.ControllerID, seen.ClusterID == nil),
		fmt.Sprintln(1, b.Addr, 2, true))
	same(t, "Metadata", seen.Topics[0].ErrorCode, kerr.LeaderNotAvailable.Code)
	same(t, "Produce", conns[0].try(-1, records(1, 1)).ErrorCode, kerr.NotLeaderForPartition.Code)
	conns[0].wantFetched(fetch(0, 0), fmt.Sprint("0[]!", kerr.NotLeaderForPartition.Code))
	same(t, "ListGroups", ask[*kmsg.ListGroupsResponse](conns[0], &kmsg.ListGroupsRequest{}).ErrorCode, kerr.CoordinatorLoadInProgress.Code)
}

func TestConcurrentProducersGetDistinctIDsFromOneBlockAShard(t *testing.T) {
	const perNode, shards = 20, 6
	c := startThree(t)
	req := &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1}
	var conns []*client
	for _, b := range slices.Repeat(c.Nodes, perNode) {
		conns = append(conns, dial(t, b))
	}
	for _, conn := range conns {
		conn.send(req)
	}
	ids, blocks := map[int64]bool{}, 0
	for _, conn := range conns {
		resp := receive[*kmsg.InitProducerIDResponse](conn, req)
		same(t, "the code", resp.ErrorCode, 0)
		ids[resp.ProducerID] = true
	}
	for producer := range ids {
		if !ids[producer-1] {
			blocks++
		}
	}
	same(t, "distinct ids", len(ids), len(conns))
	same(t, "blocks", blocks, shards)
}

func TestBatchesRetriedOnANewLeaderKeepTheirOffsets(t *testing.T) {
	c := startThree(t)
	producer := dial(t, c.Node(3)).initProducer().ProducerID
	sendFive := func(b *brokertest.Broker) {
		conn := dial(t, b)
		for i := range int32(5) {
			same(t, "the offset", conn.put(sequenced(2, producer, 2*i), 0), int64(2*i))
		}
		conn.wantFetched(fetch(0, 0), "0[0 2 4 6 8]")
	}
	sendFive(c.Node(1))
	c.Node(1).Stop()
	sendFive(c.Leader(topic, 2))
}

func TestWriteThatCannotReplicateHasAnUnknownOutcomeAndIsStoredOnce(t *testing.T) {
	c := startThree(t)
	writer, reader := dial(t, c.Node(1)), dial(t, c.Node(1))
	producer := writer.initProducer().ProducerID
	writer.put(sequenced(1, producer, 0), 0)
	c.Freeze()
	same(t, "the code with acks=1", writer.try(1, sequenced(1, producer, 1)).ErrorCode, 0)
	stuck := produce(-1, sequenced(1, producer, 2), 0)
	writer.send(stuck)
	// Beyond what is committed, and within the log.
	reader.wantFetched(fetch(2, 0), "0[]")
	reader.wantFetched(fetch(0, 0), "0[0]")
	answer := receive[*kmsg.ProduceResponse](writer, stuck).Topics[0].Partitions[0]
	same(t, "the answer", fmt.Sprint(answer.ErrorCode, answer.BaseOffset), fmt.Sprint(kerr.RequestTimedOut.Code, -1))

	c.Thaw()
	leader := dial(t, c.Leader(topic, 3))
	for sequence := int32(1); sequence <= 2; sequence++ {
		same(t, "the offset of a retry", leader.put(sequenced(1, producer, sequence), 0), int64(sequence))
	}
	leader.wantFetched(fetch(0, 0), "0[0 1 2]")
}

func TestLaterBatchOfANewProducerCannotOvertakeOneThatWasRefused(t *testing.T) {
	c := startThree(t)
	conn := dial(t, c.Node(1))
	producer := conn.initProducer().ProducerID
	same(t, "the code of a late start", conn.try(-1, sequenced(1, producer, 17)).ErrorCode, kerr.OutOfOrderSequenceNumber.Code)
	conn.put(records(1, 1), 0)

	c.Node(1).Stop()
	c.Leader(topic, 2)
	c.Start(c.Node(1))
	c.Leader(topic, 3)
	conn = dial(t, c.Node(1))
	same(t, "the code of a follower", conn.try(-1, sequenced(1, producer, 0)).ErrorCode, kerr.NotLeaderForPartition.Code)
	c.Prefer(topic)
	same(t, "the code of the batch behind it", conn.try(-1, sequenced(1, producer, 1)).ErrorCode, kerr.OutOfOrderSequenceNumber.Code)
	for sequence := range int32(2) {
		same(t, "the offset of a retry", conn.put(sequenced(1, producer, sequence), 0), int64(1+sequence))
	}
}

func TestTooFewInSyncReplicasRefuseOnlyAcksAll(t *testing.T) {
	c := startThree(t, "min.insync.replicas=3")
	c.Node(3).Stop()
	conn := dial(t, c.Leader(topic, 2))
	same(t, "the code with acks=all", conn.try(-1, records(1, 1)).ErrorCode, kerr.NotEnoughReplicas.Code)
	same(t, "the offset with acks=1", conn.try(1, records(1, 1)).BaseOffset, 0)
	c.Start(c.Node(3))
	same(t, "the offset once all are back", dial(t, c.Leader(topic, 3)).put(records(1, 1), 0), 1)
}

func TestElectionsUseNoOffsetsAndEachEpochEndsWhereTheNextBegins(t *testing.T) {
	c := startThree(t)
	ends, next := map[int32]int64{}, int64(0)
	leader := c.Node(1)
	for _, count := range []int{3, 0, 2, 0} {
		if count > 0 {
			same(t, "the offset", dial(t, leader).put(records(count, 1), 0), next)
		}
		next += int64(count)
		ends[leader.Partition(topic).LeaderEpoch] = next
		leader.Stop()
		c.Leader(topic, 2)
		c.Start(leader)
		leader = c.Leader(topic, 3)
	}
	current := leader.Partition(topic).LeaderEpoch
	endOf := func(b *brokertest.Broker, believed, epoch int32) string {
		p := brokertest.Ask[*kmsg.OffsetForLeaderEpochResponse](b, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: believed, LeaderEpoch: epoch}}}}}).Topics[0].Partitions[0]
		if p.LeaderEpoch > epoch {
			t.Errorf("asked about epoch %d, it answers about %d", epoch, p.LeaderEpoch)
		}
		return fmt.Sprint(p.ErrorCode, p.EndOffset)
	}
	ends[current], ends[current+1] = next, -1
	for epoch, end := range ends {
		same(t, fmt.Sprint("the end of epoch ", epoch), endOf(leader, current, epoch), fmt.Sprint(0, end))
	}
	same(t, "with an old epoch", endOf(leader, current-1, current), fmt.Sprint(kerr.FencedLeaderEpoch.Code, -1))
	same(t, "with a future epoch", endOf(leader, current+1, current), fmt.Sprint(kerr.UnknownLeaderEpoch.Code, -1))
	same(t, "on a follower", endOf(c.Node(leader.ID%3+1), -1, current), fmt.Sprint(kerr.NotLeaderForPartition.Code, -1))
}

func TestEndOffsetNeverFallsAcrossARestartOfAllNodes(t *testing.T) {
	c := startThree(t)
	dial(t, c.Node(1)).put(records(1000, 1), 0)
	c.Stop(c.Nodes...)
	c.Start(c.Nodes...)
	brokertest.Await(t, "a leader tells the end", func() bool {
		return slices.ContainsFunc(c.Nodes, func(b *brokertest.Broker) bool {
			p := brokertest.Ask[*kmsg.ListOffsetsResponse](b, listOffsets(-1, 0)).Topics[0].Partitions[0]
			if p.ErrorCode == 0 && p.Offset != 1000 || p.ErrorCode != 0 && !kerr.IsRetriable(kerr.ErrorForCode(p.ErrorCode)) {
				t.Fatalf("node %d answers %+v", b.ID, p)
			}
			return p.ErrorCode == 0
		})
	})
}

func TestEachGroupHasOneCoordinatorAndIsListedOnlyThere(t *testing.T) {
	c := startThree(t)
	var coordinator *brokertest.Broker
	brokertest.Await(t, "the group has a coordinator", func() bool {
		found := ask[*kmsg.FindCoordinatorResponse](dial(t, c.Node(2)), &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
		if found.ErrorCode == 0 {
			coordinator = c.Node(found.NodeID)
			same(t, "its address", address(found.Host, found.Port), coordinator.Addr)
		}
		return found.ErrorCode == 0
	})
	for _, b := range c.Nodes {
		conn, code, groups := dial(t, b), kerr.NotCoordinator.Code, 0
		if b == coordinator {
			code, groups = 0, 1
		}
		same(t, "the code of OffsetCommit", ask[*kmsg.OffsetCommitResponse](conn, commit("")).Topics[0].Partitions[0].ErrorCode, code)
		listed := ask[*kmsg.ListGroupsResponse](conn, &kmsg.ListGroupsRequest{})
		same(t, "the list", fmt.Sprint(listed.ErrorCode, len(listed.Groups)), fmt.Sprint(0, groups))
	}
}

func TestEveryReplicaDescribesItsOwnCopy(t *testing.T) {
	c := startThree(t)
	c.Create("pair", []int32{1, 2})
	stored := records(7, 100)
	dial(t, c.Node(1)).put(stored, 0)
	epoch := c.Node(1).Partition(topic).LeaderEpoch
	for _, b := range c.Nodes {
		brokertest.Await(t, "the replica knows the commit", func() bool { return b.Quorum(topic).HighWatermark == 7 })
		answer := b.Quorum(topic)
		own, _ := kafka.ReplicaOf(answer)
		same(t, "the replica", fmt.Sprint(answer.LeaderID, len(answer.CurrentVoters), own.Node, own.LastTerm, own.Next), fmt.Sprint(1, 3, b.ID, epoch, 7))
		same(t, "the controller's voters", len(b.Quorum(meta.ControlTopic).CurrentVoters), 3)
		dirs := brokertest.Ask[*kmsg.DescribeLogDirsResponse](b, &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: topic, Partitions: []int32{0}}}})
		same(t, "its size", dirs.Dirs[0].Topics[0].Partitions[0].Size, int64(len(stored)))
	}
	same(t, "the code where there is no replica", c.Node(3).Quorum("pair").ErrorCode, kerr.NotLeaderForPartition.Code)
	same(t, "the code of an unknown topic", c.Node(3).Quorum("absent").ErrorCode, kerr.UnknownTopicOrPartition.Code)
}

func TestElectLeadersMovesOnlyWhatItCanAndMust(t *testing.T) {
	c := startThree(t)
	c.Create("lone", []int32{1})
	want := func(what string, got error, want *kerr.Error) { same[error](t, what, got, want) }
	want("when the first replica leads", c.Node(3).Elect(topic, false), kerr.ElectionNotNeeded)
	c.Node(1).Stop()
	c.Leader(topic, 2)
	want("when it is down", c.Node(3).Elect(topic, false), kerr.PreferredLeaderNotAvailable)
	want("unclean, with a leader", c.Node(3).Elect(topic, true), kerr.ElectionNotNeeded)
	want("unclean, with no replica up", c.Node(3).Elect("lone", true), kerr.EligibleLeadersNotAvailable)
	c.Start(c.Node(1))
	c.Leader(topic, 3)
	c.Leader("lone", 1)
	all := brokertest.Ask[*kmsg.ElectLeadersResponse](c.Node(3), &kmsg.ElectLeadersRequest{})
	got := ""
	for _, topic := range all.Topics {
		for _, p := range topic.Partitions {
			got += fmt.Sprintln(topic.Topic, p.ErrorCode)
		}
	}
	same(t, "the elections of a request for all", got, topic+" 0\n")
	same(t, "the leader", c.Node(3).Partition(topic).Leader, 1)
}
