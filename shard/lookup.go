package shard

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard/id"
	"millrace/shard/partition"
	"millrace/wal"
	"millrace/wal/batch"
)

// Partition is what a handler may ask of a partition's leader, on the shard that owns it. Records travel through
// Shard.Append and Shard.Read.
type Partition interface {
	Epoch() id.Term
	// Bounds returns the first offset, and the one that follows the last committed record.
	Bounds() (start, high id.Offset)
	// EpochAt returns the leader epoch of an offset.
	EpochAt(offset id.Offset) id.Term
	// EndOfEpoch answers OffsetForLeaderEpoch.
	EndOfEpoch(epoch id.Term) (id.Term, id.Offset)
	// FindTime looks for the first record with a timestamp at or after t. Its Offset is id.NoOffset if there is none.
	FindTime(t int64, done func(found Found, code int16))
	// MaxTimestamp is the latest timestamp of any record, or -1.
	MaxTimestamp() int64
	// DeleteBelow moves the start up to an offset, which is at most the high one.
	DeleteBelow(offset id.Offset, done func(code int16))
}

// Found is the record that a lookup by time found.
type Found struct {
	Offset    id.Offset
	Timestamp int64
	Epoch     id.Term
}

// Bounds implements Partition.
func (r *Replica) Bounds() (start, high id.Offset) { return r.state.Start(), r.high }

// EpochAt implements Partition.
func (r *Replica) EpochAt(offset id.Offset) id.Term { return r.state.EpochAt(offset) }

// EndOfEpoch implements Partition.
func (r *Replica) EndOfEpoch(epoch id.Term) (id.Term, id.Offset) {
	return r.state.EndOfEpoch(epoch, r.log.Next())
}

// MaxTimestamp implements Partition.
func (r *Replica) MaxTimestamp() int64 { return r.log.MaxTimestamp() }

// DeleteBelow implements Partition.
func (r *Replica) DeleteBelow(offset id.Offset, done func(code int16)) {
	if offset > r.state.Start() {
		r.log.AppendControl(partition.LogStart(r.Epoch(), offset))
		r.stir()
	}
	r.await(onCommit(func(code int16) {
		if code == kerr.NotEnoughReplicasAfterAppend.Code {
			code = 0 // it is committed, and so it is done
		}
		done(code)
	}))
}

// FindTime implements Partition.
func (r *Replica) FindTime(t int64, done func(Found, int16)) {
	start, found := r.state.Start(), Found{id.NoOffset, -1, id.NoTerm}
	r.scan(func(from id.Offset) (id.Offset, bool) { return r.log.SeekTime(t, from) }, func(b batch.Batch) (bool, error) {
		if b.MaxTimestamp() < t {
			return true, nil
		}
		if err := b.Records(func(record batch.Record) bool {
			if record.Timestamp >= t && record.Offset >= start {
				found = Found{record.Offset, record.Timestamp, b.LeaderEpoch()}
			}
			return found.Offset == id.NoOffset
		}); err != nil {
			// The record is somewhere in this batch, which was stored without being decoded.
			found = Found{max(b.BaseOffset(), start), b.MaxTimestamp(), b.LeaderEpoch()}
		}
		return found.Offset == id.NoOffset, nil
	}, func(err error) { done(found, r.codeOf(err)) })
}

// codeOf turns a failure to read into its error code, and acts on it.
func (r *Replica) codeOf(err error) int16 {
	switch {
	case err == nil:
		return 0
	case r.dropped || errors.Is(err, errGone):
		return kerr.NotLeaderForPartition.Code
	case errors.Is(err, wal.ErrDamaged):
		r.damage(err)
	}
	r.shard.complain("a partition cannot be read", r.log.Partition(), err)
	return kerr.KafkaStorageError.Code
}
