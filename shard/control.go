package shard

import (
	"fmt"
	"log/slog"
	"math"
	"slices"

	"millrace/shard/config"
	"millrace/shard/controller"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

const controlTopic = "__cluster_metadata"

// controlPartition has the id that Kafka gives its own metadata log, which no topic can draw.
var controlPartition = id.Partition{Topic: id.UUID{15: 1}}

var controlConfig = &config.Topic{
	Compact: true, SegmentBytes: 8 << 20, SegmentMs: math.MaxInt64, MaxCompactionLagMs: math.MaxInt64,
	MinCleanableDirtyRatio: 0.5, Rules: batch.Rules{MaxBytes: math.MaxInt32},
}

// control runs the controller on its replica, one decision at a time.
type control struct {
	shard   *Shard
	replica *Replica
	machine *controller.Controller
	queue   []decision
	busy    bool
	erasing map[id.UUID]bool
}

type decision struct {
	decide func(*controller.Controller) []batch.Record
	done   func()
}

// Decide has the controller make a decision, on its own shard. done runs here, once the records are committed, every
// shard sees their effect, and new partitions have leaders.
func (s *Shard) Decide(decide func(*controller.Controller) []batch.Record, done func()) {
	owner := s.Owner(controlPartition)
	s.Ask(owner, func(finish func()) {
		owner.control.queue = append(owner.control.queue, decision{decide, finish})
		owner.control.next()
	}, done)
}

func (s *Shard) startControl() {
	r := s.replicas[controlPartition]
	if r == nil {
		r = s.createReplica(controlPartition, controlTopic)
	}
	r.config = controlConfig
	c := &control{shard: s, replica: r, machine: controller.New(s.Config, s.Cluster, s.Rand), busy: true, erasing: map[id.UUID]bool{}}
	s.control = c
	r.replay(controlTopic, c.machine.Apply, func() {
		c.publish(func() {
			s.AskAll((*Shard).reportStrays, s.Ready)
		})
	})
}

func (c *control) next() {
	for !c.busy && len(c.queue) > 0 {
		d := c.queue[0]
		c.queue = c.queue[1:]
		records := d.decide(c.machine)
		if c.busy = len(records) > 0; !c.busy {
			d.done()
			continue
		}
		c.replica.appendOwn(records, func(code int16) {
			for _, record := range records {
				if err := c.machine.Apply(record.Key, record.Value); err != nil || code != 0 {
					panic(fmt.Sprintf("shard: the controller's own record %q failed with code %d: %v", record.Key, code, err))
				}
			}
			c.publish(d.done)
		})
	}
}

// publish shows every shard the controller's state, and again once the replicas that this made have leaders.
func (c *control) publish(done func()) {
	s, snapshot := c.shard, c.machine.Snapshot()
	announced := false
	s.AskAll(func(peer *Shard, finish func()) {
		peer.adopt(snapshot, func(led []leadership) {
			peer.Send(s, func() {
				for _, l := range led {
					c.machine.Announce(l.partition, s.Config.NodeID, l.epoch)
					announced = true
				}
			})
			finish()
		})
	}, func() {
		if announced {
			c.publish(done)
			return
		}
		c.erase(snapshot.Deleted)
		done()
		c.busy = false
		c.next()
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
	c.shard.AskAll(func(peer *Shard, finish func()) {
		all := NewJoin(finish)
		for _, topic := range deleted {
			for _, r := range peer.byTopic[topic] {
				r.drop(all.Add())
			}
			delete(peer.byTopic, topic)
		}
		all.Done()
	}, func() {
		c.shard.Decide(func(m *controller.Controller) []batch.Record { return m.Forget(deleted) }, func() {
			for _, topic := range deleted {
				delete(c.erasing, topic)
			}
		})
	})
}

type leadership struct {
	partition id.Partition
	epoch     id.Term
}

// adopt takes a snapshot, makes the replicas that it lacks, and reports those that are new to it once they lead.
func (s *Shard) adopt(snapshot *meta.Snapshot, done func([]leadership)) {
	s.meta = snapshot
	var led []leadership
	all := NewJoin(func() { done(led) })
	for _, topic := range snapshot.Changed {
		for number := range topic.Partitions {
			p := id.Partition{Topic: topic.ID, Number: int32(number)}
			if s.Owner(p) != s {
				continue
			}
			r := s.replicas[p]
			if r == nil {
				r = s.createReplica(p, topic.Name)
			}
			known := r.config != nil
			if r.config = topic.Config; known {
				continue
			}
			if topic.Name == meta.OffsetsTopic {
				r.startCoordinator()
			}
			finish := all.Add()
			r.onceServing(func() {
				led = append(led, leadership{p, r.Epoch()})
				finish()
			})
		}
	}
	if offsets := snapshot.Topic(meta.OffsetsTopic); offsets != nil {
		for _, r := range s.byTopic[offsets.ID] {
			r.coordinator.setTopics(snapshot)
		}
	}
	all.Done()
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
