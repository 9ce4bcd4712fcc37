package main

import (
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

const groupName = "readers"

func initProducerID() kmsg.Request {
	return &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1}
}

func findCoordinator() kmsg.Request {
	return &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: groupName}
}

func offsetFetch() kmsg.Request { return &kmsg.OffsetFetchRequest{Version: 7, Group: groupName} }

func listOffsets(p *partition, timestamp int64) kmsg.Request {
	return &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: p.topic.name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: p.number, CurrentLeaderEpoch: -1, Timestamp: timestamp}},
	}}}
}

func committedOffset(resp *kmsg.OffsetFetchResponse, p *partition) int64 {
	for _, t := range resp.Topics {
		for _, answer := range t.Partitions {
			if t.Topic == p.topic.name && answer.Partition == p.number {
				return answer.Offset
			}
		}
	}
	return int64(id.NoOffset)
}

func (w *world) creation(t *topic) *kmsg.CreateTopicsRequest {
	want := kmsg.CreateTopicsRequestTopic{Topic: t.name, NumPartitions: int32(t.width.asked), ReplicationFactor: int16(t.replicas)}
	set := func(key, value string) {
		want.Configs = append(want.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	set("internal.segment.bytes", fmt.Sprint(t.segmentBytes))
	set("segment.ms", pick(w.rand, "2000", "20000", "1000000"))
	set("min.insync.replicas", fmt.Sprint(t.minInSync))
	set(alteredKey, fmt.Sprint(firstSetting))
	switch t.policy {
	case sized:
		set("retention.bytes", fmt.Sprint(w.retainedBytes))
	case aged:
		set("retention.ms", fmt.Sprint(retainedTime.Milliseconds()))
	case compacted:
		set("cleanup.policy", "compact")
	}
	return &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: math.MaxInt32, Topics: []kmsg.CreateTopicsRequestTopic{want}}
}

// trimming returns a request to delete the records below an offset, which counts as asked for.
func (p *partition) trimming(below int64) kmsg.Request {
	p.start.asked = max(p.start.asked, below)
	return &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: math.MaxInt32, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: p.topic.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.number, Offset: below}},
	}}}
}

// nextCommit returns a request to commit the next offset, which counts as asked for.
func (p *partition) nextCommit() kmsg.Request {
	p.commit.asked++
	return &kmsg.OffsetCommitRequest{Version: 8, Group: groupName, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: p.topic.name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: p.number, Offset: p.commit.asked, LeaderEpoch: -1}},
	}}}
}
