package netio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	gnet "github.com/panjf2000/gnet/v2/pkg/errors"
	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"golang.org/x/sys/unix"
)

// Loop is the event loop of one shard, on gnet's poller. Socket events only mark their connections and ring the loop's
// eventfd, so that one step serves all that a poll found.
type Loop struct {
	poller  *netpoll.Poller
	bell    int // an eventfd. It is edge-triggered, so nothing needs to read it
	rung    atomic.Bool
	timer   int
	alarm   time.Time
	sockets []*Conn // by descriptor
	iovecs  []unix.Iovec
}

// NewLoop returns a loop that is not yet running.
func NewLoop() (*Loop, error) {
	poller, err := netpoll.OpenPoller()
	if err != nil {
		return nil, err
	}
	l := &Loop{poller: poller}
	var bellErr, timerErr error
	l.bell, bellErr = unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	l.timer, timerErr = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err := errors.Join(bellErr, timerErr,
		poller.AddRead(&netpoll.PollAttachment{FD: l.bell}, true), poller.AddRead(&netpoll.PollAttachment{FD: l.timer}, true)); err != nil {
		l.Close()
		return nil, fmt.Errorf("making an event loop: %w", err)
	}
	return l, nil
}

// Close frees a loop that has stopped, and that nobody will wake.
func (l *Loop) Close() { _, _, _ = l.poller.Close(), unix.Close(l.bell), unix.Close(l.timer) }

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
	l.Wake()
	err := l.poller.Polling(func(fd int, event netpoll.IOEvent, _ netpoll.IOFlags) error {
		switch fd {
		case l.bell:
			l.rung.Store(false)
			return l.await(step())
		case l.timer:
			l.alarm = time.Time{}
		default:
			if c := l.sockets[fd]; c != nil {
				notify(c, event)
			}
		}
		l.Wake()
		return nil
	})
	if errors.Is(err, gnet.ErrEngineShutdown) {
		return nil
	}
	return err
}

func notify(c *Conn, event netpoll.IOEvent) {
	const hungUp = netpoll.ErrEvents | unix.EPOLLRDHUP
	if event&(netpoll.ReadEvents|hungUp) != 0 {
		c.Readable(event&hungUp != 0)
	}
	if event&(netpoll.WriteEvents|netpoll.ErrEvents) != 0 {
		c.Writable()
	}
}

func (l *Loop) await(next Next) error {
	switch {
	case next.Stop:
		return gnet.ErrEngineShutdown
	case next.Now:
		l.Wake()
	case !next.At.IsZero() && (l.alarm.IsZero() || next.At.Before(l.alarm)):
		// An alarm that is too early stays set: it costs one empty step, and moving it would cost a call on every one.
		l.alarm = next.At
		spec := unix.ItimerSpec{Value: unix.NsecToTimespec(max(int64(time.Until(next.At)), 1))}
		if err := unix.TimerfdSettime(l.timer, 0, &spec, nil); err != nil {
			panic(os.NewSyscallError("timerfd_settime", err))
		}
	}
	return nil
}
