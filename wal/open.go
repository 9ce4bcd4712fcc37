package wal

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math/bits"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"syscall"

	"millrace/shard/clock"
	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal/disk"
)

// recoveryCarryBytes is the most of one segment that recovery moves to the new journal rather than to the segment. One
// long journal write is far quicker than creating and flushing thousands of files.
const recoveryCarryBytes = 256 << 10

// Options says what to open, and for how many shards. The last run may have had any other number.
type Options struct {
	FS     disk.FS
	Clock  clock.Clock
	Rand   *rand.Rand
	Dirs   []string
	Node   id.Node
	Shards int
	// SetAside starts the node empty, as another member, if its directories are damaged. What they
	// held is kept under other names. It suits a node that has peers to be refilled from.
	SetAside bool
	// Memory and MaxOpenFiles are for each shard.
	Memory       mem.Shares
	MaxOpenFiles int
	ShardOf      func(id.Partition) int
	// Restore makes a log's machine from its snapshot, to which it must keep no reference.
	Restore func(snapshot []byte) (Machine, error)
	// Each runs work for 0 to n-1, in parallel if it likes, and returns the errors.
	Each func(n int, work func(i int) error) error
}

// Node is a broker's open log directories.
type Node struct {
	// Identity is zero until the node has joined a cluster.
	Identity id.Identity
	// Disk stands for all that the node has stored. It is new whenever the directories all start empty.
	Disk   id.UUID
	Stores []*Store

	fs    disk.FS
	dirs  []*directory
	locks []io.Closer
}

// Open locks the log directories, recovers their logs, and moves those to new journals.
func Open(o Options) (*Node, error) {
	n := &Node{fs: o.FS}
	err := n.lock(o.Dirs)
	if err == nil {
		err = n.start(&o)
	}
	if errors.Is(err, errSettingAside) || o.SetAside && errors.Is(err, ErrDamaged) {
		n.closeStores()
		if err = setAside(&o, err); err == nil {
			err = n.start(&o)
		}
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = fmt.Errorf("%w; no data is harmed: free space on that volume, up to 3%% of it, and start again", err)
	}
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (n *Node) start(o *Options) error {
	for range o.Shards {
		s := &Store{fs: o.FS, clock: o.Clock, arena: mem.NewArena(), cleanerBytes: o.Memory.Heap / 4}
		s.tails.Limit, s.cache.Limit, s.descriptors.limit = o.Memory.Tails, o.Memory.Cache, o.MaxOpenFiles
		n.Stores = append(n.Stores, s)
	}
	if err := n.claim(o); err != nil {
		return err
	}
	for _, d := range n.dirs {
		if err := n.recover(o, d); err != nil {
			return inDirectory(d.path, err)
		}
	}
	for i, s := range n.Stores {
		// Shards break ties between directories differently.
		first := i % len(n.dirs)
		s.journals = slices.Concat(s.journals[first:], s.journals[:first])
	}
	return nil
}

// Close frees the stores, which must be idle, and unlocks the directories.
func (n *Node) Close() (err error) {
	n.closeStores()
	for _, lock := range n.locks {
		err = errors.Join(err, lock.Close())
	}
	return err
}

func (n *Node) closeStores() {
	for _, s := range n.Stores {
		s.Close()
	}
	n.Stores = nil
}

// recover moves one directory's logs to new journals. Until it replaces the manifest it leaves the old ones able to
// recover again: it overwrites only pages that they hold, and removes nothing.
func (n *Node) recover(o *Options, d *directory) error {
	if err := disk.MakeDir(o.FS, filepath.Join(d.path, journalFolder)); err != nil {
		return err
	}
	old, needed, unneeded, err := scanJournals(o.FS, d.path, d.manifest)
	if err != nil {
		return err
	}
	logs, err := replayAll(o, d.path, old)
	if err != nil {
		return err
	}
	m := d.manifest
	m.Identity, m.Salt, m.Journals, m.Directories = n.Identity, o.Rand.Uint64(), uint32(o.Shards), nil
	for _, other := range n.dirs {
		m.Directories = append(m.Directories, other.manifest.Directory)
	}
	journals, err := n.newJournals(o, d.path, m.Salt)
	if err != nil {
		return err
	}
	byShard := make([][]*recovered, o.Shards)
	for _, l := range logs {
		byShard[o.ShardOf(l.partition)] = append(byShard[o.ShardOf(l.partition)], l)
	}
	if err := shareFiles(o.FS, journals, unneeded); err != nil {
		return err
	}
	if err := o.Each(o.Shards, func(i int) error { return journals[i].begin(byShard[i]) }); err != nil {
		return err
	}
	if err := m.write(o.FS, d.path); err != nil {
		return err
	}
	return errors.Join(shareFiles(o.FS, journals, needed), o.Each(len(logs), func(i int) error { return logs[i].sweep() }))
}

func replayAll(o *Options, dir string, journals []*scanned) ([]*recovered, error) {
	var logs []*recovered
	var inRuns int64
	for _, j := range journals {
		r := &replayer{fs: o.FS, dir: dir, now: o.Clock.Now().UnixMilli(), restore: o.Restore, logs: map[uint32]*recovered{}}
		if err := j.replay(r); err != nil {
			return nil, err
		}
		for _, handle := range slices.Sorted(maps.Keys(r.logs)) {
			l := r.logs[handle]
			logs = append(logs, l)
			if runs := l.runs[l.active()]; runs != nil {
				inRuns += runs[len(runs)-1].end - runs[len(runs)-1].at
			}
		}
	}
	carry := int64(recoveryCarryBytes)
	if inRuns*int64(len(o.Dirs)) > o.Memory.Tails*int64(o.Shards)/2 {
		carry = 0
	}
	return logs, o.Each(len(logs), func(i int) error { return logs[i].restoreFiles(o.FS, dir, carry) })
}

func (n *Node) newJournals(o *Options, dir string, salt uint64) ([]*journal, error) {
	free, total, err := o.FS.Space(dir)
	// Log directories may share a volume, so each leaves room for the journals of all.
	writers := int64(o.Shards * len(o.Dirs))
	window := max(min(maxWindow, o.Memory.Heap/int64(len(o.Dirs)), total/128/writers), minWindow)
	var journals []*journal
	for i, s := range n.Stores {
		j := &journal{store: s, dir: dir, salt: salt, number: uint32(i), next: 1, scratch: make([]byte, 128)}
		j.baseWindow, j.space.writers = 1<<(bits.Len64(uint64(window))-1), writers
		j.space.grant(j, free)
		journals, s.journals = append(journals, j), append(s.journals, j)
	}
	return journals, err
}

// shareFiles deals old journal files out as spares, and removes those that are too many or of another size.
func shareFiles(fs disk.FS, journals []*journal, paths []string) error {
	for _, path := range paths {
		j := slices.MinFunc(journals, func(a, b *journal) int { return len(a.spares) - len(b.spares) })
		file, err := fs.Open(path, false)
		if err != nil {
			return err
		}
		f := &journalFile{path: path, file: file}
		if size, err := file.Size(); err == nil && size == j.fileBytes() && len(j.spares) < maxSpares {
			j.spares = append(j.spares, f)
		} else if err := errors.Join(err, f.discard(fs)); err != nil {
			return err
		}
	}
	// A killed process may have made one of them without flushing its name.
	return fs.SyncDir(filepath.Join(journals[0].dir, journalFolder))
}

// begin adopts recovered logs and writes their state records, then a frame that vouches for those. It blocks.
func (j *journal) begin(logs []*recovered) error {
	for _, l := range logs {
		j.store.adopt(l.Log, j)
		l.load()
		if l.writeState(); j.building.length >= j.fileBytes()/4 {
			if err := j.writeNow(); err != nil {
				return err
			}
		}
	}
	if err := j.writeNow(); err != nil {
		return err
	}
	return j.writeNow()
}

func (j *journal) writeNow() error {
	j.open()
	f := j.seal()
	if f == nil {
		spare, work := j.newFile()
		if err := work(); err != nil {
			return err
		}
		j.spares = append(j.spares, spare)
		f = j.seal()
	}
	if err := f.op.File.WriteAt(f.op.Buffers, f.op.At, true); err != nil {
		return fmt.Errorf("writing %s: %w", f.path, err)
	}
	j.arrived(f)
	return nil
}
