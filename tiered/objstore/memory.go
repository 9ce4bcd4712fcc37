package objstore

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Memory is a Store for tests and the simulator.
type Memory struct {
	// Fault, if set, is asked about each request. An error before keeps the request from having any effect; one after is
	// a lost reply. The ops are put (which ends an upload too), part, get, copy, list, delete and abandon.
	Fault func(op, key string) (before, after error)

	*contents
	counts Counts
	closed bool
}

// contents is what the views of a Memory share. Its lock covers their own fields too.
type contents struct {
	mu      sync.Mutex
	objects map[string][]byte
	pending map[Pending]bool
	uploads int
}

// NewMemory returns an empty store.
func NewMemory() *Memory {
	return &Memory{contents: &contents{objects: map[string][]byte{}, pending: map[Pending]bool{}}}
}

// View returns another handle on the same objects, with its own Fault, Counts and Close.
func (m *Memory) View() *Memory { return &Memory{contents: m.contents} }

// request asks Fault with no lock held, so that the hook may block or use the store.
func (m *Memory) request(op, key string, count *int64, do func() error) error {
	var err, after error
	if m.Fault != nil {
		err, after = m.Fault(op, key)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return ErrClosed
	}
	if *count++; err == nil {
		err = cmp.Or(do(), after)
	}
	if err != nil {
		m.counts.Errors++
		return fmt.Errorf("%s %s: %w", op, key, err)
	}
	return nil
}

// Put implements Store.
func (m *Memory) Put(key string, data []byte) error {
	return m.request("put", key, &m.counts.Puts, func() error {
		m.objects[key] = slices.Clone(data)
		m.counts.BytesOut += int64(len(data))
		return nil
	})
}

// ReadAt implements Store.
func (m *Memory) ReadAt(key string, p []byte, at int64) error {
	return m.request("get", key, &m.counts.Gets, func() error {
		data, ok := m.objects[key]
		if !ok {
			return ErrNotFound
		} else if at < 0 || at > int64(len(data)-len(p)) {
			return io.ErrUnexpectedEOF
		}
		m.counts.BytesIn += int64(copy(p, data[at:]))
		return nil
	})
}

// Copy implements Store.
func (m *Memory) Copy(from, to string) error {
	return m.request("copy", to, &m.counts.Puts, func() error {
		data, ok := m.objects[from]
		if !ok {
			return ErrNotFound
		}
		m.objects[to] = data
		return nil
	})
}

// List implements Store.
func (m *Memory) List(prefix string) (entries []Entry, err error) {
	err = m.request("list", prefix, &m.counts.Lists, func() error {
		for key, data := range m.objects {
			if strings.HasPrefix(key, prefix) {
				entries = append(entries, Entry{key, int64(len(data))})
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(entries, byKey)
	return entries, nil
}

// Folders implements Store.
func (m *Memory) Folders(prefix string) ([]string, error) {
	entries, err := m.List(prefix)
	names := map[string]bool{}
	for _, e := range entries {
		if name, _, ok := strings.Cut(e.Key[len(prefix):], "/"); ok {
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names)), err
}

// Delete implements Store. Each key is a request, so a fault may leave some of them.
func (m *Memory) Delete(keys ...string) error {
	for _, key := range keys {
		if err := m.request("delete", key, &m.counts.Deletes, func() error {
			delete(m.objects, key)
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// Unfinished implements Store. An upload is unfinished from its first Write.
func (m *Memory) Unfinished(prefix string) (found []Pending, err error) {
	err = m.request("list", prefix, &m.counts.Lists, func() error {
		for p := range m.pending {
			if strings.HasPrefix(p.Key, prefix) {
				found = append(found, p)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(found, byKeyAndID)
	return found, nil
}

// Abandon implements Store.
func (m *Memory) Abandon(p Pending) error {
	return m.request("abandon", p.Key, &m.counts.Deletes, func() error {
		delete(m.pending, p)
		return nil
	})
}

// Check implements Store.
func (m *Memory) Check() error {
	return m.request("list", "", &m.counts.Lists, func() error { return nil })
}

// Local implements Store.
func (m *Memory) Local() bool { return false }

// Counts implements Store.
func (m *Memory) Counts() Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.counts
}

// Close implements Store.
func (m *Memory) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
}

// Create implements Store.
func (m *Memory) Create(key string) Upload { return &memoryUpload{store: m, name: Pending{Key: key}} }

type memoryUpload struct {
	store *Memory
	name  Pending
	data  []byte
}

func (u *memoryUpload) Write(p []byte) (int, error) {
	m := u.store
	// Writes are not billed, as a small object is one PUT however it is written.
	if err := m.request("part", u.name.Key, new(int64), func() error {
		if u.name.ID == "" {
			m.uploads++
			u.name.ID = strconv.Itoa(m.uploads)
			m.pending[u.name] = true
		}
		u.data = append(u.data, p...)
		return nil
	}); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (u *memoryUpload) Finish() error {
	m := u.store
	return m.request("put", u.name.Key, &m.counts.Puts, func() error {
		if u.name.ID != "" && !m.pending[u.name] {
			return fmt.Errorf("the upload was abandoned: %w", ErrNotFound)
		}
		delete(m.pending, u.name)
		m.objects[u.name.Key] = u.data
		m.counts.BytesOut += int64(len(u.data))
		return nil
	})
}

func (u *memoryUpload) Abort() {
	if u.name.ID != "" {
		// What this fails to discard is left for the sweep.
		_ = u.store.Abandon(u.name)
	}
}
