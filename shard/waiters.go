package shard

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard/id"
)

// waiter is told when an index has the copies that it needs, or with an error code that it may never have them.
type waiter struct {
	index id.Index
	committer
}

type committer interface{ committed(code int16) }

type onCommit func(code int16)

func (f onCommit) committed(code int16) { f(code) }

// waiters is in order of index. Telling one adds none.
type waiters []waiter

func (ws *waiters) answer(upTo id.Index, code int16) {
	count := 0
	for ; count < len(*ws) && (*ws)[count].index <= upTo; count++ {
		(*ws)[count].committed(code)
	}
	*ws = slices.Delete(*ws, 0, count)
}

// minCopies is min.insync.replicas, which as in Kafka cannot ask for more replicas than there are.
func (r *Replica) minCopies() int { return min(r.config.MinInSyncReplicas, len(r.replicas)) }

func (r *Replica) underReplicated() bool { return len(r.isr) < r.minCopies() }

// await tells c once everything appended so far has committed, with its copies, and after all that waited before it.
func (r *Replica) await(c committer) { r.awaitIn(&r.waiters, c) }

func (r *Replica) awaitIn(ws *waiters, c committer) {
	last := r.state.Outline.Last().Index
	if *ws = append(*ws, waiter{last, c}); last <= max(r.raft.Commit(), r.raft.Durable()) {
		r.answerWaiters()
	}
}

func (r *Replica) answerWaiters() {
	g := &r.raft
	if len(r.hasty) > 0 {
		r.hasty.answer(g.Durable(), 0)
	}
	if len(r.waiters) == 0 {
		return
	}
	if r.waiters.answer(min(g.Commit(), g.Copies(r.minCopies())), 0); r.underReplicated() {
		r.waiters.answer(g.Commit(), kerr.NotEnoughReplicasAfterAppend.Code)
	}
}

func (r *Replica) failWaiters(code int16) {
	const all = id.Index(1<<63 - 1)
	r.hasty.answer(all, code)
	r.waiters.answer(all, code)
}

// timeOut answers the clients' appends that are overdue. They may yet commit.
func (r *Replica) timeOut(overdue func(*Appends) bool) {
	for _, ws := range []*waiters{&r.hasty, &r.waiters} {
		*ws = slices.DeleteFunc(*ws, func(w waiter) bool {
			a, ok := w.committer.(*Append)
			if ok = ok && overdue(a.of); ok {
				a.committed(kerr.RequestTimedOut.Code)
			}
			return ok
		})
	}
}
