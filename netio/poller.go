package netio

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	maxEvents = 256
	// After a wait this long the loop expects another, and gives up its Go processor first.
	longWait = time.Millisecond
)

// The runtime keeps these two for packages that block in the kernel: see go.dev/issue/67401.
//
//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// poller is an edge-triggered epoll.
type poller struct {
	fd     int
	idle   bool
	events [maxEvents]unix.EpollEvent
}

func (p *poller) add(fd int, events uint32) error {
	event := unix.EpollEvent{Fd: int32(fd), Events: events | unix.EPOLLET | unix.EPOLLRDHUP}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &event))
}

func (p *poller) remove(fd int) error { return unix.EpollCtl(p.fd, unix.EPOLL_CTL_DEL, fd, nil) }

// wait returns the events that there are, and if told to blocks until there are some or a signal comes. They are valid until the next call.
func (p *poller) wait(block bool) ([]unix.EpollEvent, error) {
	n, errno := p.poll(0)
	if n == 0 && block {
		began := time.Now()
		if p.idle {
			n, errno = p.sleep()
		} else {
			n, _, errno = unix.Syscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd), uintptr(unsafe.Pointer(&p.events)), maxEvents, forever, 0, 0)
		}
		p.idle = time.Since(began) > longWait || errno == unix.EINTR && p.idle
	}
	switch errno {
	case 0:
		return p.events[:n], nil
	case unix.EINTR:
		return nil, nil
	}
	return nil, os.NewSyscallError("epoll_pwait", errno)
}

const forever = ^uintptr(0)

//go:nosplit
func (p *poller) poll(millis uintptr) (uintptr, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd), uintptr(unsafe.Pointer(&p.events)), maxEvents, millis, 0, 0)
	return n, errno
}

// sleep waits without a processor. In a plain system call the thread would keep its own, and the runtime's monitor
// would wake some sixty times before it took it back: most of an idle broker's CPU.
//
//go:nosplit
func (p *poller) sleep() (uintptr, unix.Errno) {
	entersyscallblock()
	n, errno := p.poll(forever)
	exitsyscall()
	return n, errno
}
