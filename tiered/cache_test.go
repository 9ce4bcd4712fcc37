package tiered

import (
	"math/rand/v2"
	"testing"
	"time"

	"millrace/shard/id"
	"millrace/tiered/objstore"
	"millrace/wal/disk"
)

func TestTinyCacheServesManyReadersWhileItsFilesAreSpoilt(t *testing.T) {
	r := newCacheRig(t, 2*rigMiB, 2*ChunkBytes)
	l := r.log(0, 2, 40, 70*rigKiB)
	random := rand.New(rand.NewPCG(1, 1))
	var spoil func()
	spoil = func() {
		r.spoilFile(random)
		r.after(40*time.Millisecond, spoil)
	}
	spoil()
	var consumers []*rigConsumer
	for range 16 {
		consumers = append(consumers, r.consume(l))
		r.pass(70 * time.Millisecond)
	}
	for _, c := range consumers {
		r.until(c.done)
	}
	if r.checkAtRest(l); r.peakDisk == 0 || r.peakDisk > 2*ChunkBytes {
		t.Fatalf("it used %d bytes of disk", r.peakDisk)
	}
}

// cacheAll reads a partition, and lets the disk catch up.
func (r *cacheRig) cacheAll(l *rigLog) (gets int64) {
	before := r.gets()
	r.until(r.consume(l).done)
	r.pass(time.Second)
	return r.gets() - before
}

func TestCacheIsKeptAcrossRestartsWithAnyNumberOfShards(t *testing.T) {
	r := newCacheRig(t, 192*rigMiB, 60*rigMiB)
	l := r.log(0, 3, 20, 100*rigKiB)
	r.cacheAll(l)
	r.options.Shards, r.options.ShardOf = 3, func(id.Partition) int { return 2 }
	r.restart()
	if gets := r.cacheAll(l); gets != 0 || r.cache.Stats().DiskBytes != r.diskUse() {
		t.Fatalf("it made %d requests, with %+v", gets, r.cache.Stats())
	}
	r.options.DiskBytes = 9 * rigMiB
	r.restart()
	if r.pass(time.Second); r.diskUse() > 3*rigMiB || r.diskUse() == 0 {
		t.Fatalf("a smaller cache kept %d bytes", r.diskUse())
	}
}

func TestBadCacheFilesAreFetchedAgain(t *testing.T) {
	r := newCacheRig(t, 64*rigMiB, 64*rigMiB)
	l := r.log(0, 2, 20, 100*rigKiB)
	r.cacheAll(l)
	for _, name := range r.files() {
		if err := r.fs.FlipBit(rigDir+"/"+name, 3, 0); err != nil {
			t.Fatal(err)
		}
	}
	if err := disk.With(r.fs, rigDir+"/2.of.another.version.cached", true, disk.File.Sync); err != nil {
		t.Fatal(err)
	}
	r.restart()
	bad := r.cacheAll(l)
	r.restart()
	if mended := r.cacheAll(l); bad == 0 || mended != 0 {
		t.Fatalf("it made %d requests, and then %d", bad, mended)
	}
	r.checkAtRest(l)
}

func TestFullDiskFailsNoReadAndTheCacheComesBack(t *testing.T) {
	r := newCacheRig(t, 8*rigMiB, 64*rigMiB)
	l := r.log(0, 2, 60, 100*rigKiB)
	r.fs.Resize(3 * rigMiB)
	r.cacheAll(l)
	r.fs.Resize(1 << 30)
	r.pass(2 * shrunkTicks * time.Second)
	r.cacheAll(l)
	full := r.diskUse()
	r.cache.Shrink()
	if r.pass(time.Second); full < 6*rigMiB || r.diskUse() > full/2 {
		t.Fatalf("it grew to %d bytes and shrank to %d", full, r.diskUse())
	}
	r.checkAtRest(l)
}

func TestLongReplayLeavesOtherDataCached(t *testing.T) {
	r := newCacheRig(t, 16*rigMiB, 24*rigMiB)
	popular := r.log(0, 1, 20, 100*rigKiB)
	r.cacheAll(popular)
	r.cacheAll(r.log(1, 4, 160, 100*rigKiB))
	r.restart()
	if gets := r.cacheAll(popular); gets != 0 {
		t.Fatalf("it made %d requests", gets)
	}
}

func TestReadAheadDisplacesNothingThatAReaderWaitsFor(t *testing.T) {
	r := newCacheRig(t, 8*rigMiB, 0)
	wanted, long := r.log(0, 1, 4, 500*rigKiB), r.log(1, 2, 100, 200*rigKiB)
	r.ask(wanted, wanted.fetchAt(0), &rigWaker{func() {}})
	c := r.consume(long)
	r.pass(patience / 2)
	if got := r.ask(wanted, wanted.fetchAt(0), nil); got.Bytes == 0 || c.bytes < 16*rigMiB {
		t.Fatalf("%+v after a replay of %d bytes", got, c.bytes)
	}
}

type rigLocalStore struct{ objstore.Store }

func (rigLocalStore) Local() bool { return true }

func TestDirectoryStoreHasNoDiskCache(t *testing.T) {
	r := newCacheRig(t, 64*rigMiB, 64*rigMiB)
	r.options.Store = rigLocalStore{r.store}
	r.restart()
	if r.cacheAll(r.log(0, 2, 40, 100*rigKiB)); r.peakDisk != 0 {
		t.Fatalf("it used %d bytes of disk", r.peakDisk)
	}
}

func FuzzCacheFileName(f *testing.F) {
	f.Add((&cacheFile{byteRange: byteRange{ChunkBytes, 2 * ChunkBytes}, entry: &cacheEntry{hash: hashKey("key")}, serial: 7}).name())
	f.Add("1.a.0.zz.true.5.4.3.cached")
	f.Fuzz(func(t *testing.T, name string) {
		if file := parseCacheFile(name); file != nil && (file.name() != name || file.size() <= 0) {
			t.Fatalf("%q was read as %+v", name, file)
		}
	})
}
