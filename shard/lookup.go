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
	// Tiered returns the first offset that is read from disk, and the one after the last uploaded: id.NoOffset if the
	// bucket has nothing.
	Tiered() (local, end id.Offset)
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
func (r *Replica) MaxTimestamp() int64 {
	from := id.Offset(0)
	if r.state.RemoteBelow() > r.log.First() {
		from = r.state.Tier.End // the disk still has records that the bucket has compacted away
	}
	latest := r.log.MaxTimestamp(from)
	for i := range r.state.Tier.Objects {
		latest = max(latest, r.state.Tier.Objects[i].MaxTimestamp)
	}
	return latest
}

// DeleteBelow implements Partition.
func (r *Replica) DeleteBelow(offset id.Offset, done func(code int16)) {
	var entry []byte
	if offset > r.state.Start() {
		entry = partition.LogStart(r.Epoch(), offset)
	}
	r.appendControl(entry, done)
}

// FindTime implements Partition.
func (r *Replica) FindTime(t int64, done func(Found, int16)) { r.findTime(t, r.state.Start(), done) }

// findTime looks in the bucket, and then on disk. Eviction may move the border between them meanwhile.
func (r *Replica) findTime(t int64, from id.Offset, done func(Found, int16)) {
	local, found := r.local(), Found{id.NoOffset, -1, id.NoTerm}
	from = max(from, r.state.Start())
	visit := func(b batch.Batch) (more bool) {
		found = firstAfter(b, t, from)
		return found.Offset == id.NoOffset
	}
	switch {
	case from >= local:
		r.scan(func(at id.Offset) (id.Offset, bool) { return r.log.SeekTime(t, max(at, from)) }, func(b batch.Batch) (bool, error) { return visit(b), nil }, func(err error) {
			if err == nil && r.local() > max(from, r.state.Start()) {
				r.findTime(t, from, done)
			} else {
				done(found, r.codeOf(err))
			}
		})
	case r.shard.Tier == nil:
		done(found, r.codeOf(errNoTier))
	default:
		r.shard.Tier.Cache.FindTime(r.log.Partition(), r.state.Tier.Objects, t, from, local, visit, func(err error) {
			if r.dropped || !r.serving {
				err = errGone
			}
			if err == nil && found.Offset == id.NoOffset {
				r.findTime(t, local, done)
			} else {
				done(found, r.codeOf(err))
			}
		})
	}
}

// firstAfter returns a batch's first record, from an offset on, with a timestamp at or after t.
func firstAfter(b batch.Batch, t int64, from id.Offset) Found {
	found := Found{id.NoOffset, -1, id.NoTerm}
	if b.MaxTimestamp() < t {
		return found
	}
	if err := b.Records(func(record batch.Record) bool {
		if record.Timestamp >= t && record.Offset >= from {
			found = Found{record.Offset, record.Timestamp, b.LeaderEpoch()}
		}
		return found.Offset == id.NoOffset
	}); err != nil {
		// The record is somewhere in this batch, which was stored without being decoded.
		found = Found{max(b.BaseOffset(), from), b.MaxTimestamp(), b.LeaderEpoch()}
	}
	return found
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
