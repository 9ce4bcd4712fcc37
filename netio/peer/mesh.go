package peer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/netio"
	"millrace/shard/id"
	"millrace/shard/mem"
)

const (
	// silentTicks is how many ticks a connection may bring nothing before it is closed. A pause of 400 ms, beside the
	// time between two beats, must fit with room to spare. They are the listener's own ticks, so its pauses do not count.
	silentTicks   = 7
	greetingTicks = 20
	// complaintTicks keeps a fault that repeats with each dial from filling the log.
	complaintTicks = 100
)

var errSilent = errors.New("nothing came from it in time")

// Handler is a mesh's shard.
type Handler interface {
	// Welcomed shows the answer to a dial, from a node of any cluster or none.
	Welcomed(l *Link, h *Hello)
	// LinkChanged says that a link came up or went down, and Credited that it has room again.
	LinkChanged(l *Link)
	Credited(l *Link)
	// InboundChanged says that a node's shard has connected, has gone, or has begun to leave.
	InboundChanged(in *Inbound)
	// Receive takes an envelope, which is valid after the call only while its block is retained. It must Settle the envelope's Cost.
	Receive(in *Inbound, e *Envelope, block *mem.Block)
}

// Mesh is one shard's connections to other nodes.
type Mesh struct {
	// Self is what it says in a hello. Until that names a cluster, no connection outlasts the greeting.
	Self Hello

	hub     *netio.Hub
	handler Handler
	dial    func(address string, done func(netio.Socket))
	now     time.Time

	links              []*Link
	inbound            []*Inbound
	leaving, suspended bool
	closed             bool
	hushed             int
	scratch            []byte
}

// NewMesh returns a mesh with no links. dial answers later, on the shard, with nil if it failed.
func NewMesh(self Hello, arena *mem.Arena, h Handler, dial func(address string, done func(netio.Socket))) *Mesh {
	// The windows bound its memory, as a peer's socket must always be read.
	return &Mesh{Self: self, hub: netio.NewHub(arena, math.MaxInt64), handler: h, dial: dial}
}

// Receive serves the connections that have something to read.
func (m *Mesh) Receive(now time.Time) {
	m.now = now
	m.hub.Receive(now)
}

// Flush sends what was queued, and reports whether Receive has more to do at once.
func (m *Mesh) Flush() bool { return m.hub.Flush() }

// Active reports whether the mesh needs ticks.
func (m *Mesh) Active() bool { return len(m.links)+len(m.inbound) > 0 }

// Tick beats, drops the silent and dials the missing. It is due every raftlite.TickInterval.
func (m *Mesh) Tick() {
	m.hushed = max(m.hushed-1, 0)
	for _, l := range slices.Clone(m.links) {
		l.tick()
	}
	for _, in := range slices.Clone(m.inbound) {
		in.tick()
	}
}

// Leave tells every node that this one should be given no leadership.
func (m *Mesh) Leave() {
	m.leaving = true
	for _, l := range m.links {
		l.beat()
	}
}

// Suspend closes the links, or lets them be dialed again. To the other nodes, this shard is then down.
func (m *Mesh) Suspend(on bool) {
	m.suspended = on
	for _, l := range slices.Clone(m.links) {
		if on && l.conn != nil {
			l.conn.Close(nil)
		}
	}
}

// Close ends every connection for good.
func (m *Mesh) Close() {
	m.closed = true
	m.hub.Close()
}

func (m *Mesh) complain(who string, cause error) {
	if cause != nil && m.hushed == 0 && !errors.Is(cause, errSilent) {
		m.hushed = complaintTicks
		slog.Warn("closed a connection with a peer", "peer", who, "cause", cause)
	}
}

// end is what the two ends of a connection share.
type end struct {
	// Peer is the other node's hello, while the connection is up.
	Peer *Hello

	mesh  *Mesh
	conn  *netio.Conn
	heard int64
	quiet int
}

// Admit implements netio.Handler.
func (e *end) Admit(head []byte, size int) error {
	if e.Peer == nil {
		return admit(head, size, maxHello)
	}
	return admit(head, size, maxFrame)
}

// Busy implements netio.Handler.
func (e *end) Busy() bool { return true }

func (e *end) open(socket netio.Socket, h netio.Handler) bool {
	if e.mesh.closed {
		socket.Close()
		return false
	}
	err := e.mesh.hub.Add(socket, e.mesh.now, func(c *netio.Conn) netio.Handler {
		c.Duplex()
		e.conn, e.heard, e.quiet = c, 0, 0
		return h
	})
	e.mesh.complain("", err)
	return err == nil
}

// listen counts a tick, and closes a connection that has been silent. Any bytes count, so a slow link is not a dead one.
func (e *end) listen() (open bool) {
	if e.quiet++; e.conn.Received() != e.heard {
		e.heard, e.quiet = e.conn.Received(), 0
	}
	if e.quiet >= greetingTicks || e.quiet >= silentTicks && e.Peer != nil {
		e.conn.Close(errSilent)
	}
	return e.conn != nil
}

func (e *end) greet(window int64, asking bool) {
	h := e.mesh.Self
	h.Window, h.Asking = window, asking
	text, err := json.Marshal(&h)
	if err != nil {
		panic(fmt.Sprintf("peer: encoding a hello: %v", err))
	}
	e.conn.Write(closeFrame(append(openFrame(nil, typeHello), text...), 0))
}

func readHello(frame []byte) (*Hello, error) {
	h := &Hello{}
	if Type(frame[3]) != typeHello || json.Unmarshal(frame[headSize:], h) != nil ||
		h.Node < 0 || h.Boot == 0 || h.Shard < 0 || h.Shard >= h.Shards || h.Shards > maxShards {
		return nil, errMalformed
	}
	return h, nil
}

// judge returns why a connection with a node cannot go on. It is io.EOF if the greeting was all that it was for.
func (m *Mesh) judge(h *Hello) error {
	switch none := (id.UUID{}); {
	case h.Node == m.Self.Node && h.Boot != m.Self.Boot:
		return fmt.Errorf("it also has node.id %d; give each node its own", h.Node)
	case h.Cluster == none || m.Self.Cluster == none || h.Node == m.Self.Node || h.Asking:
		return io.EOF
	case h.Cluster != m.Self.Cluster:
		return fmt.Errorf("node %d is of cluster %s, and this node of %s; correct controller.quorum.voters, or empty the log.dirs of the one that should join the other",
			h.Node, h.Cluster, m.Self.Cluster)
	}
	return nil
}

// sendBeat sends a number: from a Link, 1 if its node is leaving, and from an Inbound the credit that it returns.
func (e *end) sendBeat(n int64) {
	m := e.mesh
	m.scratch = closeFrame(kbin.AppendVarlong(openFrame(m.scratch, typeBeat), n), 0)
	e.conn.Write(m.scratch)
}

func readBeat(frame []byte) (int64, error) {
	r := kbin.Reader{Src: frame[headSize:]}
	if n := r.Varlong(); Type(frame[3]) == typeBeat && r.Ok() && n >= 0 {
		return n, nil
	}
	return 0, errMalformed
}
