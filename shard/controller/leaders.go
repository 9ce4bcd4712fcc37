package controller

import (
	"slices"

	"millrace/shard/id"
	"millrace/shard/meta"
)

func leaderless() *meta.Partition { return &meta.Partition{Leader: id.NoNode, Epoch: id.NoTerm} }

// placed returns a partition's topic, or nil if no record has placed the partition.
func (c *Controller) placed(p id.Partition) *topic {
	if t := c.byID[p.Topic]; t != nil && p.Number >= 0 && int(p.Number) < len(t.partitions) {
		return t
	}
	return nil
}

// edit returns a partition's entry for the caller to change. The slices in it may be replaced, but not written to.
func (c *Controller) edit(p id.Partition) *meta.Partition {
	if p == meta.ControlPartition {
		return &c.control
	}
	if t := c.placed(p); t != nil {
		if t.shared {
			t.partitions, t.shared = slices.Clone(t.partitions), false
		}
		c.stale.topics[t.id] |= announced
		return &t.partitions[p.Number]
	}
	if c.early[p.Topic] == nil {
		c.early[p.Topic] = map[int32]*meta.Partition{}
	}
	waiting := c.early[p.Topic]
	if waiting[p.Number] == nil {
		waiting[p.Number] = leaderless()
	}
	return waiting[p.Number]
}

// Announce notes a partition's leader and ISR, unless a later epoch is known. A leader of NoNode has resigned. The
// partition need not be known yet, and isr is not kept.
func (c *Controller) Announce(p id.Partition, leader id.Node, epoch id.Term, isr []id.Node) {
	if t := c.placed(p); t != nil {
		// Leaders repeat themselves on every new link, and that must not cost a copy of the topic.
		if known := &t.partitions[p.Number]; epoch < known.Epoch || epoch == known.Epoch && leader == known.Leader && slices.Equal(isr, known.ISR) {
			return
		}
	} else if p != meta.ControlPartition && c.published.Gone(p.Topic) {
		return
	}
	if known := c.edit(p); epoch >= known.Epoch {
		known.Leader, known.Epoch, known.ISR = leader, epoch, known.Replicas
		if !slices.Equal(isr, known.Replicas) {
			known.ISR = slices.Clone(isr)
		}
	}
}

// Depose takes the lead from a node, and its place in the ISR, in those of its partitions that lost picks. Epochs stay.
func (c *Controller) Depose(node id.Node, lost func(id.Partition) bool) {
	consider := func(p id.Partition, leader id.Node) {
		if leader == node && lost(p) {
			known := c.edit(p)
			known.Leader = id.NoNode
			known.ISR = slices.DeleteFunc(slices.Clone(known.ISR), func(n id.Node) bool { return n == node })
		}
	}
	consider(meta.ControlPartition, c.control.Leader)
	for _, t := range c.byID {
		for number := range t.partitions {
			consider(id.Partition{Topic: t.id, Number: int32(number)}, t.partitions[number].Leader)
		}
	}
	for topicID, waiting := range c.early {
		for number, known := range waiting {
			consider(id.Partition{Topic: topicID, Number: number}, known.Leader)
		}
	}
}
