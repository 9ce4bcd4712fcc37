package tiered

import (
	"bytes"
	"fmt"
	"math"
	"sort"

	"millrace/shard/id"
	"millrace/wal"
	"millrace/wal/batch"
)

const (
	anyTime = math.MinInt64
	// searchStep is how much a search by time shows at once, unless a batch is larger.
	searchStep = 64 << 10
)

// Read adds a range of a partition's objects to r, as wal.Log.Read does, and never crosses from one object to the next.
// The slice of objects is kept, and must not be changed.
//
// A Cold result has no bytes and never makes r wait: w is woken once, on a later step, when asking again will get
// further. No bytes with Next beyond From mean that the objects hold nothing before Next. A store that is slow or down
// gives Cold; Err is for an object that is missing or corrupt, or a refusal.
func (c *Cache) Read(r *wal.Reader, p id.Partition, objects []Object, want wal.Range, w Waker) wal.Result {
	defer c.settleAndWakeLater()
	s := c.streamAt(p, want.From)
	s.objects, s.outdated, s.want, s.asked = objects, false, want, c.host.Now()
	f := s.find()
	switch {
	case f.err != nil:
		s.close()
		return wal.Result{Err: f.err}
	case f.lacking() && want.NoLoad:
		return wal.Result{Next: want.From}
	case f.lacking():
		if err := s.refusal(f.object.Key); err != nil {
			return wal.Result{Err: err}
		}
		s.await(w)
		return wal.Result{Cold: true}
	case f.tooLarge:
		// What was loaded for this reader is kept for when the partition comes first in its fetch.
		return wal.Result{Next: want.From}
	}
	if f.size() > 0 {
		f.entry.pieces(f.byteRange, func(x *extent, piece []byte) {
			r.Loan.Add(x.block)
			r.Slices = append(r.Slices, piece)
		})
		if f.entry.lastRead = s.asked.UnixMilli(); s.missed {
			c.misses++
		} else {
			c.hits++
		}
	}
	s.served(f)
	return wal.Result{Bytes: int(f.size()), Next: f.next}
}

// finding is the wanted batches that are in memory, or why there are none.
type finding struct {
	byteRange
	object *Object
	entry  *cacheEntry
	next   id.Offset

	lacks    byteRange // what the first batch needs next: the footer, its header or all of it
	tooLarge bool
	err      error
}

func (f *finding) lacking() bool { return f.lacks.size() > 0 }

// rest returns the objects that may hold what the stream wants.
func (s *stream) rest() []Object {
	return s.objects[sort.Search(len(s.objects), func(i int) bool { return s.objects[i].Next > s.floor }):]
}

// find looks for the wanted batches. The stream remembers what it has passed, so that need not stay in memory.
func (s *stream) find() finding {
	objects := s.rest()
	for i := range objects {
		o := &objects[i]
		if max(s.floor, o.Base) >= s.want.Limit {
			return finding{next: max(s.want.From, s.want.Limit)}
		}
		if o.Data > 0 && o.MaxTimestamp >= s.since {
			if f, exhausted := s.findIn(o); !exhausted {
				return f
			}
		}
		s.floor = o.Next
	}
	return finding{next: max(s.want.From, min(s.floor, s.want.Limit))}
}

func (s *stream) findIn(o *Object) (f finding, exhausted bool) {
	f = finding{object: o, entry: s.cache.entry(s.partition, hashKey(o.Key)), next: s.want.From}
	from := max(s.floor, o.Base)
	if s.start.key != o.Key {
		index := f.entry.index()
		if index == nil {
			f.lacks = byteRange{o.Data, o.Size}
			return f, false
		}
		s.start = spot{o.Key, max(index.Seek(from), index.SeekTime(s.since))}
	}
	var spill [batch.HeaderSize]byte
	for f.byteRange = (byteRange{s.start.at, s.start.at}); f.end < o.Data; {
		header := f.entry.header(f.end, &spill)
		if header == nil {
			return f.lack(min(f.end+batch.HeaderSize, o.Data)), false
		}
		end, first := f.end+int64(header.Size()), f.size() == 0
		switch {
		case header.Size() < batch.HeaderSize || end > o.Data:
			if first {
				f.err = fmt.Errorf("%s has no batch at byte %d: %w", o.Key, f.end, ErrCorrupt)
			}
			return f, false
		case header.BaseOffset() >= o.Next:
			return f, first
		case header.BaseOffset() >= s.want.Limit:
			if first {
				f.next = s.want.Limit
			}
			return f, false
		case first && (header.NextOffset() <= from || header.MaxTimestamp() < s.since):
			f.at, s.start.at = end, end
		case end-f.at > int64(s.want.MaxBytes) && (!first || !s.want.AtLeastOne):
			f.tooLarge = first
			return f, false
		case !f.entry.pieces(byteRange{f.end, end}, func(*extent, []byte) {}):
			return f.lack(end), false
		default:
			f.next = header.NextOffset()
		}
		f.end = end
	}
	return f, f.size() == 0
}

// lack notes that memory has not all of the next batch up to a position. That matters only if it is the first.
func (f finding) lack(end int64) finding {
	if f.size() == 0 {
		f.lacks = byteRange{f.end, end}
	}
	return f
}

// header returns the batch header at a position, or nil if it is not in memory.
func (e *cacheEntry) header(at int64, spill *[batch.HeaderSize]byte) batch.Batch {
	if x := e.loadedAt(at); x != nil && at+batch.HeaderSize <= x.end {
		return x.block.Bytes[at-x.at:]
	}
	n := 0
	if !e.pieces(byteRange{at, at + batch.HeaderSize}, func(_ *extent, piece []byte) { n += copy(spill[n:], piece) }) {
		return nil
	}
	return spill[:]
}

// FindTime shows visit, on a worker, the batches between two offsets from the first that may hold a timestamp at or after
// t. It may leave out later ones that hold none. Then, on a later step, it calls done, with an error if the store fails.
func (c *Cache) FindTime(p id.Partition, objects []Object, t int64, from, limit id.Offset,
	visit func(batch.Batch) (more bool), done func(error)) {
	s := c.newStream(p, from)
	s.objects, s.since, s.search = objects, t, true
	s.want = wal.Range{From: from, Limit: limit, MaxBytes: searchStep, AtLeastOne: true}
	s.await(&timeSearch{s, visit, done})
	c.settleAndWakeLater()
}

// timeSearch is the reader behind FindTime.
type timeSearch struct {
	*stream
	visit func(batch.Batch) bool
	done  func(error)
}

func (t *timeSearch) Wake() {
	c, f := t.cache, t.find()
	switch {
	case f.lacking() && t.err == nil:
		t.await(t)
		c.settleAndWakeLater()
	case f.lacking():
		t.finish(t.err)
	case f.size() == 0:
		t.finish(f.err)
	default:
		t.show(f)
	}
}

func (t *timeSearch) show(f finding) {
	var pieces [][]byte
	var extents []*extent
	f.entry.pieces(f.byteRange, func(x *extent, piece []byte) {
		t.cache.hold(x)
		pieces, extents = append(pieces, piece), append(extents, x)
	})
	more := true
	t.cache.host.Cloud(func() {
		for b := range batch.Split(bytes.Join(pieces, nil)) {
			if more = t.visit(b); !more {
				break
			}
		}
	}, func() {
		for _, x := range extents {
			t.cache.release(x, false)
		}
		if !more {
			t.finish(nil)
			return
		}
		t.want.From, t.floor, t.start = f.next, f.next, spot{f.object.Key, f.end}
		t.yield()
		t.Wake()
		t.cache.settleAndWake()
	})
}

func (t *timeSearch) finish(err error) {
	t.close()
	t.cache.settleAndWakeLater()
	t.done(err)
}
