package wal

import (
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"millrace/shard/id"
	"millrace/wal/disk"
)

const otherDir = "/other"

var identity = id.Identity{Cluster: id.UUID{7}, Founders: []id.Member{{Node: 1, Disk: id.UUID{8}}, {Node: 2, Disk: id.UUID{9}}}}

// twoDirs returns a running rig with a finished segment in the first of two directories.
func twoDirs(t *testing.T, seed uint64) (*rig, *disk.Power) {
	r := emptyRig(t, seed)
	power := disk.NewPower(r.fs, r.rand)
	r.options.Dirs = []string{testDir, otherDir}
	r.begin()
	r.put(keyed("k", nil))
	r.put(keyed("k", nil))
	r.settle()
	return r, power
}

func (r *rig) removeForGood(path string) {
	r.must(errors.Join(r.fs.Remove(path), r.fs.SyncDir(filepath.Dir(path))))
}

func (r *rig) setAsideIn(dir string) (old []string) {
	names, err := r.fs.List(dir)
	r.must(err)
	for _, name := range names {
		if _, was, ok := strings.Cut(name, "."); ok && strings.HasPrefix(name, asidePrefix) {
			old = append(old, was)
		}
	}
	return old
}

func TestJoinIsWholeOrNothingAndKeepsTheDisk(t *testing.T) {
	for fuse, joined := 0, false; !joined; fuse++ {
		r, power := twoDirs(t, uint64(fuse))
		before := r.node.Disk
		if before == (id.UUID{}) || r.node.Identity.Cluster != (id.UUID{}) {
			t.Fatalf("empty directories have disk %s and identity %v", before, r.node.Identity)
		}
		power.CutAfter(fuse)
		joined = r.node.Join(identity) == nil
		r.must(r.node.Close())
		power.Restore()
		r.must(r.open())
		got := r.node.Identity
		if r.node.Disk != before || len(r.store.Logs()) != 1 || (joined || got.Cluster != id.UUID{}) && !reflect.DeepEqual(got, identity) {
			t.Fatalf("after a cut at %d: disk %s, once %s; identity %v", fuse, r.node.Disk, before, got)
		}
		if joined && r.node.Join(id.Identity{Cluster: id.UUID{1}}) == nil {
			t.Error("the node joined a second cluster")
		}
		r.must(r.node.Close())
	}
}

func TestAddedDirectoryKeepsTheMember(t *testing.T) {
	r := newRig(t)
	r.must(r.node.Join(identity))
	before := r.node.Disk
	r.options.Dirs, r.options.SetAside = []string{otherDir, testDir}, true
	for range 2 {
		if r.restart(); r.node.Disk != before || !reflect.DeepEqual(r.node.Identity, identity) {
			t.Errorf("the disk is %s, once %s; the identity %v", r.node.Disk, before, r.node.Identity)
		}
	}
	r.stop()
}

func TestDamagedNodeStartsEmptyWhereverThePowerGoes(t *testing.T) {
	for name, harm := range map[string]func(r *rig){
		"a flipped manifest": func(r *rig) { r.flipBit(filepath.Join(otherDir, manifestName), 15) },
		"no manifest":        func(r *rig) { r.removeForGood(filepath.Join(otherDir, manifestName)) },
		"no journal":         func(r *rig) { r.removeForGood(filepath.Join(otherDir, journalFolder)) },
		"no segment":         func(r *rig) { r.removeForGood(r.log.segments[0].path()) },
	} {
		t.Run(name, func(t *testing.T) {
			for fuse, started := 0, false; !started; fuse++ {
				r, power := twoDirs(t, uint64(fuse))
				r.must(r.node.Join(identity))
				before := r.node.Disk
				r.log.checkpoint()
				r.stop()
				r.must(r.fs.SyncDir(otherDir))
				if harm(r); r.open() == nil {
					t.Fatal("it started without SetAside")
				}
				r.options.SetAside = true
				power.CutAfter(fuse)
				if started = r.open() == nil; started {
					r.must(r.node.Close())
				}
				power.Restore()
				r.must(r.open())
				if r.node.Disk == before || r.node.Identity.Cluster != (id.UUID{}) || len(r.store.Logs()) > 0 {
					t.Fatalf("after a cut at %d the node is not a new one", fuse)
				}
				if kept := r.setAsideIn(testDir); !slices.Contains(kept, journalFolder) || !slices.Contains(kept, r.log.folder("")) {
					t.Fatalf("after a cut at %d only %q are kept", fuse, kept)
				}
				r.must(r.node.Close())
			}
		})
	}
}

func TestMistakeInTheDirectoriesSetsNothingAside(t *testing.T) {
	foreign := func(r *rig) {
		r.must(disk.MakeDir(r.fs, "/home/photos"))
		r.options.Dirs = append(r.options.Dirs, "/home")
		r.flipBit(filepath.Join(testDir, manifestName), 15)
	}
	unrelated := func(r *rig) {
		r.options.Dirs = []string{"/third"}
		r.must(r.open())
		r.must(r.node.Close())
		r.options.Dirs = []string{testDir, otherDir, "/third"}
	}
	for want, mistake := range map[string]func(r *rig){
		"missing from log.dirs": func(r *rig) { r.options.Dirs = r.options.Dirs[:1] },
		"listed is empty":       func(r *rig) { r.removeForGood(otherDir) },
		"belongs to node 0":     func(r *rig) { r.options.Node = 5 },
		"is not Millrace's":     foreign,
		"never used together":   unrelated,
	} {
		r, _ := twoDirs(t, 1)
		r.stop()
		r.options.SetAside = true
		mistake(r)
		if err := r.open(); !strings.Contains(fmt.Sprint(err), want) || len(r.setAsideIn(testDir)) > 0 {
			t.Errorf("want an error with %q and nothing set aside; got %v and %q", want, err, r.setAsideIn(testDir))
		}
	}
}

func TestEveryFlippedByteOfAManifestIsFound(t *testing.T) {
	r := newRig(t)
	r.stop()
	path, at := filepath.Join(testDir, manifestName), int64(0)
	for ; r.fs.FlipBit(path, at, 0) == nil; at++ {
		if _, err := readManifest(r.fs, testDir); !errors.Is(err, ErrDamaged) {
			t.Errorf("with byte %d flipped, reading it gave %v", at, err)
		}
		r.flipBit(path, at)
	}
	if _, err := readManifest(r.fs, testDir); err != nil || at == 0 {
		t.Errorf("with its %d bytes put right, reading it gave %v", at, err)
	}
}
