package wal

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"millrace/shard/mem"
	"millrace/wal/disk"
)

const (
	journalFolder = "journal"
	maxFileBytes  = 16 << 20
	// The window is how long a journal grows before checkpoints shorten it, which bounds the time and memory of recovery.
	minWindow = 1 << 20
	maxWindow = 256 << 20
	maxSpares = 4
)

// journalFile is one of the files that a journal writes in turn, and again once it no longer needs their frames:
// overwriting allocated pages is twice as fast as writing new ones.
type journalFile struct {
	path  string
	file  disk.File
	first uint64 // its first frame
	used  int64
}

type journalFiles struct {
	files      []*journalFile // oldest first
	spares     []*journalFile
	liveBytes  int64
	baseWindow int64
	made       int
	making     bool
	ended      int // this many of the first files have their end mark
	ending     bool
}

func (j *journal) fileBytes() int64 { return min(j.baseWindow/4, maxFileBytes) }

// window leaves room for the state records themselves, or checkpoints would never end.
func (j *journal) window() int64 { return max(j.baseWindow, 4*j.stateBytes) }

// place returns where the next frame goes, or nil if that needs a file that is not ready. A frame larger than a file
// has one to itself, and extends it. Otherwise a page is left for the end mark.
func (j *journal) place(bytes int64) (file *journalFile, at int64) {
	if len(j.files) == 0 || j.files[len(j.files)-1].used+bytes >= j.fileBytes() {
		if len(j.spares) == 0 {
			return nil, 0
		}
		last := len(j.spares) - 1
		file, j.spares = j.spares[last], j.spares[:last]
		file.first, file.used, j.files = j.next, 0, append(j.files, file)
	}
	file = j.files[len(j.files)-1]
	at = file.used
	file.used += bytes
	j.liveBytes += bytes
	return file, at
}

// newFile returns the work of making a spare, and where that will put it.
func (j *journal) newFile() (*journalFile, func() error) {
	j.made++
	fs, size := j.store.fs, j.fileBytes()
	f := &journalFile{path: filepath.Join(j.dir, journalFolder, fmt.Sprintf("%016x-%d-%d", j.salt, j.number, j.made))}
	return f, func() (err error) {
		if f.file, err = fs.Open(f.path, true); err != nil {
			return err
		}
		if err = f.file.Allocate(0, size); err == nil {
			err = fs.SyncDir(filepath.Dir(f.path))
		}
		if err != nil {
			return errors.Join(err, f.discard(fs))
		}
		return nil
	}
}

func (f *journalFile) discard(fs disk.FS) error {
	return errors.Join(f.file.Close(), fs.Remove(f.path))
}

func (j *journal) keepSpare() {
	if len(j.spares) > 0 || j.making || j.space.short {
		return
	}
	f, work := j.newFile()
	j.making = true
	j.store.job(j.store.host.Run, work, func(err error) {
		if j.making = false; j.check(err, f.path, j.keepSpare) {
			j.spares = append(j.spares, f)
		}
	})
}

// markEnd writes a header with no frame at the end of a file, once the next file holds a durable frame. It vouches for
// that frame, so that a journal whose newest file is lost cannot pass for a shorter one.
func (j *journal) markEnd() {
	if j.ending || j.ended+1 >= len(j.files) || j.files[j.ended+1].first > j.durable {
		return
	}
	f, page := j.files[j.ended], j.store.arena.Alloc(mem.Page, &j.store.frames)
	clear(page.Bytes)
	(&header{salt: j.salt, journal: j.number, watermark: j.durable, length: headerSize}).put(page.Bytes)
	j.ending = true
	j.store.submit(&disk.Op{File: f.file, At: f.used, Buffers: [][]byte{page.Bytes}, Write: true, Sync: true}, func(_ int, err error) {
		page.Release()
		// On a full disk the mark is left out, as it must not keep the file from being recycled.
		j.check(err, f.path, func() {})
		j.ending = false
		j.ended++
	})
}

// recycleBelow frees the files that hold only frames before oldest.
func (j *journal) recycleBelow(oldest uint64) {
	for ; j.ended > 0 && j.files[1].first <= oldest; j.ended-- {
		f := j.files[0]
		j.files = slices.Delete(j.files, 0, 1)
		j.liveBytes -= f.used
		// While the journal is in use its files come free in bursts, and are all needed again before the next.
		if f.used < j.fileBytes() && (len(j.spares) < maxSpares || int64(len(j.files)+len(j.spares))*j.fileBytes() < j.window()*3/2) {
			j.spares = append(j.spares, f)
			continue
		}
		j.store.job(j.store.host.Run, func() error { return f.discard(j.store.fs) }, func(err error) { j.check(err, f.path, func() {}) })
	}
}
