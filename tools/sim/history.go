package main

import (
	"fmt"

	"millrace/shard/config"
)

// history is a lone node's: all that outlasts a boot.
type history struct {
	*world
	volume *volume
	shards int
	dirs   int
}

func runNode(w *world) {
	h := &history{world: w, volume: newVolume(w, "disk"), dirs: pick(w.rand, 1, 1, 2)}
	h.retainedBytes = 300 << 10
	for i, p := range []policy{trimmed, trimmed, sized, aged, compacted} {
		h.topics = append(h.topics, &topic{name: fmt.Sprint("topic", i), policy: p})
	}
	for range 1 + h.rand.IntN(3) {
		h.producers = append(h.producers, newProducer())
	}
	for range 8 + h.rand.IntN(16) {
		h.boot(pick(h.rand, powerCuts, powerCuts, powerCuts, powerCuts, powerCuts, powerCuts, kills, kills, ioErrors, cleanStops))
	}
	h.volume.relieve()
	h.boot(cleanStops)
}

// boot starts the node, checks it, loads it, and ends it in the given way.
func (h *history) boot(end event) {
	h.counts[boots]++
	cfg := h.settings()
	h.note("boot %d: %d shards, %d directories, %d bytes of memory, to end as one of the %s", h.counts[boots], h.shards, h.dirs, cfg.MemoryBytes, eventNames[end])
	b := &boot{history: h, config: cfg, end: end, power: h.volume.power}
	h.service = b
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
	if h.shards = (h.shards+h.rand.IntN(3))%4 + 1; h.dirs < len(logDirs) && h.volume.state == roomy && h.chance(24) {
		h.dirs++
	}
	cfg := loadSettings("offsets.topic.replication.factor=1")
	cfg.Shards, cfg.MemoryBytes = h.shards, int64(h.shards)*pick[int64](h.rand, 1<<20, 4<<20, 16<<20)
	cfg.LogDirs = logDirs[:h.dirs]
	return cfg
}
