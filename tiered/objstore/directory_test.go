package objstore_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"millrace/tiered/objstore"
)

func isEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Fatalf("%s holds %v (%v)", dir, left, err)
	}
}

func TestKeysStayInsideTheDirectory(t *testing.T) {
	outside := t.TempDir()
	dir := filepath.Join(outside, "tier")
	s := open(t, objstore.Options{URL: "file://" + dir})
	for _, key := range []string{"../x", "a/../../x", outside + "/x", "a//b", "a/", "x.partial-1"} {
		fails(t, s.Put(key, nil), objstore.ErrRefused)
		fails(t, s.Delete(key), objstore.ErrRefused)
	}
	must(t, os.Symlink(outside, filepath.Join(dir, "link")))
	if s.Put("link/x", nil) == nil {
		t.Error("a link led out of the directory")
	}
	must(t, os.RemoveAll(dir))
	isEmpty(t, outside)
}

func TestAnAlignedReadMayHaveARaggedEnd(t *testing.T) {
	const block = 4096
	s, data := open(t, objstore.Options{URL: "file://" + t.TempDir()}), noise(3*block+5)
	must(t, s.Put("k", data))
	aligned := make([]byte, 1<<20) // a large allocation starts on a page
	if must(t, s.ReadAt("k", aligned[:2*block+5], block)); !bytes.Equal(aligned[:2*block+5], data[block:]) {
		t.Error("read other bytes than were written")
	}
	fails(t, s.ReadAt("k", aligned[:3*block], block), io.ErrUnexpectedEOF)
}

func TestEmptyFoldersGo(t *testing.T) {
	dir := t.TempDir()
	s := open(t, objstore.Options{URL: "file://" + dir})
	must(t, s.Check())
	must(t, s.Put("a/b/c", nil))
	u := s.Create("a/d/e")
	_, err := u.Write([]byte{1})
	must(t, err)
	must(t, s.Delete("a/b/c"))
	u.Abort()
	isEmpty(t, dir)
}

func TestADirectoryThatHasGoneIsNotAnEmptyOne(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "tier")
	s := open(t, objstore.Options{URL: "file://" + dir})
	must(t, os.Remove(dir))
	for _, prefix := range []string{"", "a/b/"} {
		_, err := s.List(prefix)
		refused(t, err, "tiered.url")
	}
}

func TestAFileIsNoDirectory(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	_, err := objstore.Open(objstore.Options{URL: "file://" + file})
	refused(t, err, "tiered.url")
}
