package shard

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/raftlite"
	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/partition"
	"millrace/wal"
)

// Replica joins one partition's consensus, log and state.
type Replica struct {
	shard  *Shard
	log    *wal.Log
	raft   raftlite.Group
	state  *partition.State
	config *config.Topic // nil until a snapshot names the topic
	jitter float64       // the part of segment.jitter.ms that this replica uses

	high     id.Offset // the offset that follows the commit index
	waiters  []waiter  // by index
	watchers []*watch
	serving  []func() // to call once it serves
	dropped  bool

	coordinator *coordinator // on partitions of the offsets topic
	replaying   bool
}

// waiter is told when an index commits, or with an error code that it never will.
type waiter struct {
	index id.Index
	committer
}

type committer interface{ committed(code int16) }

type onCommit func(code int16)

func (f onCommit) committed(code int16) { f(code) }

func (s *Shard) createReplica(p id.Partition, topic string) *Replica {
	return s.addReplica(s.Store.Create(p, topic, &partition.State{}))
}

func (s *Shard) addReplica(log *wal.Log) *Replica {
	r := &Replica{shard: s, log: log, raft: raftlite.New(s.Config.NodeID, log.Progress()), jitter: s.Rand.Float64()}
	r.state, _ = log.Machine().(*partition.State)
	p := log.Partition()
	s.replicas[p], s.byTopic[p.Topic] = r, append(s.byTopic[p.Topic], r)
	log.OnDurable = r.durable
	r.raft.Campaign()
	r.work()
	return r
}

// RestoreMachine is the wal.Options.Restore of a broker's logs.
func RestoreMachine(snapshot []byte) (wal.Machine, error) { return partition.Restore(snapshot) }

func (r *Replica) durable(progress raftlite.Progress, next id.Offset) {
	if r.raft.Persisted(progress); r.raft.Commit() == progress.Last {
		r.high = next
	}
	r.work()
}

// work carries out what consensus asks for.
func (r *Replica) work() {
	work := r.raft.TakeWork()
	if work.Persist {
		r.log.SetHardState(r.raft.Written().HardState)
	}
	if work.StartTerm {
		r.appendControl(partition.TermStart(r.Epoch(), r.log.Next()))
	}
	if work.Committed {
		r.apply()
	}
}

func (r *Replica) appendControl(entry []byte) {
	r.log.AppendControl(entry)
	r.raft.Appended(1)
}

func (r *Replica) apply() {
	commit := r.raft.Commit()
	if r.state.Commit(commit) {
		r.log.Trim(r.state.Start())
	}
	count := 0
	for ; count < len(r.waiters) && r.waiters[count].index <= commit; count++ {
		r.waiters[count].committed(0)
	}
	r.waiters = slices.Delete(r.waiters, 0, count)
	r.changed()
	if r.serving != nil {
		serving := r.serving
		r.serving = nil
		for _, run := range serving {
			run()
		}
	}
}

// await tells c once everything appended so far has committed, and after all that waited before it.
func (r *Replica) await(c committer) {
	if last := r.raft.Written().Last; last > r.raft.Commit() || len(r.waiters) > 0 {
		r.waiters = append(r.waiters, waiter{last, c})
	} else {
		c.committed(0)
	}
}

func (r *Replica) onceServing(run func()) {
	if r.raft.Serving() {
		run()
	} else {
		r.serving = append(r.serving, run)
	}
}

func (r *Replica) drop(done func()) {
	r.dropped = true
	delete(r.shard.replicas, r.log.Partition())
	r.log.Drop(done)
	for _, w := range r.waiters {
		w.committed(kerr.NotLeaderForPartition.Code)
	}
	r.waiters = nil
	r.changed()
	if r.coordinator != nil {
		r.coordinator.resign()
	}
}

// Leader returns a partition that this shard owns, or the error code for a client that believes in the given epoch.
func (s *Shard) Leader(p id.Partition, epoch id.Term) (Partition, int16) {
	r, code := s.leader(p, epoch)
	if r == nil {
		return nil, code
	}
	return r, 0
}

func (s *Shard) leader(p id.Partition, epoch id.Term) (*Replica, int16) {
	switch r := s.replicas[p]; {
	case r == nil || r.config == nil || !r.raft.Serving() || s.stopping:
		return nil, kerr.NotLeaderForPartition.Code
	case epoch == id.NoTerm || epoch == r.Epoch():
		return r, 0
	case epoch < r.Epoch():
		return nil, kerr.FencedLeaderEpoch.Code
	}
	return nil, kerr.UnknownLeaderEpoch.Code
}

// Epoch implements Partition.
func (r *Replica) Epoch() id.Term { return r.raft.Written().Term }
