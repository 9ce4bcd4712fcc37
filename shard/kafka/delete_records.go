package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/id"
)

// deleteRecords serves versions 0 to 2.
func deleteRecords(c *call, req *kmsg.DeleteRecordsRequest) {
	resp, v := kmsg.NewPtrDeleteRecordsResponse(), c.newVisits()
	for _, t := range req.Topics {
		topic := c.shard.Meta().Topic(t.Topic)
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, p := range t.Partitions {
			answer := &answers[i]
			switch answer.Partition, answer.LowWatermark = p.Partition, int64(id.NoOffset); {
			case has(topic, p.Partition) && topic.Internal:
				answer.ErrorCode = kerr.InvalidTopicException.Code
			case has(topic, p.Partition) && topic.Config.Compact && !topic.Config.Delete:
				answer.ErrorCode = kerr.PolicyViolation.Code
			default:
				v.add(t.Topic, p.Partition, id.NoTerm, &answer.ErrorCode, func(leader shard.Partition, finish func()) {
					deleteBelow(leader, id.Offset(p.Offset), answer, finish)
				})
			}
		}
	}
	v.run(func() { c.reply(resp) })
}

func deleteBelow(leader shard.Partition, offset id.Offset, answer *kmsg.DeleteRecordsResponseTopicPartition, finish func()) {
	_, high := leader.Bounds()
	if offset == latest {
		offset = high
	}
	if offset < 0 || offset > high {
		answer.ErrorCode = kerr.OffsetOutOfRange.Code
		finish()
		return
	}
	leader.DeleteBelow(offset, func(code int16) {
		if answer.ErrorCode = code; code == 0 {
			start, _ := leader.Bounds()
			answer.LowWatermark = int64(start)
		}
		finish()
	})
}
