package wal

import (
	"encoding/binary"
	"hash/crc32"

	"millrace/raftlite"
	"millrace/shard/mem"
	"millrace/wal/disk"
)

const (
	// formatVersion covers the manifest, the frames and their records.
	formatVersion = 1
	frameMagic    = "MRJ"
	headerSize    = 56
	frameBlock    = 256 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// header opens a frame, on a page boundary.
type header struct {
	journal   uint32
	salt      uint64 // drawn at each start, so that neither an older frame nor a record's bytes can pass for a frame
	seq       uint64
	watermark uint64 // the frames up to here were durable when this one was written
	oldest    uint64 // recovery needs no frame before this one
	length    uint64 // with the header, without the padding
	sum       uint32 // of the records, less the batches of inline ones
}

func (h *header) put(dst []byte) {
	b := append(append(dst[:0], frameMagic...), formatVersion)
	b = binary.BigEndian.AppendUint32(b, h.journal)
	for _, field := range [...]uint64{h.salt, h.seq, h.watermark, h.oldest, h.length} {
		b = binary.BigEndian.AppendUint64(b, field)
	}
	b = binary.BigEndian.AppendUint32(b, h.sum)
	binary.BigEndian.PutUint32(dst[len(b):], crc32.Checksum(b, castagnoli))
}

func parseHeader(b []byte) (h header, ok bool) {
	be := binary.BigEndian
	if len(b) < headerSize || string(b[:3]) != frameMagic || b[3] != formatVersion ||
		be.Uint32(b[headerSize-4:]) != crc32.Checksum(b[:headerSize-4], castagnoli) {
		return h, false
	}
	h = header{be.Uint32(b[4:]), be.Uint64(b[8:]), be.Uint64(b[16:]), be.Uint64(b[24:]), be.Uint64(b[32:]), be.Uint64(b[40:]), be.Uint32(b[48:])}
	return h, h.length >= headerSize
}

// frame is one journal write: a header, then records.
type frame struct {
	header
	store       *Store
	blocks      []*mem.Block
	room        []byte // the unused end of the last block
	length      int64
	op          disk.Op
	path        string
	outstanding int // its own write, and its direct writes
	notes       []note
	afterwards  []func(seq uint64)
}

// note is how far a frame takes a log.
type note struct {
	log      *Log
	progress raftlite.Progress
}

func newFrame(s *Store) *frame {
	var f *frame
	if last := len(s.spareFrames) - 1; last >= 0 {
		f, s.spareFrames = s.spareFrames[last], s.spareFrames[:last]
	} else {
		f = &frame{store: s}
	}
	f.outstanding = 1
	f.writeUnsummed(make([]byte, headerSize))
	return f
}

func (f *frame) write(p []byte) {
	f.sum = crc32.Update(f.sum, castagnoli, p)
	f.writeUnsummed(p)
}

// writeUnsummed adds bytes that have a checksum of their own.
func (f *frame) writeUnsummed(p []byte) {
	f.length += int64(len(p))
	for len(p) > 0 {
		if len(f.room) == 0 {
			b := f.store.arena.Alloc(frameBlock, &f.store.frames)
			f.blocks, f.room = append(f.blocks, b), b.Bytes
		}
		n := copy(f.room, p)
		f.room, p = f.room[n:], p[n:]
	}
}

func (f *frame) note(l *Log) {
	if !l.dropped {
		last, _ := l.machine.Mark()
		f.notes = append(f.notes, note{l, raftlite.Progress{HardState: l.hard, Last: last}})
	}
}

func (f *frame) seal(h header) {
	h.length, h.sum = uint64(f.length), f.sum
	f.op.Write, f.op.Sync = true, true
	for i, block := range f.blocks {
		b := block.Bytes
		used := min(len(b), int(f.length)-i*frameBlock)
		clear(b[used:mem.RoundUp(used)])
		f.op.Buffers = append(f.op.Buffers, b[:mem.RoundUp(used)])
	}
	f.header = h
	h.put(f.blocks[0].Bytes)
}

func (f *frame) free() {
	for _, b := range f.blocks {
		b.Release()
	}
	clear(f.notes)
	*f = frame{store: f.store, blocks: f.blocks[:0], notes: f.notes[:0], op: disk.Op{Buffers: f.op.Buffers[:0]}}
	f.store.spareFrames = append(f.store.spareFrames, f)
}
