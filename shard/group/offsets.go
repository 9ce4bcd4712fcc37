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
	topicID     id.UUID // zero in the older record versions
	committedAt int64   // Unix milliseconds
	expiresAt   int64   // Unix milliseconds, or noTime to follow the broker's retention
}

// topicOffsets holds a group's offsets in one topic.
type topicOffsets struct {
	name  string
	slots map[int32]*slot
}

// slot is the place of one partition's offset. It exists while it has a durable commit or a write in flight, so that
// a deletion also covers the commits that are ahead of it in the log.
type slot struct {
	topic     *topicOffsets
	partition int32
	durable   bool // whether commit holds anything
	commit    commit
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
	if s.durable || s.writes > 0 {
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

// isTopic reports whether an offset committed under topicID is one in t, and not in a deleted topic of that name.
func isTopic(t *meta.Topic, topicID id.UUID) bool {
	return t != nil && (topicID == t.ID || topicID == id.UUID{})
}

func hasPartition(t *meta.Topic, partition int32) bool {
	return t != nil && partition >= 0 && int(partition) < len(t.Partitions)
}

// visible reports whether OffsetFetch shows the slot as an offset in t.
func (s *slot) visible(t *meta.Topic) bool {
	return s != nil && s.durable && isTopic(t, s.commit.topicID)
}

func (c commit) fetched(partition int32, code int16) kmsg.OffsetFetchResponseGroupTopicPartition {
	return kmsg.OffsetFetchResponseGroupTopicPartition{
		Partition: partition, Offset: int64(c.offset), LeaderEpoch: int32(c.leaderEpoch), Metadata: new(c.metadata), ErrorCode: code,
	}
}
