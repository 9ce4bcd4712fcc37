package disk

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"millrace/shard/mem"
)

// Memory is a file system in memory, of a fixed capacity. Like a real one under O_DIRECT, it refuses unaligned I/O.
type Memory struct {
	mu       sync.Mutex
	root     *inode
	capacity int64
	used     int64
	locked   map[string]bool
	power    *Power // nil unless power cuts are simulated
}

// image is the contents of a file or a directory.
type image struct {
	pages map[int64]*[mem.Page]byte // by position. A page is never changed once stored, and nil is one that is only allocated
	size  int64
	names map[string]*inode
}

type inode struct {
	image
	removed bool
	stable  image     // what a power cut cannot take
	pending []pending // what it may
}

type pending struct {
	change  change
	flushed bool
}

// change is one step from an image to the next. luck, which is nil but in a power cut, says what becomes of each sector.
type change func(im *image, luck func() fate)

func newInode() *inode {
	empty := func() image { return image{pages: map[int64]*[mem.Page]byte{}, names: map[string]*inode{}} }
	return &inode{image: empty(), stable: empty()}
}

// NewMemory returns an empty file system.
func NewMemory(capacity int64) *Memory {
	return &Memory{root: newInode(), capacity: capacity, locked: map[string]bool{}}
}

// Resize changes the capacity, as another user of the volume would.
func (m *Memory) Resize(capacity int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = capacity
}

// FlipBit inverts one bit, from 0 to 7, of a file's byte, as a failing medium would: at once, for good, and without
// counting as an operation.
func (m *Memory) FlipBit(path string, at int64, bit int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := m.find(path)
	if n == nil {
		return &os.PathError{Op: "flip", Path: path, Err: syscall.ENOENT}
	}
	if at < 0 || at >= n.size {
		return fmt.Errorf("%s has %d bytes, and so no byte %d", path, n.size, at)
	}
	m.apply(n, func(im *image, _ func() fate) {
		page := new([mem.Page]byte)
		if old := im.pages[mem.RoundDown(at)]; old != nil {
			*page = *old
		}
		page[at%mem.Page] ^= 1 << bit
		im.pages[mem.RoundDown(at)] = page
	})
	if m.power != nil {
		n.pending[len(n.pending)-1].flushed = true
	}
	return nil
}

// step runs one operation on path's parent directory and last name.
func (m *Memory) step(op, path string, do func(dir *inode, name string) error) error {
	return m.guarded(func() error {
		parent, name := filepath.Split(filepath.Clean(path))
		err := error(syscall.ENOENT)
		if dir := m.find(parent); dir != nil {
			err = do(dir, name)
		}
		if err != nil {
			return &os.PathError{Op: op, Path: path, Err: err}
		}
		return nil
	})
}

func (m *Memory) guarded(do func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.power.tick(); err != nil {
		return err
	}
	return do()
}

func (m *Memory) find(path string) *inode {
	n := m.root
	for name := range strings.SplitSeq(path, "/") {
		if n != nil && name != "" && name != "." {
			n = n.names[name]
		}
	}
	return n
}

func (m *Memory) apply(n *inode, c change) {
	before := len(n.pages)
	c(&n.image, nil)
	if !n.removed {
		m.used += int64(len(n.pages)-before) * mem.Page
	}
	if m.power != nil {
		n.pending = append(n.pending, pending{change: c})
	}
}

// link points name at n, or removes it if n is nil, and in the same step removes the name from.
func (m *Memory) link(dir *inode, name string, n *inode, from string) {
	if old := dir.names[name]; old != nil {
		old.walk(func(gone *inode) {
			gone.removed = true
			m.used -= int64(len(gone.pages)) * mem.Page
		})
	}
	m.apply(dir, func(im *image, _ func() fate) {
		delete(im.names, from)
		if im.names[name] = n; n == nil {
			delete(im.names, name)
		}
	})
}

func (n *inode) walk(visit func(*inode)) {
	visit(n)
	for _, name := range slices.Sorted(maps.Keys(n.names)) {
		n.names[name].walk(visit)
	}
}

// Open implements FS.
func (m *Memory) Open(path string, create bool) (f File, err error) {
	err = m.step("open", path, func(dir *inode, name string) error {
		if dir.names[name] == nil {
			if !create {
				return syscall.ENOENT
			}
			m.link(dir, name, newInode(), "")
		}
		f = &memoryFile{fs: m, inode: dir.names[name]}
		return nil
	})
	return f, err
}

// Mkdir implements FS.
func (m *Memory) Mkdir(path string) error {
	return m.step("mkdir", path, func(dir *inode, name string) error {
		if dir.names[name] == nil {
			m.link(dir, name, newInode(), "")
		}
		return nil
	})
}

// List implements FS.
func (m *Memory) List(dir string) (names []string, err error) {
	err = m.step("list", dir+"/x", func(dir *inode, _ string) error {
		names = slices.Sorted(maps.Keys(dir.names))
		return nil
	})
	return names, err
}

// Rename implements FS.
func (m *Memory) Rename(from, to string) error {
	return m.step("rename", from, func(dir *inode, name string) error {
		if dir.names[name] == nil {
			return syscall.ENOENT
		}
		m.link(dir, filepath.Base(to), dir.names[name], name)
		return nil
	})
}

// Remove implements FS.
func (m *Memory) Remove(path string) error {
	return m.guarded(func() error {
		if m.find(path) != nil {
			m.link(m.find(filepath.Dir(path)), filepath.Base(path), nil, "")
		}
		return nil
	})
}

// SyncDir implements FS.
func (m *Memory) SyncDir(dir string) error {
	return m.step("sync", dir+"/x", func(dir *inode, _ string) error {
		dir.settle()
		return nil
	})
}

func (n *inode) settle() {
	for _, p := range n.pending {
		p.change(&n.stable, nil)
	}
	n.pending = nil
}

// Space implements FS.
func (m *Memory) Space(string) (free, total int64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(m.capacity-m.used, 0), m.capacity, nil
}

// Lock implements FS.
func (m *Memory) Lock(dir string) (io.Closer, error) {
	return memoryLock{m, dir}, m.guarded(func() error {
		if m.locked[dir] {
			return ErrLocked
		}
		m.locked[dir] = true
		return nil
	})
}

type memoryLock struct {
	fs  *Memory
	dir string
}

func (l memoryLock) Close() error {
	l.fs.mu.Lock()
	defer l.fs.mu.Unlock()
	delete(l.fs.locked, l.dir)
	return nil
}

type memoryFile struct {
	fs *Memory
	*inode
	closed bool
}

func (f *memoryFile) guarded(do func() error) error {
	return f.fs.guarded(func() error {
		if f.closed {
			panic("disk: a file was used after it was closed")
		}
		return do()
	})
}

func mustAlign(p []byte, at int64) {
	if address := uintptr(unsafe.Pointer(unsafe.SliceData(p))); len(p) == 0 || (address|uintptr(len(p))|uintptr(at))%mem.Page != 0 {
		panic(fmt.Sprintf("disk: unaligned I/O of %d bytes at %d from address %#x", len(p), at, address))
	}
}

func (f *memoryFile) ReadAt(p []byte, at int64) (n int, err error) {
	mustAlign(p, at)
	err = f.guarded(func() error {
		n = int(max(min(int64(len(p)), f.size-at), 0))
		for i := 0; i < n; i += mem.Page {
			if page := f.pages[at+int64(i)]; page != nil {
				copy(p[i:], page[:])
			} else {
				clear(p[i : i+mem.Page])
			}
		}
		return nil
	})
	return n, err
}

// store puts pages at a position. A nil page allocates, and keeps what is there.
func (f *memoryFile) store(pages []*[mem.Page]byte, at int64) error {
	c := func(im *image, luck func() fate) {
		for i, page := range pages {
			pos := at + int64(i)*mem.Page
			if old := im.pages[pos]; page == nil {
				page = old
			} else if luck != nil {
				page = tear(old, page, luck)
			}
			im.pages[pos], im.size = page, max(im.size, pos+mem.Page)
		}
	}
	return f.guarded(func() error {
		var need int64
		for i := range pages {
			if _, ok := f.pages[at+int64(i)*mem.Page]; !ok {
				need += mem.Page
			}
		}
		if need > 0 && f.fs.used+need > f.fs.capacity {
			return syscall.ENOSPC
		}
		f.fs.apply(f.inode, c)
		return nil
	})
}

func (f *memoryFile) WriteAt(buffers [][]byte, at int64, sync bool) error {
	var pages []*[mem.Page]byte
	for _, b := range buffers {
		mustAlign(b, at)
		for page := range slices.Chunk(b, mem.Page) {
			pages = append(pages, new([mem.Page]byte(page)))
		}
	}
	err := f.store(pages, at)
	if err != nil || !sync || f.fs.power == nil || f.fs.power.IgnoreFlushes {
		return err
	}
	return f.guarded(func() error {
		// A flushed write vouches for its own range alone, so the other changes stay pending.
		f.pending[len(f.pending)-1].flushed = true
		return nil
	})
}

func (f *memoryFile) Allocate(at, length int64) error {
	return f.store(make([]*[mem.Page]byte, mem.RoundUp(length)/mem.Page), at)
}

func (f *memoryFile) Truncate(size int64) error {
	return f.guarded(func() error {
		f.fs.apply(f.inode, func(im *image, _ func() fate) {
			maps.DeleteFunc(im.pages, func(at int64, _ *[mem.Page]byte) bool { return at >= size })
			im.size = size
		})
		return nil
	})
}

func (f *memoryFile) Sync() error {
	return f.guarded(func() error {
		if f.fs.power != nil && !f.fs.power.IgnoreFlushes {
			f.settle()
		}
		return nil
	})
}

func (f *memoryFile) Close() error {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	f.closed = true
	return nil
}

func (f *memoryFile) Size() (size int64, err error) {
	err = f.guarded(func() error {
		size = f.size
		return nil
	})
	return size, err
}
