package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/id"
)

// The timestamps that ask for something other than a time.
const (
	latest                = -1
	earliest              = -2
	maxTimestamp          = -3
	earliestLocal         = -4
	latestTiered          = -5
	earliestPendingUpload = -6
)

// firstVersionOf is the version of ListOffsets that introduced each of them.
var firstVersionOf = map[int64]int16{latest: 1, earliest: 1, maxTimestamp: 7, earliestLocal: 8, latestTiered: 9, earliestPendingUpload: 11}

// listOffsets serves versions 1 to 11.
func listOffsets(c *call, req *kmsg.ListOffsetsRequest) {
	resp, v := kmsg.NewPtrListOffsetsResponse(), c.newVisits()
	asked := map[fetchKey]int{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked[fetchKey{topicRef{name: t.Topic}, p.Partition}]++
		}
	}
	for _, t := range req.Topics {
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, 0, len(t.Partitions))
		for _, p := range t.Partitions {
			key := fetchKey{topicRef{name: t.Topic}, p.Partition}
			times := asked[key]
			if delete(asked, key); times == 0 {
				continue // it has its answer
			}
			answers = answers[:len(answers)+1]
			answer := &answers[len(answers)-1]
			answer.Default()
			answer.Partition = p.Partition
			switch first, special := firstVersionOf[p.Timestamp]; {
			case times > 1:
				answer.ErrorCode = kerr.InvalidRequest.Code
			case p.Timestamp < 0 && (!special || req.Version < first):
				answer.ErrorCode = kerr.UnsupportedVersion.Code
			default:
				v.add(t.Topic, p.Partition, id.Term(p.CurrentLeaderEpoch), &answer.ErrorCode, func(leader shard.Partition, finish func()) {
					findOffset(leader, p.Timestamp, func(found shard.Found, code int16) {
						answer.Offset, answer.Timestamp, answer.LeaderEpoch, answer.ErrorCode = int64(found.Offset), found.Timestamp, int32(found.Epoch), code
						finish()
					})
				})
			}
		}
		if len(answers) > 0 {
			resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: answers})
		}
	}
	v.run(func() { c.reply(resp) })
}

func findOffset(leader shard.Partition, timestamp int64, done func(shard.Found, int16)) {
	switch start, high := leader.Bounds(); {
	case timestamp >= 0:
		leader.FindTime(timestamp, done)
	case timestamp == latest:
		done(shard.Found{Offset: high, Timestamp: -1, Epoch: leader.Epoch()}, 0)
	case timestamp == earliest || timestamp == earliestLocal:
		done(shard.Found{Offset: start, Timestamp: -1, Epoch: leader.EpochAt(start)}, 0)
	case timestamp == maxTimestamp && leader.MaxTimestamp() >= 0:
		leader.FindTime(leader.MaxTimestamp(), done)
	default:
		done(shard.Found{Offset: id.NoOffset, Timestamp: -1, Epoch: id.NoTerm}, 0)
	}
}
