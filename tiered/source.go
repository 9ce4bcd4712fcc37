package tiered

import (
	"fmt"
	"slices"

	"millrace/tiered/objstore"
	"millrace/wal/batch"
)

// stepBytes is how much a job reads in a step: whole chunks.
const stepBytes = 4 << 20

// source reads the batches that an object serves, past the cache, and checks every chunk.
type source struct {
	store    objstore.Store
	object   Object
	index    *Index
	from, to int64  // batch boundaries around what it serves
	at       int64  // the next chunk's position
	buffer   []byte // between steps, the start of a batch
}

// step visits the batches of the next few chunks, and returns how much it read. A batch is valid during its visit.
func (s *source) step(visit func(batch.Batch)) (bytes int64, done bool, err error) {
	var data []byte
	if s.index == nil {
		if data, err = s.open(); err != nil {
			return 0, false, err
		}
	}
	size, carried := min(stepBytes, roundUp(s.to)-s.at, s.object.Data-s.at), len(s.buffer)
	if data != nil {
		s.buffer = data[s.at : s.at+size]
	} else if s.buffer = slices.Grow(s.buffer, int(size))[:carried+int(size)]; size > 0 {
		if err := s.store.ReadAt(s.object.Key, s.buffer[carried:], s.at); err != nil {
			return 0, false, err
		}
	}
	position := s.at - int64(carried)
	for chunk := range slices.Chunk(s.buffer[carried:], ChunkBytes) {
		if err := s.index.CheckChunk(int(s.at/ChunkBytes), chunk); err != nil {
			return size, false, fmt.Errorf("%s: %w", s.object.Key, err)
		}
		s.at += int64(len(chunk))
	}
	rest := s.buffer[s.from-position : min(s.to, s.at)-position]
	for b := range batch.Split(rest) {
		if b.NextOffset() > s.object.Base && b.BaseOffset() < s.object.Next {
			visit(b)
		}
		rest, s.from = rest[len(b):], s.from+int64(len(b))
	}
	if s.buffer = append(s.buffer[:0], rest...); s.at >= s.to && len(rest) > 0 {
		return size, false, fmt.Errorf("%s: %w: there is no whole batch at byte %d", s.object.Key, ErrCorrupt, s.from)
	}
	return size, s.at >= s.to, nil
}

func roundUp(at int64) int64 { return (at + ChunkBytes - 1) / ChunkBytes * ChunkBytes }

// open reads the index. A small object takes one GET in all, so then it returns the batches too.
func (s *source) open() (data []byte, err error) {
	o := s.object
	if o.Size > stepBytes || o.Size < o.Data {
		s.index, err = ReadIndex(s.store, o)
	} else if data, err = readSealed(s.store, o.Key, 0, o.Size); err == nil {
		s.index, err = ParseIndex(data[o.Data:], o)
	}
	if err != nil {
		return nil, err
	}
	s.from, s.to = s.index.Seek(o.Base), s.index.Bound(o.Next)
	s.at = s.from / ChunkBytes * ChunkBytes
	return data, nil
}

// Verify reads all of an object, and checks its chunks, its batches and that they are those that the manifest means.
func Verify(store objstore.Store, o Object) error {
	s := source{store: store, object: o}
	s.object.Base, s.object.Next = 0, maxOffset
	sum, intact := uint64(0), true
	for done := false; !done; {
		var err error
		if _, done, err = s.step(func(b batch.Batch) { sum, intact = sum+sumOfBatch(b), intact && b.Intact() }); err != nil {
			return err
		}
	}
	if !intact || sum != o.Sum {
		return fmt.Errorf("%s: %w: its batches are not those that were uploaded", o.Key, ErrCorrupt)
	}
	return nil
}
