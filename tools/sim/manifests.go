package main

import (
	"fmt"
	"slices"
	"strings"

	"millrace/shard"
	"millrace/shard/id"
	"millrace/tiered"
)

// manifest is the latest that any replica of a partition has been seen to commit.
type manifest struct {
	group            *group
	era              int32
	commit           id.Index
	start, end, high id.Offset // end is id.NoOffset if there is no object
	objects          []tiered.Object
}

// covered is the offset below which no disk need have anything.
func (m *manifest) covered() id.Offset { return max(m.start, m.end) }

// watchTier follows a replica's manifest, and checks what it has evicted, after every step.
func (c *cluster) watchTier(s *shard.Shard, p id.Partition, g *group, status *shard.Status) {
	if !c.tier || g.deleted || status.Refilling {
		return
	}
	m := c.bucket.manifests[p]
	if m == nil {
		m = &manifest{group: g, end: id.NoOffset}
		c.bucket.manifests[p] = m
	}
	// After a forced recovery the manifest is out of date until the leader has adopted the bucket, and only then does it serve.
	if era := status.LastTerm.Era(); era > m.era {
		if _, code := s.Leader(p, id.NoTerm); code != 0 {
			return
		}
		if len(m.objects) > 0 {
			require(max(status.Start, status.Tiered) >= m.end, errLost, "%s was uploaded up to offset %d, and is recovered up to %d", g.name, m.end, status.Tiered)
			c.counts[adoptions]++
		}
		if known, n := c.followed[p], len(status.Objects); known != nil && n > 0 && status.Objects[n-1].Data == 0 && status.Objects[n-1].Base >= m.end {
			known.void.from, known.void.to = status.Objects[n-1].Base, status.Objects[n-1].Next
		}
		m.era, m.commit = era, -1
	} else if era < m.era {
		return
	}
	if status.Commit > m.commit {
		c.advance(m, status)
	}
	if status.OnDisk > m.covered() {
		require(false, errLost, "node %d has evicted %s up to offset %d, and the bucket has it only up to %d", s.Self.Node, g.name, status.OnDisk, m.covered())
	}
}

// advance takes a later manifest, whose objects must be in the store and leave no offset out.
func (c *cluster) advance(m *manifest, status *shard.Status) {
	b, old := c.bucket, m.objects
	m.commit, m.start, m.end, m.high, m.objects = status.Commit, status.Start, status.Tiered, status.High, status.Objects
	if slices.Equal(old, m.objects) {
		return
	}
	c.note("%s has the objects %v", m.group.name, m.objects)
	next := m.start
	for i, o := range m.objects {
		require(b.has(o.Key, o.Size), errLost, "%s has committed %s, which is not in the store", m.group.name, o.Key)
		require(o.Base == next || i == 0 && o.Base < next, errLost, "%s has no object for offset %d: %+v", m.group.name, next, m.objects)
		if next = o.Next; b.named[o.Key] == nil {
			c.counts[originOf(o)]++
		}
	}
	for _, o := range old {
		if delete(b.named, o.Key); o.Next <= m.start {
			c.counts[objectsExpired]++
		}
	}
	for _, o := range m.objects {
		b.named[o.Key] = m
	}
}

func originOf(o tiered.Object) event {
	switch {
	case o.CleanedAt != 0:
		return objectsCompacted
	case o.Merges > 0:
		return objectsMerged
	}
	return objectsUploaded
}

func (c *cluster) checkDeletion(by *process, key string) {
	if m := c.bucket.named[key]; m != nil {
		require(m.group.deleted, errLost, "%s deletes an object that the committed manifest of %s names: %s", by.name, m.group.name, key)
		c.counts[objectsPurged]++
	} else if strings.HasSuffix(key, ".data") && c.bucket.has(key, 0) {
		c.counts[objectsDeleted]++
	}
}

// remote reports whether a node knows a partition to be tiered.
func (h *host) remote(p id.Partition) bool {
	t := h.snapshot().TopicByID(p.Topic)
	return t != nil && t.Config.Remote
}

// unuploaded says what of a group at rest is not yet in the bucket. Its replicas must have one manifest.
func (c *cluster) unuploaded(p placed) string {
	if !c.tier || !c.hosts[0].remote(p.id) {
		return ""
	}
	m := c.bucket.manifests[p.id]
	if m.era != m.group.term.Era() || m.covered() < m.high {
		return fmt.Sprintf("is uploaded up to offset %d of %d, in era %d", m.covered(), m.high, m.era)
	}
	for _, node := range p.nodes {
		s, _ := c.host(node).owner(p.id).Status(p.id)
		require(slices.Equal(s.Objects, m.objects), errLost, "%s has the objects %+v, and on node %d %+v", p.name, m.objects, node, s.Objects)
	}
	return ""
}
