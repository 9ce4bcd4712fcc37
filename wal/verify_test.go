package wal

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"testing"

	"millrace/shard/id"
	"millrace/wal/batch"
	"millrace/wal/disk"
)

const (
	coldBatches = 12
	coldValue   = 200 << 10
)

// coldRig has nothing in memory of a finished segment of coldBatches, whose offsets are a stride apart. It returns the
// size of a batch too.
func coldRig(t *testing.T, stride id.Offset) (r *rig, size int64) {
	r = newRig(t)
	for i := range id.Offset(coldBatches + 1) {
		b := batch.Build(0, []batch.Record{{Key: []byte("k"), Value: bytes.Repeat([]byte{'v'}, coldValue)}})
		size = int64(len(b))
		b.Stamp(i*stride, id.Term(i/2))
		r.log.Append(b, Roll{Bytes: coldBatches * size, Ms: math.MaxInt64})
		r.settle()
	}
	r.store.Drain()
	r.restart()
	t.Cleanup(func() { r.stop() })
	return r, size
}

func (r *rig) truncate(to id.Offset) (cuts int, err error) {
	err = errors.New("done never came")
	r.log.Truncate(to, func() { cuts++ }, func(e error) { err = e })
	r.settle()
	return cuts, err
}

func TestEveryFlippedBitOfAHeaderIsFound(t *testing.T) {
	r, size := coldRig(t, 1)
	s := r.log.segments[0]
	// The second, one that the index names, and the last, whose length no other header vouches for.
	for _, victim := range []int64{1, s.index[0].at / size, coldBatches - 1} {
		for at := range int64(batch.HeaderSize) {
			for _, bit := range []int{0, 7} {
				r.must(r.fs.FlipBit(s.path(), victim*size+at, bit))
				s.dropCached()
				r.log.hints = hints{}
				if got, err := r.readAll(id.Offset(victim - 1)); len(got) != 1 || !errors.Is(err, ErrDamaged) {
					t.Fatalf("bit %d of byte %d of batch %d: read %d batches, then %v", bit, at, victim, len(got), err)
				}
				var err error
				r.log.Verify(id.Offset(victim), 1, func(_ id.Offset, _ int64, e error) { err = e })
				if r.settle(); !errors.Is(err, ErrDamaged) {
					t.Fatalf("bit %d of byte %d of batch %d: Verify gave %v", bit, at, victim, err)
				}
				r.must(r.fs.FlipBit(s.path(), victim*size+at, bit))
			}
		}
	}
}

func TestReadGivesWhatLiesBeforeTheDamage(t *testing.T) {
	cases := map[string]struct {
		harm func(r *rig, path string, size int64)
		good int
	}{
		"a flipped record": {func(r *rig, path string, size int64) { r.flipBit(path, 4*size-9) }, 3},
		"no file":          {func(r *rig, path string, _ int64) { r.must(r.fs.Remove(path)) }, 0},
		"a short file":     {func(r *rig, path string, _ int64) { r.must(cutFile(r.fs, path, cacheBlock+1)) }, 2},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			r, size := coldRig(t, 1)
			c.harm(r, r.log.segments[0].path(), size)
			if got, err := r.readAll(0); len(got) != c.good || !errors.Is(err, ErrDamaged) {
				t.Errorf("read %d batches, then %v", len(got), err)
			}
			if _, err := r.scrub(); !errors.Is(err, ErrDamaged) {
				t.Errorf("the scrub gave %v", err)
			}
			if cuts, err := r.truncate(5); cuts != 0 || !errors.Is(err, ErrDamaged) || r.log.Next() != coldBatches+1 {
				t.Errorf("a truncation beyond the damage cut %d times and gave %v", cuts, err)
			}
			r.log.Reset(0, func() {}, func() { r.append(10) })
			r.settle()
			r.restart()
			if got, err := r.readAll(0); len(got) != 1 || err != nil {
				t.Errorf("after a reset, read %d batches, then %v", len(got), err)
			}
		})
	}
}

func TestTruncationDropsDamageBeyondIt(t *testing.T) {
	r, size := coldRig(t, 1)
	r.flipBit(r.log.segments[0].path(), 3*size+7)
	if cuts, err := r.truncate(3); cuts != 1 || err != nil {
		t.Fatalf("it cut %d times and gave %v", cuts, err)
	}
	if bytes, err := r.scrub(); bytes != 3*size || err != nil {
		t.Errorf("the scrub read %d bytes and gave %v", bytes, err)
	}
}

func TestVerifyLooksPastTheCache(t *testing.T) {
	r, size := coldRig(t, 1)
	if bytes, err := r.scrub(); bytes != coldBatches*size || err != nil {
		t.Fatalf("the scrub of a sound log read %d bytes and gave %v", bytes, err)
	}
	_, err := r.readAll(0)
	r.must(err)
	r.flipBit(r.log.segments[0].path(), coldBatches*size-9)
	if _, err := r.scrub(); !errors.Is(err, ErrDamaged) {
		t.Errorf("the scrub gave %v", err)
	}
}

func TestBlockThatIsLoadedAgainIsCheckedAgain(t *testing.T) {
	r, size := coldRig(t, 1)
	s, straddler := r.log.segments[0], id.Offset(cacheBlock/size)
	reader := newReader()
	defer reader.Release()
	read := func() (result Result) {
		for result.Cold = true; result.Cold; r.settle() {
			result = r.log.Read(reader, Range{From: straddler, Limit: straddler + 1, AtLeastOne: true})
		}
		return result
	}
	r.must(read().Err)
	r.flipBit(s.path(), cacheBlock)
	s.cachedAt(cacheBlock).drop()
	if result := read(); !errors.Is(result.Err, ErrDamaged) {
		t.Errorf("the read gave %+v", result)
	}
}

func TestBaseOffsetsAreCheckedAmongGaps(t *testing.T) {
	for bit, inOrder := range map[int]bool{0: true, 6: false} {
		t.Run(fmt.Sprint("bit ", bit), func(t *testing.T) {
			r, size := coldRig(t, 4)
			if r.log.Cleaned() != coldBatches*4 {
				t.Errorf("the last gap ends at %d, and Cleaned is %d", coldBatches*4, r.log.Cleaned())
			}
			r.must(r.fs.FlipBit(r.log.segments[0].path(), size+7, bit))
			if _, err := r.readAll(0); !inOrder && !errors.Is(err, ErrDamaged) {
				t.Errorf("the read gave %v", err)
			}
			if _, err := r.scrub(); !errors.Is(err, ErrDamaged) {
				t.Errorf("the scrub gave %v", err)
			}
			if r.compactAt(0) {
				t.Error("a compaction took the offset for good")
			}
		})
	}
}

func TestReadErrorIsDamage(t *testing.T) {
	r := emptyRig(t, 1)
	power := disk.NewPower(r.fs, r.rand)
	r.begin()
	r.append(600 << 10)
	r.append(600 << 10)
	r.restart()
	defer r.stop()
	power.FailAfter(0)
	if _, err := r.readAll(0); !errors.Is(err, ErrDamaged) {
		t.Errorf("the read gave %v", err)
	}
}

func TestReadAsideKeepsNoTail(t *testing.T) {
	for _, aside := range []bool{false, true} {
		r := newRig(t)
		r.store.now = r.store.now.Add(2 * readerPatience)
		reader := newReader()
		r.log.Read(reader, Range{Aside: aside})
		r.append(200 << 10)
		r.put(keyed("k", nil))
		r.settle()
		if result := r.log.Read(reader, Range{Limit: 1, AtLeastOne: true}); result.Cold != aside {
			t.Errorf("after a read with Aside %v, the next gave %+v", aside, result)
		}
		r.stop()
	}
}
