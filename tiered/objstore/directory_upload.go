package objstore

import (
	"errors"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// fileUpload writes a temporary file, which Finish renames.
type fileUpload struct {
	store *directory
	name  Pending
	file  *os.File
	dirty int   // bytes written since the last flush
	err   error // the first failure, or errEnded
}

func (u *fileUpload) temporary() string { return u.name.Key + partial + u.name.ID }

func (u *fileUpload) open() (err error) {
	// A deletion, perhaps in another process, may prune a folder between the two steps.
	const tries = 100
	for try := 0; u.file == nil && try < tries; try++ {
		if err = u.store.root.MkdirAll(path.Dir(u.name.Key), 0o750); err == nil {
			u.file, err = u.store.root.OpenFile(u.temporary(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	return err
}

// step runs a request on the open file, unless an earlier one failed.
func (u *fileUpload) step(count *int64, request func() error) error {
	if u.err == nil {
		u.err = u.store.do("writing", u.name.Key, count, func() error {
			if err := u.open(); err != nil {
				return err
			}
			return request()
		})
	}
	return u.err
}

func (u *fileUpload) flush() error {
	u.dirty = 0
	err := u.file.Sync()
	_ = unix.Fadvise(int(u.file.Fd()), 0, 0, unix.FADV_DONTNEED) // only advice
	return err
}

func (u *fileUpload) Write(p []byte) (n int, err error) {
	err = u.step(new(int64), func() error {
		n, err = u.file.Write(p)
		u.store.add(&u.store.counts.BytesOut, n)
		if u.dirty += n; err == nil && u.dirty >= partBytes {
			return u.flush()
		}
		return err
	})
	return n, err
}

func (u *fileUpload) Finish() error {
	d := u.store
	defer u.Abort()
	return u.step(&d.counts.Puts, func() error {
		if err := errors.Join(u.flush(), u.file.Close()); err != nil {
			return err
		}
		if err := d.root.Rename(u.temporary(), u.name.Key); err != nil {
			return err
		}
		u.file = nil
		// Any folder on the way may be new, made by an upload that has not finished.
		for folder := u.name.Key; folder != "."; {
			folder = path.Dir(folder)
			if err := d.syncFolder(folder); err != nil {
				return err
			}
		}
		return nil
	})
}

func (u *fileUpload) Abort() {
	if u.file != nil {
		// What this fails to discard is left for the sweep.
		_, _ = u.file.Close(), u.store.Abandon(u.name)
	}
	u.file, u.err = nil, errEnded
}
