package batch

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

func TestHeaderAloneAnswersForTheBatch(t *testing.T) {
	whole := gzipped.wrap(3, encode(events(3, 10)...), func(b *kmsg.RecordBatch) {
		b.Attributes |= flagTransactional
		b.ProducerID, b.ProducerEpoch, b.FirstSequence = 77, 4, math.MaxInt32-1
	})
	whole.Stamp(100, 9)
	b := whole[:HeaderSize:HeaderSize]
	got := fmt.Sprint(b.BaseOffset(), b.LastOffset(), b.NextOffset(), b.LeaderEpoch(), b.Producer(), b.ProducerEpoch(),
		b.BaseSequence(), b.LastSequence(), b.Count(), b.Codec(), b.IsTransactional(), b.IsControl())
	if want := "100 102 103 9 77 4 2147483646 0 3 gzip true false"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if b.Size() != len(whole) || b.Intact() || !whole.Intact() {
		t.Errorf("size %d of %d; header intact %v, whole intact %v", b.Size(), len(whole), b.Intact(), whole.Intact())
	}
}

func TestSplitStopsAtWhatIsNoBatch(t *testing.T) {
	one := plain.batch(events(1, 100)...)
	for _, tail := range [][]byte{nil, one[:5], one[:100], make([]byte, 200), bytes.Repeat([]byte{0xff}, 200)} {
		if got := slices.Collect(Split(slices.Concat(one, one, tail))); !reflect.DeepEqual(got, []Batch{one, one}) {
			t.Errorf("before %x: got %d batches, want 2", tail, len(got))
		}
	}
}

func TestParseCodecKnowsKafkasNames(t *testing.T) {
	for name, want := range map[string]Codec{"producer": -1, "uncompressed": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4} {
		if got, ok := ParseCodec(name); !ok || got != want {
			t.Errorf("%s: got %d, %v", name, got, ok)
		}
	}
	if _, ok := ParseCodec("none"); ok {
		t.Error("none is a producer's word, not a topic's")
	}
}

func TestBuildMakesWhatAClientWould(t *testing.T) {
	got := Build(now, []Record{{Key: []byte("k")}, {Key: []byte{}, Value: []byte("v")}})
	want := plain.batch(kmsg.Record{Key: []byte("k")}, kmsg.Record{Key: []byte{}, Value: []byte("v")})
	if want.Stamp(0, id.NoTerm); !bytes.Equal(got, want) {
		t.Errorf("got  %x\nwant %x", got, want)
	}
}

func TestFilterKeepingAllReturnsTheBatchItself(t *testing.T) {
	b := zstdJava.batch(events(3, 10)...)
	if got := must(b.Filter(func(Record) bool { return true })); &got[0] != &b[0] {
		t.Error("got a copy")
	}
}

func TestRecordsStopsWhenAsked(t *testing.T) {
	visits := 0
	if err := gzipped.batch(events(3, 10)...).Records(func(Record) bool { visits++; return false }); err != nil || visits != 1 {
		t.Errorf("%d visits, error %v", visits, err)
	}
}

func randomRecords(random *rand.Rand) []kmsg.Record {
	field := func() []byte {
		if random.IntN(5) == 0 {
			return nil
		}
		p := make([]byte, random.IntN(1<<random.IntN(18)))
		for i := range random.IntN(len(p) + 1) {
			p[i] = byte(random.Uint32())
		}
		return p
	}
	records := make([]kmsg.Record, 1+random.IntN(1<<random.IntN(6)))
	for i := range records {
		records[i] = kmsg.Record{TimestampDelta64: -random.Int64N(1 << 40), Key: field(), Value: field()}
		for range random.IntN(3) {
			records[i].Headers = append(records[i].Headers, kmsg.Header{Key: fmt.Sprint(i), Value: field()})
		}
	}
	return records
}

// checkHolds reads b with this package and with franz-go, and compares both with the records sent at offsets.
func checkHolds(t *testing.T, b Batch, sent []kmsg.Record, offsets []id.Offset) {
	t.Helper()
	ours := must(readAll(b))
	theirs, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{},
		&kmsg.FetchResponseTopicPartition{RecordBatches: b}, kgo.DefaultDecompressor(), nil)
	if theirs.Err != nil || len(ours) != len(offsets) || len(theirs.Records) != len(offsets) || next != int64(len(sent)) {
		t.Fatalf("read %d and %d of %d records, up to %d of %d: %v", len(ours), len(theirs.Records), len(offsets), next, len(sent), theirs.Err)
	}
	for i, offset := range offsets {
		s, r := sent[offset], theirs.Records[i]
		want := Record{offset, now + s.TimestampDelta64, s.Key, s.Value}
		sameHeaders := slices.EqualFunc(s.Headers, r.Headers, func(a kmsg.Header, b kgo.RecordHeader) bool {
			return a.Key == b.Key && bytes.Equal(a.Value, b.Value)
		})
		if !reflect.DeepEqual(ours[i], want) || !sameHeaders ||
			!reflect.DeepEqual(Record{id.Offset(r.Offset), r.Timestamp.UnixMilli(), r.Key, r.Value}, want) {
			t.Fatalf("record %d changed", offset)
		}
	}
}

func TestRecordsSurviveAcceptRecodingAndFiltering(t *testing.T) {
	for seed := range 144 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			f, sent, rules := framings[seed%8], randomRecords(random), defaults()
			rules.MaxBytes, rules.Codec, rules.Level = math.MaxInt32, Codec(seed/8%6-1), seed/48*2
			var all, kept []id.Offset
			latest := int64(0)
			for i, r := range sent {
				all, latest = append(all, id.Offset(i)), max(latest, now+r.TimestampDelta64)
			}
			b := must(Accept(f.batch(sent...), rules))
			if b.MaxTimestamp() != latest || b.Codec() != rules.Codec && (rules.Codec != KeepCodec || b.Codec() != f.codec) {
				t.Fatalf("max timestamp %d, want %d; %s became %v under %v", b.MaxTimestamp(), latest, f.name, b.Codec(), rules.Codec)
			}
			checkHolds(t, b, sent, all)

			filtered := must(b.Filter(func(r Record) bool {
				if random.IntN(2) == 0 {
					return false
				}
				kept = append(kept, r.Offset)
				return true
			}))
			checkHolds(t, filtered, sent, kept)
			if !bytes.Equal(filtered[atLastDelta:atCount], b[atLastDelta:atCount]) || len(kept) > 0 && filtered.Codec() != b.Codec() {
				t.Fatalf("header %x became %x", b[:HeaderSize], filtered[:HeaderSize])
			}
		})
	}
}

func BenchmarkAccept(b *testing.B) {
	for _, f := range framings {
		for _, shape := range [][2]int{{1, 1000}, {16, 1000}, {512, 1000}, {1024, 100}} {
			b.Run(fmt.Sprintf("%s/%dx%d", f.name, shape[0], shape[1]), func(b *testing.B) {
				data, rules := f.batch(events(shape[0], shape[1])...), defaults()
				b.SetBytes(int64(shape[0] * shape[1]))
				b.ReportAllocs()
				for b.Loop() {
					must(Accept(data, rules))
				}
			})
		}
	}
}
