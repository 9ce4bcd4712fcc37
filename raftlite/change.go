package raftlite

import (
	"cmp"
	"slices"

	"millrace/shard/id"
)

// transferTicks is how long a leader refuses writes for a transfer before it gives that up.
const transferTicks = 10

type transfer struct {
	to        id.Node
	ticks     int
	signalled bool
}

// reconcile makes the next change that the placement calls for: a node that is new, or has a new disk, becomes a learner,
// and a voter once it has caught up. Each change adds or removes one voter at most, and waits for the one before.
func (g *Group) reconcile() {
	members, since := g.log.membersAt(g.log.last.Index)
	if !g.Serving() || since > g.commit {
		return
	}
	for i, node := range g.placement.all() {
		m, live := g.fx.Peer(node)
		if !live {
			continue
		}
		f := g.follower(m)
		if promote := f != nil && !f.voter && f.inSync && i < len(g.placement.Voters); promote || f == nil {
			g.change(members.with(m, promote))
			return
		}
	}
	g.retireStrangers(members)
}

func (g *Group) change(next *Members) {
	entry := Entry{Position: Position{Term: g.hard.Term}, Members: next}
	g.track(next)
	g.fx.AppendControl(entry.Encode())
}

// retireStrangers ends the vote of a node that should only learn, which a forced recovery can have given it.
func (g *Group) retireStrangers(members *Members) {
	i := slices.IndexFunc(members.Voters, func(m id.Member) bool { return slices.Contains(g.placement.Learners, m.Node) })
	if i < 0 {
		return
	}
	if inSync := g.InSync(nil); slices.Contains(g.placement.Learners, g.Self.Node) {
		g.HandOver(func(id.Node) bool { return true })
	} else if !slices.ContainsFunc(g.placement.Voters, func(node id.Node) bool { return !slices.Contains(inSync, node) }) {
		g.change(members.with(members.Voters[i], false))
	}
}

// HandOver starts passing the leadership to the best placed voter that is in sync and that fit accepts. It reports whether
// a transfer is under way.
func (g *Group) HandOver(fit func(id.Node) bool) bool {
	if !g.Serving() {
		return g.role == leading && g.to != id.NoNode
	}
	for _, node := range g.placement.Voters {
		if fit(node) && slices.ContainsFunc(g.followers, func(f follower) bool { return f.Node == node && f.voter && f.inSync && !f.damaged && !f.unplaced }) {
			g.transfer = transfer{to: node}
			return true
		}
	}
	return false
}

// Prefer hands over to the first voter of the placement, if that is in sync.
func (g *Group) Prefer() {
	g.HandOver(func(node id.Node) bool { return node == g.placement.Voters[0] })
}

// finishTransfer waits for the commit too, so that no write is left with an unknown outcome.
func (g *Group) finishTransfer() {
	last := g.log.last.Index
	if g.to != id.NoNode && !g.signalled && g.commit == last &&
		slices.ContainsFunc(g.followers, func(f follower) bool { return f.Node == g.to && f.match == last }) {
		g.signalled = true
		g.send(g.to, &Message{Kind: TakeOver, Term: g.hard.Term})
	}
}

func (g *Group) tickTransfer() {
	if g.to == id.NoNode {
		return
	}
	if g.ticks++; g.ticks > transferTicks {
		// Whatever held it up, it is not tried again until it has answered.
		for i := range g.followers {
			if f := &g.followers[i]; f.Node == g.to && f.stage == streaming {
				f.inSync = false
				g.probe(f)
			}
		}
		g.transfer = transfer{to: id.NoNode}
	}
}

// Ailing reports whether a leader has a damaged follower that the group can do without during a refill.
func (g *Group) Ailing() bool { return g.ailing() != nil }

func (g *Group) ailing() *follower {
	if g.role != leading || g.damaged {
		return nil
	}
	for i := range g.followers {
		f := &g.followers[i]
		// Of two replicas neither can ever be spared, so writes wait for the refill.
		if f.damaged && f.stage == streaming && (!f.voter || len(g.placement.Voters) <= 2 || len(g.InSync(nil)) > g.log.Members().quorum() || !f.inSync) {
			return f
		}
	}
	return nil
}

// Heal refills the follower that is Ailing. That destroys its copy, so the owner first makes sure of its own.
func (g *Group) Heal() {
	if f := g.ailing(); f != nil {
		g.beginRefill(f)
	}
}

// Claim reports whether this is the survivor of two voters, and so holds every committed entry. It may go on alone if an
// arbiter grants it, and nobody else, the membership of the given epoch. replaced means that the other will never be back.
func (g *Group) Claim() (epoch int32, replaced, ok bool) {
	members, since := g.log.membersAt(g.log.last.Index)
	if len(members.Voters) != 2 || g.leader != id.NoNode || !g.mayLead() || g.quorumLive() {
		return 0, false, false
	}
	if since > g.commit {
		// The other may have lost the entry that made this one a voter, and still be committing alone.
		if before, _ := g.log.membersAt(since - 1); len(before.Voters) != 1 || !before.isVoter(g.Self) {
			return 0, false, false
		}
	}
	_, replaced = g.fx.Peer(members.Voters[1-slices.Index(members.Voters, g.Self)].Node)
	return members.Epoch, replaced, true
}

// Granted acts on the arbiter's grant, unless that is used already. It does so even if the other is back, as the other can
// get no grant of its own until the membership has changed. If the arbiter may have forgotten an earlier grant, it starts an era.
func (g *Group) Granted(epoch int32, doubtful bool) {
	switch members := g.log.Members(); {
	case members.Epoch != epoch || len(members.Voters) != 2 || !g.mayLead() || g.alone:
	case doubtful:
		g.seize(g.eraAbove(max(g.hard.Term, g.fx.Announced())))
	default:
		g.seize(g.hard.Term + 1)
	}
}

func (g *Group) seize(term id.Term) {
	g.stand(term)
	g.alone, g.timer = true, 0
}

// stuck reports whether no ordinary election is going to give the group a leader.
func (g *Group) stuck() bool {
	const enoughTries = 3
	return g.leader == id.NoNode && !g.alone && (!g.mayLead() || !g.quorumLive() || g.attempts >= enoughTries)
}

// Recover gives a group that has lost its majority a leader, at the cost of the entries that only the others had. The
// best log among the live nodes starts a new era as the only voter.
func (g *Group) Recover() {
	if !g.stuck() || g.rewriting || len(g.placement.all()) == 0 {
		return
	}
	g.role, g.asked, g.votes, g.timer = recovering, nil, nil, 0
	m := g.offer()
	g.broadcast(g.fx.Nodes(), &m)
	g.tallyRecovery()
}

// offer describes the log by what it holds, which for a hollow one is nothing.
func (g *Group) offer() Message {
	if g.log.hollow {
		return Message{Kind: Recovery, LogTerm: id.NoTerm}
	}
	return Message{Kind: Recovery, Index: g.log.last.Index, LogTerm: g.log.last.Term}
}

func (g *Group) answerRecovery(from id.Member, m *Message) {
	own := g.offer()
	better := cmp.Or(cmp.Compare(own.LogTerm, m.LogTerm), cmp.Compare(own.Index, m.Index), cmp.Compare(from.Node, g.Self.Node)) > 0
	// A campaign that is bound to fail shows in the attempts of the best log, which is the one that makes it.
	yields := !better && g.leader == id.NoNode && !g.alone
	g.send(from.Node, &Message{Kind: RecoveryReply, Term: max(g.hard.Term, g.fx.Announced()), Flags: refusedUnless(yields)})
	if better {
		g.Recover()
	}
}

func (g *Group) countRecovery(from id.Member, m *Message) {
	switch {
	case g.role != recovering:
	case m.has(Refused):
		g.role = following
		g.retryLater()
	default:
		if m.Term > g.hard.Term {
			g.enter(HardState{Term: m.Term, Vote: id.NoNode})
		}
		g.asked = append(g.asked, from)
		g.tallyRecovery()
	}
}

func (g *Group) tallyRecovery() {
	for _, node := range g.fx.Nodes() {
		if m, live := g.fx.Peer(node); live && !slices.Contains(g.asked, m) {
			return
		}
	}
	term := g.eraAbove(max(g.hard.Term, g.fx.Announced()))
	switch {
	case g.rewriting:
	case g.log.hollow:
		// It is about to forget what it acknowledged, so it must never vote in the old era again.
		g.enter(HardState{Term: term, Vote: id.NoNode})
		g.rewriting = true
		g.fx.Empty()
	default:
		g.seize(term)
	}
}

// eraAbove returns the first term of a later era. Each node has eras of its own, so that two that knew nothing of each
// other still differ.
func (g *Group) eraAbove(term id.Term) id.Term {
	nodes := g.placement.all()
	for term = term.NextEra(); int(term.Era()-1)%len(nodes) != max(slices.Index(nodes, g.Self.Node), 0); {
		term = term.NextEra()
	}
	return term
}

// Outbid has a leader start a term above the given one, as the log is about to take in entries that were written elsewhere.
func (g *Group) Outbid(term id.Term) {
	if term.Era() > g.hard.Term.Era() {
		g.seize(g.eraAbove(term))
		return
	}
	g.stand(max(term, g.hard.Term) + 1)
	g.askVoters(Vote, g.hard.Term)
}
