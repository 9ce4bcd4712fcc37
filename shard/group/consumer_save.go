package group

import (
	"cmp"
	"maps"
	"slices"

	"millrace/wal/batch"
)

// saver stores the changes of a group under the consumer protocol. One round of writes is in flight at a time, and
// what changes meanwhile shares the next.
type saver struct {
	unsaved map[string][]byte // values by key; nil is a tombstone
	saving  bool
	waiting []func(code int16) // for the next round
}

// save calls done once every change so far is durable, or with an error. What failed goes with the next round.
func (g *consumerGroup) save(done func(code int16)) {
	if g.waiting = append(g.waiting, done); !g.saving {
		g.startRound()
	}
}

func (g *consumerGroup) startRound() {
	round, waiting := g.unsaved, g.waiting
	g.unsaved, g.waiting, g.saving = map[string][]byte{}, nil, true
	g.c.writeAll(round, func(code int16) {
		g.saving = false
		if code != 0 {
			maps.Copy(round, g.unsaved)
			g.unsaved = round
		}
		for _, done := range waiting {
			done(code)
		}
		if len(g.waiting) > 0 {
			g.startRound()
		}
	})
}

// writeAll writes records in batches of bounded size, and then calls done with the first error. Tombstones go first,
// so that a log that ends early never has a partition with both a removed member and its heir.
func (c *Coordinator) writeAll(values map[string][]byte, done func(code int16)) {
	keys := slices.SortedFunc(maps.Keys(values), func(a, b string) int {
		return cmp.Or(min(len(values[a]), 1)-min(len(values[b]), 1), cmp.Compare(a, b))
	})
	var next func(code int16)
	next = func(code int16) {
		if code != 0 || len(keys) == 0 {
			done(code)
			return
		}
		var records []batch.Record
		for size := 0; size < batchBytes && len(keys) > 0; keys = keys[1:] {
			records = append(records, batch.Record{Key: []byte(keys[0]), Value: values[keys[0]]})
			size += len(keys[0]) + len(values[keys[0]])
		}
		c.write(records, next)
	}
	next(0)
}

// busy reports whether the consumer protocol still has a use for the group: members, or writes that could land after
// the tombstones of retire.
func (g *group) busy() bool { return g.modern != nil && (g.state != empty || g.modern.saving) }

// retire ends the consumer protocol in a group that is not busy. Should a tombstone be lost, a restart
// finds an empty group, or members whose sessions run out.
func (g *consumerGroup) retire() {
	g.unsaved[g.groupKey(epochKey)], g.unsaved[g.groupKey(targetEpochKey)] = nil, nil
	for _, key := range slices.Sorted(maps.Keys(g.unsaved)) {
		g.c.write([]batch.Record{{Key: []byte(key)}}, retryAtNextSweep)
	}
	g.reset()
}
