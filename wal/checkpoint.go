package wal

import (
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
	j := l.journal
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
	f.note(l)
	f.afterwards = append(f.afterwards, func(seq uint64) {
		j.stated(l, seq, retiring)
		// Until a later frame vouches for this one, recovery would check the direct writes before it in these very files.
		if dropped {
			j.onceVouched(seq, l.erase)
		} else if len(garbage) > 0 {
			j.onceVouched(seq, func() { l.remove(garbage) })
		}
	})
}

// remove deletes files that no state record names. Recovery deletes any that a crash leaves.
func (l *Log) remove(garbage []*segment) {
	j, fs, again := l.journal, l.store.fs, func() { l.remove(garbage) }
	var paths []string
	for _, s := range garbage {
		if s.working {
			// The worker may be about to open the file, or to make it.
			j.retries = append(j.retries, again)
			return
		}
		paths = append(paths, s.path())
	}
	l.store.job(l.store.host.Run, func() error {
		for _, path := range paths {
			if err := fs.Remove(path); err != nil {
				return err
			}
		}
		return nil
	}, func(err error) {
		j.check(err, paths[0], again)
		j.space.stale = true
	})
}

// Drop deletes the log, and calls done once its files are gone. Nothing more may be asked of it.
func (l *Log) Drop(done func()) {
	l.active().endRun()
	l.dropped, l.onDropped, l.OnDurable = true, done, nil
	l.cancelled.Store(true)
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
