package shard

import (
	"errors"
	"log/slog"
	"maps"
	"slices"

	"millrace/netio/peer"
	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/shard/partition"
	"millrace/wal/batch"
)

var errBatches = errors.New("they fail their checksums, or do not follow the log")

// effects is a replica as its group sees it. It implements raftlite.Effects; SendBatches is with the shipments.
type effects Replica

func (e *effects) Peer(node id.Node) (id.Member, bool) {
	if n := e.shard.reach(node, e.log.Partition()); n != nil {
		return n.link.Peer.Member, true
	}
	return id.Member{}, false
}

func (e *effects) Nodes() []id.Node { return slices.Sorted(maps.Keys(e.shard.network.nodes)) }

func (e *effects) Announced() id.Term { return e.shard.announced(e.log.Partition()) }

// announced is the latest epoch in which a partition is known to have had a leader.
func (s *Shard) announced(p id.Partition) id.Term {
	if t := s.meta.TopicByID(p.Topic); t != nil && int(p.Number) < len(t.Partitions) {
		return t.Partitions[p.Number].Epoch
	}
	return id.NoTerm
}

func (e *effects) Send(to id.Node, m *raftlite.Message) {
	e.shard.tell(to, peer.Raft, e.log.Partition(), m)
}

func (e *effects) SendState(to id.Node, m *raftlite.Message) {
	m.Payload = e.state.Snapshot(nil)
	e.Send(to, m)
}

func (e *effects) Extent() raftlite.Extent {
	first := e.log.First()
	return raftlite.Extent{First: first, Needed: min(max(first, e.state.Evictable()), e.log.Next()), Compactions: e.log.Compactions()}
}

func (e *effects) Save(h raftlite.HardState) { e.log.SetHardState(h) }

func (e *effects) AppendControl(entry []byte) { e.log.AppendControl(entry) }

func (e *effects) AppendBatches(m *raftlite.Message) bool {
	r := (*Replica)(e)
	if r.unborn || r.log.Full() && r.config != controlConfig && (!r.internal || r.log.Overdrawn()) {
		return false
	}
	next, left := r.log.Next(), len(m.Payload)
	for b := range batch.Split(m.Payload) {
		// Only a refill has the gaps that compaction leaves.
		if b.BaseOffset() < next || b.BaseOffset() > next && m.Kind != raftlite.RefillBatches || b.NextOffset() <= b.BaseOffset() || !b.Intact() {
			break
		}
		next, left = b.NextOffset(), left-len(b)
	}
	if left > 0 || next != r.log.Next()+id.Offset(m.Width) {
		r.shard.complain("a leader is asked to send its batches again", r.log.Partition(), errBatches)
		return false
	}
	for b := range batch.Split(m.Payload) {
		r.log.Append(b, r.roll())
	}
	return true
}

func (e *effects) Truncate(to raftlite.Position) {
	e.log.Truncate(to.Offset, func() { e.state.Truncate(to) }, e.rewritten)
}

func (e *effects) Hollow(first id.Offset) {
	e.reset(first, e.state.Outline.SetHollow)
}

func (e *effects) Empty() {
	e.reset(0, func() { *e.state = partition.State{Outline: e.state.Outline.Emptied()} })
}

func (e *effects) reset(next id.Offset, cut func()) {
	e.refills++
	e.log.Reset(next, cut, func() { e.rewritten(nil) })
}

func (e *effects) Install(snapshot []byte) bool {
	state, err := partition.Restore(snapshot)
	if err != nil || state.Outline.Hollow() || state.Outline.Last().Offset != e.log.Next() {
		return false
	}
	e.log.Truncate(e.log.Next(), func() { *e.state = *state }, e.rewritten)
	return true
}

func (e *effects) rewritten(err error) {
	r := (*Replica)(e)
	if err != nil {
		slog.Error("a replica cannot be truncated, and is refilled", "error", err)
		e.Hollow(0)
		return
	}
	r.high = r.state.High()
	r.raft.Rewritten()
	r.tidy()
	r.settle()
}
