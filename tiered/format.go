// Package tiered owns what a partition keeps in the bucket: the objects, the manifest that names them, the jobs that
// rewrite them, and the cache that they are read through. It starts no goroutine and reads no clock. Whatever takes a
// store blocks, and belongs on a worker.
//
// An object is Kafka batches, byte for byte, and then a footer:
//
//	batches | place, description, summary, epochs, marks, chunk checksums | length, CRC-32C, "MRO", version
package tiered

import (
	"fmt"
	"hash/crc32"
	"sort"

	"millrace/shard/id"
	"millrace/tiered/objstore"
)

const (
	// ChunkBytes is how much of an object's batches one checksum covers. Only the last chunk is shorter.
	ChunkBytes = 256 << 10
	// markBytes spaces the index: the first batch that starts in each such stretch has a mark. It divides ChunkBytes.
	markBytes = 128 << 10
	// footerGuess is how much is read of an object's end when the length of its footer is not known.
	footerGuess = 64 << 10
)

// Object is the manifest's entry for an object. Times are in milliseconds.
type Object struct {
	Key string
	// It serves the batches that overlap [Base, Next). It may hold more on either side, and compaction leaves gaps.
	Base, Next id.Offset
	// Size is of the whole object and Data of its batches. Unused estimates how much of Data it does not serve.
	Size, Data, Unused int64
	// A batch's age is its timestamp, or the time of its upload if it has none.
	MaxTimestamp, FirstAge, LastAge int64
	// Created is when its newest batch was uploaded.
	Created int64
	// Sum adds up over adjacent objects, so that a merge is checked batch for batch.
	Sum uint64
	// Merges counts how often its oldest bytes have been merged.
	Merges int32
	// CleanedAt is when compaction last changed or first passed it, or zero.
	CleanedAt int64
	// GoneAt, unless zero, is a time by which every value that its tombstones delete was out of the manifest.
	GoneAt     int64
	Tombstones bool
}

func (o *Object) served() int64 { return o.Data - o.Unused }

// clip narrows the offsets that an object serves.
func (o Object) clip(base, next id.Offset) Object {
	if base, next = max(base, o.Base), min(next, o.Next); next-base < o.Next-o.Base {
		share := int64(float64(o.served()) * float64(next-base) / float64(o.Next-o.Base))
		o.Base, o.Next, o.Unused = base, next, min(max(o.Data-share, 1), o.Data)
	}
	return o
}

// Epoch is where a leader's batches begin.
type Epoch struct {
	Term  id.Term
	First id.Offset
}

// Description is what a restore needs to create a topic again.
type Description struct {
	Name       string
	Partitions int
	Configs    map[string]string
}

// Mark is an entry of an index: where a batch starts, its base offset, and the latest timestamp before it, or -1.
type Mark struct {
	At        int64
	Offset    id.Offset
	MaxBefore int64
}

// Index is an object's footer. It never changes, so goroutines may share it.
type Index struct {
	Place       Place // where it was written; a restore may have copied it since
	Description Description
	Object      Object    // as it was written, with no key or size
	Start       id.Offset // the log started here or later when it was written
	Epochs      []Epoch
	Marks       []Mark   // the first batch has one, and so has the first that starts in each chunk
	Sums        []uint32 // of each chunk
}

// Seek returns a batch boundary at or shortly before the first batch that ends beyond an offset.
func (x *Index) Seek(offset id.Offset) int64 {
	return x.lastBefore(func(m *Mark) bool { return m.Offset > offset })
}

// SeekTime returns a batch boundary at or shortly before the first batch with a timestamp of t or later.
func (x *Index) SeekTime(t int64) int64 {
	return x.lastBefore(func(m *Mark) bool { return m.MaxBefore >= t })
}

// Floor returns the last batch boundary that the index knows at or before a position. The end of the batches is one.
func (x *Index) Floor(at int64) int64 {
	if at >= x.Object.Data {
		return x.Object.Data
	}
	return x.lastBefore(func(m *Mark) bool { return m.At > at })
}

// Bound returns a batch boundary from which on every batch starts at or beyond an offset.
func (x *Index) Bound(offset id.Offset) int64 {
	if i := sort.Search(len(x.Marks), func(i int) bool { return x.Marks[i].Offset >= offset }); i < len(x.Marks) {
		return x.Marks[i].At
	}
	return x.Object.Data
}

func (x *Index) lastBefore(beyond func(*Mark) bool) int64 {
	if i := sort.Search(len(x.Marks), func(i int) bool { return beyond(&x.Marks[i]) }); i > 0 {
		return x.Marks[i-1].At
	}
	return 0
}

// Chunk returns the position and length of a chunk, of which there are len(x.Sums).
func (x *Index) Chunk(n int) (at int64, size int) {
	at = int64(n) * ChunkBytes
	return at, int(min(ChunkBytes, x.Object.Data-at))
}

// CheckChunk returns an ErrCorrupt unless data is the whole of a chunk, as it was written.
func (x *Index) CheckChunk(n int, data []byte) error {
	if at, size := x.Chunk(n); len(data) != size || crc32.Checksum(data, castagnoli) != x.Sums[n] {
		return fmt.Errorf("%w: the %d bytes at %d do not match their checksum", ErrCorrupt, size, at)
	}
	return nil
}

// ReadIndex fetches an object's footer with one GET.
func ReadIndex(store objstore.Store, o Object) (*Index, error) {
	footer, err := readSealed(store, o.Key, o.Data, o.Size)
	if err != nil {
		return nil, err
	}
	return ParseIndex(footer, o)
}

// ParseIndex decodes the bytes from o.Data to o.Size, keeps none of them, and checks that they are that object's.
func ParseIndex(footer []byte, o Object) (*Index, error) {
	x, err := parseFooter(footer)
	if err == nil && (x.Object.Data != o.Data || x.Object.Sum != o.Sum) {
		err = fmt.Errorf("%w: it is not the object that the manifest describes", ErrCorrupt)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.Key, err)
	}
	return x, nil
}

// discover reads the footer of an object of which only a listing tells.
func discover(store objstore.Store, e objstore.Entry) (*Index, error) {
	tail, err := readSealed(store, e.Key, max(e.Size-footerGuess, 0), e.Size)
	if err != nil {
		return nil, err
	}
	length := sealedLength(tail)
	if length > int64(len(tail)) && length <= e.Size {
		if tail, err = readSealed(store, e.Key, e.Size-length, e.Size); err != nil {
			return nil, err
		}
	}
	x, err := parseFooter(tail[max(int64(len(tail))-length, 0):])
	if err == nil && x.Object.Data != e.Size-length {
		err = fmt.Errorf("%w: its length is not what its footer says", ErrCorrupt)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", e.Key, err)
	}
	return x, nil
}

func (x *Index) footer() []byte {
	var e encoder
	e.place(x.Place)
	e.numbers(int64(x.Start))
	e.description(x.Description)
	e.summary(&x.Object)
	e.epochs(x.Epochs)
	e.numbers(int64(len(x.Marks)))
	var last Mark
	for _, m := range x.Marks {
		e.numbers(m.At-last.At, int64(m.Offset-last.Offset), m.MaxBefore-last.MaxBefore)
		last = m
	}
	for _, sum := range x.Sums {
		e.numbers(int64(sum))
	}
	return e.seal(kindObject)
}

func parseFooter(footer []byte) (*Index, error) {
	d, err := unseal(footer, kindObject)
	if err != nil {
		return nil, err
	}
	x := &Index{Place: d.place(), Start: d.offset(), Description: d.description(), Object: d.summary(), Epochs: d.epochs()}
	var last Mark
	for i := range d.items(d.Varlong()) {
		m := Mark{last.At + d.Varlong(), last.Offset + d.offset(), last.MaxBefore + d.Varlong()}
		d.require(m.At < x.Object.Data && (i == 0 && m.At == 0 || i > 0 && m.At > last.At && m.Offset > last.Offset))
		x.Marks, last = append(x.Marks, m), m
	}
	for range d.items((x.Object.Data + ChunkBytes - 1) / ChunkBytes) {
		x.Sums = append(x.Sums, uint32(d.Varlong()))
	}
	d.require(len(x.Marks) > 0 || x.Object.Data == 0)
	return x, d.finish()
}
