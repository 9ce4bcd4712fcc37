package tiered

import "time"

const (
	// maxLoadsAhead keeps reading ahead in small objects from taking every worker. No stream looks at more objects.
	maxLoadsAhead = 32
	// A reader that keeps going earns this window however slow it is, so that its requests are large.
	steadyWindow = 16 << 20
	// maxLocalWindow is enough to keep a disk busy.
	maxLocalWindow = 16 << 20
)

// pace decides how far ahead a stream reads: what its reader takes in a second, and more while that is speeding up.
type pace struct {
	// The bytes that the reader has gone past: in all, since the last tick, and in the second before.
	distance, recent, before int64
	moved                    bool
	window                   int64
	aheadAfter               time.Time // a failure pauses reading ahead
}

// advance notes that the reader has gone on from an answer. Clients do so once after every seek, which shows no pace.
func (s *stream) advance(bytes int64) {
	if s.moved {
		s.distance += bytes
		s.recent += bytes
		s.setWindow(s.before + 3*max(s.recent-s.before, 0))
	}
	s.moved = true
}

func (s *stream) measure() {
	s.before, s.recent = s.recent, 0
	s.setWindow(s.before)
}

func (s *stream) setWindow(window int64) {
	if s.window > 0 {
		s.cache.pacing--
	}
	if s.window = window; window > 0 {
		s.window = max(window, min(s.distance/4, steadyWindow))
		s.cache.pacing++
	}
}

// readAhead holds and loads what follows the stream's position, across objects, and reports whether it has any share.
func (s *stream) readAhead() bool {
	c := s.cache
	if s.window == 0 {
		return false
	}
	share := c.aheadLimit() / c.pacing
	if c.store.Local() {
		share = min(share, maxLocalWindow)
	}
	if share < 2*ChunkBytes {
		return false
	}
	// What has been loaded stays held when the window narrows a little, unless someone waits for memory.
	load, keep := min(s.window+s.bytes, share), min(4*s.window+s.bytes, c.memory.Limit)
	if c.queue.Len() > 0 {
		keep = load
	}
	size := min(max(loadSize(load/4), min(loadSize(load/2), maxLocalLoad)), c.maxLoad)
	paused := s.outdated || c.host.Now().Before(s.aheadAfter)
	objects := s.rest()
	for i := 0; i < min(len(objects), maxLoadsAhead) && keep > 0 && objects[i].Base < s.want.Limit; i++ {
		o, at := &objects[i], int64(0)
		if o.Key == s.start.key {
			at = s.start.at
		} else if i == 0 && s.floor > o.Base {
			break // its place in the object is not known yet
		}
		if e := c.entries[hashKey(o.Key)]; e != nil {
			s.hold(e.within(byteRange{at, at + keep})...)
			if e.footer != nil {
				s.hold(e.footer)
			}
		}
		// An index is asked for a whole window before the data that it checks.
		if !paused && o.Data > 0 && load > -s.window {
			s.loadAhead(o, byteRange{at, at + load}, size)
		}
		load, keep = load-(o.Data-at), keep-(o.Data-at)
	}
	return true
}

// loadAhead asks for an object's index, or else starts the loads of a given size that lie within a range.
func (s *stream) loadAhead(o *Object, r byteRange, size int64) {
	c := s.cache
	e := c.entry(s.partition, hashKey(o.Key))
	if e.footer == nil && c.admitAhead(indexCost(o)) {
		c.loadIndex(e, o)
		s.hold(e.footer)
	}
	for e.index() != nil && r.at < o.Data {
		l := e.nextLoad(byteRange{r.at, o.Data}, size)
		if l.size() == 0 || l.end > r.end || !c.admitAhead(l.cost()) {
			return
		}
		s.hold(c.loadChunks(e, o, l, c.files.welcomes(s.distance)))
		r.at = l.end
	}
}
