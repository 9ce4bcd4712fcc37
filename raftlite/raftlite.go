// Package raftlite is the consensus of one partition, as a state machine that does no I/O. Messages, ticks and news of
// peers and of the disk go in; what to store and send comes out through Effects, which only queue it.
//
// It is Raft with pre-vote, check-quorum, pipelining, learners, one-at-a-time membership changes and leadership transfer.
// It never sees a batch: an Outline tells it where the log ends and which control entries lie between the batches.
//
// There are no heartbeats. A follower trusts its leader until the owner says that the link to it has changed, or the
// leader resigns, so a group with nothing to do needs no Tick. That rests on one promise of the owner's: between two
// calls of PeerChanged for a node, messages to and from it arrive in order or the link is reported as changed at both
// ends. Only liveness rests on it. Safety holds whatever is lost or delayed.
package raftlite

import (
	"math/rand/v2"
	"slices"

	"millrace/shard/id"
)

// HardState must be durable before the node acts on it.
type HardState struct {
	Term id.Term
	Vote id.Node
}

// Fresh is the hard state of a replica that has seen no election. Its first term is 0, as a Kafka partition's first epoch is.
var Fresh = HardState{Term: id.NoTerm, Vote: id.NoNode}

// Progress is a point in a replica's storage.
type Progress struct {
	HardState
	Last id.Index
}

// Config is shared by the groups of one shard.
type Config struct {
	Self id.Member
	Rand *rand.Rand
	// LagTicks is how long a follower may take to get what the leader has, and still be in sync.
	LagTicks int
	// Leaving makes the groups campaign only as a last resort.
	Leaving bool
}

// Effects is a group's owner. No method calls the group back. Those that change the log change its Outline too.
type Effects interface {
	// Peer returns the member that another node is now, if there is a link to it.
	Peer(node id.Node) (member id.Member, live bool)
	// Nodes returns all the other nodes, and Announced the latest term in which any has said that it leads the group.
	Nodes() []id.Node
	Announced() id.Term
	// Send queues a message, or drops it if there is no link.
	Send(to id.Node, m *Message)
	// SendBatches sends m with the batches from one offset towards another, and returns where they end. If it can send
	// nothing now it returns from, and Replicate is called when it can.
	SendBatches(to id.Node, m *Message, from, limit id.Offset) id.Offset
	// SendState sends m with all that the log adds up to.
	SendState(to id.Node, m *Message)
	Extent() Extent

	// Save and the appends are reported to Persisted.
	Save(HardState)
	AppendControl(entry []byte)
	// AppendBatches stores m's batches, and returns false if there is no room or they are not what m says.
	AppendBatches(m *Message) bool

	// The rewrites are reported to Rewritten. Truncate drops all after a position. Hollow drops every batch, and leaves
	// the Outline as it was. Install takes the state of SendState, and returns false if that does not fit the batches.
	// Empty makes a hollow log a new one.
	Truncate(to Position)
	Hollow(first id.Offset)
	Install(state []byte) bool
	Empty()
}

// Extent describes a log's batches, for a refill.
type Extent struct {
	// First is the offset of the first that is stored. A new replica needs none before Needed.
	First, Needed id.Offset
	// Compactions changes when a compaction rewrites any.
	Compactions int32
}

type role uint8

const (
	following  role = iota
	canvassing      // asking for pre-votes
	campaigning
	recovering // asking the survivors whether it has the best log
	leading
)

// Group is one replica's view of its group.
type Group struct {
	// Eager makes a leader tell its followers of each commit at once, rather than with the next entry or tick.
	Eager bool

	*Config
	fx  Effects
	log *Outline

	hard, saved HardState
	held        []envelope // until hard is saved
	commit      id.Index
	durable     id.Index
	rewriting   bool
	damaged     bool
	placement   Placement

	role   role
	leader id.Node
	former id.Node // the last leader that it lost
	election
	followerState
	*leadership // nil unless leading
}

type envelope struct {
	to id.Node
	Message
}

// Placement is where a group should be. The first voter should lead.
type Placement struct {
	Voters, Learners []id.Node
}

func (p Placement) all() []id.Node { return slices.Concat(p.Voters, p.Learners) }

// New returns a follower whose storage is all durable. It starts no election until it is placed.
func New(c *Config, fx Effects, log *Outline, hard HardState) Group {
	return Group{Config: c, fx: fx, log: log, hard: hard, saved: hard, commit: log.commit, durable: log.last.Index, leader: id.NoNode, former: id.NoNode}
}

// Place says where the group should be, at first and when that changes.
func (g *Group) Place(p Placement) {
	first := g.placement.Voters == nil && g.placement.Learners == nil
	switch g.placement = p; {
	case g.role == leading:
		g.restless = true
	case !first:
	case g.leader != id.NoNode:
		g.send(g.leader, &Message{Kind: Wake})
	case g.mayLead() && (len(g.log.Members().Voters) == 1 || g.hard == Fresh && g.rank() == 0 && g.quorumLive()):
		// Nobody else is about to try, so there is no need to ask first.
		g.campaign()
	default:
		g.broadcast(p.Voters, &Message{Kind: Wake})
		g.await(patient)
	}
}

// PeerChanged says that the link to a node came, went or was replaced. Whatever was on its way may be lost.
func (g *Group) PeerChanged(node id.Node) {
	switch {
	case g.role == leading:
		g.followerChanged(node)
	case g.leader == node:
		g.loseLeader(prompt)
	case g.leader == id.NoNode && g.role == following && g.former == node && g.hard.Term == g.log.last.Term && !g.linked(node):
		// A leader that is being cut off may get its resignation out first, and then no other is about to try.
		g.await(prompt)
	case g.leader == id.NoNode && (g.timer == 0 || g.timer > g.delay(polite)):
		g.attempts = 0
		g.await(polite)
	}
}

// Step takes in a message. It keeps nothing of it.
func (g *Group) Step(from id.Member, m *Message) {
	switch m.Kind {
	case PreVote:
		g.answerPreVote(from, m)
	case PreVoteReply:
		g.countPreVote(from, m)
	case Wake:
		g.wake(from)
	case Prefer:
		g.Prefer()
	case AskRecovery:
		g.Recover()
	case Recovery:
		g.answerRecovery(from, m)
	case RecoveryReply:
		g.countRecovery(from, m)
	default:
		g.stepInTerm(from, m)
	}
}

func (g *Group) stepInTerm(from id.Member, m *Message) {
	if m.Term > g.hard.Term {
		g.follow(m.Term)
	}
	switch {
	case m.Term < g.hard.Term:
		if m.Kind != VoteReply && m.Kind != Reply && m.Kind != Resign {
			g.send(from.Node, &Message{Kind: Reply, Term: g.hard.Term, Flags: Refused})
		}
	case m.Kind == Vote:
		g.answerVote(from, m)
	case m.Kind == VoteReply:
		g.countVote(from, m)
	case m.Kind == Reply:
		g.takeReply(from, m)
	case m.Kind == Resign:
		if g.leader == from.Node {
			g.loseLeader(polite)
		}
	case g.role != leading:
		g.obey(from.Node, m)
	}
}

// Tick is due every TickInterval while the group is Awake.
func (g *Group) Tick() {
	switch {
	case g.role == leading:
		g.tickLeader()
	case g.timer > 0 && g.hard == g.saved:
		if g.timer--; g.timer == 0 {
			g.canvass()
		}
	}
}

// Awake reports whether the group needs ticks.
func (g *Group) Awake() bool {
	if g.role == leading {
		return g.leaderAwake()
	}
	return g.timer > 0
}

// Persisted records how much of the storage is durable.
func (g *Group) Persisted(p Progress) {
	if !g.rewriting {
		g.durable = p.Last
	}
	if g.saved != g.hard {
		if g.saved = p.HardState; g.saved != g.hard {
			return
		}
		for i := range g.held {
			g.fx.Send(g.held[i].to, &g.held[i].Message)
		}
		g.held = nil
		g.tally()
	}
	if g.role == leading {
		g.advanceCommit()
	} else {
		g.acknowledge()
	}
}

// Damage says that the log cannot be read back whole. The group stays a member with its votes and acknowledgements, as it
// still knows where its log ends, but leads only if no other can, until it has been refilled.
func (g *Group) Damage() {
	if g.damaged {
		return
	}
	if g.damaged = true; g.role == leading {
		g.restless = true
	} else if g.leader != id.NoNode {
		g.send(g.leader, &Message{Kind: Wake})
	}
}

func (g *Group) setHard(h HardState) {
	if h != g.hard {
		g.hard = h
		g.fx.Save(h)
	}
}

// send lets nothing out that a crash could make untrue.
func (g *Group) send(to id.Node, m *Message) {
	if g.hard != g.saved {
		g.held = append(g.held, envelope{to, *m})
	} else {
		g.fx.Send(to, m)
	}
}

func (g *Group) broadcast(nodes []id.Node, m *Message) {
	for _, node := range nodes {
		if node != g.Self.Node {
			g.send(node, m)
		}
	}
}

func (g *Group) live(m id.Member) bool {
	if m.Node == g.Self.Node {
		return m == g.Self
	}
	now, live := g.fx.Peer(m.Node)
	return live && now == m
}

func (g *Group) linked(node id.Node) bool {
	_, live := g.fx.Peer(node)
	return live
}

func (g *Group) quorumLive() bool { return g.log.Members().majority(g.live) }

// Term is the current term.
func (g *Group) Term() id.Term { return g.hard.Term }

// Leader is the node that leads, as far as this one knows.
func (g *Group) Leader() id.Node { return g.leader }

// Commit is the index up to which entries may be applied and acknowledged.
func (g *Group) Commit() id.Index { return g.commit }

// Durable is the index up to which this replica's log is on stable storage.
func (g *Group) Durable() id.Index { return g.durable }

// Damaged reports whether Damage was called since the last refill.
func (g *Group) Damaged() bool { return g.damaged }

// Whole reports whether the log may be read and trimmed: it is neither being rewritten nor waiting for a refill.
func (g *Group) Whole() bool { return !g.rewriting && !g.log.hollow }
