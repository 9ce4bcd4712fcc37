package wal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"

	"millrace/raftlite"
	"millrace/shard/clock"
	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal/batch"
	"millrace/wal/disk"
)

const testDir = "/data"

// tally is a machine that counts and digests all that it is shown.
type tally struct {
	Last, Committed id.Index
	Digest          uint32
}

func (m *tally) Batch(header batch.Batch) { m.add(header[:batch.HeaderSize]) }

func (m *tally) Control(entry []byte) error {
	m.add(entry)
	return nil
}

func (m *tally) add(b []byte)                  { m.Last, m.Digest = m.Last+1, crc32.Update(m.Digest, castagnoli, b) }
func (m *tally) Mark() (last, commit id.Index) { return m.Last, m.Committed }
func (m *tally) Commit(index id.Index)         { m.Committed = index }

func (m *tally) Snapshot(dst []byte) []byte {
	dst, _ = binary.Append(dst, binary.BigEndian, m)
	return dst
}

func restoreTally(snapshot []byte) (Machine, error) {
	m := &tally{}
	_, err := binary.Decode(snapshot, binary.BigEndian, m)
	return m, err
}

// rig is one log on a disk in memory.
type rig struct {
	tb      testing.TB
	fs      *disk.Memory
	rand    *rand.Rand
	options Options
	node    *Node
	log     *Log
	jobs    []func()
	store   *Store
}

// emptyRig has opened nothing yet.
func emptyRig(tb testing.TB, seed uint64) *rig {
	r := &rig{tb: tb, fs: disk.NewMemory(64 << 20), rand: rand.New(rand.NewPCG(seed, 2))}
	r.options = Options{
		FS: r.fs, Clock: &clock.Manual{}, Rand: r.rand, Dirs: []string{testDir}, Shards: 1, Memory: mem.Divide(16<<20, false), MaxOpenFiles: 8,
		ShardOf: func(id.Partition) int { return 0 },
		Restore: restoreTally,
		Each: func(n int, work func(int) error) (err error) {
			for i := 0; i < n && err == nil; i++ {
				err = work(i)
			}
			return err
		},
	}
	return r
}

func newRig(tb testing.TB) *rig {
	r := emptyRig(tb, 1)
	r.begin()
	return r
}

// begin opens empty directories and creates the log.
func (r *rig) begin() {
	r.must(r.open())
	r.start(r.must)
	r.log = r.store.Create(id.Partition{Topic: id.UUID{1}}, "events", &tally{})
	r.log.SetHardState(raftlite.HardState{Term: 1, Vote: 1})
	r.log.AppendControl([]byte("control"))
	r.settle()
}

func (r *rig) must(err error) {
	r.tb.Helper()
	if err != nil {
		r.tb.Fatal(err)
	}
}

func (r *rig) open() (err error) {
	if r.node, err = Open(r.options); err == nil {
		r.store, r.jobs = r.node.Stores[0], nil
	}
	return err
}

func (r *rig) start(fail func(error)) {
	run := disk.Runner(func(work, done func()) {
		r.jobs = append(r.jobs, func() {
			work()
			r.jobs = append(r.jobs, done)
		})
	})
	r.store.Start(Host{Queue: run, Run: run, Churn: run, Fail: fail})
}

// restart goes on with the log that a new start recovers, which has nothing cached.
func (r *rig) restart() {
	r.stop()
	r.must(r.open())
	r.start(r.must)
	r.log = r.store.Logs()[0]
	r.settle()
}

// step flushes and runs the job that pick chooses. It reports whether there was one.
func (r *rig) step(pick func(n int) int) bool {
	if r.store.Flush(r.store.now); len(r.jobs) == 0 {
		return false
	}
	i := pick(len(r.jobs))
	run := r.jobs[i]
	r.jobs = slices.Delete(r.jobs, i, i+1)
	run()
	return true
}

func oldest(int) int { return 0 }

func (r *rig) settle() {
	for more := true; more; {
		more = r.step(oldest)
	}
}

// append makes a record of the given size durable, in a frame of its own.
func (r *rig) append(size int) {
	b := batch.Build(0, []batch.Record{{Value: bytes.Repeat([]byte{'v'}, size)}})
	b.Stamp(r.log.Next(), 1)
	r.log.Append(b, Roll{Bytes: 1 << 20, Ms: 1})
	r.settle()
}

func newReader() *Reader { return &Reader{Loan: mem.Loan{Budget: &mem.Budget{}}, Loaded: func() {}} }

// readAll returns the log's batches from an offset on, as far as they can be read.
func (r *rig) readAll(from id.Offset) (batches []batch.Batch, err error) {
	reader := newReader()
	defer reader.Release()
	for ; from < r.log.Next() && err == nil; r.settle() {
		result := r.log.Read(reader, Range{From: from, Limit: r.log.Next(), MaxBytes: 1 << 20, AtLeastOne: true})
		if err = result.Err; !result.Cold {
			if from = result.Next; result.Bytes == 0 {
				break
			}
		}
	}
	return slices.Collect(batch.Split(slices.Concat(reader.Slices...))), err
}

// scrub verifies the whole log, and returns how much that was and the first error.
func (r *rig) scrub() (total int64, err error) {
	from := id.Offset(0)
	for ; from != id.NoOffset && err == nil; r.settle() {
		r.log.Verify(from, 1, func(next id.Offset, bytes int64, e error) { from, total, err = next, total+bytes, e })
	}
	return total, err
}

// stop lets the journal vouch for its last frame, and closes the node with no checkpoint.
func (r *rig) stop() {
	r.store.Tick()
	r.settle()
	r.must(r.node.Close())
}

func (r *rig) flipBit(path string, at int64) { r.must(r.fs.FlipBit(path, at, 0)) }
