package load

import (
	"context"
	"errors"
	"fmt"
	"net"

	"golang.org/x/sys/unix"
)

const (
	firstBufferBytes = 4 << 10
	// A large response is read in pieces, so that copying it delays no other connection by much.
	maxReadBytes     = 256 << 10
	maxResponseBytes = 256 << 20
	sizeBytes        = 4
)

// conn is a non-blocking socket that Go's poller does not know of.
type conn struct {
	fd       int
	in       []byte
	filled   int
	full     bool // the last write was cut short
	watching bool // the poller is waiting for room to write
}

func dial(ctx context.Context, addr string) (*conn, error) {
	dialer := net.Dialer{Timeout: stallTimeout}
	socket, err := dialer.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	defer func() { _ = socket.Close() }()
	raw, err := socket.(*net.TCPConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	c := &conn{in: make([]byte, firstBufferBytes)}
	var dupErr error
	err = raw.Control(func(fd uintptr) { c.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return c, errors.Join(err, dupErr)
}

func (c *conn) write(b []byte) (int, error) {
	n, err := unix.Write(c.fd, b)
	if errors.Is(err, unix.EAGAIN) {
		n, err = 0, nil
	}
	if err != nil {
		return 0, fmt.Errorf("write to the broker: %w", err)
	}
	c.full = n < len(b)
	return n, nil
}

// read reads once, and passes each whole response to the client.
func (c *conn) read(to client) error {
	n, err := unix.Read(c.fd, c.in[c.filled:min(len(c.in), c.filled+maxReadBytes)])
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil
	case err != nil:
		return fmt.Errorf("read from the broker: %w", err)
	case n == 0:
		return errors.New("the broker closed a connection: see its log")
	}
	c.filled += n
	rest, need := c.in[:c.filled], 0
	for len(rest) >= sizeBytes {
		if need = sizeBytes + int(be.Uint32(rest)); need > len(rest) {
			break
		}
		if err := to.receive(rest[sizeBytes:need]); err != nil {
			return err
		}
		rest = rest[need:]
	}
	if need > maxResponseBytes {
		return fmt.Errorf("a response of %d bytes is above the limit of %d", need, maxResponseBytes)
	}
	if need > len(c.in) {
		c.in = make([]byte, 2*need)
	} else if len(rest) == c.filled {
		return nil
	}
	c.filled = copy(c.in, rest)
	return nil
}
