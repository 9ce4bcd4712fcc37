package tiered

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"millrace/shard/id"
	"millrace/tiered/objstore"
	"millrace/wal"
	"millrace/wal/batch"
)

func TestColdReadInsideABatchGivesAllOfIt(t *testing.T) {
	r := newCacheRig(t, 8*rigMiB, 0)
	l := r.log(0, 2, 3, 100)
	for offset := range l.end {
		r.restart()
		if got := r.read(l, wal.Range{From: offset, Limit: l.end, AtLeastOne: true}); got.Next != offset/10*10+10 || got.Bytes == 0 {
			t.Fatalf("offset %d gave %+v", offset, got)
		}
	}
}

func TestLookupsBetweenObjectsGoOnToTheNext(t *testing.T) {
	r := newCacheRig(t, 8*rigMiB, 0)
	l := &rigLog{}
	// Compaction took the end of every object, and all of the second and the last.
	for i, batches := range []int{2, 0, 3, 1, 0} {
		for j := range batches {
			l.add(100, 2, int64(10*i+5-2*j))
		}
		l.end += 3
		r.seal(l)
	}
	for range 2 {
		for offset := range l.end + 1 {
			r.restart()
			if got := r.read(l, l.fetchAt(offset)); got.Err != nil || got.Next <= offset && offset < l.end {
				t.Fatalf("offset %d gave %+v", offset, got)
			}
			for timestamp := range int64(40) {
				if err := r.checkTime(l, timestamp, offset); err != nil {
					t.Fatal(err)
				}
			}
		}
		r.merge(l, 0, len(l.objects))
	}
}

func TestAnObjectServesOnlyItsOwnOffsets(t *testing.T) {
	r := newCacheRig(t, 8*rigMiB, 0)
	l := r.log(0, 1, 9, 100)
	l.objects = []Object{l.objects[0].clip(0, 30), r.upload(l, 30, 50), l.objects[0].clip(50, 90)}
	for _, o := range l.objects {
		if got := r.read(l, l.fetchAt(o.Base)); got.Next != o.Next {
			t.Fatalf("offset %d gave %+v", o.Base, got)
		}
	}
}

func TestSearchByTimeGoesOnWhileItsVisitorAsks(t *testing.T) {
	r := newCacheRig(t, 2*rigMiB, 0)
	l := r.log(0, 3, 10, 300*rigKiB)
	var seen []id.Offset
	done := false
	r.cache.FindTime(l.partition, l.objects, 7, 0, 250, func(b batch.Batch) bool {
		seen = append(seen, b.BaseOffset())
		return true
	}, func(err error) { done = err == nil })
	if r.until(func() bool { return done }); len(seen) != 18 || seen[0] != 70 || !slices.IsSorted(seen) {
		t.Fatalf("it showed %v", seen)
	}
	r.checkAtRest(l)
}

func TestReadersGoOnWhileObjectsAreMergedAndDeleted(t *testing.T) {
	r := newCacheRig(t, 8*rigMiB, 16*rigMiB)
	l := r.log(0, 40, 4, 100*rigKiB)
	var consumers []*rigConsumer
	for i := 0; len(l.objects) > 4; i++ {
		if i%4 == 0 {
			consumers = append(consumers, r.consume(l))
		}
		r.pass(25 * time.Millisecond)
		r.merge(l, i%(len(l.objects)-2), 3)
	}
	for _, c := range consumers {
		r.until(c.done)
	}
	r.checkAtRest(l)
}

func TestDownloadOutlivesTheFetchAndIsShared(t *testing.T) {
	r := newCacheRig(t, 64*rigMiB, 0)
	r.latency = func() time.Duration { return 2 * time.Second }
	l := r.log(0, 2, 50, 200*rigKiB)
	a, b := r.consume(l), r.consume(l)
	r.until(func() bool { return a.done() && b.done() })
	if got, want := r.store.Counts().BytesIn, l.objects[0].Size+l.objects[1].Size; got != want {
		t.Fatalf("it downloaded %d bytes of %d", got, want)
	}
}

func TestWakerIsCalledOnceWhenTheBatchIsThere(t *testing.T) {
	r := newCacheRig(t, 8*rigMiB, 0)
	r.latency = func() time.Duration { return 3 * patience }
	l := r.log(0, 1, 3, 2*rigMiB)
	wakes := 0
	w := &rigWaker{func() { wakes++ }}
	for range 3 {
		r.ask(l, l.fetchAt(15), w)
	}
	r.until(func() bool { return wakes > 0 })
	got := r.ask(l, l.fetchAt(15), w)
	if r.pass(time.Minute); got.Next != 20 || wakes != 1 || r.cache.Stats().Misses != 1 {
		t.Fatalf("%+v after %d wakes, with %+v", got, wakes, r.cache.Stats())
	}
	if r.cache.LastRead(l.objects[0].Key) == 0 || r.cache.LastRead("another") != 0 {
		t.Fatal("the time of the last read is wrong")
	}
}

func TestManyColdPartitionsShareASmallBudget(t *testing.T) {
	for _, size := range []int{20 * rigKiB, 3 * rigMiB} {
		t.Run(fmt.Sprint("batches of ", size), func(t *testing.T) {
			r := newCacheRig(t, 2*rigMiB, 0)
			var logs []*rigLog
			for i := range int32(16) {
				logs = append(logs, r.log(i, 3, max(rigMiB/size, 1), size))
			}
			c := r.consume(logs...)
			r.until(func() bool { return slices.ContainsFunc(logs, func(l *rigLog) bool { return c.offsets[l] == l.end }) })
			if i := slices.IndexFunc(logs, func(l *rigLog) bool { return c.offsets[l] == 0 }); i >= 0 {
				t.Fatalf("partition %d has not begun, and another is at its end", i)
			}
			// A batch that is still lent stands beside the one that overdraws.
			if r.until(c.done); r.peakMemory > 2*rigMiB+2*int64(size+ChunkBytes) || r.store.Counts().BytesIn > 2*c.bytes {
				t.Fatalf("%d bytes took %d of memory and %+v", c.bytes, r.peakMemory, r.store.Counts())
			}
			r.checkAtRest(logs...)
		})
	}
}

func TestColdPartitionsLoadInParallel(t *testing.T) {
	r := newCacheRig(t, 128*rigMiB, 0)
	var logs []*rigLog
	for i := range int32(32) {
		logs = append(logs, r.log(i, 1, 4, 50*rigKiB))
	}
	if took := r.until(r.consume(logs...).done); took > 90*time.Millisecond {
		t.Fatalf("it took %v", took)
	}
}

func TestReplayIsFastAndMakesFewRequests(t *testing.T) {
	r := newCacheRig(t, 128*rigMiB, 0)
	l := r.log(0, 5, 256, 250*rigKiB)
	c := r.consume(l)
	took := r.until(c.done)
	rate, perGB := float64(c.bytes)/1e6/took.Seconds(), r.gets()*1e9/c.bytes
	t.Logf("%.0f MB/s, %d requests a GB, %d MiB of memory", rate, perGB, r.peakMemory/rigMiB)
	if rate < 400 || perGB > 256 || r.peakMemory > 128*rigMiB || r.store.Counts().BytesIn > c.bytes+rigMiB {
		t.Fatalf("it is slow or wasteful: %+v", r.store.Counts())
	}
}

func TestReadAheadFollowsThePaceAndEndsWithTheReader(t *testing.T) {
	r := newCacheRig(t, 128*rigMiB, 0)
	l := r.log(0, 16, 16, 250*rigKiB)
	c := r.consume(l)
	c.pause = 250 * time.Millisecond
	r.pass(3 * time.Second)
	misses := r.cache.Stats().Misses
	r.pass(5 * time.Second)
	if ahead := r.store.Counts().BytesIn - c.bytes; ahead > 12*rigMiB || r.cache.Stats().Misses > misses {
		t.Fatalf("at 4 MB/s it is %d bytes ahead, with %+v", ahead, r.cache.Stats())
	}
	c.stopped = true
	if r.pass(patience); r.cache.held != 0 {
		t.Fatalf("%d bytes are still held", r.cache.held)
	}
}

func TestSeeksTakeFewRoundTripsAndNoneOnceCached(t *testing.T) {
	for _, size := range []int{rigKiB, 900 * rigKiB, 3 * rigMiB} {
		r := newCacheRig(t, 128*rigMiB, 64*rigMiB)
		l := r.log(0, 1, 12*rigMiB/size, size)
		r.latency = func() time.Duration { return time.Second }
		for offset := l.end / 7; offset < l.end; offset += l.end / 7 {
			r.cache.Forget(l.partition)
			start, before := r.now, r.store.Counts().BytesIn
			r.read(l, l.fetchAt(offset))
			if took, got := r.now.Sub(start), r.store.Counts().BytesIn-before; took >= 4*time.Second || got > int64(size+rigMiB+2*ChunkBytes) {
				t.Fatalf("a cold seek among batches of %d took %v and %d bytes", size, took, got)
			}
			r.pass(time.Second)
			r.restart()
			start = r.now
			if r.read(l, l.fetchAt(offset)); r.now.Sub(start) >= 10*time.Millisecond || r.cache.Stats().Hits != 1 {
				t.Fatalf("a cached seek took %v, with %+v", r.now.Sub(start), r.cache.Stats())
			}
		}
	}
}

func TestStoreThatIsDownIsColdAndTriedWithBackOff(t *testing.T) {
	r := newCacheRig(t, 8*rigMiB, 0)
	l := r.log(0, 1, 10, rigKiB)
	down := errors.New("connection refused")
	r.store.Fault = func(string, string) (error, error) { return down, nil }
	if err := r.checkTime(l, 5, 0); !errors.Is(err, down) {
		t.Fatalf("a search by time gave %v", err)
	}
	c := r.consume(l)
	r.pass(time.Minute)
	c.stopped = true
	r.pass(2 * patience)
	gets := r.gets()
	if r.pass(time.Minute); gets < 10 || gets > 40 || r.gets() != gets {
		t.Fatalf("it tried %d times for a reader, and %d for none", gets, r.gets()-gets)
	}
	r.after(10*time.Second, func() { r.store.Fault = nil })
	if got := r.read(l, l.fetchAt(0)); got.Next != l.end {
		t.Fatalf("then it gave %+v", got)
	}
}

func TestMissingObjectsAndRefusalsAreErrors(t *testing.T) {
	for _, cause := range []error{objstore.ErrNotFound, objstore.ErrRefused} {
		r := newCacheRig(t, 8*rigMiB, 0)
		l := r.log(0, 1, 10, rigKiB)
		r.store.Fault = func(string, string) (error, error) { return cause, nil }
		if got := r.read(l, l.fetchAt(0)); !errors.Is(got.Err, cause) {
			t.Fatalf("%v gave %+v", cause, got)
		}
		r.store.Fault = nil
		l.objects = []Object{r.upload(l, 0, l.end)}
		if got := r.read(l, l.fetchAt(0)); got.Next != l.end {
			t.Fatalf("its replacement gave %+v", got)
		}
	}
}

func TestCorruptChunkFailsOnlyTheBatchesInIt(t *testing.T) {
	r := newCacheRig(t, 128*rigMiB, 64*rigMiB)
	l := r.log(0, 1, 200, 60*rigKiB)
	o := l.objects[0]
	data := make([]byte, o.Size)
	err := r.store.ReadAt(o.Key, data, 0)
	data[9*rigMiB+5]++
	if err = errors.Join(err, r.store.Put(o.Key, data)); err != nil {
		t.Fatal(err)
	}
	var got wal.Result
	var offset id.Offset
	for ; got.Err == nil; got = r.read(l, l.fetchAt(offset)) {
		offset = got.Next
	}
	if want := id.Offset(9 * rigMiB / len(l.batches[0]) * 10); !errors.Is(got.Err, ErrCorrupt) || offset != want {
		t.Fatalf("it stopped at %d, not %d, with %v", offset, want, got.Err)
	}
	if got := r.read(l, l.fetchAt(l.end-1)); got.Next != l.end {
		t.Fatalf("the last batch gave %+v", got)
	}
}

func TestColdReadsAgreeWithTheModel(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			r := newCacheRig(t, 2*rigMiB<<random.IntN(5), random.Int64N(12)*rigMiB)
			r.latency = func() time.Duration { return time.Duration(random.ExpFloat64() * float64(50*time.Millisecond)) }
			r.store.Fault = func(op, _ string) (before, after error) {
				if op == "get" && random.IntN(12) == 0 {
					after = errors.New("the reply was lost")
				}
				return nil, after
			}
			logs := []*rigLog{r.randomLog(random, 0), r.randomLog(random, 1), r.randomLog(random, 2)}
			consumers := []*rigConsumer{r.consume(logs...)}
			for range 40 {
				if l := logs[random.IntN(len(logs))]; random.IntN(10) == 0 {
					consumers = append(consumers, r.consume(l))
				} else {
					r.randomStep(random, l)
				}
			}
			for _, c := range consumers {
				r.until(c.done)
			}
			if r.checkAtRest(logs...); r.peakDisk > r.options.DiskBytes {
				t.Fatalf("it used %d bytes of disk", r.peakDisk)
			}
		})
	}
}

func (r *cacheRig) randomLog(random *rand.Rand, number int32) *rigLog {
	l := &rigLog{partition: id.Partition{Number: number}}
	for range 6 {
		for range random.IntN(12) {
			l.add(random.IntN(1<<(6+random.IntN(16))), 1+random.IntN(4), int64(len(l.batches)+random.IntN(10)))
			l.end += id.Offset(random.IntN(4) / 3)
		}
		l.end++
		r.seal(l)
	}
	return l
}

func (r *cacheRig) randomStep(random *rand.Rand, l *rigLog) {
	from := id.Offset(random.Int64N(int64(l.end)))
	want := wal.Range{From: from, Limit: from + 1 + id.Offset(random.IntN(60)), MaxBytes: random.IntN(1 << random.IntN(23)), AtLeastOne: random.IntN(2) == 0}
	switch random.IntN(9) {
	case 0:
		r.merge(l, random.IntN(max(len(l.objects)-1, 1)), min(len(l.objects), 2))
	case 1:
		r.spoilFile(random)
	case 2:
		r.ask(l, want, &rigWaker{func() {}}) // a reader that goes away
	case 3:
		_ = r.checkTime(l, random.Int64N(60), from) // the store's faults may fail it
	case 4:
		r.cache.Forget(l.partition)
	case 5:
		r.pass(time.Duration(random.IntN(1500)) * time.Millisecond)
	default:
		if got := r.read(l, want); got.Err != nil {
			r.t.Fatal(got.Err)
		}
	}
}
