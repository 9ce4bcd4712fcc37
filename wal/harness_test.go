package wal

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"millrace/raftlite"
	"millrace/shard/clock"
	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal/batch"
	"millrace/wal/disk"
)

const testDir = "/data"

type stateless struct{}

func (stateless) Batch(batch.Batch)             {}
func (stateless) Control([]byte) error          { return nil }
func (stateless) Mark() (last, commit id.Index) { return 0, 0 }
func (stateless) Commit(id.Index)               {}
func (stateless) Snapshot(dst []byte) []byte    { return dst }

// rig is one log on a disk in memory.
type rig struct {
	tb    testing.TB
	fs    *disk.Memory
	rand  *rand.Rand
	node  *Node
	log   *Log
	jobs  []func()
	store *Store
}

func newRig(tb testing.TB) *rig {
	r := &rig{tb: tb, fs: disk.NewMemory(64 << 20), rand: rand.New(rand.NewPCG(1, 2))}
	r.must(r.open())
	run := disk.Runner(func(work, done func()) { r.jobs = append(r.jobs, work, done) })
	r.store.Start(Host{Queue: run, Run: run, Churn: run, Fail: r.must})
	r.log = r.store.Create(id.Partition{Topic: id.UUID{1}}, "events", stateless{})
	r.log.SetHardState(raftlite.HardState{Term: 1, Vote: 1})
	r.log.AppendControl([]byte("control"))
	r.settle()
	return r
}

func (r *rig) must(err error) {
	r.tb.Helper()
	if err != nil {
		r.tb.Fatal(err)
	}
}

func (r *rig) open() (err error) {
	r.node, err = Open(Options{
		FS: r.fs, Clock: &clock.Manual{}, Rand: r.rand, Dirs: []string{testDir}, Shards: 1, Memory: mem.Divide(16 << 20), MaxOpenFiles: 8,
		ShardOf: func(id.Partition) int { return 0 },
		Restore: func([]byte) (Machine, error) { return stateless{}, nil },
		Each: func(n int, work func(int) error) (err error) {
			for i := 0; i < n && err == nil; i++ {
				err = work(i)
			}
			return err
		},
	})
	if err == nil {
		r.store = r.node.Stores[0]
	}
	return err
}

func (r *rig) settle() {
	for r.store.Flush(r.store.now); len(r.jobs) > 0; r.store.Flush(r.store.now) {
		jobs := r.jobs
		r.jobs = nil
		for _, run := range jobs {
			run()
		}
	}
}

// append makes a record of the given size durable, in a frame of its own.
func (r *rig) append(size int) {
	b := batch.Build(0, []batch.Record{{Value: bytes.Repeat([]byte{'v'}, size)}})
	b.Stamp(r.log.Next(), 1)
	r.log.Append(b, Roll{Bytes: 1 << 20, Ms: 1})
	r.settle()
}

// stop lets the journal vouch for its last frame, and closes the node with no checkpoint.
func (r *rig) stop() {
	r.store.Tick()
	r.settle()
	r.must(r.node.Close())
}

func (r *rig) flipBit(path string, at int64) { r.must(r.fs.FlipBit(path, at, 0)) }
