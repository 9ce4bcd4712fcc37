package batch

import (
	"encoding/binary"
	"errors"
	"io"
	"math"

	"millrace/shard/id"
)

// Record is one record without its headers. A nil Key or Value is null, which is not the same as empty.
type Record struct {
	Offset     id.Offset
	Timestamp  int64
	Key, Value []byte
}

var (
	errNotWhole  = errors.New("the batch's length field disagrees with its size")
	errMalformed = errors.New("a record's fields disagree with its length")
	errCount     = errors.New("the batch's record count disagrees with its records")
)

// Records calls visit with each record in turn until it returns false. Key and Value are valid only during the call.
// An error means that the rest of the batch does not decode.
func (b Batch) Records(visit func(Record) bool) error {
	var c cursor
	c.open(b, 0)
	defer c.close()
	for c.next() {
		if !visit(c.record(b)) {
			break
		}
	}
	return c.err
}

// cursor steps through a batch's records and checks the structure of each. It describes the current record by
// positions in buf, so that a step stores no pointer.
type cursor struct {
	buf     []byte   // an uncompressed batch's records, or the decoder's window
	decoder *decoder // nil for an uncompressed batch
	left    int32    // records still to come
	err     error

	start, end     int
	timestampDelta int64
	offsetDelta    int
	key, value     span
}

// span locates a field by its end. A negative size means null.
type span struct{ end, size int }

func (s span) in(buf []byte) []byte {
	if s.size < 0 {
		return nil
	}
	return buf[s.end-s.size : s.end : s.end]
}

// open starts before b's first record. A positive budget limits the bytes to decompress.
func (c *cursor) open(b Batch, budget int) {
	switch {
	case !b.whole():
		c.err = errNotWhole
	case b.Count() < 0:
		c.err = errCount
	case b.Codec() == None:
		c.buf, c.left = b[HeaderSize:], b.Count()
	case b.Count() > 0:
		if c.decoder, c.err = openDecoder(b.Codec(), b[HeaderSize:], budget); c.err == nil {
			c.left = b.Count()
		}
	}
}

func (c *cursor) close() {
	if c.decoder != nil {
		c.decoder.release()
	}
}

func (c *cursor) record(b Batch) Record {
	timestamp := b.int64At(atBaseTimestamp) + c.timestampDelta
	if b.IsLogAppendTime() {
		timestamp = b.MaxTimestamp()
	}
	return Record{b.BaseOffset() + id.Offset(c.offsetDelta), timestamp, c.key.in(c.buf), c.value.in(c.buf)}
}

// size is the current record's length field.
func (c *cursor) size() int {
	size, _ := varint(c.buf, c.start)
	return size
}

// next moves to the next record. After false, err tells a clean end from a broken batch.
func (c *cursor) next() bool {
	if c.left == 0 {
		c.finish()
		return false
	}
	size, at := varint(c.buf, c.end)
	for uint(at)+uint(uint32(size)) > uint(len(c.buf)) {
		if !c.refill(size, at) {
			return false
		}
		size, at = varint(c.buf, c.end)
	}
	end := at + int(uint32(size))
	buf := c.buf[:end]
	c.start, c.end = c.end, end
	c.left--

	c.timestampDelta, at = varlong(buf, at+1) // past the attributes, which have no meaning yet
	c.offsetDelta, at = varint(buf, at)
	size, at = varint(buf, at)
	at += max(size, 0)
	c.key = span{at, size}
	size, at = varint(buf, at)
	at += max(size, 0)
	c.value = span{at, size}
	if at == end-1 && buf[at] == 0 || skipHeaders(buf, at) == end {
		return true
	}
	c.err = errMalformed
	return false
}

// skipHeaders returns the position after the headers that start at at.
func skipHeaders(buf []byte, at int) int {
	count, at := varint(buf, at)
	for ; count > 0 && at < len(buf); count-- {
		var size int
		if size, at = varint(buf, at); size < 0 {
			return nowhere
		}
		size, at = varint(buf, at+size)
		at += max(size, 0)
	}
	if count != 0 {
		return nowhere
	}
	return at
}

// refill decodes more of the next record, whose length field gave size and ended at at.
func (c *cursor) refill(size, at int) bool {
	switch {
	case size < 0 || at == nowhere && len(c.buf)-c.end >= binary.MaxVarintLen32:
		c.err = errMalformed
	case c.decoder == nil:
		c.err = errCount
	case size > MaxDecodedRecordBytes:
		c.err = errTooLarge
	default:
		c.buf, c.err = c.decoder.more(c.end, size)
		c.end = 0
		if errors.Is(c.err, io.EOF) {
			c.err = errCount
		}
	}
	return c.err == nil
}

// finish checks that nothing follows the last record.
func (c *cursor) finish() {
	switch {
	case c.err != nil:
	case c.end < len(c.buf):
		c.err = errCount
	case c.decoder != nil:
		if _, err := c.decoder.more(c.end, 0); err == nil {
			c.err = errCount
		} else if !errors.Is(err, io.EOF) {
			c.err = err
		}
	}
}

// nowhere is the position after a failed read. It is past the end of any buffer, so later reads fail too and a
// record needs one check, at its end.
const nowhere = math.MaxInt / 2

// varint reads the zigzag 32-bit number at buf[at:], and returns it with the position after it.
func varint(buf []byte, at int) (int, int) {
	var v uint32
	for shift := 0; shift < 32 && uint(at) < uint(len(buf)); shift += 7 {
		c := buf[at]
		at++
		v |= uint32(c&0x7f) << shift
		if c < 0x80 {
			return int(int32(v>>1 ^ -(v & 1))), at
		}
	}
	return 0, nowhere
}

// varlong is varint for 64 bits.
func varlong(buf []byte, at int) (int64, int) {
	var bits uint64
	for shift := 0; shift < 64 && uint(at) < uint(len(buf)); shift, at = shift+7, at+1 {
		bits |= uint64(buf[at]&0x7f) << shift
		if buf[at] < 0x80 {
			return int64(bits>>1 ^ -(bits & 1)), at + 1
		}
	}
	return 0, nowhere
}
