package wal

import (
	"slices"
	"sort"

	"millrace/shard/id"
)

// Expired returns the offset below which whole segments are older than maxMs, or can go and still leave maxBytes. A
// negative limit is none. Nothing at or above limit expires.
func (l *Log) Expired(maxMs, maxBytes int64, limit id.Offset) id.Offset {
	below, size, now := id.Offset(0), l.Size(), l.store.now.UnixMilli()
	for i, s := range l.segments {
		end := l.endOf(i)
		old, spare := maxMs >= 0 && now-s.lastAge > maxMs, maxBytes >= 0 && size-s.size >= maxBytes
		if end > limit || !old && !spare {
			break
		}
		below, size = end, size-s.size
	}
	return below
}

// endOf is the offset that follows the segment at a place.
func (l *Log) endOf(i int) id.Offset {
	if i+1 < len(l.segments) {
		return l.segments[i+1].base
	}
	return l.next
}

// Trim deletes the segments that lie wholly below a committed offset. During a compaction or a rewrite it leaves them for
// a later call.
func (l *Log) Trim(below id.Offset) {
	if l.cleaner != nil || l.rewrite != nil {
		return
	}
	if below >= l.next && l.active().size > 0 {
		l.roll()
	}
	if count := l.segmentOf(below); count > 0 {
		l.replace(0, count)
		l.checkpoint()
	}
}

// replace puts segments in the place of a range of them, whose files go once the next state record says so.
func (l *Log) replace(from, to int, with ...*segment) {
	for _, s := range l.segments[from:to] {
		s.discard()
		l.garbage = append(l.garbage, s)
	}
	l.segments, l.finished, l.hints = slices.Replace(l.segments, from, to, with...), 0, hints{}
}

// Unsealed is the offset at which the segment that takes the appends starts.
func (l *Log) Unsealed() id.Offset { return l.active().base }

// Seal starts a new segment, if the last one has at least so many bytes.
func (l *Log) Seal(minBytes int64) {
	if l.active().size >= minBytes {
		l.roll()
	}
}

// BytesFrom returns the bytes from an offset on, or up to an interval of the index less.
func (l *Log) BytesFrom(offset id.Offset) (bytes int64) {
	for _, s := range l.segments[l.segmentOf(offset):] {
		if s.base >= offset {
			bytes += s.size
		} else if i := sort.Search(len(s.index), func(i int) bool { return s.index[i].offset >= offset }); i < len(s.index) {
			bytes += s.size - s.index[i].at
		}
	}
	return bytes
}

// Pressed reports whether the volume is close enough to full for data that has another copy to go.
func (l *Log) Pressed() bool { return l.journal.space.pressed || l.journal.space.full() }
