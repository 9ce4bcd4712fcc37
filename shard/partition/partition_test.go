package partition

import (
	"bytes"
	"maps"
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/wal/batch"
)

// pair is the header of a batch of two records from producer 7.
func pair(epoch int16, sequence int32, base id.Offset) batch.Batch {
	b := kmsg.RecordBatch{FirstOffset: int64(base), LastOffsetDelta: 1, MaxTimestamp: 100 + int64(base),
		ProducerID: 7, ProducerEpoch: epoch, FirstSequence: sequence, NumRecords: 2}
	return b.AppendTo(nil)
}

func TestJudge(t *testing.T) {
	type batches = []batch.Batch
	var six batches
	for i := range 6 {
		six = append(six, pair(1, int32(2*i), id.Offset(2*i)))
	}
	accepted, outOfOrder := Verdict{}, Verdict{Refusal: kerr.OutOfOrderSequenceNumber}
	for _, c := range []struct {
		name             string
		stored, deferred batches
		next             id.Offset
		batch            batch.Batch
		want             Verdict
	}{
		{"no producer", six, nil, 12, batch.Build(0, make([]batch.Record, 1)), accepted},
		{"first in an empty log", nil, nil, 0, pair(0, 0, 0), accepted},
		{"second in an empty log", nil, nil, 0, pair(0, 2, 0), outOfOrder},
		{"unknown producer in a used log", nil, nil, 9, pair(0, 40, 0), accepted},
		{"next in sequence", six, nil, 12, pair(1, 12, 0), accepted},
		{"gap", six, nil, 12, pair(1, 14, 0), outOfOrder},
		{"retry of the fifth last", six, nil, 12, pair(1, 2, 0), Verdict{Duplicate: true, Base: 2, Timestamp: 102}},
		{"retry of the sixth last", six, nil, 12, pair(1, 0, 0), outOfOrder},
		{"overlap", six, nil, 12, pair(1, 9, 0), outOfOrder},
		{"older epoch", six, nil, 12, pair(0, 12, 0), Verdict{Refusal: kerr.InvalidProducerEpoch}},
		{"newer epoch from zero", six, nil, 12, pair(2, 0, 0), accepted},
		{"newer epoch going on", six, nil, 12, pair(2, 12, 0), outOfOrder},
		{"sequence wraps", batches{pair(0, math.MaxInt32-1, 0)}, nil, 2, pair(0, 0, 0), accepted},
		{"behind a deferred batch", nil, batches{pair(0, 4, 0)}, 9, pair(0, 6, 0), outOfOrder},
		{"the second of two deferred", nil, batches{pair(0, 4, 0), pair(0, 6, 0)}, 9, pair(0, 6, 0), outOfOrder},
		{"the first of two deferred", nil, batches{pair(0, 4, 0), pair(0, 6, 0)}, 9, pair(0, 4, 0), accepted},
		{"deferred in another epoch", nil, batches{pair(0, 4, 0)}, 9, pair(1, 6, 0), accepted},
	} {
		s := New(nil)
		for _, b := range c.stored {
			s.Batch(b)
		}
		for _, b := range c.deferred {
			s.Defer(b)
		}
		if got := s.Judge(c.batch, c.next); got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
	}
}

// withEpochs has epoch 2 from offset 0, 5 from 10 and 6 from 20, and a start of 4. Epoch 3 wrote nothing.
func withEpochs(t *testing.T) *State {
	s := New(nil)
	control := func(at id.Offset, entry []byte) {
		if s.Outline.Batch(at); s.Control(entry) != nil {
			t.Fatalf("the entry %x is refused", entry)
		}
	}
	for _, e := range []epoch{{2, 0}, {3, 10}, {5, 10}, {6, 20}} {
		control(e.first, (&raftlite.Entry{Position: raftlite.Position{Term: e.term}}).Encode())
	}
	control(20, LogStart(6, 4))
	control(20, LogStart(6, 15))
	s.Commit(25)
	return s
}

func TestTruncationRollsProducersBack(t *testing.T) {
	s := withEpochs(t)
	var snapshots [][]byte
	var ends []raftlite.Position
	for i := range 9 {
		snapshots, ends = append(snapshots, s.Snapshot(nil)), append(ends, s.Outline.Last())
		s.Batch(pair(int16(i/7), int32(2*(i%7)), id.Offset(20+2*i)))
	}
	for i, end := range ends {
		// A restart between the appends and the truncation changes nothing.
		restarted, err := Restore(s.Snapshot(nil))
		if err != nil {
			t.Fatal(err)
		}
		if restarted.Truncate(end); !bytes.Equal(restarted.Snapshot(nil), snapshots[i]) {
			t.Errorf("after a truncation to %d batches the state is %+v", i, restarted)
		}
	}
	if s.Commit(s.Outline.Last().Index); len(s.undo) != 0 {
		t.Errorf("%d committed batches can still be undone", len(s.undo))
	}
}

func TestEndOfEpoch(t *testing.T) {
	s := withEpochs(t)
	for _, c := range []struct {
		asked, epoch id.Term
		end          id.Offset
	}{{id.NoTerm, id.NoTerm, id.NoOffset}, {1, 1, 4}, {2, 2, 10}, {3, 2, 10}, {5, 5, 20}, {6, 6, 25}, {7, id.NoTerm, id.NoOffset}} {
		if epoch, end := s.EndOfEpoch(c.asked, 25); epoch != c.epoch || end != c.end {
			t.Errorf("epoch %d: got %d ending at %d, want %d at %d", c.asked, epoch, end, c.epoch, c.end)
		}
	}
}

func TestSnapshotKeepsEverything(t *testing.T) {
	s := withEpochs(t)
	s.Batch(pair(1, 0, 20))
	s.Batch(pair(1, 2, 22))
	s.ExpireProducers(1000, 50)
	snapshot := s.Snapshot(nil)
	got, err := Restore(snapshot)
	if err != nil || !bytes.Equal(got.Snapshot(nil), snapshot) {
		t.Fatalf("restored %+v from %+v: %v", got, s, err)
	}
	if v := got.Judge(pair(1, 0, 0), 24); v != (Verdict{Duplicate: true, Base: 20, Timestamp: 120}) || !maps.Equal(got.LastBatches(), map[id.Offset]bool{23: true}) {
		t.Errorf("a retry gets %+v, and the last batches end at %v", v, got.LastBatches())
	}
	if got.Start() != 4 || got.EpochAt(9) != 2 {
		t.Errorf("the start and epochs are %+v", got)
	}
	if got.Commit(26); got.Start() != 15 || got.EpochAt(15) != 5 {
		t.Errorf("the starts and epochs are %+v", got)
	}
	if got.ExpireProducers(1051, 50); len(got.LastBatches()) != 0 {
		t.Error("the producer's idle time began again")
	}
	for n := range snapshot {
		if _, err := Restore(snapshot[:n]); err == nil {
			t.Errorf("the first %d of %d bytes pass for a snapshot", n, len(snapshot))
		}
	}
}
