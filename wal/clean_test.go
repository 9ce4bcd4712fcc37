package wal

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"
	"testing"
	"time"

	"millrace/shard/id"
	"millrace/wal/batch"
)

// put appends a batch as a segment of its own.
func (r *rig) put(b batch.Batch) {
	b.Stamp(r.log.Next(), 1)
	r.log.Append(b, Roll{Bytes: 1, Ms: math.MaxInt64})
}

func keyed(key string, value []byte) batch.Batch {
	return batch.Build(0, []batch.Record{{Key: []byte(key), Value: value}})
}

// compactAt runs a compaction, if one is due, at a number of minutes. Tombstones last 200 of them.
func (r *rig) compactAt(minute int) (succeeded bool) {
	r.store.now = time.Unix(int64(1+minute)*60, 0)
	r.settle()
	r.log.Compact(Compaction{Limit: r.log.Next(), MaxLagMs: math.MaxInt64, TombstoneMs: 200 * 60_000, SegmentBytes: 1 << 20,
		Pinned: func() map[id.Offset]bool { return nil }}, func(err error) { succeeded = err == nil })
	r.settle()
	return succeeded
}

// keys returns the keys of the records that decode, in order.
func (r *rig) keys() (keys []string) {
	batches, err := r.readAll(0)
	r.must(err)
	for _, b := range batches {
		_ = b.Records(func(record batch.Record) bool {
			keys = append(keys, string(record.Key))
			return true
		})
	}
	return keys
}

func TestTombstonesExpireInALogThatIsCompactedOften(t *testing.T) {
	r := newRig(t)
	defer r.stop()
	r.put(keyed("first", nil))
	for minute := range 210 {
		r.put(keyed("later", nil))
		r.compactAt(minute)
		if has := slices.Contains(r.keys(), "first"); has != (minute < 200) {
			t.Fatalf("at minute %d the first tombstone is there: %v", minute, has)
		}
	}
}

func TestTombstoneOutlivesABatchThatCannotBeFiltered(t *testing.T) {
	r := newRig(t)
	defer r.stop()
	// The batch claims a second record that it does not have.
	broken := keyed("k", []byte("v"))
	binary.BigEndian.PutUint32(broken[batch.HeaderSize-4:], 2)
	binary.BigEndian.PutUint32(broken[batch.CheckedFrom-4:], crc32.Checksum(broken[batch.CheckedFrom:], castagnoli))
	r.put(broken)
	r.put(keyed("k", nil))
	r.put(keyed("end", []byte("v")))
	if !r.compactAt(0) || !r.compactAt(300) {
		t.Fatal("a compaction that was due did not succeed")
	}
	if keys := r.keys(); !slices.Equal(keys, []string{"k", "k", "end"}) {
		t.Fatalf("the log holds %q, so the deleted key is back", keys)
	}
}

func TestCompactionLeavesTheJournalItsSpace(t *testing.T) {
	r := newRig(t)
	defer r.stop()
	for range 3 {
		r.put(keyed("k", []byte("v")))
	}
	r.settle()
	free, total, err := r.fs.Space(testDir)
	r.must(err)
	r.fs.Resize(total - free + r.log.journal.reserve()/4)
	if r.compactAt(0) || len(r.keys()) != 3 {
		t.Fatal("a compaction wrote into the reserve")
	}
	r.fs.Resize(total)
	if !r.compactAt(1) || len(r.keys()) != 2 {
		t.Fatalf("with space again the log holds %q", r.keys())
	}
}

func TestRollingFasterThanTheDiskHoldsAppendsBack(t *testing.T) {
	r := newRig(t)
	defer r.stop()
	for range maxUnfinished + 1 {
		r.put(keyed("k", nil))
	}
	if !r.log.Congested() {
		t.Fatal("sealed segments pile up without limit")
	}
	if r.settle(); r.log.Congested() {
		t.Fatal("the log stays congested once they are written")
	}
}

func TestAppendsToAFullDiskUseOnlyPartOfTheReserve(t *testing.T) {
	r := newRig(t)
	defer r.stop()
	free, total, err := r.fs.Space(testDir)
	r.must(err)
	resize := func(capacity int64) {
		r.fs.Resize(capacity)
		r.store.Tick()
		r.settle()
	}
	resize(total - free + r.log.journal.reserve())
	if r.append(1000); !r.log.Full() || r.log.Overdrawn() {
		t.Fatalf("after a small append: full %v, overdrawn %v", r.log.Full(), r.log.Overdrawn())
	}
	if r.append(minWindow / 2); !r.log.Overdrawn() {
		t.Fatal("appends may use up the reserve")
	}
	if resize(total); r.log.Full() || r.log.Overdrawn() {
		t.Fatal("the log does not recover with its space")
	}
}
