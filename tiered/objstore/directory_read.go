package objstore

import (
	"errors"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// directAlignment suits O_DIRECT on disks with sectors of any usual size.
const directAlignment = 4096

// reading gives an object's file to read, which returns the range that it touched.
func (d *directory) reading(key string, read func(*os.File) (at, n int64, err error)) error {
	f, err := d.root.Open(key)
	if err != nil {
		return err
	}
	// Callers read ahead by themselves. The advice changes no result, so its errors do not count.
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_RANDOM)
	at, n, err := read(f)
	page := int64(os.Getpagesize()) // the kernel keeps pages that the range covers only in part
	_ = unix.Fadvise(int(f.Fd()), at-at%page, n+2*page, unix.FADV_DONTNEED)
	return errors.Join(err, f.Close())
}

func (d *directory) ReadAt(key string, p []byte, at int64) error {
	return d.do("reading", key, &d.counts.Gets, func() error {
		return d.reading(key, func(f *os.File) (int64, int64, error) {
			n := readDirect(f, p, at)
			rest, err := f.ReadAt(p[n:], at+int64(n))
			n += rest
			d.add(&d.counts.BytesIn, n)
			if err == io.EOF {
				err = io.ErrUnexpectedEOF
			}
			return at, int64(n), err
		})
	})
}

func (d *directory) Copy(from, to string) error {
	return d.do("copying", from, &d.counts.Gets, func() error {
		return d.reading(from, func(f *os.File) (int64, int64, error) {
			u := d.Create(to)
			n, err := io.CopyBuffer(u, struct{ io.Reader }{f}, make([]byte, 1<<20))
			if err != nil {
				u.Abort()
				return 0, n, err
			}
			return 0, n, u.Finish()
		})
	})
}

// readDirect reads the whole blocks at the start of an aligned buffer past the page cache, for a fraction of the CPU.
// It returns how far it got: an ordinary read does the rest, and meets any error again.
func readDirect(f *os.File, p []byte, at int64) int {
	p = p[:len(p)-len(p)%directAlignment]
	if len(p) == 0 || at%directAlignment != 0 || uintptr(unsafe.Pointer(&p[0]))%directAlignment != 0 {
		return 0
	}
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETFL, unix.O_DIRECT); err != nil {
		return 0 // the file system has no direct I/O
	}
	n, _ := f.ReadAt(p, at)
	_, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, 0) // if this fails, so does the ordinary read
	return n
}
