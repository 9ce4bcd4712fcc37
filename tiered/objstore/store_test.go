package objstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"testing"

	"millrace/tiered/objstore"
	"millrace/tiered/objstore/objstoretest"
)

const part = objstore.PartBytes

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// lists checks the answer of List, Folders or Unfinished.
func lists[T any](t *testing.T, list func(string) ([]T, error), prefix string, want ...T) {
	t.Helper()
	got, err := list(prefix)
	must(t, err)
	if len(got)+len(want) > 0 && !reflect.DeepEqual(got, want) {
		t.Fatalf("under %q: got %v, want %v", prefix, got, want)
	}
}

func open(t *testing.T, o objstore.Options) objstore.Store {
	t.Helper()
	s, err := objstore.Open(o)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(data) // never fails
	return data
}

func upload(s objstore.Store, key string, data []byte) error {
	u := s.Create(key)
	for piece := range slices.Chunk(data, 1_000_003) {
		if _, err := u.Write(piece); err != nil {
			u.Abort()
			return err
		}
	}
	return u.Finish()
}

func holds(t *testing.T, s objstore.Store, key string, want []byte) {
	t.Helper()
	lists(t, s.List, key, objstore.Entry{Key: key, Size: int64(len(want))})
	got := make([]byte, len(want))
	if must(t, s.ReadAt(key, got, 0)); !bytes.Equal(got, want) {
		t.Fatalf("%s holds other bytes than were written", key)
	}
}

func onEveryStore(t *testing.T, test func(*testing.T, objstore.Store)) {
	t.Run("memory", func(t *testing.T) { test(t, objstore.NewMemory()) })
	t.Run("directory", func(t *testing.T) { test(t, open(t, objstore.Options{URL: "file://" + t.TempDir()})) })
	t.Run("s3", func(t *testing.T) { test(t, open(t, objstoretest.New(t).Options())) })
}

func TestUploadsOfAnySizeReadBack(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s objstore.Store) {
		for _, size := range []int{0, 1, part, part + 1, 2 * part} {
			key, data := fmt.Sprintf("a/%d.data", size), noise(size)
			must(t, upload(s, key, data))
			holds(t, s, key, data)
		}
		lists(t, s.Unfinished, "")
	})
}

func TestAReadIsWholeOrFails(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s objstore.Store) {
		must(t, s.Put("k", []byte("0123456789")))
		got := make([]byte, 4)
		if must(t, s.ReadAt("k", got, 6)); string(got) != "6789" {
			t.Fatalf("read %q", got)
		}
		if counts, want := s.Counts(), (objstore.Counts{Gets: 1, Puts: 1, BytesIn: 4, BytesOut: 10}); counts != want {
			t.Fatalf("counted %+v, want %+v", counts, want)
		}
		fails(t, s.ReadAt("k", got, 7), io.ErrUnexpectedEOF)
		fails(t, s.ReadAt("k", got, 10), io.ErrUnexpectedEOF)
		fails(t, s.ReadAt("no/such", got, 0), objstore.ErrNotFound)
	})
}

func TestListingsAreOrderedAndFollowDeletes(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s objstore.Store) {
		var all []objstore.Entry
		for _, key := range []string{"a-b/x", "a/1/x", "a/10/y/z", "a/f", "ab"} {
			must(t, s.Put(key, []byte(key)))
			all = append(all, objstore.Entry{Key: key, Size: int64(len(key))})
		}
		must(t, s.Check())
		lists(t, s.List, "", all...)
		lists(t, s.List, "a/1", all[1:3]...)
		lists(t, s.List, "a/1/", all[1])
		lists(t, s.List, "none/")
		lists(t, s.Folders, "", "a", "a-b")
		lists(t, s.Folders, "a/", "1", "10")
		lists(t, s.Folders, "none/")
		must(t, s.Delete("a/10/y/z", "a/missing", "none/x"))
		lists(t, s.Folders, "a/", "1")
	})
}

func TestMoreThanAPageIsListedAndDeleted(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s objstore.Store) {
		var keys []string
		var all []objstore.Entry
		for i := range 1005 {
			keys = append(keys, fmt.Sprintf("p/%04d", i))
			all = append(all, objstore.Entry{Key: keys[i], Size: 1})
			must(t, s.Put(keys[i], []byte{1}))
		}
		lists(t, s.List, "p/", all...)
		must(t, s.Delete(keys...))
		lists(t, s.List, "")
	})
}

func TestACopyOutlivesItsSource(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s objstore.Store) {
		const source = "a b/c+d%"
		must(t, s.Put(source, []byte("old")))
		must(t, s.Put(source, []byte("newer")))
		must(t, s.Copy(source, "e/f"))
		must(t, s.Delete(source))
		holds(t, s, "e/f", []byte("newer"))
		fails(t, s.Copy(source, "g"), objstore.ErrNotFound)
	})
}

func TestAnUnfinishedUploadIsUnseenAndCanBeSwept(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s objstore.Store) {
		swept, aborted := s.Create("a/swept"), s.Create("b/aborted")
		for _, u := range []objstore.Upload{swept, aborted} {
			_, err := u.Write(noise(part + 1))
			must(t, err)
		}
		lists(t, s.List, "")
		lists(t, s.Folders, "")
		pending, err := s.Unfinished("a/")
		if must(t, err); len(pending) != 1 || pending[0].Key != "a/swept" {
			t.Fatalf("unfinished: %v", pending)
		}
		must(t, s.Abandon(pending[0]))
		must(t, s.Abandon(pending[0]))
		fails(t, swept.Finish(), objstore.ErrNotFound)
		aborted.Abort()
		lists(t, s.Unfinished, "")
		lists(t, s.List, "")
	})
}

func TestWritersAndDeletersShareAFolder(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s objstore.Store) {
		var running sync.WaitGroup
		errs := make([]error, 4)
		for i := range errs {
			running.Go(func() {
				for key, round := fmt.Sprint("a/b/c/", i), 0; round < 50 && errs[i] == nil; round++ {
					put := s.Put(key, []byte{1})
					_, list := s.List("a/")
					errs[i] = errors.Join(put, list, s.Delete(key))
				}
			})
		}
		running.Wait()
		must(t, errors.Join(errs...))
		lists(t, s.Folders, "")
	})
}

func TestAClosedStoreDoesNothing(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s objstore.Store) {
		s.Close()
		fails(t, s.Put("k", []byte{1}), objstore.ErrClosed)
		fails(t, upload(s, "k", []byte{1}), objstore.ErrClosed)
		fails(t, s.Check(), objstore.ErrClosed)
	})
}
