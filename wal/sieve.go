package wal

import (
	"hash/maphash"

	"millrace/shard/id"
	"millrace/wal/batch"
)

// bytesPerKey is what a key costs in a sieve's map, growth included.
const bytesPerKey = 64

// keyHash stands for a key. Its seeds are secret, so two keys collide only by a chance of 2^-128.
type keyHash [2]uint64

var keySeeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func hashKey(key []byte) keyHash {
	return keyHash{maphash.Bytes(keySeeds[0], key), maphash.Bytes(keySeeds[1], key)}
}

// Sieve decides what one compaction keeps, on disk or in the bucket. It learns the batches that are not yet cleaned, and
// then filters all of them, each time in order.
type Sieve struct {
	DirtyFrom id.Offset
	End       id.Offset // records from here on are left alone; Learn lowers it if the keys do not fit in KeyBytes
	Horizon   id.Offset // tombstones below it go
	Pinned    map[id.Offset]bool
	KeyBytes  int64

	latest        map[keyHash]id.Offset
	tombstonesEnd id.Offset // the offset after the last that was kept
	opaque        bool      // a batch that does not decode stays whole, so the tombstones after it must too
}

// Learn notes the latest offset of each key.
func (s *Sieve) Learn(b batch.Batch) {
	if b.LastOffset() < s.DirtyFrom || b.BaseOffset() >= s.End || b.IsControl() {
		return
	}
	if s.latest == nil {
		s.latest = map[keyHash]id.Offset{}
	}
	// A batch that does not decode stays as it is, and supersedes only what the part before the fault does.
	_ = b.Records(func(r batch.Record) bool {
		if r.Key != nil {
			s.latest[hashKey(r.Key)] = r.Offset
		}
		return true
	})
	if int64(len(s.latest)) >= s.KeyBytes/bytesPerKey {
		s.End = b.NextOffset()
	}
}

func (s *Sieve) keep(r batch.Record) bool {
	if r.Key == nil || s.latest[hashKey(r.Key)] > r.Offset || r.Value == nil && r.Offset < s.Horizon && !s.opaque {
		return false
	}
	if r.Value == nil {
		s.tombstonesEnd = max(s.tombstonesEnd, r.Offset+1)
	}
	return true
}

// Filter returns what is left of a batch, or nil. The last one stays even if empty, so that readers reach the end.
func (s *Sieve) Filter(b batch.Batch) batch.Batch {
	if b.BaseOffset() >= s.End || b.IsControl() {
		return b
	}
	kept, err := b.Filter(s.keep)
	switch {
	case err != nil:
		s.opaque = true
		return b
	case kept.Count() == 0 && b.NextOffset() < s.End && !s.Pinned[b.LastOffset()]:
		return nil
	}
	return kept
}

// KeptTombstone reports whether Filter has kept a tombstone at or after an offset.
func (s *Sieve) KeptTombstone(from id.Offset) bool { return s.tombstonesEnd > from }
