package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/id"
)

// offsetForLeaderEpoch serves versions 2 to 4.
func offsetForLeaderEpoch(c *call, req *kmsg.OffsetForLeaderEpochRequest) {
	resp, v := kmsg.NewPtrOffsetForLeaderEpochResponse(), c.newVisits()
	for _, t := range req.Topics {
		answers := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, p := range t.Partitions {
			answer := &answers[i]
			answer.Partition, answer.LeaderEpoch, answer.EndOffset = p.Partition, int32(id.NoTerm), int64(id.NoOffset)
			v.add(t.Topic, p.Partition, id.Term(p.CurrentLeaderEpoch), &answer.ErrorCode, func(leader shard.Partition, finish func()) {
				epoch, end := leader.EndOfEpoch(id.Term(p.LeaderEpoch))
				answer.LeaderEpoch, answer.EndOffset = int32(epoch), int64(end)
				finish()
			})
		}
	}
	v.run(func() { c.reply(resp) })
}
