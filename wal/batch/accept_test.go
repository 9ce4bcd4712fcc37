package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type verdict struct {
	name string
	data []byte
	code int16
}

func set(at int, value byte) func([]byte) []byte {
	return func(p []byte) []byte { p[at] = value; return p }
}

func headerVerdicts() []verdict {
	two := encode(events(2, 50)...)
	good := func() []byte { return plain.wrap(2, two) }
	with := func(edit func(*kmsg.RecordBatch)) []byte { return plain.wrap(2, two, edit) }
	return []verdict{
		{"good", good(), 0},
		{"nothing", []byte{}, 87},
		{"cut short", good()[:100], 87},
		{"two batches", append(good(), good()...), 87},
		{"a batch and a half", append(good(), good()[:70]...), 0},
		{"zeros after the batch", append(good(), make([]byte, 30)...), 2},
		{"length below any format's", set(11, 5)(good()), 2},
		{"length below a header's", set(11, 30)(good())[:42], 2},
		{"old magic", set(atMagic, 1)(good()), 87},
		{"future magic", set(atMagic, 3)(good()), 2},
		{"wrong CRC", set(80, 0)(good()), 2},
		{"too large", plain.batch(events(1, 1<<20)...), 10},
		{"base offset", with(func(b *kmsg.RecordBatch) { b.FirstOffset = 5 }), 87},
		{"unknown codec", with(func(b *kmsg.RecordBatch) { b.Attributes = 5 }), -1},
		{"control", with(func(b *kmsg.RecordBatch) { b.Attributes = flagControl }), 87},
		{"log append time, which is cleared", with(func(b *kmsg.RecordBatch) { b.Attributes = flagLogAppendTime }), 0},
		{"range wider than count", with(func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 5 }), 87},
		{"no records", plain.wrap(0, nil), 87},
		{"negative sequence", with(func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch = 7, 0 }), 87},
		{"no timestamps", with(func(b *kmsg.RecordBatch) { b.FirstTimestamp, b.MaxTimestamp = -1, -1 }), 0},
	}
}

func recordVerdicts(f framing) []verdict {
	two := encode(events(2, 50)...)
	record := func(body ...byte) []byte { return f.wrap(1, appendField(nil, body)) }
	return []verdict{
		{"nulls and a header", record(0, 0, 0, 1, 1, 2, 2, 'h', 1), 0},
		{"fewer than counted", f.wrap(3, two), 87},
		{"more than counted", f.wrap(1, two), 87},
		{"last record cut", f.wrap(2, two[:len(two)-9]), 87},
		{"negative length", f.wrap(1, []byte{1, 0, 0, 0, 1, 1, 0}), 87},
		{"key overruns", record(0, 0, 0, 40, 1, 0), 87},
		{"value overruns", record(0, 0, 0, 1, 40, 0), 87},
		{"spare byte", record(0, 0, 0, 1, 1, 0, 0), 87},
		{"negative header count", record(0, 0, 0, 1, 1, 1), 87},
		{"missing header", record(0, 0, 0, 1, 1, 4, 0, 0), 87},
		{"null header key", record(0, 0, 0, 1, 1, 2, 1, 1), 87},
		{"endless varint", record(0, 0, 0x80, 0x80, 0x80, 0x80, 0x80, 0, 1, 1, 0), 87},
		{"wrong offset delta", f.batch(kmsg.Record{}, kmsg.Record{OffsetDelta: 3}), 87},
		{"far future", f.batch(kmsg.Record{TimestampDelta64: 1 << 40}), 32},
	}
}

func codecVerdicts() []verdict {
	records := events(20, 500)
	verdicts := []verdict{
		{"lz4 header checksum", lz4Java.altered(set(6, 0)).batch(records...), -1},
		{"lz4 block checksum", lz4Summed.altered(func(p []byte) []byte { p[len(p)-9]++; return p }).batch(records...), -1},
		{"lz4 dependent blocks", lz4Java.altered(set(4, 0x40)).altered(set(6, 0xc0)).batch(records...), -1},
		{"s2 as snappy", framing{"", Snappy, func(p []byte) []byte { return s2.EncodeBetter(nil, p) }}.batch(events(1, 200_000)...), -1},
	}
	for _, f := range framings[1:] {
		verdicts = append(verdicts,
			verdict{f.name + " good", f.batch(records...), 0},
			verdict{f.name + " cut", f.altered(func(p []byte) []byte { return p[:len(p)/2] }).batch(records...), -1},
			verdict{f.name + " not compressed", framing{"", f.codec, plain.compress}.batch(records...), -1})
	}
	return verdicts
}

func allVerdicts() []verdict {
	verdicts := append(headerVerdicts(), codecVerdicts()...)
	for _, f := range []framing{plain, lz4Java} {
		for _, v := range recordVerdicts(f) {
			verdicts = append(verdicts, verdict{f.name + " " + v.name, v.data, v.code})
		}
	}
	return verdicts
}

func TestEachFaultGetsItsErrorCode(t *testing.T) {
	for _, v := range allVerdicts() {
		if got := refusalOf(t, v.data, defaults()); got.Code != v.code {
			t.Errorf("%s: code %d (%v), want %d", v.name, got.Code, &got, v.code)
		}
	}
}

func TestZstdNeedsANewEnoughRequest(t *testing.T) {
	rules := defaults()
	rules.AllowZstd = false
	if got := refusalOf(t, zstdJava.batch(events(1, 10)...), rules); got.Code != 76 {
		t.Errorf("code %d, want 76", got.Code)
	}
}

func TestRefusalNamesABoundedNumberOfKeylessRecords(t *testing.T) {
	rules := defaults()
	rules.RequireKey, rules.SkipDecode = true, true
	records := make([]kmsg.Record, 1000)
	records[0].Key = []byte{}
	got := refusalOf(t, gzipped.batch(records...), rules)
	if got.Code != 87 || got.Message == "" || len(got.Records) != maxRecordErrors || got.Records[0].Index != 1 {
		t.Errorf("got %+v", got)
	}
	records[900] = kmsg.Record{Key: []byte("k"), TimestampDelta64: 1 << 40}
	if got := refusalOf(t, gzipped.batch(records...), rules); got.Code != 32 {
		t.Errorf("with a bad timestamp too: code %d, want 32", got.Code)
	}
}

func TestTimestampBoundsAreInclusive(t *testing.T) {
	rules := defaults()
	rules.BeforeMaxMs, rules.AfterMaxMs = 10, 20
	for delta, code := range map[int64]int16{-11: 32, -10: 0, 20: 0, 21: 32, math.MinInt64: 32} {
		if got := refusalOf(t, plain.batch(kmsg.Record{TimestampDelta64: delta}), rules); got.Code != code {
			t.Errorf("%d ms from now: code %d, want %d", delta, got.Code, code)
		}
	}
}

func TestMissingMaxTimestampIsFoundEvenWhenDecodingIsSkipped(t *testing.T) {
	rules := defaults()
	rules.SkipDecode = true
	for _, f := range framings {
		data := f.wrap(2, encode(kmsg.Record{TimestampDelta64: 9}, kmsg.Record{}), func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 })
		if _, err := Accept(data, rules); err != nil || data.MaxTimestamp() != now+9 || !data.Intact() {
			t.Errorf("%s: max timestamp %d, intact %v, error %v", f.name, data.MaxTimestamp(), data.Intact(), err)
		}
	}
}

func TestSkipDecodeTrustsOnlyCompressedRecords(t *testing.T) {
	rules := defaults()
	rules.SkipDecode = true
	if got := refusalOf(t, plain.wrap(1, []byte("junk")), rules); got.Code != 87 {
		t.Errorf("uncompressed: code %d, want 87", got.Code)
	}
	b := must(Accept(zstdJava.wrap(1, []byte("junk")), rules))
	if _, err := b.Filter(func(Record) bool { return false }); err == nil {
		t.Error("Filter read junk without an error")
	}
}

func TestLogAppendTimeReplacesEveryTimestamp(t *testing.T) {
	rules := defaults()
	rules.LogAppendTime, rules.Now = true, now+5
	b := must(Accept(lz4Java.batch(kmsg.Record{TimestampDelta64: 1 << 40}), rules))
	if got := must(readAll(b))[0].Timestamp; got != now+5 || !b.IsLogAppendTime() || !b.Intact() {
		t.Errorf("timestamp %d, flag %v, intact %v", got, b.IsLogAppendTime(), b.Intact())
	}
}

func TestBudgetStopsDecodingAndLeavesDataAlone(t *testing.T) {
	records := encode(events(300, 1000)...)
	for _, f := range framings[1:] {
		data := f.wrap(300, records, func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 })
		rules := defaults()
		for _, rules.Budget = range []int{1, len(records) / 2, len(records) - 1} {
			if _, err := Accept(data, rules); !errors.Is(err, ErrOverBudget) || data.MaxTimestamp() != -1 {
				t.Errorf("%s, budget %d: %v, max timestamp %d", f.name, rules.Budget, err, data.MaxTimestamp())
			}
		}
		rules.Budget = len(records)
		if _, err := Accept(data, rules); err != nil {
			t.Errorf("%s, exact budget: %v", f.name, err)
		}
	}
}

func TestBudgetCoversUncompressedBatchesOnlyToCompressThem(t *testing.T) {
	data, rules := plain.batch(events(10, 100)...), defaults()
	rules.Budget = 100
	must(Accept(data, rules))
	rules.Codec = LZ4
	if _, err := Accept(data, rules); !errors.Is(err, ErrOverBudget) {
		t.Errorf("got %v, want ErrOverBudget", err)
	}
}

func TestLongZstdHistoryIsLeftToAWorker(t *testing.T) {
	const atWindow, window32MiB = 5, (25 - 10) << 3
	data, rules := zstdJava.altered(set(atWindow, window32MiB)).batch(events(2, 100)...), defaults()
	must(Accept(data, rules))
	rules.Budget = 1 << 20
	if _, err := Accept(data, rules); !errors.Is(err, ErrOverBudget) {
		t.Errorf("got %v, want ErrOverBudget", err)
	}
}

func TestRecodedBatchMustStillFit(t *testing.T) {
	rules := defaults()
	rules.Codec = None
	if got := refusalOf(t, zstdJava.batch(kmsg.Record{Value: make([]byte, 2<<20)}), rules); got.Code != 10 {
		t.Errorf("code %d, want 10", got.Code)
	}
}

func TestBombsAreRefusedInLittleMemory(t *testing.T) {
	var frames []byte
	const count = MaxDecodedBytes>>20 + 1
	zeros := zstdSized.compress(make([]byte, 1<<20+1)) // a value and a header count
	for i := range count {
		head := binary.AppendVarint(binary.AppendVarint([]byte{0, 0}, int64(i)), -1)
		head = binary.AppendVarint(head, 1<<20)
		frames = slices.Concat(frames, zstdSized.compress(append(binary.AppendVarint(nil, int64(len(head)+1<<20+1)), head...)), zeros)
	}
	for _, v := range []verdict{
		{"many records", framing{"", Zstd, plain.compress}.wrap(count, frames), 10},
		{"a huge record", gzipped.wrap(1, binary.AppendVarint(nil, 1<<30)), 10},
		{"a false record length", gzipped.wrap(1, binary.AppendVarint(nil, 60<<20)), 87},
		{"a false snappy length", framing{"", Snappy, plain.compress}.wrap(1, binary.AppendUvarint(nil, 60<<20)), -1},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := refusalOf(t, v.data, defaults())
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; got.Code != v.code || used > 32<<20 {
			t.Errorf("%s: code %d after allocating %d bytes, want %d", v.name, got.Code, used, v.code)
		}
	}
}

func TestUncompressedBatchIsAcceptedWithoutAllocating(t *testing.T) {
	data, rules := plain.batch(events(100, 100)...), defaults()
	if n := testing.AllocsPerRun(10, func() { must(Accept(data, rules)) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// A base timestamp near 0 turns skimming off, so the same records can be judged with it and without.
func TestSkimmingChangesNoVerdict(t *testing.T) {
	random, rules := rand.New(rand.NewPCG(3, 4)), defaults()
	rules.AfterMaxMs = math.MaxInt64
	records := append(events(3, 70), kmsg.Record{Value: []byte("keyless, with a header"), Headers: []kmsg.Header{{Key: "h"}}})
	records = append(records, kmsg.Record{Key: []byte("a tombstone's key"), TimestampDelta64: 200}, events(1, 20)[0])
	for round := range 50_000 {
		encoded := encode(records...)
		for range 1 + random.IntN(2) {
			encoded[random.IntN(len(encoded))] = []byte{0, 1, 2, 3, 0x80, 0x81, byte(random.Uint32())}[random.IntN(7)]
		}
		rules.RequireKey = round%4 == 0
		const low = shortRange
		fast, slow := plain.wrap(len(records), encoded), plain.wrap(len(records), encoded, func(b *kmsg.RecordBatch) { b.FirstTimestamp = low })
		got, want := refusalOf(t, fast, rules), refusalOf(t, slow, rules)
		if !reflect.DeepEqual(got, want) || got.Code == 0 && fast.MaxTimestamp()-now != slow.MaxTimestamp()-low {
			t.Fatalf("records %x: skimmed %+v at %d, walked %+v at %d", encoded, got, fast.MaxTimestamp()-now, want, slow.MaxTimestamp()-low)
		}
	}
}

func FuzzAcceptedBatchesCanBeRead(f *testing.F) {
	for _, framing := range framings {
		f.Add([]byte(framing.batch(append(events(2, 80), kmsg.Record{Headers: []kmsg.Header{{Key: "h"}}})...)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b := Batch(bytes.Clone(data))
		_, _ = Accept(b, defaults()) // as it came, it only must not panic
		if len(b) < HeaderSize {
			return
		}
		b.seal() // or nothing would get past the CRC
		records, readErr := readAll(b)
		if _, err := Accept(b, defaults()); err != nil {
			return
		}
		if readErr != nil || len(records) != int(b.Count()) || !b.Intact() {
			t.Fatalf("accepted, yet read %d of %d records: %v", len(records), b.Count(), readErr)
		}
		rest := must(b.Filter(func(r Record) bool { return r.Offset > 0 }))
		if got := len(must(readAll(rest))); got != len(records)-1 {
			t.Fatalf("%d records left of %d", got, len(records))
		}
	})
}

func TestOnlyCompressedRecordsAreHeldToTheDecodedLimit(t *testing.T) {
	const framing = 7 // what a record with a value of 64 to 8,191 bytes needs besides
	for _, skipDecode := range []bool{false, true} {
		rules := defaults()
		rules.MaxRecordBytes, rules.SkipDecode = 1000, skipDecode
		for _, v := range []verdict{
			{"at the limit", gzipped.batch(kmsg.Record{Value: make([]byte, 1000-framing)}), 0},
			{"over it", gzipped.batch(kmsg.Record{Value: make([]byte, 1001-framing)}), 87},
			{"many short ones", gzipped.batch(events(100, 50)...), 0},
			{"uncompressed", plain.batch(kmsg.Record{Value: make([]byte, 2000)}), 0},
		} {
			if got := refusalOf(t, v.data, rules); got.Code != v.code {
				t.Errorf("%s, SkipDecode %v: code %d, want %d", v.name, skipDecode, got.Code, v.code)
			}
		}
	}
}
