package disk

import (
	"errors"
	"maps"
	"math/rand/v2"
	"syscall"

	"millrace/shard/mem"
)

const sector = 512

// ErrPowerCut is the result of every operation from a simulated cut until Restore.
var ErrPowerCut = errors.New("the power is off")

// Power makes a Memory lose, at a cut, any part of what was not flushed. It serves one goroutine.
type Power struct {
	// IgnoreFlushes makes flushes of file data do nothing, to show that a test depends on them.
	IgnoreFlushes bool

	fs     *Memory
	rand   *rand.Rand
	fuse   int
	blowTo error
	off    bool
}

// NewPower starts tracking what m, which must be empty, has not flushed.
func NewPower(m *Memory, r *rand.Rand) *Power {
	m.power = &Power{fs: m, rand: r}
	return m.power
}

// CutAfter lets n more operations succeed. A flushed write counts as two, so a cut can fall inside it.
func (p *Power) CutAfter(n int) { p.fuse, p.blowTo = n, ErrPowerCut }

// FailAfter lets n more operations succeed, fails one with EIO, and lets the rest succeed again.
func (p *Power) FailAfter(n int) { p.fuse, p.blowTo = n, syscall.EIO }

// Off reports whether the cut has come.
func (p *Power) Off() bool { return p.off }

func (p *Power) tick() error {
	switch {
	case p == nil:
		return nil
	case p.off:
		return ErrPowerCut
	case p.blowTo == nil || p.fuse > 0:
		p.fuse--
		return nil
	}
	err := p.blowTo
	p.blowTo, p.off = nil, errors.Is(err, ErrPowerCut)
	return err
}

// fate is what a power cut does to a sector that was being written.
type fate int

const (
	written fate = iota
	unwritten
	garbled
)

// Revive ends the process but not the power, as kill -9 does: locks go, and what was not flushed stays at risk.
func (p *Power) Revive() {
	p.off, p.blowTo = false, nil
	clear(p.fs.locked)
}

// Restore cuts the power and brings it back. Each change that was not flushed is kept, dropped or torn, whatever its order.
func (p *Power) Restore() {
	p.Revive()
	p.fs.used = 0
	// Losing everything leaves no hole to give the loss away, which chance alone would seldom do.
	loseAll := p.rand.IntN(5) == 0
	p.fs.root.walk(func(n *inode) {
		for _, pending := range n.pending {
			switch outcome := p.rand.IntN(3); {
			case pending.flushed || outcome == 0 && !loseAll:
				pending.change(&n.stable, nil)
			case outcome == 1 && !loseAll:
				// Mostly whole is the hard case: everything looks right but one sector.
				odds := 2 << p.rand.IntN(7)
				pending.change(&n.stable, func() fate {
					if p.rand.IntN(odds) != 0 {
						return written
					}
					return unwritten + fate(p.rand.IntN(2))
				})
			}
		}
		n.image = image{pages: maps.Clone(n.stable.pages), size: n.stable.size, names: maps.Clone(n.stable.names)}
		n.pending, n.removed = nil, false
		p.fs.used += int64(len(n.pages)) * mem.Page
	})
}

func tear(old, page *[mem.Page]byte, luck func() fate) *[mem.Page]byte {
	torn := new([mem.Page]byte)
	if old != nil {
		*torn = *old
	}
	for at := 0; at < mem.Page; at += sector {
		switch luck() {
		case written:
			copy(torn[at:at+sector], page[at:])
		case garbled:
			for i := at; i < at+sector; i++ {
				torn[i] = ^page[i]
			}
		case unwritten:
		}
	}
	return torn
}
