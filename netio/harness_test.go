package netio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"millrace/shard/mem"
)

const (
	hubBytes     = 16 << 20
	largestFrame = 32 << 20
	maxIdle      = 10 * time.Minute
)

var errTooLarge = errors.New("the frame is too large")

// rig is a hub with a clock and a network that the test moves. At the end it checks that no memory is left held.
type rig struct {
	*Hub
	t     *testing.T
	clock time.Time
}

func newRig(t *testing.T) *rig {
	arena := mem.NewArena()
	r := &rig{NewHub(arena, hubBytes), t, time.Unix(1e9, 0)}
	t.Cleanup(func() {
		r.Close()
		if r.shared != nil {
			r.shared.Release()
		}
		for _, budget := range []mem.Budget{r.Held, r.buffers, r.leftovers, r.firstParts, r.largeFrames, r.unsent} {
			if budget.Used != 0 {
				t.Errorf("%d bytes are still held after closing: %+v", budget.Used, *r.Hub)
			}
		}
		arena.Close()
	})
	return r
}

// settle steps until there is nothing to do.
func (r *rig) settle() {
	r.t.Helper()
	for range 100_000 {
		if r.Receive(r.clock); !r.Flush() {
			return
		}
	}
	r.t.Fatal("the hub never comes to rest")
}

func (r *rig) pass(d time.Duration) {
	r.clock = r.clock.Add(d)
	r.settle()
	r.Sweep(maxIdle)
	r.settle()
}

func (r *rig) inputBytes() int64 { return r.buffers.Used + r.leftovers.Used }

// peer is both ends of one connection: its socket and its handler.
type peer struct {
	*Conn
	incoming []byte
	ended    bool
	room     int // how much more the socket takes
	written  []byte

	frames  [][]byte
	onFrame func(frame []byte, block *mem.Block)
	busy    bool
	closes  int
	cause   error
}

type fakeSocket struct{ p *peer }

func (r *rig) connect() *peer {
	p := &peer{room: math.MaxInt}
	if err := r.Add(fakeSocket{p}, r.clock, func(*Conn) Handler { return p }); err != nil {
		r.t.Fatal(err)
	}
	return p
}

func (s fakeSocket) Attach(c *Conn) error { s.p.Conn = c; return nil }
func (s fakeSocket) Close()               { s.p.room = 0 }

func (s fakeSocket) Read(b []byte) (int, error) {
	n := copy(b, s.p.incoming)
	switch s.p.incoming = s.p.incoming[n:]; {
	case len(b) == 0:
		panic("a read with no room")
	case n > 0:
		return n, nil
	case s.p.ended:
		return 0, io.EOF
	}
	return 0, ErrWouldBlock
}

func (s fakeSocket) Write(buffers [][]byte) (n int, err error) {
	if s.p.room == 0 {
		return 0, ErrWouldBlock
	}
	for _, b := range buffers {
		b = b[:min(len(b), s.p.room)]
		s.p.written, s.p.room, n = append(s.p.written, b...), s.p.room-len(b), n+len(b)
	}
	return n, nil
}

func (p *peer) Admit(_ []byte, size int) error {
	if size > largestFrame {
		return errTooLarge
	}
	return nil
}

func (p *peer) Frame(frame []byte, block *mem.Block) {
	if p.frames = append(p.frames, bytes.Clone(frame)); p.onFrame != nil {
		p.onFrame(frame, block)
	}
}

func (p *peer) Busy() bool         { return p.busy }
func (p *peer) Closed(cause error) { p.closes, p.cause = p.closes+1, cause }

// arrive never writes to data, so peers may share it.
func (p *peer) arrive(data []byte) {
	if len(p.incoming) > 0 {
		data = append(bytes.Clone(p.incoming), data...)
	}
	p.incoming = data
	p.Readable(false)
}

func (p *peer) hangUp() {
	p.ended = true
	p.Readable(true)
}

func (p *peer) take(n int) {
	p.room = n
	p.Writable()
}

func (p *peer) wantFrames(t *testing.T, want ...[]byte) {
	t.Helper()
	if len(p.frames) != len(want) {
		t.Fatalf("got %d frames, want %d", len(p.frames), len(want))
	}
	for i := range want {
		if !bytes.Equal(p.frames[i], want[i]) {
			t.Fatalf("frame %d, of %d bytes, is not the one of %d that was sent", i, len(p.frames[i]), len(want[i]))
		}
	}
}

func bodies(sizes ...int) (all [][]byte) {
	random := rand.NewChaCha8([32]byte{})
	for _, size := range sizes {
		body := make([]byte, size)
		_, _ = random.Read(body) // it never fails
		all = append(all, body)
	}
	return all
}

func framed(bodies ...[]byte) (stream []byte) {
	for _, body := range bodies {
		stream = append(binary.BigEndian.AppendUint32(stream, uint32(len(body))), body...)
	}
	return stream
}

// claim is the start of a frame of the given size.
func claim(size, sent int) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(size)), make([]byte, sent)...)
}
