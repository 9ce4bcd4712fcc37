package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// patience is how long any one answer or condition may take.
	patience      = 20 * time.Second
	maxAnswerSize = 64 << 20
	correlationID = 0x70617269
)

// conn is a bare connection. It dials when first used, and again after it was closed.
type conn struct {
	addr     string
	clientID string
	socket   net.Conn
}

func (c *conn) frame(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(c.clientID)).AppendRequest(nil, req, correlationID)
}

func (c *conn) write(frame []byte) error {
	if c.socket == nil {
		socket, err := net.DialTimeout("tcp", c.addr, patience)
		if err != nil {
			return err
		}
		c.socket = socket
	}
	if err := c.socket.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	_, err := c.socket.Write(frame)
	return err
}

// read decodes the next answer into resp. It is canonical if it encodes to the same bytes again, which it does not
// if it has bytes left over, or a null where the protocol allows none.
func (c *conn) read(resp kmsg.Response) (canonical bool, err error) {
	var size uint32
	if err := binary.Read(c.socket, binary.BigEndian, &size); err != nil {
		return false, err
	}
	if size > maxAnswerSize {
		return false, fmt.Errorf("an answer claims %d bytes", size)
	}
	r := kbin.Reader{Src: make([]byte, size)}
	if _, err := io.ReadFull(c.socket, r.Src); err != nil {
		return false, err
	}
	if got := r.Int32(); got != correlationID {
		return false, fmt.Errorf("an answer has correlation id %d, not %d", got, correlationID)
	}
	if resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&r)
	}
	if err := resp.ReadFrom(r.Src); err != nil {
		return false, fmt.Errorf("the answer does not decode: %w", err)
	}
	return bytes.Equal(resp.AppendTo(nil), r.Src), nil
}

func (c *conn) close() {
	if c.socket != nil {
		_ = c.socket.Close() // nothing more is expected of it
		c.socket = nil
	}
}

func closedByPeer(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
