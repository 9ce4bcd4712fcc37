package shard

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"millrace/netio/peer"
	"millrace/raftlite"
	"millrace/shard/controller"
	"millrace/shard/id"
	"millrace/shard/meta"
)

// publish shows every shard the machine's state, if that has changed. What changes meanwhile goes in the next snapshot.
func (c *control) publish() {
	// Half of a replay would show topics as missing.
	partial := c.replica != nil && (c.refills != c.replica.refills || c.applied < max(c.published, c.replica.log.Cleaned()) && !c.caughtUp())
	if !c.stale || c.loading || c.publishing || partial {
		return
	}
	s, snapshot, applied := c.shard, c.machine.Snapshot(), c.applied
	for _, t := range snapshot.Changed {
		if old := s.meta.TopicByID(t.ID); old == nil || len(old.Partitions) < len(t.Partitions) {
			c.young[t.ID] = s.now.Add(settleTime)
		}
	}
	c.stale, c.publishing = false, true
	s.AskAll(func(peer *Shard, finish func()) {
		peer.adopt(snapshot)
		finish()
	}, func() {
		c.publishing, c.published = false, applied
		c.erase(snapshot.Deleted)
		c.stir()
	})
}

// sighting is how far this node has told a controller that it has come.
type sighting struct {
	to     id.Node
	offset id.Offset
}

// report tells the controller how much of its log this node serves by.
func (c *control) report() {
	s := c.shard
	if c.publishing || c.replica == nil {
		return
	}
	maps.DeleteFunc(c.young, func(topic id.UUID, until time.Time) bool { return s.now.After(until) || c.led(s.meta.TopicByID(topic)) })
	now := sighting{c.replica.raft.Leader(), c.published}
	if (len(c.young) == 0 || !c.current) && now != c.told {
		c.told, c.seenBy[s.Self.Node] = now, now.offset
		s.tell(now.to, peer.Seen, controlPartition, &raftlite.Message{Index: id.Index(now.offset)})
	}
}

// led reports whether each partition of a topic has a leader, with all its live replicas in sync.
func (c *control) led(t *meta.Topic) bool {
	return t == nil || !slices.ContainsFunc(t.Partitions, func(p meta.Partition) bool {
		return p.Leader == id.NoNode || slices.ContainsFunc(p.Replicas, func(node id.Node) bool {
			return (c.live[node] || node == c.shard.Self.Node) && !slices.Contains(p.ISR, node)
		})
	})
}

// erase drops the replicas of deleted topics, and lets the controller forget them once their files are gone.
func (c *control) erase(deleted []id.UUID) {
	deleted = slices.DeleteFunc(slices.Clone(deleted), func(topic id.UUID) bool { return c.erasing[topic] })
	if len(deleted) == 0 {
		return
	}
	for _, topic := range deleted {
		c.erasing[topic] = true
	}
	s := c.shard
	s.AskAll(func(peer *Shard, finish func()) {
		all := NewJoin(finish)
		for _, topic := range deleted {
			for _, r := range peer.byTopic[topic] {
				r.drop(all.Add())
			}
			delete(peer.byTopic, topic)
		}
		if peer == s {
			// After a crash the node must not make the replicas again from older metadata, with nobody left to delete them.
			c.replica.log.Then(all.Add())
			maps.DeleteFunc(c.announcers, func(p id.Partition, _ announcer) bool { return c.erasing[p.Topic] })
		}
		all.Done()
	}, func() {
		s.purge(deleted, func() { c.forget(deleted) })
	})
}

func (c *control) forget(deleted []id.UUID) {
	c.ask(controller.ForgetRequest(c.shard.Self.Node, deleted), ownTimeout, func([]byte) {
		for _, topic := range deleted {
			delete(c.erasing, topic)
		}
		c.erase(c.shard.meta.Deleted)
	})
}

// adopt takes a snapshot, and makes the replicas that this shard lacks.
func (s *Shard) adopt(snapshot *meta.Snapshot) {
	topics, wasCurrent := slices.Values(snapshot.Changed), s.meta.Current
	if snapshot.Current && !wasCurrent {
		topics = snapshot.Topics()
	}
	if s.meta = snapshot; s.stopping {
		return
	}
	for _, registered := range snapshot.Nodes {
		if n := s.network.meet(registered.Node, registered.Peer); n != nil && n.registered != registered.Peer {
			n.registered = registered.Peer
			s.network.moved(n, registered.Peer)
		}
	}
	for topic := range topics {
		for number := range topic.Partitions {
			p := id.Partition{Topic: topic.ID, Number: int32(number)}
			if place := &topic.Partitions[number]; s.Owner(p) == s && slices.Contains(place.Replicas, s.Self.Node) {
				s.placeReplica(p, topic, place)
			}
		}
	}
	if offsets := snapshot.Topic(meta.OffsetsTopic); offsets != nil {
		for _, r := range s.byTopic[offsets.ID] {
			if r.coordinator != nil {
				r.coordinator.setTopics(snapshot)
			}
		}
	}
}

// placeReplica configures a replica, and first makes it if need be. On a disk that is not a founder's, it starts as no member.
func (s *Shard) placeReplica(p id.Partition, topic *meta.Topic, place *meta.Partition) {
	r := s.replicas[p]
	if r == nil && !s.meta.Current {
		return // the topic may be long gone, and then nothing would delete the replica
	} else if r == nil {
		r = s.createReplica(p, topic.Name, place.Founders)
	}
	r.config, r.replicas, r.grant, r.internal = topic.Config, place.Replicas, place.Grant, topic.Internal
	r.raft.Place(raftlite.Placement{Voters: place.Replicas})
	r.settle()
}

// reportStrays names the logs that the metadata knows nothing of. Only a committed deletion removes data.
func (s *Shard) reportStrays(finish func()) {
	for _, log := range s.Store.Logs() {
		if p := log.Partition(); s.replicas[p].config == nil && !slices.Contains(s.meta.Deleted, p.Topic) {
			slog.Warn("a log belongs to no topic, and is kept but not served", "dir", log.Dir(), "topic_id", p.Topic, "partition", p.Number)
		}
	}
	finish()
}
