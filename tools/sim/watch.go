package main

import (
	"fmt"

	"millrace/shard"
	"millrace/shard/id"
	"millrace/shard/meta"
)

// watch checks Raft's rules against what each replica says of itself after every step.
type watch struct {
	groups   map[id.Partition]*group
	followed map[id.Partition]*partition // the ledger's, whose epochs it keeps current
}

// group is all that any replica of a partition has been seen to do.
type group struct {
	name     string
	replicas map[id.Member]*replica
	leaders  map[id.Term]id.Member
	term     id.Term // the highest that had a leader
	leader   id.Node
	eras     map[int32]*era
	// deleted means that a node has applied the deletion. If it restarts before it has stored that, it makes an empty replica.
	deleted bool
}

// era is what was committed between two forced recoveries.
type era struct {
	terms   []id.Term // by index; id.NoTerm where no replica was seen to commit
	commits []commit  // the highest of each leader
}

type commit struct {
	leaderTerm id.Term
	index      id.Index
}

// replica is a member as it was last seen.
type replica struct {
	sight
	process *process
	checked id.Index // its committed entries agree with the others' up to here
	kept    id.Index // it durably had the committed entries up to here
}

// sight is the part of a status whose changes matter.
type sight struct {
	Term, LastTerm              id.Term
	Vote, Leader                id.Node
	Commit, Durable, Last       id.Index
	Members                     int32
	Leading, Damaged, Refilling bool
}

func (c *cluster) group(p id.Partition, snapshot *meta.Snapshot) *group {
	g := c.groups[p]
	if g == nil {
		g = &group{name: fmt.Sprint(p.Topic, "-", p.Number), replicas: map[id.Member]*replica{}, leaders: map[id.Term]id.Member{},
			term: id.NoTerm, leader: id.NoNode, eras: map[int32]*era{}}
		if t := snapshot.TopicByID(p.Topic); t != nil {
			g.name = fmt.Sprint(t.Name, "-", p.Number)
		} else if p == meta.ControlPartition {
			g.name = meta.ControlTopic
		}
		c.groups[p] = g
	}
	return g
}

func (c *cluster) observe(p *process, s *shard.Shard) {
	for _, topic := range s.Meta().Deleted {
		for number := range int32(maxPartitions) {
			c.group(id.Partition{Topic: topic, Number: number}, s.Meta()).deleted = true
		}
	}
	for _, partition := range s.Partitions() {
		status, _ := s.Status(partition)
		now := sight{status.Term, status.LastTerm, status.Vote, status.Leader, status.Commit, status.Durable, status.Last,
			status.MembersEpoch, status.Leading, status.Damaged, status.Refilling}
		g := c.group(partition, s.Meta())
		c.watchTier(s, partition, g, &status)
		r := g.replicas[s.Self]
		if r == nil {
			r = &replica{sight: sight{Term: id.NoTerm, Vote: id.NoNode}}
			g.replicas[s.Self] = r
		}
		if r.sight == now && r.process == p || g.deleted {
			continue
		}
		if c.trace != nil {
			fmt.Fprintf(c.trace, "%s %s %s: %+v\n", c.timeOfDay(), p.name, g.name, now)
		}
		o := observation{cluster: c, group: g, replica: r, partition: partition, self: s.Self, status: status, restarted: r.process != p}
		o.checkVote()
		o.checkLog()
		if status.Leading {
			o.checkLeader()
		}
		o.report(p)
		r.sight, r.process = now, p
	}
}

// observation is a change in one replica.
type observation struct {
	cluster   *cluster
	group     *group
	replica   *replica
	partition id.Partition
	self      id.Member
	status    shard.Status
	restarted bool
}

func (o *observation) broken(format string, facts ...any) {
	require(false, errUnsafe, "node %d, %s: %s", o.self.Node, o.group.name, fmt.Sprintf(format, facts...))
}

func (o *observation) era() *era {
	number := o.status.LastTerm.Era()
	if o.group.eras[number] == nil {
		o.group.eras[number] = &era{}
	}
	return o.group.eras[number]
}

// checkVote relies on a status showing only the term and the vote that the replica may act on.
func (o *observation) checkVote() {
	was, is := o.replica, &o.status
	if is.Term < was.Term || is.Term == was.Term && was.Vote != id.NoNode && is.Vote != was.Vote {
		o.broken("it had term %d and vote %d, and now has term %d and vote %d", was.Term, was.Vote, is.Term, is.Vote)
	}
}

func (o *observation) checkLog() {
	r, s := o.replica, &o.status
	if s.Refilling || s.LastTerm.Era() != r.LastTerm.Era() {
		r.checked, r.kept = 0, 0
	}
	if s.Refilling {
		return
	}
	if s.Last < r.kept {
		o.broken("it had the committed entries up to %d on disk, and now its log ends at %d", r.kept, s.Last)
	}
	if r.kept = max(r.kept, min(s.Commit, s.Durable)); o.restarted {
		r.checked = 0
	}
	e := o.era()
	for len(e.terms) <= int(s.Commit) {
		e.terms = append(e.terms, id.NoTerm)
	}
	for index := max(min(r.checked, s.Commit), s.Base, 1); index <= s.Commit; index++ {
		term := s.TermAt(index)
		if known := e.terms[index]; known != id.NoTerm && known != term {
			o.broken("it has committed entry %d of term %d, and another replica one of term %d", index, term, known)
		}
		e.terms[index] = term
	}
	r.checked = s.Commit
}

func (o *observation) checkLeader() {
	r, s, e := o.replica, &o.status, o.era()
	if o.restarted || !r.Leading || r.Term != s.Term {
		o.checkElection()
		return
	}
	if s.Commit <= r.Commit {
		return
	}
	if term := s.TermAt(s.Commit); term != s.Term {
		o.broken("as leader of term %d it committed up to entry %d, which is of term %d", s.Term, s.Commit, term)
	}
	if last := len(e.commits) - 1; last >= 0 && e.commits[last].leaderTerm == s.Term {
		e.commits = e.commits[:last]
	}
	e.commits = append(e.commits, commit{s.Term, s.Commit})
}

func (o *observation) checkElection() {
	c, g, s, e := o.cluster, o.group, &o.status, o.era()
	if other, ok := g.leaders[s.Term]; ok {
		o.broken("it was elected in term %d, and so was node %d", s.Term, other.Node)
	}
	for _, known := range e.commits {
		if known.leaderTerm < s.Term && (known.index > s.Last || known.index >= s.Base && s.TermAt(known.index) != e.terms[known.index]) {
			o.broken("it leads term %d without entry %d, which was committed in term %d", s.Term, known.index, known.leaderTerm)
		}
	}
	voters, backers := 0, 0
	for _, m := range s.Members {
		if !m.Voter {
			continue
		}
		// One that is in a later term already may have voted unseen.
		r := g.replicas[m.Member]
		if voters++; m.Member == o.self && s.Vote == o.self.Node || r != nil && (r.Term > s.Term || r.Term == s.Term && r.Vote == o.self.Node) {
			backers++
		}
	}
	if 2*backers <= voters {
		o.broken("it leads term %d, and only %d of its %d voters have that vote on disk", s.Term, backers, voters)
	}
	if s.Term.Era() > g.term.Era() {
		require(c.forcing, errUnsafe, "%s was recovered by force, and nobody asked for that", g.name)
		c.counts[forcedRecoveries]++
	} else if voters == 1 && s.MembersEpoch > o.replica.Members && s.Term.Era() == 0 {
		c.counts[grants]++
	}
	if g.leaders[s.Term] = o.self; s.Term > g.term {
		g.term, g.leader = s.Term, o.self.Node
	}
	if p := c.followed[o.partition]; p != nil {
		p.epoch = g.term
	}
	c.counts[elections]++
}

// report counts what has happened, and springs the traps that wait for it.
func (o *observation) report(p *process) {
	c, was, is := o.cluster, o.replica, &o.status
	happened := func(m moment, when bool) {
		if when && !o.restarted {
			c.spring(m, p.host)
		}
	}
	count := func(e event, when bool) bool {
		if when && !o.restarted {
			c.counts[e]++
		}
		return when
	}
	count(damageFound, is.Damaged && !was.Damaged)
	if is.Damaged && !was.Damaged {
		require(p.host == c.victim, errLost, "%s finds %s damaged, and nothing has harmed its disk", p.name, o.group.name)
	}
	happened(voted, is.Vote != id.NoNode && (is.Term != was.Term || is.Vote != was.Vote))
	happened(elected, is.Leading && !was.Leading)
	happened(appended, is.Last > was.Last)
	happened(committed, is.Leading && is.Commit > was.Commit)
	happened(truncated, count(truncations, is.Last < was.Last && !was.Refilling && !is.Refilling))
	happened(emptied, count(refills, is.Refilling && !was.Refilling))
	happened(refilled, was.Refilling && !is.Refilling)
	happened(regrouped, count(memberChanges, is.Leading && is.MembersEpoch > was.Members))
}
