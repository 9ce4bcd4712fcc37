package wal

import (
	"log/slog"
	"slices"

	"millrace/shard/id"
)

// maxCleanings bounds how many past cleanings a log remembers. Forgetting one only keeps its tombstones longer.
const maxCleanings = 64

// cleaning says that each key has at most one record below an offset. at is when that became so, if it left tombstones
// there, and otherwise zero.
type cleaning struct {
	below id.Offset
	at    int64
}

// Compaction says when and how a log is compacted. Times are in milliseconds.
type Compaction struct {
	Limit                           id.Offset // nothing at or above it is touched
	MinDirtyRatio                   float64
	MinLagMs, MaxLagMs, TombstoneMs int64
	SegmentBytes                    int64
	// Pinned returns the last offsets of the batches that must stay, if need be with no records.
	Pinned func() map[id.Offset]bool
}

func (l *Log) cleanPoint() id.Offset {
	if len(l.cleanings) == 0 {
		return 0
	}
	return l.cleanings[len(l.cleanings)-1].below
}

// Cleaned is the offset below which compaction may have changed the log, here or where its batches were copied from.
func (l *Log) Cleaned() id.Offset { return max(l.cleanPoint(), l.sparse) }

// Compactions changes whenever a compaction is installed.
func (l *Log) Compactions() int32 { return l.compactions }

// Compact starts a compaction if one is due and the shard has none running, and reports whether it did. done follows,
// unless the log is dropped or the store drained. One that a rewrite overtakes fails.
func (l *Log) Compact(c Compaction, done func(error)) bool {
	store, now := l.store, l.store.now.UnixMilli()
	if l.rewrite != nil {
		return false
	}
	if s := l.active(); s.size > 0 && now-s.firstAge > c.MaxLagMs {
		l.roll()
	}
	if store.cleaning || store.failed || store.draining {
		return false
	}
	job := l.planCleaning(&c, now)
	if job == nil {
		return false
	}
	store.cleaning, l.cleaner = true, job
	l.jobs++
	store.job(store.host.Churn, job.run, func(err error) {
		abandoned := l.cleaner != job
		store.cleaning, l.cleaner, l.journal.space.stale = false, nil, true
		l.jobs--
		switch {
		case l.dropped || store.failed || store.draining:
			return
		case abandoned && err == nil:
			l.removals++
			l.remove(l.outputsOf(job))
		case abandoned:
		case err != nil:
			slog.Error("compaction failed, and the log is as it was", "topic", l.topic, "partition", l.partition.Number, "error", err)
		default:
			l.install(job)
		}
		if abandoned {
			err = errCancelled
		}
		done(err)
	})
	return true
}

// abandonCleaning stops a compaction without waiting for it. It writes only names that nothing else will use, so the log
// may change under it.
func (l *Log) abandonCleaning() {
	if l.cleaner != nil {
		l.cleaner.cancelled.Store(true)
		l.cleaner = nil
	}
}

func (l *Log) planCleaning(c *Compaction, now int64) *cleaner {
	job := &cleaner{fs: l.store.fs, folder: l.folder(l.journal.dir),
		leaveFree: l.journal.reserve() * l.journal.space.writers / 2,
		Sieve:     Sieve{DirtyFrom: l.cleanPoint(), KeyBytes: l.store.cleanerBytes}, segmentBytes: c.SegmentBytes}
	var total, dirty int64
	overdue := false
	for i, s := range l.segments {
		if !s.finished || l.endOf(i) > c.Limit || c.MinLagMs > 0 && now-s.lastAge < c.MinLagMs {
			break
		}
		job.inputs, job.End = append(job.inputs, l.stored(i)), l.endOf(i)
		if total += s.size; job.End > job.DirtyFrom {
			dirty += s.size
			overdue = overdue || now-s.firstAge > c.MaxLagMs
		}
	}
	for _, past := range l.cleanings {
		if past.at != 0 && now-past.at >= c.TombstoneMs && past.below <= job.End {
			job.Horizon, overdue = past.below, true
		}
	}
	if total == 0 || !overdue && (dirty == 0 || float64(dirty) < c.MinDirtyRatio*float64(total)) {
		return nil
	}
	// No name is used twice in a run, as the removal of its last holder may still be to come.
	for _, s := range l.segments {
		l.generation = max(l.generation, s.generation)
	}
	l.generation++
	job.generation, job.Pinned = l.generation, c.Pinned()
	return job
}

func (l *Log) outputsOf(job *cleaner) (segments []*segment) {
	for _, o := range job.outputs {
		segments = append(segments, finishedSegment(l, o))
	}
	return segments
}

func (l *Log) install(job *cleaner) {
	latest := cleaning{below: max(job.End, l.cleanPoint())}
	if job.KeptTombstone(job.DirtyFrom) {
		latest.at = l.store.now.UnixMilli()
	}
	l.cleanings = slices.DeleteFunc(l.cleanings, func(c cleaning) bool { return c.at == 0 || c.below <= job.Horizon })
	l.cleanings = append(thin(l.cleanings), latest)
	l.compactions++
	l.replace(0, len(job.inputs), l.outputsOf(job)...)
	l.checkpoint()
}

// thin forgets, from a full list, the cleaning whose neighbours are closest in time. The first stays, as it is due first.
func thin(cleanings []cleaning) []cleaning {
	if len(cleanings) < maxCleanings {
		return cleanings
	}
	gap, least := func(i int) int64 { return cleanings[i+1].at - cleanings[i-1].at }, 1
	for i := 2; i < len(cleanings)-1; i++ {
		if gap(i) < gap(least) {
			least = i
		}
	}
	return slices.Delete(cleanings, least, least+1)
}
