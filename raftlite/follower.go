package raftlite

import "millrace/shard/id"

// followerState holds for one term.
type followerState struct {
	verified id.Index // the log is the leader's up to here
	acked    id.Index
	round    int32
	// refilling means that the log has the leader's batches up to the offset copied, and no others.
	refilling bool
	copied    id.Offset
}

// obey takes a message from the leader of the current term.
func (g *Group) obey(leader id.Node, m *Message) {
	if g.leader != leader {
		g.role, g.leader, g.election = following, leader, election{}
	}
	if m.Kind != TakeOver && m.Round != g.round {
		g.round, g.refilling = m.Round, false
	}
	switch {
	case m.Kind == TakeOver:
		if g.mayLead() {
			g.campaign()
		}
	case g.rewriting:
		// Rewritten asks the leader to try again.
		g.refilling = false
	case m.Kind >= RefillBegin:
		g.refill(m)
	case g.log.hollow || g.log.last.Index > 0 && g.log.last.Term.Era() < m.Term.Era():
		// After a forced recovery, even what it has committed may not be the leader's.
		g.reply(Refused | Hollow)
	default:
		g.takeEntries(m)
	}
}

func (g *Group) takeEntries(m *Message) {
	last := g.log.last.Index
	if m.Index < g.commit || m.Index > last || g.log.At(m.Index).Term != m.LogTerm {
		g.refuse(max(min(m.Index, g.log.endOfTerm(m.LogTerm)), g.commit))
		return
	}
	g.verified = max(g.verified, m.Index)
	if m.Kind == Batches || m.Kind == Control {
		if !g.store(m) {
			return
		}
		g.verified = g.log.last.Index
	}
	g.commit = max(g.commit, min(m.Commit, g.verified))
	g.log.fold(m.Floor)
	if m.Kind == Probe {
		g.reply(0)
	}
}

// store appends the entry of a message that follows a place where the logs agree.
func (g *Group) store(m *Message) bool {
	term := m.LogTerm
	if m.Kind == Control {
		e, err := decodeEntry(m.Payload)
		if term = e.Term; err != nil || term < m.LogTerm || term > m.Term {
			g.reply(Refused | Busy)
			return false
		}
	}
	switch {
	case m.Index < g.log.last.Index && g.log.At(m.Index+1).Term == term:
		// It has this one already, and perhaps more.
		g.refuse(g.log.endOfTerm(term))
	case m.Index < g.log.last.Index:
		g.rewriting = true
		g.fx.Truncate(g.log.At(m.Index))
	case m.Kind == Control:
		g.fx.AppendControl(m.Payload)
		return true
	case g.fx.AppendBatches(m):
		return true
	default:
		g.reply(Refused | Busy)
	}
	return false
}

func (g *Group) refuse(hint id.Index) {
	g.send(g.leader, &Message{Kind: Reply, Flags: Refused, Term: g.hard.Term, Round: g.round, Index: hint, LogTerm: g.log.At(hint).Term})
}

func (g *Group) reply(flags Flags) {
	if g.damaged {
		flags |= Damaged
	}
	if g.placement.Voters == nil {
		flags |= Unplaced
	}
	g.acked = min(g.durable, g.verified)
	g.send(g.leader, &Message{Kind: Reply, Flags: flags, Term: g.hard.Term, Round: g.round, Commit: g.acked})
}

func (g *Group) acknowledge() {
	if g.leader != id.NoNode && g.Whole() && min(g.durable, g.verified) > g.acked {
		g.reply(0)
	}
}

func (g *Group) refill(m *Message) {
	switch at := id.Offset(m.Index); {
	case m.Kind == RefillBegin:
		g.rewriting, g.refilling, g.copied, g.verified, g.acked = true, true, at, 0, 0
		g.fx.Hollow(at)
	case !g.refilling || at != g.copied:
		g.reply(Refused | Busy)
	case m.Kind == RefillBatches && g.fx.AppendBatches(m):
		g.copied += id.Offset(m.Width)
	case m.Kind == RefillEnd && g.fx.Install(m.Payload):
		g.rewriting, g.refilling = true, false
	default:
		g.refilling = false
		g.reply(Refused | Busy)
	}
}

// Rewritten says that Truncate, Hollow, Install or Empty is finished, and that the whole log is durable.
func (g *Group) Rewritten() {
	g.rewriting, g.durable, g.commit = false, g.log.last.Index, g.log.commit
	switch g.damaged = g.damaged && !g.log.hollow; {
	case g.refilling:
		g.reply(Hollow)
	case g.leader != id.NoNode:
		g.send(g.leader, &Message{Kind: Wake})
	case g.role == recovering:
		g.tallyRecovery()
	default:
		g.await(polite)
	}
}
