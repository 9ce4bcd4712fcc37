package controller

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

// memberBytes is the size of one replica in a stored placement: its place in the record's members.
const memberBytes = 2

func topicKey(topicID id.UUID) string { return topicPrefix + topicID.String() }

// record returns what stores the topic with these overrides, and with these partitions after its own.
func (t *topic) record(overrides config.Values, added [][]id.Member) batch.Record {
	s := stored{Name: t.name, Configs: overrides}
	place := func(founders []id.Member) {
		s.Factor = len(founders)
		for _, m := range founders {
			s.Placement = binary.BigEndian.AppendUint16(s.Placement, uint16(s.member(m)))
		}
	}
	for i := range t.partitions {
		place(t.partitions[i].Founders)
	}
	for _, founders := range added {
		place(founders)
	}
	return record(topicKey(t.id), s)
}

// partitions decodes a placement from a partition on. Those with the same replicas share their slices.
func (s *stored) partitions(from int) ([]meta.Partition, error) {
	if s.Factor < 1 || s.Factor > len(s.Members) || len(s.Placement)%(s.Factor*memberBytes) != 0 {
		return nil, fmt.Errorf("topic %s has no placement of %d replicas", s.Name, s.Factor)
	}
	width := s.Factor * memberBytes
	count := len(s.Placement) / width
	if count < max(from, 1) || count > MaxPartitions {
		return nil, fmt.Errorf("topic %s cannot have %d partitions", s.Name, count)
	}
	partitions, seen := make([]meta.Partition, 0, count-from), map[string]*meta.Partition{}
	for raw := range slices.Chunk(s.Placement[from*width:], width) {
		p := seen[string(raw)]
		if p == nil {
			p = leaderless()
			for place := range slices.Chunk(raw, memberBytes) {
				i := int(binary.BigEndian.Uint16(place))
				if i >= len(s.Members) || slices.Contains(p.Replicas, s.Members[i].Node) {
					return nil, fmt.Errorf("topic %s has a replica that is repeated, or is none of its members", s.Name)
				}
				p.Replicas, p.Founders = append(p.Replicas, s.Members[i].Node), append(p.Founders, s.Members[i])
			}
			p.Replicas, p.Founders = slices.Clip(p.Replicas), slices.Clip(p.Founders)
			seen[string(raw)] = p
		}
		partitions = append(partitions, *p)
	}
	return partitions, nil
}

func (c *Controller) putTopic(topicID id.UUID, s stored) error {
	if err := errors.Join(meta.ValidTopicName(s.Name), checkStored(config.TopicKeys, s.Configs)); err != nil {
		return err
	}
	t := c.byID[topicID]
	switch {
	case t != c.byName[s.Name]:
		return fmt.Errorf("the name %s and the id belong to different topics", s.Name)
	case t == nil:
		t = &topic{id: topicID, name: s.Name}
	case s.Factor != t.factor():
		return fmt.Errorf("topic %s cannot change from %d replicas to %d", s.Name, t.factor(), s.Factor)
	}
	added, err := s.partitions(len(t.partitions))
	if err != nil {
		return err
	}
	if len(t.partitions) == 0 {
		c.byID[topicID], c.byName[t.name] = t, t
		c.lookalikes[flatten(t.name)] = append(c.lookalikes[flatten(t.name)], t.name)
	}
	c.extend(t, added)
	t.overrides = s.Configs
	c.stale.topics[topicID] |= rewritten
	return nil
}

// extend adds partitions to a topic, with what was heard of them early.
func (c *Controller) extend(t *topic, added []meta.Partition) {
	from, waiting := len(t.partitions), c.early[t.id]
	for i := range added {
		if heard := waiting[int32(from+i)]; heard != nil {
			heard.Replicas, heard.Founders = added[i].Replicas, added[i].Founders
			added[i] = *heard
			delete(waiting, int32(from+i))
		}
	}
	if len(waiting) == 0 {
		delete(c.early, t.id)
	}
	t.partitions = append(slices.Clip(t.partitions), added...)
	if c.loads != nil {
		c.weigh(c.loads, t, from, 1)
	}
}

// dropTopic applies a deletion's marker, or the tombstone that follows it.
func (c *Controller) dropTopic(topicID id.UUID, s stored) {
	if c.stale.deleted = true; s.Deleted {
		c.deleted[topicID] = s.Dropped
	} else {
		delete(c.deleted, topicID)
	}
	delete(c.early, topicID)
	t := c.byID[topicID]
	if t == nil {
		return
	}
	delete(c.byID, topicID)
	delete(c.byName, t.name)
	flat := flatten(t.name)
	c.lookalikes[flat] = slices.DeleteFunc(c.lookalikes[flat], func(name string) bool { return name == t.name })
	if len(c.lookalikes[flat]) == 0 {
		delete(c.lookalikes, flat)
	}
	if c.loads != nil {
		c.weigh(c.loads, t, 0, -1)
	}
	c.stale.topics[topicID] |= rewritten
}
