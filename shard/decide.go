package shard

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/netio/peer"
	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/wal/batch"
)

// Decide has the controller make a decision, wherever it leads. done runs here, once the records are committed, every live
// node sees their effect, and new partitions have leaders. With a nil response, the outcome is unknown.
func (s *Shard) Decide(request []byte, timeout time.Duration, done func(response []byte)) {
	owner := s.Owner(controlPartition)
	s.Send(owner, func() {
		owner.control.ask(request, timeout, func(response []byte) { owner.Send(s, func() { done(response) }) })
	})
}

// requests is this node's questions to the controller.
type requests struct {
	pending []*request
	round   int32
	told    sighting
}

type request struct {
	body     []byte
	deadline time.Time
	done     func(response []byte)

	round    int32
	sentTo   id.Node
	notUntil time.Time
	response []byte
	offset   id.Offset // where the log shows the response's effect
}

func (c *control) ask(body []byte, timeout time.Duration, done func([]byte)) {
	c.pending = append(c.pending, &request{body: body, deadline: c.shard.now.Add(timeout), done: done, sentTo: id.NoNode})
	c.stir()
}

// dispatch sends the requests that no leader has, and finishes those that are answered or overdue.
func (c *control) dispatch() {
	s, leader := c.shard, id.NoNode
	if c.replica != nil {
		leader = c.replica.raft.Leader()
	}
	var finished []*request
	c.pending = slices.DeleteFunc(c.pending, func(r *request) bool {
		if r.response != nil && c.published >= r.offset || s.now.After(r.deadline) {
			finished = append(finished, r)
			return true
		}
		if r.response == nil && r.sentTo == id.NoNode && leader != id.NoNode && !s.now.Before(r.notUntil) {
			c.send(r, leader)
		}
		return false
	})
	for _, r := range finished {
		if c.published < r.offset {
			r.response = nil
		}
		r.done(r.response)
	}
}

func (c *control) send(r *request, leader id.Node) {
	// The numbers start at random, as the answer to a request of this node's last run may still come.
	if c.round++; c.round == 1 {
		c.round = 2 + c.shard.Rand.Int32N(1<<30)
	}
	if r.round, r.sentTo = c.round, leader; leader == c.shard.Self.Node {
		c.queue = append(c.queue, &decision{from: leader, round: r.round, body: r.body})
		c.stir()
	} else {
		c.shard.tell(leader, peer.Request, controlPartition, &raftlite.Message{Round: r.round, Payload: r.body})
	}
}

// lost says that messages to or from a node may not have arrived.
func (c *control) lost(node id.Node) {
	delete(c.seenBy, node)
	if c.told.to == node {
		c.told.to = id.NoNode
	}
	for _, r := range c.pending {
		if r.sentTo == node {
			r.sentTo = id.NoNode
		}
	}
	c.stir()
}

func (c *control) answered(from id.Node, m *raftlite.Message) {
	i := slices.IndexFunc(c.pending, func(r *request) bool { return r.sentTo == from && r.round == m.Round })
	if i < 0 {
		return
	}
	if r := c.pending[i]; m.Flags == raftlite.Refused {
		r.sentTo, r.notUntil = id.NoNode, c.shard.now.Add(raftlite.TickInterval/2)
	} else {
		r.response, r.offset = append([]byte{}, m.Payload...), id.Offset(m.Index)
	}
}

// decisions is the leader's side: it decides one request at a time, each on the state that those before it left.
type decisions struct {
	queue    []*decision
	deciding bool
	decided  []*decision // committed, and waiting for the nodes to see them
	seenBy   map[id.Node]id.Offset
}

type decision struct {
	from   id.Node
	round  int32
	body   []byte // the request, and then the response
	offset id.Offset
	until  time.Time
}

func (c *control) decide() {
	r := c.replica
	for ; len(c.queue) > 0 && r.led == id.NoTerm; c.queue = c.queue[1:] {
		c.reply(c.queue[0], raftlite.Refused)
	}
	if len(c.queue) == 0 || !r.serving || c.deciding || !c.caughtUp() {
		return
	}
	d, term := c.queue[0], r.led
	c.queue, c.deciding, c.loading = c.queue[1:], true, true
	var records []batch.Record
	// A request for thousands of topics takes long enough for the shard to seem dead.
	c.shard.Compute(func() {
		c.machine.Lead(term)
		d.body, records = c.machine.Decide(d.body)
	}, func() {
		c.unload()
		switch d.offset = c.applied; {
		case !r.serving || r.led != term || c.shard.stopping:
			c.conclude(d, kerr.NotController.Code)
		case len(records) == 0:
			c.deciding = false
			c.reply(d, 0)
		default:
			r.appendOwn(records, func(code int16) { c.conclude(d, code) })
		}
	})
}

func (c *control) conclude(d *decision, code int16) {
	if c.deciding = false; code != 0 {
		c.reply(d, raftlite.Refused)
		return
	}
	d.offset, d.until = c.replica.high, c.shard.now.Add(settleTime)
	c.decided = append(c.decided, d)
}

// respond answers the decisions that every live node has seen.
func (c *control) respond() {
	if len(c.decided) == 0 {
		return
	}
	s := c.shard
	seen := c.seenBy[s.Self.Node]
	for _, n := range s.network.known {
		if c.live[n.id] {
			seen = min(seen, c.seenBy[n.id])
		}
	}
	for len(c.decided) > 0 && (c.decided[0].offset <= seen || s.now.After(c.decided[0].until) || c.replica.led == id.NoTerm) {
		c.reply(c.decided[0], 0)
		c.decided = c.decided[1:]
	}
}

func (c *control) reply(d *decision, flags raftlite.Flags) {
	m := &raftlite.Message{Flags: flags, Round: d.round}
	if flags == 0 {
		m.Index, m.Payload = id.Index(d.offset), d.body
	}
	if d.from == c.shard.Self.Node {
		c.answered(d.from, m)
		c.stir()
	} else {
		c.shard.tell(d.from, peer.Response, controlPartition, m)
	}
}
