package objstore

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
)

// Open returns the store that the options name. It sends no request: Check does.
func Open(o Options) (Store, error) {
	at, err := o.locate()
	switch {
	case err != nil:
		return nil, err
	case at.dir != "":
		return openDirectory(at.dir)
	}
	return openBucket(o, at)
}

// probe takes one small object through its life. Its key is fresh, so that nodes may probe at the same time.
func probe(s Store) error {
	key := ".check-" + rand.Text()
	if err := s.Put(key, []byte(key)); err != nil {
		return err
	}
	if err := readProbe(s, key); err != nil {
		return errors.Join(err, s.Delete(key))
	}
	return s.Delete(key)
}

func readProbe(s Store, key string) error {
	got := make([]byte, len(key))
	if err := s.ReadAt(key, got, 0); err != nil {
		return err
	}
	listed, err := s.List(key)
	if err != nil {
		return err
	}
	if len(listed) != 1 || !bytes.Equal(got, []byte(key)) {
		return fmt.Errorf("%w: it does not list or return an object that was just written: tiered.url must name a strongly consistent store", ErrRefused)
	}
	_, err = s.Unfinished(key)
	return err
}

// meter keeps a store's Counts.
type meter struct {
	mu     sync.Mutex
	counts Counts
}

// add adds to one field of counts.
func (m *meter) add(field *int64, n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	*field += int64(n)
}

func (m *meter) Counts() Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.counts
}
