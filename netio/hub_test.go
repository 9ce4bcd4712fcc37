package netio

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"millrace/shard/mem"
)

func TestStalledSendersNeitherStarveOthersNorPassTheBudget(t *testing.T) {
	const stallers = 200
	for name, v := range map[string]struct {
		sends   [][]byte
		largest int64 // a budget admits one block beyond its limit
	}{
		"a huge claim":               {[][]byte{claim(largestFrame, HeadSize), {0}}, 0},
		"most of a small frame":      {[][]byte{claim(smallFrame-prefixSize, smallFrame-100)}, 0},
		"half a large frame":         {[][]byte{claim(1<<20, 1<<19)}, 0},
		"past the first part":        {[][]byte{claim(7<<20, firstReservation+10)}, 8 << 20},
		"a head after a large frame": {[][]byte{append(claim(600_000, 600_000), 0, 0)}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			withinBudget := func() {
				t.Helper()
				if limit := hubBytes + stallers*mem.Page + v.largest; r.inputBytes() > limit {
					t.Fatalf("%d bytes are held, over %d", r.inputBytes(), limit)
				}
			}
			for range stallers {
				p := r.connect()
				for _, data := range v.sends {
					p.arrive(data)
					r.settle()
				}
				p.frames = nil
				withinBudget()
			}
			p, want := r.connect(), bodies(100, 3<<20)
			p.arrive(framed(want[0]))
			r.settle()
			p.wantFrames(t, want[0])
			p.arrive(framed(want[1]))
			for i := 0; i < 2*stallers && len(p.frames) < len(want); i++ {
				r.pass(stallTime)
				withinBudget()
			}
			p.wantFrames(t, want...)
		})
	}
}

func TestClaimsAloneMakeNobodyWait(t *testing.T) {
	r, want := newRig(t), bodies(10_000, 1<<20, 3<<20)
	for range 1000 {
		p := r.connect()
		for _, data := range [][]byte{claim(largestFrame, HeadSize), {0}} {
			p.arrive(data)
			r.settle()
		}
	}
	p := r.connect()
	p.arrive(framed(want...))
	r.settle()
	p.wantFrames(t, want...)
}

func TestASlowSenderThatHarmsNobodyIsLeftAlone(t *testing.T) {
	r, want := newRig(t), bodies(7<<20)
	p := r.connect()
	for part := range slices.Chunk(framed(want...), 1<<20) {
		p.arrive(part)
		r.pass(time.Minute)
	}
	p.wantFrames(t, want...)
}

// answering makes a peer whose every short request has a long answer.
func answering(r *rig, requests int, answer []byte) *peer {
	p := r.connect()
	p.onFrame = func([]byte, *mem.Block) { p.Write(answer) }
	p.arrive(slices.Repeat(claim(HeadSize, HeadSize), requests))
	return p
}

func TestReadersThatNeverReadNeitherStarveOthersNorPassTheBudget(t *testing.T) {
	const readers = 100
	r, answer := newRig(t), make([]byte, 30_000)
	var stuck []*peer
	for range readers {
		stuck = append(stuck, answering(r, 20_000, answer))
		stuck[len(stuck)-1].room = 0
	}
	p := answering(r, 50, answer)
	if r.settle(); len(p.written) != 50*len(answer) {
		t.Fatalf("the client that reads got %d bytes", len(p.written))
	}
	if limit := r.unsent.Limit + readers*int64(len(answer)); r.unsent.Used > limit || r.inputBytes() > hubBytes {
		t.Errorf("%d bytes are unsent, of %d at most, and %d unserved", r.unsent.Used, limit, r.inputBytes())
	}
	r.pass(stallTime)
	if last := stuck[readers-1]; !errors.Is(last.cause, errStalledReader) || p.closes > 0 {
		t.Errorf("a stuck reader closed with %v, and the good one %d times", last.cause, p.closes)
	}
}

func TestAReaderThatCatchesUpIsServedAgain(t *testing.T) {
	r, answer := newRig(t), make([]byte, maxBacklog)
	p := answering(r, 5, answer)
	p.room = 10
	if r.pass(time.Minute); len(p.frames) != 1 {
		t.Fatalf("%d requests were served while nothing was read", len(p.frames))
	}
	p.take(math.MaxInt)
	if r.settle(); len(p.written) != 5*len(answer) {
		t.Errorf("got %d bytes, want %d", len(p.written), 5*len(answer))
	}
}

func TestNothingIsReadWhileTooManyFramesAreHeld(t *testing.T) {
	r, want := newRig(t), bodies(10)
	p := r.connect()
	r.Held.Used = r.Held.Limit
	p.arrive(framed(want...))
	r.pass(time.Minute)
	p.wantFrames(t)
	r.Held.Used = 0
	r.settle()
	p.wantFrames(t, want...)
}

func TestIdleConnectionsCloseUnlessSomeoneAwaitsAResponse(t *testing.T) {
	r := newRig(t)
	idle, waiting, gone := r.connect(), r.connect(), r.connect()
	waiting.busy, gone.busy = true, true
	gone.Pause()
	gone.arrive(framed(bodies(10)...))
	gone.hangUp()
	r.settle()
	r.pass(maxIdle + time.Second)
	if got := []int{idle.closes, waiting.closes, gone.closes}; !slices.Equal(got, []int{1, 0, 1}) {
		t.Errorf("the idle, waiting and gone clients closed %v times", got)
	}
}
