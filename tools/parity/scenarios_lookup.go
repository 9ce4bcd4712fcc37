package main

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The special timestamps of ListOffsets count down from latest. The last here is the first that means nothing.
const (
	latest      = -1
	earliest    = -2
	lastSpecial = -7
)

var lookupScenarios = []scenario{
	{name: "lookup/special", apis: of(kmsg.ListOffsets), run: specialTimestamps},
	{name: "lookup/times", apis: of(kmsg.ListOffsets), run: lookUpTimes},
	{name: "lookup/errors", apis: of(kmsg.ListOffsets), run: lookupErrors},
	{name: "lookup/repeats", run: lookUpTwice},
	{name: "lookup/epochs", apis: of(kmsg.OffsetForLeaderEpoch), run: lookUpEpochs},
}

func listOffsets(name string, timestamp int64, partitions ...int32) *kmsg.ListOffsetsRequest {
	rt := kmsg.ListOffsetsRequestTopic{Topic: name}
	for _, p := range partitions {
		rt.Partitions = append(rt.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1, Timestamp: timestamp, MaxNumOffsets: 1})
	}
	return &kmsg.ListOffsetsRequest{ReplicaID: -1, TimeoutMillis: requestTimeout, Topics: []kmsg.ListOffsetsRequestTopic{rt}}
}

// timedTopic has an empty partition 1. In partition 0 the times rise and fall, and in 2 the log starts inside a batch.
func (s *session) timedTopic() topic {
	t := s.createTopic("t", 3)
	for _, partition := range []int32{0, 2} {
		s.fill(t, partition, s.batch(3, later(100)), s.batch(3, later(300), compressed(gzip)), s.batch(2, later(200)))
	}
	s.try(deleteRecords(t, 2, 4))
	return t
}

func specialTimestamps(s *session) {
	t := s.timedTopic()
	for timestamp := int64(latest); timestamp >= lastSpecial; timestamp-- {
		s.ask(fmt.Sprint("timestamp ", timestamp), listOffsets(t.name, timestamp, 2, 0, 1))
	}
	committed := listOffsets(t.name, latest, 0, 1)
	committed.IsolationLevel = 1
	s.ask("read committed", committed)
}

func lookUpTimes(s *session) {
	t := s.timedTopic()
	s.ask("time zero", listOffsets(t.name, 0, 0, 1, 2))
	for _, millis := range []int64{100, 105, 120, 121, 205, 315, 320, 321} {
		s.ask(fmt.Sprint("at ", millis), listOffsets(t.name, s.timestamp(millis), 0, 1, 2))
	}
}

func lookupErrors(s *session) {
	t := s.createTopic("t", 2)
	s.ask("unknown topic", listOffsets(s.name("unknown"), latest, 0))
	s.ask("unknown partitions", listOffsets(t.name, earliest, 0, 9, -1))
	s.ask("a partition twice", listOffsets(t.name, latest, 0, 1, 0))
	s.ask("no partitions", listOffsets(t.name, latest))
	req := listOffsets(t.name, latest, 0, 1)
	req.Topics[0].Partitions[0].CurrentLeaderEpoch, req.Topics[0].Partitions[1].CurrentLeaderEpoch = s.broker.epoch, s.broker.epoch+1
	s.ask("current and future epoch", req)
}

func lookUpTwice(s *session) {
	t, group := s.createTopic("t", 1), s.name("g")
	s.ask("a group twice", &kmsg.DescribeGroupsRequest{Groups: []string{group, group}})
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group, asked.Topics = group, []kmsg.OffsetFetchRequestGroupTopic{{Topic: t.name, TopicID: t.id, Partitions: []int32{0, 0}}}
	s.ask("a partition twice", &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{asked}})
}

func lookUpEpochs(s *session) {
	t, epoch := s.createTopic("t", 2), s.broker.epoch
	s.fill(t, 0, s.batch(3))
	end := func(label, name string, current, asked int32) {
		rt := kmsg.OffsetForLeaderEpochRequestTopic{Topic: name}
		for _, p := range []int32{1, 0, 9} {
			rt.Partitions = append(rt.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: p, CurrentLeaderEpoch: current, LeaderEpoch: asked})
		}
		s.ask(label, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{rt}})
	}
	end("current epoch", t.name, epoch, epoch)
	end("without fencing", t.name, -1, epoch)
	end("future epoch", t.name, epoch, epoch+1)
	end("no epoch", t.name, epoch, -1)
	end("caller is ahead", t.name, epoch+1, epoch)
	end("unknown topic", s.name("unknown"), -1, epoch)
}
