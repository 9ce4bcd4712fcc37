package main

import (
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/wal/batch"
)

const maxReaders = 2

func (w *world) newFetch() *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.SessionEpoch, req.MaxBytes = 13, -1, pick[int32](w.rand, 1<<16, 1<<20, math.MaxInt32)
	return req
}

func (w *world) addFetch(req *kmsg.FetchRequest, p *partition, from id.Offset) {
	want := kmsg.NewFetchRequestTopicPartition()
	want.Partition, want.FetchOffset, want.PartitionMaxBytes = p.number, int64(from), pick[int32](w.rand, 1, 1<<16, 1<<20, 1<<20)
	req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: p.topic.id, Partitions: []kmsg.FetchRequestTopicPartition{want}})
}

// position is where a fetch reads from, and how long the log was known to be when it was sent.
type position struct {
	partition *partition
	from, end id.Offset
	stale     bool // the node may be a leader that does not know of its successor
}

// consume sends a fetch, unless enough are in flight.
func (b *boot) consume(partitions []*partition) {
	b.readers = slices.DeleteFunc(b.readers, func(c *client) bool { return c.closed })
	if len(b.readers) < maxReaders {
		b.readers = append(b.readers, b.connect())
	}
	c := pick(b.rand, b.readers...)
	if len(c.pending) == 0 {
		b.follow(&c.session, partitions, false)
	}
}

// follow sends a fetch that mostly follows the partitions' ends.
func (w *world) follow(s *session, partitions []*partition, stale bool) {
	req, positions := w.newFetch(), map[id.Partition]position{}
	req.MinBytes, req.MaxWaitMillis = 1, pick[int32](w.rand, 0, 500)
	for _, p := range partitions {
		if w.chance(8) {
			p.cursor = id.Offset(w.rand.IntN(len(p.log) + 1))
		}
		w.addFetch(req, p, p.cursor)
		positions[p.id()] = position{p, p.cursor, p.end(), stale}
	}
	send(s, req, func(resp *kmsg.FetchResponse) {
		for i := 0; resp != nil && i < len(resp.Topics); i++ {
			for _, answer := range resp.Topics[i].Partitions {
				at := positions[id.Partition{Topic: resp.Topics[i].TopicID, Number: answer.Partition}]
				if at.partition.cursor = w.fetched(at, &answer, func(batch.Record) {}); answer.ErrorCode != 0 {
					at.partition.cursor = at.partition.end()
				}
			}
		}
	})
}

// fetched checks one partition of a fetch, and returns the next offset to read.
func (w *world) fetched(at position, answer *kmsg.FetchResponseTopicPartition, visit func(batch.Record)) id.Offset {
	switch p, code := at.partition, answer.ErrorCode; {
	case code == kerr.OffsetOutOfRange.Code:
		expires := p.topic.policy == sized || p.topic.policy == aged
		require(expires || at.stale || int64(at.from) < p.start.asked, errLost, "%s no longer has offset %d", p, at.from)
	case code != 0:
		w.service.excuse(p, "Fetch", code)
	default:
		next := p.read(at.from, answer.RecordBatches, func(r batch.Record) {
			w.counts[recordsRead]++
			visit(r)
		})
		reached := max(at.end, next)
		require(at.stale || id.Offset(answer.HighWatermark) >= reached, errLost, "%s reached offset %d, and now ends at %d", p, reached, answer.HighWatermark)
		return next
	}
	return at.from
}

// audit reads every partition through.
func (w *world) audit() bool {
	for _, p := range w.live() {
		began := w.clock.Now()
		latest, ok := w.readAll(p)
		if !ok {
			return false
		}
		// A reader that is slower than that may miss a tombstone.
		if p.topic.policy == compacted && w.clock.Now().Sub(began) < tombstoneLife {
			w.checkKeys(p, latest)
		}
	}
	return true
}

// readAll reads a partition from its start to its end, and returns the last offset of each key.
func (w *world) readAll(p *partition) (latest map[string]id.Offset, ok bool) {
	from, ok := w.findStart(p)
	latest, size := map[string]id.Offset{}, 0
	for idle := 0; ok; {
		req, at := w.newFetch(), position{p, from, p.end(), false}
		w.addFetch(req, p, from)
		resp, _ := w.service.query(p, req).(*kmsg.FetchResponse)
		if resp == nil {
			return nil, false
		}
		answer := &resp.Topics[0].Partitions[0]
		from = w.fetched(at, answer, func(r batch.Record) { latest[string(r.Key)] = r.Offset })
		size += len(answer.RecordBatches)
		switch {
		case answer.ErrorCode == kerr.OffsetOutOfRange.Code:
			from, ok = w.findStart(p)
			require(!ok || from > at.from, errLost, "%s has no offset %d, which is not before its start", p, at.from)
		case answer.ErrorCode == 0 && from == id.Offset(answer.HighWatermark):
			require(p.topic.policy != sized || p.start.confirmed == 0 || p.forced || size >= w.retainedBytes, errLost, "retention left %s only %d bytes", p, size)
			return latest, true
		case from == at.from:
			idle++
			require(idle < 100, errStalled, "%s returns nothing at offset %d, below its end", p, from)
		}
	}
	return nil, false
}

func (w *world) findStart(p *partition) (id.Offset, bool) {
	const earliest = -2
	resp, _ := w.service.query(p, listOffsets(p, earliest)).(*kmsg.ListOffsetsResponse)
	if resp == nil {
		return 0, false
	}
	answer := resp.Topics[0].Partitions[0]
	succeeded("ListOffsets", answer.ErrorCode)
	if p.topic.policy == sized || p.topic.policy == aged {
		p.start.asked = math.MaxInt64
	}
	p.start.observe("start offset", p, answer.Offset)
	for _, s := range p.log[:min(answer.Offset, int64(p.end()))] {
		if p.topic.policy == aged && s != nil && !w.olderThan(s, retainedTime) {
			require(false, errLost, "retention took offset %d of %s too soon", s.base, p)
		}
	}
	return id.Offset(answer.Offset), true
}

// checkKeys compares the last record that a reader found of each key with the last that is known to have been written.
func (w *world) checkKeys(p *partition, found map[string]id.Offset) {
	written, mayBeDeleted := map[string]id.Offset{}, map[string]bool{}
	for at, s := range p.log {
		if s != nil {
			written[string(s.records[id.Offset(at)-s.base].Key)] = id.Offset(at)
		}
	}
	for _, s := range p.sent {
		for _, r := range s.records {
			// Such a tombstone may have done its work, and gone, with nobody told.
			if s.base == id.NoOffset && r.Value == nil {
				mayBeDeleted[string(r.Key)] = true
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(written)) {
		at := written[key]
		s := p.log[at]
		switch last, ok := found[key]; {
		case ok:
			require(last == at, errLost, "%s: key %s is back at offset %d, from %d", p, key, last, at)
		case !mayBeDeleted[key]:
			require(s.records[at-s.base].Value == nil && w.olderThan(s, tombstoneLife), errLost, "%s: key %s, last at offset %d, is gone", p, key, at)
			w.counts[tombstonesGone]++
		}
	}
}
