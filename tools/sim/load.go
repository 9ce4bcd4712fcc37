package main

import (
	"slices"
	"time"

	"millrace/shard/id"
)

const retryBackoff = 100 * time.Millisecond

// appetite is the shape of one boot's load. Each field is the n of a chance of one in n.
type appetite struct {
	requestOdds int // that a turn brings a request
	largeOdds   int // that a batch is large
	topicOdds   int // that a request includes a partition
	pauseOdds   int // that a turn takes long
}

// load runs producers and consumers, with one administrator's changes among them, until the boot ends or has had enough.
func (b *boot) load() {
	b.appetite = appetite{pick(b.rand, 3, 10, 30), pick(b.rand, 2, 6, 20, 1000), pick(b.rand, 2, 5, 1000), pick(b.rand, 30, 300)}
	if !b.enrol() {
		return
	}
	b.loading = true
	for lastTurn := b.turns + 500 + b.rand.IntN(3000); b.turns < lastTurn; {
		until := b.turns + b.spread(200)
		if !b.administer() || !b.await("the load", func() bool { return b.turns > until }) {
			return
		}
	}
	if b.end == cleanStops && b.volume.state == roomy && b.chance(2) {
		b.loading = false
		_ = b.catchUp() && b.audit()
	}
}

// offerLoad is what the clients, and the clock, do in a turn.
func (b *boot) offerLoad() {
	if b.chance(b.appetite.pauseOdds) {
		b.clock.Advance(time.Duration(b.rand.IntN(1000)) * time.Millisecond)
	}
	if !b.chance(b.appetite.requestOdds) {
		return
	}
	live := b.live()
	if len(live) == 0 {
		return
	}
	one := pick(b.rand, live...)
	some := slices.DeleteFunc(live, func(p *partition) bool { return p != one && !b.chance(b.appetite.topicOdds) })
	switch p := pick(b.rand, b.producers...); {
	case b.chance(4):
		b.consume(some)
	case p.client != nil && !p.client.closed && b.chance(100):
		p.client.drop()
	default:
		b.produce(p, some, true)
	}
}

// fillDisk takes the volume's space away, all of it or all but a little above the broker's reserve.
func (b *boot) fillDisk() bool {
	if b.chance(2) {
		return b.unloaded(b.tighten)
	}
	b.volume.squeeze(starved, pick[int64](b.rand, 0, 0, int64(b.spread(2<<20))))
	return b.chance(2) || b.unloaded(b.checkFull)
}

// tighten takes the space at a quiet moment. Until the broker has noticed, a load could write its way through the reserve,
// which is the starved case.
func (b *boot) tighten() bool {
	if !b.await("a quiet moment", b.producersIdle) {
		return false
	}
	b.volume.squeeze(tight, int64(b.shards*b.dirs*reserve+b.rand.IntN(1<<20)))
	return b.within(2*time.Second, func() bool { return false })
}

// checkFull requires that a volume with no space soon refuses writes, and still serves reads.
func (b *boot) checkFull() bool {
	live := b.live()
	if len(live) == 0 {
		return true
	}
	to := []*partition{pick(b.rand, live...)}
	for tries, before := 0, b.counts[fullRefusals]; b.counts[fullRefusals] == before; tries++ {
		require(tries < 10, errWrong, "%s takes writes, or keeps them waiting, on a full disk", to[0])
		b.volume.squeeze(starved, 0)
		// A producer of its own has nothing else in flight.
		p := newProducer()
		p.id = id.Producer(b.rand.Int64())
		b.produce(p, to, true)
		if !b.within(2*time.Second, func() bool { return b.counts[fullRefusals] > before }) {
			return false
		}
	}
	_, ok := b.readAll(to[0])
	return ok
}

// freeDisk gives the space back, and requires that writes succeed again with no other help.
func (b *boot) freeDisk() bool {
	b.volume.relieve()
	return b.unloaded(b.catchUp)
}

// unloaded holds the load back while check runs.
func (b *boot) unloaded(check func() bool) bool {
	b.loading = false
	defer func() { b.loading = true }()
	return check()
}
