package group

import (
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

// The kinds of Kafka's records for the consumer protocol. Every value has version 0, in the flexible encoding.
const (
	epochKey       = 3 // ConsumerGroupMetadata
	profileKey     = 5 // ConsumerGroupMemberMetadata
	targetEpochKey = 6 // ConsumerGroupTargetAssignmentMetadata
	targetKey      = 7 // ConsumerGroupTargetAssignmentMember
	progressKey    = 8 // ConsumerGroupCurrentMemberAssignment
)

const (
	noTags = 0
	// epochsTag is the tagged field of a topic's partitions that has the epochs at which the member got them.
	epochsTag = 0
)

func (g *consumerGroup) groupKey(kind int16) string {
	return string(kbin.AppendString(kbin.AppendInt16(nil, kind), g.id))
}

func (g *consumerGroup) memberKey(kind int16, memberID string) string {
	return g.groupKey(kind) + string(kbin.AppendString(nil, memberID))
}

func newValue() []byte { return kbin.AppendInt16(nil, 0) }

func (g *consumerGroup) noteEpoch(kind int16, epoch int32) {
	g.unsaved[g.groupKey(kind)] = append(kbin.AppendInt32(newValue(), epoch), noTags)
}

func (g *consumerGroup) noteGone(memberID string) {
	for _, kind := range []int16{profileKey, targetKey, progressKey} {
		g.unsaved[g.memberKey(kind, memberID)] = nil
	}
}

func (g *consumerGroup) noteTarget(m *consumer) {
	g.unsaved[g.memberKey(targetKey, m.id)] = append(appendPartitions(newValue(), m.target, nil), noTags)
}

func (g *consumerGroup) noteProgress(m *consumer) {
	b := append(kbin.AppendInt32(kbin.AppendInt32(newValue(), m.epoch), m.formerEpoch), byte(m.progress))
	b = appendPartitions(b, m.assigned.sorted(), m.assigned)
	g.unsaved[g.memberKey(progressKey, m.id)] = append(appendPartitions(b, m.revoking.sorted(), m.revoking), noTags)
}

func (p profile) encode() []byte {
	b := kbin.AppendCompactNullableString(kbin.AppendCompactNullableString(newValue(), p.instanceID), p.rackID)
	b = kbin.AppendCompactString(kbin.AppendCompactString(b, p.clientID), p.clientHost)
	b = kbin.AppendCompactArrayLen(b, len(p.topics))
	for _, name := range p.topics {
		b = kbin.AppendCompactString(b, name)
	}
	b = kbin.AppendInt32(kbin.AppendCompactString(b, p.regex), p.rebalanceTimeoutMillis)
	return append(kbin.AppendCompactNullableString(b, p.assignor), noTags)
}

func readProfile(r *kbin.Reader) (p profile) {
	p.instanceID, p.rackID = r.CompactNullableString(), r.CompactNullableString()
	p.clientID, p.clientHost = r.CompactString(), r.CompactString()
	for range r.CompactArrayLen() {
		p.topics = append(p.topics, r.CompactString())
	}
	p.regex, p.rebalanceTimeoutMillis, p.assignor = orEmpty(r.CompactNullableString()), r.Int32(), r.CompactNullableString()
	return p
}

func appendInt32s(b []byte, values []int32) []byte {
	b = kbin.AppendCompactArrayLen(b, len(values))
	for _, v := range values {
		b = kbin.AppendInt32(b, v)
	}
	return b
}

// appendPartitions lists partitions by topic, with their epochs unless that is nil.
func appendPartitions(dst []byte, sorted []id.Partition, epochs holding) []byte {
	var b []byte
	topics := 0
	eachTopic(sorted, func(topic id.UUID, numbers []int32) {
		topics++
		b = appendInt32s(kbin.AppendUuid(b, topic), numbers)
		var tags kmsg.Tags
		if epochs != nil {
			since := make([]int32, len(numbers))
			for i, number := range numbers {
				since[i] = epochs[id.Partition{Topic: topic, Number: number}]
			}
			tags.Set(epochsTag, appendInt32s(nil, since))
		}
		b = tags.AppendEach(kbin.AppendUvarint(b, uint32(tags.Len())))
	})
	return append(kbin.AppendCompactArrayLen(dst, topics), b...)
}

func readPartitions(r *kbin.Reader) holding {
	h := holding{}
	for range r.CompactArrayLen() {
		topic := r.Uuid()
		var numbers []int32
		for range r.CompactArrayLen() {
			numbers = append(numbers, r.Int32())
		}
		var epochs kbin.Reader
		for tags := r.Uvarint(); tags > 0 && r.Ok(); tags-- {
			if tag, field := r.Uvarint(), r.Span(int(r.Uvarint())); tag == epochsTag {
				epochs.Src = field
			}
		}
		epochs.CompactArrayLen()
		for _, number := range numbers {
			h[id.Partition{Topic: topic, Number: number}] = epochs.Int32()
		}
	}
	return h
}

// loadConsumers takes a group's records in any order, since compaction leaves them so.
func (c *Coordinator) loadConsumers(rawKey, rawValue []byte) error {
	key, r := kbin.Reader{Src: rawKey}, &kbin.Reader{Src: rawValue}
	kind, groupID, memberID := key.Int16(), key.String(), ""
	if slices.Contains([]int16{profileKey, targetKey, progressKey}, kind) {
		memberID = key.String()
	}
	if err := key.Complete(); err != nil {
		return err
	}
	g := c.findConsumers(groupID)
	if rawValue == nil {
		if g != nil {
			g.loadTombstone(kind, memberID)
		}
		return nil
	}
	if g == nil {
		g = c.findOrCreate(groupID).adopt()
	}
	r.Int16()
	switch kind {
	case epochKey:
		g.epoch = r.Int32()
	case targetEpochKey:
		g.targetEpoch = r.Int32()
	case targetKey:
		g.findOrEnrol(memberID).target = readPartitions(r).sorted()
	case progressKey:
		g.loadProgress(g.findOrEnrol(memberID), r)
	case profileKey:
		p := readProfile(r)
		if _, err := regexp.Compile(p.regex); err != nil {
			return err
		}
		g.setProfile(g.findOrEnrol(memberID), p)
	}
	return r.Complete()
}

func (g *consumerGroup) loadProgress(m *consumer, r *kbin.Reader) {
	m.epoch, m.formerEpoch, m.progress = r.Int32(), r.Int32(), progress(r.Int8())
	for _, h := range []*holding{&m.assigned, &m.revoking} {
		g.free(*h)
		*h = readPartitions(r)
		for p := range *h {
			g.holders[p]++
		}
	}
}

// loadTombstone removes a member at the first of its tombstones, which are written together.
func (g *consumerGroup) loadTombstone(kind int16, memberID string) {
	if m := g.consumers[memberID]; m != nil {
		g.forget(m)
	}
	if kind == epochKey {
		if g.reset(); len(g.offsets) == 0 {
			delete(g.c.groups, g.id)
		}
	}
}
