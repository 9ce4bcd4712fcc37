package netio

import (
	"errors"
	"slices"

	"github.com/valyala/bytebufferpool"
)

const (
	// maxBuffers is the kernel's IOV_MAX.
	maxBuffers = 1024
	// maxBacklog is how many copied bytes a connection may queue before its next frame waits for them to be sent.
	maxBacklog = 64 << 10
)

// piece is bytes to send, or a call to make once all before it is sent.
type piece struct {
	data []byte
	done func()
}

// Write queues a copy of p.
func (c *Conn) Write(p []byte) {
	if c.closed {
		return
	}
	if c.copied == nil {
		c.copied = bytebufferpool.Get()
	}
	// Growing the buffer leaves earlier pieces valid in the old one.
	before := len(c.copied.B)
	c.copied.B = append(c.copied.B, p...)
	c.hub.unsent.Used += int64(len(p))
	if last := len(c.out) - 1; last >= 0 && before > 0 && len(c.out[last].data) > 0 {
		if data := c.out[last].data; &data[len(data)-1] == &c.copied.B[before-1] {
			c.out[last].data = c.copied.B[before-len(data):]
			return
		}
	}
	c.queue(piece{data: c.copied.B[before:]})
}

// Lend queues p itself, which must stay as it is until a later Then.
func (c *Conn) Lend(p []byte) {
	if !c.closed {
		c.queue(piece{data: p})
	}
}

// Then calls done once the socket has taken everything queued so far, or the connection has closed.
func (c *Conn) Then(done func()) {
	if c.closed {
		done()
		return
	}
	c.queue(piece{done: done})
}

func (c *Conn) queue(p piece) {
	c.out = append(c.out, p)
	c.markDirty()
}

func (c *Conn) markDirty() {
	if !c.dirty && !c.closed {
		c.dirty, c.hub.dirty = true, append(c.hub.dirty, c)
	}
}

// Writable says that the socket has room again.
func (c *Conn) Writable() {
	if c.blocked {
		c.markDirty()
	}
}

// backlogged keeps a run of short requests with long answers from being served all at once.
func (c *Conn) backlogged() bool {
	return c.copied != nil && (len(c.copied.B) >= maxBacklog || c.hub.unsent.Full())
}

func (c *Conn) flush() {
	switch err := c.send(); {
	case errors.Is(err, ErrWouldBlock):
		// A client that does not read its responses gets no more of them.
		if !c.blocked {
			c.blocked, c.progressAt, c.progress = true, c.hub.now, 0
		}
	case err != nil:
		c.Close(err)
	case c.blocked || c.deferred:
		c.blocked, c.deferred = false, false
		c.wake()
	}
}

func (c *Conn) send() error {
	for len(c.out) > 0 {
		buffers, total := c.hub.gather[:0], 0
		for i := 0; i < len(c.out) && len(buffers) < maxBuffers; i++ {
			if data := c.out[i].data; len(data) > 0 {
				buffers, total = append(buffers, data), total+len(data)
			}
		}
		c.hub.gather = buffers
		n := 0
		if total > 0 {
			var err error
			if n, err = c.socket.Write(buffers); err != nil {
				return err
			}
			c.moved(n)
		}
		whole, left := 0, n
		for ; whole < len(c.out) && len(c.out[whole].data) <= left; whole++ {
			left -= len(c.out[whole].data)
		}
		if left > 0 {
			c.out[whole].data = c.out[whole].data[left:]
		}
		if c.sent(whole); n < total {
			return ErrWouldBlock
		}
	}
	return nil
}

// sent forgets the first n pieces.
func (c *Conn) sent(n int) {
	for _, p := range c.out[:n] {
		if p.done != nil {
			p.done()
		}
	}
	if c.out = slices.Delete(c.out, 0, n); len(c.out) == 0 && c.copied != nil {
		c.hub.unsent.Used -= int64(len(c.copied.B))
		bytebufferpool.Put(c.copied)
		c.copied = nil
	}
}
