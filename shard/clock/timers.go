package clock

import (
	"container/heap"
	"time"
)

// Timer is one reusable alarm. Set Fire, then hand it to Timers.Set.
type Timer struct {
	Fire  func()
	at    time.Time
	order uint64
	slot  int // position in the heap plus one; zero when not set
}

// Timers is a set of alarms that one goroutine owns. Alarms set for the same instant fire in the order they were set.
type Timers struct {
	heap  timerHeap
	count uint64
}

// Set makes t fire at the given time, in place of any earlier setting.
func (ts *Timers) Set(t *Timer, at time.Time) {
	ts.count++
	t.at, t.order = at, ts.count
	if t.slot == 0 {
		heap.Push(&ts.heap, t)
		return
	}
	heap.Fix(&ts.heap, t.slot-1)
}

// Stop cancels t if it is set.
func (ts *Timers) Stop(t *Timer) {
	if t.slot != 0 {
		heap.Remove(&ts.heap, t.slot-1)
	}
}

// Next returns the time of the earliest alarm, or the zero time if none is set.
func (ts *Timers) Next() time.Time {
	if len(ts.heap) == 0 {
		return time.Time{}
	}
	return ts.heap[0].at
}

// Run fires the alarms that are due. One set meanwhile waits for the next call.
func (ts *Timers) Run(now time.Time) {
	for last := ts.count; len(ts.heap) > 0 && !ts.heap[0].at.After(now) && ts.heap[0].order <= last; {
		t := ts.heap[0]
		heap.Remove(&ts.heap, 0)
		t.Fire()
	}
}

type timerHeap []*Timer

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool {
	if c := h[i].at.Compare(h[j].at); c != 0 {
		return c < 0
	}
	return h[i].order < h[j].order
}

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i+1, j+1
}

func (h *timerHeap) Push(x any) {
	t, _ := x.(*Timer)
	*h = append(*h, t)
	t.slot = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.slot = nil, (*h)[:last], 0
	return t
}
