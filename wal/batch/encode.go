package batch

import (
	"bufio"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// compressor is what the codecs' writers have in common.
type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

// encoder compresses what is written to input.
type encoder struct {
	input      *bufio.Writer
	compressor compressor
	level      int
	pool       *sync.Pool
}

var encoders [Zstd + 1]sync.Pool

// openEncoder starts a stream into out. Level 0 is the codec's default.
func openEncoder(codec Codec, level int, out io.Writer) (*encoder, error) {
	e, _ := encoders[codec].Get().(*encoder)
	if e == nil || e.level != level {
		c, err := newCompressor(codec, level)
		if err != nil {
			return nil, err
		}
		e = &encoder{bufio.NewWriterSize(c, snappyChunk), c, level, &encoders[codec]}
	}
	e.compressor.Reset(out)
	e.input.Reset(e.compressor)
	return e, nil
}

func (e *encoder) finish() error {
	if err := e.input.Flush(); err != nil {
		return err
	}
	return e.compressor.Close()
}

func (e *encoder) release() {
	e.compressor.Reset(io.Discard)
	e.pool.Put(e)
}

func newCompressor(codec Codec, level int) (compressor, error) {
	switch codec {
	case Gzip:
		if level == 0 {
			level = gzip.DefaultCompression
		}
		return gzip.NewWriterLevel(nil, level)
	case Snappy:
		return new(snappyWriter), nil
	case LZ4:
		w := lz4.NewWriter(nil)
		return w, w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(lz4Level(level)))
	case Zstd:
		speed := zstd.SpeedDefault
		if level != 0 {
			speed = zstd.EncoderLevelFromZstd(level)
		}
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(speed), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false))
	default:
		return new(plainWriter), nil
	}
}

// lz4Level maps Kafka's 1 to 17 onto the library's nine. As in Kafka, the default of 9 means the fast compressor.
func lz4Level(level int) lz4.CompressionLevel {
	if level <= 0 || level == 9 {
		return lz4.Fast
	}
	return lz4.Level1 << (min(level, 17) / 2)
}

type plainWriter struct{ io.Writer }

func (p *plainWriter) Reset(w io.Writer) { p.Writer = w }
func (p *plainWriter) Close() error      { return nil }
