package tiered

import (
	"errors"
	"fmt"
	"slices"

	"millrace/shard/mem"
	"millrace/tiered/objstore"
)

// chunkLoad is one request for chunks: to a file of the cache if there is one, or else to the store.
type chunkLoad struct {
	byteRange
	file *cacheFile
}

func (l chunkLoad) cost() int64 { return int64(mem.Fit(int(l.size()))) }

// nextLoad returns a load, of at most limit bytes, for the first part of a range that is neither in memory nor on its
// way. It is empty if there is no such part. The range ends with a chunk.
func (e *cacheEntry) nextLoad(r byteRange, limit int64) chunkLoad {
	r.at -= r.at % ChunkBytes
	for _, x := range e.within(r) {
		if x.at > r.at {
			r.end = x.at
			break
		}
		r.at = x.end
	}
	if r.at >= r.end {
		return chunkLoad{}
	}
	l := chunkLoad{byteRange: byteRange{r.at, min(r.end, r.at+limit)}}
	if l.file = e.fileAt(l.at, false); l.file != nil {
		l.end = min(l.end, l.file.end)
		return l
	}
	for _, f := range e.files {
		if !f.footer && f.at > l.at {
			l.end = min(l.end, f.at)
		}
	}
	return l
}

// chunkEnd rounds a position up to the end of a chunk.
func chunkEnd(o *Object, at int64) int64 { return min(roundUp(at), o.Data) }

// indexCost allows for an index being larger in memory than in its footer.
func indexCost(o *Object) int64 { return 6*(o.Size-o.Data) + 512 }

// soundPrefix checks whole chunks from a position, and returns how many bytes come before the first bad one.
func (x *Index) soundPrefix(data []byte, at int64) (good int64, err error) {
	for chunk := range slices.Chunk(data, ChunkBytes) {
		if err := x.CheckChunk(int((at+good)/ChunkBytes), chunk); err != nil {
			return good, err
		}
		good += int64(len(chunk))
	}
	return good, nil
}

// loaded is what a worker makes of a load.
type loaded struct {
	good  int64 // the bytes from the start that are sound
	index *Index
	bytes []byte // for the disk cache: aligned, and padded to a page
	err   error
}

// loadChunks starts a load. The object's index is in memory.
func (c *Cache) loadChunks(e *cacheEntry, o *Object, l chunkLoad, keep bool) *extent {
	x := &extent{byteRange: l.byteRange, entry: e, block: c.host.Arena.Alloc(int(l.size()), &c.memory), cost: l.cost()}
	e.extents = slices.Insert(e.extents, e.after(x.at), x)
	key, index, padded := o.Key, e.index(), x.block.Bytes[:mem.RoundUp(l.size())]
	c.startLoad(x, key, l.file, keep, func() loaded {
		var err error
		data := padded[:l.size()]
		if l.file != nil {
			err = c.files.read(l.file, padded, l.byteRange)
		} else {
			clear(padded[len(data):])
			err = c.store.ReadAt(key, data, l.at)
		}
		if err != nil {
			return loaded{err: err}
		}
		good, err := index.soundPrefix(data, l.at)
		return loaded{good: good, bytes: padded, err: err}
	})
	return x
}

func (c *Cache) loadIndex(e *cacheEntry, o *Object) {
	object, x := *o, &extent{byteRange: byteRange{o.Data, o.Size}, entry: e, cost: indexCost(o)}
	e.footer = x
	c.memory.Used += x.cost
	r, file := x.byteRange, e.fileAt(x.at, true)
	c.startLoad(x, o.Key, file, true, func() (l loaded) {
		l.bytes = mem.Aligned(int(r.size()))
		if file != nil {
			l.err = c.files.read(file, l.bytes, r)
		} else {
			l.err = c.store.ReadAt(object.Key, l.bytes[:r.size()], r.at)
		}
		if l.err == nil {
			l.index, l.err = ParseIndex(l.bytes[:r.size()], object)
		}
		return l
	})
}

func (c *Cache) startLoad(x *extent, key string, file *cacheFile, keep bool, work func() loaded) {
	run := c.host.Cloud
	if x.downloaded = file == nil; file != nil {
		run = c.host.Disk
		c.files.pin(file)
	}
	c.hold(x)
	c.loading++
	var l loaded
	run(func() { l = work() }, func() {
		c.loading--
		if file != nil {
			c.files.unpin(file, l.err)
		} else if l.err == nil && keep && !x.discarded {
			c.files.keep(x, l.bytes)
		}
		c.finishLoad(x, key, l)
		c.release(x, false)
		c.settleAndWake()
	})
}

// finishLoad keeps the sound part of an extent, and lets the streams that hold it go on.
func (c *Cache) finishLoad(x *extent, key string, l loaded) {
	failed := byteRange{x.at + l.good, x.end}
	if errors.Is(l.err, ErrCorrupt) && x.block != nil {
		failed.end = failed.at + 1 // later chunks may be sound
	}
	switch {
	case l.err == nil:
		x.loaded, x.index = true, l.index
	case l.good > 0:
		x.loaded, x.end = true, failed.at
	default:
		c.discard(x)
	}
	waiters := x.waiters
	x.waiters = nil
	for _, s := range waiters {
		if s.listed == nil {
			continue
		}
		// A bad file has been dropped, so the next try goes to the store.
		if l.err != nil && x.downloaded {
			s.fail(key, failed, fmt.Errorf("reading %s from the tier: %w", key, l.err))
		} else if s.needs(key, x.byteRange) {
			s.failures = 0
		}
		s.plan()
	}
}

// lasting reports whether asking the store again would give the same error.
func lasting(err error) bool {
	return errors.Is(err, objstore.ErrNotFound) || errors.Is(err, objstore.ErrRefused) || errors.Is(err, ErrCorrupt)
}
