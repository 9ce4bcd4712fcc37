package shard

import (
	"errors"

	"millrace/shard/id"
	"millrace/wal"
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
		if want.From = max(result.Next, local); want.From >= want.Limit {
			return wal.Result{Next: want.From}
		}
	}
	r.log.Follow()
	return r.log.Read(reader, want)
}
