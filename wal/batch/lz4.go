package batch

import (
	"encoding/binary"
	"errors"
	"io"
	"math/bits"

	"github.com/pierrec/lz4/v4"
)

const (
	lz4Magic    = 0x184d2204
	lz4Stored   = 1 << 31 // in a block's length: not compressed
	lz4MaxRatio = 255

	lz4Required    = 0x60 // version 1, independent blocks
	lz4BlockSums   = 0x10
	lz4ContentSize = 0x08
	lz4ContentSum  = 0x04
)

var (
	errLZ4Header = errors.New("the lz4 header is not that of a frame of independent blocks")
	errLZ4Block  = errors.New("an lz4 block's length or checksum is wrong")
)

// lz4Frame reads the one frame of independent blocks that Kafka's Java consumer can. The library's reader takes more
// than that, and decodes up to 4 MiB before it can be stopped.
type lz4Frame struct {
	src      []byte
	flags    byte
	maxBlock int
}

func (f *lz4Frame) open(src []byte) error {
	if len(src) < 7 || binary.LittleEndian.Uint32(src) != lz4Magic {
		return errLZ4Header
	}
	flags, sizeCode, atSum := src[4], src[5], 6
	if flags&lz4ContentSize != 0 {
		atSum += 8
	}
	if flags&^(lz4BlockSums|lz4ContentSize|lz4ContentSum) != lz4Required || sizeCode&^0x30 != 0x40 ||
		len(src) <= atSum || src[atSum] != byte(xxh32(src[4:atSum])>>8) {
		return errLZ4Header
	}
	*f = lz4Frame{src[atSum+1:], flags, 1 << (8 + 2*(sizeCode>>4))}
	return nil
}

func (f *lz4Frame) word() (uint32, bool) {
	if len(f.src) < 4 {
		return 0, false
	}
	w := binary.LittleEndian.Uint32(f.src)
	f.src = f.src[4:]
	return w, true
}

func (f *lz4Frame) step(dst []byte, allowance int) ([]byte, error) {
	length, ok := f.word()
	size := int(length &^ lz4Stored)
	if !ok || size > min(f.maxBlock, len(f.src)) {
		return dst, errLZ4Block
	}
	if size == 0 {
		// Like Kafka, we want the content checksum to be there and leave checking to the batch's CRC.
		if f.flags&lz4ContentSum != 0 && len(f.src) < 4 {
			return dst, errLZ4Block
		}
		return dst, io.EOF
	}
	block := f.src[:size]
	f.src = f.src[size:]
	if f.flags&lz4BlockSums != 0 {
		if sum, ok := f.word(); !ok || sum != xxh32(block) {
			return dst, errLZ4Block
		}
	}
	if length&lz4Stored != 0 {
		return append(dst, block...), nil
	}
	longest := min(f.maxBlock, lz4MaxRatio*size)
	dst, free := room(dst, min(longest, allowance))
	n, err := lz4.UncompressBlock(block, free)
	if err != nil && allowance < longest {
		err = errTooLarge // or corrupt: the library does not tell them apart
	}
	return dst[:len(dst)+n], err
}

// xxh32 is the checksum of lz4 frames, with seed 0. The library does not export its own.
func xxh32(p []byte) uint32 {
	var p1, p2, p3, p4, p5 uint32 = 2654435761, 2246822519, 3266489917, 668265263, 374761393
	h, size := p5, uint32(len(p))
	if len(p) >= 16 {
		lanes := [4]uint32{p1 + p2, p2, 0, -p1}
		for ; len(p) >= 16; p = p[16:] {
			for i, lane := range lanes {
				lanes[i] = bits.RotateLeft32(lane+binary.LittleEndian.Uint32(p[4*i:])*p2, 13) * p1
			}
		}
		h = bits.RotateLeft32(lanes[0], 1) + bits.RotateLeft32(lanes[1], 7) +
			bits.RotateLeft32(lanes[2], 12) + bits.RotateLeft32(lanes[3], 18)
	}
	for h += size; len(p) >= 4; p = p[4:] {
		h = bits.RotateLeft32(h+binary.LittleEndian.Uint32(p)*p3, 17) * p4
	}
	for _, c := range p {
		h = bits.RotateLeft32(h+uint32(c)*p5, 11) * p1
	}
	h = (h ^ h>>15) * p2
	h = (h ^ h>>13) * p3
	return h ^ h>>16
}
