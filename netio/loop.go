package netio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Loop is the event loop of one shard. Socket events only mark their connections, so that one step serves all that a poll
// found.
type Loop struct {
	poller  poller
	bell    int // an eventfd. It is edge-triggered, so nothing needs to read it
	rung    atomic.Bool
	timer   int
	alarm   time.Time
	sockets []*Conn // by descriptor
	iovecs  []unix.Iovec
}

// NewLoop returns a loop that is not yet running.
func NewLoop() (*Loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	l := &Loop{poller: poller{fd: epoll}}
	var bellErr, timerErr error
	l.bell, bellErr = unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	l.timer, timerErr = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err := errors.Join(bellErr, timerErr, l.poller.add(l.bell, unix.EPOLLIN), l.poller.add(l.timer, unix.EPOLLIN)); err != nil {
		l.Close()
		return nil, fmt.Errorf("making an event loop: %w", err)
	}
	return l, nil
}

// Close frees a loop that has stopped, and that nobody will wake.
func (l *Loop) Close() { _, _, _ = unix.Close(l.poller.fd), unix.Close(l.bell), unix.Close(l.timer) }

// Bell is an eventfd whose every signal causes a step.
func (l *Loop) Bell() int { return l.bell }

var one = binary.NativeEndian.AppendUint64(nil, 1)

// Wake causes a step. Any goroutine may call it.
func (l *Loop) Wake() {
	if !l.rung.Swap(true) {
		_, _ = rawCall(unix.SYS_WRITE, l.bell, &one[0], len(one)) // it fails only when rung 2^64 times
	}
}

// Next says when a step is needed, if nothing happens before.
type Next struct {
	At   time.Time // zero for never
	Now  bool
	Stop bool
}

// Run steps until a step says to stop.
func (l *Loop) Run(step func() Next) error {
	for {
		l.rung.Store(false)
		next := step()
		if next.Stop {
			return nil
		}
		l.setAlarm(next)
		events, err := l.poller.wait(!next.Now)
		if err != nil {
			return err
		}
		for _, event := range events {
			switch fd := int(event.Fd); {
			case fd == l.timer:
				l.alarm = time.Time{}
			case fd != l.bell && l.sockets[fd] != nil:
				notify(l.sockets[fd], event.Events)
			}
		}
	}
}

func notify(c *Conn, events uint32) {
	const failed = unix.EPOLLERR | unix.EPOLLHUP
	const hungUp = failed | unix.EPOLLRDHUP
	if events&(unix.EPOLLIN|hungUp) != 0 {
		c.Readable(events&hungUp != 0)
	}
	if events&(unix.EPOLLOUT|failed) != 0 {
		c.Writable()
	}
}

// setAlarm leaves one that is too early: that costs one empty step, and moving it would cost a call on every one.
func (l *Loop) setAlarm(next Next) {
	if next.Now || next.At.IsZero() || !l.alarm.IsZero() && !next.At.Before(l.alarm) {
		return
	}
	l.alarm = next.At
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(max(int64(time.Until(next.At)), 1))}
	if _, _, errno := unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(l.timer), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0); errno != 0 {
		panic(os.NewSyscallError("timerfd_settime", errno))
	}
}
