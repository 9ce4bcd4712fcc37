package objstore

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// partial joins a key and an upload's id into the name of its temporary file, which lies beside the object.
const partial = ".partial-"

// directory keeps each object in a file. Several processes may share it. It leaves nothing in the page cache, which
// a replay would otherwise fill.
type directory struct {
	meter
	root   *os.Root
	closed atomic.Bool
}

func openDirectory(dir string) (Store, error) {
	d := &directory{}
	err := os.MkdirAll(dir, 0o750)
	if err == nil {
		d.root, err = os.OpenRoot(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: tiered.url must name a directory that this user can write: %w", ErrRefused, err)
	}
	return d, nil
}

// do runs and counts one request about a key, or about a prefix's folder.
func (d *directory) do(verb, key string, count *int64, request func() error) error {
	if d.closed.Load() {
		return ErrClosed
	}
	d.add(count, 1)
	err := checkKey(key)
	if strings.Contains(key, partial) {
		err = fmt.Errorf("%w: a key cannot contain %s", ErrRefused, partial)
	} else if err == nil || key == "" {
		err = request()
	}
	switch {
	case err == nil:
		return nil
	case d.closed.Load():
		return ErrClosed
	case errors.Is(err, fs.ErrNotExist):
		err = ErrNotFound
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EROFS):
		err = fmt.Errorf("%w: tiered.url must name a directory that this user can read and write: %w", ErrRefused, err)
	}
	d.add(&d.counts.Errors, 1)
	return fmt.Errorf("%s %s: %w", verb, path.Join(d.root.Name(), key), err)
}

func (d *directory) Put(key string, data []byte) error {
	u := d.Create(key)
	_, _ = u.Write(data) // Finish returns its error
	return u.Finish()
}

// walk visits the files whose names start with prefix. What is deleted meanwhile is passed over.
func (d *directory) walk(prefix string, visit func(name string, file fs.DirEntry) error) error {
	folder := prefix[:max(strings.LastIndexByte(prefix, '/'), 0)]
	return d.do("listing", folder, &d.counts.Lists, func() error {
		if err := d.present(); err != nil {
			return err
		}
		return fs.WalkDir(d.root.FS(), cmp.Or(folder, "."), func(name string, e fs.DirEntry, err error) error {
			switch {
			case err != nil:
			case e.IsDir() && name != cmp.Or(folder, ".") && !strings.HasPrefix(name, prefix), name == "lost+found":
				return fs.SkipDir
			case !e.IsDir() && strings.HasPrefix(name, prefix):
				err = visit(name, e)
			}
			return unlessMissing(err)
		})
	})
}

// present keeps a directory that has been removed from passing for an empty one.
func (d *directory) present() error {
	_, err := os.Stat(d.root.Name())
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: the directory of tiered.url has gone: put it back, and restart", ErrRefused)
	}
	return err
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (d *directory) List(prefix string) ([]Entry, error) {
	var entries []Entry
	if err := d.walk(prefix, func(name string, file fs.DirEntry) error {
		info, err := file.Info()
		if err == nil && !strings.Contains(name, partial) {
			entries = append(entries, Entry{name, info.Size()})
		}
		return err
	}); err != nil {
		return nil, err
	}
	slices.SortFunc(entries, byKey)
	return entries, nil
}

// Folders looks for one object in each folder, because a bucket has no folder without one.
func (d *directory) Folders(prefix string) (names []string, err error) {
	folder := strings.TrimSuffix(prefix, "/")
	var inside []fs.DirEntry
	if err := d.do("listing", folder, &d.counts.Lists, func() error {
		inside, err = fs.ReadDir(d.root.FS(), cmp.Or(folder, "."))
		return cmp.Or(unlessMissing(err), d.present())
	}); err != nil {
		return nil, err
	}
	for _, e := range slices.DeleteFunc(inside, func(e fs.DirEntry) bool { return !e.IsDir() }) {
		if err := d.walk(prefix+e.Name()+"/", func(name string, _ fs.DirEntry) error {
			if strings.Contains(name, partial) {
				return nil
			}
			names = append(names, e.Name())
			return fs.SkipAll
		}); err != nil {
			return nil, err
		}
	}
	return names, nil
}

func (d *directory) Unfinished(prefix string) ([]Pending, error) {
	var found []Pending
	if err := d.walk(prefix, func(name string, _ fs.DirEntry) error {
		if key, id, ok := strings.Cut(name, partial); ok {
			found = append(found, Pending{key, id})
		}
		return nil
	}); err != nil {
		return nil, err
	}
	slices.SortFunc(found, byKeyAndID)
	return found, nil
}

func (d *directory) Delete(keys ...string) error {
	for i, key := range keys {
		if err := d.do("deleting", key, &d.counts.Deletes, func() error {
			err := unlessMissing(d.root.Remove(key))
			if err != nil || i+1 < len(keys) && path.Dir(keys[i+1]) == path.Dir(key) {
				return err
			}
			return d.prune(path.Dir(key))
		}); err != nil {
			return err
		}
	}
	return nil
}

func (d *directory) Abandon(p Pending) error {
	return d.do("abandoning", p.Key, &d.counts.Deletes, func() error {
		if err := unlessMissing(d.root.Remove(p.Key + partial + p.ID)); err != nil {
			return err
		}
		return d.prune(path.Dir(p.Key))
	})
}

// prune removes a folder and its parents while they are empty, and makes the removals durable.
func (d *directory) prune(folder string) error {
	for folder != "." && unlessMissing(d.root.Remove(folder)) == nil {
		folder = path.Dir(folder)
	}
	return unlessMissing(d.syncFolder(folder))
}

func (d *directory) syncFolder(folder string) error {
	f, err := d.root.Open(folder)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (d *directory) Check() error { return probe(d) }
func (d *directory) Local() bool  { return true }

func (d *directory) Close() {
	d.closed.Store(true)
	_ = d.root.Close() // nothing is written through this descriptor
}

func (d *directory) Create(key string) Upload {
	return &fileUpload{store: d, name: Pending{key, rand.Text()}}
}
