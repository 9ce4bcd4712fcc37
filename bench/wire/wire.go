// Package wire owns a bare connection to one broker, for measurements that a client library would blur with its
// back-off and its own choice of broker. A Conn is for one goroutine at a time.
package wire

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxResponseBytes = 16 << 20

// Conn has one request in flight at a time.
type Conn struct {
	socket  net.Conn
	unwatch func() bool
}

// Dial connects. The end of the context closes the connection, which ends any wait for an answer.
func Dial(ctx context.Context, addr string) (*Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return &Conn{socket: socket, unwatch: context.AfterFunc(ctx, func() { _ = socket.Close() })}, nil
}

// Close may follow the end of the context.
func (c *Conn) Close() {
	c.unwatch()
	_ = c.socket.Close()
}

// Ask sends the request at the version that it carries, which must be one without tagged fields.
func (c *Conn) Ask(request kmsg.Request) (kmsg.Response, error) {
	if _, err := c.socket.Write(kmsg.NewRequestFormatter().AppendRequest(nil, request, 0)); err != nil {
		return nil, err
	}
	var header struct{ Size, Correlation uint32 }
	if err := binary.Read(c.socket, binary.BigEndian, &header); err != nil {
		return nil, err
	}
	if header.Size < 4 || header.Size > maxResponseBytes {
		return nil, fmt.Errorf("a %s answer of %d bytes", kmsg.NameForKey(request.Key()), header.Size)
	}
	body := make([]byte, header.Size-4)
	if _, err := io.ReadFull(c.socket, body); err != nil {
		return nil, err
	}
	response := request.ResponseKind()
	return response, response.ReadFrom(body)
}

// Ask is one request on a connection of its own.
func Ask(ctx context.Context, addr string, request kmsg.Request) (kmsg.Response, error) {
	c, err := Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Ask(request)
}
