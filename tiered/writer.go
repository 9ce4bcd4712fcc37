package tiered

import (
	"fmt"
	"hash/crc32"
	"math/bits"

	"millrace/shard/id"
	"millrace/tiered/objstore"
	"millrace/wal/batch"
)

// Writer uploads one object. After an error it must be aborted.
type Writer struct {
	// Start is the log's start offset. The footer keeps it, so that a survey with no manifest leaves deleted records out.
	Start id.Offset

	key         string
	upload      objstore.Upload
	index       Index
	first, next id.Offset // of the first batch the next offset, and of the last
	lastBase    id.Offset
	finished    bool
}

// NewWriter starts an object that serves offsets from base on.
func NewWriter(store objstore.Store, key string, place Place, d Description, base id.Offset, now int64) *Writer {
	return &Writer{key: key, upload: store.Create(key), index: Index{Place: place, Description: d,
		Object: Object{Base: base, MaxTimestamp: -1, FirstAge: now, LastAge: now, Created: now}}}
}

// Write adds whole batches, and does not keep them. It checks each, so that damage is not given a fresh checksum.
func (w *Writer) Write(batches []byte) error {
	o := &w.index.Object
	at := o.Data
	for b := range batch.Split(batches) {
		if !b.Intact() || b.BaseOffset() < w.next || b.NextOffset() <= b.BaseOffset() {
			break
		}
		w.account(b)
	}
	if o.Data-at != int64(len(batches)) {
		return fmt.Errorf("%w: the batch for byte %d of %s is damaged, cut short or out of order", ErrCorrupt, o.Data, w.key)
	}
	for rest := batches; len(rest) > 0; {
		if at%ChunkBytes == 0 {
			w.index.Sums = append(w.index.Sums, 0)
		}
		n, sum := min(int64(len(rest)), ChunkBytes-at%ChunkBytes), &w.index.Sums[at/ChunkBytes]
		*sum, rest, at = crc32.Update(*sum, castagnoli, rest[:n]), rest[n:], at+n
	}
	_, err := w.upload.Write(batches)
	return err
}

func (w *Writer) account(b batch.Batch) {
	x, o, age := &w.index, &w.index.Object, b.MaxTimestamp()
	if age < 0 {
		age = o.Created
	}
	if o.Data == 0 {
		o.FirstAge, o.LastAge, w.first = age, age, b.NextOffset()
	}
	if o.Data == 0 || o.Data/markBytes > x.Marks[len(x.Marks)-1].At/markBytes {
		x.Marks = append(x.Marks, Mark{o.Data, b.BaseOffset(), o.MaxTimestamp})
	}
	if o.Data == 0 || x.Epochs[len(x.Epochs)-1].Term != b.LeaderEpoch() {
		x.Epochs = append(x.Epochs, Epoch{b.LeaderEpoch(), b.BaseOffset()})
	}
	o.Data, o.Sum = o.Data+int64(len(b)), o.Sum+sumOfBatch(b)
	o.MaxTimestamp, o.LastAge = max(o.MaxTimestamp, b.MaxTimestamp()), max(o.LastAge, age)
	w.lastBase, w.next = b.BaseOffset(), b.NextOffset()
}

// sumOfBatch ties a batch's contents to its offset and epoch, which its own CRC leaves out.
func sumOfBatch(b batch.Batch) uint64 {
	high, low := bits.Mul64(uint64(b.BaseOffset())^0x9e3779b97f4a7c15, uint64(b.CRC())<<32|uint64(uint32(b.LeaderEpoch()+1)))
	return high ^ low
}

// Finish writes the footer. The object serves offsets up to next, and is durable if there is no error.
func (w *Writer) Finish(next id.Offset) (Object, error) {
	x := &w.index
	if x.Object.Base < 0 || next <= x.Object.Base {
		panic(fmt.Sprintf("tiered: %s would serve the offsets from %d up to %d", w.key, x.Object.Base, next))
	}
	x.Object.Next, x.Start = next, max(x.Start, w.Start)
	if x.Object.Data > 0 && (w.first <= x.Object.Base || w.lastBase >= next) {
		x.Object.Unused = batch.HeaderSize
	}
	footer := x.footer()
	if _, err := w.upload.Write(footer); err != nil {
		return Object{}, err
	}
	if err := w.upload.Finish(); err != nil {
		return Object{}, err
	}
	o := x.Object
	o.Key, o.Size, w.finished = w.key, o.Data+int64(len(footer)), true
	return o, nil
}

// Abort gives up the upload, unless it is finished.
func (w *Writer) Abort() {
	if !w.finished {
		w.upload.Abort()
	}
}
