package wal

import (
	"container/list"
	"iter"
	"slices"
	"sort"
	"time"

	"millrace/shard/mem"
)

const (
	maxChunk = 256 << 10
	// A log keeps only as much written data in memory as its readers have shown that they lag, and none once they have been
	// away for readerPatience. Appends then reuse memory that is mapped, and that the CPU may have cached.
	readerPatience = 30 * time.Second
	minReaderLag   = 256 << 10
	// maxReaderLag is how far beyond what is kept a reader can be and still count as following the tail, not replaying.
	maxReaderLag = 16 << 20
	// reliefDepth is how many segments are flushed early at a time when memory is short.
	reliefDepth = 32
)

// chunk is a piece of a segment's tail in memory. The chunks of a tail adjoin, and start on page boundaries.
type chunk struct {
	at    int64
	block *mem.Block
	byAge *list.Element // set once it is clean
}

func (c *chunk) end() int64 { return c.at + int64(len(c.block.Bytes)) }

// tails accounts for the tails of all of a shard's logs.
type tails struct {
	mem.Budget
	clean      list.List // of *segment, once for each clean chunk, oldest first
	cleanBytes int64
	cursor     int // the next log to relieve
}

// unwritten is the memory that only a write can free. The one page that any log may need for its ragged end is left out.
func (t *tails) unwritten(logs int) int64 { return t.Used - t.cleanBytes - int64(logs)*mem.Page }

func (t *tails) tight(logs int) bool { return t.unwritten(logs) > t.Limit/2 }

func (t *tails) congested(logs int) bool { return t.unwritten(logs) > t.Limit*3/4 }

// relieve brings the tails back within their budget: it drops the oldest clean chunks, and writes dirty ones early.
func (s *Store) relieve() {
	t := &s.tails
	for t.Used+s.frames.Used > t.Limit && t.clean.Len() > 0 {
		valueOf[*segment](t.clean.Front()).dropChunks(1)
	}
	for range s.logs {
		if !t.tight(len(s.logs)) {
			return
		}
		t.cursor = (t.cursor + 1) % len(s.logs)
		l := s.logs[t.cursor]
		if len(l.journal.background)+l.journal.preparing >= reliefDepth {
			return
		}
		if seg := l.active(); !l.dropped && !l.settling {
			seg.goal = seg.writable()
			seg.shrink()
			l.advance()
		}
	}
}

// shrink moves a ragged end that is all the segment has left to write into a single page.
func (s *segment) shrink() {
	from := mem.RoundDown(s.size)
	if s.safe() < from || len(s.tail) == 0 || len(s.tail[len(s.tail)-1].block.Bytes) == mem.Page {
		return
	}
	store := s.log.store
	page := store.arena.Alloc(mem.Page, &store.tails.Budget)
	s.copyOut(page.Bytes[:s.size-from], from)
	s.dropChunks(len(s.tail))
	s.tail = append(s.tail, chunk{at: from, block: page})
}

// tailStart is the position from which the segment is in memory.
func (s *segment) tailStart() int64 {
	if len(s.tail) == 0 {
		return s.size
	}
	return s.tail[0].at
}

// copyIn puts data at the end of the tail, which is at the given position.
func (s *segment) copyIn(data []byte, at int64) {
	for store := s.log.store; len(data) > 0; {
		if len(s.tail) == 0 || s.tail[len(s.tail)-1].end() == at {
			// Chunks grow with the unwritten data, so a slow log wastes little and a fast one allocates seldom.
			size := min(max(len(data), int(at-s.written)), maxChunk)
			s.tail = append(s.tail, chunk{at: at, block: store.arena.Alloc(size, &store.tails.Budget)})
		}
		last := &s.tail[len(s.tail)-1]
		n := copy(last.block.Bytes[at-last.at:], data)
		data, at = data[n:], at+int64(n)
	}
}

// chunkAt returns the place of the chunk that holds a position of the tail.
func (s *segment) chunkAt(at int64) int {
	if last := len(s.tail) - 1; s.tail[last].at <= at {
		return last
	}
	return sort.Search(len(s.tail), func(i int) bool { return s.tail[i].at > at }) - 1
}

// pieces yields the tail's bytes between two positions, each piece with its block.
func (s *segment) pieces(from, to int64) iter.Seq2[*mem.Block, []byte] {
	return func(yield func(*mem.Block, []byte) bool) {
		if from >= to {
			return
		}
		for i := s.chunkAt(from); from < to; i++ {
			c := &s.tail[i]
			end := min(to, c.end())
			if !yield(c.block, c.block.Bytes[from-c.at:end-c.at]) {
				return
			}
			from = end
		}
	}
}

func (s *segment) copyOut(dst []byte, from int64) {
	for _, piece := range s.pieces(from, from+int64(len(dst))) {
		dst = dst[copy(dst, piece):]
	}
}

// retire deals with the chunks that the file now holds: it keeps those that readers are likely to want.
func (s *segment) retire() {
	store, count := s.log.store, s.clean
	for count < len(s.tail) && (s.finished || s.tail[count].end() <= s.safe()) {
		count++
	}
	stale := count
	if l := s.log; store.now.Sub(l.lastRead) > readerPatience {
		l.readerLag = 0
	} else {
		stale = sort.Search(count, func(i int) bool { return s.size-s.tail[i].end() < max(l.readerLag, minReaderLag) })
	}
	s.dropChunks(stale)
	for count -= stale; s.clean < count; s.clean++ {
		c := &s.tail[s.clean]
		c.byAge = store.tails.clean.PushBack(s)
		store.tails.cleanBytes += int64(len(c.block.Bytes))
	}
}

// dropChunks frees the first n chunks.
func (s *segment) dropChunks(n int) {
	t := &s.log.store.tails
	for _, c := range s.tail[:n] {
		if c.byAge != nil {
			t.clean.Remove(c.byAge)
			t.cleanBytes -= int64(len(c.block.Bytes))
			s.clean--
		}
		c.block.Release()
	}
	if n*8 < len(s.tail) {
		s.tail = s.tail[n:]
	} else {
		s.tail = slices.Delete(s.tail, 0, n)
	}
}
