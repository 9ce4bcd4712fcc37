package objstore_test

import (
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
