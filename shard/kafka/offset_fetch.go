package kafka

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/group"
)

// offsetFetch serves versions 1 to 10. Those before 8 ask about one group, in a shape of their own.
func offsetFetch(c *call, req *kmsg.OffsetFetchRequest) {
	groups := req.Groups
	if req.Version < 8 {
		groups = []kmsg.OffsetFetchRequestGroup{onlyGroup(req)}
	}
	groups = withoutRepeats(groups)
	resp := &kmsg.OffsetFetchResponse{Groups: make([]kmsg.OffsetFetchResponseGroup, len(groups))}
	all := shard.NewJoin(func() {
		if req.Version < 8 {
			flattenOffsets(req, resp)
		}
		c.reply(resp)
	})
	for i, asked := range groups {
		finished := all.Add()
		c.coordinate(asked.Group, func(g *group.Coordinator, _ time.Time, finish func()) {
			resp.Groups[i] = g.OffsetFetch(req.Version, asked)
			finish()
		}, func(code int16) {
			if code != 0 {
				resp.Groups[i] = kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: code}
			}
			finished()
		})
	}
	all.Done()
}

// withoutRepeats leaves one question about each partition of a group, and one about all of them.
func withoutRepeats(groups []kmsg.OffsetFetchRequestGroup) []kmsg.OffsetFetchRequestGroup {
	type groupTopic struct {
		group string
		topic topicRef
	}
	whole, partitions := seen[string]{}, map[groupTopic]seen[int32]{}
	return slices.DeleteFunc(groups, func(g kmsg.OffsetFetchRequestGroup) bool {
		for i, t := range g.Topics {
			key := groupTopic{g.Group, topicRef{t.Topic, t.TopicID}}
			if partitions[key] == nil {
				partitions[key] = seen[int32]{}
			}
			g.Topics[i].Partitions = slices.DeleteFunc(t.Partitions, partitions[key].again)
		}
		return g.Topics == nil && whole.again(g.Group)
	})
}

func onlyGroup(req *kmsg.OffsetFetchRequest) kmsg.OffsetFetchRequestGroup {
	g := kmsg.NewOffsetFetchRequestGroup()
	if g.Group = req.Group; req.Topics != nil {
		g.Topics = []kmsg.OffsetFetchRequestGroupTopic{} // nil would ask for all
	}
	for _, t := range req.Topics {
		g.Topics = append(g.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: slices.Clone(t.Partitions)})
	}
	return g
}

func flattenOffsets(req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) {
	resp.ErrorCode = resp.Groups[0].ErrorCode
	for _, t := range resp.Groups[0].Topics {
		answer := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, answer)
	}
	if resp.ErrorCode == 0 || req.Version >= 2 {
		return
	}
	// Version 1 has a place for an error only in each partition.
	for _, t := range req.Topics {
		answer := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, number := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetFetchResponseTopicPartition{Partition: number, Offset: -1, Metadata: new(""), ErrorCode: resp.ErrorCode})
		}
		resp.Topics = append(resp.Topics, answer)
	}
}
