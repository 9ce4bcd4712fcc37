package broker

import (
	"cmp"
	"sync"
)

// pool runs work in order of arrival, on a bounded number of goroutines that exist only while there is work.
type pool struct {
	mu      sync.Mutex
	queue   []func()
	spare   int
	workers sync.WaitGroup
}

func newPool(size int) *pool { return &pool{spare: size} }

func (p *pool) run(work func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queue = append(p.queue, work); p.spare > 0 {
		p.spare--
		p.workers.Go(func() {
			for work := p.take(); work != nil; work = p.take() {
				work()
			}
		})
	}
}

func (p *pool) take() func() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		p.spare++
		return nil
	}
	work := p.queue[0]
	p.queue[0], p.queue = nil, p.queue[1:]
	return work
}

// each runs work for 0 to n-1, waits, and returns the first error.
func (p *pool) each(n int, work func(i int) error) error {
	errs := make([]error, n)
	var all sync.WaitGroup
	all.Add(n)
	for i := range n {
		p.run(func() {
			defer all.Done()
			errs[i] = work(i)
		})
	}
	all.Wait()
	return cmp.Or(errs...)
}

func (p *pool) wait() { p.workers.Wait() }
