package wal

import (
	"errors"
	"os"
	"path/filepath"

	"millrace/shard/mem"
	"millrace/wal/disk"
)

// carryBytes is the most that a checkpoint copies forward in the journal rather than writes to the segment.
const carryBytes = 16 << 10

// checkpoint writes a state record once the log's segment writes have settled.
func (l *Log) checkpoint() {
	if !l.settling {
		l.settling = true
		for _, s := range l.segments[l.finished:] {
			if s.sealed || s.writable()-s.issued > carryBytes {
				s.goal = s.writable()
			}
		}
	}
	l.advance()
}

// writeState puts the whole log, but for what its files hold durably, into the open frame.
func (l *Log) writeState() {
	j, rewritten := l.journal, l.rewrite.cutMachine()
	record := appendState(j.scratch[:0], l)
	bytes := int64(len(record))
	f := j.open()
	f.write(record)
	for _, s := range l.segments[l.finished:] {
		if s.finished || s.gone {
			continue
		}
		for _, piece := range s.pieces(s.synced, s.size) {
			f.write(piece)
		}
		bytes += min(s.size-s.synced, carryBytes+mem.Page)
		s.endRun()
	}
	j.stateBytes += bytes - l.stateBytes
	garbage, retiring, dropped := l.garbage, l.retiring && !l.stateWritten, l.dropped
	l.stateBytes, l.settling, l.garbage, l.stateWritten = bytes, false, nil, l.retiring
	if len(garbage) > 0 {
		l.removals++
	}
	f.note(l)
	f.afterwards = append(f.afterwards, func(seq uint64) {
		j.stated(l, seq, retiring)
		// Until a later frame vouches for this one, recovery would check the direct writes before it in these very files.
		if dropped {
			j.onceVouched(seq, l.erase)
		} else if len(garbage) > 0 {
			j.onceVouched(seq, func() { l.remove(garbage) })
		}
		if rewritten != nil {
			l.rewriteDurable(rewritten, seq)
		}
	})
}

// remove deletes files that no state record names, as one of the removals. Recovery deletes any that a crash leaves.
func (l *Log) remove(garbage []*segment) {
	fs, folder := l.store.fs, l.folder(l.journal.dir)
	var paths []string
	for _, s := range garbage {
		if s.working {
			// The worker may be about to open the file, or to make it.
			s.afterWork = func() { l.remove(garbage) }
			return
		}
		paths = append(paths, s.path())
	}
	l.tidy(folder, func() error {
		for _, path := range paths {
			if err := fs.Remove(path); err != nil {
				return err
			}
		}
		// A name may be used again, and its old file must not come back then. A log that never wrote a file has no folder.
		if err := fs.SyncDir(folder); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	}, func() {})
}

// tidy carries out one of the removals, through any shortage, and then calls done. Dropping the log makes it needless.
func (l *Log) tidy(path string, work func() error, done func()) {
	if l.dropped {
		return
	}
	j := l.journal
	l.jobs++
	l.store.job(l.store.host.Run, work, func(err error) {
		l.jobs--
		j.space.stale = true
		if j.check(err, path, func() { l.tidy(path, work, done) }) {
			l.removals--
			done()
			l.endRewrite()
		}
	})
}

// Drop deletes the log, and calls done once its files are gone. Nothing more may be asked of it.
func (l *Log) Drop(done func()) {
	l.active().endRun()
	l.dropped, l.onDropped, l.OnDurable = true, done, nil
	l.rewrite = nil
	l.abandonCleaning()
	for _, s := range l.segments {
		s.discard()
	}
	l.checkpoint()
}

func (l *Log) erase() {
	j, fs := l.journal, l.store.fs
	if l.jobs > 0 {
		// A worker could make the folder again.
		j.retries = append(j.retries, l.erase)
		return
	}
	folder := l.folder(j.dir)
	l.store.job(l.store.host.Run, func() error { return eraseFolder(fs, folder) }, func(err error) {
		if j.check(err, folder, l.erase) {
			j.space.stale = true
			l.store.forget(l)
			if l.onDropped != nil {
				l.onDropped()
			}
		}
	})
}

func eraseFolder(fs disk.FS, folder string) error {
	if err := fs.Remove(folder); err != nil {
		return err
	}
	return fs.SyncDir(filepath.Dir(folder))
}
