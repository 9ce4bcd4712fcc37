package wal

import (
	"fmt"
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
}

// Result says what a read added to Slices. It never crosses from one segment to the next.
type Result struct {
	Bytes int
	Next  id.Offset // where to go on from
	// Cold means that it added nothing, because data is on its way from the disk. The same read will get further after
	// Loaded, provided that the reader is not released meanwhile. Bytes is then what it asked the disk for.
	Cold bool
	Err  error
}

// hints remembers where recent reads ended, which is where the next ones start.
type hints struct {
	slots [8]hint
	next  uint8
}

type hint struct {
	segment *segment
	offset  id.Offset
	at      int64
}

// seek returns a batch's position at or before the one that holds offset, and whether a read ended just there.
func (s *segment) seek(offset id.Offset) (at int64, sequential bool) {
	for i := range s.log.hints.slots {
		if h := &s.log.hints.slots[i]; h.segment == s && h.offset == offset {
			return h.at, true
		} else if h.segment == s && h.offset < offset {
			at = max(at, h.at)
		}
	}
	if i := sort.Search(len(s.index), func(i int) bool { return s.index[i].offset > offset }); i > 0 {
		at = max(at, s.index[i-1].at)
	}
	return at, offset <= s.base
}

// Follow tells the log that it has a reader, even one that is at the end, so that its tail is worth keeping.
func (l *Log) Follow() { l.lastRead = l.store.now }

// Read adds a range of the log to r.
func (l *Log) Read(r *Reader, want Range) Result {
	l.Follow()
	// Compaction can leave a segment with nothing at or after the offset.
	for i := l.segmentOf(want.From); ; i++ {
		c := cursor{segment: l.segments[i], reader: r}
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
	reader *Reader
	at     int64
	// window is the memory that it looked at last, from position windowAt.
	window   []byte
	windowAt int64
	block    *mem.Block
	spill    [batch.HeaderSize]byte
}

func (c *cursor) read(want Range) Result {
	for _, f := range c.reader.failed {
		if f.segment == c.segment {
			return Result{Err: f.err}
		}
	}
	origin, sequential := c.seek(want.From)
	start, next := origin, want.From
	for c.at = origin; c.at < c.size; {
		header := c.header()
		if header == nil {
			return c.fetch(want, origin, max(start+int64(want.MaxBytes), c.at)+batch.HeaderSize)
		}
		end := c.at + int64(header.Size())
		if end < c.at+batch.HeaderSize || end > c.size || header.BaseOffset() < c.base || header.NextOffset() > c.log.next {
			return Result{Err: fmt.Errorf("%w: no batch at byte %d of %s", ErrDamaged, c.at, c.path())}
		}
		if header.LastOffset() < want.From {
			c.at, start = end, end
			continue
		}
		if header.BaseOffset() >= want.Limit || end-start > int64(want.MaxBytes) && (c.at > start || !want.AtLeastOne) {
			break
		}
		c.at, next = end, header.NextOffset()
	}
	if !c.lend(start, c.at) {
		return c.fetch(want, origin, c.at+batch.HeaderSize)
	}
	if h := &c.log.hints; c.at > origin {
		h.slots[h.next%uint8(len(h.slots))] = hint{c.segment, next, c.at}
		h.next++
	}
	if sequential {
		if lag, l := c.size-start, c.log; start < c.tailStart() && !c.sealed && lag <= l.readerLag+maxReaderLag {
			l.readerLag = max(l.readerLag, 2*lag)
		}
		c.readAhead(c.at, c.at+min(3*(c.at-start), maxReadAhead))
	}
	return Result{Bytes: int(c.at - start), Next: next}
}

// view returns the bytes from a position to the end of the block that holds it, or nil if that is not in memory.
func (c *cursor) view(at int64) []byte {
	if at < c.windowAt || at >= c.windowAt+int64(len(c.window)) {
		if at >= c.tailStart() {
			chunk := &c.tail[c.chunkAt(at)]
			c.block, c.window, c.windowAt = chunk.block, chunk.block.Bytes, chunk.at
		} else if b := c.cachedAt(at); b != nil && b.loaded {
			b.touch()
			c.block, c.window, c.windowAt = b.block, b.block.Bytes[:b.end-b.at], b.at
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

// lend adds a range to the reader, if all of it is in memory.
func (c *cursor) lend(from, to int64) bool {
	r, before := c.reader, len(c.reader.Slices)
	for from < to {
		view := c.view(from)
		if view == nil {
			r.Slices = r.Slices[:before]
			return false
		}
		view = view[:min(int64(len(view)), to-from)]
		r.Loan.Add(c.block)
		r.Slices, from = append(r.Slices, view), from+int64(len(view))
	}
	return true
}

// fetch loads whatever of a range is behind the tail, and keeps all of that in the cache for the reader.
func (c *cursor) fetch(want Range, from, to int64) Result {
	if want.NoLoad {
		c.at = from
		return Result{Next: want.From}
	}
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

// MaxTimestamp is the latest timestamp in the log's segments, or -1.
func (l *Log) MaxTimestamp() int64 {
	latest := int64(-1)
	for _, s := range l.segments {
		latest = max(latest, s.maxTimestamp)
	}
	return latest
}
