package main

import (
	"path/filepath"
	"strings"
	"time"

	"millrace/wal/disk"
)

// reserve is what the broker leaves free for each shard and directory, on a volume small enough for the least journal window.
const reserve = 4 << 20

type fullness int

const (
	roomy   fullness = iota
	tight            // the broker may fill it, down to its reserve
	starved          // something else took the reserve too
)

// volume is the disk. It traces what the broker does to it, and tells from that alone which routes the load has reached.
type volume struct {
	*disk.Memory
	history  *history
	capacity int64
	state    fullness
	relieved time.Time
	mayOpen  int // this many more segments
}

func newVolume(h *history) *volume {
	const capacity = 192 << 20
	return &volume{Memory: disk.NewMemory(capacity), history: h, capacity: capacity}
}

// squeeze leaves only so many bytes free.
func (v *volume) squeeze(state fullness, leave int64) {
	v.Resize(v.capacity)
	free, _, _ := v.Space("")
	v.Resize(v.capacity - free + leave)
	v.state = state
	v.history.note("the volume has %d bytes free", leave)
}

func (v *volume) relieve() {
	v.Resize(v.capacity)
	v.state, v.relieved = roomy, v.history.clock.Now()
	v.history.note("the volume has room")
}

// cutPower keeps the free space of a full volume. Files whose removal was not flushed may come back, but a real file system
// would not yet have given their space to anyone else.
func (v *volume) cutPower() {
	before, _, _ := v.Space("")
	v.history.power.Restore()
	if after, _, _ := v.Space(""); v.state != roomy && after < before {
		v.squeeze(v.state, before)
	}
}

// mayRefuse reports whether the volume is full, or was so lately that the broker need not have noticed.
func (v *volume) mayRefuse() bool {
	return v.state != roomy || v.history.clock.Now().Sub(v.relieved) < patience/2
}

func (v *volume) Open(path string, create bool) (disk.File, error) {
	f, err := v.Memory.Open(path, create)
	if err != nil {
		return nil, err
	}
	if create && isSegment(path) && strings.Count(filepath.Base(path), ".") == 2 {
		v.history.counts[segmentsCompacted]++
	}
	if isSegment(path) {
		v.mayOpen--
		require(v.mayOpen >= 0, errWrong, "%s is one more open file than the limit allows", path)
	}
	return &file{File: f, history: v.history, path: path}, nil
}

func (v *volume) Remove(path string) error {
	err := v.Memory.Remove(path)
	if v.history.note("remove %s: %v", path, err); err == nil && isSegment(path) {
		v.history.counts[segmentsRemoved]++
	}
	return err
}

func isSegment(path string) bool { return filepath.Ext(path) == ".log" }

type file struct {
	disk.File
	history *history
	path    string
	written bool
}

func (f *file) WriteAt(buffers [][]byte, at int64, sync bool) error {
	err, size := f.File.WriteAt(buffers, at, sync), 0
	for _, b := range buffers {
		size += len(b)
	}
	f.history.note("write %s, %d to %d, flushed %t: %v", f.path, at, at+int64(size), sync, err)
	switch {
	case err != nil:
		return err
	case isSegment(f.path) && sync:
		f.history.counts[directWrites]++
	case !isSegment(f.path) && at == 0 && f.written:
		f.history.counts[journalsRecycled]++
	}
	f.written = f.written || at == 0
	return nil
}

func (f *file) Close() error {
	if isSegment(f.path) {
		f.history.volume.mayOpen++
	}
	return f.File.Close()
}

func (f *file) Sync() error {
	err := f.File.Sync()
	f.history.note("flush %s: %v", f.path, err)
	return err
}
