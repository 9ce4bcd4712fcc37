package netio

import (
	"errors"
	"io"
	"net"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tcpSocket is a TCP connection that Go's own poller no longer knows.
type tcpSocket struct {
	loop *Loop
	fd   int
}

// Take moves a connection from the net package to the loop, and closes the original. Any goroutine may call it; the
// result is for the loop's shard.
func (l *Loop) Take(conn *net.TCPConn) (Socket, error) {
	s := &tcpSocket{loop: l}
	raw, err := conn.SyscallConn()
	if err == nil {
		var dupErr error
		err = raw.Control(func(fd uintptr) { s.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
		err = errors.Join(err, os.NewSyscallError("dup", dupErr))
	}
	return s, errors.Join(err, conn.Close())
}

func (s *tcpSocket) Attach(c *Conn) error {
	l := s.loop
	if grow := s.fd + 1 - len(l.sockets); grow > 0 {
		l.sockets = append(l.sockets, make([]*Conn, grow)...)
	}
	l.sockets[s.fd] = c
	return l.poller.add(s.fd, unix.EPOLLIN|unix.EPOLLOUT)
}

// rawCall makes a call that cannot block, without telling the Go scheduler.
func rawCall[T byte | unix.Iovec](call uintptr, fd int, p *T, n int) (int, error) {
	for {
		done, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(p)), uintptr(n))
		switch errno {
		case 0:
			return int(done), nil
		case unix.EINTR:
		case unix.EAGAIN:
			return 0, ErrWouldBlock
		case unix.ECONNRESET, unix.EPIPE:
			return 0, io.EOF
		default:
			return 0, errno
		}
	}
}

func (s *tcpSocket) Read(p []byte) (int, error) {
	n, err := rawCall(unix.SYS_READ, s.fd, &p[0], len(p))
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (s *tcpSocket) Write(buffers [][]byte) (int, error) {
	iovecs := s.loop.iovecs[:0]
	for _, b := range buffers {
		v := unix.Iovec{Base: &b[0]}
		v.SetLen(len(b))
		iovecs = append(iovecs, v)
	}
	s.loop.iovecs = iovecs
	return rawCall(unix.SYS_WRITEV, s.fd, &iovecs[0], len(iovecs))
}

func (s *tcpSocket) Close() {
	if s.fd < len(s.loop.sockets) {
		s.loop.sockets[s.fd] = nil
	}
	// A child process between fork and exec shares the socket, and would keep it in the poller.
	_, _ = s.loop.poller.remove(s.fd), unix.Close(s.fd)
}
