package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"reflect"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Batches are built and read with franz-go, not with the broker's own code, which is under test.

// Positions in an encoded batch, and the bits of its attributes.
const (
	lengthAt   = 8
	lengthEnd  = 12
	magicAt    = 16
	crcAt      = 17
	crcEnd     = 21
	headerSize = 61

	codecBits        = 0x07
	appendTimeBit    = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type codec struct {
	name string
	kgo.CompressionCodec
}

var (
	gzip   = codec{"gzip", kgo.GzipCompression()}
	zstd   = codec{"zstd", kgo.ZstdCompression()}
	codecs = []codec{gzip, {"snappy", kgo.SnappyCompression()}, {"lz4", kgo.Lz4Compression()}, zstd}
)

// draft is a batch that a scenario may still change, or spoil.
type draft struct {
	kmsg.RecordBatch
	records []kmsg.Record
	codec   codec
}

// timestamp is a record time shortly before the run: within retention, yet never taken for the broker's clock.
func (s *session) timestamp(millis int64) int64 {
	return s.plan.began.Add(-time.Hour).UnixMilli() + millis
}

// batch encodes n keyed records, 10 ms apart, after the edits.
func (s *session) batch(n int32, edits ...func(*draft)) []byte {
	d := draft{RecordBatch: kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, LastOffsetDelta: n - 1, NumRecords: n,
		FirstTimestamp: s.timestamp(0), MaxTimestamp: s.timestamp(int64(n-1) * 10),
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}}
	for i := range n {
		d.records = append(d.records, kmsg.Record{
			OffsetDelta: i, TimestampDelta64: int64(i) * 10, Key: fmt.Appendf(nil, "key %d", i), Value: bytes.Repeat([]byte("value "), 8),
			Headers: []kmsg.Header{{Key: "header", Value: []byte("h")}},
		})
	}
	for _, edit := range edits {
		edit(&d)
	}
	if d.Records == nil {
		d.Records = encodeRecords(d.records)
	}
	if d.codec.name != "" {
		compressor, err := kgo.DefaultCompressor(d.codec.CompressionCodec)
		if err != nil {
			s.abort("%s: %v", d.codec.name, err)
		}
		packed, used := compressor.Compress(new(bytes.Buffer), d.Records)
		d.Records, d.Attributes = packed, d.Attributes|int16(used)
	}
	s.payloads[string(d.Records)] = true
	d.Length = int32(headerSize - lengthEnd + len(d.Records))
	raw := d.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[crcAt:], crc32.Checksum(raw[crcEnd:], castagnoli))
	return raw
}

func encodeRecords(records []kmsg.Record) []byte {
	var raw []byte
	for _, r := range records {
		r.Length = int32(len(r.AppendTo(nil)) - 1) // without the one byte of a zero length
		raw = r.AppendTo(raw)
	}
	return raw
}

func compressed(c codec) func(*draft) { return func(d *draft) { d.codec = c } }

func later(millis int64) func(*draft) {
	return func(d *draft) { d.FirstTimestamp, d.MaxTimestamp = d.FirstTimestamp+millis, d.MaxTimestamp+millis }
}

func sequenced(producer int64, epoch int16, sequence int32) func(*draft) {
	return func(d *draft) { d.ProducerID, d.ProducerEpoch, d.FirstSequence = producer, epoch, sequence }
}

func padded(size int) func(*draft) { return func(d *draft) { d.records[0].Value = make([]byte, size) } }

// batches normalizes the whole batches of a fetch. Kafka may end with part of one, which clients drop.
func (z *normalizer) batches(raw []byte) *node {
	list := &node{}
	for {
		var b kmsg.RecordBatch
		if b.ReadFrom(raw) != nil {
			return list
		}
		size := lengthEnd + int(b.Length)
		intact := uint32(b.CRC) == crc32.Checksum(raw[crcEnd:size], castagnoli)
		asSent := z.payloads[string(b.Records)]
		plain, err := kgo.DefaultDecompressor().Decompress(b.Records, kgo.CompressionCodecType(b.Attributes&codecBits))
		// The length and the checksum depend on the compressor and on the broker's clock.
		b.Records, b.Length, b.CRC = plain, 0, 0
		n := z.fields(reflect.ValueOf(b))
		n.add("(intact)", &node{value: strconv.FormatBool(intact && err == nil)})
		n.add("(records as sent)", &node{value: strconv.FormatBool(asSent)})
		list.add(fmt.Sprintf("[offset %d]", b.FirstOffset), n)
		raw = raw[size:]
	}
}
