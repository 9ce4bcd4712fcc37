package main

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	nodeID         = 1 // as the launcher sets it
	offsetsTopic   = "__consumer_offsets"
	requestTimeout = 15000
)

var topicScenarios = []scenario{
	{name: "topics/create", apis: of(kmsg.CreateTopics), run: createGoodTopics},
	{name: "topics/create-wrong", apis: of(kmsg.CreateTopics), run: createBadTopics},
	{name: "topics/delete", apis: of(kmsg.DeleteTopics), run: deleteTopicsByName},
	{name: "topics/delete-by-id", apis: of(kmsg.DeleteTopics), since: 6, run: deleteTopicsByID},
	{name: "topics/grow", apis: of(kmsg.CreatePartitions), run: growTopics},
	{name: "topics/delete-records", apis: of(kmsg.DeleteRecords), run: trimTopics},
}

type topic struct {
	name string
	id   [16]byte
}

func (s *session) unknownTopic() topic { return topic{s.name("unknown"), [16]byte{0: 0x77, 15: 0x77}} }

func (s *session) lookUp(name string) topic {
	return topic{name, first(as[*kmsg.MetadataResponse](s.try(metadata(name))).Topics).TopicID}
}

// createTopic makes a topic, with "key=value" settings, and returns once it is served.
func (s *session) createTopic(short string, partitions int32, configs ...string) topic {
	resp := as[*kmsg.CreateTopicsResponse](s.try(createTopics(newTopic(s.name(short), partitions, 1, configs...))))
	s.must("create topic "+short, first(resp.Topics).ErrorCode)
	s.awaitTopic(s.name(short), partitions)
	return topic{s.name(short), first(resp.Topics).TopicID}
}

func (s *session) awaitTopic(name string, partitions int32) {
	var all []int32
	for p := range partitions {
		all = append(all, p)
	}
	s.await("topic "+name, func() bool {
		answers := first(as[*kmsg.ListOffsetsResponse](s.try(listOffsets(name, latest, all...))).Topics).Partitions
		return !slices.ContainsFunc(answers, func(p kmsg.ListOffsetsResponseTopicPartition) bool { return p.ErrorCode != 0 })
	})
}

// splitSetting reads "key=value". A bare key has a null value.
func splitSetting(setting string) (string, *string) {
	if key, value, found := strings.Cut(setting, "="); found {
		return key, &value
	}
	return setting, nil
}

func newTopic(name string, partitions int32, replicas int16, configs ...string) kmsg.CreateTopicsRequestTopic {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
	for _, setting := range configs {
		key, value := splitSetting(setting)
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: value})
	}
	return t
}

// placed is a topic whose partitions, numbered from base, have the given replicas.
func placed(name string, base int32, replicas ...[]int32) kmsg.CreateTopicsRequestTopic {
	t := newTopic(name, -1, -1)
	for i, nodes := range replicas {
		t.ReplicaAssignment = append(t.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: base + int32(i), Replicas: nodes})
	}
	return t
}

func createTopics(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Topics: topics, TimeoutMillis: requestTimeout}
}

func createGoodTopics(s *session) {
	s.ask("with settings", createTopics(newTopic(s.name("set"), 3, 1, "retention.ms=90000000", "cleanup.policy=compact,delete")))
	s.ask("defaults and placement", createTopics(newTopic(s.name("plain"), -1, -1), placed(s.name("placed"), 0, []int32{nodeID}, []int32{nodeID})))
	s.ask("again", createTopics(newTopic(s.name("set"), 1, 1)))
	dry := createTopics(newTopic(s.name("dry"), 4, 1), newTopic(s.name("set"), 1, 1))
	dry.ValidateOnly = true
	s.ask("validate only", dry)
	s.ask("nothing", createTopics())
	s.settle()
	s.ask("the outcome", metadata(s.name("set"), s.name("plain"), s.name("placed"), s.name("dry")))
}

func createBadTopics(s *session) {
	one := func(short string, configs ...string) kmsg.CreateTopicsRequestTopic {
		return newTopic(s.name(short), 1, 1, configs...)
	}
	s.ask("names", createTopics(newTopic("", 1, 1), newTopic(".", 1, 1), one("a b"), one(strings.Repeat("x", 250)), newTopic("__cluster_metadata", 1, 1)))
	s.ask("a name twice", createTopics(one("twice"), one("twice")))
	s.createTopic("a.b", 1)
	s.ask("colliding name", createTopics(one("a_b")))
	s.ask("counts", createTopics(newTopic(s.name("no-partitions"), 0, 1), newTopic(s.name("negative"), -2, 1),
		newTopic(s.name("no-replicas"), 1, 0), newTopic(s.name("many-replicas"), 1, 2)))
	s.ask("absurdly many partitions", createTopics(newTopic(s.name("huge"), 1<<30, 1)))
	counted := placed(s.name("counted"), 0, []int32{nodeID})
	counted.NumPartitions = 1
	s.ask("placements", createTopics(counted, placed(s.name("from-one"), 1, []int32{nodeID}), placed(s.name("stranger"), 0, []int32{9}),
		placed(s.name("repeated"), 0, []int32{nodeID, nodeID}), placed(s.name("nowhere"), 0, nil)))
	s.ask("settings", createTopics(one("unknown", "no.such.key=1"), one("type", "retention.ms=soon"), one("range", "segment.bytes=1"),
		one("choice", "cleanup.policy=shred"), one("null", "retention.ms"), one("lag", "min.compaction.lag.ms=9", "max.compaction.lag.ms=5")))
}

func deleteTopics(names ...string) *kmsg.DeleteTopicsRequest {
	req := &kmsg.DeleteTopicsRequest{TopicNames: names, TimeoutMillis: requestTimeout}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	return req
}

func deleteTopicsByName(s *session) {
	t := s.createTopic("t", 2)
	s.fill(t, 0, s.batch(3))
	s.ask("a name twice", deleteTopics(t.name, t.name))
	s.ask("known, unknown and illegal", deleteTopics(t.name, s.name("unknown"), "no spaces"))
	s.ask("again", deleteTopics(t.name))
	s.ask("nothing", deleteTopics())
	s.settle()
	s.ask("gone", metadata(t.name))
	s.ask("produce to it", produce(t, 0, s.batch(1)))
	s.ask("recreated empty", fetch(s.createTopic("t", 1), 0, 0))
}

func deleteTopicsByID(s *session) {
	t := s.createTopic("t", 1)
	by := func(label string, topics ...kmsg.DeleteTopicsRequestTopic) {
		s.ask(label, &kmsg.DeleteTopicsRequest{Topics: topics, TimeoutMillis: requestTimeout})
	}
	byID := kmsg.DeleteTopicsRequestTopic{TopicID: t.id}
	by("neither name nor id", kmsg.DeleteTopicsRequestTopic{})
	by("both name and id", kmsg.DeleteTopicsRequestTopic{Topic: &t.name, TopicID: t.id})
	by("an id twice", byID, byID)
	by("once by name and once by id", byID, kmsg.DeleteTopicsRequestTopic{Topic: &t.name})
	by("known and unknown", byID, kmsg.DeleteTopicsRequestTopic{TopicID: s.unknownTopic().id})
}

func growTopics(s *session) {
	t := s.createTopic("t", 2)
	grow := func(name string, count int32, replicas ...[]int32) *kmsg.CreatePartitionsRequest {
		rt := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
		for _, nodes := range replicas {
			rt.Assignment = append(rt.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: nodes})
		}
		return &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{rt}, TimeoutMillis: requestTimeout}
	}
	s.ask("grow", grow(t.name, 3))
	s.ask("the same count", grow(t.name, 3))
	s.ask("shrink", grow(t.name, 1))
	s.ask("unknown topic", grow(s.name("unknown"), 3))
	s.ask("placed", grow(t.name, 4, []int32{nodeID}))
	s.ask("too few placements", grow(t.name, 6, []int32{nodeID}))
	s.ask("placed on a stranger", grow(t.name, 5, []int32{9}))
	s.ask("placed twice on one node", grow(t.name, 5, []int32{nodeID, nodeID}))
	twice, dry := grow(t.name, 7), grow(t.name, 8)
	twice.Topics, dry.ValidateOnly = slices.Repeat(twice.Topics, 2), true
	s.ask("a name twice", twice)
	s.ask("validate only", dry)
	s.settle()
	s.ask("the outcome", metadata(t.name))
	s.ask("produce to a new partition", produce(t, 3, s.batch(1)))
}

func deleteRecords(t topic, partition int32, offset int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{TimeoutMillis: requestTimeout, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}},
	}}}
}

func trimTopics(s *session) {
	t := s.createTopic("t", 2)
	s.fill(t, 0, s.batch(3), s.batch(3))
	s.ask("inside a batch", deleteRecords(t, 0, 4))
	s.ask("backwards", deleteRecords(t, 0, 1))
	s.ask("past the end", deleteRecords(t, 0, 7))
	s.ask("negative", deleteRecords(t, 0, -2))
	s.ask("everything", deleteRecords(t, 0, latest))
	s.ask("empty partition", deleteRecords(t, 1, 0))
	s.ask("unknown partition", deleteRecords(t, 9, 0))
	s.ask("unknown topic", deleteRecords(s.unknownTopic(), 0, 0))
	s.ask("internal topic", deleteRecords(topic{name: offsetsTopic}, 0, 0))
	s.ask("compacted topic", deleteRecords(s.createTopic("compacted", 1, "cleanup.policy=compact"), 0, 0))
	s.ask("produce afterwards", produce(t, 0, s.batch(1)))
}
