package peer

import (
	"fmt"
	"slices"

	"millrace/netio"
	"millrace/shard/mem"
)

// Inbound is a connection on which another node's shard sends to this node.
type Inbound struct {
	end
	// Open is false once it has closed. Peer stays.
	Open bool
	// Leaving means that the node should be given no leadership.
	Leaving bool

	owed     int64
	envelope Envelope
}

// Accept serves a socket that another node has dialed.
func (m *Mesh) Accept(socket netio.Socket) {
	if in := (&Inbound{end: end{mesh: m}}); in.open(socket, in) {
		m.inbound = append(m.inbound, in)
	}
}

// Frame implements netio.Handler.
func (in *Inbound) Frame(frame []byte, block *mem.Block) {
	var err error
	switch {
	case in.Peer == nil:
		err = in.welcome(frame)
	case Type(frame[3]) == typeBeat:
		var n int64
		if n, err = readBeat(frame); n > 0 && !in.Leaving {
			in.Leaving = true
			in.mesh.handler.InboundChanged(in)
		}
	default:
		if err = decode(frame, &in.envelope); err == nil {
			in.mesh.handler.Receive(in, &in.envelope, block)
		}
	}
	if err != nil && in.conn != nil {
		in.conn.Close(err)
	}
}

func (in *Inbound) welcome(frame []byte) error {
	m := in.mesh
	h, err := readHello(frame)
	if err != nil {
		return err
	}
	err = m.judge(h)
	for _, other := range slices.Clone(m.inbound) {
		switch {
		case err != nil || !other.Open || other.Peer.Node != h.Node:
		case other.Peer.Boot != h.Boot:
			// If that one is an earlier run of the same node, it falls silent in a moment.
			err = fmt.Errorf("node.id %d is in use by the running node at %s", h.Node, other.Peer.Address)
		case other.Peer.Shard == h.Shard:
			other.conn.Close(nil)
		}
	}
	if err != nil {
		in.greet(0, false)
		return err
	}
	in.greet(m.Self.Window, false)
	in.Peer, in.Open = h, true
	m.handler.InboundChanged(in)
	return nil
}

// Settle returns credit to the sender.
func (in *Inbound) Settle(cost int64) {
	if in.owed += cost; in.Open && in.owed >= in.mesh.Self.Window/4 {
		in.beat()
	}
}

func (in *Inbound) beat() {
	in.sendBeat(in.owed)
	in.owed = 0
}

func (in *Inbound) tick() {
	if in.conn != nil && in.listen() && in.Open {
		in.beat()
	}
}

// Closed implements netio.Handler.
func (in *Inbound) Closed(cause error) {
	m, wasOpen := in.mesh, in.Open
	in.conn, in.Open = nil, false
	m.inbound = slices.DeleteFunc(m.inbound, func(other *Inbound) bool { return other == in })
	if m.complain("one that dialed this node", cause); wasOpen {
		m.handler.InboundChanged(in)
	}
}
