// Package batch owns Kafka's version 2 record batch, the unit that producers send, segments store and consumers
// fetch, and the codecs that compress one.
//
//	 0 base offset       int64     23 last offset delta  int32     51 producer epoch  int16
//	 8 length of rest    int32     27 base timestamp     int64     53 base sequence   int32
//	12 leader epoch      int32     35 max timestamp      int64     57 record count    int32
//	16 magic, always 2   int8      43 producer id        int64     61 records, perhaps compressed
//	17 CRC-32C from 21   uint32
//	21 attributes        int16: codec (bits 0 to 2), log append time (3), transactional (4), control (5)
//
// Everything here may be called from any goroutine, and keeps no reference to its arguments. Compressed records are
// decoded as a stream, up to MaxDecodedBytes in a batch and MaxDecodedRecordBytes in a record.
package batch

import (
	"encoding/binary"
	"hash/crc32"
	"iter"
	"math"

	"millrace/shard/id"
)

// HeaderSize is the number of bytes before a batch's first record.
const HeaderSize = 61

// CheckedFrom is the first byte of a batch that its CRC covers.
const CheckedFrom = atAttributes

const (
	atLength        = 8
	atLeaderEpoch   = 12
	atMagic         = 16
	atCRC           = 17
	atAttributes    = 21
	atLastDelta     = 23
	atBaseTimestamp = 27
	atMaxTimestamp  = 35
	atProducer      = 43
	atProducerEpoch = 51
	atBaseSequence  = 53
	atCount         = 57

	// atFlags is the low byte of the attributes, which holds every bit in use.
	atFlags           = atAttributes + 1
	codecMask         = 0x07
	flagLogAppendTime = 0x08
	flagTransactional = 0x10
	flagControl       = 0x20

	prefixSize  = atLeaderEpoch // the bytes that the length field does not count
	magic       = 2
	noTimestamp = -1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Batch is a view of one batch. Intact, Records and Filter need all of it; the other methods only its header.
type Batch []byte

func (b Batch) int32At(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64At(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

func (b Batch) putInt32(at int, v int32) { binary.BigEndian.PutUint32(b[at:], uint32(v)) }
func (b Batch) putInt64(at int, v int64) { binary.BigEndian.PutUint64(b[at:], uint64(v)) }

// BaseOffset is the first offset of the batch's range.
func (b Batch) BaseOffset() id.Offset { return id.Offset(b.int64At(0)) }

// LastOffset is the last offset of the batch's range, whether or not compaction left a record there.
func (b Batch) LastOffset() id.Offset { return b.BaseOffset() + id.Offset(b.int32At(atLastDelta)) }

// NextOffset is the first offset after the batch.
func (b Batch) NextOffset() id.Offset { return b.LastOffset() + 1 }

// Size is the length of the whole batch, according to its header.
func (b Batch) Size() int { return prefixSize + int(b.int32At(atLength)) }

// LeaderEpoch is the term in which the batch was appended.
func (b Batch) LeaderEpoch() id.Term { return id.Term(b.int32At(atLeaderEpoch)) }

// CRC is the checksum that the header gives for the bytes from CheckedFrom on.
func (b Batch) CRC() uint32 { return uint32(b.int32At(atCRC)) }

// HasMagic reports whether the header is of the one version in use.
func (b Batch) HasMagic() bool { return b[atMagic] == magic }

// MaxTimestamp is the latest timestamp of the records as they were appended, or -1 if none has one.
func (b Batch) MaxTimestamp() int64 { return b.int64At(atMaxTimestamp) }

// Producer is the idempotent producer that sent the batch, or id.NoProducer.
func (b Batch) Producer() id.Producer { return id.Producer(b.int64At(atProducer)) }

// ProducerEpoch is the epoch of the batch's producer.
func (b Batch) ProducerEpoch() int16 { return int16(binary.BigEndian.Uint16(b[atProducerEpoch:])) }

// BaseSequence is the producer's number for the first record, or -1.
func (b Batch) BaseSequence() int32 { return b.int32At(atBaseSequence) }

// LastSequence is the producer's number for the last record, or -1. Sequences wrap from 2³¹-1 to 0.
func (b Batch) LastSequence() int32 {
	base := b.BaseSequence()
	if base == -1 {
		return -1
	}
	return (base + b.int32At(atLastDelta)) & math.MaxInt32
}

// Count is the number of records.
func (b Batch) Count() int32 { return b.int32At(atCount) }

// Codec tells how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b[atFlags] & codecMask) }

// IsControl reports whether the batch holds a transaction marker.
func (b Batch) IsControl() bool { return b[atFlags]&flagControl != 0 }

// IsTransactional reports whether the batch is part of a transaction.
func (b Batch) IsTransactional() bool { return b[atFlags]&flagTransactional != 0 }

// IsLogAppendTime reports whether MaxTimestamp is the broker's time, and stands for every record's own.
func (b Batch) IsLogAppendTime() bool { return b[atFlags]&flagLogAppendTime != 0 }

// Stamp gives the batch its place in a log. The CRC covers neither field.
func (b Batch) Stamp(base id.Offset, epoch id.Term) {
	b.putInt64(0, int64(base))
	b.putInt32(atLeaderEpoch, int32(epoch))
}

// Intact reports whether b is exactly one batch, with the right magic and CRC.
func (b Batch) Intact() bool {
	return b.whole() && b[atMagic] == magic && b.int32At(atCRC) == b.checksum()
}

func (b Batch) whole() bool { return len(b) >= HeaderSize && b.Size() == len(b) }

func (b Batch) checksum() int32 { return int32(crc32.Checksum(b[atAttributes:], castagnoli)) }

// seal makes the length and the CRC agree with the rest.
func (b Batch) seal() {
	b.putInt32(atLength, int32(len(b)-prefixSize))
	b.putInt32(atCRC, b.checksum())
}

// Split yields the whole batches at the start of data, and stops at one that is cut short or whose length or magic
// makes no sense. It checks no CRC.
func Split(data []byte) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		for rest := Batch(data); len(rest) >= HeaderSize; {
			size := rest.Size()
			if size < HeaderSize || size > len(rest) || rest[atMagic] != magic || !yield(rest[:size:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}
