package shard

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"millrace/netio"
	"millrace/netio/peer"
	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/shard/meta"
)

// maxWindow is the most bytes of batches that one link has on their way.
const maxWindow = 8 << 20

// node is what a shard knows of another node.
type node struct {
	id   id.Node
	link *peer.Link
	// heard has, for each of that node's shards, the boot whose connection has reached this node, or zero.
	heard      map[int]uint64
	leaving    bool
	since      time.Time // of its last change
	registered string    // its address in the last snapshot

	blocked, cold []*Replica // those that wait for credit, and for a load of their own
	waiting       map[*Replica]bool
	turn          *Replica
	loads         []*shipment
	ready         *shipment
}

// network is a shard's view of the cluster. It implements peer.Handler.
type network struct {
	*Shard
	mesh  *peer.Mesh
	nodes map[id.Node]*node
	known []*node // by id
	seeds []*peer.Link
	// debts is credit that is kept from its senders until the disk has caught up.
	debts []debt
}

type debt struct {
	in   *peer.Inbound
	at   *Shard
	cost int64
}

func (s *Shard) startNetwork() {
	c, nw := s.Config, &s.network
	hello := peer.Hello{Member: s.Self, Identity: s.Identity, Boot: s.Boot, Shard: s.number, Shards: len(s.peers), Address: s.registration().Peer,
		Voters: map[id.Node]string{}, Window: min(s.Memory.Requests/8, maxWindow)}
	nw.Shard, nw.nodes = s, map[id.Node]*node{}
	nw.mesh = peer.NewMesh(hello, s.Store.Arena(), nw, s.Dial)
	for _, v := range c.Voters {
		nw.mesh.Self.Voters[v.Node] = v.Address
		nw.meet(v.Node, v.Address)
	}
	for _, address := range c.Seeds {
		nw.seeds = append(nw.seeds, nw.mesh.Connect(id.NoNode, address))
		s.needTicks()
	}
}

// AcceptPeer serves a socket that a shard of another node has dialed.
func (s *Shard) AcceptPeer(socket netio.Socket) {
	s.network.mesh.Accept(socket)
	s.needTicks()
}

// meet returns a node, and starts a link to it if it is new. It returns nil for this one.
func (nw *network) meet(nodeID id.Node, address string) *node {
	n := nw.nodes[nodeID]
	if n != nil || nodeID == nw.Self.Node {
		return n
	}
	n = &node{id: nodeID, link: nw.mesh.Connect(nodeID, address), heard: map[int]uint64{}, waiting: map[*Replica]bool{}}
	nw.nodes[nodeID], nw.known = n, append(nw.known, n)
	slices.SortFunc(nw.known, func(a, b *node) int { return cmp.Compare(a.id, b.id) })
	nw.needTicks()
	if nw.control != nil {
		nw.control.place()
	}
	return n
}

// moved notes where a node says that it is. The address of a voter is the one in the settings.
func (nw *network) moved(n *node, address string) {
	if _, voter := nw.mesh.Self.Voters[n.id]; !voter {
		n.link.Address = address
	}
	n.link.Dial()
}

// reach returns a node if messages about a partition pass both ways between this shard and its owner there.
func (s *Shard) reach(nodeID id.Node, p id.Partition) *node {
	if n := s.network.nodes[nodeID]; n != nil && n.link.Peer != nil && n.heard[meta.ShardOf(p, n.link.Peer.Shards)] == n.link.Peer.Boot {
		return n
	}
	return nil
}

func (s *Shard) tell(to id.Node, t peer.Type, p id.Partition, m *raftlite.Message) {
	if n := s.reach(to, p); n != nil {
		n.link.Send(t, p, m)
	}
}

// Welcomed implements peer.Handler.
func (nw *network) Welcomed(l *peer.Link, h *peer.Hello) {
	if nw.control != nil {
		nw.control.met(h)
	}
	if h.Cluster == (id.UUID{}) || h.Cluster != nw.mesh.Self.Cluster || l.Node != id.NoNode {
		return
	}
	// A seed has served its purpose once it has named the voters.
	for _, seed := range nw.seeds {
		seed.Drop()
	}
	nw.seeds, nw.mesh.Self.Voters = nil, h.Voters
	for _, voter := range slices.Sorted(maps.Keys(h.Voters)) {
		nw.meet(voter, cmp.Or(h.Voters[voter], l.Address))
	}
	if nw.control != nil {
		nw.control.place()
	}
}

// LinkChanged implements peer.Handler.
func (nw *network) LinkChanged(l *peer.Link) {
	n := nw.nodes[l.Node]
	if n == nil || nw.stopping {
		return
	}
	nw.nodeChanged(n, func(id.Partition) bool { return true })
	n.unblock()
	for _, log := range nw.Store.Logs() {
		if r := nw.replicas[log.Partition()]; r.isr != nil {
			r.announceTo(n)
		}
	}
}

// Credited implements peer.Handler.
func (nw *network) Credited(l *peer.Link) {
	if n := nw.nodes[l.Node]; n != nil {
		n.unblock()
	}
}

// InboundChanged implements peer.Handler. The connection serves all of this node's shards, so all are told.
func (nw *network) InboundChanged(in *peer.Inbound) {
	h, open, leaving := in.Peer, in.Open, in.Leaving
	for _, s := range nw.peers {
		nw.run(s, func() { s.network.heardFrom(h, open, leaving) })
	}
}

// run is Send that does not wait for the mail on this shard, so that news keeps its order with envelopes.
func (nw *network) run(on *Shard, message func()) {
	if on == nw.Shard {
		message()
	} else {
		nw.Send(on, message)
	}
}

func (nw *network) heardFrom(h *peer.Hello, open, leaving bool) {
	if nw.stopping {
		return
	}
	n, theirs := nw.meet(h.Node, h.Address), func(p id.Partition) bool { return meta.ShardOf(p, h.Shards) == h.Shard }
	switch {
	case open && leaving:
		n.leaving = true
		return
	case open:
		n.heard[h.Shard], n.leaving = h.Boot, false
		nw.moved(n, h.Address)
	case n.heard[h.Shard] == h.Boot:
		delete(n.heard, h.Shard)
	}
	if nw.control != nil && !open {
		nw.control.depose(h, theirs)
	}
	if n.link.Peer != nil {
		nw.nodeChanged(n, func(p id.Partition) bool { return theirs(p) || h.Shards != n.link.Peer.Shards })
	}
}

// nodeChanged wakes the groups that may have lost messages to or from a node, or can now exchange them.
func (nw *network) nodeChanged(n *node, concerns func(id.Partition) bool) {
	n.since = nw.now
	for _, log := range nw.Store.Logs() {
		if r := nw.replicas[log.Partition()]; concerns(log.Partition()) && (len(r.replicas) == 0 || slices.Contains(r.replicas, n.id)) {
			r.raft.PeerChanged(n.id)
			r.settle()
		}
	}
	if c := nw.control; c != nil && concerns(controlPartition) {
		c.nodeChanged(n.id)
	}
}

// Receive implements peer.Handler. It takes an envelope to the shard of its partition.
func (nw *network) Receive(in *peer.Inbound, e *peer.Envelope, block *mem.Block) {
	owner, from, home := nw.Owner(e.Partition), in.Peer, nw.Shard
	if e.Type != peer.Raft {
		owner = nw.Owner(controlPartition)
	}
	if owner == home {
		nw.open(from, e, debt{in, home, e.Cost()})
		return
	}
	envelope := *e
	if e.Cost() == 0 {
		envelope.Payload = slices.Clone(e.Payload)
		nw.Send(owner, func() { owner.network.open(from, &envelope, debt{}) })
		return
	}
	block.Retain()
	nw.Ask(owner, func(finish func()) {
		owner.network.open(from, &envelope, debt{in, home, envelope.Cost()})
		finish()
	}, block.Release)
}

func (nw *network) open(from *peer.Hello, e *peer.Envelope, d debt) {
	if last := len(nw.debts) - 1; last >= 0 && nw.debts[last].in == d.in {
		nw.debts[last].cost += d.cost
	} else if d.cost > 0 {
		nw.debts = append(nw.debts, d)
	}
	if nw.stopping {
		return
	}
	if e.Type != peer.Raft {
		nw.control.receive(from, e)
		return
	}
	n, r := nw.reach(from.Node, e.Partition), nw.replicas[e.Partition]
	switch {
	case n == nil || n.link.Peer.Boot != from.Boot:
	case r != nil:
		r.raft.Step(from.Member, &e.Message)
		r.settle()
	default:
		if answer, due := raftlite.Absent(&e.Message, nw.announced(e.Partition)); due {
			n.link.Send(peer.Raft, e.Partition, &answer)
		}
	}
}

// payDebts returns credit. A follower stores whatever it is sent, so this is how a slow disk slows its leaders.
func (nw *network) payDebts() {
	if !nw.canPay() {
		return
	}
	for _, d := range nw.debts {
		if d.at == nw.Shard {
			d.in.Settle(d.cost)
		} else {
			nw.Send(d.at, func() { d.in.Settle(d.cost) })
		}
	}
	nw.debts = slices.Delete(nw.debts, 0, len(nw.debts))
}

func (nw *network) canPay() bool { return len(nw.debts) > 0 && !nw.Store.Congested() }

// sickTicks is for how many seconds a journal may make nothing durable before its shard counts as down.
const sickTicks = 5

// checkDisk takes the shard off the network while its disk is stuck, so that other nodes lead in its place.
func (nw *network) checkDisk() {
	if len(nw.known) == 0 {
		return
	}
	nw.Store.Probe()
	stalled := nw.Store.Stalled()
	if stalled == sickTicks {
		slog.Warn("a disk has completed no write for several seconds, so this shard leads nothing until it does", "shard", nw.number)
	}
	nw.mesh.Suspend(stalled >= sickTicks)
}
