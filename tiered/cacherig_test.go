package tiered

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"
	"time"

	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/tiered/objstore"
	"millrace/wal"
	"millrace/wal/batch"
	"millrace/wal/disk"
)

const (
	rigKiB = 1 << 10
	rigMiB = 1 << 20
	rigDir = "/cache"
)

// cacheRig steps a cache in simulated time. Its store takes 30 ms to the first byte and gives a request 80 MB/s.
type cacheRig struct {
	t       *testing.T
	cache   *Cache
	store   *objstore.Memory
	fs      *disk.Memory
	options CacheOptions
	latency func() time.Duration
	now     time.Time
	events  []rigEvent
	loans   mem.Budget
	objects int
	// The most that it has seen between steps.
	peakMemory, peakDisk int64
}

type rigEvent struct {
	at  time.Time
	run func()
}

func newCacheRig(t *testing.T, memory, diskBytes int64) *cacheRig {
	r := &cacheRig{t: t, store: objstore.NewMemory(), fs: disk.NewMemory(1 << 30), now: time.Unix(1e9, 0),
		latency: func() time.Duration { return 30 * time.Millisecond }}
	r.options = CacheOptions{Store: r.store, FS: r.fs, Dir: rigDir, Shards: 1, ShardOf: func(id.Partition) int { return 0 },
		DiskBytes: diskBytes, MemoryBytes: memory}
	r.restart()
	return r
}

// restart drops the work in progress, and goes on with the last shard's cache.
func (r *cacheRig) restart() {
	caches, err := OpenCaches(r.options)
	if err != nil {
		r.t.Fatal(err)
	}
	arena := mem.NewArena()
	r.t.Cleanup(arena.Close)
	r.cache, r.events = caches[len(caches)-1], nil
	r.cache.Start(CacheHost{Arena: arena, Now: func() time.Time { return r.now },
		Cloud: func(work, done func()) {
			r.after(r.latency(), func() {
				before := r.store.Counts().BytesIn
				work()
				r.after(time.Duration(r.store.Counts().BytesIn-before)*time.Second/80e6, done)
			})
		},
		Disk: func(work, done func()) {
			r.after(time.Millisecond, func() {
				work()
				r.after(time.Millisecond, done)
			})
		}})
	var tick func()
	tick = func() {
		r.cache.Tick()
		r.after(time.Second, tick)
	}
	r.after(time.Second, tick)
}

func (r *cacheRig) after(d time.Duration, run func()) {
	at := r.now.Add(d)
	r.events = slices.Insert(r.events, sort.Search(len(r.events), func(i int) bool { return r.events[i].at.After(at) }), rigEvent{at, run})
}

// until steps until a condition holds, and returns how long that took.
func (r *cacheRig) until(condition func() bool) time.Duration {
	r.t.Helper()
	start := r.now
	for steps := 0; !condition(); steps++ {
		if r.now.Sub(start) > time.Hour || steps > 1e6 {
			r.t.Fatalf("no end after %v and %d steps", r.now.Sub(start), steps)
		}
		e := r.events[0]
		r.now, r.events = e.at, r.events[1:]
		e.run()
		r.peakMemory, r.peakDisk = max(r.peakMemory, r.cache.Stats().MemoryBytes), max(r.peakDisk, r.diskUse())
	}
	return r.now.Sub(start)
}

func (r *cacheRig) pass(d time.Duration) {
	over := false
	r.after(d, func() { over = true })
	r.until(func() bool { return over })
}

func (r *cacheRig) diskUse() int64 {
	free, total, _ := r.fs.Space("/")
	return total - free
}

func (r *cacheRig) files() []string {
	names, _ := r.fs.List(rigDir) // there is no folder before the first file
	return names
}

func (r *cacheRig) gets() int64 { return r.store.Counts().Gets }

// rigLog is the model of a partition: its batches, and the objects that hold them.
type rigLog struct {
	partition id.Partition
	batches   []batch.Batch
	objects   []Object
	end       id.Offset
}

func (l *rigLog) add(size, records int, timestamp int64) {
	value := bytes.Repeat([]byte{byte(l.partition.Number), byte(len(l.batches)), 7}, size/records/3)
	b := batch.Build(timestamp, slices.Repeat([]batch.Record{{Value: value}}, records))
	b.Stamp(l.end, 1)
	l.batches, l.end = append(l.batches, b), b.NextOffset()
}

// from returns the batches from the first that ends beyond an offset.
func (l *rigLog) from(offset id.Offset) []batch.Batch {
	return l.batches[sort.Search(len(l.batches), func(i int) bool { return l.batches[i].NextOffset() > offset }):]
}

// upload makes an object of the batches that start between two offsets.
func (r *cacheRig) upload(l *rigLog, base, next id.Offset) Object {
	r.objects++
	store := r.store.View()
	w := NewWriter(store, fmt.Sprint("object-", r.objects), Place{Partition: l.partition}, Description{}, base, 1)
	var data [][]byte
	for _, b := range l.from(base) {
		if b.BaseOffset() < next {
			data = append(data, b)
		}
	}
	if err := w.Write(bytes.Join(data, nil)); err != nil {
		r.t.Fatal(err)
	}
	o, err := w.Finish(next)
	if err != nil {
		r.t.Fatal(err)
	}
	return o
}

// seal uploads what is in no object yet.
func (r *cacheRig) seal(l *rigLog) {
	var base id.Offset
	if n := len(l.objects); n > 0 {
		base = l.objects[n-1].Next
	}
	l.objects = append(l.objects, r.upload(l, base, l.end))
}

// log makes a partition of equal objects, whose batches have ten records each.
func (r *cacheRig) log(number int32, objects, batches, size int) *rigLog {
	l := &rigLog{partition: id.Partition{Number: number}}
	for range objects {
		for range batches {
			l.add(size, 10, int64(len(l.batches)))
		}
		r.seal(l)
	}
	return l
}

// merge replaces adjacent objects by one, and deletes them at once.
func (r *cacheRig) merge(l *rigLog, first, count int) {
	inputs := l.objects[first : first+count]
	l.objects = slices.Concat(l.objects[:first], []Object{r.upload(l, inputs[0].Base, inputs[count-1].Next)}, l.objects[first+count:])
	for _, o := range inputs {
		r.cache.Forget(l.partition, o.Key)
		if err := r.store.Delete(o.Key); err != nil {
			r.t.Fatal(err)
		}
	}
}

type rigWaker struct{ wake func() }

func (w *rigWaker) Wake() { w.wake() }

// ask reads once, and checks the answer against the model. The batches stay lent for a moment, as to a socket.
func (r *cacheRig) ask(l *rigLog, want wal.Range, w Waker) wal.Result {
	r.t.Helper()
	reader := &wal.Reader{Loan: mem.Loan{Budget: &r.loans}}
	result := r.cache.Read(reader, l.partition, l.objects, want, w)
	rest := l.from(want.From)
	some := len(rest) > 0 && rest[0].BaseOffset() < want.Limit && want.From < want.Limit
	switch {
	case reader.Waiting() || (result.Cold || result.Err != nil) && result.Bytes+len(reader.Slices) > 0:
		r.t.Fatalf("%+v gave %+v with %d slices", want, result, len(reader.Slices))
	case result.Cold || result.Err != nil:
	case result.Bytes > 0:
		slices := reader.Slices
		r.after(100*time.Microsecond, func() {
			r.checkAnswer(slices, rest, want, result)
			reader.Release()
		})
	case some && (want.AtLeastOne || len(rest[0]) <= want.MaxBytes || result.Next != want.From),
		!some && result.Next < min(want.Limit, l.end):
		r.t.Fatalf("%+v gave nothing: %+v", want, result)
	}
	return result
}

func (r *cacheRig) checkAnswer(pieces [][]byte, model []batch.Batch, want wal.Range, result wal.Result) {
	n, at, size := 0, 0, 0
	for _, piece := range pieces {
		for size += len(piece); len(piece) > 0; {
			common := min(len(piece), len(model[n])-at)
			if !bytes.Equal(piece[:common], model[n][at:at+common]) {
				r.t.Fatalf("%+v: batch %d differs", want, n)
			}
			if piece, at = piece[common:], at+common; at == len(model[n]) {
				n, at = n+1, 0
			}
		}
	}
	if at != 0 || size != result.Bytes || result.Next != model[n-1].NextOffset() || model[n-1].BaseOffset() >= want.Limit ||
		size > want.MaxBytes && (n > 1 || !want.AtLeastOne) {
		r.t.Fatalf("%+v gave %d batches and %d bytes more: %+v", want, n, at, result)
	}
}

func (l *rigLog) fetchAt(offset id.Offset) wal.Range {
	return wal.Range{From: offset, Limit: l.end, MaxBytes: rigMiB, AtLeastOne: true}
}

// read asks, and again each time it is woken, until the answer is not Cold.
func (r *cacheRig) read(l *rigLog, want wal.Range) wal.Result {
	r.t.Helper()
	for {
		woken := false
		if result := r.ask(l, want, &rigWaker{func() { woken = true }}); !result.Cold {
			r.pass(time.Millisecond)
			return result
		}
		r.until(func() bool { return woken })
	}
}

// rigConsumer has one fetch of 1 MiB at a time, which takes its partitions in turn and waits up to half a second.
type rigConsumer struct {
	rig     *cacheRig
	logs    []*rigLog
	offsets map[*rigLog]id.Offset
	pause   time.Duration
	bytes   int64
	fetches int
	stopped bool
}

func (r *cacheRig) consume(logs ...*rigLog) *rigConsumer {
	c := &rigConsumer{rig: r, logs: slices.Clone(logs), offsets: map[*rigLog]id.Offset{}, pause: 500 * time.Microsecond}
	r.after(0, c.fetch)
	return c
}

func (c *rigConsumer) done() bool {
	return !slices.ContainsFunc(c.logs, func(l *rigLog) bool { return c.offsets[l] < l.end })
}

func (c *rigConsumer) fetch() {
	if c.stopped || c.done() {
		return
	}
	c.fetches++
	this, left := c.fetches, rigMiB
	again := &rigWaker{func() {
		if c.fetches == this {
			c.fetch()
		}
	}}
	var served, unserved []*rigLog
	for _, l := range c.logs {
		var result wal.Result
		if left > 0 && c.offsets[l] < l.end {
			result = c.rig.ask(l, wal.Range{From: c.offsets[l], Limit: l.end, MaxBytes: left, AtLeastOne: left == rigMiB}, again)
		}
		if result.Err != nil {
			c.rig.t.Fatal(result.Err)
		}
		if result.Next > c.offsets[l] {
			c.offsets[l], c.bytes, left, served = result.Next, c.bytes+int64(result.Bytes), left-result.Bytes, append(served, l)
		} else {
			unserved = append(unserved, l)
		}
	}
	if c.logs = slices.Concat(unserved, served); len(served) == 0 {
		c.rig.after(500*time.Millisecond, again.wake)
		return
	}
	c.fetches++
	c.rig.after(c.pause, c.fetch)
}

// checkTime searches as ListOffsets does, and compares with the model.
func (r *cacheRig) checkTime(l *rigLog, t int64, from id.Offset) error {
	r.t.Helper()
	want, got := id.NoOffset, id.NoOffset
	if i := slices.IndexFunc(l.from(from), func(b batch.Batch) bool { return b.MaxTimestamp() >= t }); i >= 0 && from < l.end {
		want = l.from(from)[i].BaseOffset()
	}
	var failure error
	done := false
	r.cache.FindTime(l.partition, l.objects, t, from, l.end, func(b batch.Batch) bool {
		if b.Intact() && b.MaxTimestamp() >= t {
			got = b.BaseOffset()
		}
		return got == id.NoOffset
	}, func(err error) { done, failure = true, err })
	if r.until(func() bool { return done }); failure == nil && got != want {
		r.t.Fatalf("time %d from offset %d is at %d, not %d", t, from, want, got)
	}
	return failure
}

// spoilFile flips a bit of a cached file, cuts it short or deletes it.
func (r *cacheRig) spoilFile(random *rand.Rand) {
	names := r.files()
	if len(names) == 0 {
		return
	}
	// A file that is still being written may refuse any of these.
	switch path := rigDir + "/" + names[random.IntN(len(names))]; random.IntN(3) {
	case 0:
		_ = r.fs.FlipBit(path, random.Int64N(50), 3)
	case 1:
		_ = disk.With(r.fs, path, false, func(f disk.File) error { return f.Truncate(0) })
	default:
		_ = r.fs.Remove(path)
	}
}

// checkAtRest lets every reader's claims lapse, and checks that forgetting the partitions leaves nothing.
func (r *cacheRig) checkAtRest(logs ...*rigLog) {
	r.t.Helper()
	r.pass(3 * patience)
	c := r.cache
	if c.held != 0 || c.streams.Len()+c.queue.Len()+len(c.byPartition)+c.loading > 0 || c.waiting != 0 || c.pacing != 0 || c.overdraft != nil {
		r.t.Fatalf("at rest, %d streams hold %d bytes", c.streams.Len(), c.held)
	}
	for _, l := range logs {
		c.Forget(l.partition)
	}
	r.pass(time.Second)
	if s := c.Stats(); s.MemoryBytes != 0 || s.DiskBytes != 0 || r.loans.Used != 0 || len(r.files())+len(c.entries) > 0 {
		r.t.Fatalf("%+v, %d entries and the files %v are left", s, len(c.entries), r.files())
	}
}
