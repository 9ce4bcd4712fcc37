package controller

import (
	"maps"
	"slices"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/meta"
)

// change is how a topic differs from the published one.
type change uint8

const (
	announced change = 1 << iota // leaders, epochs or ISRs
	rewritten                    // its record, or the defaults under it
	rebuilt                      // something that puts it in Changed, whatever a comparison says
)

// staleness is what differs from the published snapshot.
type staleness struct {
	topics                   map[id.UUID]change // live or gone
	nodes, deleted, defaults bool
}

func allStale() staleness {
	return staleness{topics: map[id.UUID]change{}, nodes: true, deleted: true, defaults: true}
}

// Snapshot returns the state as it is now. Its Changed is relative to the snapshot that was returned before. It costs
// a copy of the partitions of each topic that changed.
func (c *Controller) Snapshot() *meta.Snapshot {
	before := c.published
	settings := resolver{defaults: before.Defaults}
	if c.stale.defaults {
		settings.defaults = c.layers(nil)
		if !sameDefaults(before.Defaults, settings.defaults) {
			for topicID := range c.byID {
				c.stale.topics[topicID] |= rewritten
			}
		}
	}
	next := c.nextTopics(&settings)
	next.ClusterID, next.Controller, next.Current = c.cluster, c.control.Leader, c.current
	next.NextSerial, next.Defaults = c.nextSerial, settings.defaults
	if c.stale.nodes {
		next.Nodes = c.sortedNodes()
	}
	if c.stale.deleted {
		next.Deleted = slices.DeleteFunc(sortedIDs(c.deleted), func(topicID id.UUID) bool {
			return slices.Contains(c.deleted[topicID], c.cfg.NodeID)
		})
	}
	if next.GoneCount() != before.GoneCount() {
		maps.DeleteFunc(c.early, func(topicID id.UUID, _ map[int32]*meta.Partition) bool { return next.Gone(topicID) })
	}
	// A new map, because walking an emptied one costs as much as it ever held.
	c.published, c.stale = next, staleness{topics: map[id.UUID]change{}}
	return next
}

func sameDefaults(a, b config.Layers) bool {
	return maps.Equal(a.Node, b.Node) && maps.Equal(a.Cluster, b.Cluster) && maps.Equal(a.Implied, b.Implied)
}

func (c *Controller) nextTopics(settings *resolver) *meta.Snapshot {
	var put, changed []*meta.Topic
	var gone []id.UUID
	for _, topicID := range sortedIDs(c.stale.topics) {
		t, how := c.byID[topicID], c.stale.topics[topicID]
		if t == nil {
			gone = append(gone, topicID)
			continue
		}
		old := c.published.TopicByID(topicID)
		view := &meta.Topic{Name: t.name, ID: t.id, Internal: t.name == meta.OffsetsTopic, Overrides: t.overrides, Partitions: t.partitions}
		if how == announced {
			view.Config = old.Config
		} else {
			view.Config = settings.resolve(view)
		}
		switch {
		case old == nil || how&rebuilt != 0 || *old.Config != *view.Config ||
			len(old.Partitions) != len(view.Partitions) || !maps.Equal(old.Overrides, view.Overrides):
			changed = append(changed, view)
		case how&announced == 0:
			continue
		}
		put, t.shared = append(put, view), true
	}
	next := c.published.Next(put, gone)
	next.Changed = changed
	return next
}

// resolver works out topics' settings. Most topics have no overrides, and share one answer.
type resolver struct {
	defaults config.Layers
	plain    *config.Topic
}

func (r *resolver) resolve(t *meta.Topic) *config.Topic {
	if len(t.Overrides) > 0 || t.Internal {
		l := r.defaults
		l.Topic, l.Internal = t.Overrides, t.Internal
		return l.Resolve()
	}
	if r.plain == nil {
		r.plain = r.defaults.Resolve()
	}
	return r.plain
}
