package controller

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
)

type (
	doomed = kmsg.DeleteTopicsRequestTopic
	growth = kmsg.CreatePartitionsRequestTopic
)

func assigned(name string, partition int32, replicas ...int32) newTopic {
	t := spec(name, -1, -1)
	t.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Partition: partition, Replicas: replicas}}
	return t
}

func TestCreateTopicsRefusesWhatKafkaRefuses(t *testing.T) {
	n := start(t)
	n.createTopics(spec("a.b", 1, 1), assigned("manual", 0, 1))
	before := len(n.log)
	for want, topics := range map[*kerr.Error][]newTopic{
		kerr.TopicAlreadyExists:       {spec("a.b", 1, 1), spec("manual", 1, 1)},
		kerr.InvalidTopicException:    {spec("a_b", 1, 1), spec("a b", 1, 1)},
		kerr.InvalidRequest:           {spec("__cluster_metadata", 1, 1)},
		kerr.InvalidPartitions:        {spec("t", 0, 1), spec("t", -2, 2)},
		kerr.InvalidReplicationFactor: {spec("t", 0, 0), spec("t", 1, 2)},
		kerr.PolicyViolation:          {spec("t", 10001, 1), spec("t", math.MaxInt32, 1)},
		kerr.InvalidReplicaAssignment: {assigned("t", 1, 1), assigned("t", -1, 1), assigned("t", 0, 2), assigned("t", 0, 1, 1), assigned("t", 0)},
		kerr.InvalidConfig: {spec("t", 1, 1, "x=1"), spec("t", 1, 1, "retention.ms"), spec("t", 1, 1, "retention.ms=-2"),
			spec("t", 1, 1, "cleanup.policy=compact,"), spec("t", 1, 1, "remote.storage.enable=true"),
			spec("t", 1, 1, "min.compaction.lag.ms=2", "max.compaction.lag.ms=1"),
			spec("t", 1, 1, "leader.replication.throttled.replicas="+strings.Repeat("0:1,", 9000))},
	} {
		for i, topic := range topics {
			refused(t, fmt.Sprint("case ", i), n.createTopics(topic)[0].ErrorCode, want)
		}
	}
	twice := n.createTopics(spec("t", 1, 1), spec("t", 1, 1))
	same(t, "answers for a repeated name", len(twice), 1)
	refused(t, "a repeated name", twice[0].ErrorCode, kerr.InvalidRequest)
	same(t, "records", len(n.log), before)
}

func TestDecidingChangesNothing(t *testing.T) {
	n := start(t)
	req := &kmsg.CreateTopicsRequest{Version: 7, Topics: []newTopic{spec("t", 2, 1)}}
	_, records := n.Decide(KafkaRequest(req))
	same(t, "records: the topic's and the serial's", len(records), 2)
	same(t, "topic", n.Snapshot().Topic("t"), nil)
	same(t, "load", n.loads.of(1).replicas, 0)

	req.ValidateOnly = true
	same(t, "validated partitions", ask[*kmsg.CreateTopicsResponse](n, req).Topics[0].NumPartitions, 2)
	n.idle("a dry run", KafkaRequest(req))
}

func TestTheNodeHoldsALimitedNumberOfPartitions(t *testing.T) {
	n := start(t)
	for i := range 10 {
		n.createTopics(spec(fmt.Sprint(i), MaxPartitions/10-int32(i/9), 1))
	}
	last := n.createTopics(spec("fits", 1, 1), spec("over", 1, 1))
	same(t, "the last partition", last[0].ErrorCode, 0)
	refused(t, "one more", last[1].ErrorCode, kerr.PolicyViolation)
	refused(t, "growing", n.growTo(growth{Topic: "fits", Count: 2}), kerr.PolicyViolation)
	refused(t, "by hand", n.createTopics(assigned("over", 0, 1))[0].ErrorCode, kerr.PolicyViolation)
	n.join(broker(2, "", 2))
	refused(t, "on both nodes", n.createTopics(spec("over", 1, 2))[0].ErrorCode, kerr.PolicyViolation)
	n.first(spec("elsewhere", 10, 1))
	n.SetLive(2, false)
	n.deleteTopics(doomed{Topic: new("0")})
	same(t, "after a deletion", n.growTo(growth{Topic: "fits", Count: 2}), 0)
}

func TestAutoCreateUsesTheDefaults(t *testing.T) {
	n := start(t, "num.partitions=3", "offsets.topic.replication.factor=3")
	n.createTopics(spec("old", 1, 1))
	codes := n.autoCreate("old", "new", "new", "a b", meta.OffsetsTopic)
	same(t, "codes", codes, []int16{0, 0, 0, kerr.InvalidTopicException.Code, 0})
	s := n.Snapshot()
	same(t, "partitions", len(s.Topic("new").Partitions), 3)
	if o := s.Topic(meta.OffsetsTopic); !o.Internal || len(o.Partitions) != 50 || !o.Config.Compact || o.Config.Delete {
		t.Errorf("the offsets topic is %+v with %+v", o, o.Config)
	}
}

func TestPartitionsOnlyGrow(t *testing.T) {
	n := start(t)
	topicID := n.createTopics(spec("t", 2, 1, "retention.ms=5"))[0].TopicID
	n.Announce(id.Partition{Topic: topicID}, 1, 4, nil)
	refused(t, "the same count", n.growTo(growth{Topic: "t", Count: 2}), kerr.InvalidPartitions)
	refused(t, "no such topic", n.growTo(growth{Topic: "u", Count: 2}), kerr.UnknownTopicOrPartition)
	refused(t, "too many", n.growTo(growth{Topic: "t", Count: 10003}), kerr.PolicyViolation)
	refused(t, "too few assignments", n.growTo(growth{Topic: "t", Count: 3, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{}}),
		kerr.InvalidReplicaAssignment)
	n.Snapshot()
	n.growTo(growth{Topic: "t", Count: 3})
	grown := n.Snapshot().Changed[0]
	same(t, "partitions, epoch and retention", []int{len(grown.Partitions), int(grown.Partitions[0].Epoch), int(grown.Config.RetentionMs)}, []int{3, 4, 5})
}

func TestADeletedTopicIsListedUntilForgotten(t *testing.T) {
	n := start(t)
	first := n.createTopics(spec("a.b", 1, 1))[0].TopicID
	n.Snapshot()
	same(t, "answer", n.deleteTopics(doomed{TopicID: first}), []kmsg.DeleteTopicsResponseTopic{{Topic: new("a.b"), TopicID: first}})
	second := n.createTopics(spec("a.b", 1, 1))[0].TopicID
	s := n.Snapshot()
	same(t, "deleted", s.Deleted, []id.UUID{first})
	same(t, "the name's new owner", s.Topic("a.b").ID, second)

	n.decide(ForgetRequest(1, []id.UUID{first, second}))
	s = n.Snapshot()
	same(t, "deleted after Forget", len(s.Deleted), 0)
	same(t, "a live topic after Forget", s.Topic("a.b").ID, second)
}

func TestDeleteTopicsRefusesWhatKafkaRefuses(t *testing.T) {
	n := start(t)
	topicID, name := n.createTopics(spec("t", 1, 1))[0].TopicID, new("t")
	before := len(n.log)
	for want, requests := range map[*kerr.Error][][]doomed{
		kerr.UnknownTopicOrPartition: {{{Topic: new("u")}}},
		kerr.UnknownTopicID:          {{{TopicID: id.UUID{1}}}},
		kerr.InvalidRequest:          {{{}}, {{Topic: name, TopicID: topicID}}, {{Topic: name}, {Topic: name}}, {{TopicID: topicID}, {Topic: name}}},
	} {
		for i, topics := range requests {
			answers := n.deleteTopics(topics...)
			same(t, "answers", len(answers), 1)
			refused(t, fmt.Sprint("case ", i), answers[0].ErrorCode, want)
		}
	}
	same(t, "records", len(n.log), before)
	for version, want := range map[int16]*kerr.Error{2: kerr.InvalidRequest, 3: kerr.TopicDeletionDisabled} {
		resp := ask[*kmsg.DeleteTopicsResponse](start(t, "delete.topic.enable=false"), &kmsg.DeleteTopicsRequest{Version: version, TopicNames: []string{"t"}})
		refused(t, "disabled", resp.Topics[0].ErrorCode, want)
	}
}
