package tiered

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"millrace/shard/id"
	"millrace/wal/batch"
)

func TestThousandSmallObjectsEndAsTenAtMost(t *testing.T) {
	for _, every := range []int{1, 3, 17, 1000} {
		h := newHistory(t)
		for i := 1; i <= 1000; i++ {
			h.produce("k", "v")
			// Only the newest batch is left to look through.
			h.batches = h.batches[len(h.batches)-1:]
			if h.upload(); i%every == 0 || i == 1000 {
				h.exhaust(h.merger)
			}
		}
		objects := h.manifest.Objects
		if got, _ := h.read(objects, 0); len(objects) > 10 || objects[0].Merges > 4 || !slices.Equal(got, h.records) {
			t.Errorf("merging after every %d leaves %d records in %d objects, merged up to %d times", every, len(got), len(objects), objects[0].Merges)
		}
	}
}

func TestMergePlanKeepsToItsRules(t *testing.T) {
	var objects []Object
	for i := range id.Offset(7) {
		objects = append(objects, spanning(fmt.Sprint(i), i*10, i*10+10))
	}
	readFirst := func(key string) int64 { return map[string]int64{"1": 90}[key] }
	for want, rules := range map[string]MergeRules{
		"0[0,10)1[10,20)2[20,30)":  {Now: 100, TargetBytes: 300},
		"3[30,40)4[40,50)5[50,60)": {Now: 100, TargetBytes: 300, LastRead: readFirst},
		"0[0,10)1[10,20)":          {Now: 100, TargetBytes: 1e6, MaxSpanMs: 25},
		layout(objects[:5]):        {Now: 100, TargetBytes: 1e6, MinAgeMs: 50},
		"":                         {Now: 100, TargetBytes: 300, MinAgeMs: 71},
	} {
		if got := layout(PlanMerge(manifestOf(objects...), rules)); got != want {
			t.Errorf("%+v merges %s, want %s", rules, got, want)
		}
	}
}

func TestMergeEqualsItsInputsBatchForBatch(t *testing.T) {
	h := newHistory(t)
	inputs := []Object{h.uploadLarge(), h.upload("c", "3")}
	h.run(NewMerge(h.options(), inputs))
	merged := h.manifest.Objects[0]
	h.check(Verify(h.store, merged))
	if sum, whole := SumOf(inputs); !whole || sum != merged.Sum || !slices.Equal(h.bytesOf(merged.Key)[:merged.Data], slices.Concat(h.batches...)) {
		t.Errorf("%+v became %+v", inputs, merged)
	}
	clipped := []Object{merged.clip(300, 310)}
	if got, _ := h.read(clipped, 0); !slices.Equal(got, h.records[300:310]) {
		t.Errorf("a part of it serves %d records", len(got))
	}
	if _, whole := SumOf(clipped); whole {
		t.Error("a part of it counts as whole")
	}
}

func TestMergeOfDamageStoresNothing(t *testing.T) {
	h := newHistory(t)
	inputs := []Object{h.upload("a", "1"), h.upload("b", "2")}
	h.spoil(inputs[1].Key, 3)
	job := NewMerge(h.options(), inputs)
	_, _, _, err := job.Step()
	h.check(err)
	_, change, _, err := job.Step()
	job.Abort()
	entries, _ := h.store.List("")
	if unfinished, _ := h.store.Unfinished(""); !errors.Is(err, ErrCorrupt) || change != nil || len(entries) != 2 || len(unfinished) > 0 {
		t.Errorf("it gives %v and %v, and leaves %v and %v", change, err, entries, unfinished)
	}
}

func (h *history) compactTo(want string) {
	h.t.Helper()
	if h.exhaust(h.compactor); h.shown() != want {
		h.t.Fatalf("at %d the log is %q, want %q", h.now, h.shown(), want)
	}
}

func TestTombstoneOutlivesItsValuesByTheRetention(t *testing.T) {
	h := newHistory(t)
	h.upload("a", "1", "b", "1")
	h.upload("a", "")
	slow := h.compactor()
	h.now += 1000
	h.run(slow)
	h.compactTo("1:b=1 2:a=")
	h.now += 99
	h.compactTo("1:b=1 2:a=")
	h.now++
	h.compactTo("1:b=1")
	if _, next := h.read(h.manifest.Objects, 0); next != 3 || h.manifest.Cleaned != 3 {
		t.Errorf("a reader gets to %d, and the log is cleaned up to %d", next, h.manifest.Cleaned)
	}
}

func TestNewTombstonesDoNotKeepOldOnes(t *testing.T) {
	h := newHistory(t)
	for i := range 200 {
		h.now += 5
		h.upload(fmt.Sprint(i), "")
		h.exhaust(h.compactor)
	}
	if got, _ := h.read(h.manifest.Objects, 0); len(got) < 20 || len(got) > 26 || len(h.manifest.Objects) > 8 {
		t.Errorf("%d tombstones are left, in %d objects", len(got), len(h.manifest.Objects))
	}
}

func TestCompactionLeavesUnchangedObjectsAndJoinsSmallOnes(t *testing.T) {
	h := newHistory(t)
	large := h.upload("large", strings.Repeat("x", 100_000))
	for i := range 20 {
		h.upload(fmt.Sprint(i), "v")
	}
	h.exhaust(h.compactor)
	if got := h.manifest.Objects; len(got) != 2 || got[0].Key != large.Key || got[0].CleanedAt != h.now || h.manifest.Cleaned != 21 {
		t.Errorf("it leaves %+v", h.manifest)
	}
}

func TestCompactionTakesSeveralPassesIfTheKeysDoNotFit(t *testing.T) {
	h := newHistory(t)
	for _, key := range strings.Split("abcabcab", "") {
		h.produce(key, "v")
	}
	h.upload()
	h.keyBytes = 128
	if passes := h.exhaust(h.compactor); passes != 4 || h.shown() != "5:c=v 6:a=v 7:b=v" {
		t.Errorf("%d passes leave %s", passes, h.shown())
	}
}

func TestCompactionKeepsPinnedBatchesAndItsLimit(t *testing.T) {
	h := newHistory(t)
	for range 4 {
		h.upload("a", "v")
	}
	h.compaction.Limit, h.compaction.Pinned = 3, func() map[id.Offset]bool { return map[id.Offset]bool{0: true} }
	h.compactTo("2:a=v 3:a=v")
	if _, next := h.read([]Object{h.manifest.Objects[0].clip(0, 2)}, 0); next != 1 {
		t.Errorf("the batches that lost their records end at %d", next)
	}
}

func TestBatchThatDoesNotDecodeKeepsLaterTombstones(t *testing.T) {
	h := newHistory(t)
	h.produce("a", "1")
	b := h.batches[0]
	b[batch.CheckedFrom+1] |= byte(batch.Gzip)
	binary.BigEndian.PutUint32(b[batch.CheckedFrom-4:], crc32.Checksum(b[batch.CheckedFrom:], castagnoli))
	h.upload("a", "")
	for range 3 {
		h.exhaust(h.compactor)
		h.now += h.compaction.TombstoneMs
	}
	if got, _ := h.read([]Object{h.manifest.Objects[0].clip(1, 2)}, 0); len(got) != 1 {
		t.Errorf("after it come %v", got)
	}
}

func TestCompactionWaitsUntilItIsDue(t *testing.T) {
	h := newHistory(t)
	h.upload("a", "1", "b", "1", "c", "1")
	h.exhaust(h.compactor)
	h.upload("a", "2")
	h.now += 50
	for _, c := range []struct {
		ratio                  float64
		minAge, minLag, maxLag int64
		due, overdue           bool
	}{
		{0.1, 50, 50, 50, true, false}, {0.9, 0, 0, 50, false, false}, {0.1, 51, 0, 50, false, false},
		{0.1, 0, 51, 99, false, false}, {0.9, 51, 0, 49, true, true},
	} {
		h.compaction.MinDirtyRatio, h.compaction.MinLagMs, h.compaction.MaxLagMs = c.ratio, c.minLag, c.maxLag
		due := NewCompaction(h.options(), h.manifest, h.compaction, h.keyBytes, c.minAge) != nil
		if overdue := Overdue(h.manifest, h.compaction, h.now); due != c.due || overdue != c.overdue {
			t.Errorf("%+v: due %v, overdue %v", c, due, overdue)
		}
	}
}
