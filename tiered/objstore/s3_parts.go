package objstore

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// partBytes is the size of every part but an object's last: stores want at least 5 MiB, and some want them equal.
const partBytes = 8 << 20

// part is a buffer off the Go heap, so that it does not raise the collector's target. The memory lasts as long as the
// part is referred to.
type part struct{ data []byte }

// partPool is the buffers of all of a store's uploads.
type partPool struct {
	free     chan *part // nil stands for one that is not mapped yet
	inFlight atomic.Int32
}

func newPartPool(memory int64) *partPool {
	pool := &partPool{free: make(chan *part, max(memory/partBytes, 2))}
	for range cap(pool.free) {
		pool.free <- nil
	}
	return pool
}

var errNoBuffer = errors.New("uploads that are not being written hold all the upload memory: try again, or raise memory.bytes")

// take waits for a buffer. One in flight is sure to come back; the others may belong to uploads that wait for this
// very worker, so it waits for those only so long.
func (pool *partPool) take(life context.Context, limit time.Duration) (*part, error) {
	for {
		select {
		case p := <-pool.free:
			if p != nil {
				return p, nil
			}
			return pool.allocate()
		case <-life.Done():
			return nil, ErrClosed
		case <-time.After(limit):
			if pool.inFlight.Load() == 0 && len(pool.free) == 0 {
				return nil, errNoBuffer
			}
		}
	}
}

func (pool *partPool) allocate() (*part, error) {
	data, err := unix.Mmap(-1, 0, partBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		pool.free <- nil
		return nil, fmt.Errorf("mapping an upload buffer: %w", err)
	}
	p := &part{data[:0]}
	runtime.AddCleanup(p, func(data []byte) { _ = unix.Munmap(data) }, data)
	return p, nil
}

func (pool *partPool) give(p *part) {
	p.data = p.data[:0]
	pool.free <- p
}
