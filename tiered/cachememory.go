package tiered

import (
	"container/list"
	"slices"
	"sort"

	"millrace/shard/mem"
)

// byteRange is a part of an object.
type byteRange struct{ at, end int64 }

func (r byteRange) size() int64 { return r.end - r.at }

func (r byteRange) overlaps(o byteRange) bool { return r.at < o.end && o.at < r.end }

// extent is a run of an object's chunks, or its index, in memory or on its way there.
type extent struct {
	byteRange
	entry *cacheEntry
	block *mem.Block // nil for an index
	index *Index
	cost  int64

	loaded     bool
	downloaded bool // it comes from the store, not from a file
	discarded  bool
	holds      int           // streams, and I/O in progress
	idle       *list.Element // while there are none
	waiters    []*stream
}

// after returns the place of the first extent that ends beyond a position.
func (e *cacheEntry) after(at int64) int {
	return sort.Search(len(e.extents), func(i int) bool { return e.extents[i].end > at })
}

// within returns the extents that overlap a range.
func (e *cacheEntry) within(r byteRange) []*extent {
	rest := e.extents[e.after(r.at):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].at >= r.end })]
}

// loadedAt returns the extent with the byte at a position, if that is in memory.
func (e *cacheEntry) loadedAt(at int64) *extent {
	if i := e.after(at); i < len(e.extents) && e.extents[i].at <= at && e.extents[i].loaded {
		return e.extents[i]
	}
	return nil
}

// pieces shows a range extent by extent, as far as it is in memory, and reports whether all of it is.
func (e *cacheEntry) pieces(r byteRange, see func(x *extent, piece []byte)) bool {
	for r.at < r.end {
		x := e.loadedAt(r.at)
		if x == nil {
			return false
		}
		see(x, x.block.Bytes[r.at-x.at:min(r.end, x.end)-x.at])
		r.at = x.end
	}
	return true
}

func (e *cacheEntry) index() *Index {
	if e.footer == nil {
		return nil
	}
	return e.footer.index
}

func (c *Cache) hold(x *extent) {
	if x.holds++; x.holds > 1 {
		return
	}
	c.held += x.cost
	if x.idle != nil {
		c.idle.Remove(x.idle)
		x.idle = nil
	}
}

// release undoes a hold. What a long replay has spent is the first to be evicted.
func (c *Cache) release(x *extent, spent bool) {
	if x.holds--; x.holds > 0 {
		return
	}
	c.held -= x.cost
	switch {
	case x.discarded:
		c.free(x)
	case spent:
		x.idle = c.idle.PushFront(x)
	default:
		x.idle = c.idle.PushBack(x)
	}
}

// discard hides an extent from readers. Its memory goes with its last hold.
func (c *Cache) discard(x *extent) {
	if x.discarded {
		return
	}
	x.discarded = true
	if e := x.entry; e.footer == x {
		e.footer = nil
	} else {
		i := e.after(x.at)
		e.extents = slices.Delete(e.extents, i, i+1)
	}
	if x.holds == 0 {
		c.idle.Remove(x.idle)
		c.free(x)
	}
}

func (c *Cache) free(x *extent) {
	if x.block != nil {
		x.block.Release()
	} else {
		c.memory.Used -= x.cost
	}
}

// makeRoom evicts until n more bytes fit, and reports whether they do. What is lent stays: evicting it would free nothing.
func (c *Cache) makeRoom(n int64) bool {
	for e := c.idle.Front(); e != nil && c.memory.Used+n > c.memory.Limit; {
		x := elementOf[*extent](e)
		if e = e.Next(); x.block == nil || !x.block.Shared() {
			c.discard(x)
		}
	}
	return c.memory.Used+n <= c.memory.Limit
}

// admit reports whether a stream may take n bytes for the batch that it waits for. If not, the stream is in the queue.
func (c *Cache) admit(s *stream, n int64) bool {
	// One that has begun to load goes before the rest, as it frees nothing until it is served.
	turn := s.admitted || c.queue.Len() == 0 || c.queue.Front() == s.queued
	switch {
	case turn && c.held+n <= c.memory.Limit && c.makeRoom(n):
	case turn && (c.overdraft == nil || c.overdraft == s):
		c.overdraft = s
		c.makeRoom(n)
	default:
		if s.queued == nil && s.admitted {
			s.queued = c.queue.PushFront(s)
		} else if s.queued == nil {
			s.queued = c.queue.PushBack(s)
		}
		return false
	}
	s.admitted = true
	return true
}

// aheadLimit is how much may be held before reading ahead stops. The rest is kept for readers that wait.
func (c *Cache) aheadLimit() int64 { return c.memory.Limit * 7 / 8 }

// admitAhead reports whether n bytes can be had for something that nobody waits for yet.
func (c *Cache) admitAhead(n int64) bool {
	return c.queue.Len() == 0 && c.loading < maxLoadsAhead && c.held+n <= c.aheadLimit() && c.makeRoom(n)
}
