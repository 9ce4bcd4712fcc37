package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/klauspost/compress/snappy"
)

// Java frames snappy as this header (magic, version, oldest compatible version) and then blocks, each after its
// length. librdkafka and others send one bare block.
const (
	snappyHeader    = "\x82SNAPPY\x00" + "\x00\x00\x00\x01" + "\x00\x00\x00\x01"
	snappyMagicSize = 8
	snappyChunk     = 32 << 10
	snappyMaxRatio  = 22 // a copy of 64 bytes takes 3
)

var errSnappyFraming = errors.New("a snappy header or block length is wrong")

type snappyBlocks struct {
	src    []byte
	framed bool
}

func (s *snappyBlocks) open(src []byte) error {
	s.src, s.framed = src, bytes.HasPrefix(src, []byte(snappyHeader[:snappyMagicSize]))
	if s.framed {
		if len(src) < len(snappyHeader) {
			return errSnappyFraming
		}
		s.src = src[len(snappyHeader):]
	}
	return nil
}

func (s *snappyBlocks) step(dst []byte, allowance int) ([]byte, error) {
	if len(s.src) == 0 {
		return dst, io.EOF
	}
	size := len(s.src)
	if s.framed {
		if size < 4 {
			return dst, errSnappyFraming
		}
		size, s.src = int(binary.BigEndian.Uint32(s.src)), s.src[4:]
		if size > len(s.src) {
			return dst, errSnappyFraming
		}
	}
	block := s.src[:size]
	s.src = s.src[size:]
	n, err := snappy.DecodedLen(block)
	if err != nil || n > snappyMaxRatio*size {
		return dst, errSnappyFraming
	}
	if n > min(allowance, MaxDecodedRecordBytes) {
		return dst, errTooLarge
	}
	dst, free := room(dst, n)
	// The lenient decoder takes S2's extensions too, which no consumer could read.
	_, err = snappy.DecodeStrict(free, block)
	return dst[:len(dst)+n], err
}

// snappyWriter writes Java's framing, which every client reads.
type snappyWriter struct {
	out     io.Writer
	started bool
	scratch []byte
}

func (w *snappyWriter) Reset(out io.Writer) { w.out, w.started = out, false }
func (w *snappyWriter) Close() error        { return nil }

func (w *snappyWriter) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, snappyChunk) {
		frame := w.scratch[:0]
		if !w.started {
			frame, w.started = append(frame, snappyHeader...), true
		}
		frame, free := room(frame, 4+snappy.MaxEncodedLen(len(chunk)))
		size := len(snappy.Encode(free[4:], chunk))
		binary.BigEndian.PutUint32(free, uint32(size))
		w.scratch = frame[:len(frame)+4+size]
		if _, err := w.out.Write(w.scratch); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
