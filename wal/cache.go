package wal

import (
	"container/list"
	"fmt"
	"io"
	"maps"
	"slices"

	"millrace/shard/mem"
	"millrace/wal/disk"
)

const (
	cacheBlock = 512 << 10
	// maxReadAhead is how far beyond a sequential reader the cache loads.
	maxReadAhead = 4 << 20
)

// cache holds what readers need from behind the tails. It has a budget of its own, so a replay cannot evict them.
type cache struct {
	mem.Budget
	byUse  list.List // of *cached, least recently used first
	unread int64     // loaded ahead, and not asked for yet
}

// cached is a block of a segment, loaded or on its way.
type cached struct {
	segment *segment
	at, end int64
	block   *mem.Block
	loaded  bool
	unread  bool
	// The bytes between these positions belong to batches whose CRCs were found right.
	goodFrom, goodTo int64
	waiters          []*Reader
	byUse            *list.Element
}

// makeRoom evicts blocks that nobody holds until n more bytes fit, and reports whether they do.
func (c *cache) makeRoom(n int64) bool {
	for e := c.byUse.Front(); e != nil && c.Used+n > c.Limit; {
		b := valueOf[*cached](e)
		if e = e.Next(); !b.block.Shared() {
			b.drop()
		}
	}
	return c.Used+n <= c.Limit
}

// cachedAt returns the block with the bytes from at, which are behind the tail, if there is one.
func (s *segment) cachedAt(at int64) *cached {
	if b := s.blocks[at&^(cacheBlock-1)]; b != nil && at < b.end {
		return b
	}
	return nil
}

// load starts reading the block around a position. It takes memory beyond the cache's budget if it must; what readers
// may hold has a limit of its own.
func (s *segment) load(at int64) *cached {
	store := s.log.store
	at &^= cacheBlock - 1
	if short := s.blocks[at]; short != nil {
		short.drop()
	}
	b := &cached{segment: s, at: at, end: min(at+cacheBlock, s.safe())}
	store.cache.makeRoom(b.end - at)
	b.block, b.byUse = store.arena.Alloc(int(b.end-at), &store.cache.Budget), store.cache.byUse.PushBack(b)
	if s.blocks == nil {
		s.blocks = map[int64]*cached{}
	}
	b.block.Retain() // for the read
	s.blocks[at], s.unopened = b, append(s.unopened, b)
	s.startReads()
	return b
}

// readAhead loads the blocks of a range, as far as that displaces nothing that is needed sooner.
func (s *segment) readAhead(from, to int64) {
	c := &s.log.store.cache
	for at := from; at < min(to, s.tailStart()); at = at&^(cacheBlock-1) + cacheBlock {
		if s.cachedAt(at) != nil {
			continue
		}
		if c.unread >= c.Limit/2 || !c.makeRoom(cacheBlock) {
			return
		}
		b := s.load(at)
		b.unread = true
		c.unread += b.end - b.at
	}
}

func (s *segment) startReads() {
	switch {
	case len(s.unopened) == 0:
	case s.gone:
		s.failReads(nil)
	case s.file != nil:
		for _, b := range s.unopened {
			op := &disk.Op{At: b.at, Buffers: [][]byte{b.block.Bytes[:mem.RoundUp(b.end-b.at)]}}
			s.submit(op, func(n int, err error) {
				if err == nil && int64(n) < b.end-b.at {
					err = io.ErrUnexpectedEOF
				}
				b.finish(err)
			})
		}
		s.unopened = nil
	case !s.working && s.takeDescriptor():
		var f disk.File
		fs, path := s.log.store.fs, s.path()
		s.work(func() (err error) {
			f, err = fs.Open(path, false)
			return err
		}, func(err error) {
			if s.opened(f); err != nil {
				s.failReads(err)
			}
		})
	}
}

func (s *segment) failReads(err error) {
	unopened := s.unopened
	s.unopened = nil
	for _, b := range unopened {
		b.finish(err)
	}
}

func (b *cached) finish(err error) {
	s := b.segment
	if b.loaded = err == nil && !s.gone; !b.loaded {
		b.drop()
	}
	b.block.Release()
	waiters := b.waiters
	b.waiters = nil
	for _, r := range waiters {
		// The readers of a segment that has gone only need to look again.
		if err != nil && !s.gone {
			r.failed = append(r.failed, failure{s, fmt.Errorf("reading %s: %w", s.path(), asDamage(err))})
		}
		if r.loads--; r.loads == 0 {
			r.Loaded()
		}
	}
}

// vouch adds a range to the good one, or replaces that if they are apart.
func (b *cached) vouch(from, to int64) {
	if from <= b.goodTo && to >= b.goodFrom {
		from, to = min(from, b.goodFrom), max(to, b.goodTo)
	}
	b.goodFrom, b.goodTo = from, to
}

func (b *cached) touch() {
	c := &b.segment.log.store.cache
	c.byUse.MoveToBack(b.byUse)
	if b.unread {
		b.unread = false
		c.unread -= b.end - b.at
	}
}

func (b *cached) drop() {
	if s := b.segment; s.blocks[b.at] == b {
		b.touch()
		s.log.store.cache.byUse.Remove(b.byUse)
		delete(s.blocks, b.at)
		b.block.Release()
	}
}

func (s *segment) dropCached() {
	for _, at := range slices.Sorted(maps.Keys(s.blocks)) {
		s.blocks[at].drop()
	}
}
