package load

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	never          = time.Duration(math.MaxInt64)
	stopPollMillis = 20
	timerToken     = -1
	maxEvents      = 256
)

// client is a producer or a consumer on one connection. Times count from the start of the run.
type client interface {
	// send writes whatever is due and allowed.
	send(now time.Duration) error
	// receive takes one response, which is valid during the call only.
	receive(response []byte) error
	// wakeAt is when send has more to do even if the socket stays quiet.
	wakeAt() time.Duration
}

// worker drives its share of the clients from one thread, with one epoll and, for pacing finer than Go's timers,
// one timerfd.
type worker struct {
	run     *run
	epoll   int
	timer   int
	clients []client
	conns   []*conn

	now      time.Duration // when the latest wait ended
	requests []byte        // inFlight copies of the template: shared by the producers, so that they stay in the cache
	acked    []int64       // records, by partition
	ack      Histogram
	delivery Histogram

	produced, consumed, replayed atomic.Int64 // records
}

func newWorker(r *run) (*worker, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll: %w", err)
	}
	timer, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		_ = unix.Close(epoll)
		return nil, fmt.Errorf("create a timer: %w", err)
	}
	w := &worker{run: r, epoll: epoll, timer: timer}
	if topic := r.plan.Topic; topic != nil {
		w.requests = bytes.Repeat(topic.template.request, inFlight)
		w.acked = make([]int64, len(topic.ends))
	}
	return w, nil
}

func (w *worker) close() {
	for _, c := range w.conns {
		_ = unix.Close(c.fd)
	}
	_ = unix.Close(w.timer)
	_ = unix.Close(w.epoll)
}

func (w *worker) control(op, fd, token int, events uint32) error {
	if err := unix.EpollCtl(w.epoll, op, fd, &unix.EpollEvent{Events: events, Fd: int32(token)}); err != nil {
		return fmt.Errorf("watch a socket: %w", err)
	}
	return nil
}

func (w *worker) loop() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := w.begin(); err != nil {
		return err
	}
	paced := w.run.plan.Rate > 0 || w.run.plan.Replay.Rate > 0
	events := make([]unix.EpollEvent, maxEvents)
	armed := never
	for !w.run.stopped.Load() {
		var err error
		if paced {
			if armed, err = w.pace(armed); err != nil {
				return err
			}
		}
		n, err := unix.EpollWait(w.epoll, events, stopPollMillis)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("wait for sockets: %w", err)
		}
		w.now = w.run.clock()
		for _, event := range events[:max(n, 0)] {
			if err := w.handle(event); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *worker) begin() error {
	// Edge-triggered, so that the timer need never be read.
	if err := w.control(unix.EPOLL_CTL_ADD, w.timer, timerToken, unix.EPOLLIN|unix.EPOLLET); err != nil {
		return err
	}
	w.now = w.run.clock()
	for i, c := range w.conns {
		if err := w.control(unix.EPOLL_CTL_ADD, c.fd, i, unix.EPOLLIN); err != nil {
			return err
		}
		if err := w.send(i); err != nil {
			return err
		}
	}
	return nil
}

// pace lets every client send what is due, and arms the timer for the next that will be.
func (w *worker) pace(armed time.Duration) (time.Duration, error) {
	w.now = w.run.clock()
	next := never
	for i, c := range w.clients {
		if c.wakeAt() <= w.now {
			if err := w.send(i); err != nil {
				return never, err
			}
		}
		next = min(next, c.wakeAt())
	}
	if next == never || next == armed {
		return next, nil
	}
	wait := unix.NsecToTimespec(int64(max(next-w.run.clock(), 1)))
	if err := unix.TimerfdSettime(w.timer, 0, &unix.ItimerSpec{Value: wait}, nil); err != nil {
		return never, fmt.Errorf("set a timer: %w", err)
	}
	return next, nil
}

func (w *worker) handle(event unix.EpollEvent) error {
	i := int(event.Fd)
	if i == timerToken {
		return nil
	}
	if event.Events&unix.EPOLLOUT != 0 {
		w.conns[i].full = false
	}
	if event.Events&^unix.EPOLLOUT != 0 {
		if err := w.conns[i].read(w.clients[i]); err != nil {
			return err
		}
	}
	return w.send(i)
}

func (w *worker) send(i int) error {
	if err := w.clients[i].send(w.now); err != nil {
		return err
	}
	c := w.conns[i]
	if c.full == c.watching {
		return nil
	}
	c.watching = c.full
	if c.full {
		return w.control(unix.EPOLL_CTL_MOD, c.fd, i, unix.EPOLLIN|unix.EPOLLOUT)
	}
	return w.control(unix.EPOLL_CTL_MOD, c.fd, i, unix.EPOLLIN)
}
