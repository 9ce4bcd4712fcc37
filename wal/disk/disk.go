// Package disk owns direct file I/O: the file system as an interface, its real and in-memory forms, and the queues that
// keep a shard from waiting on it.
//
// FS and File block, so only workers and start-up call them. A shard submits reads and writes to its Queue. Buffers,
// positions and lengths are multiples of mem.Page.
package disk

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"syscall"

	"millrace/shard/mem"
)

// ErrLocked means that another process holds the directory.
var ErrLocked = errors.New("another process is using it")

// FS is a file system. A new name, a rename or a removal lasts through a power cut only after SyncDir.
type FS interface {
	// Open opens a file for direct reads and writes, and first creates it if told to and there is none.
	Open(path string, create bool) (File, error)
	// Mkdir makes a directory if there is none.
	Mkdir(path string) error
	// List returns the sorted names in a directory.
	List(dir string) ([]string, error)
	// Rename replaces to with from, within one directory.
	Rename(from, to string) error
	// Remove removes a file or a whole directory, if it is there.
	Remove(path string) error
	SyncDir(dir string) error
	// Space returns the bytes that are free to this user on the directory's volume, and the volume's size.
	Space(dir string) (free, total int64, err error)
	// Lock holds a directory for this process until closed, or fails with ErrLocked.
	Lock(dir string) (io.Closer, error)
}

// File is an open file.
type File interface {
	// ReadAt reads fewer bytes than asked only at the end of the file.
	ReadAt(p []byte, at int64) (int, error)
	// WriteAt writes all of the buffers. With sync, they are on stable storage when it returns.
	WriteAt(buffers [][]byte, at int64, sync bool) error
	// Allocate reserves disk space for a range, and extends the file over it.
	Allocate(at, length int64) error
	Truncate(size int64) error
	Size() (int64, error)
	// Sync puts all finished writes, and the file's size, on stable storage.
	Sync() error
	Close() error
}

// IsShortage reports whether err is a lack of space or of file descriptors, which may pass and has harmed nothing.
func IsShortage(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && (errno == syscall.ENOSPC || errno == syscall.EDQUOT || errno == syscall.EMFILE || errno == syscall.ENFILE)
}

// MakeDir makes a directory and its missing parents, durably.
func MakeDir(fs FS, path string) error {
	parent := filepath.Dir(path)
	err := fs.Mkdir(path)
	if errors.Is(err, syscall.ENOENT) && parent != path {
		if err = MakeDir(fs, parent); err == nil {
			err = fs.Mkdir(path)
		}
	}
	if err != nil {
		return err
	}
	// A parent that cannot be read or written, such as that of a mount point, has no entry of ours to flush.
	if err := fs.SyncDir(parent); !errors.Is(err, syscall.EACCES) && !errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.EROFS) {
		return err
	}
	return nil
}

// With opens a file, uses it and closes it.
func With(fs FS, path string, create bool, use func(File) error) error {
	f, err := fs.Open(path, create)
	if err != nil {
		return err
	}
	if err := errors.Join(use(f), f.Close()); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// ReadRange returns the bytes of a file from one position to another, neither of which need be aligned. It returns
// fewer if the file ends sooner.
func ReadRange(f File, from, to int64) ([]byte, error) {
	start := mem.RoundDown(from)
	buf := mem.Aligned(int(to - start))
	n, err := f.ReadAt(buf, start)
	end := min(int64(n), to-start)
	return buf[min(from-start, end):end], err
}

// WritePadded writes data, which need not be aligned in memory or length, at an aligned position. Zeros fill its last page.
func WritePadded(f File, data []byte, at int64) error {
	buf := mem.Aligned(len(data))
	copy(buf, data)
	return f.WriteAt([][]byte{buf}, at, false)
}
