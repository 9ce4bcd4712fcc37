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
		topic := c.shard.Meta().Topic(t.Topic)
		uploads := topic != nil && topic.Config.Remote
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
					findOffset(leader, p.Timestamp, uploads, func(found shard.Found, code int16) {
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

func findOffset(leader shard.Partition, timestamp int64, uploads bool, done func(shard.Found, int16)) {
	at := func(offset id.Offset) {
		done(shard.Found{Offset: offset, Timestamp: -1, Epoch: leader.EpochAt(offset)}, 0)
	}
	start, high := leader.Bounds()
	local, uploaded := leader.Tiered()
	switch {
	case timestamp >= 0:
		leader.FindTime(timestamp, done)
	case timestamp == latest:
		done(shard.Found{Offset: high, Timestamp: -1, Epoch: leader.Epoch()}, 0)
	case timestamp == earliest:
		at(start)
	case timestamp == earliestLocal:
		at(max(local, start))
	case timestamp == latestTiered && uploaded > start:
		at(uploaded - 1)
	case timestamp == earliestPendingUpload && (uploads || uploaded != id.NoOffset):
		at(max(uploaded, start))
	case timestamp == maxTimestamp && leader.MaxTimestamp() >= 0:
		leader.FindTime(leader.MaxTimestamp(), done)
	default:
		done(shard.Found{Offset: id.NoOffset, Timestamp: -1, Epoch: id.NoTerm}, 0)
	}
}
