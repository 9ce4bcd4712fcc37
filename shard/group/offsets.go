package group

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// commit is one committed offset.
type commit struct {
	offset      id.Offset
	leaderEpoch id.Term
	metadata    string
	topicID     id.UUID
	committedAt int64 // Unix milliseconds
	expiresAt   int64 // Unix milliseconds, or noTime to follow the broker's retention
}

// topicOffsets holds a group's offsets in one topic.
type topicOffsets struct {
	name  string
	slots map[int32]*slot
}

// slot is the place of one partition's offset. It exists while the log has a commit for it or may get one, so that a
// deletion also covers the commits that are ahead of it in the log.
type slot struct {
	topic     *topicOffsets
	partition int32
	durable   bool // whether commit holds anything
	commit    commit
	doubtful  bool    // a commit failed, yet may be in the log
	writes    int     // commits and tombstones in flight
	newestID  id.UUID // the topic id in the last commit written, durable or not
}

func (g *group) findSlot(topic string, partition int32) *slot {
	if t := g.offsets[topic]; t != nil {
		return t.slots[partition]
	}
	return nil
}

func (g *group) findOrCreateSlot(topic string, partition int32) *slot {
	t := g.offsets[topic]
	if t == nil {
		t = &topicOffsets{name: topic, slots: map[int32]*slot{}}
		g.offsets[topic] = t
	}
	s := t.slots[partition]
	if s == nil {
		s = &slot{topic: t, partition: partition}
		t.slots[partition] = s
	}
	return s
}

// release removes a slot that holds nothing and awaits nothing.
func (g *group) release(s *slot) {
	if s.durable || s.doubtful || s.writes > 0 {
		return
	}
	delete(s.topic.slots, s.partition)
	if len(s.topic.slots) == 0 {
		delete(g.offsets, s.topic.name)
	}
}

// slots returns the slots that match, by topic and partition.
func (g *group) slots(match func(*slot) bool) []*slot {
	var found []*slot
	for _, name := range slices.Sorted(maps.Keys(g.offsets)) {
		t := g.offsets[name]
		for _, partition := range slices.Sorted(maps.Keys(t.slots)) {
			if s := t.slots[partition]; match(s) {
				found = append(found, s)
			}
		}
	}
	return found
}

func hasPartition(t *meta.Topic, partition int32) bool {
	return t != nil && partition >= 0 && int(partition) < len(t.Partitions)
}

// visible reports whether OffsetFetch shows the slot. An offset in a topic that the snapshot has yet to hear of is
// shown, or its consumer would start over. One in an earlier topic of the same name is not.
func (c *Coordinator) visible(s *slot) bool {
	if s == nil || !s.durable || c.topics.Gone(s.commit.topicID) {
		return false
	}
	t := c.topics.Topic(s.topic.name)
	return t == nil || meta.Serial(t.ID) <= meta.Serial(s.commit.topicID)
}

func (c commit) fetched(partition int32, code int16) kmsg.OffsetFetchResponseGroupTopicPartition {
	return kmsg.OffsetFetchResponseGroupTopicPartition{
		Partition: partition, Offset: int64(c.offset), LeaderEpoch: int32(c.leaderEpoch), Metadata: new(c.metadata), ErrorCode: code,
	}
}
