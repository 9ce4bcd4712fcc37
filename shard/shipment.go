package shard

import (
	"slices"

	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/wal"
)

const (
	// shipmentBytes is the most that one replica sends before the others that wait for a link have their turn.
	shipmentBytes = 1 << 20
	// maxLoads is how many shipments to one node may wait for the disk.
	maxLoads = 4
)

// shipment is batches on their way from a log to a follower's socket, with no copy between.
type shipment struct {
	wal.Reader
	replica *Replica // while it waits for the disk
	to      *node
	release func()
}

func (s *Shard) newShipment() *shipment {
	if last := len(s.spareShipments) - 1; last >= 0 {
		sh := s.spareShipments[last]
		s.spareShipments = s.spareShipments[:last]
		return sh
	}
	sh := &shipment{}
	sh.Loan.Budget = &s.lending.Budget
	sh.Loaded = func() { s.Send(s, sh.loaded) }
	sh.release = func() {
		s.giveBack(&sh.Reader)
		s.spareShipments = append(s.spareShipments, sh)
	}
	return sh
}

// loaded lets the replica try again while the shipment still holds what the disk delivered.
func (sh *shipment) loaded() {
	r, n := sh.replica, sh.to
	if n.ready = sh; !r.dropped {
		r.replicate()
	}
	if n.ready == sh {
		n.ready = nil
		n.unload(sh)
		sh.release()
	}
	n.unblock()
}

func (n *node) unload(sh *shipment) {
	n.loads = slices.DeleteFunc(n.loads, func(other *shipment) bool { return other == sh })
	sh.replica, sh.to = nil, nil
}

// shipmentFor returns the shipment that a replica may fill now, or nil after arranging for it to try again.
func (n *node) shipmentFor(r *Replica) *shipment {
	if sh := n.ready; sh != nil && sh.replica == r {
		n.ready = nil
		n.unload(sh)
		return sh
	}
	if slices.ContainsFunc(n.loads, func(sh *shipment) bool { return sh.replica == r }) {
		return nil
	}
	if n.link.Credit() <= 0 || len(n.blocked) > 0 && n.turn != r {
		n.block(r, &n.blocked)
		return nil
	}
	n.turn = nil
	return r.shard.newShipment()
}

func (n *node) block(r *Replica, list *[]*Replica) {
	if !n.waiting[r] {
		n.waiting[r], *list = true, append(*list, r)
	}
}

// unblock gives the replicas that wait for credit or for the disk their turns.
func (n *node) unblock() {
	if len(n.loads) < maxLoads && len(n.cold) > 0 {
		count := min(maxLoads-len(n.loads), len(n.cold))
		n.blocked, n.cold = append(n.blocked, n.cold[:count]...), n.cold[count:]
	}
	for len(n.blocked) > 0 && (n.link.Peer == nil || n.link.Credit() > 0) {
		r := n.blocked[0]
		n.blocked, n.turn = n.blocked[1:], r
		if delete(n.waiting, r); !r.dropped {
			r.replicate()
		}
		if n.turn = nil; len(n.blocked) == 0 && len(n.loads) < maxLoads && len(n.cold) > 0 {
			n.blocked, n.cold = append(n.blocked, n.cold[0]), n.cold[1:]
		}
	}
}

func (e *effects) SendBatches(to id.Node, m *raftlite.Message, from, limit id.Offset) id.Offset {
	r := (*Replica)(e)
	n := r.shard.reach(to, r.log.Partition())
	if n == nil {
		return from
	}
	sh := n.shipmentFor(r)
	if sh == nil {
		return from
	}
	sh.Slices = sh.Slices[:0]
	noLoad := len(n.loads) >= maxLoads
	result := r.log.Read(&sh.Reader, wal.Range{From: from, Limit: limit, MaxBytes: int(min(n.link.Peer.Window/2, shipmentBytes)),
		AtLeastOne: true, NoLoad: noLoad, Aside: true})
	switch {
	case result.Cold:
		sh.replica, sh.to, n.loads = r, n, append(n.loads, sh)
		return from
	case result.Bytes > 0:
		m.Width = int64(result.Next - from)
		n.link.SendBatches(r.log.Partition(), m, sh.Slices, result.Bytes, sh.release)
		return result.Next
	case result.Err != nil:
		r.codeOf(result.Err)
	case noLoad:
		n.block(r, &n.cold)
	}
	sh.release()
	return from
}

func (r *Replica) replicate() {
	r.raft.Replicate()
	if r.queued&awakeQueue == 0 {
		r.stir()
	}
}
