package raftlite

import (
	"slices"

	"millrace/shard/id"
)

const (
	// retryTicks is how long a leader waits for the answer to a probe, or after a follower was busy.
	retryTicks = 3
	// silentTicks is how long it waits for any other answer before it asks.
	silentTicks = 20
)

type leadership struct {
	followers []follower
	termStart id.Index
	recent    id.Index // the commit index at the last tick
	tell      id.Index // a commit index that followers should hear of now
	unserved  int      // ticks for which it has been damaged and unable to commit
	restless  bool     // it has a reason for one more tick
	transfer
}

type stage uint8

const (
	absent    stage = iota // there is no link to it
	probing                // the leader waits to hear where the logs agree
	streaming              // entries go as they come, as fast as the link allows
	hollowing              // it is dropping its log for a refill
	copying
)

type follower struct {
	id.Member
	voter bool
	stage stage
	round int32
	sent  id.Index // the next entry to send follows this one
	match id.Index // it durably has the log up to here
	told  id.Index // the commit index that it knows
	quiet int      // ticks since it last answered

	inSync   bool
	damaged  bool
	unplaced bool
	goal     id.Index // the end of the log when it last had the goal before
	lag      int      // ticks since then

	copied      id.Offset
	compactions int32
}

func (g *Group) lead() {
	members, alone := g.log.Members(), g.alone
	g.role, g.leader, g.election = leading, g.Self.Node, election{}
	g.leadership = &leadership{termStart: g.log.last.Index + 1, restless: true, transfer: transfer{to: id.NoNode}}
	start := Entry{Position: Position{Term: g.hard.Term}}
	if alone {
		// A recovery may start from an old membership, and no epoch may come twice.
		members = members.ledBy(g.Self)
		members.Epoch = max(members.Epoch, int32(g.hard.Term.EraStart()))
		start.Members = members
	}
	g.track(members)
	g.fx.AppendControl(start.Encode())
	if !g.quorumLive() {
		g.stepDown()
	}
}

// track makes the list of followers agree with a membership.
func (g *Group) track(members *Members) {
	var list []follower
	for _, m := range members.all() {
		if m == g.Self {
			continue
		}
		f := follower{Member: m, sent: g.log.last.Index}
		if known := g.follower(m); known != nil {
			f = *known
		} else if g.live(m) {
			f.stage = streaming
		}
		f.voter = members.isVoter(m)
		list = append(list, f)
	}
	g.followers = list
}

func (g *Group) follower(m id.Member) *follower {
	for i := range g.followers {
		if g.followers[i].Member == m {
			return &g.followers[i]
		}
	}
	return nil
}

// resign wakes the followers of a leader that is about to be none.
func (g *Group) resign() {
	if g.role != leading {
		return
	}
	for i := range g.followers {
		g.send(g.followers[i].Node, &Message{Kind: Resign, Term: g.hard.Term})
	}
	g.role, g.leader, g.leadership = following, id.NoNode, nil
}

func (g *Group) stepDown() {
	g.resign()
	g.await(polite)
}

func (g *Group) followerChanged(node id.Node) {
	g.restless = true
	for i := range g.followers {
		if f := &g.followers[i]; f.Node == node {
			if f.stage, f.inSync, f.sent = absent, false, g.log.last.Index; g.live(f.Member) {
				g.probe(f)
			}
		}
	}
	if !g.quorumLive() {
		g.stepDown()
	}
}

func (g *Group) message(f *follower, kind Kind) Message {
	f.told = min(g.commit, f.sent)
	return Message{Kind: kind, Term: g.hard.Term, Round: f.round, Index: f.sent, LogTerm: g.log.At(f.sent).Term, Commit: g.commit, Floor: g.log.base.Index}
}

// probe starts a new round, by asking whether the follower has what was last sent to it.
func (g *Group) probe(f *follower) {
	if !g.live(f.Member) {
		return
	}
	f.stage, f.round, f.quiet, f.sent = probing, f.round+1, 0, max(f.sent, g.log.base.Index)
	g.notify(f, Probe)
}

func (g *Group) notify(f *follower, kind Kind) {
	m := g.message(f, kind)
	g.send(f.Node, &m)
}

func (g *Group) takeReply(from id.Member, m *Message) {
	if g.role != leading {
		return
	}
	f := g.follower(from)
	if f == nil || m.Round != f.round || f.stage == absent || m.Commit > g.log.last.Index {
		return
	}
	f.quiet = 0
	switch {
	case m.has(Busy):
		f.stage, f.round = probing, f.round+1
	case m.has(Hollow) && !m.has(Refused):
		if f.stage == hollowing {
			f.stage = copying
		}
	case m.has(Hollow):
		g.beginRefill(f)
	case m.has(Refused):
		g.backUp(f, min(m.Index, g.log.endOfTerm(m.LogTerm)))
	case f.stage == probing || f.stage == streaming:
		f.stage, f.match, f.damaged, f.unplaced = streaming, max(f.match, m.Commit), m.has(Damaged), m.has(Unplaced)
		g.restless = g.restless || f.damaged
		g.advanceCommit()
		if !f.inSync && f.match >= max(g.recent, g.termStart) {
			f.inSync, f.lag, g.restless = true, 0, true
		}
	}
}

func (g *Group) backUp(f *follower, to id.Index) {
	same := f.stage == probing && f.sent == to
	switch f.sent = to; {
	case to < g.log.base.Index:
		g.beginRefill(f)
	case same:
		f.round++ // asking again at once would only spin
	default:
		g.probe(f)
	}
}

// Copies returns the index up to which at least n voters durably have a leader's log.
func (g *Group) Copies(n int) (index id.Index) {
	try := func(candidate id.Index) {
		have := 0
		if g.durable >= candidate {
			have++
		}
		for i := range g.followers {
			if f := &g.followers[i]; f.voter && f.match >= candidate {
				have++
			}
		}
		if have >= n {
			index = max(index, candidate)
		}
	}
	try(g.durable)
	for i := range g.followers {
		try(g.followers[i].match)
	}
	return index
}

func (g *Group) advanceCommit() {
	index := g.Copies(g.log.Members().quorum())
	// Entries of earlier terms commit only beneath one of this term.
	if index <= g.commit || index < g.termStart {
		return
	}
	if g.Eager || g.log.count(index) > g.log.count(g.commit) {
		g.tell = index
	}
	g.commit = index
}

// Replicate sends what the followers lack. The owner calls it once for each run of calls after which Behind is true.
func (g *Group) Replicate() {
	if g.role != leading {
		return
	}
	for i := range g.followers {
		switch f := &g.followers[i]; f.stage {
		case streaming:
			g.stream(f)
		case copying:
			g.copyTo(f)
		default:
		}
	}
	g.finishTransfer()
}

// Behind reports whether Replicate has anything to do.
func (g *Group) Behind() bool {
	if g.role != leading {
		return false
	}
	for i := range g.followers {
		if f := &g.followers[i]; f.stage == copying || f.stage == streaming && (f.sent < g.log.last.Index || f.told < g.tell) {
			return true
		}
	}
	return g.to != id.NoNode && !g.signalled
}

func (g *Group) stream(f *follower) {
	if f.sent < g.log.base.Index {
		g.beginRefill(f)
		return
	}
	for f.sent < g.log.last.Index {
		from, limit, told := g.log.At(f.sent).Offset, g.log.last.Offset, f.told
		if n := g.log.count(f.sent); n < len(g.log.entries) {
			next := &g.log.entries[n]
			if limit = next.Offset; limit == from {
				m := g.message(f, Control)
				m.Payload = next.Encode()
				g.send(f.Node, &m)
				f.sent++
				continue
			}
		}
		m := g.message(f, Batches)
		end := g.fx.SendBatches(f.Node, &m, from, limit)
		if end == from {
			f.told = told
			return
		}
		f.sent += id.Index(end - from)
	}
	if f.told < g.tell {
		g.notify(f, Notice)
	}
}

func (g *Group) beginRefill(f *follower) {
	*f = follower{Member: f.Member, voter: f.voter, stage: hollowing, round: f.round + 1, sent: g.log.last.Index}
	extent := g.fx.Extent()
	f.copied, f.compactions = extent.Needed, extent.Compactions
	g.send(f.Node, g.refillMessage(f, RefillBegin))
}

func (g *Group) refillMessage(f *follower, kind Kind) *Message {
	return &Message{Kind: kind, Term: g.hard.Term, Round: f.round, Index: id.Index(f.copied)}
}

// copyTo sends every batch that the log holds, and then, with no entry between, the state at its end.
func (g *Group) copyTo(f *follower) {
	// A copy that mixed two compactions could have a key and lack its tombstone.
	if extent := g.fx.Extent(); extent.First > f.copied || extent.Compactions != f.compactions {
		g.beginRefill(f)
		return
	}
	for f.copied < g.log.last.Offset {
		end := g.fx.SendBatches(f.Node, g.refillMessage(f, RefillBatches), f.copied, g.log.last.Offset)
		if end == f.copied {
			return
		}
		f.copied = end
	}
	g.fx.SendState(f.Node, g.refillMessage(f, RefillEnd))
	f.stage, f.sent, f.quiet = probing, g.log.last.Index, 0
}

func (g *Group) tickLeader() {
	if g.unserved++; !g.damaged || g.commit > g.recent || g.commit == g.log.last.Index {
		g.unserved = 0
	}
	g.recent, g.tell, g.restless = g.commit, g.commit, false
	floor := min(g.commit, g.durable)
	for i := range g.followers {
		f := &g.followers[i]
		floor = min(floor, f.match)
		g.tickFollower(f)
	}
	g.log.fold(floor)
	g.tickTransfer()
	g.reconcile()
	// What its followers lack may be just what it cannot read, and they can elect one of themselves.
	if g.unserved > silentTicks {
		g.stepDown()
	}
}

func (g *Group) tickFollower(f *follower) {
	if f.lag++; f.match >= f.goal {
		f.goal, f.lag = g.log.last.Index, 0
	}
	f.inSync = f.inSync && f.lag <= g.LagTicks
	switch f.quiet++; {
	case f.stage == absent || f.stage == copying:
	case f.stage == streaming && f.match == g.log.last.Index:
		f.quiet = 0
	case f.stage == probing && f.quiet%retryTicks == 0:
		// The round stays, or an answer that is merely slow would never count.
		f.sent = max(f.sent, g.log.base.Index)
		g.notify(f, Probe)
	case f.stage == streaming && f.quiet%silentTicks == 0 && f.sent >= g.log.base.Index:
		g.notify(f, Probe)
	}
}

func (g *Group) leaderAwake() bool {
	if len(g.followers) == 0 && len(g.placement.Voters)+len(g.placement.Learners) <= 1 {
		return false
	}
	last := g.log.last.Index
	return g.restless || g.recent < last || g.to != id.NoNode || slices.ContainsFunc(g.followers, func(f follower) bool {
		return f.stage != absent && (f.stage != streaming || f.match < last || f.told < last)
	})
}

// Serving reports whether this replica leads, has committed an entry of its own term, and is not handing over. Only then
// may the owner append, and its state is current.
func (g *Group) Serving() bool {
	return g.role == leading && g.commit >= g.termStart && g.to == id.NoNode
}

// InSync appends to dst the voters that are live and caught up, this one first. It is for a leader.
func (g *Group) InSync(dst []id.Node) []id.Node {
	dst = append(dst, g.Self.Node)
	for i := range g.followers {
		if f := &g.followers[i]; f.voter && f.inSync {
			dst = append(dst, f.Node)
		}
	}
	return dst
}

// Needed returns the lowest offset that a live follower has yet to get, so that compaction leaves it alone.
func (g *Group) Needed() id.Offset {
	index := g.commit
	if g.role == leading {
		for i := range g.followers {
			switch f := &g.followers[i]; f.stage {
			case absent:
			case hollowing, copying:
				return 0
			default:
				if f.stage == streaming || f.lag <= g.LagTicks {
					index = min(index, f.match)
				}
			}
		}
	}
	return g.log.At(max(index, g.log.base.Index)).Offset
}
