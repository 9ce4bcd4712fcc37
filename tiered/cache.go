package tiered

import (
	"container/list"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"time"

	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/tiered/objstore"
	"millrace/wal/disk"
)

const (
	// maxDownload keeps a replay near 128 requests a GB. A directory has no cost per request, and is read in smaller pieces.
	maxDownload  = 8 << 20
	maxLocalLoad = 2 << 20
)

// CacheOptions describes a node's caches.
type CacheOptions struct {
	Store   objstore.Store
	FS      disk.FS
	Dir     string
	Shards  int
	ShardOf func(id.Partition) int
	// The node's budgets, of which each shard has an equal part.
	DiskBytes, MemoryBytes int64
}

// CacheHost is what a cache takes from its shard.
type CacheHost struct {
	Arena       *mem.Arena
	Cloud, Disk disk.Runner
	Now         func() time.Time
}

// CacheStats says what a cache holds. Of the reads that gave batches, Misses had to wait for the store and Hits did not.
type CacheStats struct{ DiskBytes, MemoryBytes, Hits, Misses int64 }

// Waker is told when a cold read is worth trying again. It must be comparable.
type Waker interface{ Wake() }

// Cache reads objects for one shard. Only that shard calls it, and nothing blocks.
//
// Memory holds extents, which are indexes and runs of whole chunks. Each reader's position is a stream, which holds the
// extents that it waits for or will need next. What nobody holds is evicted by age. Streams take turns for memory, and
// one at a time may overdraw the budget, so that all advance however small it is.
type Cache struct {
	store   objstore.Store
	host    CacheHost
	files   cacheDisk
	entries map[keyHash]*cacheEntry

	memory  mem.Budget
	held    int64     // the part of it that cannot be evicted
	idle    list.List // of *extent that nobody holds, the first to go first
	maxLoad int64
	loading int

	streams     list.List // of *stream
	byPartition map[id.Partition][]*stream
	queue       list.List // of *stream that wait for memory
	overdraft   *stream
	// The streams that wait for a batch, and those that read ahead.
	waiting, pacing int64

	woken  []Waker
	waking bool

	hits, misses int64
}

// keyHash stands for a key, which may be too long for a file's name.
type keyHash [16]byte

func hashKey(key string) keyHash {
	sum := sha256.Sum256([]byte(key))
	return keyHash(sum[:len(keyHash{})])
}

// cacheEntry is what is known of one object.
type cacheEntry struct {
	hash      keyHash
	partition id.Partition
	footer    *extent
	extents   []*extent // by position, with no overlap
	files     []*cacheFile
	lastRead  int64
	forgotten bool
}

// OpenCaches returns a cache for each shard, with the files that the last run left. It blocks.
func OpenCaches(o CacheOptions) ([]*Cache, error) {
	caches := make([]*Cache, o.Shards)
	for i := range caches {
		c := &Cache{store: o.Store, entries: map[keyHash]*cacheEntry{}, byPartition: map[id.Partition][]*stream{}}
		c.memory.Limit = o.MemoryBytes / int64(o.Shards)
		c.maxLoad = min(loadSize(c.memory.Limit/12), maxDownload)
		c.files = cacheDisk{cache: c, fs: o.FS, dir: o.Dir, serial: int64(i), stride: int64(o.Shards)}
		if o.Store.Local() {
			c.maxLoad = min(c.maxLoad, maxLocalLoad)
		} else {
			c.files.budget = o.DiskBytes / int64(o.Shards)
		}
		c.files.limit, caches[i] = c.files.budget, c
	}
	if err := adoptCacheFiles(o, caches); err != nil {
		return nil, fmt.Errorf("opening the tier's cache in %s: %w", o.Dir, err)
	}
	return caches, nil
}

// loadSize rounds n down to a size that wastes none of an arena block, and is at least a chunk.
func loadSize(n int64) int64 { return 1 << (bits.Len64(uint64(max(n, ChunkBytes))) - 1) }

// Start must come before any other call.
func (c *Cache) Start(host CacheHost) {
	c.host = host
	c.files.trim(0)
}

// Stats returns the present figures.
func (c *Cache) Stats() CacheStats {
	return CacheStats{DiskBytes: c.files.used, MemoryBytes: c.memory.Used, Hits: c.hits, Misses: c.misses}
}

// LastRead returns when an object last gave batches to a reader, in milliseconds, or zero.
func (c *Cache) LastRead(key string) int64 {
	if e := c.entries[hashKey(key)]; e != nil {
		return e.lastRead
	}
	return 0
}

// Shrink gives up half of the disk that the cache uses. It takes that back slowly once the calls stop.
func (c *Cache) Shrink() { c.files.shrink() }

// Tick must be called each second.
func (c *Cache) Tick() {
	now := c.host.Now()
	for e := c.streams.Front(); e != nil; {
		s := elementOf[*stream](e)
		e = e.Next()
		s.tick(now)
	}
	c.files.tick()
	c.settleAndWake()
}

// Forget drops objects of a partition, or all of them if it names none. Readers that wait for them are woken.
func (c *Cache) Forget(p id.Partition, keys ...string) {
	for _, key := range keys {
		if e := c.entries[hashKey(key)]; e != nil {
			c.forget(e)
		}
	}
	if len(keys) == 0 {
		entries := slices.DeleteFunc(slices.Collect(maps.Values(c.entries)), func(e *cacheEntry) bool { return e.partition != p })
		slices.SortFunc(entries, func(a, b *cacheEntry) int { return slices.Compare(a.hash[:], b.hash[:]) })
		for _, e := range entries {
			c.forget(e)
		}
	}
	for _, s := range slices.Clone(c.byPartition[p]) {
		if len(keys) == 0 || s.waiting && slices.Contains(keys, s.lacks.key) {
			s.close()
		} else {
			s.outdated = true
		}
	}
	c.settleAndWakeLater()
}

func (c *Cache) forget(e *cacheEntry) {
	e.forgotten = true
	for _, x := range slices.Clone(e.extents) {
		c.discard(x)
	}
	if e.footer != nil {
		c.discard(e.footer)
	}
	for _, f := range slices.Clone(e.files) {
		c.files.remove(f)
	}
	delete(c.entries, e.hash)
}

func (c *Cache) entry(p id.Partition, hash keyHash) *cacheEntry {
	e := c.entries[hash]
	if e == nil {
		e = &cacheEntry{hash: hash, partition: p}
		c.entries[hash] = e
	}
	return e
}

// settle gives free memory to the streams that wait for it, and evicts what an overdraft has left.
func (c *Cache) settle() {
	for e := c.queue.Front(); e != nil; e = c.queue.Front() {
		s := elementOf[*stream](e)
		if s.plan(); s.queued != nil {
			break
		}
	}
	c.makeRoom(0)
}

func (c *Cache) settleAndWake() {
	c.settle()
	woken := c.woken
	c.woken = nil
	for _, w := range woken {
		w.Wake()
	}
}

// settleAndWakeLater is for calls that come in the middle of a reader's own work.
func (c *Cache) settleAndWakeLater() {
	if c.settle(); len(c.woken) > 0 && !c.waking {
		c.waking = true
		c.host.Disk(func() {}, func() {
			c.waking = false
			c.settleAndWake()
		})
	}
}

func elementOf[T any](e *list.Element) T {
	v, _ := e.Value.(T)
	return v
}
