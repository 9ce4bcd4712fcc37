package main

import (
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"millrace/shard/clock"
	"millrace/shard/config"
	"millrace/wal/disk"
)

// The kinds of failure.
var (
	errLost    = errors.New("data was lost")
	errWrong   = errors.New("an answer is wrong")
	errRefused = errors.New("a start was refused")
	errStalled = errors.New("progress stalled")
)

// violation is the panic that ends a history.
type violation struct{ error }

func require(ok bool, kind error, format string, facts ...any) {
	if !ok {
		panic(violation{fmt.Errorf("%w: %w", kind, fmt.Errorf(format, facts...))})
	}
}

// history is all that outlasts a boot: the disk, the clock, the clients and what they were promised.
type history struct {
	options
	counts
	ledger
	rand      *rand.Rand
	clock     *clock.Manual
	volume    *volume
	power     *disk.Power
	digest    hash.Hash32 // of the disk operations and the responses
	noise     []byte      // what values are cut from
	producers []*producer
	shards    int
	dirs      int
}

type result struct {
	counts counts
	digest uint32
	err    error
}

func runHistory(seed uint64, o options) (r result) {
	h := &history{options: o, rand: rand.New(rand.NewPCG(seed, 0)), clock: &clock.Manual{Time: time.Unix(1_800_000_000, 0)},
		digest: crc32.NewIEEE(), noise: make([]byte, 2*largestValue), ledger: newLedger()}
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(h.noise) // it never fails
	h.volume = newVolume(h)
	h.power = disk.NewPower(h.volume.Memory, h.rand)
	h.counts[seeds], h.dirs = 1, pick(h.rand, 1, 1, 2)
	for range 1 + h.rand.IntN(3) {
		h.producers = append(h.producers, &producer{id: -1, streams: map[*partition]*stream{}})
	}
	defer func() {
		r.counts, r.digest = h.counts, h.digest.Sum32()
		if cause := recover(); cause != nil {
			r.err = h.explain(seed, cause)
		}
	}()
	for range 8 + h.rand.IntN(16) {
		h.boot(pick(h.rand, powerCuts, powerCuts, powerCuts, powerCuts, powerCuts, powerCuts, kills, kills, ioErrors, cleanStops))
	}
	h.volume.relieve()
	h.boot(cleanStops)
	return r
}

func (h *history) explain(seed uint64, cause any) error {
	v, ok := cause.(violation)
	if !ok {
		v.error = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
	command := fmt.Sprintf("go run ./tools/sim --seed %d --trace", seed)
	if h.noFlush {
		command += " --no-flush"
	}
	return fmt.Errorf("seed %d, boot %d: %w\nreplay it with: %s", seed, h.counts[boots], v.error, command)
}

// boot starts the node, checks it, loads it, and ends it in the given way.
func (h *history) boot(end event) {
	h.counts[boots]++
	cfg := h.settings()
	h.note("boot %d: %d shards, %d directories, %d bytes of memory, to end as one of the %s", h.counts[boots], h.shards, h.dirs, cfg.MemoryBytes, eventNames[end])
	b := &boot{history: h, config: cfg, end: end}
	defer b.close()
	early := end != cleanStops && h.chance(5)
	if early {
		b.lightFuse(h.rand.IntN(60 * h.shards * h.dirs))
	}
	if b.start() && b.reconcile() && (h.chance(2) && end != cleanStops || b.audit()) {
		if !early {
			b.lightFuse(pick(h.rand, h.spread(1000), h.rand.IntN(1000)))
		}
		b.load()
	}
	b.finish()
}

func (h *history) settings() *config.Broker {
	// The count of shards differs from the last one. Directories may be added, but never taken away.
	if h.shards = (h.shards+h.rand.IntN(3))%4 + 1; h.dirs < 3 && h.volume.state == roomy && h.chance(24) {
		h.dirs++
	}
	cfg, err := config.Load("", []string{
		"log.retention.check.interval.ms=700", "log.cleaner.backoff.ms=300", "log.cleaner.min.cleanable.ratio=0.1",
		"offsets.topic.num.partitions=1", "offsets.topic.replication.factor=1", "log.roll.ms=4000",
		fmt.Sprint("log.cleaner.delete.retention.ms=", tombstoneLife.Milliseconds()),
	})
	if err != nil {
		panic(err)
	}
	cfg.Shards, cfg.MemoryBytes = h.shards, int64(h.shards)*pick[int64](h.rand, 1<<20, 4<<20, 16<<20)
	cfg.LogDirs = []string{"/data/a", "/data/b", "/data/more/c"}[:h.dirs]
	return cfg
}

// note adds a line to the trace.
func (h *history) note(format string, facts ...any) {
	fmt.Fprintf(h.digest, format, facts...)
	if h.trace != nil {
		fmt.Fprintf(h.trace, h.clock.Now().Format("04:05.000 ")+format+"\n", facts...)
	}
}

// chance is true once in n times.
func (h *history) chance(n int) bool { return h.rand.IntN(n) == 0 }

// spread returns a number from 1 to limit, in which each order of magnitude is as likely as the next.
func (h *history) spread(limit int) int { return int(math.Pow(float64(limit), h.rand.Float64())) }

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }
