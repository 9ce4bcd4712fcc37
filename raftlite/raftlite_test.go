package raftlite

import "testing"

func TestLeadsOnlyAfterItsVoteIsDurable(t *testing.T) {
	g := New(1, Progress{HardState: Fresh})
	before := g.Written()
	g.Campaign()
	g.Persisted(before)
	if w := g.TakeWork(); w != (Work{Persist: true}) {
		t.Fatalf("before the vote is durable the work is %+v", w)
	}
	g.Persisted(g.Written())
	if w := g.TakeWork(); w != (Work{StartTerm: true}) || g.Written().HardState != (HardState{Term: 0, Vote: 1}) {
		t.Fatalf("work %+v in state %+v", w, g.Written())
	}
}

func TestOldEntriesCommitOnlyBeneathTheTermStart(t *testing.T) {
	g := New(1, Progress{HardState: HardState{Term: 4, Vote: 1}, Last: 100})
	g.Campaign()
	voted := g.Written()
	g.Persisted(voted)
	g.Appended(1)
	started := g.Written()
	g.Appended(10)
	if g.Persisted(voted); g.Commit() != 0 || g.Serving() {
		t.Fatalf("committed %d before the term start was durable", g.Commit())
	}
	if g.Persisted(started); g.Commit() != 101 || !g.Serving() {
		t.Fatalf("commit %d, serving %v; want 101, true", g.Commit(), g.Serving())
	}
}
