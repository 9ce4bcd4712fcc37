package raftlite

import (
	"cmp"
	"slices"

	"millrace/shard/id"
)

// How many ticks the best placed voter waits before it tries.
const (
	prompt     = 0  // its leader is gone
	polite     = 2  // another may be trying already
	patient    = 8  // the group is new or has restarted, and its first replica should have the time to win
	lastResort = 30 // it is leaving, or damaged
	// rankTicks separates one voter's try from the next one's.
	rankTicks  = 2
	maxBackoff = 10
)

type election struct {
	timer    int // ticks until the next try; zero for none
	attempts int
	asked    []id.Member // those that granted the pre-vote or the recovery
	votes    []id.Member // in this term. They still count while it canvasses for the next, or a slow disk would never win
	// alone means that it has leave to lead without votes.
	alone bool
	// refused is a pre-vote that came while there was a leader. Its sender has usually just noticed the loss first.
	refused *refusedPreVote
}

type refusedPreVote struct {
	from id.Member
	Message
}

// mayLead is false for a log of an earlier era than its term: a forced recovery has overruled it.
func (g *Group) mayLead() bool {
	return g.placement.Voters != nil && g.Whole() && g.log.Members().isVoter(g.Self) && g.log.last.Term.Era() == g.hard.Term.Era()
}

// rank counts the live nodes that the placement prefers to this one.
func (g *Group) rank() (ahead int) {
	for _, node := range g.placement.Voters {
		if node == g.Self.Node {
			break
		}
		if m, live := g.fx.Peer(node); live && g.log.Members().isVoter(m) {
			ahead++
		}
	}
	return ahead
}

func (g *Group) delay(ticks int) int {
	if (g.damaged || g.Leaving) && len(g.log.Members().Voters) > 1 {
		ticks += lastResort
	}
	return ticks + rankTicks*g.rank()
}

// await sets the time of the next try. A replica that could not win holds no timer, until PeerChanged or Rewritten.
func (g *Group) await(ticks int) {
	if g.timer = 0; !g.mayLead() || !g.quorumLive() {
		return
	}
	if g.timer = g.delay(ticks); g.timer == 0 {
		g.canvass()
	}
}

func (g *Group) retryLater() {
	g.await(polite + 1 + g.Rand.IntN(rankTicks+min(g.attempts, maxBackoff)))
}

// follow enters a later term, whose leader is not yet known.
func (g *Group) follow(term id.Term) {
	g.resign()
	g.enter(HardState{Term: term, Vote: id.NoNode})
	g.role = following
	g.retryLater()
}

func (g *Group) enter(h HardState) {
	g.leader, g.followerState = id.NoNode, followerState{}
	g.votes, g.alone, g.refused = nil, false, nil
	g.setHard(h)
}

func (g *Group) loseLeader(ticks int) {
	g.former, g.leader, g.attempts, g.refilling = g.leader, id.NoNode, 0, false
	r := g.refused
	if g.refused = nil; r == nil {
		g.await(ticks)
		return
	}
	g.await(polite)
	g.answerPreVote(r.from, &r.Message)
}

func (g *Group) askVoters(kind Kind, term id.Term) {
	for _, voter := range g.log.Members().Voters {
		if voter != g.Self && g.live(voter) {
			g.ask(voter.Node, kind, term)
		}
	}
}

func (g *Group) ask(to id.Node, kind Kind, term id.Term) {
	g.send(to, &Message{Kind: kind, Term: term, Index: g.log.last.Index, LogTerm: g.log.last.Term})
}

func (g *Group) canvass() {
	g.attempts++
	if g.retryLater(); g.timer == 0 {
		return
	}
	g.role, g.asked = canvassing, nil
	g.askVoters(PreVote, g.hard.Term+1)
	g.countPreVote(g.Self, &Message{Term: g.hard.Term + 1})
}

// compareLogs says whether the log that m describes is behind (-1), level with or ahead of this one.
func (g *Group) compareLogs(m *Message) int {
	return cmp.Or(cmp.Compare(m.LogTerm, g.log.last.Term), cmp.Compare(m.Index, g.log.last.Index))
}

// backs reports whether a candidate's log is sure to hold every committed entry. The other of two voters always does, and
// a damaged one must let it lead, as what only it has may be what it cannot read.
func (g *Group) backs(candidate id.Member, m *Message) bool {
	members := g.log.Members()
	return g.compareLogs(m) >= 0 ||
		g.damaged && g.mayLead() && len(members.Voters) == 2 && members.isVoter(candidate) && g.log.MembersSince() <= g.commit
}

func (g *Group) answerPreVote(from id.Member, m *Message) {
	if g.leader == from.Node && m.Term > g.hard.Term {
		g.refused = nil
		g.loseLeader(polite)
	}
	granted := g.leader == id.NoNode && m.Term > g.hard.Term && g.backs(from, m)
	reply := &Message{Kind: PreVoteReply, Term: g.hard.Term, Flags: refusedUnless(granted)}
	if granted {
		reply.Term = m.Term
	}
	g.send(from.Node, reply)
	switch prefers := g.placement.Voters; {
	case g.role == leading:
		g.wake(from)
	case g.leader != id.NoNode:
		g.refused = &refusedPreVote{from, Message{Term: m.Term, Index: m.Index, LogTerm: m.LogTerm}}
	case !granted:
		// A voter that was placed ahead cannot win, so there is no need to wait for it.
		if g.role == following && g.timer > 0 && g.delay(0) < lastResort && g.compareLogs(m) < 0 && g.log.last.Term == g.hard.Term {
			g.canvass()
		}
	case g.role == canvassing && slices.Index(prefers, from.Node) < slices.Index(prefers, g.Self.Node):
		// Each would grant the other's pre-vote, and they would split the vote.
		g.role = following
	case g.timer > 0:
		g.timer = max(g.timer, polite)
	}
}

func (g *Group) countPreVote(from id.Member, m *Message) {
	switch {
	case m.has(Refused):
		if m.Term > g.hard.Term {
			g.follow(m.Term)
		}
	case g.role == canvassing && m.Term == g.hard.Term+1:
		if g.asked = append(g.asked, from); g.won(g.asked) {
			g.campaign()
		}
	}
}

func (g *Group) won(grants []id.Member) bool {
	return g.log.Members().majority(func(m id.Member) bool { return slices.Contains(grants, m) })
}

func (g *Group) campaign() {
	g.stand(g.hard.Term + 1)
	g.askVoters(Vote, g.hard.Term)
}

func (g *Group) stand(term id.Term) {
	g.resign()
	g.enter(HardState{Term: term, Vote: g.Self.Node})
	g.role, g.votes = campaigning, []id.Member{g.Self}
	g.retryLater()
}

func (g *Group) answerVote(from id.Member, m *Message) {
	// A vote need not name the disk: one that has won a term can be replaced only in a later one.
	granted := (g.hard.Vote == from.Node || g.hard.Vote == id.NoNode && g.leader == id.NoNode) && g.backs(from, m)
	if granted {
		g.setHard(HardState{Term: g.hard.Term, Vote: from.Node})
	}
	g.send(from.Node, &Message{Kind: VoteReply, Term: g.hard.Term, Flags: refusedUnless(granted)})
}

func (g *Group) countVote(from id.Member, m *Message) {
	if g.votes != nil && !m.has(Refused) {
		g.votes = append(g.votes, from)
		g.tally()
	}
}

func (g *Group) tally() {
	if g.votes != nil && g.hard == g.saved && (g.alone || g.won(g.votes)) {
		g.lead()
	}
}

// wake answers a replica that has just appeared, or has lost track.
func (g *Group) wake(from id.Member) {
	switch voter := g.log.Members().isVoter(from); {
	case g.role == leading:
		if f := g.follower(from); f != nil {
			g.probe(f)
		}
	case g.role == campaigning && voter:
		g.ask(from.Node, Vote, g.hard.Term)
	case g.role == canvassing && voter:
		g.ask(from.Node, PreVote, g.hard.Term+1)
	}
}
