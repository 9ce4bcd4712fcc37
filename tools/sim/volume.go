package main

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"millrace/wal/disk"
)

// reserve is what the broker leaves free for each shard and directory, on a volume small enough for the least journal window.
const reserve = 4 << 20

// forWorkers is how many segments may be open beyond the limit.
const forWorkers = 2

type fullness int

const (
	roomy   fullness = iota
	tight            // the broker may fill it, down to its reserve
	starved          // something else took the reserve too
)

// volume is the disk. It traces what the broker does to it, and tells from that alone which routes the load has reached.
type volume struct {
	*disk.Memory
	world    *world
	power    *disk.Power
	name     string
	capacity int64
	state    fullness
	relieved time.Time
	mayOpen  int  // this many more segments
	failing  bool // the next write or flush fails
	writes   []write
}

func newVolume(w *world, name string) *volume {
	const capacity = 192 << 20
	m := disk.NewMemory(capacity)
	return &volume{Memory: m, world: w, power: disk.NewPower(m, w.rand), name: name, capacity: capacity}
}

// squeeze leaves only so many bytes free.
func (v *volume) squeeze(state fullness, leave int64) {
	v.Resize(v.capacity)
	free, _, _ := v.Space("")
	v.Resize(v.capacity - free + leave)
	v.state = state
	v.world.note("the volume has %d bytes free", leave)
}

func (v *volume) relieve() {
	v.Resize(v.capacity)
	v.state, v.relieved = roomy, v.world.clock.Now()
	v.world.note("the volume has room")
}

// cutPower keeps the free space of a full volume. Files whose removal was not flushed may come back, but a real file system
// would not yet have given their space to anyone else.
func (v *volume) cutPower() {
	before, _, _ := v.Space("")
	v.power.Restore()
	if after, _, _ := v.Space(""); v.state != roomy && after < before {
		v.squeeze(v.state, before)
	}
}

// mayRefuse reports whether the volume is full, or was so lately that the broker need not have noticed.
func (v *volume) mayRefuse() bool {
	return v.state != roomy || v.world.clock.Now().Sub(v.relieved) < patience/2
}

func (v *volume) Open(path string, create bool) (disk.File, error) {
	f, err := v.Memory.Open(path, create)
	if err != nil {
		return nil, err
	}
	if create && isSegment(path) && strings.Count(filepath.Base(path), ".") == 2 {
		v.world.counts[segmentsCompacted]++
	}
	if isSegment(path) {
		v.mayOpen--
		require(v.mayOpen >= 0, errWrong, "%s is one more open file than the limit allows", path)
	}
	return &file{File: f, volume: v, path: path}, nil
}

func (v *volume) Remove(path string) error {
	err := v.Memory.Remove(path)
	if v.world.note("%s: remove %s: %v", v.name, path, err); err == nil && isSegment(path) {
		v.world.counts[segmentsRemoved]++
	}
	return err
}

// fail lets so many steps of a write succeed.
func (v *volume) fail(after int) {
	v.failing = false
	v.power.FailAfter(after)
}

// defuse takes back a cut that has not come.
func (v *volume) defuse() { v.power.CutAfter(math.MaxInt) }

type write struct {
	path     string
	from, to int64
	flushed  bool
	at       time.Time
}

// flip turns over one bit of a segment, or of another file, and reports whether it found one. It spares the flushed writes
// since a time: until a later frame vouches for one, damage to it is the same as a tear, and no log could notice the loss.
func (v *volume) flip(segment bool, vouched time.Time) bool {
	fresh := func(w write) bool { return w.flushed && w.at.After(vouched) }
	fit := slices.DeleteFunc(slices.Clone(v.writes), func(w write) bool { return isSegment(w.path) != segment || fresh(w) })
	for tries := min(len(fit), 30); tries > 0; tries-- {
		// Late writes are likelier to matter still, and so are their first bytes, as padding fills the last page.
		w := fit[len(fit)-v.world.spread(len(fit))]
		at := w.from + int64(v.world.spread(int(w.to-w.from))) - 1
		overwritten := slices.ContainsFunc(v.writes, func(o write) bool { return fresh(o) && o.path == w.path && o.from <= at && at < o.to })
		path := strings.TrimSuffix(w.path, ".new") // the manifest is renamed once written
		if !overwritten && v.FlipBit(path, at, v.world.rand.IntN(8)) == nil {
			v.world.note("%s: flip a bit of %s at %d", v.name, path, at)
			return true
		}
	}
	return false
}

func isSegment(path string) bool { return filepath.Ext(path) == ".log" }

type file struct {
	disk.File
	volume  *volume
	path    string
	written bool
}

func (f *file) WriteAt(buffers [][]byte, at int64, sync bool) error {
	if f.volume.failing && sync {
		f.volume.fail(f.volume.world.rand.IntN(2))
	} else if f.volume.failing {
		f.volume.fail(0)
	}
	err, size := f.File.WriteAt(buffers, at, sync), 0
	for _, b := range buffers {
		size += len(b)
	}
	f.volume.world.note("%s: write %s, %d to %d, flushed %t: %v", f.volume.name, f.path, at, at+int64(size), sync, err)
	f.volume.writes = append(f.volume.writes, write{f.path, at, at + int64(size), sync, f.volume.world.clock.Now()})
	switch {
	case err != nil:
		return err
	case isSegment(f.path) && sync:
		f.volume.world.counts[directWrites]++
	case !isSegment(f.path) && at == 0 && f.written:
		f.volume.world.counts[journalsRecycled]++
	}
	f.written = f.written || at == 0
	return nil
}

func (f *file) Close() error {
	if isSegment(f.path) {
		f.volume.mayOpen++
	}
	return f.File.Close()
}

func (f *file) Sync() error {
	if f.volume.failing {
		f.volume.fail(0)
	}
	err := f.File.Sync()
	f.volume.world.note("%s: flush %s: %v", f.volume.name, f.path, err)
	return err
}
