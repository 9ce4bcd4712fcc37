package peer

import (
	"bytes"
	"io"
	"reflect"
	"slices"
	"testing"
	"time"

	"millrace/netio"
	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/shard/mem"
)

// pipe is one end of a connection. What is written waits in flight until the test carries it over.
type pipe struct {
	other           *pipe
	conn            *netio.Conn
	flight, arrived []byte
	closed          bool
}

func (p *pipe) Attach(c *netio.Conn) error { p.conn = c; return nil }
func (p *pipe) Close()                     { p.closed = true }

func (p *pipe) Read(b []byte) (int, error) {
	n := copy(b, p.arrived)
	switch p.arrived = p.arrived[n:]; {
	case n > 0:
		return n, nil
	case p.other.closed && len(p.other.flight) == 0:
		return 0, io.EOF
	}
	return 0, netio.ErrWouldBlock
}

func (p *pipe) Write(buffers [][]byte) (int, error) {
	all := slices.Concat(buffers...)
	p.flight = append(p.flight, all...)
	return len(all), nil
}

type node struct {
	*Mesh
	welcomes int
	inbound  []*Inbound
	got      []Envelope
}

func (n *node) Welcomed(*Link, *Hello)     { n.welcomes++ }
func (n *node) LinkChanged(*Link)          {}
func (n *node) Credited(*Link)             {}
func (n *node) InboundChanged(in *Inbound) { n.inbound = append(n.inbound, in) }

func (n *node) Receive(_ *Inbound, e *Envelope, _ *mem.Block) {
	kept := *e
	kept.Payload = bytes.Clone(e.Payload)
	n.got = append(n.got, kept)
}

// world has nodes whose every dial reaches the first.
type world struct {
	t     *testing.T
	nodes []*node
	pipes []*pipe // the dialer's end, then the other
	dials []func()
	// rate is how many bytes each pipe carries in a tick, by its place. The others have no limit.
	rate map[int]int
}

const window = 1 << 20

func (w *world) add(nodeID id.Node, boot uint64, cluster byte) *node {
	arena, n := mem.NewArena(), &node{}
	w.t.Cleanup(arena.Close)
	self := Hello{Member: id.Member{Node: nodeID}, Identity: id.Identity{Cluster: id.UUID{cluster}}, Boot: boot, Shards: 1, Window: window}
	n.Mesh = NewMesh(self, arena, n, func(_ string, done func(netio.Socket)) {
		w.dials = append(w.dials, func() {
			a, b := &pipe{}, &pipe{}
			a.other, b.other, w.pipes = b, a, append(w.pipes, a, b)
			w.nodes[0].Accept(b)
			done(a)
		})
	})
	w.nodes = append(w.nodes, n)
	return n
}

func (w *world) carry(limited bool) {
	for _, dial := range w.dials {
		dial()
	}
	w.dials = nil
	for round := range 8 {
		for i, p := range w.pipes {
			n := len(p.flight)
			rate, slow := w.rate[i]
			if slow && (round > 0 || !limited) {
				continue
			} else if slow {
				n = min(n, rate)
			}
			p.other.arrived, p.flight = append(p.other.arrived, p.flight[:n]...), p.flight[n:]
			p.other.conn.Readable(p.closed)
		}
		for _, n := range w.nodes {
			n.Mesh.Receive(time.Time{})
			n.Flush()
		}
	}
}

func (w *world) run(ticks int, nodes ...*node) {
	for range ticks {
		for _, n := range nodes {
			n.Tick()
		}
		w.carry(true)
	}
}

func linked(t *testing.T) (w *world, to, from *node, l *Link) {
	w = &world{t: t}
	to, from = w.add(1, 1, 1), w.add(2, 2, 1)
	l = from.Connect(1, "")
	if w.carry(false); l.Peer == nil || len(to.inbound) != 1 {
		t.Fatal("the link did not come up")
	}
	return w, to, from, l
}

func TestEnvelopesArriveInOrderAndCreditReturnsWhenSettled(t *testing.T) {
	w, to, from, l := linked(t)
	p, big, released := id.Partition{Topic: id.UUID{9}, Number: 3}, bytes.Repeat([]byte{7}, window), false
	want := []Envelope{
		{Raft, p, raftlite.Message{Kind: raftlite.Batches, Term: 4, LogTerm: id.NoTerm, Round: 2, Index: 1 << 40, Commit: 5, Floor: 1, Width: 6, Payload: big}},
		{Announce, p, raftlite.Message{Term: 4, Payload: AppendNodes(nil, []id.Node{2, 300})}},
	}
	l.SendBatches(p, &want[0].Message, [][]byte{big[:100], big[100:]}, len(big), func() { released = true })
	l.Send(Announce, p, &want[1].Message)
	if w.run(2, to, from); !reflect.DeepEqual(to.got, want) || !released || !slices.Equal(Nodes(to.got[1].Payload), []id.Node{2, 300}) {
		t.Fatalf("%d envelopes arrived, or they differ", len(to.got))
	}
	if l.Credit() != 0 {
		t.Fatalf("the credit is %d before the receiver has settled", l.Credit())
	}
	to.inbound[0].Settle(to.got[0].Cost())
	if w.carry(false); l.Credit() != window {
		t.Fatalf("the credit is %d after", l.Credit())
	}
}

func TestPauseAndSlowLinkAreNoFailure(t *testing.T) {
	w, to, from, l := linked(t)
	w.run(5, to)
	w.run(1, to, from)
	w.rate = map[int]int{0: 100}
	l.Send(Request, id.Partition{}, &raftlite.Message{Payload: make([]byte, 5000)})
	if w.run(60, to, from); len(w.pipes) != 2 || len(to.got) != 1 {
		t.Fatalf("%d connections were made, and %d envelopes arrived", len(w.pipes)/2, len(to.got))
	}
}

func TestSilenceInEitherDirectionIsSeenAtBothEnds(t *testing.T) {
	for direction := range 2 {
		w, to, from, _ := linked(t)
		w.rate = map[int]int{direction: 0}
		if w.run(2*silentTicks+1, to, from); !w.pipes[0].closed || !w.pipes[1].closed || to.inbound[0].Open {
			t.Fatalf("direction %d: the connection is still open", direction)
		}
	}
}

func TestStrangersAreRefused(t *testing.T) {
	for name, stranger := range map[string]struct {
		node, wants id.Node
		cluster     byte
	}{"of another cluster": {3, 1, 2}, "of none": {3, 1, 0}, "with a running node's id": {2, 1, 1}, "with this node's id": {1, 1, 1}} {
		w, to, from, first := linked(t)
		n := w.add(stranger.node, 3, stranger.cluster)
		l := n.Connect(stranger.wants, "")
		if w.run(3, to, from, n); l.Peer != nil || first.Peer == nil || len(to.inbound) != 1 || n.welcomes == 0 {
			t.Errorf("a node %s: link %v, %d inbound changes, %d welcomes", name, l.Peer, len(to.inbound), n.welcomes)
		}
	}
}

func TestAskingASeedLeavesTheLinkToItAlone(t *testing.T) {
	w, to, from, l := linked(t)
	from.Connect(id.NoNode, "")
	if w.carry(false); from.welcomes != 2 || l.Peer == nil || len(to.inbound) != 1 {
		t.Fatalf("%d welcomes, link %v, %d inbound changes", from.welcomes, l.Peer, len(to.inbound))
	}
}

func FuzzInbound(f *testing.F) {
	f.Add(encode(nil, Raft, id.Partition{}, &raftlite.Message{Kind: raftlite.Vote, Term: 3}, 0))
	f.Add(closeFrame(append(openFrame(nil, typeBeat), 2), 0))
	f.Fuzz(func(t *testing.T, data []byte) {
		w, to, _, _ := linked(t)
		w.pipes[0].flight = append(w.pipes[0].flight, data...)
		w.carry(false)
		for _, e := range to.got {
			var again Envelope
			frame := append(encode(nil, e.Type, e.Partition, &e.Message, len(e.Payload)), e.Payload...)
			if err := decode(frame[4:], &again); err != nil || !reflect.DeepEqual(again, e) {
				t.Fatalf("%+v reads back as %+v: %v", e, again, err)
			}
		}
	})
}
