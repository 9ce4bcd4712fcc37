package raftlite

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/shard/id"
)

// cluster is one group on a network and disks that do nothing until told to.
type cluster struct {
	t        testing.TB
	rand     *rand.Rand
	replicas []*replica
	founders []id.Member
	place    Placement
	cut      map[[2]id.Node]bool
	mail     []letter
	sent     int

	written   uint32
	leaders   map[id.Term]id.Member
	committed []uint32
	era       int32 // what was committed in an earlier one may be lost
}

type letter struct {
	from, to id.Member
	Message
}

// image is a replica's storage. Each offset is a batch, whose value is unique.
type image struct {
	hard    HardState
	outline []byte
	last    id.Index
	values  []uint32
}

type replica struct {
	Group
	c          *cluster
	outline    Outline
	hard       HardState
	values     []uint32
	disk       image
	unflushed  []image
	rewrite    bool
	slow       bool
	unreadable bool
}

func newCluster(t testing.TB, seed uint64, size int) *cluster {
	c := &cluster{t: t, rand: rand.New(rand.NewPCG(seed, 1)), cut: map[[2]id.Node]bool{}, leaders: map[id.Term]id.Member{}}
	for node := range id.Node(size) {
		c.founders, c.place.Voters = append(c.founders, id.Member{Node: node, Disk: id.UUID{1}}), append(c.place.Voters, node)
		c.replicas = append(c.replicas, &replica{c: c, Group: Group{Config: &Config{Self: c.founders[node], Rand: c.rand, LagTicks: 50}}})
	}
	for _, r := range c.replicas {
		r.disk = c.blank()
		r.boot()
	}
	return c
}

func (c *cluster) blank() image {
	o := NewOutline(c.founders)
	return image{hard: Fresh, outline: o.AppendTo(nil)}
}

func (r *replica) boot() {
	var err error
	if r.outline, err = ReadOutline(&kbin.Reader{Src: r.disk.outline}); err != nil {
		r.c.t.Fatal(err)
	}
	r.hard, r.values, r.unflushed, r.rewrite = r.disk.hard, slices.Clone(r.disk.values), nil, false
	r.Group = New(r.Config, r, &r.outline, r.hard)
	r.Place(r.c.place)
}

// restart loses what was not flushed.
func (r *replica) restart() {
	r.boot()
	for _, other := range r.c.replicas {
		if other != r {
			other.PeerChanged(r.Self.Node)
			other.settle()
		}
	}
}

func (r *replica) wipe() {
	r.Self.Disk[0]++
	r.disk = r.c.blank()
	r.restart()
}

func (c *cluster) link(a, b id.Node, up bool) {
	c.cut[[2]id.Node{a, b}], c.cut[[2]id.Node{b, a}] = !up, !up
	for _, pair := range [][2]id.Node{{a, b}, {b, a}} {
		c.replicas[pair[0]].PeerChanged(pair[1])
		c.replicas[pair[0]].settle()
	}
}

func (c *cluster) connect(node id.Node, up bool) {
	for other := range id.Node(len(c.replicas)) {
		if other != node {
			c.link(node, other, up)
		}
	}
}

func (r *replica) Peer(node id.Node) (id.Member, bool) {
	return r.c.replicas[node].Self, node != r.Self.Node && !r.c.cut[[2]id.Node{r.Self.Node, node}]
}

func (r *replica) Nodes() []id.Node   { return r.c.place.all() }
func (r *replica) Announced() id.Term { return id.NoTerm }

func (r *replica) Send(to id.Node, m *Message) {
	if member, live := r.Peer(to); live {
		r.c.mail, r.c.sent = append(r.c.mail, letter{r.Self, member, *m}), r.c.sent+1
	}
}

func (r *replica) SendBatches(to id.Node, m *Message, from, limit id.Offset) id.Offset {
	if r.unreadable {
		return from
	}
	limit = min(limit, from+2)
	for _, v := range r.values[from:limit] {
		m.Payload = binary.BigEndian.AppendUint32(m.Payload, v)
	}
	m.Width = int64(limit - from)
	r.Send(to, m)
	return limit
}

func (r *replica) SendState(to id.Node, m *Message) {
	m.Payload = r.outline.AppendTo(nil)
	r.Send(to, m)
}

func (r *replica) Extent() Extent { return Extent{} }

func (r *replica) write() {
	r.unflushed = append(r.unflushed, image{r.hard, r.outline.AppendTo(nil), r.outline.last.Index, slices.Clone(r.values)})
}

func (r *replica) Save(h HardState) {
	r.hard = h
	r.write()
}

func (r *replica) AppendControl(entry []byte) {
	if err := r.outline.Control(entry); err != nil {
		r.c.t.Fatal(err)
	}
	r.write()
}

func (r *replica) AppendBatches(m *Message) bool {
	for v := range slices.Chunk(m.Payload, 4) {
		r.values = append(r.values, binary.BigEndian.Uint32(v))
	}
	if !r.outline.hollow {
		r.outline.Batch(id.Offset(len(r.values)))
	}
	r.write()
	return true
}

func (r *replica) rewritten(values []uint32) {
	r.values, r.rewrite = values, true
	r.write()
}

func (r *replica) Truncate(to Position) {
	r.outline.Truncate(to)
	r.rewritten(r.values[:to.Offset])
}

func (r *replica) Hollow(id.Offset) {
	r.outline.SetHollow()
	r.rewritten(nil)
}

func (r *replica) Empty() {
	r.outline = r.outline.Emptied()
	r.rewritten(nil)
}

func (r *replica) Install(state []byte) bool {
	o, err := ReadOutline(&kbin.Reader{Src: state})
	if err != nil || int(o.last.Offset) != len(r.values) {
		r.c.t.Fatalf("a refill of %d offsets ends with the state of %d: %v", len(r.values), o.last.Offset, err)
	}
	r.outline = o
	r.rewritten(r.values)
	return true
}

// flush makes the oldest write durable.
func (r *replica) flush() {
	r.disk, r.unflushed = r.unflushed[0], r.unflushed[1:]
	if r.Persisted(Progress{r.disk.hard, r.disk.last}); r.rewrite && len(r.unflushed) == 0 {
		r.rewrite = false
		r.Rewritten()
	}
	r.settle()
}

// settle does what an owner does after each call, and checks Raft's invariants.
func (r *replica) settle() {
	c := r.c
	if r.role == leading {
		if first, ok := c.leaders[r.Term()]; ok && first != r.Self {
			c.t.Fatalf("%v and %v both lead term %d", first, r.Self, r.Term())
		}
		c.leaders[r.Term()] = r.Self
	}
	if r.Whole() {
		r.outline.Apply(r.Commit())
	}
	if r.Whole() && r.outline.last.Term.Era() == c.era {
		own := r.values[:r.outline.At(r.Commit()).Offset]
		if n := min(len(own), len(c.committed)); !slices.Equal(own[:n], c.committed[:n]) {
			c.t.Fatalf("node %d has committed %v, and another %v", r.Self.Node, own, c.committed)
		}
		c.committed = append(c.committed, own[min(len(own), len(c.committed)):]...)
	}
	r.Replicate()
}

func (r *replica) propose() uint32 {
	r.c.written++
	r.AppendBatches(&Message{Payload: binary.BigEndian.AppendUint32(nil, r.c.written)})
	r.settle()
	return r.c.written
}

func (c *cluster) deliver(l letter) {
	r := c.replicas[l.to.Node]
	if from, live := r.Peer(l.from.Node); live && from == l.from && r.Self == l.to {
		r.Step(l.from, &l.Message)
		r.settle()
	}
}

// drain delivers and flushes until nothing is left, with no time passing.
func (c *cluster) drain() {
	for busy := true; busy; {
		for busy = len(c.mail) > 0; len(c.mail) > 0; {
			l := c.mail[0]
			c.mail = c.mail[1:]
			c.deliver(l)
		}
		for _, r := range c.replicas {
			for ; len(r.unflushed) > 0 && !r.slow; busy = true {
				r.flush()
			}
		}
	}
}

// run lets ticks pass, for the replicas that ask for them.
func (c *cluster) run(ticks int) {
	for c.drain(); ticks > 0; ticks-- {
		for _, r := range c.replicas {
			if r.Awake() {
				r.Tick()
				r.settle()
			}
		}
		c.drain()
	}
}

// serving returns the nodes that serve.
func (c *cluster) serving() (nodes []id.Node) {
	for _, r := range c.replicas {
		if r.Serving() {
			nodes = append(nodes, r.Self.Node)
		}
	}
	return nodes
}

func (c *cluster) mustServe(nodes ...id.Node) {
	c.t.Helper()
	if got := c.serving(); !slices.Equal(got, nodes) {
		c.t.Fatalf("nodes %v serve, want %v", got, nodes)
	}
}

// mustConverge checks that there is one leader, that all are voters with the same committed log, and that all sleep.
func (c *cluster) mustConverge() {
	c.t.Helper()
	nodes := c.serving()
	if len(nodes) != 1 || len(c.replicas[nodes[0]].InSync(nil)) != len(c.replicas) {
		c.t.Fatalf("nodes %v serve, and one should with all in sync", nodes)
	}
	for _, r := range c.replicas {
		if !slices.Equal(r.values, c.committed) || r.Commit() != r.outline.last.Index || r.Awake() {
			c.t.Fatalf("node %d has %v of %v: %+v", r.Self.Node, r.values, c.committed, r.Status())
		}
	}
}
