package main

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/id"
	"millrace/wal/batch"
)

const (
	maxInFlight  = 5
	largestValue = 280 << 10
)

// producer is an idempotent client. It never gives up on a batch.
type producer struct {
	id      id.Producer
	client  *client
	streams map[*partition]*stream
}

// stream is a producer's batches for one partition.
type stream struct {
	partition *partition
	last      *sent
	unacked   []*sent
	offered   int // this many of them went out since the last retry
	inFlight  int
	failed    bool // they all go again, once none is in flight
}

func (p *producer) stream(to *partition) *stream {
	if p.streams[to] == nil {
		p.streams[to] = &stream{partition: to}
	}
	return p.streams[to]
}

// offer is one batch of a request.
type offer struct {
	*stream
	batch *sent
}

// produce sends one request, with the next batch for each of the partitions that can take one.
func (b *boot) produce(p *producer, to []*partition, fresh bool) {
	if p.client != nil && p.client.closed {
		p.client.hangUp()
	}
	if p.client == nil || p.client.closed {
		p.client = b.connect()
	}
	req := &kmsg.ProduceRequest{Version: 13, Acks: pick[int16](b.rand, -1, 1), TimeoutMillis: 30_000}
	var offers []offer
	for _, part := range to {
		s := p.stream(part)
		if fresh && !s.failed && s.offered == len(s.unacked) && len(s.unacked) < maxInFlight {
			s.add(b.makeBatch(p.id, s))
		}
		if s.failed || s.offered == len(s.unacked) {
			continue
		}
		offers = append(offers, offer{s, s.unacked[s.offered]})
		if last := len(req.Topics) - 1; last < 0 || req.Topics[last].TopicID != part.topic.id {
			req.Topics = append(req.Topics, kmsg.ProduceRequestTopic{TopicID: part.topic.id})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.ProduceRequestTopicPartition{Partition: part.number, Records: s.unacked[s.offered].bytes})
		s.offered++
		s.inFlight++
	}
	if len(offers) > 0 {
		send(p.client, req, func(resp *kmsg.ProduceResponse) {
			for _, o := range offers {
				b.produced(o, resp)
			}
		})
	}
}

func (s *stream) add(next *sent) {
	if next.prev = s.last; s.last != nil {
		s.last.next = next
	}
	s.last, s.unacked, s.partition.sent[next.batchID] = next, append(s.unacked, next), next
}

func (b *boot) makeBatch(producer id.Producer, to *stream) *sent {
	s := &sent{batchID: batchID{producer: producer}, base: id.NoOffset, epoch: id.NoTerm, boot: b.counts[boots], turn: b.turns}
	if to.last != nil {
		s.sequence = to.last.sequence + int32(len(to.last.records))
	}
	t, size := to.partition.topic, b.spread(20<<10)
	if b.chance(b.appetite.largeOdds) {
		size = largestValue - b.rand.IntN(largestValue*2/3)
	}
	s.records = make([]batch.Record, b.spread(12))
	for i := range s.records {
		r := &s.records[i]
		if r.Key = fmt.Append(nil, b.spread(40)); t.policy != compacted || !b.chance(4) {
			r.Value = b.noise[b.rand.IntN(largestValue):][:min(size, t.segmentBytes*7/8)/len(s.records)]
		}
	}
	const atCRC, atAttributes, atProducer, atEpoch, atSequence = 17, 21, 43, 51, 53
	s.bytes = batch.Build(b.clock.Now().UnixMilli(), s.records)
	binary.BigEndian.PutUint64(s.bytes[atProducer:], uint64(producer))
	binary.BigEndian.PutUint16(s.bytes[atEpoch:], 0)
	binary.BigEndian.PutUint32(s.bytes[atSequence:], uint32(s.sequence))
	binary.BigEndian.PutUint32(s.bytes[atCRC:], crc32.Checksum(s.bytes[atAttributes:], crc32.MakeTable(crc32.Castagnoli)))
	return s
}

func (b *boot) produced(o offer, resp *kmsg.ProduceResponse) {
	if resp == nil || !b.acknowledged(o, resp) {
		o.failed = true
	} else if !o.failed {
		o.unacked, o.offered = o.unacked[1:], o.offered-1
		b.counts[recordsAcknowledged] += len(o.batch.records)
	}
	if o.inFlight--; o.inFlight == 0 && o.failed {
		o.failed, o.offered = false, 0
	}
}

// acknowledged checks the answer for one batch.
func (b *boot) acknowledged(o offer, resp *kmsg.ProduceResponse) bool {
	p := o.partition
	t := slices.IndexFunc(resp.Topics, func(t kmsg.ProduceResponseTopic) bool { return t.TopicID == p.topic.id })
	answers := resp.Topics[t].Partitions
	answer := answers[slices.IndexFunc(answers, func(a kmsg.ProduceResponseTopicPartition) bool { return a.Partition == p.number })]
	b.note("%s answers batch %v with code %d, offset %d", p, o.batch.batchID, answer.ErrorCode, answer.BaseOffset)
	switch code := answer.ErrorCode; {
	case code == kerr.KafkaStorageError.Code && b.volume.mayRefuse():
		b.counts[fullRefusals]++
	case code == kerr.RequestTimedOut.Code && b.volume.mayRefuse():
	case code == kerr.KafkaStorageError.Code && b.failure != nil:
	case code == kerr.OutOfOrderSequenceNumber.Code:
		require(o.failed, errLost, "%s does not know the batches before %v", p, o.batch.batchID)
	case code != 0:
		b.excuse(p, "Produce", code)
	default:
		afterFailure := b.failure != nil && o.batch.boot == b.counts[boots] && o.batch.turn > b.failedAt
		require(!afterFailure || shard.Of(id.Partition{Topic: p.topic.id, Number: p.number}, b.shards) != b.failedShard,
			errWrong, "%s acknowledged a batch that came after this failure: %w", p, b.failure)
		if o.batch.boot < b.counts[boots] && o.batch.base != id.NoOffset {
			b.counts[retriesRecognised]++
		}
		p.place(o.batch, id.Offset(answer.BaseOffset))
	}
	return answer.ErrorCode == 0
}

// excuse accepts an error only if it is retriable, and the topic or the node is on its way out.
func (b *boot) excuse(p *partition, api string, code int16) {
	err := kerr.ErrorForCode(code)
	require(kerr.IsRetriable(err) && (p.topic.state != present || b.stopping), errWrong, "%s of %s: %w", api, p, err)
}

// catchUp has the producers retry until every batch is acknowledged.
func (b *boot) catchUp() bool {
	live := b.live()
	behind := func() (some bool) {
		for _, p := range b.producers {
			if slices.ContainsFunc(live, func(to *partition) bool { return len(p.stream(to).unacked) > 0 }) {
				b.produce(p, live, false)
				some = true
			}
		}
		return some
	}
	for deadline := b.clock.Now().Add(patience); behind(); {
		require(b.clock.Now().Before(deadline), errStalled, "retries still fail after %v", patience)
		if b.clock.Advance(retryBackoff); !b.await("a retry", b.producersIdle) {
			return false
		}
	}
	return true
}

func (b *boot) producersIdle() bool {
	return !slices.ContainsFunc(b.producers, func(p *producer) bool { return p.client != nil && len(p.client.pending) > 0 })
}
