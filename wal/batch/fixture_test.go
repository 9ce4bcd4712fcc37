package batch

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const now = 1_700_000_000_000

// framing is one way in which clients compress records. None of them uses this package's encoders.
type framing struct {
	name     string
	codec    Codec
	compress func([]byte) []byte
}

var (
	plain      = framing{"plain", None, func(p []byte) []byte { return p }}
	gzipped    = framing{"gzip", Gzip, func(p []byte) []byte { return through(p, gzip.NewWriter) }}
	snappyBare = framing{"snappy-bare", Snappy, func(p []byte) []byte { return snappy.Encode(nil, p) }}
	snappyJava = framing{"snappy-java", Snappy, func(p []byte) []byte { return xerial.Encode(nil, p) }}
	lz4Java    = lz4Framing("lz4-java", func(int) []lz4.Option {
		return []lz4.Option{lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)}
	})
	lz4Summed = lz4Framing("lz4-summed", func(size int) []lz4.Option {
		return []lz4.Option{lz4.BlockChecksumOption(true), lz4.SizeOption(uint64(size))}
	})
	zstdSized = framing{"zstd-sized", Zstd, func(p []byte) []byte { return zstdEncoder.EncodeAll(p, nil) }}
	zstdJava  = framing{"zstd-java", Zstd, func(p []byte) []byte {
		var out bytes.Buffer
		zstdEncoder.Reset(&out)
		must(zstdEncoder.Write(p))
		must(0, errors.Join(zstdEncoder.Flush(), zstdEncoder.Close())) // flushed first, the frame has no content size
		return out.Bytes()
	}}

	framings    = []framing{plain, gzipped, snappyBare, snappyJava, lz4Java, lz4Summed, zstdSized, zstdJava}
	zstdEncoder = must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(2<<20), zstd.WithEncoderCRC(false)))
)

func lz4Framing(name string, options func(size int) []lz4.Option) framing {
	return framing{name, LZ4, func(p []byte) []byte {
		return through(p, func(out io.Writer) *lz4.Writer {
			w := lz4.NewWriter(out)
			return must(w, w.Apply(options(len(p))...))
		})
	}}
}

// altered is f with a change to its output.
func (f framing) altered(change func([]byte) []byte) framing {
	return framing{f.name, f.codec, func(p []byte) []byte { return change(f.compress(p)) }}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func through[W io.WriteCloser](p []byte, open func(io.Writer) W) []byte {
	var out bytes.Buffer
	w := open(&out)
	must(w.Write(p))
	must(0, w.Close())
	return out.Bytes()
}

// encode numbers records and lays them out with kmsg.
func encode(records ...kmsg.Record) []byte {
	var out []byte
	for i, r := range records {
		r.OffsetDelta += int32(i)
		body := r.AppendTo(nil)[1:]
		out = append(binary.AppendVarint(out, int64(len(body))), body...)
	}
	return out
}

// wrap makes a client's batch around encoded records.
func (f framing) wrap(count int, records []byte, edits ...func(*kmsg.RecordBatch)) Batch {
	header := kmsg.RecordBatch{
		Magic: 2, Attributes: int16(f.codec), LastOffsetDelta: int32(count - 1), FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, NumRecords: int32(count), Records: f.compress(records),
	}
	for _, edit := range edits {
		edit(&header)
	}
	b := Batch(header.AppendTo(nil))
	b.seal()
	return b
}

func (f framing) batch(records ...kmsg.Record) Batch { return f.wrap(len(records), encode(records...)) }

// events makes keyed records whose values look like JSON.
func events(count, size int) []kmsg.Record {
	random := rand.New(rand.NewPCG(1, 2))
	records := make([]kmsg.Record, count)
	for i := range records {
		var value []byte
		for len(value) < size {
			value = fmt.Appendf(value, `{"user":%d,"action":"view","page":"/items/%x","ok":true},`, random.IntN(1e6), random.IntN(4096))
		}
		records[i] = kmsg.Record{Key: fmt.Append(nil, i), Value: value[:size]}
	}
	return records
}

func defaults() *Rules {
	return &Rules{MaxBytes: 1<<20 + 12, AllowZstd: true, Codec: KeepCodec, Now: now, BeforeMaxMs: math.MaxInt64, AfterMaxMs: 3_600_000}
}

func readAll(b Batch) (records []Record, err error) {
	err = b.Records(func(r Record) bool {
		r.Key, r.Value = bytes.Clone(r.Key), bytes.Clone(r.Value)
		records = append(records, r)
		return true
	})
	return records, err
}

// refusalOf is Accept's refusal, or the zero Error if it accepts.
func refusalOf(t *testing.T, data []byte, rules *Rules) Error {
	t.Helper()
	before := bytes.Clone(data)
	_, err := Accept(data, rules)
	if err == nil {
		return Error{}
	}
	refusal, ok := errors.AsType[*Error](err)
	if !ok || !bytes.Equal(before, data) {
		t.Fatalf("Accept returned %v; want an *Error and untouched data", err)
	}
	return *refusal
}
