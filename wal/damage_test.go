package wal

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"millrace/shard/mem"
	"millrace/wal/disk"
)

// filled returns a stopped rig with a finished segment, an active one with direct writes, and several journal files.
func filled(t *testing.T) (r *rig, files []*journalFile) {
	r = newRig(t)
	for range 7 {
		r.append(200 << 10)
	}
	for range 12 {
		r.append(30 << 10)
	}
	r.stop()
	if files = r.log.journal.files; len(files) < 3 || len(r.log.segments) != 2 {
		t.Fatalf("the rig has %d journal files and %d segments", len(files), len(r.log.segments))
	}
	return r, files
}

func TestUndamagedLogComesBackWhole(t *testing.T) {
	r, _ := filled(t)
	r.must(r.open())
	if got := r.store.Logs()[0].Next(); got != r.log.Next() {
		t.Errorf("the log ends at %d, and ended at %d", got, r.log.Next())
	}
	r.must(r.node.Close())
}

func TestDamageRefusesTheStart(t *testing.T) {
	type harm func(r *rig, files []*journalFile)
	newest := func(files []*journalFile) string { return files[len(files)-1].path }
	cases := map[string]harm{
		"a bit of an older file's frame":          func(r *rig, files []*journalFile) { r.flipBit(files[1].path, 2*mem.Page) },
		"a bit of the newest file's first header": func(r *rig, files []*journalFile) { r.flipBit(newest(files), 20) },
		"a bit of the newest file's first record": func(r *rig, files []*journalFile) { r.flipBit(newest(files), headerSize+1) },
		"no oldest journal file":                  func(r *rig, files []*journalFile) { r.must(r.fs.Remove(files[0].path)) },
		"no middle journal file":                  func(r *rig, files []*journalFile) { r.must(r.fs.Remove(files[1].path)) },
		"no newest journal file":                  func(r *rig, files []*journalFile) { r.must(r.fs.Remove(newest(files))) },
		"no journal folder":                       func(r *rig, _ []*journalFile) { r.must(r.fs.Remove(filepath.Join(testDir, journalFolder))) },
		"no partition folder":                     func(r *rig, _ []*journalFile) { r.must(r.fs.Remove(r.log.folder(testDir))) },
	}
	for i := range 2 {
		cases[fmt.Sprint("no segment ", i)] = func(r *rig, _ []*journalFile) { r.must(r.fs.Remove(r.log.segments[i].path())) }
	}
	for name, harm := range cases {
		t.Run(name, func(t *testing.T) {
			r, files := filled(t)
			harm(r, files)
			// A refused start must not destroy the evidence.
			for range 2 {
				if err := r.open(); !errors.Is(err, ErrDamaged) {
					t.Fatalf("the start gave %v", err)
				}
			}
		})
	}
}

func TestStartsOnAVolumeWithNoFreeSpace(t *testing.T) {
	r, _ := filled(t)
	for range 3 {
		free, total, _ := r.fs.Space(testDir)
		r.fs.Resize(total - free)
		r.must(r.open())
		if l := r.store.Logs()[0]; l.Next() != r.log.Next() || !l.Full() {
			t.Errorf("the log ends at %d, not %d, or takes appends", l.Next(), r.log.Next())
		}
		r.must(r.node.Close())
	}
}

// A state record that nothing vouches for may yet be taken for a torn one, and recovery would then need the files.
func TestFileStaysUntilItsRemovalIsVouchedFor(t *testing.T) {
	for name, remove := range map[string]func(*Log){
		"trim":     func(l *Log) { l.Trim(1) },
		"drop":     func(l *Log) { l.Drop(nil) },
		"truncate": func(l *Log) { l.Truncate(0, func() {}, func(error) {}) },
		"reset":    func(l *Log) { l.Reset(0, func() {}, func() {}) },
	} {
		r := newRig(t)
		r.append(600 << 10)
		r.append(600 << 10)
		path, j := r.log.segments[0].path(), r.log.journal
		exists := func() bool { return disk.With(r.fs, path, false, func(disk.File) error { return nil }) == nil }
		for remove(r.log); exists(); {
			if !r.step(oldest) {
				t.Fatalf("%s: the file is never removed", name)
			}
			if !exists() && j.vouched < r.log.stateSeq {
				t.Errorf("%s: the file went when frame %d was vouched for, and the state is in %d", name, j.vouched, r.log.stateSeq)
			}
		}
		r.stop()
	}
}
