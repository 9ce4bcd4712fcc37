package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/id"
)

// stored is where this broker keeps its replica of a partition. dir is empty if it has none.
type stored struct {
	topic  string
	number int32
	dir    string
	bytes  int64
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
	v := c.newVisits()
	for t := range c.shard.Meta().Topics() {
		for number := range int32(len(t.Partitions)) {
			if req.Topics != nil && !wanted[fetchKey{topicRef{name: t.Name}, number}] {
				continue
			}
			p := &stored{topic: t.Name, number: number}
			partitions = append(partitions, p)
			replica := id.Partition{Topic: t.ID, Number: number}
			v.at(replica, func(owner *shard.Shard, finish func()) {
				if status, ok := owner.Status(replica); ok {
					p.dir, p.bytes = status.Dir, status.Bytes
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
		}, func() { c.reply(resp) })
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
		if n := len(answer.Topics); n == 0 || answer.Topics[n-1].Topic != p.topic {
			answer.Topics = append(answer.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: p.topic})
		}
		t := &answer.Topics[len(answer.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: p.number, Size: p.bytes})
	}
	return answer
}
