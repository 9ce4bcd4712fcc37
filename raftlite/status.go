package raftlite

import "millrace/shard/id"

// Status is a replica's view of its group, for operators and simulations.
type Status struct {
	Leading                     bool
	Leader, Vote                id.Node
	Term, LastTerm              id.Term
	Base, Commit, Durable, Last id.Index
	Awake, Damaged, Refilling   bool
	MembersEpoch                int32
	Members                     []MemberStatus
	// TermAt is for an index from Base to Last. It is valid until the group next changes.
	TermAt func(id.Index) id.Term
}

// MemberStatus is one member. Only a leader knows whether the others are in sync, and where their logs end.
type MemberStatus struct {
	id.Member
	Voter, Live, InSync bool
	Next                id.Offset
}

// Status describes the replica. Term and Vote are those that are durable.
func (g *Group) Status() Status {
	log, members := g.log, g.log.Members()
	s := Status{Leading: g.role == leading, Leader: g.leader, Vote: g.saved.Vote, Term: g.saved.Term, LastTerm: log.last.Term,
		Base: log.base.Index, Commit: min(g.commit, log.commit), Durable: min(g.durable, log.last.Index), Last: log.last.Index,
		Awake: g.Awake(), Damaged: g.damaged, Refilling: log.hollow, MembersEpoch: members.Epoch,
		TermAt: func(index id.Index) id.Term { return log.At(index).Term }}
	for _, m := range members.all() {
		member := MemberStatus{Member: m, Voter: members.isVoter(m), Live: g.live(m), Next: id.NoOffset}
		if m == g.Self {
			member.InSync, member.Next = s.Leading, log.last.Offset
		} else if s.Leading {
			f := g.follower(m)
			if member.InSync = f.inSync; f.match >= log.base.Index {
				member.Next = log.At(f.match).Offset
			}
		}
		s.Members = append(s.Members, member)
	}
	return s
}
