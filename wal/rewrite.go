package wal

import (
	"errors"
	"fmt"
	"slices"

	"millrace/shard/id"
	"millrace/wal/batch"
	"millrace/wal/disk"
)

// rewrite is a Truncate or a Reset. One state record changes the log and its machine together. No file changes until a
// later frame vouches for that record, and the owner appends nothing until the files have changed, so no name is used
// again while its old file exists.
type rewrite struct {
	cut  func()
	done func(error)

	proceed func() // runs once the first segments are finished
	awaited int    // this many of them

	shortened *segment
	due       bool // the next state record is the rewrite's
	durable   bool
}

// Truncate drops the batches from an offset on: a batch boundary from First to Next, and not below Cleaned.
//
// cut is called at the moment that the log changes, which may be within this call, for the owner to change the machine
// to match. done comes on a later step, once both are durable and every OnDurable so far has come; an error means that
// nothing changed. Until then the owner must append nothing and start no other rewrite, and Trim and Compact do nothing.
// After a Drop, done never comes.
func (l *Log) Truncate(to id.Offset, cut func(), done func(error)) {
	if to < l.First() || to > l.next {
		panic(fmt.Sprintf("wal: %s-%d holds offsets %d to %d, and was truncated to %d", l.topic, l.partition.Number, l.First(), l.next, to))
	}
	r := l.beginRewrite(cut, done)
	if to == l.next {
		l.stateRewrite()
		return
	}
	l.abandonCleaning()
	i := l.segmentOf(to)
	if s := l.segments[i]; s.base == to {
		r.awaited, r.proceed = i, func() { l.restart(i, to) }
	} else {
		if !s.sealed {
			l.roll()
		}
		r.awaited, r.proceed = i+1, func() { l.shorten(r, i, to) }
	}
	for _, s := range l.segments[:r.awaited] {
		s.goal = s.writable()
	}
	l.advance()
}

// Reset drops every segment, whatever has become of its file, and the history of compactions. The log goes on from
// next. The rest is as for Truncate.
func (l *Log) Reset(next id.Offset, cut, done func()) {
	l.beginRewrite(cut, func(error) { done() })
	l.abandonCleaning()
	l.cleanings, l.sparse = nil, 0
	l.restart(0, next)
}

func (l *Log) beginRewrite(cut func(), done func(error)) *rewrite {
	if l.rewrite != nil {
		panic(fmt.Sprintf("wal: %s-%d was rewritten during a rewrite", l.topic, l.partition.Number))
	}
	l.journal.logRun(l)
	l.rewrite = &rewrite{cut: cut, done: done}
	return l.rewrite
}

// shorten has a worker find where the finished segment at a place is to end, and ends the log there.
func (l *Log) shorten(r *rewrite, i int, to id.Offset) {
	if l.rewrite != r {
		return
	}
	file, now := l.stored(i), l.store.now.UnixMilli()
	var left outline
	l.store.job(l.store.host.Run, func() (err error) {
		left, err = file.below(to, now)
		return err
	}, func(err error) {
		switch {
		case l.rewrite != r:
		case disk.IsShortage(err):
			l.journal.check(err, file.path, func() { l.shorten(r, i, to) })
		case err != nil:
			l.failRewrite(r, asDamage(err))
		default:
			// The segment's readers, cache blocks and scrubs stay with the old one, and find that it has gone.
			l.segments[i].discard()
			r.shortened = finishedSegment(l, left)
			r.shortened.overlong, l.segments[i] = true, r.shortened
			l.restart(i+1, to)
		}
	})
}

var errFound = errors.New("the end was found")

// below returns the outline of the batches below an offset. It blocks.
func (s *stored) below(to id.Offset, now int64) (outline, error) {
	o, from := s.outline, s.markFor(to-1)
	o.size, o.maxTimestamp, o.sum = from.at, from.maxBefore, from.sumBefore
	o.index = slices.DeleteFunc(slices.Clone(o.index), func(m mark) bool { return m.at > from.at })
	o.epochs = slices.DeleteFunc(slices.Clone(o.epochs), func(e epoch) bool { return e.from >= from.offset })
	_, err := s.walk(from, s.size, func(b batch.Batch) error {
		if b.BaseOffset() >= to {
			return errFound
		}
		if b.NextOffset() > to {
			return fmt.Errorf("offset %d is inside a batch, so the log cannot end there", to)
		}
		// What lies beyond may be damaged, and is better left unread.
		if o.account(b, now); b.NextOffset() == to {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	// A dropped timestamp from the future must not hold retention up.
	o.firstAge, o.lastAge = s.firstAge, max(o.maxTimestamp, min(s.lastAge, now))
	return o, err
}

// restart keeps the first segments, which are finished, and starts an empty one after them.
func (l *Log) restart(keep int, next id.Offset) {
	l.replace(keep, len(l.segments), newSegment(l, next))
	l.next, l.sparse = next, min(l.sparse, next)
	l.stateRewrite()
}

// stateRewrite asks for the rewrite's state record. After a restart nothing has to settle, so that is written at once.
func (l *Log) stateRewrite() {
	l.rewrite.due = true
	l.checkpoint()
}

// cutMachine comes just before any state record. If that is the rewrite's, it cuts the machine and returns the rewrite.
func (r *rewrite) cutMachine() *rewrite {
	if r == nil || !r.due {
		return nil
	}
	r.due = false
	r.cut()
	return r
}

// rewriteDurable follows the frame with the rewrite's state record.
func (l *Log) rewriteDurable(r *rewrite, seq uint64) {
	r.durable = true
	if s := r.shortened; s != nil {
		fs, path, size := l.store.fs, s.path(), s.size
		l.removals++
		l.journal.onceVouched(seq, func() {
			l.tidy(path, func() error { return cutFile(fs, path, size) }, func() { s.overlong = false })
		})
	}
	l.endRewrite()
}

func cutFile(fs disk.FS, path string, size int64) error {
	return disk.With(fs, path, false, func(f disk.File) error { return errors.Join(f.Truncate(size), f.Sync()) })
}

// failRewrite reports an error once all that came before it is durable.
func (l *Log) failRewrite(r *rewrite, err error) {
	f := l.journal.open()
	f.afterwards = append(f.afterwards, func(uint64) {
		if l.rewrite == r {
			l.rewrite = nil
			r.done(err)
		}
	})
}

func (l *Log) endRewrite() {
	if r := l.rewrite; r != nil && r.durable && l.removals == 0 {
		l.rewrite = nil
		r.done(nil)
	}
}
