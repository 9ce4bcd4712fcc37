package batch

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"millrace/shard/id"
)

// Build makes an uncompressed batch with no producer from the keys and values of records, all at one timestamp.
func Build(timestamp int64, records []Record) Batch {
	const framing = 24 // the most that a record needs beside its key and value
	size := HeaderSize
	for _, r := range records {
		size += framing + len(r.Key) + len(r.Value)
	}
	b := make(Batch, HeaderSize, size)
	b.Stamp(0, id.NoTerm)
	b[atMagic] = magic
	b.putInt32(atLastDelta, int32(len(records)-1))
	b.putInt64(atBaseTimestamp, timestamp)
	b.putInt64(atMaxTimestamp, timestamp)
	b.putInt64(atProducer, int64(id.NoProducer))
	binary.BigEndian.PutUint16(b[atProducerEpoch:], math.MaxUint16)
	b.putInt32(atBaseSequence, -1)
	b.putInt32(atCount, int32(len(records)))

	var body []byte
	for i, r := range records {
		body = append(body[:0], 0, 0) // attributes, timestamp delta
		body = binary.AppendVarint(body, int64(i))
		body = appendField(appendField(body, r.Key), r.Value)
		body = append(body, 0) // header count
		b = appendField(b, body)
	}
	b.seal()
	return b
}

func appendField(dst, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}

// Filter calls keep once for each record, and returns b itself if all are kept. Otherwise it returns a new batch of
// the kept records, byte for byte, with b's offset range, producer, timestamps and codec. A batch left with no records
// is a bare header marked uncompressed, as in Kafka: not every client can decode an empty stream.
func (b Batch) Filter(keep func(Record) bool) (Batch, error) {
	var kept []bool
	err := b.Records(func(r Record) bool {
		kept = append(kept, keep(r))
		return true
	})
	if err != nil {
		return nil, err
	}
	if !slices.Contains(kept, false) {
		return b, nil
	}
	codec := b.Codec()
	if !slices.Contains(kept, true) {
		codec = None
	}
	return b.rewrite(codec, 0, math.MaxInt32, func(i int) bool { return kept[i] })
}

var errOutgrown = errors.New("the rewritten batch is too large")

// rewrite streams the chosen records of b, by index, into a new batch of at most maxBytes.
func (b Batch) rewrite(codec Codec, level, maxBytes int, chosen func(int) bool) (Batch, error) {
	out := bytes.NewBuffer(make([]byte, 0, len(b)))
	out.Write(b[:HeaderSize])
	enc, err := openEncoder(codec, level, out)
	if err != nil {
		return nil, err
	}
	defer enc.release()
	count, err := b.copyRecords(enc.input, chosen, func() bool { return out.Len() > maxBytes })
	if err != nil {
		return nil, err
	}
	if err := enc.finish(); err != nil {
		return nil, fmt.Errorf("compressing with %v: %w", codec, err)
	}
	if out.Len() > maxBytes {
		return nil, errOutgrown
	}
	rewritten := Batch(out.Bytes())
	rewritten[atFlags] = rewritten[atFlags]&^codecMask | byte(codec)
	rewritten.putInt32(atCount, count)
	rewritten.seal()
	return rewritten, nil
}

// copyRecords writes the chosen records to w until it is full, and counts them.
func (b Batch) copyRecords(w *bufio.Writer, chosen func(int) bool, full func() bool) (count int32, err error) {
	var c cursor
	c.open(b, 0)
	defer c.close()
	for i := 0; !full() && c.next(); i++ {
		if !chosen(i) {
			continue
		}
		if _, err := w.Write(c.buf[c.start:c.end]); err != nil {
			return 0, err
		}
		count++
	}
	return count, c.err
}
