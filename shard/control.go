package shard

import (
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"millrace/netio/peer"
	"millrace/raftlite"
	"millrace/shard/config"
	"millrace/shard/controller"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

const (
	// settleTime is the longest that an answer, or a start, waits for leaders and for the other nodes.
	settleTime = 3 * time.Second
	// ownTimeout is for the node's own requests, which it makes again.
	ownTimeout = 10 * time.Second
)

var controlPartition = meta.ControlPartition

var controlConfig = &config.Topic{
	Compact: true, SegmentBytes: 8 << 20, SegmentMs: math.MaxInt64, MaxCompactionLagMs: math.MaxInt64,
	MinCleanableDirtyRatio: 0.5, Rules: batch.Rules{MaxBytes: math.MaxInt32},
}

// control is a node's copy of the controller. It follows the controller's log, hears the leaders' announcements, and
// shows every shard the result.
type control struct {
	shard   *Shard
	replica *Replica // nil until the node has a cluster
	machine *controller.Controller
	founding
	requests
	decisions

	applied  id.Offset
	refills  int
	loading  bool     // a worker has the machine
	broken   bool     // the log cannot be read until it is refilled
	deferred []func() // what waits for the machine

	stirred    bool
	stale      bool // the machine has changed since the last snapshot
	publishing bool
	published  id.Offset
	// young is the topics whose new partitions have no leaders yet, and until when that is worth waiting for.
	young map[id.UUID]time.Time

	announcers           map[id.Partition]announcer
	live                 map[id.Node]bool
	erasing              map[id.UUID]bool
	current, registering bool
	readyBy              time.Time // zero once the node serves
}

func (s *Shard) startControl() {
	c := &control{shard: s, machine: controller.New(s.Config, rand.New(rand.NewPCG(s.Rand.Uint64(), s.Rand.Uint64()))), stale: true, readyBy: s.now.Add(settleTime),
		announcers: map[id.Partition]announcer{}, young: map[id.UUID]time.Time{}, live: map[id.Node]bool{}, erasing: map[id.UUID]bool{}}
	c.fresh, c.seenBy, c.told = map[id.Node]id.UUID{s.Self.Node: s.Self.Disk}, map[id.Node]id.Offset{}, sighting{to: id.NoNode}
	s.control = c
	if s.Identity.Cluster == (id.UUID{}) {
		c.found()
	} else {
		c.joined(s.Identity)
	}
	c.stir()
}

// place makes every node that is known a member of the controller's group.
func (c *control) place() {
	if c.replica == nil {
		return
	}
	nw := &c.shard.network
	p := raftlite.Placement{Voters: slices.Sorted(maps.Keys(nw.mesh.Self.Voters)), Learners: []id.Node{}}
	for _, node := range append(slices.Sorted(maps.Keys(nw.nodes)), nw.Self.Node) {
		if !slices.Contains(p.Voters, node) {
			p.Learners = append(p.Learners, node)
		}
	}
	c.replica.raft.Place(p)
	c.replica.settle()
}

// change runs something on the machine, as soon as no worker has it.
func (c *control) change(run func()) {
	if c.loading {
		c.deferred = append(c.deferred, run)
		return
	}
	run()
	c.stale = true
	c.stir()
}

// announcer is the run of a node that made a partition's latest announcement.
type announcer struct {
	boot uint64
	term id.Term
}

func (c *control) announced(p id.Partition, from id.Node, by announcer, isr []id.Node) {
	if latest, known := c.announcers[p]; known && latest.term > by.term {
		return
	}
	term := by.term
	if c.announcers[p] = by; isr == nil {
		from = id.NoNode
	}
	c.change(func() { c.machine.Announce(p, from, term, isr) })
}

// depose forgets the leaders that a connection announced. A later run of its node may have announced itself already.
func (c *control) depose(h *peer.Hello, theirs func(id.Partition) bool) {
	lost := map[id.Partition]bool{}
	for p, by := range c.announcers {
		if by.boot == h.Boot && theirs(p) {
			lost[p] = true
		}
	}
	c.change(func() { c.machine.Depose(h.Node, func(p id.Partition) bool { return lost[p] }) })
}

func (c *control) nodeChanged(node id.Node) {
	c.lost(node)
	if live := c.shard.reach(node, controlPartition) != nil; live != c.live[node] {
		if c.live[node] = live; live {
			slog.Info("a node is up", "node", node)
		} else {
			slog.Warn("a node is down", "node", node)
		}
		c.change(func() { c.machine.SetLive(node, live) })
	}
}

func (c *control) receive(h *peer.Hello, e *peer.Envelope) {
	switch from := h.Node; e.Type {
	case peer.Announce:
		c.announced(e.Partition, from, announcer{h.Boot, e.Term}, peer.Nodes(e.Payload))
	case peer.Request:
		c.queue = append(c.queue, &decision{from: from, round: e.Round, body: slices.Clone(e.Payload)})
	case peer.Response:
		c.answered(from, &e.Message)
	case peer.Seen:
		c.seenBy[from] = id.Offset(e.Index)
	default:
	}
	c.stir()
}

// stir has work run once, after the news that is on hand.
func (c *control) stir() {
	if !c.stirred {
		c.stirred = true
		c.shard.Send(c.shard, c.work)
	}
}

func (c *control) tick() {
	if c.tickFounding(); c.impatient() {
		c.stir()
	}
}

// impatient reports whether anything waits with a time limit.
func (c *control) impatient() bool {
	return !c.readyBy.IsZero() || len(c.young)+len(c.pending)+len(c.decided) > 0
}

func (c *control) work() {
	s := c.shard
	if c.stirred = false; s.stopping {
		return
	}
	if c.replica != nil {
		c.load()
		c.decide()
		c.register()
	}
	c.publish()
	c.report()
	c.respond()
	c.dispatch()
	settled := c.current && s.meta.Current && !c.publishing && len(c.young) == 0
	if !c.readyBy.IsZero() && (settled || s.now.After(c.readyBy)) {
		c.readyBy = time.Time{}
		s.Ready()
	}
	if c.impatient() {
		s.needTicks()
	}
}

// load applies the records that have committed.
func (c *control) load() {
	r := c.replica
	if c.loading || !r.raft.Whole() {
		return
	}
	if c.refills != r.refills {
		c.refills, c.applied, c.broken = r.refills, 0, false
		c.machine.Reset()
	}
	if c.broken || c.applied >= r.high {
		return
	}
	c.loading = true
	r.replay(meta.ControlTopic, c.applied, c.machine.Apply, func(next id.Offset, damaged bool) {
		c.applied, c.broken, c.stale = next, damaged, true
		c.unload()
	})
}

// unload takes the machine back from a worker.
func (c *control) unload() {
	deferred := c.deferred
	c.loading, c.deferred = false, nil
	for _, run := range deferred {
		c.change(run)
	}
	c.stir()
}

// caughtUp reports whether the machine is free, and has all that the log has committed.
func (c *control) caughtUp() bool {
	r := c.replica
	return !c.loading && c.refills == r.refills && c.applied >= r.high && r.raft.Whole()
}

// registration is this node as the others and the clients should know it.
func (s *Shard) registration() meta.Node {
	c := s.Config
	n := meta.Node{Member: s.Self, Rack: c.Rack, Shards: len(s.peers), Live: true}
	if c.Peer != nil {
		n.Peer = c.Peer.Advertised()
	}
	for _, l := range c.Listeners {
		n.Endpoints = append(n.Endpoints, meta.Endpoint{Listener: l.Name, Host: l.AdvertisedHost, Port: l.AdvertisedPort})
	}
	return n
}

// register tells the controller of this node. The answer also shows that the metadata here is no longer that of the last run.
func (c *control) register() {
	if c.registering {
		return
	}
	s := c.shard
	if self := s.registration(); !c.current || !c.publishing && !reflect.DeepEqual(s.meta.Node(s.Self.Node), &self) {
		c.registering = true
		c.ask(controller.RegisterRequest(self), ownTimeout, func(response []byte) {
			if c.registering = false; response != nil && !c.current {
				c.current = true
				c.change(c.machine.SetCurrent)
				s.AskAll((*Shard).reportStrays, func() {})
			}
			c.stir()
		})
	}
}
