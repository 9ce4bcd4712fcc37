package shard

import (
	"container/list"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard/clock"
	"millrace/shard/group"
	"millrace/shard/id"
	"millrace/shard/meta"
)

// coordinator runs the group coordinator of one partition of the offsets topic.
type coordinator struct {
	replica *Replica
	machine *group.Coordinator
	timer   clock.Timer
	loaded  bool
	writing int
	early   []func() // requests that wait for the load
	// open is the requests that have no answer yet, by arrival, so that they get one if the leadership ends.
	open list.List
}

func (r *Replica) startCoordinator() {
	s := r.shard
	c := &coordinator{replica: r, machine: group.New(s.Config.Group, s.Rand, s.meta)}
	c.timer.Fire = func() {
		c.machine.Tick(s.now)
		c.work()
	}
	r.coordinator = c
	// After a hand-over that was given up, the writes of the last coordinator may still be on their way.
	r.await(onCommit(func(int16) { s.Send(s, c.load) }))
}

func (c *coordinator) load() {
	r, s := c.replica, c.replica.shard
	if r.coordinator != c {
		return
	}
	compactions := r.log.Compactions()
	r.replay(meta.OffsetsTopic, 0, c.machine.Load, func(_ id.Offset, damaged bool) {
		if r.coordinator != c || s.stopping {
			return
		}
		// A compaction that began before the load could have taken a tombstone away after its key was read.
		if damaged || r.log.Compactions() != compactions {
			if c.resign(); !damaged {
				r.startCoordinator()
			}
			return
		}
		c.loaded = true
		c.machine.SetTopics(s.now, s.meta)
		c.machine.Start(s.now)
		c.work()
		for _, run := range c.early {
			run()
		}
		c.early = nil
	})
}

func (c *coordinator) setTopics(snapshot *meta.Snapshot) {
	if c.loaded {
		c.machine.SetTopics(c.replica.shard.now, snapshot)
		c.work()
	}
}

// work carries out what the machine asks for.
func (c *coordinator) work() {
	s := c.replica.shard
	for _, w := range c.machine.TakeWrites() {
		c.writing++
		c.replica.appendOwn(w.Records, func(code int16) {
			// The machine must not be called from within its own call, which a refusal can be.
			s.Send(s, func() {
				if c.writing--; c.replica.coordinator == c {
					w.Done(s.now, code)
					c.work()
				}
			})
		})
	}
	if at := c.machine.Deadline(); at.IsZero() {
		s.Timers.Stop(&c.timer)
	} else {
		s.Timers.Set(&c.timer, at)
	}
}

func (c *coordinator) resign() {
	c.replica.shard.Timers.Stop(&c.timer)
	c.early, c.replica.coordinator = nil, nil
	for c.open.Len() > 0 {
		answer, _ := c.open.Front().Value.(func(int16))
		answer(kerr.NotCoordinator.Code)
	}
}

// Coordinate runs work on the coordinator of a partition of the offsets topic, on its shard and once it is loaded. work
// calls finish, then or later. done runs here, with 0 or with the code for a group that has no coordinator.
func (s *Shard) Coordinate(p id.Partition, work func(g *group.Coordinator, now time.Time, finish func()), done func(code int16)) {
	owner := s.Owner(p)
	s.Send(owner, func() {
		r := owner.replicas[p]
		if r == nil || r.coordinator == nil {
			owner.Send(s, func() { done(kerr.NotCoordinator.Code) })
			return
		}
		c := r.coordinator
		var open *list.Element
		answer := func(code int16) {
			if open != nil {
				c.open.Remove(open)
				open = nil
				owner.Send(s, func() { done(code) })
			}
		}
		open = c.open.PushBack(answer)
		run := func() {
			work(c.machine, owner.now, func() { answer(0) })
			c.work()
		}
		if c.loaded {
			run()
		} else {
			c.early = append(c.early, run)
		}
	})
}
