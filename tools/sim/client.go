package main

import (
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/netio"
)

// client is a connection to a lone node: the netio.Socket at the broker's end, and the session at the other.
type client struct {
	session
	boot  *boot
	shard int
	conn  *netio.Conn

	unsent  [][]byte // frames, of which the broker may read the first arrived bytes
	arrived int
	queued  int
	blocked bool
}

func (b *boot) connect() *client {
	c := &client{boot: b, shard: b.rand.IntN(b.shards)}
	c.session = session{world: b.world, transmit: func(frame []byte) { c.unsent, c.queued = append(c.unsent, frame), c.queued+len(frame) }}
	b.clients = append(b.clients, c)
	b.node.Servers[c.shard].Accept(c, &b.config.Listeners[0], "sim")
	return c
}

// ask sends a request and waits for its answer, which is nil if the boot ends first.
func ask[R kmsg.Response](b *boot, req kmsg.Request, wait func(string, func() bool) bool) (answer R) {
	var got R
	send(&b.admin.session, req, func(r R) { got = r })
	name := kmsg.NameForKey(req.Key())
	if !wait(name, func() bool { return len(b.admin.pending) == 0 }) {
		return answer
	}
	require(!b.admin.closed, errWrong, "the broker closed the connection of a %s", name)
	return got
}

func (b *boot) query(_ *partition, req kmsg.Request) kmsg.Response {
	return ask[kmsg.Response](b, req, b.await)
}

func (c *client) stirring() bool {
	return c.closed || c.blocked || c.arrived < c.queued || c.frameSize() > 0
}

// stir moves bytes in both directions.
func (c *client) stir() {
	if c.closed {
		c.hangUp()
		return
	}
	c.receive()
	if c.blocked {
		c.blocked = false
		c.conn.Writable()
		c.boot.wake(c.shard)
	}
	if c.arrived < c.queued {
		c.arrived += c.portion(c.queued - c.arrived)
		c.conn.Readable(false)
		c.boot.wake(c.shard)
	}
}

// portion is how many of n bytes the network moves at once.
func (c *client) portion(n int) int {
	if c.boot.chance(4) {
		return c.boot.spread(n)
	}
	return n
}

func (c *client) hangUp() {
	c.end()
	c.boot.clients = slices.DeleteFunc(c.boot.clients, func(other *client) bool { return other == c })
}

// drop ends the connection from the client's side. The broker still gets the bytes that have arrived.
func (c *client) drop() {
	c.hangUp()
	c.conn.Readable(true)
	c.boot.wake(c.shard)
}

// Attach implements netio.Socket.
func (c *client) Attach(conn *netio.Conn) error {
	c.conn = conn
	return nil
}

// Read implements netio.Socket.
func (c *client) Read(p []byte) (n int, err error) {
	switch {
	case c.arrived == 0 && c.closed:
		return 0, io.EOF
	case c.arrived == 0:
		return 0, netio.ErrWouldBlock
	}
	for p = p[:min(len(p), c.arrived)]; n < len(p); {
		copied := copy(p[n:], c.unsent[0])
		if n, c.unsent[0] = n+copied, c.unsent[0][copied:]; len(c.unsent[0]) == 0 {
			c.unsent = c.unsent[1:]
		}
	}
	c.arrived, c.queued = c.arrived-n, c.queued-n
	return n, nil
}

// Write implements netio.Socket.
func (c *client) Write(buffers [][]byte) (int, error) {
	switch {
	case c.blocked && !c.closed:
		return 0, netio.ErrWouldBlock
	case c.closed:
		return 0, io.ErrClosedPipe
	}
	total := 0
	for _, b := range buffers {
		total += len(b)
	}
	n := total
	// The broker may close a connection that is slow to read under load, and the administrator does not retry.
	if c != c.boot.admin || !c.boot.loading {
		n = c.portion(total)
	}
	for left := n; left > 0; buffers = buffers[1:] {
		taken, _ := c.inbound.Write(buffers[0][:min(left, len(buffers[0]))])
		left -= taken
	}
	c.blocked = n < total
	return n, nil
}

// Close implements netio.Socket.
func (c *client) Close() { c.closed = true }
