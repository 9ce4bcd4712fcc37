package disk

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// lockPatience covers the moment that the kernel takes to finish the writes of a process that was killed.
const lockPatience = 2 * time.Second

// maxBuffers is the kernel's IOV_MAX.
const maxBuffers = 1024

// OS is the machine's file system.
type OS struct {
	buffered sync.Once
	locks    []int32
}

// Open implements FS.
func (o *OS) Open(path string, create bool) (File, error) {
	flags := unix.O_RDWR | unix.O_CLOEXEC
	if create {
		flags |= unix.O_CREAT
	}
	fd, err := unix.Open(path, flags|unix.O_DIRECT, 0o640)
	if errors.Is(err, unix.EINVAL) {
		o.buffered.Do(func() {
			slog.Warn("the file system refuses O_DIRECT; flushed writes go through the page cache", "path", path)
		})
		fd, err = unix.Open(path, flags, 0o640)
	}
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return osFile(fd), nil
}

// Mkdir implements FS.
func (*OS) Mkdir(path string) error {
	if err := os.Mkdir(path, 0o750); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

// List implements FS.
func (*OS) List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, err
}

// Rename implements FS.
func (*OS) Rename(from, to string) error { return os.Rename(from, to) }

// Remove implements FS.
func (*OS) Remove(path string) error { return os.RemoveAll(path) }

// SyncDir implements FS.
func (*OS) SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// Space implements FS.
func (*OS) Space(dir string) (free, total int64, err error) {
	var st unix.Statfs_t
	err = unix.Statfs(dir, &st)
	return int64(st.Bavail) * st.Frsize, int64(st.Blocks) * st.Frsize, os.NewSyscallError("statfs", err)
}

// Lock implements FS. It must be called before any ring is made.
func (o *OS) Lock(dir string) (io.Closer, error) {
	d, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(2 * time.Millisecond) {
		switch err := unix.Flock(int(d.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
		case err == nil:
			o.locks = append(o.locks, int32(d.Fd()))
			return dirLock{d}, nil
		case !errors.Is(err, unix.EWOULDBLOCK):
			return nil, errors.Join(os.NewSyscallError("flock", err), d.Close())
		case time.Now().After(deadline):
			return nil, errors.Join(ErrLocked, d.Close())
		}
	}
}

type dirLock struct{ dir *os.File }

// Close unlocks outright, because a closed ring keeps its reference to the file a little longer.
func (l dirLock) Close() error {
	return errors.Join(unix.Flock(int(l.dir.Fd()), unix.LOCK_UN), l.dir.Close())
}

type osFile int

func (f osFile) ReadAt(p []byte, at int64) (int, error) {
	n, err := unix.Pread(int(f), p, at)
	return max(n, 0), os.NewSyscallError("pread", err)
}

func (f osFile) WriteAt(buffers [][]byte, at int64, sync bool) error {
	flags := 0
	if sync {
		flags = unix.RWF_DSYNC
	}
	for len(buffers) > 0 {
		n, err := unix.Pwritev2(int(f), buffers[:min(len(buffers), maxBuffers)], at, flags)
		if err != nil {
			return os.NewSyscallError("pwritev2", err)
		}
		buffers, at = after(buffers, n), at+int64(n)
	}
	return nil
}

// after returns what is left of buffers once n bytes are written. It leaves its argument as it is.
func after(buffers [][]byte, n int) [][]byte {
	for len(buffers) > 0 && n >= len(buffers[0]) {
		n, buffers = n-len(buffers[0]), buffers[1:]
	}
	if n == 0 {
		return buffers
	}
	return append([][]byte{buffers[0][n:]}, buffers[1:]...)
}

func (f osFile) Allocate(at, length int64) error {
	err := unix.Fallocate(int(f), 0, at, length)
	for errors.Is(err, unix.EINTR) {
		err = unix.Fallocate(int(f), 0, at, length)
	}
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil // the writes themselves will allocate
	}
	return os.NewSyscallError("fallocate", err)
}

func (f osFile) Truncate(size int64) error {
	return os.NewSyscallError("ftruncate", unix.Ftruncate(int(f), size))
}

func (f osFile) Sync() error { return os.NewSyscallError("fdatasync", unix.Fdatasync(int(f))) }

func (f osFile) Close() error { return os.NewSyscallError("close", unix.Close(int(f))) }

func (f osFile) Size() (int64, error) {
	var st unix.Stat_t
	err := unix.Fstat(int(f), &st)
	return st.Size, os.NewSyscallError("fstat", err)
}
