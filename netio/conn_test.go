package netio

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"millrace/shard/mem"
)

func TestFramesSurviveASplitAtEveryByte(t *testing.T) {
	r, want := newRig(t), bodies(4, 5, 100, 4, 37)
	stream := framed(want...)
	for at := range stream {
		p := r.connect()
		p.arrive(stream[:at])
		r.settle()
		p.arrive(stream[at:])
		r.settle()
		p.wantFrames(t, want...)
	}
	if r.leftovers.Used != 0 {
		t.Errorf("idle connections hold %d bytes", r.leftovers.Used)
	}
}

func TestFramesOfEverySizeSurviveRandomReadsPausesAndLoans(t *testing.T) {
	want := bodies(4, mem.Page-4, mem.Page, smallFrame-4, smallFrame-3, 9, scratchBytes, firstReservation-prefixSize-peekSize,
		firstReservation-prefixSize, firstReservation-3, 5<<20, 70_000, 70_000, 4)
	stream := framed(want...)
	for seed := range uint64(12) {
		r, random := newRig(t), rand.New(rand.NewPCG(seed, 0))
		if seed%3 == 0 {
			r.leftovers.Limit = 0
		}
		if seed%2 == 0 {
			r.firstParts.Limit = 1
		}
		p, loan := r.connect(), mem.Loan{Budget: &r.Held}
		var lent [][]byte
		p.onFrame = func(frame []byte, block *mem.Block) {
			loan.Add(block)
			if lent = append(lent, frame); random.IntN(2) == 0 {
				p.Pause()
			}
		}
		for rest := stream; len(p.frames) < len(want) || !loan.Empty(); {
			n := min(len(rest), 1+random.IntN(1<<random.IntN(21)))
			p.arrive(rest[:n])
			rest = rest[n:]
			if r.settle(); p.closes > 0 {
				t.Fatalf("seed %d: closed: %v", seed, p.cause)
			}
			if random.IntN(4) > 0 {
				continue
			}
			if !slices.EqualFunc(lent, want[len(p.frames)-len(lent):len(p.frames)], bytes.Equal) {
				t.Fatalf("seed %d: a frame changed while it was lent", seed)
			}
			lent = nil
			loan.Return()
			p.Resume()
		}
		p.wantFrames(t, want...)
	}
}

func TestAPausedConnectionIsNotRead(t *testing.T) {
	r, want := newRig(t), bodies(10, 20, 30)
	p := r.connect()
	p.onFrame = func([]byte, *mem.Block) { p.Pause() }
	p.arrive(framed(want[:2]...))
	r.settle()
	p.arrive(framed(want[2]))
	r.settle()
	if len(p.incoming) == 0 {
		t.Error("the socket was read during the pause")
	}
	for count := 1; count <= len(want); count++ {
		p.wantFrames(t, want[:count]...)
		p.Resume()
		r.settle()
	}
}

func TestAHangUpClosesOnceItsFramesAreServed(t *testing.T) {
	r, want := newRig(t), bodies(10, 1<<20)
	p, paused := r.connect(), r.connect()
	p.arrive(framed(want...))
	p.hangUp()
	paused.Pause()
	paused.hangUp()
	r.settle()
	p.wantFrames(t, want...)
	if p.closes != 1 || paused.closes != 1 || p.cause != nil {
		t.Errorf("closed %d and %d times, with cause %v", p.closes, paused.closes, p.cause)
	}
}

func TestBadSizesCloseTheConnectionAtOnce(t *testing.T) {
	r := newRig(t)
	for _, size := range []int{-1, 0, HeadSize - 1, largestFrame + 1, math.MaxInt32} {
		p := r.connect()
		p.arrive(claim(size, HeadSize))
		if r.settle(); p.closes != 1 || p.cause == nil || len(p.frames) > 0 {
			t.Errorf("size %d: closed %d times, with cause %v", size, p.closes, p.cause)
		}
	}
}

func TestAHandlerMayCloseWhileItServes(t *testing.T) {
	r := newRig(t)
	for _, size := range []int{10, 1 << 20} {
		p, want := r.connect(), bodies(size, 10)
		p.onFrame = func([]byte, *mem.Block) {
			p.Write([]byte("bye"))
			p.Close(errTooLarge)
			p.Close(nil)
		}
		p.arrive(framed(want...))
		r.settle()
		p.wantFrames(t, want[0])
		if p.closes != 1 || !errors.Is(p.cause, errTooLarge) || string(p.written) != "bye" {
			t.Errorf("closed %d times, with cause %v, after writing %q", p.closes, p.cause, p.written)
		}
	}
}

func TestPartialWritesKeepTheOrderAndTheLoans(t *testing.T) {
	r := newRig(t)
	for _, step := range []int{1, 7, 1000, math.MaxInt} {
		p, done := r.connect(), 0
		p.room = 0
		var want []byte
		parts := bodies(slices.Repeat([]int{3, 1, 2}, maxBuffers)...)
		for part := range slices.Chunk(parts, 3) {
			p.Write(part[0])
			p.Write(part[1])
			p.Lend(part[2])
			want = append(want, slices.Concat(part...)...)
			clear(part[0])
			p.Then(func() { clear(part[2]); done++ })
		}
		for range len(want)/step + 1 {
			p.take(step)
			r.settle()
		}
		if !bytes.Equal(p.written, want) || done != maxBuffers {
			t.Errorf("%d bytes at a time: wrote %d of %d bytes, or other ones, and ended %d loans", step, len(p.written), len(want), done)
		}
	}
}

func TestClosingEndsEveryLoan(t *testing.T) {
	p, done := newRig(t).connect(), 0
	p.room = 1
	p.Lend([]byte("unsent"))
	p.Then(func() { done++ })
	p.Close(nil)
	if p.Then(func() { done++ }); done != 2 {
		t.Errorf("%d of 2 loans ended", done)
	}
}
