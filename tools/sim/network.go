package main

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"time"

	"millrace/netio"
	"millrace/shard/clock"
)

const (
	dialTimeout = time.Second
	// retransmit is how often bytes try a route that is cut.
	retransmit = 200 * time.Millisecond
	// packetBytes is the most that arrives at once over a saturated route.
	packetBytes = 4 << 10
)

// route is the way from one host to another.
type route struct {
	cut   int           // by so many partitions
	delay time.Duration // beyond the usual
	rate  int           // each connection's share in bytes a second, if it is limited
}

// socket is one end of a stream that, like TCP, delivers in order or not at all. It holds the bytes that come to it.
type socket struct {
	cluster *cluster
	other   *socket
	route   *route // that its bytes come by
	notify  func() // there is something to read, or room to write
	conn    *netio.Conn

	data     bytes.Buffer // the first arrived bytes may be read
	arrived  int
	packets  []packet
	occupied time.Time // until then, at its route's rate
	capacity int
	timer    clock.Timer
	blocked  bool // its own last write was short
	hungUp   bool // the other's close has arrived
	closed   bool
	vanished bool // with its host's power, so that the other is not told
}

// packet is bytes on their way, or, with no size, the close.
type packet struct {
	at   time.Time
	size int
}

// newStream returns the two ends of a connection.
func (c *cluster) newStream(there, back *route) (near, far *socket) {
	capacity := pick(c.rand, 4<<10, 64<<10, 64<<10, 1<<20)
	near, far = &socket{cluster: c, route: back, capacity: capacity}, &socket{cluster: c, route: there, capacity: capacity}
	near.other, far.other = far, near
	near.timer.Fire, far.timer.Fire = near.deliver, far.deliver
	return near, far
}

// own makes a socket one of a shard's.
func (p *process) own(s *socket, shard int) {
	p.sockets = append(slices.DeleteFunc(p.sockets, func(s *socket) bool { return s.closed }), s)
	s.notify = func() {
		if s.conn == nil {
			return
		}
		if s.arrived > 0 || s.hungUp {
			s.conn.Readable(s.hungUp)
		}
		if s.blocked && (s.hungUp || s.other.data.Len() < s.capacity) {
			s.blocked = false
			s.conn.Writable()
		}
		p.wake(shard)
	}
}

// dial implements broker.World.
func (p *process) dial(shard int, address string, done func(netio.Socket)) {
	c := p.cluster
	name, _, _ := strings.Cut(address, ":")
	i := slices.IndexFunc(c.hosts, func(h *host) bool { return h.name == name })
	require(i >= 0, errWrong, "%s dials %q, which is nobody's address", p.name, address)
	to := c.hosts[i]
	there, back := &p.routes[to.id], &to.routes[p.id]
	answer := func(s netio.Socket) {
		if !p.ended {
			p.node.Shards[shard].Post(func() { done(s) })
		}
	}
	c.after(100*time.Microsecond+c.upTo(time.Millisecond)+there.delay+back.delay, func() {
		switch peer := to.process; {
		case p.ended:
		case to.dark || there.cut > 0 || back.cut > 0:
			c.after(dialTimeout, func() { answer(nil) })
		case peer == nil:
			answer(nil)
		default:
			near, far := c.newStream(there, back)
			acceptor := peer.node.Shards[shard%len(peer.threads)]
			p.own(near, shard)
			peer.own(far, acceptor.Number())
			acceptor.Post(func() { acceptor.AcceptPeer(far) })
			answer(near)
		}
	})
}

// expect sets a packet on its way to this socket.
func (s *socket) expect(size int) {
	c, r := s.cluster, s.route
	at := c.clock.Now()
	if r.rate > 0 {
		if s.occupied.After(at) {
			at = s.occupied
		}
		at = at.Add(time.Duration(size) * time.Second / time.Duration(r.rate))
		s.occupied = at
	}
	at = at.Add(20*time.Microsecond + c.upTo(300*time.Microsecond+r.delay))
	if s.packets = append(s.packets, packet{at, size}); len(s.packets) == 1 {
		c.timers.Set(&s.timer, at)
	}
}

func (s *socket) deliver() {
	c := s.cluster
	if s.closed || s.vanished {
		return
	}
	if s.route.cut > 0 {
		c.timers.Set(&s.timer, c.clock.Now().Add(retransmit))
		return
	}
	due := 0
	for ; due < len(s.packets) && !s.packets[due].at.After(c.clock.Now()); due++ {
		s.arrived, s.hungUp = s.arrived+s.packets[due].size, s.hungUp || s.packets[due].size == 0
	}
	if s.packets = slices.Delete(s.packets, 0, due); len(s.packets) > 0 {
		c.timers.Set(&s.timer, s.packets[0].at)
	}
	s.notify()
}

// poke has deliver look at the socket soon, outside anyone's step.
func (s *socket) poke() { s.cluster.timers.Set(&s.timer, s.cluster.clock.Now().Add(time.Microsecond)) }

// lose drops the bytes that are on their way to the socket.
func (s *socket) lose() {
	s.data.Truncate(s.arrived)
	s.packets = nil
}

func (s *socket) vanish() {
	if !s.closed {
		s.vanished = true
		s.other.lose()
	}
}

// reset breaks the connection. Each end hears of it when its route allows.
func (s *socket) reset() {
	for _, end := range []*socket{s, s.other} {
		end.lose()
		end.expect(0)
	}
}

// Attach implements netio.Socket.
func (s *socket) Attach(conn *netio.Conn) error {
	s.conn = conn
	s.poke()
	return nil
}

// Read implements netio.Socket.
func (s *socket) Read(p []byte) (int, error) {
	switch {
	case s.arrived == 0 && s.hungUp:
		return 0, io.EOF
	case s.arrived == 0:
		return 0, netio.ErrWouldBlock
	}
	n := copy(p, s.data.Next(min(len(p), s.arrived)))
	if s.arrived -= n; s.other.blocked {
		s.other.poke()
	}
	return n, nil
}

// Write implements netio.Socket.
func (s *socket) Write(buffers [][]byte) (int, error) {
	if s.hungUp {
		return 0, io.EOF
	}
	to, n := s.other, 0
	// Nothing arrives behind a reset.
	broken := to.hungUp || len(to.packets) > 0 && to.packets[len(to.packets)-1].size == 0
	for _, b := range buffers {
		taken := min(len(b), max(s.capacity-to.data.Len(), 0))
		if n, s.blocked = n+taken, taken < len(b); !broken {
			_, _ = s.cluster.digest.Write(b[:taken]) // it never fails
			to.data.Write(b[:taken])
		}
		if s.blocked {
			break
		}
	}
	if n == 0 {
		return 0, netio.ErrWouldBlock
	}
	if !broken {
		to.expectBytes(n)
	}
	return n, nil
}

func (s *socket) expectBytes(n int) {
	for n > 0 {
		size := n
		if s.route.rate > 0 {
			size = min(n, packetBytes)
		} else if s.cluster.chance(16) {
			size = s.cluster.spread(n)
		}
		s.expect(size)
		n -= size
	}
}

// Close implements netio.Socket.
func (s *socket) Close() {
	if !s.closed {
		s.closed = true
		s.other.expect(0)
	}
}
