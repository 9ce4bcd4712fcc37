package main

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var offsetAPIs = of(kmsg.OffsetCommit, kmsg.OffsetFetch)

var commitScenarios = []scenario{
	{name: "commits/simple", apis: offsetAPIs, run: simpleCommits},
	{name: "commits/members", apis: offsetAPIs, run: memberCommits},
	{name: "commits/deleted-topic", apis: offsetAPIs, since: 9, run: commitsOfDeletedTopic},
	{name: "commits/delete", apis: of(kmsg.OffsetDelete), run: deleteOffsets},
}

type committed = kmsg.OffsetCommitRequestTopicPartition

func (s *session) offset(partition int32, offset int64) committed {
	return committed{Partition: partition, Offset: offset, Timestamp: -1, LeaderEpoch: s.broker.epoch + 3, Metadata: new("note")}
}

func simpleCommit(group string, t topic, offsets ...committed) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Group: group, Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: t.name, TopicID: t.id, Partitions: offsets,
	}}}
}

func (m *member) commit(t topic, offsets ...committed) *kmsg.OffsetCommitRequest {
	req := simpleCommit(m.Group, t, offsets...)
	req.Generation, req.MemberID, req.InstanceID = m.generation, m.MemberID, m.InstanceID
	return req
}

// fetchAllOffsets fills in both the shape for one group and, for version 8 and later, that for several.
func fetchAllOffsets(groups ...string) *kmsg.OffsetFetchRequest {
	req := &kmsg.OffsetFetchRequest{Group: groups[0]}
	for _, group := range groups {
		req.Groups = append(req.Groups, kmsg.OffsetFetchRequestGroup{Group: group, MemberEpoch: -1})
	}
	return req
}

func fetchOffsets(group string, t topic, partitions ...int32) *kmsg.OffsetFetchRequest {
	req := fetchAllOffsets(group)
	req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: t.name, Partitions: partitions}}
	req.Groups[0].Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: t.name, TopicID: t.id, Partitions: partitions}}
	return req
}

func simpleCommits(s *session) {
	g, t := s.name("g"), s.createTopic("t", 4)
	s.ask("fetch from an unknown group", fetchOffsets(g, t, 0))
	s.ask("only an unknown topic", simpleCommit(g, s.unknownTopic(), s.offset(0, 1)))
	s.ask("no partitions", simpleCommit(g, t))
	s.describe("no group yet")
	bare, wordy := committed{Partition: 1, Offset: -5, LeaderEpoch: -1}, s.offset(2, 9)
	wordy.Metadata = new(strings.Repeat("x", 4097))
	req := simpleCommit(g, t, bare, s.offset(0, 7), wordy, s.offset(9, 1))
	req.Topics = slices.Concat(req.Topics, simpleCommit(g, s.unknownTopic(), s.offset(0, 1)).Topics)
	s.ask("good and bad together", req)
	s.ask("fetch", fetchOffsets(g, t, 0, 1, 2, 3, 9))
	s.ask("a partition twice", simpleCommit(g, t, s.offset(0, 3), s.offset(0, 2)))
	s.ask("fetch everything", fetchAllOffsets(g, s.name("other")))
	s.ask("fetch an unknown topic", fetchOffsets(g, s.unknownTopic(), 0))
	s.ask("fetch no partitions", fetchOffsets(g, t))
	stable := fetchOffsets(g, t, 0)
	stable.RequireStable = true
	s.ask("fetch stable offsets", stable)
	s.ask("fetch with an empty group id", fetchOffsets("", t, 0))
	s.describe("a simple group")
}

func memberCommits(s *session) {
	t, a, b := s.createTopic("t", 1), s.member("a", "range"), s.member("b", "range")
	a.InstanceID = new("a")
	s.ask("a generation in an unknown group", a.commit(t, s.offset(0, 1)))
	a.found()
	s.ask("stable", a.commit(t, s.offset(0, 2)))
	s.ask("from outside", simpleCommit(a.Group, t, s.offset(0, 3)))
	s.ask("another generation", a.but(func(m *member) { m.generation++ }).commit(t, s.offset(0, 4), s.offset(9, 4)))
	s.ask("no generation", a.but(func(m *member) { m.generation = -1 }).commit(t, s.offset(0, 5)))
	s.ask("unknown or fenced member", a.but(func(m *member) { m.MemberID = "stranger" }).commit(t, s.offset(0, 6)))
	waiting := b.startJoin()
	s.awaitGroup("PreparingRebalance", 2)
	s.ask("preparing", a.commit(t, s.offset(0, 7)))
	a.join("a rejoins")
	b.joined("b is admitted", waiting)
	s.ask("completing", a.commit(t, s.offset(0, 8)))
	s.ask("fetch", fetchOffsets(a.Group, t, 0))
	s.try(leave(a, b))
	s.ask("former member", a.commit(t, s.offset(0, 9)))
	s.ask("from outside once empty", simpleCommit(a.Group, t, s.offset(0, 10)))
}

func commitsOfDeletedTopic(s *session) {
	g, kept, doomed := s.name("g"), s.createTopic("kept", 1), s.createTopic("doomed", 1)
	s.try(simpleCommit(g, kept, s.offset(0, 1)))
	s.try(simpleCommit(g, doomed, s.offset(0, 2)))
	s.try(deleteTopics(doomed.name))
	s.settle()
	s.ask("commit to the deleted topic", simpleCommit(g, doomed, s.offset(0, 3)))
	// This answer comes behind the removal of the offsets in the coordinator's queue.
	s.ask("commit to the other", simpleCommit(g, kept, s.offset(0, 4)))
	s.ask("fetch everything", fetchAllOffsets(g))
	s.ask("fetch from its successor", fetchOffsets(g, s.createTopic("doomed", 1), 0))
}

func deleteOffsets(s *session) {
	consumed, idle := s.createTopic("consumed", 1), s.createTopic("idle", 3)
	remove := func(label, group string, t topic, partitions ...int32) {
		rt := kmsg.OffsetDeleteRequestTopic{Topic: t.name}
		for _, p := range partitions {
			rt.Partitions = append(rt.Partitions, kmsg.OffsetDeleteRequestTopicPartition{Partition: p})
		}
		s.ask(label, &kmsg.OffsetDeleteRequest{Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{rt}})
	}
	remove("unknown group", s.name("g"), idle, 0, 9)
	remove("empty group id", "", idle, 0)
	a := s.member("a", "range").found()
	s.try(a.commit(consumed, s.offset(0, 1)))
	s.try(a.commit(idle, s.offset(0, 1), s.offset(1, 1)))
	remove("consumed topic", a.Group, consumed, 0, 9)
	remove("idle topic", a.Group, idle, 0, 2, 9)
	remove("unknown topic", a.Group, s.unknownTopic(), 0)
	remove("no partitions", a.Group, idle)
	s.ask("what is left", fetchAllOffsets(a.Group))
	s.try(leave(a))
	remove("once empty", a.Group, consumed, 0)
	worker := s.member("worker", "default")
	worker.ProtocolType = "connect"
	remove("not a consumer group", worker.found().Group, idle, 1)
	s.ask("what is left at last", fetchAllOffsets(a.Group))
}
