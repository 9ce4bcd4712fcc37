package wal

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sort"
	"syscall"

	"millrace/shard/id"
	"millrace/wal/batch"
	"millrace/wal/disk"
)

// walkChunk is how much a worker reads of a segment at a time.
const walkChunk = 1 << 20

// ErrDamaged means that something which was on stable storage no longer reads as it was written.
var ErrDamaged = errors.New("the log is damaged")

func damageAt(at int64, path string) error {
	return fmt.Errorf("%w: the batch at byte %d of %s is not as it was written", ErrDamaged, at, path)
}

// asDamage wraps ErrDamaged around the errors of reading a segment that mean that its bytes are lost. File systems
// report their own bad checksums as EBADMSG and EUCLEAN.
func asDamage(err error) error {
	lost := []error{os.ErrNotExist, io.ErrUnexpectedEOF, syscall.EIO, syscall.EBADMSG, syscall.EUCLEAN}
	if slices.ContainsFunc(lost, func(target error) bool { return errors.Is(err, target) }) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}

// place is where a batch starts in a segment, and the least base offset that it can have.
type place struct {
	at    int64
	floor id.Offset
}

// bounds is what the rest of a log says of a segment's offsets.
type bounds struct {
	end   id.Offset // they lie below it
	dense id.Offset // from here on there are no gaps
}

func (l *Log) bounds(i int) bounds { return bounds{l.endOf(i), l.Cleaned()} }

// checker holds a segment's headers, in order, against its outline. That covers the fields that no CRC does.
type checker struct {
	bounds
	last   mark    // the segment's end
	marks  []mark  // those beyond the last place
	epochs []epoch // those from the last header's on
}

func (b bounds) checker(o *outline, from place) checker {
	marks := sort.Search(len(o.index), func(i int) bool { return o.index[i].at > from.at })
	epochs := sort.Search(len(o.epochs), func(i int) bool { return o.epochs[i].from > from.floor })
	return checker{b, mark{at: o.size, offset: b.end, sumBefore: o.sum}, o.index[marks:], o.epochs[max(epochs-1, 0):]}
}

// ahead returns the first mark beyond a position. No batch crosses one.
func (c *checker) ahead(at int64) *mark {
	for len(c.marks) > 0 && c.marks[0].at <= at {
		c.marks = c.marks[1:]
	}
	if len(c.marks) == 0 {
		return &c.last
	}
	return &c.marks[0]
}

// fits reports whether a header can be the one that was written at a place.
func (c *checker) fits(p place, header batch.Batch) bool {
	base, next, end, ahead := header.BaseOffset(), header.NextOffset(), p.at+int64(header.Size()), c.ahead(p.at)
	if !header.HasMagic() || end < p.at+batch.HeaderSize || end > ahead.at || base < p.floor || next <= base || next > ahead.offset {
		return false
	}
	if p.floor >= c.dense && (base != p.floor || end == ahead.at && next != ahead.offset) {
		return false
	}
	for len(c.epochs) > 1 && c.epochs[1].from <= base {
		c.epochs = c.epochs[1:]
	}
	return base >= c.epochs[0].from && header.LeaderEpoch() == c.epochs[0].term
}

// stored is all that a worker needs to read a segment's file.
type stored struct {
	outline
	bounds
	fs   disk.FS
	path string
}

func (l *Log) stored(i int) stored {
	s := l.segments[i]
	return stored{s.outline, l.bounds(i), l.store.fs, s.path()}
}

// walk checks and visits the batches from a mark on that end by a position, and returns where they end. It blocks.
func (s *stored) walk(from mark, limit int64, visit func(batch.Batch) error) (int64, error) {
	w := walker{stored: s, place: place{from.at, from.offset}, sum: from.sumBefore, limit: limit}
	if w.at >= limit {
		return w.at, nil
	}
	w.check = s.checker(&s.outline, w.place)
	err := disk.With(s.fs, s.path, false, func(f disk.File) error {
		for w.file = f; ; {
			b, err := w.next()
			if b == nil {
				return err
			}
			if err := visit(b); err != nil {
				return err
			}
		}
	})
	return w.at, err
}

// walker reads a segment's file batch by batch.
type walker struct {
	*stored
	place
	file  disk.File
	check checker
	limit int64
	sum   id.Offset // of the base offsets so far
	data  []byte    // read, from the place on
}

// next returns nil once no whole batch is left before the limit.
func (w *walker) next() (batch.Batch, error) {
	header, err := w.peek(batch.HeaderSize)
	if header == nil {
		return nil, err
	}
	if !w.check.fits(w.place, header) {
		return nil, damageAt(w.at, w.name())
	}
	b, err := w.peek(header.Size())
	if b == nil {
		return nil, err
	}
	end, ahead := w.at+int64(len(b)), w.check.ahead(w.at)
	if w.sum += b.BaseOffset(); !b.Intact() {
		return nil, damageAt(w.at, w.name())
	} else if end == ahead.at && w.sum != ahead.sumBefore {
		return nil, fmt.Errorf("%w: a base offset before byte %d is not as it was written", ErrDamaged, end)
	}
	w.place, w.data = place{end, b.NextOffset()}, w.data[len(b):]
	return b, nil
}

// peek returns the next n bytes, or nil if they reach beyond the limit.
func (w *walker) peek(n int) (b batch.Batch, err error) {
	if w.at+int64(n) > w.limit {
		return nil, nil
	}
	if len(w.data) < n {
		if w.data, err = disk.ReadRange(w.file, w.at, min(w.at+int64(max(n, walkChunk)), w.limit)); err != nil {
			return nil, err
		}
	}
	if len(w.data) < n {
		return nil, io.ErrUnexpectedEOF
	}
	return w.data[:n:n], nil
}

// Verify checks about maxBytes of what the files hold, from an offset on, past the cache. A call covers whole intervals
// of one segment's index. done gets the offset to go on from, or id.NoOffset at the end of the log.
func (l *Log) Verify(from id.Offset, maxBytes int64, done func(next id.Offset, bytes int64, err error)) {
	i := l.segmentOf(from)
	s, file := l.segments[i], l.stored(i)
	start, limit, next := s.markFor(from), s.safe(), file.end
	if s == l.active() {
		next = id.NoOffset
	}
	if k := sort.Search(len(s.index), func(k int) bool { return s.index[k].at-start.at >= max(maxBytes, 1) }); k < len(s.index) && s.index[k].at <= limit {
		limit, next = s.index[k].at, s.index[k].offset
	}
	var end int64
	l.store.job(l.store.host.Run, func() (err error) {
		end, err = file.walk(start, limit, func(batch.Batch) error { return nil })
		return err
	}, func(err error) {
		switch {
		case l.dropped:
			done(id.NoOffset, 0, nil)
		case s.gone:
			// Its file may have been removed or cut under the worker.
			done(from, end-start.at, nil)
		default:
			done(next, end-start.at, asDamage(err))
		}
	})
}
