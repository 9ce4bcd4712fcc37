package shard

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/tiered"
	"millrace/wal/batch"
)

// Status describes one replica, leader or not.
type Status struct {
	raftlite.Status
	Dir               string
	Bytes             int64
	Start, High, Next id.Offset
	OnDisk            id.Offset // where its first segment begins
	// Local and Tiered are as Partition.Tiered gives them. TierError is the leader's last failure, until a success.
	Local, Tiered id.Offset
	Objects       []tiered.Object
	TieredBytes   int64
	TierError     string
}

// Status describes the replica of a partition that this shard owns, if it has one.
func (s *Shard) Status(p id.Partition) (Status, bool) {
	r := s.replicas[p]
	if r == nil {
		return Status{}, false
	}
	status := Status{Status: r.raft.Status(), Dir: r.log.Dir(), Bytes: r.log.Size(), Start: r.state.Start(), High: r.high, Next: r.log.Next(),
		OnDisk: r.log.First(), Objects: r.state.Tier.Objects, TieredBytes: r.state.Tier.Bytes}
	if status.Local, status.Tiered = r.Tiered(); r.cloud != nil && r.cloud.err != nil {
		status.TierError = r.cloud.err.Error()
	}
	return status, true
}

// Partitions returns, in order, those of which this shard has a replica.
func (s *Shard) Partitions() []id.Partition {
	return slices.SortedFunc(maps.Keys(s.replicas), func(a, b id.Partition) int {
		return cmp.Or(bytes.Compare(a.Topic[:], b.Topic[:]), cmp.Compare(a.Number, b.Number))
	})
}

// Batches shows the committed batches that a replica has on disk to visit, on a worker, and then calls done on the shard.
func (s *Shard) Batches(p id.Partition, visit func(batch.Batch), done func(error)) {
	r := s.replicas[p]
	if r == nil {
		done(errGone)
		return
	}
	r.scanFrom(0, func(b batch.Batch) (bool, error) {
		visit(b)
		return true, nil
	}, done)
}
