package main

import (
	"errors"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"millrace/netio"
	"millrace/shard"
	"millrace/shard/broker"
	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/disk"
)

// A wait that passes either limit is a stall.
const (
	patience = 2 * time.Minute
	maxTurns = 500_000
)

// boot is one run of the node, and the scheduler that stands in for its threads.
type boot struct {
	*history
	config   *config.Broker
	power    *disk.Power
	end      event
	node     *broker.Node
	ready    bool
	stopping bool

	turns    int
	next     []netio.Next // by shard
	stepping int
	jobs     []job
	clients  []*client

	failure     error
	failedShard int
	failedAt    int // the turn

	loading  bool
	appetite appetite
	admin    *client
	readers  []*client
}

// job is a worker's. It is held back until a turn, unless nothing else can run.
type job struct {
	work func()
	from int
}

func (b *boot) lightFuse(operations int) {
	switch b.end {
	case ioErrors:
		b.power.FailAfter(operations)
	case powerCuts, kills:
		b.power.CutAfter(operations)
	}
}

// start recovers the node, and reports whether it came to serve.
func (b *boot) start() bool {
	queue := func(work func()) {
		j := job{work: work}
		if b.chance(4) {
			j.from = b.turns + b.spread(300)
		}
		b.jobs = append(b.jobs, j)
	}
	b.next = make([]netio.Next, b.shards)
	openFiles := b.shards * pick(b.rand, 1, 3, 1000, 1000)
	b.volume.mayOpen = openFiles + forWorkers
	// Recovery keeps its flushes, or a torn manifest would end the run before any record could be lost.
	b.power.IgnoreFlushes = false
	var err error
	b.node, err = broker.Open(b.config, broker.World{
		Clock: b.clock, Rand: rand.New(rand.NewPCG(b.rand.Uint64(), 0)), FS: b.volume, Each: b.each,
		Workers: shard.Workers{Disk: queue, Compute: queue, Churn: queue}, MaxOpenFiles: openFiles,
		Wake: b.wake, Ready: func() { b.ready = true }, Fail: b.fail,
	})
	if b.volume.state == starved && disk.IsShortage(err) {
		b.counts[starvedStarts]++
		b.volume.relieve()
		return b.start()
	} else if err != nil {
		require(b.power.Off() || b.injected(err), errRefused, "%w", err)
		return false
	}
	b.power.IgnoreFlushes = b.noFlush
	for i, s := range b.node.Shards {
		s.Start(nil)
		b.wake(i)
	}
	began := b.clock.Now()
	if !b.awaitWrite("the start", func() bool { return b.ready }) || !b.awaitLeaders(began) {
		return false
	}
	if b.volume.state != roomy {
		b.counts[fullStarts]++
	}
	b.admin = b.connect()
	return true
}

// awaitLeaders follows something that waits for leaders itself, but only for so long. It reports whether the node is alive.
func (b *boot) awaitLeaders(began time.Time) bool {
	const brokersPatience = 3 * time.Second
	return b.clock.Now().Sub(began) < brokersPatience || b.awaitWrite("the elections", func() bool { return b.everyShard(led) })
}

func (b *boot) everyShard(sees func(*meta.Snapshot) bool) bool {
	return !slices.ContainsFunc(b.node.Shards, func(s *shard.Shard) bool { return !sees(s.Meta()) })
}

func led(snapshot *meta.Snapshot) bool {
	for t := range snapshot.Topics() {
		if slices.ContainsFunc(t.Partitions, func(p meta.Partition) bool { return p.Leader == id.NoNode }) {
			return false
		}
	}
	return snapshot.Current
}

func (b *boot) wake(shard int) { b.next[shard].Now = true }

func (b *boot) injected(err error) bool { return b.end == ioErrors && errors.Is(err, syscall.EIO) }

func (b *boot) fail(err error) {
	require(b.injected(err), errWrong, "the node failed: %w", err)
	if b.failure == nil {
		b.failure, b.failedShard, b.failedAt = err, b.stepping, b.turns
	}
}

// turn does one of the things that can happen next, or else moves the clock to the next timer.
func (b *boot) turn() {
	if b.turns++; b.loading {
		b.offerLoad()
	}
	var choices []func()
	now, soonest := b.clock.Now(), b.clock.Now().Add(time.Second)
	for i, next := range b.next {
		switch {
		case next.Stop:
		case next.Now || !next.At.IsZero() && !next.At.After(now):
			choices = append(choices, func() { b.step(i) })
		case !next.At.IsZero() && next.At.Before(soonest):
			soonest = next.At
		}
	}
	for _, c := range b.clients {
		if c.stirring() {
			choices = append(choices, c.stir)
		}
	}
	idle := len(choices) == 0
	for i, j := range b.jobs {
		if j.from <= b.turns || idle && !b.loading {
			choices = append(choices, func() {
				b.jobs = slices.Delete(b.jobs, i, i+1)
				j.work()
			})
		}
	}
	switch {
	case len(choices) > 0:
		pick(b.rand, choices...)()
	case len(b.jobs) == 0 && (!b.loading || b.chance(32)):
		b.clock.Time = soonest
	}
}

func (b *boot) step(i int) {
	b.stepping, b.next[i].Now = i, false
	next := b.node.Shards[i].Step()
	next.Now = next.Now || b.next[i].Now
	b.next[i] = next
}

// runUntil takes turns until a condition holds or the power is off.
func (b *boot) runUntil(what string, done func() bool) {
	deadline, lastTurn := b.clock.Now().Add(patience), b.turns+maxTurns
	for !b.power.Off() && !done() {
		if b.turn(); b.turns > lastTurn || b.clock.Now().After(deadline) {
			require(false, errStalled, "%s is not over after %d turns and %v", what, b.turns-lastTurn+maxTurns, b.clock.Now().Sub(deadline)+patience)
		}
	}
}

func (b *boot) alive() bool { return !b.power.Off() && b.failure == nil }

// await reports whether a condition came to hold while the node was alive.
func (b *boot) await(what string, done func() bool) bool {
	b.runUntil(what, func() bool { return b.failure != nil || done() })
	return b.alive()
}

// awaitWrite is await for what may have to wait until a starved volume has space again.
func (b *boot) awaitWrite(what string, done func() bool) bool {
	if b.volume.state == starved && b.within(5*time.Second, done) && !done() {
		b.volume.relieve()
	}
	return b.await(what, done)
}

// within waits for a condition, but only for so long, and reports whether the node is alive.
func (b *boot) within(d time.Duration, done func() bool) bool {
	until := b.clock.Now().Add(d)
	return b.await("a pause", func() bool { return done() || b.clock.Now().After(until) })
}

// finish ends the boot, and leaves the disk as the next will find it.
func (b *boot) finish() {
	if b.failure != nil && b.loading {
		// The shard that failed is given every chance to acknowledge what it must not.
		until := b.turns + 300
		b.runUntil("the load after a failure", func() bool { return b.turns > until })
	}
	if b.loading = false; b.node != nil && (b.end == cleanStops || b.end == ioErrors || b.chance(8)) {
		b.stop()
	}
	// What a socket has taken is as good as received.
	for _, c := range slices.Clone(b.clients) {
		c.hangUp()
	}
	if b.end != ioErrors || b.failure != nil || b.node == nil {
		b.counts[b.end]++
	}
	if b.end != powerCuts {
		b.power.Revive()
		return
	}
	if b.volume.cutPower(); !b.ready {
		b.counts[recoveryCuts]++
	}
}

func (b *boot) stop() {
	b.stopping = true
	for _, s := range b.node.Shards {
		s.Post(s.Stop)
	}
	b.runUntil("the stop", func() bool { return !slices.ContainsFunc(b.next, func(n netio.Next) bool { return !n.Stop }) })
}

func (b *boot) close() {
	if b.node != nil {
		_ = b.node.Close() // locks in memory always close
	}
}
