package wal

import (
	"errors"
	"math"
	"syscall"
	"testing"

	"millrace/shard/id"
	"millrace/wal/batch"
	"millrace/wal/disk"
)

func TestProbeShowsADiskThatHangs(t *testing.T) {
	r := newRig(t)
	defer r.stop()
	r.store.Tick()
	r.settle()
	tick := func() {
		r.store.Tick()
		r.store.Flush(r.store.now)
	}
	if tick(); r.store.Stalled() != 0 {
		t.Fatal("an idle journal is stalled")
	}
	for want := 1; want <= 3; want++ {
		r.store.Probe()
		r.store.Flush(r.store.now)
		if tick(); r.store.Stalled() != want || len(r.log.journal.inFlight) != 1 {
			t.Fatalf("after %d ticks it is stalled for %d, with %d frames", want, r.store.Stalled(), len(r.log.journal.inFlight))
		}
	}
	r.settle()
	if r.store.Probe(); r.store.Stalled() != 0 || r.step(oldest) {
		t.Error("a journal that has just written is stalled, or was probed")
	}
}

func TestStoreIsCongestedUntilTheDiskCatchesUp(t *testing.T) {
	r := newRig(t)
	defer r.stop()
	b := batch.Build(0, []batch.Record{{Value: make([]byte, 1<<20)}})
	r.log.Append(b, Roll{Bytes: math.MaxInt64, Ms: math.MaxInt64})
	if !r.store.Congested() {
		t.Error("a large append that waits does not congest the store")
	}
	if r.settle(); r.store.Congested() {
		t.Error("the store stays congested")
	}
}

func TestDropEndsARewriteAtAnyStep(t *testing.T) {
	for steps, finished := 0, false; !finished; steps++ {
		r := newRig(t)
		r.append(200 << 10)
		r.append(200 << 10)
		dropped, erased := false, false
		r.log.Truncate(1, func() {}, func(error) {
			if finished = true; dropped {
				t.Errorf("done came after a drop at step %d", steps)
			}
		})
		for range steps {
			r.step(oldest)
		}
		dropped = true
		r.log.Drop(func() { erased = true })
		r.settle()
		r.stop()
		if _, err := r.fs.List(r.log.folder(testDir)); !erased || err == nil {
			t.Fatalf("a drop at step %d leaves the folder", steps)
		}
	}
}

func TestTruncationOvertakesACompactionThatHasNotRun(t *testing.T) {
	r := newRig(t)
	defer r.stop()
	for range 4 {
		r.put(keyed("k", []byte("v")))
	}
	r.settle()
	var outcomes []bool
	r.log.Compact(Compaction{Limit: 2, MaxLagMs: math.MaxInt64, Pinned: func() map[id.Offset]bool { return nil }},
		func(err error) { outcomes = append(outcomes, err == nil) })
	held := r.jobs
	r.jobs = nil
	if cuts, err := r.truncate(2); cuts != 1 || err != nil {
		t.Fatalf("the truncation cut %d times and gave %v", cuts, err)
	}
	r.jobs = held
	if r.settle(); len(outcomes) != 1 || outcomes[0] || r.log.Compactions() != 0 {
		t.Fatalf("the compaction ended with %v", outcomes)
	}
	if !r.compactAt(0) || r.log.Compactions() == 0 || r.log.Cleaned() != 2 || len(r.keys()) != 1 {
		t.Errorf("the next compaction leaves %q", r.keys())
	}
}

// scarceFS has no descriptors left while it is told so.
type scarceFS struct {
	disk.FS
	scarce bool
}

func (s *scarceFS) Open(path string, create bool) (disk.File, error) {
	if s.scarce {
		return nil, syscall.EMFILE
	}
	return s.FS.Open(path, create)
}

func TestShortageIsNotDamageAndOnlyDelaysATruncation(t *testing.T) {
	for steps, finished := 0, false; !finished; steps++ {
		r := emptyRig(t, 1)
		fs := &scarceFS{FS: r.fs}
		r.options.FS = fs
		r.begin()
		r.append(200 << 10)
		r.append(200 << 10)
		r.log.Truncate(1, func() {}, func(err error) {
			r.must(err)
			finished = true
		})
		for range steps {
			r.step(oldest)
		}
		before := finished
		fs.scarce = true
		if _, err := r.scrub(); !disk.IsShortage(err) || errors.Is(err, ErrDamaged) {
			t.Errorf("from step %d on, the scrub gave %v", steps, err)
		}
		fs.scarce = false
		r.store.Tick()
		if r.settle(); !finished || r.log.Next() != 1 {
			t.Fatalf("after a shortage at step %d the truncation does not finish", steps)
		}
		r.checkFiles()
		r.stop()
		finished = before
	}
}

func TestTruncationInsideABatchChangesNothing(t *testing.T) {
	r := newRig(t)
	defer r.stop()
	r.put(batch.Build(0, make([]batch.Record, 2)))
	if cuts, err := r.truncate(1); cuts != 0 || err == nil || errors.Is(err, ErrDamaged) || len(r.keys()) != 2 {
		t.Errorf("it cut %d times and gave %v", cuts, err)
	}
}
