package peer

import (
	"fmt"
	"slices"

	"millrace/netio"
	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/shard/mem"
)

const (
	maxRedialTicks = 5
	// maxCopied is the size up to which copying batches into a frame costs less than lending them.
	maxCopied = 2 << 10
)

// Link is the connection on which a shard sends to a node. It dials again whenever it is down.
type Link struct {
	end
	// Node is who should answer, or id.NoNode for anyone. Address may be changed for the next dial.
	Node    id.Node
	Address string

	dialing  bool
	dropped  bool
	failures int
	wait     int
	credit   int64
}

// Connect starts a link.
func (m *Mesh) Connect(node id.Node, address string) *Link {
	l := &Link{end: end{mesh: m}, Node: node, Address: address}
	m.links = append(m.links, l)
	l.Dial()
	return l
}

// Drop ends the link for good.
func (l *Link) Drop() {
	l.dropped = true
	l.mesh.links = slices.DeleteFunc(l.mesh.links, func(other *Link) bool { return other == l })
	if l.conn != nil {
		l.conn.Close(nil)
	}
}

// Dial tries now, unless the link is up or on its way.
func (l *Link) Dial() {
	m := l.mesh
	if l.conn != nil || l.dialing || m.suspended || m.closed {
		return
	}
	l.dialing, l.failures = true, l.failures+1
	l.wait = min(l.failures, maxRedialTicks)
	m.dial(l.Address, func(socket netio.Socket) {
		switch l.dialing = false; {
		case socket == nil:
		case l.dropped || m.suspended:
			socket.Close()
		case l.open(socket, l):
			l.greet(0, l.Node == id.NoNode)
		}
	})
}

func (l *Link) tick() {
	if l.conn != nil {
		if l.listen() {
			l.beat()
		}
	} else if l.wait--; l.wait <= 0 && !l.dropped {
		l.Dial()
	}
}

func (l *Link) beat() {
	switch {
	case l.Peer == nil:
	case l.mesh.leaving:
		l.sendBeat(1)
	default:
		l.sendBeat(0)
	}
}

// Frame implements netio.Handler.
func (l *Link) Frame(frame []byte, _ *mem.Block) {
	var err error
	if l.Peer == nil {
		err = l.welcome(frame)
	} else {
		err = l.takeCredit(frame)
	}
	if err != nil && l.conn != nil {
		l.conn.Close(err)
	}
}

func (l *Link) welcome(frame []byte) error {
	h, err := readHello(frame)
	if err != nil {
		return err
	}
	if l.Node != id.NoNode && h.Node != l.Node {
		return fmt.Errorf("node %d answered where node %d should be; correct controller.quorum.voters, or that node's listeners", h.Node, l.Node)
	}
	l.mesh.handler.Welcomed(l, h)
	if err := l.mesh.judge(h); err != nil || l.conn == nil {
		return err
	}
	// With no window, it has refused the hello and is closing.
	if h.Window > 0 {
		l.Peer, l.credit, l.failures, l.wait = h, h.Window, 0, 0
		l.beat()
		l.mesh.handler.LinkChanged(l)
	}
	return nil
}

func (l *Link) takeCredit(frame []byte) error {
	n, err := readBeat(frame)
	if l.credit += n; n > 0 {
		l.mesh.handler.Credited(l)
	}
	return err
}

// Closed implements netio.Handler.
func (l *Link) Closed(cause error) {
	wasUp := l.Peer != nil
	l.conn, l.Peer = nil, nil
	if l.mesh.complain(l.Address, cause); wasUp {
		l.mesh.handler.LinkChanged(l)
	}
}

// Credit is how many more bytes of batches may be sent. The last message may overdraw it.
func (l *Link) Credit() int64 { return l.credit }

// Send queues a message with a copy of its payload, if the link is up.
func (l *Link) Send(t Type, p id.Partition, m *raftlite.Message) {
	if l.Peer != nil {
		l.mesh.scratch = encode(l.mesh.scratch, t, p, m, len(m.Payload))
		l.conn.Write(l.mesh.scratch)
		if len(m.Payload) > 0 {
			l.conn.Write(m.Payload)
		}
	}
}

// SendBatches queues a message of a link that is up, with batches for its payload. It calls sent when it no longer needs them.
func (l *Link) SendBatches(p id.Partition, m *raftlite.Message, batches [][]byte, bytes int, sent func()) {
	l.credit -= int64(bytes)
	l.mesh.scratch = encode(l.mesh.scratch, Raft, p, m, bytes)
	l.conn.Write(l.mesh.scratch)
	for _, piece := range batches {
		if bytes <= maxCopied {
			l.conn.Write(piece)
		} else {
			l.conn.Lend(piece)
		}
	}
	if bytes <= maxCopied {
		sent()
	} else {
		l.conn.Then(sent)
	}
}
