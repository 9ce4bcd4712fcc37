package shard

import (
	"slices"
	"time"

	"millrace/netio/peer"
	"millrace/raftlite"
	"millrace/shard/clock"
	"millrace/shard/controller"
	"millrace/shard/id"
)

const (
	// steadyTime is how long a node must have been up before it gets its leaderships back.
	steadyTime = 5 * time.Second
	// maxReturns is how many go back each second.
	maxReturns = 2000
	// A node that leaves waits handOverTicks at most, and then lingerTicks for clients to hear of the new leaders.
	handOverTicks = 50
	lingerTicks   = 3
	// claimTicks lets a node that has just started find the other replica before it claims a partition.
	claimTicks   = 10
	claimTimeout = 5 * time.Second
	// claimDelay lets a node that is itself being cut off lose its link to the controller, rather than win a grant that it
	// never hears of.
	claimDelay = 2 * raftlite.TickInterval
)

// ticks drives the groups that are awake and the links. A shard with neither sets no timer.
type ticks struct {
	timer clock.Timer
	set   bool
	count int
}

// onBeat returns the time after an interval, moved back to a whole tick of the wall clock. A shard's timers, and the beats
// of nodes whose clocks agree, then share one wake-up, which is most of what an idle node costs.
func (s *Shard) onBeat(interval time.Duration) time.Time {
	at := s.now.Add(interval)
	if interval < raftlite.TickInterval {
		return at
	}
	return at.Add(-time.Duration(at.UnixNano()) % raftlite.TickInterval)
}

func (s *Shard) needTicks() {
	if t := &s.ticks; !t.set {
		t.set = true
		s.Timers.Set(&t.timer, s.onBeat(raftlite.TickInterval))
	}
}

func (s *Shard) tickGroups() {
	if s.ticks.set = false; s.stopping {
		return
	}
	s.ticks.count++
	s.network.mesh.Tick()
	serveQueue(awakeQueue, &s.awake, func(r *Replica) {
		r.raft.Tick()
		r.timeOut(func(a *Appends) bool { return !a.Deadline.IsZero() && s.now.After(a.Deadline) })
		r.settle()
	})
	s.claim()
	s.leave()
	if s.control != nil {
		s.control.tick()
	}
	if s.network.mesh.Active() {
		s.needTicks()
	}
}

// announce tells every node, this one too, that the replica leads with its ISR or no longer leads.
func (r *Replica) announce() {
	s, p, term, isr := r.shard, r.log.Partition(), r.led, r.isr
	owner := s.Owner(controlPartition)
	s.Send(owner, func() { owner.control.announced(p, s.Self.Node, announcer{s.Boot, term}, isr) })
	for _, n := range s.network.known {
		r.announceTo(n)
	}
}

func (r *Replica) announceTo(n *node) {
	var isr [16]byte
	n.link.Send(peer.Announce, r.log.Partition(), &raftlite.Message{Term: r.led, Payload: peer.AppendNodes(isr[:0], r.isr)})
}

func (r *Replica) displaced() bool {
	return r.config != controlConfig && r.replicas[0] != r.shard.Self.Node && r.shard.Config.AutoLeaderRebalance
}

// hasErrand reports whether a leader should hand over or refill a follower, as soon as it can.
func (r *Replica) hasErrand() bool {
	return len(r.replicas) != 1 && (r.displaced() || r.raft.Damaged() || r.raft.Ailing())
}

func (s *Shard) runErrands() {
	returns := 0
	serveQueue(errandQueue, &s.errands, func(r *Replica) {
		switch {
		case !r.serving:
		case r.raft.Damaged():
			r.raft.HandOver(s.staying)
		case r.raft.Ailing():
			r.heal()
		case r.displaced() && returns < maxReturns:
			if r.raft.HandOver(func(node id.Node) bool { return node == r.replicas[0] && s.steady(node) }) {
				returns++
			}
		}
		r.settle()
	})
}

func (s *Shard) staying(node id.Node) bool {
	n := s.network.nodes[node]
	return n != nil && !n.leaving
}

func (s *Shard) steady(node id.Node) bool {
	return s.staying(node) && s.now.Sub(s.network.nodes[node].since) >= steadyTime
}

// departure is a shard's hand-over before it stops.
type departure struct {
	done           func()
	waited, linger int
}

// HandOver passes on every leadership that another node can take, and then calls done. The shard goes on following.
func (s *Shard) HandOver(done func()) {
	if !slices.ContainsFunc(s.network.known, func(n *node) bool { return n.link.Peer != nil }) {
		done()
		return
	}
	s.raft.Leaving, s.departure = true, departure{done: done}
	s.network.mesh.Leave()
	s.leave()
}

func (s *Shard) leave() {
	d := &s.departure
	if d.done == nil {
		return
	}
	d.waited, d.linger = d.waited+1, d.linger+1
	for _, log := range s.Store.Logs() {
		if r := s.replicas[log.Partition()]; r.led != id.NoTerm && (r.raft.HandOver(s.staying) || !r.serving) {
			d.linger = 0
			r.settle()
		}
	}
	if d.linger > lingerTicks || d.waited > handOverTicks {
		done := d.done
		d.done = nil
		done()
	}
}

// claims is the partitions of two replicas that have no leader here.
type claims struct {
	replicas []*Replica
	asking   bool
}

// claim asks the controller to let the survivors of two replicas go on alone. Its grants come with a snapshot. A shard
// whose disk is stuck could not use one, and would keep it from the other.
func (s *Shard) claim() {
	if s.claims.asking || s.ticks.count < claimTicks || s.raft.Leaving || s.Store.Stalled() > 0 {
		return
	}
	var list []controller.Claim
	serveQueue(claimQueue, &s.claims.replicas, func(r *Replica) {
		// Once a grant is made for a membership no other is, so there is no use in asking.
		epoch, replaced, ok := r.raft.Claim()
		if ok && (replaced || r.minCopies() <= 1) && (r.grant.Holder == id.Member{} || r.grant.From < epoch) {
			r.enqueue(claimQueue, &s.claims.replicas)
			if other := s.network.nodes[r.replicas[1-slices.Index(r.replicas, s.Self.Node)]]; other != nil && s.now.Sub(other.since) >= claimDelay {
				list = append(list, controller.Claim{Partition: r.log.Partition(), From: epoch})
			}
		}
	})
	if s.claims.asking = list != nil; s.claims.asking {
		s.Decide(controller.GrantRequest(s.Self, list), claimTimeout, func([]byte) { s.claims.asking = false })
	}
}

// Elect asks for a partition's first replica to lead it or, if unclean, for a leader although it has lost its majority.
// It is for the partition's shard on any node. The outcome shows in a later snapshot.
func (s *Shard) Elect(p id.Partition, unclean bool) {
	ask, nodes := &raftlite.Message{Kind: raftlite.Prefer}, []id.Node{s.meta.Controller}
	if t := s.meta.TopicByID(p.Topic); t != nil && int(p.Number) < len(t.Partitions) {
		if nodes = []id.Node{t.Partitions[p.Number].Leader}; unclean {
			nodes = t.Partitions[p.Number].Replicas
		}
	}
	if unclean {
		ask.Kind = raftlite.AskRecovery
	}
	if r := s.replicas[p]; r != nil && r.config != nil && (unclean || r.serving) {
		r.raft.Step(s.Self, ask)
		r.settle()
	} else if i := slices.IndexFunc(nodes, func(node id.Node) bool { return s.reach(node, p) != nil }); i >= 0 {
		s.tell(nodes[i], peer.Raft, p, ask)
	}
}
