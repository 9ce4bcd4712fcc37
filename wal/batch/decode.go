package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// The limits on what a compressed batch may decode to. Clients send about 1 MiB unless told otherwise.
const (
	MaxDecodedBytes       = 256 << 20
	MaxDecodedRecordBytes = 64 << 20
)

const (
	streamStep      = 128 << 10 // one zstd block; small enough to be walked while in the CPU's cache
	maxPooledWindow = 16 << 20

	// zstd levels up to 19 look back 8 MiB at most. The rest go up to the reference decoder's limit.
	zstdUsualHistory = 8 << 20
	zstdMaxHistory   = 128 << 20
)

// ErrOverBudget means that Accept would have to decompress or recompress more than Rules.Budget allows.
var ErrOverBudget = errors.New("the batch needs more compression work than the budget allows")

var errTooLarge = fmt.Errorf("the batch decodes to more than %d MiB, or one record or block to more than %d MiB",
	MaxDecodedBytes>>20, MaxDecodedRecordBytes>>20)

// decoder decompresses one batch into a sliding window.
type decoder struct {
	window    []byte
	format    format
	allowance int   // bytes that may still be decoded
	exceeded  error // what going past the allowance means

	lz4    lz4Frame
	snappy snappyBlocks
	stream stream
	input  bytes.Reader
	gzip   *gzip.Reader
	zstd   *zstd.Decoder
}

// format is one codec's place in its input.
type format interface {
	// step appends the next piece, which may be empty, to dst, or returns io.EOF. It returns errTooLarge if it sees
	// beforehand that the piece is longer than allowance.
	step(dst []byte, allowance int) ([]byte, error)
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

func openDecoder(codec Codec, src []byte, budget int) (*decoder, error) {
	d := decoders.Get().(*decoder)
	d.window = d.window[:0]
	d.allowance, d.exceeded = MaxDecodedBytes, errTooLarge
	if budget > 0 && budget < MaxDecodedBytes {
		d.allowance, d.exceeded = budget, ErrOverBudget
	}
	if err := d.start(codec, src); err != nil {
		d.release()
		return nil, err
	}
	return d, nil
}

func (d *decoder) start(codec Codec, src []byte) error {
	if len(src) > d.allowance {
		return d.exceeded
	}
	d.input.Reset(src)
	switch codec {
	case Gzip:
		if d.gzip == nil {
			d.gzip = new(gzip.Reader)
		}
		d.format, d.stream.Reader = &d.stream, d.gzip
		return d.gzip.Reset(&d.input)
	case Snappy:
		d.format = &d.snappy
		return d.snappy.open(src)
	case LZ4:
		d.format = &d.lz4
		return d.lz4.open(src)
	case Zstd:
		return d.startZstd(src)
	default:
		return fmt.Errorf("%v is unknown", codec)
	}
}

func (d *decoder) startZstd(src []byte) error {
	var header zstd.Header
	if err := header.Decode(src); err != nil {
		return err
	}
	if header.FrameContentSize > uint64(d.allowance) {
		return d.exceeded
	}
	// The library allocates all the history that a frame declares: too much to do on an event loop or to keep in
	// the pool when it is unusually long.
	reader, history := d.zstd, uint64(zstdUsualHistory)
	if header.WindowSize > history || header.SingleSegment && header.FrameContentSize > history {
		if errors.Is(d.exceeded, ErrOverBudget) {
			return ErrOverBudget
		}
		reader, history = nil, zstdMaxHistory
	}
	if reader == nil {
		var err error
		if reader, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(history)); err != nil {
			return err
		}
		if history == zstdUsualHistory {
			d.zstd = reader
		}
	}
	d.format, d.stream.Reader = &d.stream, reader
	return reader.Reset(&d.input)
}

// more drops the first used bytes of the window, and returns it with at least one more byte, or io.EOF. The caller
// expects the window to reach want bytes.
func (d *decoder) more(used, want int) ([]byte, error) {
	if used > 0 {
		d.window = d.window[:copy(d.window, d.window[used:])]
	}
	before := len(d.window)
	if want-before > d.allowance {
		return nil, d.exceeded
	}
	for len(d.window) == before {
		window, err := d.format.step(d.window, d.allowance)
		if errors.Is(err, errTooLarge) || len(window)-before > d.allowance {
			return nil, d.exceeded
		}
		if err != nil {
			return nil, err
		}
		d.window = window
	}
	d.allowance -= len(d.window) - before
	return d.window, nil
}

func (d *decoder) release() {
	d.input.Reset(nil)
	d.lz4, d.snappy, d.stream = lz4Frame{}, snappyBlocks{}, stream{}
	if cap(d.window) > maxPooledWindow {
		d.window = nil
	}
	decoders.Put(d)
}

// room returns dst, moved if need be, and the n bytes after its end. It at least doubles what it moves.
func room(dst []byte, n int) (moved, free []byte) {
	if cap(dst)-len(dst) < n {
		dst = slices.Grow(dst, max(n, len(dst)))
	}
	return dst, dst[len(dst) : len(dst)+n : len(dst)+n]
}

// stream is the format of the codecs whose libraries decode into an io.Reader.
type stream struct{ io.Reader }

func (s *stream) step(dst []byte, allowance int) ([]byte, error) {
	dst, free := room(dst, min(streamStep, allowance+1))
	n, err := s.Read(free)
	if n > 0 && errors.Is(err, io.EOF) {
		err = nil // the next read repeats it
	}
	return dst[:len(dst)+n], err
}
