package batch

import "encoding/binary"

// shortRange bounds the numbers that fit a varint of two bytes.
const shortRange = 1 << 13

// skim is the fast form of next, for a caller that wants no more than a verdict. It passes over the run of ordinary
// records that starts with record i: those that are well formed, numbered in order, keyed if they must be, and
// whose numbers are all short. It returns the index of the first other record, which next must judge, and the run's
// greatest timestamp delta.
func (c *cursor) skim(i int, requireKey bool) (next int, maxDelta int64) {
	const headSize = 16 // more than the fields before the key can take
	rest, stop := c.buf[c.end:], i+int(c.left)
	maxDelta = -shortRange
	for ; i < stop && len(rest) >= headSize; i++ {
		// The masks change nothing, but spare the bounds checks.
		head := (*[headSize]byte)(rest)
		size, at := short(binary.LittleEndian.Uint16(head[:]), 0)
		end := at + size>>1
		delta, at := short(binary.LittleEndian.Uint16(head[at&7+1:]), at+1)
		offset, at := short(binary.LittleEndian.Uint16(head[at&7:]), at)
		key, at := short(binary.LittleEndian.Uint16(head[at&7:]), at)
		if key != 1 { // -1, for null
			at += key >> 1
			size |= key
		} else if requireKey {
			break
		}
		if size&1 != 0 || offset != uint(i)<<1 || end > uint(len(rest)) || at+2 > end {
			break
		}
		record := rest[:end]
		value, at := short(binary.LittleEndian.Uint16(record[at:]), at)
		at += value >> 1
		if value&1 != 0 && value != 1 || at >= end {
			break
		}
		if (at+1 != end || record[at] != 0) && skipHeaders(record, int(at)) != len(record) {
			break
		}
		maxDelta = max(maxDelta, int64(delta>>1)^-int64(delta&1))
		rest = rest[end:]
	}
	c.end, c.left = len(c.buf)-len(rest), int32(stop-i)
	return i, maxDelta
}

// short reads a varint of one or two bytes, which lies at at, and leaves it in zigzag form. It returns the position
// after it, or one past any record if the varint is longer.
func short(pair uint16, at uint) (zigzag, after uint) {
	switch {
	case pair&0x80 == 0:
		return uint(pair & 0x7f), at + 1
	case pair&0x8000 == 0:
		return uint(pair&0x7f | pair>>8<<7), at + 2
	}
	return 0, nowhere
}
