// Package netio owns a shard's connections: the event loop, the reading of size-prefixed frames within a memory budget,
// and the writing of responses without copying their record bytes.
//
// A Hub and its Conns belong to one shard. They see the network only through Socket, and do their reading and writing
// when the shard steps them.
package netio

import (
	"container/list"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/valyala/bytebufferpool"

	"millrace/shard/mem"
)

const (
	prefixSize = 4
	// HeadSize is how much of a frame its handler sees before memory is reserved for it.
	HeadSize = 4
	peekSize = prefixSize + HeadSize
	// readsPerStep keeps one busy connection from starving the others.
	readsPerStep = 4
)

// ErrWouldBlock is a socket's answer when it has no bytes or no room.
var ErrWouldBlock = errors.New("the socket is not ready")

// Socket is a stream that never blocks. After a short read or write it tells its Conn when there is more to do.
type Socket interface {
	// Attach names the Conn to call Readable and Writable on.
	Attach(c *Conn) error
	// Read returns io.EOF once the peer has closed.
	Read(p []byte) (int, error)
	Write(buffers [][]byte) (int, error)
	Close()
}

// Handler serves one connection's frames.
type Handler interface {
	// Admit judges a frame by its size and its first bytes. An error closes the connection.
	Admit(head []byte, size int) error
	// Frame serves a frame, and may change it. It is valid after the call only while a loan on Hub.Held has its block.
	Frame(frame []byte, block *mem.Block)
	// Busy reports whether a response is owed, so that the connection is not idle.
	Busy() bool
	// Closed comes once, and last. The cause is nil for an ordinary end.
	Closed(cause error)
}

// Conn is one connection.
type Conn struct {
	hub      *Hub
	socket   Socket
	handler  Handler
	inHub    *list.Element
	active   time.Time
	closed   bool
	duplex   bool
	received int64

	// Bytes that are received and not yet served are in[start:end] of a block of the connection's own.
	in         *mem.Block
	start, end int
	reserved   *mem.Budget // what the block counts against while its frame is incomplete
	readable   bool
	hungUp     bool
	paused     bool
	scheduled  bool
	waiting    bool
	needs      *mem.Budget // what it is waiting for

	out      []piece
	copied   *bytebufferpool.ByteBuffer
	blocked  bool
	deferred bool // it has left work until its backlog is sent
	dirty    bool

	// The last time that it moved stallBytes, or began to hold memory while waiting for its peer.
	progressAt time.Time
	progress   int
}

// Readable says that the socket has bytes, and whether the peer has closed behind them.
func (c *Conn) Readable(hungUp bool) {
	c.readable, c.hungUp = true, c.hungUp || hungUp
	c.schedule()
}

func (c *Conn) schedule() {
	if !c.scheduled && !c.closed {
		c.scheduled, c.hub.ready = true, append(c.hub.ready, c)
	}
}

// Pause stops the delivery of frames, and with it the reading of the socket.
func (c *Conn) Pause() { c.paused = true }

// Resume undoes Pause.
func (c *Conn) Resume() {
	if c.paused {
		c.paused = false
		c.wake()
	}
}

func (c *Conn) wake() {
	if c.readable || c.in != nil {
		c.schedule()
	}
}

// Duplex makes the connection read whatever comes, even while its own writes wait. Two peers that each read only when they
// had written would deadlock, so the protocol must bound what is sent.
func (c *Conn) Duplex() { c.duplex = true }

// Received counts the bytes that have been read, whole frames or not.
func (c *Conn) Received() int64 { return c.received }

func (c *Conn) stopped() bool {
	if c.duplex {
		return c.closed
	}
	c.deferred = c.deferred || c.backlogged()
	return c.paused || c.blocked || c.closed || c.deferred
}

// serve delivers the frames that have arrived.
func (c *Conn) serve() {
	for reads := range readsPerStep {
		if c.paused && c.hungUp && c.in == nil {
			// If nothing is left to read this closes the connection, so that a long poll does not outlive its client.
			c.receive()
			return
		}
		if c.in != nil {
			c.deliverKept()
		}
		if reads > 0 && c.hub.Held.Full() {
			// It has had its turn, and must wait for memory behind the connections that have not.
			break
		}
		if c.stopped() || !c.readable || !c.receive() {
			return
		}
	}
	c.schedule()
}

func (c *Conn) deliverKept() {
	large := c.reserved != nil
	used := c.deliver(c.in.Bytes[c.start:c.end], c.in)
	switch c.start += used; {
	case c.closed || c.start == c.end:
		c.dropInput()
	case large && used > 0:
		// The next frame's head must not pin a large block that no budget counts any more.
		c.keep(c.in.Bytes[c.start:c.end], 0, &c.hub.leftovers)
	}
}

// deliver hands over the whole frames at the start of data, and returns their length.
func (c *Conn) deliver(data []byte, block *mem.Block) (used int) {
	block.Retain() // the handler may close the connection
	defer block.Release()
	for !c.stopped() {
		size := c.frameSize(data[used:])
		if size == 0 || size > len(data)-used {
			break
		}
		c.unreserve()
		c.handler.Frame(data[used+prefixSize:used+size:used+size], block)
		used += size
	}
	return used
}

// frameSize returns the size, with its prefix, of the frame that data starts. It is zero if that is not yet known, or if
// the frame is refused.
func (c *Conn) frameSize(data []byte) int {
	if len(data) < prefixSize {
		return 0
	}
	size := int(int32(binary.BigEndian.Uint32(data)))
	switch {
	case size < HeadSize:
		c.Close(fmt.Errorf("a frame claims a size of %d bytes", size))
	case len(data) >= peekSize:
		err := c.handler.Admit(data[prefixSize:peekSize], size)
		if err == nil {
			return prefixSize + size
		}
		c.Close(err)
	}
	return 0
}

// receive reads once, and reports whether it got anything.
func (c *Conn) receive() bool {
	h := c.hub
	var have []byte
	if c.in != nil {
		have = c.in.Bytes[c.start:c.end]
	}
	size := c.frameSize(have)
	switch {
	case c.closed:
		return false
	case h.Held.Full() && c.reserved == nil:
		h.wait(c, &h.Held)
		return false
	case size > h.largestLeftover() || c.reserved != nil:
		return c.receiveLarge(have, size)
	}
	// Small frames are read into memory that all connections share, so an idle one holds none.
	block, room := h.scratch()
	if h.leftovers.Full() {
		room = room[:h.largestLeftover()]
	}
	kept := copy(room, have)
	n := c.read(room[kept:])
	if n == 0 {
		return false
	}
	c.dropInput()
	data := room[:kept+n]
	used := c.deliver(data, block)
	h.scratchUsed += used
	if rest := data[used:]; len(rest) > 0 && !c.closed {
		c.keep(rest, 0, &h.leftovers)
	}
	return true
}

// receiveLarge reads a frame straight into a block of its own. A frame beyond firstReservation must deliver that much
// before it is given the rest.
func (c *Conn) receiveLarge(have []byte, size int) bool {
	// Reading the next frame's head too lets a stream of large frames skip the shared memory.
	want := size + peekSize
	if room := len(c.in.Bytes) - c.start; c.reserved == nil || room < size && len(have) == room {
		budget, bytes := &c.hub.firstParts, min(want, firstReservation)
		if len(have) >= bytes {
			budget, bytes = &c.hub.largeFrames, want
		}
		if budget.Full() {
			c.hub.wait(c, budget)
			return false
		}
		c.keep(have, bytes, &c.hub.buffers)
		c.reserved = budget
		budget.Used += int64(len(c.in.Bytes))
		c.progressAt, c.progress = c.hub.now, 0
	}
	n := c.read(c.in.Bytes[c.end:min(c.start+want, len(c.in.Bytes))])
	if c.end += n; !c.closed && !c.readable && c.reserved.Full() {
		// A sender that has delivered little and gone quiet gives its reservation back, and asks again when it has more.
		if have := c.in.Bytes[c.start:c.end]; len(have) < size && len(have) <= c.hub.largestLeftover() {
			c.keep(have, 0, &c.hub.leftovers)
		}
	}
	return n > 0
}

func (c *Conn) read(p []byte) int {
	n, err := c.socket.Read(p)
	switch {
	case errors.Is(err, ErrWouldBlock):
		c.readable = false
	case err != nil:
		c.Close(err)
	default:
		c.readable = n == len(p) || c.hungUp
		c.hub.received += n
		c.received += int64(n)
		c.moved(n)
	}
	return n
}

func (c *Conn) moved(n int) {
	c.active = c.hub.now
	if c.progress += n; c.progress >= stallBytes {
		c.progressAt, c.progress = c.hub.now, 0
	}
}

// keep moves unserved bytes to a new block of the connection's own, of at least the given capacity.
func (c *Conn) keep(data []byte, capacity int, budget *mem.Budget) {
	block := c.hub.arena.Alloc(max(capacity, len(data)), budget)
	n := copy(block.Bytes, data)
	c.dropInput()
	c.in, c.start, c.end = block, 0, n
}

func (c *Conn) unreserve() {
	if c.reserved != nil {
		c.reserved.Used -= int64(len(c.in.Bytes))
		c.reserved = nil
	}
}

func (c *Conn) dropInput() {
	if c.in != nil {
		c.unreserve()
		c.in.Release()
		c.in = nil
	}
}

// Close ends the connection, after one try at sending what is queued.
func (c *Conn) Close(cause error) {
	if c.closed {
		return
	}
	c.closed = true
	_ = c.send() // it is closing either way
	c.socket.Close()
	c.hub.conns.Remove(c.inHub)
	c.dropInput()
	c.sent(len(c.out))
	if errors.Is(cause, io.EOF) {
		cause = nil
	}
	c.handler.Closed(cause)
}
