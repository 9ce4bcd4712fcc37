package wal

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"

	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal/batch"
	"millrace/wal/disk"
)

// run is bytes of a segment that the journal holds, and the file may not. It starts on a page boundary.
type run struct {
	at, end int64
	pieces  [][]byte
}

func (r *run) add(piece []byte) { r.pieces, r.end = append(r.pieces, piece), r.end+int64(len(piece)) }

// bytes joins the run up to a position, in memory fit for direct I/O.
func (r *run) bytes(to int64) []byte {
	all := mem.Aligned(int(to - r.at))[:to-r.at]
	rest := all
	for _, piece := range r.pieces {
		rest = rest[copy(rest, piece):]
	}
	return all
}

// recovered is a log as its journal tells it.
type recovered struct {
	*Log
	// runs has, for each unfinished segment, its runs in order. Direct writes lie between them, and the last reaches the end.
	runs map[*segment][]run
}

// replayer rebuilds the logs of one journal.
type replayer struct {
	fs      disk.FS
	dir     string
	now     int64
	restore func(snapshot []byte) (Machine, error)
	logs    map[uint32]*recovered
}

// arrived reports whether the direct write that a record names, if any, reached its segment whole.
func (r *replayer) arrived(rec *record) (bool, error) {
	l, d := r.logs[rec.handle], &rec.direct
	if rec.kind != kindDirect || l == nil {
		return true, nil
	}
	var data []byte
	path := filepath.Join(l.folder(r.dir), (&outline{base: d.base}).name())
	err := disk.With(r.fs, path, false, func(f disk.File) (err error) {
		data, err = disk.ReadRange(f, d.start, mem.RoundDown(d.to))
		return err
	})
	if errors.Is(err, os.ErrNotExist) {
		return false, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if data = append(data, rec.data...); err != nil || int64(len(data)) != d.to-d.start ||
		crc32.Checksum(data[:d.from-d.start], castagnoli) != d.before {
		return false, err
	}
	headers := d.headers
	for b := range batch.Split(data[d.from-d.start:]) {
		if !bytes.HasPrefix(headers, b[:batch.HeaderSize]) || !b.Intact() {
			return false, nil
		}
		headers = headers[batch.HeaderSize:]
	}
	return len(headers) == 0, nil
}

func (r *replayer) apply(rec *record) error {
	if rec.kind == kindState {
		return r.applyState(rec)
	}
	l := r.logs[rec.handle]
	if l == nil {
		return nil // a state record further on supersedes it
	}
	switch rec.kind {
	case kindVote:
		l.hard = rec.vote
	case kindControl:
		if err := l.machine.Control(rec.data); err != nil {
			return err
		}
	case kindInline:
		runs := l.runs[l.appendTo(rec.base)]
		runs[len(runs)-1].add(rec.data)
		for b := range batch.Split(rec.data) {
			l.account(b, r.now)
		}
	case kindDirect:
		d := &rec.direct
		s, after := l.appendTo(d.base), run{at: mem.RoundDown(d.to), end: mem.RoundDown(d.to)}
		after.add(rec.data)
		l.runs[s][len(l.runs[s])-1].end = d.start
		l.runs[s] = append(l.runs[s], after)
		for header := range slices.Chunk(d.headers, batch.HeaderSize) {
			l.account(header, r.now)
		}
	case kindState:
	}
	l.machine.Commit(rec.commit)
	return nil
}

func (r *replayer) applyState(rec *record) (err error) {
	l := &recovered{Log: rec.log, runs: map[*segment][]run{}}
	if r.logs[rec.handle] = l; l.dropped {
		return nil
	}
	for i, s := range l.segments {
		if !s.finished {
			l.runs[s] = []run{{at: s.synced, end: s.size, pieces: rec.tails[i : i+1 : i+1]}}
		}
	}
	l.machine, err = r.restore(rec.data)
	return err
}

// appendTo returns the active segment, having rolled if it is not the one at base.
func (l *recovered) appendTo(base id.Offset) *segment {
	if l.active().base != base {
		l.active().sealed = true
		l.segments = append(l.segments, newSegment(l.Log, base))
		l.runs[l.active()] = []run{{}}
	}
	return l.active()
}

// restoreFiles makes each segment's file hold, durably, everything before its last run. It writes that run's whole pages
// too, if they are more than carry, and leaves the rest for the new journal.
func (l *recovered) restoreFiles(fs disk.FS, dir string, carry int64) error {
	if l.dropped {
		return nil
	}
	names, err := fs.List(l.folder(dir))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	for _, s := range l.segments {
		path, runs := filepath.Join(l.folder(dir), s.name()), l.runs[s]
		_, exists := slices.BinarySearch(names, s.name())
		if !exists && (s.synced > 0 || len(runs) > 1) {
			return fmt.Errorf("%w: %s is missing", ErrDamaged, path)
		}
		if s.finished {
			continue
		}
		last := &runs[len(runs)-1]
		if len(runs) > 1 {
			// The flush also covers direct writes that outlived a killed process in the disk's cache.
			if err := writeRuns(fs, path, runs[:len(runs)-1]); err != nil {
				return err
			}
		}
		if pages := mem.RoundDown(last.end); pages-last.at > carry {
			switch err := writeRuns(fs, path, []run{{last.at, pages, last.pieces}}); {
			case err == nil:
				*last = run{pages, last.end, [][]byte{lastBytes(last.pieces, int(last.end-pages))}}
			case !disk.IsShortage(err):
				return err
			}
		}
	}
	return nil
}

func lastBytes(pieces [][]byte, n int) []byte {
	out := make([]byte, n)
	for _, piece := range slices.Backward(pieces) {
		take := min(len(piece), n)
		n -= copy(out[n-take:n], piece[len(piece)-take:])
	}
	return out
}

func writeRuns(fs disk.FS, path string, runs []run) error {
	f, err := openSegment(fs, path, true)
	if err != nil {
		return err
	}
	for _, r := range runs {
		if err == nil && r.end > r.at {
			err = f.WriteAt([][]byte{r.bytes(r.end)}, r.at, false)
		}
	}
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return fmt.Errorf("restoring %s: %w", path, err)
	}
	return nil
}

// load puts what restoreFiles left into the tails of a log that a store has adopted.
func (l *recovered) load() {
	for _, s := range l.segments {
		s.logged = s.size
		if runs := l.runs[s]; runs != nil {
			last := runs[len(runs)-1]
			s.synced, s.written, s.issued, s.allocated = last.at, last.at, last.at, last.at
			at := last.at
			for _, piece := range last.pieces {
				s.copyIn(piece, at)
				at += int64(len(piece))
			}
		}
	}
}

// sweep removes the segment files that the log does not need: the replaced, the expired, the truncated and the never
// acknowledged. It finishes a truncation's cut too.
func (l *Log) sweep() error {
	fs, folder := l.store.fs, l.folder(l.journal.dir)
	names, err := fs.List(folder)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	needed := map[string]*segment{}
	for _, s := range l.segments {
		// A file that holds nothing of its segment may be that of a truncated one of the same name.
		if s.finished || s.synced > 0 {
			needed[s.name()] = s
		}
	}
	for _, name := range names {
		switch s, path := needed[name], filepath.Join(folder, name); {
		case s == nil && segmentName.MatchString(name):
			err = errors.Join(err, fs.Remove(path))
		case s != nil && s.overlong:
			err, s.overlong = errors.Join(err, cutFile(fs, path, s.size)), false
		}
	}
	return err
}
