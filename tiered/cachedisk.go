package tiered

import (
	"cmp"
	"container/list"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal/disk"
)

const (
	cacheFileSuffix = ".cached"
	// The version, topic, partition, hash of the key, whether it is the footer, range and serial.
	cacheFileName = "1 %s %d %s %t %d %d %d"
	// maxCacheFiles bounds a shard's table of files, however small they are.
	maxCacheFiles = 1 << 17
	// shrunkTicks is how long the cache stays small after a lack of space, before it starts to grow again.
	shrunkTicks = 60
)

// cacheDisk is a shard's part of the disk cache. A file is a range of an object as it was downloaded. It is never flushed,
// since all that is read from it is checked. One job at a time removes files and then writes others, so the budget holds
// on the disk too.
type cacheDisk struct {
	cache *Cache
	fs    disk.FS
	dir   string

	budget, limit int64 // the limit is lower after a lack of space
	shrunk        int
	used          int64     // with files that are still to be written
	byUse         list.List // of *cacheFile, least recently used first
	// Shards draw serials in turn, so that no two files ever share a name.
	serial, stride int64

	removals []string
	writes   []cacheWrite
	writing  int64 // memory that waits for the disk
	working  bool
	failing  bool
}

type cacheFile struct {
	byteRange
	entry  *cacheEntry
	footer bool
	serial int64
	path   string
	pins   int
	byUse  *list.Element // nil unless it can be read
}

type cacheWrite struct {
	file  *cacheFile
	from  *extent
	bytes []byte
	err   error
}

func (f *cacheFile) name() string {
	e := f.entry
	name := fmt.Sprintf(cacheFileName, e.partition.Topic, e.partition.Number, hex.EncodeToString(e.hash[:]), f.footer, f.at, f.end, f.serial)
	return strings.ReplaceAll(name, " ", ".") + cacheFileSuffix
}

// parseCacheFile returns a file with an entry of its own, or nil if this version would not write such a name.
func parseCacheFile(name string) *cacheFile {
	var topic, hash string
	var p id.Partition
	var f cacheFile
	_, err := fmt.Sscanf(strings.ReplaceAll(name, ".", " "), cacheFileName, &topic, &p.Number, &hash, &f.footer, &f.at, &f.end, &f.serial)
	raw, _ := hex.DecodeString(hash) // a bad one comes out short
	if err != nil || len(raw) != len(keyHash{}) || p.Topic.UnmarshalText([]byte(topic)) != nil {
		return nil
	}
	f.entry = &cacheEntry{partition: p, hash: keyHash(raw)}
	if f.name() != name || p.Number < 0 || f.serial < 0 || f.at < 0 || f.end <= f.at || !f.footer && f.at%ChunkBytes != 0 {
		return nil
	}
	return &f
}

// adoptCacheFiles hands each file to the shard that has its partition now, the oldest first. It opens none.
func adoptCacheFiles(o CacheOptions, caches []*Cache) error {
	names, err := o.FS.List(o.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var files []*cacheFile
	for _, name := range names {
		path := filepath.Join(o.Dir, name)
		if f := parseCacheFile(name); f != nil {
			f.path, files = path, append(files, f)
		} else if strings.HasSuffix(name, cacheFileSuffix) {
			caches[0].files.removals = append(caches[0].files.removals, path)
		}
	}
	slices.SortStableFunc(files, func(a, b *cacheFile) int { return cmp.Compare(a.serial, b.serial) })
	for _, f := range files {
		c := caches[o.ShardOf(f.entry.partition)]
		f.entry = c.entry(f.entry.partition, f.entry.hash)
		c.files.used += mem.RoundUp(f.size())
		c.files.publish(f)
	}
	if len(files) > 0 {
		for _, c := range caches {
			c.files.serial += files[len(files)-1].serial + 1
		}
	}
	return nil
}

func (e *cacheEntry) fileAt(at int64, footer bool) *cacheFile {
	for _, f := range e.files {
		if f.footer == footer && f.at <= at && at < f.end {
			return f
		}
	}
	return nil
}

func (d *cacheDisk) publish(f *cacheFile) {
	f.byUse = d.byUse.PushBack(f)
	f.entry.files = append(f.entry.files, f)
}

// read runs on a worker. The buffer is the range's size, padded to a page.
func (d *cacheDisk) read(f *cacheFile, padded []byte, r byteRange) error {
	return disk.With(d.fs, f.path, false, func(file disk.File) error {
		n, err := file.ReadAt(padded, r.at-f.at)
		if err == nil && int64(n) < r.size() {
			return io.ErrUnexpectedEOF
		}
		return err
	})
}

func (d *cacheDisk) pin(f *cacheFile) {
	f.pins++
	d.byUse.MoveToBack(f.byUse)
}

// unpin ends a read, and drops the file if that failed.
func (d *cacheDisk) unpin(f *cacheFile, err error) {
	if f.pins--; err != nil && f.byUse != nil {
		slog.Debug("dropping a file of the tier's cache", "path", f.path, "error", err)
		d.remove(f)
	}
}

func (d *cacheDisk) remove(f *cacheFile) {
	d.byUse.Remove(f.byUse)
	f.byUse = nil
	f.entry.files = slices.DeleteFunc(f.entry.files, func(other *cacheFile) bool { return other == f })
	d.unlink(f)
	d.work()
}

func (d *cacheDisk) unlink(f *cacheFile) {
	d.used -= mem.RoundUp(f.size())
	d.removals = append(d.removals, f.path)
}

// trim evicts until n more bytes fit, and reports whether they do.
func (d *cacheDisk) trim(n int64) bool {
	for e := d.byUse.Front(); e != nil && (d.used+n > d.limit || d.byUse.Len() >= maxCacheFiles); {
		f := elementOf[*cacheFile](e)
		if e = e.Next(); f.pins == 0 {
			d.remove(f)
		}
	}
	d.work()
	return d.used+n <= d.limit
}

// welcomes reports whether the downloads of a reader that has come so far are worth keeping. Once the cache is half
// full, all the replays together displace about an eighth of it.
func (d *cacheDisk) welcomes(distance int64) bool {
	return d.used < d.limit/2 || distance <= d.limit/8/max(d.cache.pacing, 1)
}

// keep writes a download to a file, unless the disk has fallen behind.
func (d *cacheDisk) keep(x *extent, padded []byte) {
	size := int64(len(padded))
	if size > d.limit || d.writing > d.cache.memory.Limit/4 || !d.trim(size) {
		return
	}
	f := &cacheFile{byteRange: x.byteRange, entry: x.entry, footer: x.block == nil, serial: d.serial}
	f.path = filepath.Join(d.dir, f.name())
	d.serial += d.stride
	d.used += size
	d.writing += x.cost
	d.cache.hold(x)
	d.writes = append(d.writes, cacheWrite{file: f, from: x, bytes: padded})
	d.work()
}

func (d *cacheDisk) work() {
	if d.working || len(d.removals)+len(d.writes) == 0 {
		return
	}
	removals, writes := d.removals, d.writes
	d.removals, d.writes, d.working = nil, nil, true
	var failure error
	d.cache.host.Disk(func() {
		for _, path := range removals {
			failure = cmp.Or(failure, d.fs.Remove(path))
		}
		for i := range writes {
			writes[i].err = d.write(&writes[i])
			failure = cmp.Or(failure, writes[i].err)
		}
	}, func() {
		for _, w := range writes {
			d.written(w)
		}
		if failure != nil {
			d.failed(failure)
		}
		d.working = false
		d.work()
		d.cache.settleAndWake()
	})
}

// write runs on a worker. The folder is made each time, as anyone may delete a cache.
func (d *cacheDisk) write(w *cacheWrite) error {
	return cmp.Or(d.fs.Mkdir(d.dir), disk.With(d.fs, w.file.path, true, func(f disk.File) error {
		return f.WriteAt([][]byte{w.bytes}, 0, false)
	}))
}

func (d *cacheDisk) written(w cacheWrite) {
	d.writing -= w.from.cost
	d.cache.release(w.from, false)
	if w.err != nil || w.file.entry.forgotten {
		d.unlink(w.file)
	} else {
		d.failing = false
		d.publish(w.file)
	}
}

func (d *cacheDisk) failed(err error) {
	if !d.failing {
		slog.Warn("cannot write the tier's cache; reads go on from the store", "error", err)
	}
	if d.failing = true; disk.IsShortage(err) {
		d.shrink()
	}
}

func (d *cacheDisk) shrink() {
	d.limit, d.shrunk = min(d.limit, d.used)/2, shrunkTicks
	d.trim(0)
}

func (d *cacheDisk) tick() {
	if d.shrunk > 0 {
		d.shrunk--
	} else {
		d.limit = min(d.limit+d.budget/shrunkTicks, d.budget)
	}
	d.trim(0)
}
