package meta

import (
	"maps"

	"millrace/shard/id"
)

// index is a map in buckets. Snapshots share the buckets that did not change, so a new snapshot copies
// a 256th of the topics for each one it touches, and a lookup is still one probe.
type index[K comparable] [256]map[K]*Topic

// nameBucket is FNV-1a, folded to a byte.
func nameBucket[S string | []byte](name S) uint8 {
	h := uint32(2166136261)
	for i := range len(name) {
		h = (h ^ uint32(name[i])) * 16777619
	}
	return uint8(h ^ h>>16)
}

// idBucket takes a byte that is random in every topic id.
func idBucket(topic id.UUID) uint8 { return topic[15] }

// edit changes an index whose buckets are shared, copying each at most once.
type edit[K comparable] struct {
	index *index[K]
	owned [256]bool
}

func (e *edit[K]) bucket(i uint8) map[K]*Topic {
	if !e.owned[i] {
		own := maps.Clone(e.index[i])
		if own == nil {
			own = map[K]*Topic{}
		}
		e.index[i], e.owned[i] = own, true
	}
	return e.index[i]
}
