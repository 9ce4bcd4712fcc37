package netio

import (
	"container/list"
	"errors"
	"slices"
	"time"

	"millrace/shard/mem"
)

const (
	scratchBytes = 256 << 10
	// bytesPerStep lets the disk start on what was read while the rest is, where one great gulp would leave each idle in turn.
	bytesPerStep = 1 << 20
	smallFrame   = 64 << 10
	// firstReservation is the most memory that a frame gets on its word alone. It holds a client's usual largest request.
	firstReservation = 2 << 20
	// A connection that holds memory which others wait for must move stallBytes in each stallTime.
	stallBytes = 64 << 10
	stallTime  = time.Second
)

var (
	errStalledSender = errors.New("it stalled in mid-request while others waited for memory")
	errStalledReader = errors.New("it stopped reading its responses while others waited for memory")
)

// Hub is one shard's connections.
type Hub struct {
	// Held is the budget for frames that are kept beyond their delivery. No more are read while it is full.
	Held mem.Budget

	arena *mem.Arena
	now   time.Time
	conns list.List

	buffers     mem.Budget // the shared blocks and the large frames', whatever else they count against
	leftovers   mem.Budget // bytes that were read into a shared block and could not yet be served
	firstParts  mem.Budget
	largeFrames mem.Budget
	unsent      mem.Budget
	shared      *mem.Block
	scratchUsed int

	received int // in this step
	ready    []*Conn
	waiting  []*Conn
	dirty    []*Conn
	gather   [][]byte
}

// NewHub returns a hub that keeps its requests within about the given memory.
func NewHub(arena *mem.Arena, bytes int64) *Hub {
	quarter, eighth := mem.Budget{Limit: bytes / 4}, mem.Budget{Limit: bytes / 8}
	return &Hub{arena: arena, Held: quarter, firstParts: quarter, largeFrames: quarter, leftovers: eighth, unsent: eighth}
}

// Add starts serving a socket, or closes it and returns an error.
func (h *Hub) Add(socket Socket, now time.Time, handler func(*Conn) Handler) error {
	c := &Conn{hub: h, socket: socket, active: now}
	if err := socket.Attach(c); err != nil {
		socket.Close()
		return err
	}
	c.handler, c.inHub = handler(c), h.conns.PushBack(c)
	return nil
}

// scratch returns room for at least two small frames. Frames that a handler still holds stay where they are.
func (h *Hub) scratch() (*mem.Block, []byte) {
	if h.shared != nil && h.shared.Shared() && scratchBytes-h.scratchUsed < 2*smallFrame {
		h.shared.Release()
		h.shared = nil
	}
	if h.shared == nil {
		h.shared = h.arena.Alloc(scratchBytes, &h.buffers)
	}
	if !h.shared.Shared() {
		h.scratchUsed = 0
	}
	return h.shared, h.shared.Bytes[h.scratchUsed:]
}

// largestLeftover is the most of a frame that a connection may hold with no reservation.
func (h *Hub) largestLeftover() int {
	if h.leftovers.Full() {
		return mem.Page
	}
	return smallFrame
}

func (h *Hub) wait(c *Conn, needs *mem.Budget) {
	if c.needs = needs; !c.waiting {
		c.waiting, h.waiting = true, append(h.waiting, c)
	}
}

// Receive serves the connections that have something to read.
func (h *Hub) Receive(now time.Time) {
	h.now = now
	count, scheduled := 0, len(h.ready)
	for h.received = 0; count < scheduled && h.received < bytesPerStep; count++ {
		c := h.ready[count]
		if c.scheduled = false; !c.closed {
			c.serve()
		}
	}
	h.ready = slices.Delete(h.ready, 0, count)
}

// Flush sends what was queued, and reports whether Receive has more to do at once.
func (h *Hub) Flush() (more bool) {
	for i := 0; i < len(h.dirty); i++ {
		c := h.dirty[i]
		if c.dirty, h.dirty[i] = false, nil; !c.closed {
			c.flush()
		}
	}
	h.dirty = h.dirty[:0]
	still := h.waiting[:0]
	for _, c := range h.waiting {
		if c.waiting = !c.closed && c.needs.Full(); c.waiting {
			still = append(still, c)
		} else {
			c.progressAt = h.now
			c.schedule()
		}
	}
	h.waiting = still
	return len(h.ready) > 0
}

// Sweep closes the connections that have been idle for too long, and the stalled ones if others wait for their memory.
func (h *Hub) Sweep(maxIdle time.Duration) {
	h.each(func(c *Conn) {
		switch {
		case !c.waiting && !c.paused && c.hoarding():
			c.Close(errStalledSender)
		case h.now.Sub(c.active) > maxIdle && (c.blocked || c.hungUp || !c.handler.Busy()):
			c.Close(nil)
		}
	})
	if h.unsent.Full() {
		h.Squeeze()
	}
}

// Squeeze closes the connections that have stopped reading their responses.
func (h *Hub) Squeeze() {
	h.each(func(c *Conn) {
		if c.blocked && c.stalled() {
			c.Close(errStalledReader)
		}
	})
}

// hoarding reports whether the connection has stopped in mid-frame, and holds memory that others lack.
func (c *Conn) hoarding() bool {
	h := c.hub
	if c.reserved != nil {
		return c.reserved.Full() && len(h.waiting) > 0 && c.stalled()
	}
	return c.in != nil && len(c.in.Bytes) > mem.Page && h.leftovers.Full() && h.now.Sub(c.active) >= stallTime
}

func (c *Conn) stalled() bool { return c.hub.now.Sub(c.progressAt) >= stallTime }

// Close closes every connection.
func (h *Hub) Close() { h.each(func(c *Conn) { c.Close(nil) }) }

func (h *Hub) each(visit func(*Conn)) {
	for e := h.conns.Front(); e != nil; {
		c, _ := e.Value.(*Conn)
		e = e.Next()
		visit(c)
	}
}
