// Package raftlite is the consensus of one partition, as a pure state machine: its owner reports what became durable and
// carries out the Work that it returns. It does no I/O and sees no entry's contents, only how far each moves the index.
//
// A group has one voter, which is its own majority.
package raftlite

import (
	"fmt"

	"millrace/shard/id"
)

// HardState must be durable before the node acts on it.
type HardState struct {
	Term id.Term
	Vote id.Node
}

// Fresh is the hard state of a replica that has seen no election. Its first term is 0, as a Kafka partition's first epoch is.
var Fresh = HardState{Term: id.NoTerm, Vote: id.NoNode}

type role uint8

const (
	follower role = iota
	candidate
	leader
)

// Work is what the owner must do next, in the order of the fields.
type Work struct {
	// Persist asks for the HardState to be stored, and reported to Persisted.
	Persist bool
	// StartTerm asks for a term-start control entry to be appended, and reported to Appended.
	StartTerm bool
	// Committed says that Commit has advanced, so there are entries to apply.
	Committed bool
}

// Progress is a point in a replica's storage.
type Progress struct {
	HardState
	Last id.Index
}

// Group is one replica's view of its group.
type Group struct {
	self      id.Node
	role      role
	written   Progress
	commit    id.Index
	termStart id.Index // the index of the leader's first entry; zero until that is appended
	work      Work
}

// New returns a follower that has the given storage and has applied nothing.
func New(self id.Node, stored Progress) Group {
	return Group{self: self, role: follower, written: stored}
}

// Campaign starts an election in the next term.
func (g *Group) Campaign() {
	g.role, g.termStart = candidate, 0
	g.written.HardState = HardState{Term: g.written.Term + 1, Vote: g.self}
	g.work.Persist = true
}

// Appended records that the leader wrote an entry of the given width, and returns the entry's index. A batch is as wide as
// its offsets, and a control entry counts one.
func (g *Group) Appended(width int64) id.Index {
	if g.role != leader || width <= 0 {
		panic(fmt.Sprintf("raftlite: an entry of width %d was appended in role %d", width, g.role))
	}
	g.written.Last += id.Index(width)
	if g.termStart == 0 {
		g.termStart = g.written.Last
	}
	return g.written.Last
}

// Persisted records that storage is durable up to an earlier result of Written.
func (g *Group) Persisted(p Progress) {
	switch {
	case p.Term != g.written.Term:
	case g.role == candidate:
		g.role, g.work.StartTerm = leader, true
	case g.termStart != 0 && p.Last >= g.termStart && p.Last > g.commit:
		// Entries of earlier terms commit only beneath one of this term.
		g.commit, g.work.Committed = p.Last, true
	}
}

// TakeWork returns the work that has built up, and forgets it.
func (g *Group) TakeWork() Work {
	w := g.work
	g.work = Work{}
	return w
}

// Written is everything handed to storage so far, durable or not.
func (g *Group) Written() Progress { return g.written }

// Commit is the index up to which entries may be applied and acknowledged.
func (g *Group) Commit() id.Index { return g.commit }

// Serving reports whether this replica leads and has committed an entry of its own term, so that its state is current.
func (g *Group) Serving() bool { return g.termStart != 0 && g.commit >= g.termStart }
