package tiered

import (
	"container/list"
	"slices"
	"time"

	"millrace/shard/id"
	"millrace/wal"
	"millrace/wal/batch"
)

const (
	// patience is how long a stream outlives its reader's last question, and how long batches wait for a woken reader.
	patience = 3 * time.Second
	// Wakers are let go this often, so that those of fetches long over do not pile up while the store is down.
	wakerLife = time.Minute
	// maxStreams is how many positions of a partition are remembered, besides those at which a reader waits.
	maxStreams = 64
	minBackOff = 100 * time.Millisecond
	maxBackOff = 2 * time.Second
	// maxFailures in a row make a stream give up the part of its batch that it has.
	maxFailures = 3
)

// spot is the position of a batch in an object.
type spot struct {
	key string
	at  int64
}

// stream is a position in a partition, which moves with the reader that asks there. Readers at one offset share it.
type stream struct {
	cache     *Cache
	partition id.Partition
	listed    *list.Element // nil once it is closed
	search    bool          // it belongs to FindTime, which closes it

	// The last question.
	objects  []Object
	outdated bool // some of them have gone
	want     wal.Range
	since    int64
	asked    time.Time
	// Nothing that it wants lies before these.
	floor id.Offset
	start spot
	// The last answer.
	next  id.Offset
	end   spot
	bytes int64

	held, spare []*extent
	streamWait
	pace
}

// streamWait is a stream's state from a cold read until it is served.
type streamWait struct {
	waiting bool
	wakers  []Waker
	noted   time.Time // when the first of them came
	arrived time.Time // zero until the batch is in memory
	lacks   struct {
		key string
		byteRange
	}
	queued   *list.Element
	admitted bool
	missed   bool

	err      error // of the last try for what it lacks
	reported bool
	failures int
	retryAt  time.Time
}

func (c *Cache) newStream(p id.Partition, from id.Offset) *stream {
	s := &stream{cache: c, partition: p, since: anyTime, want: wal.Range{From: from}, floor: from, next: from}
	s.listed = c.streams.PushBack(s)
	return s
}

// streamAt returns the stream of a reader that asks again, or goes on from its last answer or a part of that.
func (c *Cache) streamAt(p id.Partition, from id.Offset) *stream {
	var near, shortest *stream
	for _, s := range c.byPartition[p] {
		switch {
		case s.want.From == from:
			return s
		case s.want.From < from && from <= s.next && (near == nil || s.next == from):
			near = s
		case !s.waiting && (shortest == nil || s.distance < shortest.distance):
			shortest = s
		}
	}
	if near != nil {
		if from == near.next {
			near.start = near.end
		}
		near.advance(near.bytes)
		near.want.From, near.floor, near.bytes = from, from, 0
		return near
	}
	if shortest != nil && len(c.byPartition[p]) >= maxStreams {
		shortest.close()
	}
	s := c.newStream(p, from)
	c.byPartition[p] = append(c.byPartition[p], s)
	return s
}

func (s *stream) close() {
	c := s.cache
	s.endWait()
	s.setWindow(0)
	for _, x := range s.held {
		c.release(x, false)
	}
	c.streams.Remove(s.listed)
	s.held, s.listed = nil, nil
	c.byPartition[s.partition] = slices.DeleteFunc(c.byPartition[s.partition], func(other *stream) bool { return other == s })
	if len(c.byPartition[s.partition]) == 0 {
		delete(c.byPartition, s.partition)
	}
}

func (s *stream) await(w Waker) {
	if !s.waiting {
		s.waiting, s.next = true, s.want.From
		s.cache.waiting++
	}
	if len(s.wakers) == 0 {
		s.noted = s.cache.host.Now()
	}
	if !slices.Contains(s.wakers, w) {
		s.wakers = append(s.wakers, w)
	}
	s.plan()
}

func (s *stream) served(f finding) {
	s.endWait()
	if s.next, s.end, s.bytes = f.next, s.start, f.size(); f.size() > 0 {
		s.end.at = f.end
	}
	s.plan()
}

func (s *stream) endWait() {
	if s.waiting {
		s.cache.waiting--
	}
	s.wake()
	s.yield()
	s.streamWait = streamWait{}
}

func (s *stream) wake() {
	s.cache.woken = append(s.cache.woken, s.wakers...)
	s.wakers = nil
}

// yield gives up the stream's claim on more memory.
func (s *stream) yield() {
	if s.cache.overdraft == s {
		s.cache.overdraft = nil
	}
	s.leaveQueue()
	s.admitted = false
}

func (s *stream) leaveQueue() {
	if s.queued != nil {
		s.cache.queue.Remove(s.queued)
		s.queued = nil
	}
}

// plan works out afresh what the stream should hold, and starts the loads that it may.
func (s *stream) plan() {
	before := s.held
	s.held = s.spare[:0]
	if s.waiting && !s.pursue() {
		s.leaveQueue()
	}
	replaying := s.readAhead() && s.distance > s.cache.memory.Limit/8
	for _, x := range before {
		s.cache.release(x, replaying)
	}
	clear(before)
	s.spare = before
}

func (s *stream) hold(extents ...*extent) {
	for _, x := range extents {
		s.cache.hold(x)
		if s.held = append(s.held, x); !x.loaded && !slices.Contains(x.waiters, s) {
			x.waiters = append(x.waiters, s)
		}
	}
}

// pursue takes the next step towards the first wanted batch, and reports whether that waits for memory.
func (s *stream) pursue() (blocked bool) {
	f, now := s.find(), s.cache.host.Now()
	if !f.lacking() {
		if f.size() > 0 {
			s.hold(f.entry.within(f.byteRange)...)
		} else if f.tooLarge {
			s.hold(f.entry.within(byteRange{f.at, f.at + batch.HeaderSize})...)
		}
		if s.err = nil; s.arrived.IsZero() {
			s.arrived = now
		}
		s.wake()
		return false
	}
	unreported := lasting(s.err) && !s.reported
	if s.lacks.key != f.object.Key || !unreported && !now.Before(s.retryAt) {
		s.err = nil
	}
	s.arrived, s.lacks.key, s.lacks.byteRange = time.Time{}, f.object.Key, f.lacks
	if s.err != nil && (s.search || lasting(s.err)) {
		s.wake()
	}
	if s.err != nil && (s.failures >= maxFailures || lasting(s.err)) {
		s.yield()
		return false
	}
	present := len(s.held)
	s.hold(f.entry.within(f.lacks)...)
	blocked = s.err == nil && !s.demand(f)
	for _, x := range s.held[present:] {
		s.missed = s.missed || !x.loaded && x.downloaded
	}
	return blocked
}

// demand loads what a finding lacks, and reports whether there was memory for that.
func (s *stream) demand(f finding) bool {
	c, e, o := s.cache, f.entry, f.object
	if f.lacks.at < o.Data && e.nextLoad(byteRange{f.lacks.at, chunkEnd(o, f.lacks.end)}, c.maxLoad).size() == 0 {
		return true
	}
	if e.footer == nil {
		if !c.admit(s, indexCost(o)) {
			return false
		}
		c.loadIndex(e, o)
	}
	if s.hold(e.footer); !e.footer.loaded {
		return true
	}
	// The same request brings the reader's share of what follows and, for a seek, every header up to the index's next mark.
	end := max(f.lacks.end, f.lacks.at+min(int64(s.want.MaxBytes), c.memory.Limit/2/c.waiting, c.maxLoad))
	if !s.moved {
		end = max(end, f.lacks.at-f.lacks.at%markBytes+markBytes+batch.HeaderSize)
	}
	r := byteRange{f.lacks.at, chunkEnd(o, end)}
	var loads []chunkLoad
	var cost int64
	s.hold(e.within(r)...)
	for l := e.nextLoad(r, c.maxLoad); l.size() > 0; l = e.nextLoad(byteRange{l.end, r.end}, c.maxLoad) {
		if loads, cost = append(loads, l), cost+l.cost(); l.end == r.end {
			break
		}
	}
	if !c.admit(s, cost) {
		return false
	}
	for _, l := range loads {
		s.hold(c.loadChunks(e, o, l, c.files.welcomes(s.distance)))
	}
	return true
}

// needs reports whether the stream's reader waits for a part of an object, or for the footer that will check that part.
func (s *stream) needs(key string, r byteRange) bool {
	if !s.waiting || !s.arrived.IsZero() || s.lacks.key != key {
		return false
	}
	i := slices.IndexFunc(s.rest(), func(o Object) bool { return o.Key == key })
	return i >= 0 && (r.at >= s.rest()[i].Data || r.overlaps(byteRange{s.lacks.at - s.lacks.at%ChunkBytes, s.lacks.end}))
}

// fail takes note of a download that failed.
func (s *stream) fail(key string, r byteRange, err error) {
	now := s.cache.host.Now()
	s.aheadAfter = now.Add(maxBackOff)
	if s.needs(key, r) && s.err == nil {
		s.err, s.reported, s.retryAt = err, false, now.Add(min(minBackOff<<min(s.failures, 8), maxBackOff))
		s.failures++
	}
}

// refusal returns the lasting error that the store gave for an object, until it is time to try again.
func (s *stream) refusal(key string) error {
	if !lasting(s.err) || s.lacks.key != key || s.reported && !s.asked.Before(s.retryAt) {
		return nil
	}
	s.reported = true
	return s.err
}

func (s *stream) tick(now time.Time) {
	if s.search {
		return
	}
	// A download may take longer than any fetch, and its reader is still to be woken.
	downloading := s.waiting && s.arrived.IsZero() && slices.ContainsFunc(s.held, func(x *extent) bool { return !x.loaded })
	last := s.asked
	if !s.arrived.IsZero() {
		last = s.arrived
	}
	if !downloading && now.Sub(last) >= patience {
		s.close()
		return
	}
	if now.Sub(s.noted) >= wakerLife {
		s.wake()
	}
	// A reader that waits for the store has not slowed down.
	if !s.waiting {
		s.measure()
	}
	s.plan()
}
