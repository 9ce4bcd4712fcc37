package wal

import (
	"hash/crc32"
	"sort"

	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal/batch"
)

// Reader gathers the results of reads, without copying them, from any logs of one store.
type Reader struct {
	// Slices grows by each read's batches. They are valid until Release.
	Slices [][]byte
	// Loan holds their memory. Its Budget must be set.
	Loan mem.Loan
	// Loaded is called when the disk has delivered all that the reads so far were waiting for.
	Loaded func()

	loads  int
	failed []failure
}

type failure struct {
	segment *segment
	err     error
}

func (r *Reader) failureOf(s *segment) error {
	for _, f := range r.failed {
		if f.segment == s {
			return f.err
		}
	}
	return nil
}

// Waiting reports whether a call of Loaded is to come.
func (r *Reader) Waiting() bool { return r.loads > 0 }

// Release gives back everything that was read.
func (r *Reader) Release() {
	r.Loan.Return()
	r.Slices, r.failed = r.Slices[:0], nil
}

// Range asks for the whole batches that hold offsets from From on, and start below Limit.
type Range struct {
	From, Limit id.Offset
	MaxBytes    int
	// AtLeastOne allows a first batch that is larger than MaxBytes.
	AtLeastOne bool
	// NoLoad makes a read that would be Cold find nothing instead.
	NoLoad bool
	// Aside keeps the read from counting as a reader of the tail, unless it comes out Cold.
	Aside bool
}

// Result says what a read added to Slices. It never crosses from one segment to the next.
type Result struct {
	Bytes int
	Next  id.Offset // where to go on from
	// Cold means that it added nothing, because data is on its way from the disk. The same read will get further after
	// Loaded, provided that the reader is not released meanwhile. Bytes is then what it asked the disk for.
	Cold bool
	// Err comes with no bytes: the batches before a fault are returned first. It wraps ErrDamaged unless it may pass.
	Err error
}

// hints remembers where recent reads ended, which is where the next ones start.
type hints struct {
	slots [8]hint
	next  uint8
}

type hint struct {
	segment *segment
	offset  id.Offset
	place
}

// seek returns a batch's place at or before the one that holds offset, and whether a read ended just there.
func (s *segment) seek(offset id.Offset) (p place, sequential bool) {
	p.floor = s.base
	for i := range s.log.hints.slots {
		if h := &s.log.hints.slots[i]; h.segment == s && h.offset == offset {
			return h.place, true
		} else if h.segment == s && h.offset < offset && h.at > p.at {
			p = h.place
		}
	}
	if m := s.markFor(offset); m.at > p.at {
		p = place{m.at, m.offset}
	}
	return p, offset <= s.base
}

// Follow tells the log that it has a reader, even one that is at the end, so that its tail is worth keeping.
func (l *Log) Follow() { l.lastRead = l.store.now }

// Read adds a range of the log to r.
func (l *Log) Read(r *Reader, want Range) Result {
	if !want.Aside {
		l.Follow()
	}
	// Compaction can leave a segment with nothing at or after the offset.
	for i := l.segmentOf(want.From); ; i++ {
		c := cursor{segment: l.segments[i], reader: r, number: i}
		if result := c.read(want); result.Bytes > 0 || result.Err != nil || c.at < c.size || i == len(l.segments)-1 {
			return result
		} else if want.From = max(want.From, l.segments[i+1].base); want.From >= want.Limit {
			return Result{Next: want.From}
		}
	}
}

// cursor walks a segment's batches, through the cache and the tail.
type cursor struct {
	*segment
	number int // the segment's place in the log
	reader *Reader
	place
	// window is the memory that it looked at last, from position windowAt.
	window   []byte
	windowAt int64
	block    *mem.Block
	cached   *cached // nil if the block is the tail's
	spill    [batch.HeaderSize]byte
}

// found is the batches from a position up to the cursor, and why there are no more.
type found struct {
	start   int64
	next    id.Offset
	lacking int64 // if not zero, memory lacks something below this position
	err     error
}

func (c *cursor) read(want Range) Result {
	origin, sequential := c.seek(want.From)
	c.place = origin
	f := c.find(want)
	if f.lacking > 0 {
		if f.err = c.reader.failureOf(c.segment); f.err == nil {
			return c.fetch(want, origin.at, max(f.start+int64(want.MaxBytes), f.lacking)+batch.HeaderSize)
		}
	}
	if f.err != nil && c.at == f.start {
		return Result{Err: f.err}
	}
	c.lend(f.start, c.at)
	if h := &c.log.hints; c.at > origin.at {
		h.slots[h.next%uint8(len(h.slots))] = hint{c.segment, f.next, c.place}
		h.next++
	}
	if sequential {
		if lag, l := c.size-f.start, c.log; f.start < c.tailStart() && !c.sealed && lag <= l.readerLag+maxReaderLag {
			l.readerLag = max(l.readerLag, 2*lag)
		}
		c.readAhead(c.at, c.at+min(3*(c.at-f.start), maxReadAhead))
	}
	return Result{Bytes: int(c.at - f.start), Next: f.next}
}

// find moves the cursor past the wanted batches, as far as they are in memory and sound.
func (c *cursor) find(want Range) found {
	f, tail := found{start: c.at, next: want.From}, c.tailStart()
	var check checker
	cold := c.at < tail
	if cold {
		check = c.log.bounds(c.number).checker(&c.outline, c.place)
	}
	for c.at < c.size {
		header := c.header()
		if header == nil {
			f.lacking = c.at + 1
			break
		}
		if cold && !check.fits(c.place, header) {
			f.err = damageAt(c.at, c.path())
			break
		}
		after := place{c.at + int64(header.Size()), header.NextOffset()}
		skip := after.floor <= want.From
		if !skip && (header.BaseOffset() >= want.Limit ||
			after.at-f.start > int64(want.MaxBytes) && (c.at > f.start || !want.AtLeastOne)) {
			break
		}
		// Where offsets are dense, the next header shows whether this one was rightly skipped.
		if c.at < tail && (!skip || c.floor < check.dense) && !c.intact(header.CRC(), after.at, &f) {
			break
		}
		if c.place = after; skip {
			f.start = c.at
		} else {
			f.next = c.floor
		}
	}
	return f
}

// intact reports whether the batch from the cursor to a position is in memory and has the right CRC. If not, it tells f.
func (c *cursor) intact(crc uint32, end int64, f *found) bool {
	known := true
	if !c.visit(c.at, end, func(at int64, piece []byte) {
		known = known && (c.cached == nil || c.cached.goodFrom <= at && at+int64(len(piece)) <= c.cached.goodTo)
	}) {
		f.lacking = end
		return false
	}
	if known {
		return true
	}
	var sum uint32
	c.visit(c.at+batch.CheckedFrom, end, func(_ int64, piece []byte) { sum = crc32.Update(sum, castagnoli, piece) })
	if sum != crc {
		f.err = damageAt(c.at, c.path())
		return false
	}
	return c.visit(c.at, end, func(at int64, piece []byte) {
		if c.cached != nil {
			c.cached.vouch(at, at+int64(len(piece)))
		}
	})
}

// visit shows a range piece by piece, with the window on each, and reports whether all of it is in memory.
func (c *cursor) visit(from, to int64, see func(at int64, piece []byte)) bool {
	for from < to {
		view := c.view(from)
		if view == nil {
			return false
		}
		view = view[:min(int64(len(view)), to-from)]
		see(from, view)
		from += int64(len(view))
	}
	return true
}

// view returns the bytes from a position to the end of the block that holds it, or nil if that is not in memory.
func (c *cursor) view(at int64) []byte {
	if at < c.windowAt || at >= c.windowAt+int64(len(c.window)) {
		if at >= c.tailStart() {
			chunk := &c.tail[c.chunkAt(at)]
			c.block, c.window, c.windowAt, c.cached = chunk.block, chunk.block.Bytes, chunk.at, nil
		} else if b := c.cachedAt(at); b != nil && b.loaded {
			b.touch()
			// What the tail has must come from there, as it is not checked.
			c.block, c.window, c.windowAt, c.cached = b.block, b.block.Bytes[:min(b.end, c.tailStart())-b.at], b.at, b
		} else {
			return nil
		}
	}
	return c.window[at-c.windowAt:]
}

// header returns the header at the cursor, or nil if it is not in memory.
func (c *cursor) header() batch.Batch {
	if view := c.view(c.at); len(view) >= batch.HeaderSize {
		return view
	}
	for n := 0; n < len(c.spill) && c.at+int64(n) < c.size; {
		view := c.view(c.at + int64(n))
		if view == nil {
			return nil
		}
		n += copy(c.spill[n:], view)
	}
	return c.spill[:]
}

// lend adds a range that is in memory to the reader.
func (c *cursor) lend(from, to int64) {
	r := c.reader
	c.visit(from, to, func(_ int64, piece []byte) {
		r.Loan.Add(c.block)
		r.Slices = append(r.Slices, piece)
	})
}

// fetch loads whatever of a range is behind the tail, and keeps all of that in the cache for the reader.
func (c *cursor) fetch(want Range, from, to int64) Result {
	if want.NoLoad {
		c.at = from
		return Result{Next: want.From}
	}
	c.log.Follow()
	to = min(to, c.tailStart())
	for at := from; at < to; {
		b := c.cachedAt(at)
		if b == nil {
			b = c.load(at)
		}
		b.touch()
		c.reader.Loan.Add(b.block)
		if at = b.end; !b.loaded {
			b.waiters = append(b.waiters, c.reader)
			c.reader.loads++
		}
	}
	return Result{Cold: true, Bytes: int(to - from)}
}

// SeekTime returns an offset from which to look for the first record with a timestamp at or after t. It lies beyond
// every batch before from, and is false if there is no such record.
func (l *Log) SeekTime(t int64, from id.Offset) (id.Offset, bool) {
	for _, s := range l.segments[l.segmentOf(from):] {
		if s.maxTimestamp >= t && s.size > 0 {
			if i := sort.Search(len(s.index), func(i int) bool { return s.index[i].maxBefore >= t }); i > 0 {
				return max(from, s.index[i-1].offset), true
			}
			return max(from, s.base), true
		}
	}
	return 0, false
}

// MaxTimestamp is the latest timestamp in the segments that reach beyond an offset, or -1.
func (l *Log) MaxTimestamp(from id.Offset) int64 {
	latest := int64(-1)
	if from >= l.next {
		return latest
	}
	for _, s := range l.segments[l.segmentOf(from):] {
		latest = max(latest, s.maxTimestamp)
	}
	return latest
}
