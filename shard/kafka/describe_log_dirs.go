package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/id"
)

// stored is where this broker keeps its replica of a partition. dir is empty if it has none.
type stored struct {
	TierReplica
	dir string
}

// describeLogDirs serves versions 1 to 5.
func describeLogDirs(c *call, req *kmsg.DescribeLogDirsRequest) {
	wanted := map[fetchKey]bool{}
	for _, t := range req.Topics {
		for _, number := range t.Partitions {
			wanted[fetchKey{topicRef{name: t.Topic}, number}] = true
		}
	}
	var partitions []*stored
	v, detail := c.newVisits(), tierAsked(req)
	for t := range c.shard.Meta().Topics() {
		for number := range int32(len(t.Partitions)) {
			if req.Topics != nil && !wanted[fetchKey{topicRef{name: t.Name}, number}] {
				continue
			}
			p := new(stored)
			partitions = append(partitions, p)
			replica := id.Partition{Topic: t.ID, Number: number}
			v.at(replica, func(owner *shard.Shard, finish func()) {
				if status, ok := owner.Status(replica); ok {
					*p = stored{describeTiered(t.Name, replica, &status, detail), status.Dir}
				}
				finish()
			})
		}
	}
	v.run(func() {
		resp := kmsg.NewPtrDescribeLogDirsResponse()
		c.shard.Block(func() {
			for _, dir := range c.shard.Config.LogDirs {
				resp.Dirs = append(resp.Dirs, describeDir(c.shard, dir, partitions))
			}
		}, func() {
			if detail == noTierReport {
				c.reply(resp)
			} else {
				c.replyWithTier(resp, partitions)
			}
		})
	})
}

func describeDir(s *shard.Shard, dir string, partitions []*stored) kmsg.DescribeLogDirsResponseDir {
	answer := kmsg.DescribeLogDirsResponseDir{Dir: dir}
	var err error
	if answer.UsableBytes, answer.TotalBytes, err = s.FS.Space(dir); err != nil {
		answer.ErrorCode = kerr.KafkaStorageError.Code
	}
	for _, p := range partitions {
		if p.dir != dir {
			continue
		}
		if n := len(answer.Topics); n == 0 || answer.Topics[n-1].Topic != p.Topic {
			answer.Topics = append(answer.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: p.Topic})
		}
		t := &answer.Topics[len(answer.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: p.Partition.Number, Size: p.LocalBytes})
	}
	return answer
}
