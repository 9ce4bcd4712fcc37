package wal

import (
	"errors"
	"path/filepath"
	"slices"
	"sync/atomic"

	"millrace/shard/mem"
	"millrace/wal/batch"
	"millrace/wal/disk"
)

const cleanerChunk = 1 << 20

var errCancelled = errors.New("the compaction was cancelled")

// cleaner is one compaction. It runs on a worker, reads only finished segments, and writes files of new names.
type cleaner struct {
	Sieve
	fs           disk.FS
	folder       string
	cancelled    atomic.Bool
	inputs       []stored
	segmentBytes int64
	generation   int32
	leaveFree    int64 // it gives up rather than leave the journals less space than this

	outputs []outline
}

func (c *cleaner) run() error {
	if err := c.mapKeys(); err != nil {
		return err
	}
	c.inputs = slices.DeleteFunc(c.inputs, func(in stored) bool { return in.base >= c.End })
	var err error
	for rest := c.inputs; len(rest) > 0 && err == nil; {
		rest, err = c.rewrite(rest)
	}
	if err == nil {
		err = c.fs.SyncDir(c.folder)
	}
	if err != nil {
		for _, out := range c.outputs {
			err = errors.Join(err, c.fs.Remove(filepath.Join(c.folder, out.name())))
		}
	}
	return err
}

// mapKeys finds the latest offset of each key that is not yet cleaned.
func (c *cleaner) mapKeys() error {
	for i := range c.inputs {
		if c.inputs[i].base >= c.End || i+1 < len(c.inputs) && c.inputs[i+1].base <= c.DirtyFrom {
			continue
		}
		if err := c.read(&c.inputs[i], func(b batch.Batch) error {
			c.Learn(b)
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// rewrite filters as many of the inputs as are sure to fit into one new segment, and returns the others.
func (c *cleaner) rewrite(inputs []stored) (rest []stored, err error) {
	c.outputs = append(c.outputs, outline{base: inputs[0].base, generation: c.generation, maxTimestamp: -1})
	out := &c.outputs[len(c.outputs)-1]
	err = disk.With(c.fs, filepath.Join(c.folder, out.name()), true, func(f disk.File) error {
		w := pageWriter{file: f, buffer: mem.Aligned(cleanerChunk)[:0], mayWrite: c.checkSpace}
		for ; len(inputs) > 0 && (out.size == 0 || out.size+inputs[0].size <= c.segmentBytes); inputs = inputs[1:] {
			if err := c.read(&inputs[0], func(b batch.Batch) error {
				if b = c.Filter(b); b == nil {
					return nil
				}
				out.account(b, inputs[0].lastAge)
				return w.write(b)
			}); err != nil {
				return err
			}
		}
		return errors.Join(w.flush(), f.Truncate(out.size), f.Sync())
	})
	return inputs, err
}

func (c *cleaner) checkSpace(bytes int64) error {
	free, _, err := c.fs.Space(c.folder)
	if err == nil && free-bytes < c.leaveFree {
		return errors.New("the disk has no room for a copy of the records that stay")
	}
	return err
}

// read visits a segment's batches, each checked so that damage is not given a fresh CRC.
func (c *cleaner) read(in *stored, visit func(batch.Batch) error) error {
	_, err := in.walk(in.markFor(in.base), in.size, func(b batch.Batch) error {
		if c.cancelled.Load() {
			return errCancelled
		}
		return visit(b)
	})
	return err
}

// pageWriter writes a stream of bytes in aligned pieces.
type pageWriter struct {
	file     disk.File
	buffer   []byte
	at       int64
	mayWrite func(bytes int64) error
}

func (w *pageWriter) write(p []byte) error {
	for len(p) > 0 {
		n := min(len(p), cap(w.buffer)-len(w.buffer))
		if w.buffer, p = append(w.buffer, p[:n]...), p[n:]; len(w.buffer) == cap(w.buffer) {
			if err := w.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *pageWriter) flush() error {
	if len(w.buffer) == 0 {
		return nil
	}
	pages := w.buffer[:mem.RoundUp(len(w.buffer))]
	if err := w.mayWrite(int64(len(pages))); err != nil {
		return err
	}
	clear(pages[len(w.buffer):])
	err := w.file.WriteAt([][]byte{pages}, w.at, false)
	w.buffer, w.at = w.buffer[:0], w.at+int64(len(pages))
	return err
}
