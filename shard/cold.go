package shard

import (
	"errors"
	"math"

	"millrace/shard/id"
	"millrace/wal"
	"millrace/wal/batch"
)

var errNoTier = errors.New("its older records are in a bucket, and tiered.url is not set")

// local is the first offset that is read from disk.
func (r *Replica) local() id.Offset {
	if len(r.state.Tier.Objects) == 0 {
		return r.state.Start()
	}
	return max(r.state.Start(), min(r.log.First(), r.state.Tier.End), r.state.RemoteBelow())
}

// Tiered implements Partition.
func (r *Replica) Tiered() (local, end id.Offset) {
	if len(r.state.Tier.Objects) == 0 {
		return r.local(), id.NoOffset
	}
	return r.local(), r.state.Tier.End
}

// waker wakes the fetches that wait on a replica, when a download has arrived.
type waker Replica

func (w *waker) Wake() { (*Replica)(w).changed() }

// read reads from whichever tier has the offset. It never makes the reader wait for the bucket.
func (r *Replica) read(reader *wal.Reader, want wal.Range) wal.Result {
	if local := r.local(); want.From < local && len(r.state.Tier.Objects) > 0 {
		if r.shard.Tier == nil {
			return wal.Result{Err: errNoTier}
		}
		objects, cold := r.state.Tier.Objects, want
		cold.Limit = min(want.Limit, local)
		result := r.shard.Tier.Cache.Read(reader, r.log.Partition(), objects, cold, (*waker)(r))
		if result.Cold || result.Bytes > 0 || result.Err != nil || result.Next <= want.From && want.From < objects[len(objects)-1].Next {
			return result
		}
		if max(result.Next, local) >= want.Limit {
			return r.gap(reader, want)
		}
		want.From = max(result.Next, local)
	}
	r.log.Follow()
	return r.log.Read(reader, want)
}

// gap gives a reader an empty batch for a range that has no records. With nothing, it would never reach the end of the log.
func (r *Replica) gap(reader *wal.Reader, want wal.Range) wal.Result {
	if want.MaxBytes < batch.HeaderSize && !want.AtLeastOne {
		return wal.Result{Next: want.From}
	}
	b := batch.Gap(int32(min(want.Limit-want.From, math.MaxInt32)))
	b.Stamp(want.From, r.state.EpochAt(want.From))
	reader.Slices = append(reader.Slices, b)
	return wal.Result{Bytes: len(b), Next: b.NextOffset()}
}
