package shard

import (
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/raftlite"
	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/shard/partition"
	"millrace/wal"
)

// Replica joins one partition's consensus, log and state.
type Replica struct {
	shard *Shard
	log   *wal.Log
	raft  raftlite.Group
	state *partition.State

	// These are unset until a snapshot names the topic.
	config   *config.Topic
	replicas []id.Node
	grant    meta.Grant
	internal bool    // the broker writes it, and may use the disk's reserve to do so
	jitter   float64 // the part of segment.jitter.ms that this replica uses

	high     id.Offset // the offset that follows the commit index
	led      id.Term   // the term in which it leads, or id.NoTerm
	serving  bool
	isr      []id.Node // as last announced; nil if it has announced no leadership
	waiters  waiters   // for as many copies as acks=all asks
	hasty    waiters   // for this copy alone
	watchers []*watch
	queued   queues
	refills  int
	unborn   bool // its log is new, and nothing of it is durable yet
	dropped  bool

	coordinator *coordinator // while it serves a partition of the offsets topic
	cloud       *cloud       // while it leads a partition that has to do with the bucket
	cloudJobs   int
	cloudIdle   func()
	replays     int
	verifying   bool
}

// queues says which of its shard's lists a replica is in.
type queues uint8

const (
	behindQueue queues = 1 << iota
	awakeQueue
	errandQueue
	claimQueue
	cloudQueue
	uploadQueue
	choreQueue
	rewriteQueue
)

func (r *Replica) enqueue(q queues, list *[]*Replica) {
	if r.queued&q == 0 {
		r.queued |= q
		*list = append(*list, r)
	}
}

// serveQueue empties a list, and visits the replicas that were in it. They may join it again.
func serveQueue(q queues, list *[]*Replica, visit func(*Replica)) {
	count := len(*list)
	for i := range count {
		r := (*list)[i]
		if r.queued &^= q; !r.dropped {
			visit(r)
		}
	}
	*list = slices.Delete(*list, 0, count)
}

func (s *Shard) createReplica(p id.Partition, topic string, founders []id.Member) *Replica {
	r := s.addReplica(s.Store.Create(p, topic, partition.New(founders)))
	r.unborn = true
	return r
}

func (s *Shard) addReplica(log *wal.Log) *Replica {
	r := &Replica{shard: s, log: log, led: id.NoTerm, jitter: s.Rand.Float64()}
	r.state, _ = log.Machine().(*partition.State)
	r.raft, r.high = raftlite.New(&s.raft, (*effects)(r), &r.state.Outline, log.HardState()), r.state.High()
	r.tidy()
	p := log.Partition()
	s.replicas[p], s.byTopic[p.Topic] = r, append(s.byTopic[p.Topic], r)
	log.OnDurable = func(progress raftlite.Progress) {
		r.unborn = false
		r.raft.Persisted(progress)
		r.settle()
	}
	return r
}

// RestoreMachine is the wal.Options.Restore of a broker's logs.
func RestoreMachine(snapshot []byte) (wal.Machine, error) { return partition.Restore(snapshot) }

// settle follows every call of the group: it carries out what has changed.
func (r *Replica) settle() {
	s, g := r.shard, &r.raft
	if r.grant.Holder == s.Self {
		g.Granted(r.grant.From, r.grant.Doubtful)
	}
	// This comes first, as what commits from now on at a waiter's index need not be its entry.
	leads := g.Leader() == s.Self.Node
	if r.led != id.NoTerm && (!leads || g.Term() != r.led) {
		r.resign()
	}
	if leads {
		r.led = g.Term()
	}
	if g.Whole() && g.Commit() > r.state.Outline.Applied() {
		r.apply()
	}
	if leads {
		r.lead()
	} else if len(r.replicas) == 2 && g.Leader() == id.NoNode {
		r.enqueue(claimQueue, &s.claims.replicas)
		s.needTicks()
	}
	r.stir()
	if c := s.control; c != nil && c.replica == r {
		c.stir()
	}
}

// stir sees to it that the group sends what it has, and gets its ticks.
func (r *Replica) stir() {
	if s := r.shard; r.raft.Behind() {
		r.enqueue(behindQueue, &s.behind)
	}
	if s := r.shard; r.queued&awakeQueue == 0 && r.raft.Awake() {
		r.enqueue(awakeQueue, &s.awake)
		s.needTicks()
	}
}

func (r *Replica) apply() {
	start, applied, changes := r.state.Start(), r.state.Outline.Applied(), r.state.Changes()
	r.state.Commit(r.raft.Commit())
	if r.high = r.state.High(); r.state.Start() != start {
		r.tidy()
	}
	if r.state.Changes() != changes {
		r.tierChanged()
	}
	if c := r.cloud; c != nil && !c.uploading && r.queued&uploadQueue == 0 && !r.internal && c.urgent() && c.uploads() && c.failures == 0 {
		c.soon()
	}
	// Other commits are stored with the next record. Without these, a restart that finds no leader would have old metadata,
	// or not know that it may claim a partition.
	if r.config == controlConfig || len(r.replicas) == 2 && r.state.Outline.MembersSince() > applied {
		r.log.SetHardState(r.log.HardState())
	}
	r.changed()
}

// tidy deletes what lies below the start, and keeps what compaction has changed from being sent as entries.
func (r *Replica) tidy() {
	if r.raft.Whole() {
		r.log.Trim(min(r.state.Start(), r.high))
		r.state.Outline.FoldBelow(max(r.log.Cleaned(), r.log.First()))
	}
}

// lead is the part of settle for a leader.
func (r *Replica) lead() {
	s, g := r.shard, &r.raft
	serving := g.Serving()
	if serving || r.isr != nil {
		if s.scratchNodes = g.InSync(s.scratchNodes[:0]); !slices.Equal(s.scratchNodes, r.isr) {
			r.isr = slices.Clone(s.scratchNodes)
			r.announce()
		}
	}
	r.answerWaiters()
	if r.setServing(serving); serving {
		r.joinCloud()
	}
	if r.hasErrand() {
		r.enqueue(errandQueue, &s.errands)
	}
}

func (r *Replica) setServing(serving bool) {
	if r.serving == serving {
		return
	}
	r.serving = serving
	r.changed()
	if r.coordinator != nil {
		r.coordinator.resign()
	}
	if serving && r.internal && r.config != controlConfig {
		r.startCoordinator()
	}
}

// resign ends a leadership. What it had appended may yet commit under the next.
func (r *Replica) resign() {
	if r.isr != nil {
		r.isr = nil
		r.announce()
	}
	r.led, r.cloud = id.NoTerm, nil
	r.setServing(false)
	r.failWaiters(kerr.RequestTimedOut.Code)
}

func (r *Replica) drop(done func()) {
	r.dropped, r.led, r.cloud = true, id.NoTerm, nil
	delete(r.shard.replicas, r.log.Partition())
	if t := r.shard.Tier; t != nil && r.state.Tier.End > 0 {
		t.Cache.Forget(r.log.Partition())
	}
	r.log.Drop(func() {
		if r.cloudIdle = done; r.cloudJobs == 0 {
			r.cloudIdle = nil
			done()
		}
	})
	r.setServing(false)
	r.failWaiters(kerr.NotLeaderForPartition.Code)
}

// damage reports that a part of the log does not read as it was written. It may be called at any time.
func (r *Replica) damage(cause error) {
	s, refills := r.shard, r.refills
	s.Send(s, func() {
		if r.dropped || r.refills != refills || r.state.Outline.Hollow() || r.raft.Damaged() {
			return
		}
		slog.Error("a replica is damaged; it is refilled from another if there is one", "error", cause)
		r.raft.Damage()
		r.settle()
	})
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
	case r == nil || !r.serving || s.stopping || r.withheld():
		return nil, kerr.NotLeaderForPartition.Code
	case epoch == id.NoTerm || epoch == r.Epoch():
		return r, 0
	case epoch < r.Epoch():
		return nil, kerr.FencedLeaderEpoch.Code
	}
	return nil, kerr.UnknownLeaderEpoch.Code
}

// Epoch implements Partition.
func (r *Replica) Epoch() id.Term { return r.raft.Term() }
