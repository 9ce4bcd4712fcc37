package wal

import (
	"container/list"
	"fmt"
	"hash/crc32"
	"slices"

	"millrace/shard/mem"
	"millrace/wal/batch"
	"millrace/wal/disk"
)

const (
	// A second frame joins one in flight only if it is large enough to be worth a flush of its own.
	maxFramesInFlight = 2
	secondFrameBytes  = 512 << 10
	// maxUnloggedBytes is how much may wait for a frame before appends are held back.
	maxUnloggedBytes = 16 << 20
	// maxRetiring is how many logs write a checkpoint at a time.
	maxRetiring = 64
)

// journal is one shard's sequence of frames in one log directory.
type journal struct {
	store  *Store
	dir    string
	salt   uint64
	number uint32
	space  space
	journalFiles

	next          uint64 // the sequence number of the next frame
	durable       uint64 // frames up to here are on stable storage, with their direct writes
	vouched       uint64 // a durable frame says so of the frames up to here
	lastTick      uint64 // what durable was at the last tick
	stalled       int    // ticks in a row that found a frame to write and none newly durable
	content       uint64 // the last frame that holds records
	oldest        uint64 // the last frame says that recovery starts here
	durableOldest uint64 // the last durable one does
	building      *frame
	inFlight      []*frame
	scratch       []byte

	logs       int
	lastHandle uint32
	pending    []*Log // logs with bytes that no frame names yet
	unlogged   int64
	mustVouch  bool
	waiting    []vouchWaiter
	retries    []func()

	byState     list.List // of *Log, by stateSeq
	stateBytes  int64
	retireBelow uint64 // logs whose state is older should write a new one
	retiring    int

	background      []*segment
	backgroundBytes int64
	lastFrameBytes  int64
	preparing       int
}

type vouchWaiter struct {
	seq uint64
	run func()
}

// open returns the frame that is taking records.
func (j *journal) open() *frame {
	if j.building == nil {
		j.building = newFrame(j.store)
	}
	return j.building
}

// log adds one of a log's records to the open frame.
func (j *journal) log(l *Log, record []byte) {
	f := j.open()
	f.write(record)
	f.note(l)
}

// logRun names the bytes appended to a log since its last record, by whichever route suits their size.
func (j *journal) logRun(l *Log) {
	s := l.active()
	from, to := s.logged, s.size
	if from == to {
		return
	}
	f, pages := j.open(), mem.RoundDown(to)
	if to-from >= directBytes && !l.settling && !j.store.failed && s.ready(pages) {
		j.logDirect(f, s)
		for _, piece := range s.pieces(pages, to) {
			f.write(piece)
		}
	} else {
		f.write(appendInline(j.scratch[:0], l.prefix(), s.base, s.runSum, to-from))
		for _, piece := range s.pieces(from, to) {
			f.writeUnsummed(piece)
		}
	}
	s.endRun()
	f.note(l)
	if !s.queued && s.writable()-s.issued >= l.backgroundRun() {
		s.advance()
	}
}

// logDirect starts the write of a run's whole pages, and describes it so that recovery can tell whether it arrived.
func (j *journal) logDirect(f *frame, s *segment) {
	d := direct{base: s.base, start: s.issued, from: s.logged, to: s.size}
	for _, piece := range s.pieces(d.start, d.from) {
		d.before = crc32.Update(d.before, castagnoli, piece)
	}
	headers := j.store.headers[:0]
	for at := d.from; at < d.to; {
		headers = slices.Grow(headers, batch.HeaderSize)[:len(headers)+batch.HeaderSize]
		header := batch.Batch(headers[len(headers)-batch.HeaderSize:])
		s.copyOut(header, at)
		at += int64(header.Size())
	}
	d.headers, j.store.headers = headers, headers
	f.write(appendDirect(j.scratch[:0], s.log.prefix(), &d))
	f.write(headers)
	f.outstanding++
	s.issue(mem.RoundDown(d.to), true, func() { j.arrived(f) })
}

func (j *journal) congested() bool {
	limit := min(maxUnloggedBytes, j.store.tails.Limit/8)
	return j.unlogged > limit || j.building != nil && j.building.length > limit ||
		j.space.awaited() || !j.space.short && j.liveBytes > 2*j.window()
}

// flush is the group commit: it writes a frame at once if the disk is idle, and otherwise lets the next one grow.
func (j *journal) flush() {
	for len(j.waiting) > 0 && j.waiting[0].seq <= j.vouched {
		j.waiting[0].run()
		j.waiting = j.waiting[1:]
	}
	j.recycleBelow(j.durableOldest)
	j.markEnd()
	j.space.watch(j)
	j.keepSpare()
	j.retireOldLogs()
	free := len(j.inFlight) == 0 || len(j.inFlight) < maxFramesInFlight && j.unlogged >= secondFrameBytes
	if free {
		for _, l := range j.pending {
			l.pending = false
			j.logRun(l)
		}
		j.pending = slices.Delete(j.pending, 0, len(j.pending))
		if len(j.inFlight) == 0 && (j.mustVouch || len(j.waiting) > 0 || j.oldestNeeded() > j.oldest && j.oldest < j.retireBelow) {
			j.open()
		}
		if j.building != nil {
			j.writeFrame()
		}
	}
	j.writeBackground()
}

// seal closes the open frame and gives it a place, unless no file has room yet.
func (j *journal) seal() *frame {
	f := j.building
	file, at := j.place(mem.RoundUp(f.length))
	if file == nil {
		return nil
	}
	j.oldest = j.oldestNeeded()
	f.seal(header{salt: j.salt, journal: j.number, seq: j.next, watermark: j.durable, oldest: j.oldest})
	f.op.File, f.op.At, f.path = file.file, at, file.path
	if f.length > headerSize {
		j.content = j.next
	}
	j.building, j.mustVouch, j.inFlight = nil, false, append(j.inFlight, f)
	j.next, j.lastFrameBytes = j.next+1, f.length
	return f
}

func (j *journal) writeFrame() {
	f := j.seal()
	if f == nil {
		return
	}
	var try func()
	try = func() {
		j.store.submit(&f.op, func(_ int, err error) {
			if j.check(err, f.path, try) {
				j.arrived(f)
			}
		})
	}
	try()
}

// arrived counts one of a frame's writes, and reports the frames that are now durable with none missing before them.
func (j *journal) arrived(f *frame) {
	f.outstanding--
	for len(j.inFlight) > 0 && j.inFlight[0].outstanding == 0 && !j.store.failed {
		f = j.inFlight[0]
		j.inFlight = slices.Delete(j.inFlight, 0, 1)
		j.durable, j.vouched, j.stalled = f.seq, f.watermark, 0
		for _, n := range f.notes {
			if n.log.OnDurable != nil {
				n.log.OnDurable(n.progress)
			}
		}
		for _, run := range f.afterwards {
			run(f.seq)
		}
		j.durableOldest = f.oldest
		f.free()
	}
}

func (j *journal) onceVouched(seq uint64, run func()) {
	j.waiting = append(j.waiting, vouchWaiter{seq, run})
}

// oldestNeeded is the first frame that recovery needs, going by durable frames alone.
func (j *journal) oldestNeeded() uint64 {
	if e := j.byState.Front(); e != nil {
		return valueOf[*Log](e).stateSeq
	}
	return j.durable + 1
}

// stated records that a log's state record is durable.
func (j *journal) stated(l *Log, seq uint64, wasRetiring bool) {
	if l.stateSeq = seq; l.byState == nil {
		l.byState = j.byState.PushBack(l)
	} else {
		j.byState.MoveToBack(l.byState)
	}
	if wasRetiring {
		l.retiring, l.stateWritten = false, false
		j.retiring--
	}
}

func (j *journal) forget(l *Log) {
	j.byState.Remove(l.byState)
	j.stateBytes -= l.stateBytes
	j.logs--
}

// retireOldLogs has the logs that hold on to the oldest file write new state records, once the journal is too long.
func (j *journal) retireOldLogs() {
	if j.liveBytes > j.window() && len(j.files) > 1 && !j.space.short {
		j.retireBelow = max(j.retireBelow, j.files[1].first)
	}
	if j.retiring > maxRetiring/2 {
		return
	}
	for e := j.byState.Front(); e != nil && j.retiring < maxRetiring; e = e.Next() {
		l := valueOf[*Log](e)
		if l.stateSeq >= j.retireBelow {
			return
		}
		if !l.retiring && !l.dropped {
			l.retiring = true
			j.retiring++
			l.checkpoint()
		}
	}
}

// check reports whether an operation succeeded. A shortage refuses appends until the next tick, which runs retry.
// Any other error fails the store.
func (j *journal) check(err error, path string, retry func()) bool {
	switch {
	case err == nil:
	case disk.IsShortage(err):
		j.space.ranShort(j, err)
		j.retries = append(j.retries, retry)
	default:
		j.store.fail(fmt.Errorf("writing %s: %w", path, err))
	}
	return err == nil
}

func (j *journal) tick() {
	if j.durable == j.lastTick && (len(j.inFlight) > 0 || j.building != nil) {
		j.stalled++
	}
	j.lastTick = j.durable
	if j.store.failed {
		return
	}
	// Damage can be told from a torn tail only in frames that a later one vouches for.
	j.mustVouch = j.mustVouch || j.vouched < j.content
	wasShort, retries := j.space.short, j.retries
	j.retries = nil
	j.space.tick()
	for _, retry := range retries {
		retry()
	}
	if wasShort {
		for _, l := range j.store.logs {
			l.advance()
		}
	}
}
