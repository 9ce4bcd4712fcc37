package main

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

const (
	maxInFlight  = 5
	largestValue = 280 << 10
)

// producer is an idempotent client. It never gives up on a batch.
type producer struct {
	id      id.Producer
	client  *client             // to a lone node
	callers map[id.Node]*caller // to a cluster
	// hasty makes it ask a cluster for acks=1, whose answer a failover may undo.
	hasty   bool
	streams map[*partition]*stream
}

func newProducer() *producer {
	return &producer{id: id.NoProducer, streams: map[*partition]*stream{}, callers: map[id.Node]*caller{}}
}

func (l *ledger) name(p *producer, given int64) {
	require(!l.producerIDs[given], errLost, "producer id %d was given out twice", given)
	p.id, l.producerIDs[given] = id.Producer(given), true
}

// stream is a producer's batches for one partition.
type stream struct {
	partition *partition
	last      *sent
	unacked   []*sent
	offered   int // this many of them went out since the last retry
	inFlight  int
	node      id.Node // where they are in flight to
	failed    bool    // they all go again, once none is in flight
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
	var streams []*stream
	for _, part := range to {
		s := p.stream(part)
		if streams = append(streams, s); fresh && s.hasRoom() {
			made := b.makeBatch(p.id, s, b.spread(20<<10), b.appetite.largeOdds)
			made.boot, made.turn = b.counts[boots], b.turns
		}
	}
	req := &kmsg.ProduceRequest{Version: 13, Acks: pick[int16](b.rand, -1, 1), TimeoutMillis: math.MaxInt32}
	b.offer(&p.client.session, req, streams, b.acknowledged)
}

func (s *stream) hasRoom() bool {
	return !s.failed && s.offered == len(s.unacked) && len(s.unacked) < maxInFlight
}

// offer sends req with the next batch of each stream that has one to send. acknowledged judges the answer for one.
func (w *world) offer(to *session, req *kmsg.ProduceRequest, streams []*stream, acknowledged func(offer, *kmsg.ProduceResponseTopicPartition) bool) {
	var offers []offer
	for _, s := range streams {
		part := s.partition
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
		send(to, req, func(resp *kmsg.ProduceResponse) {
			for _, o := range offers {
				w.produced(o, resp != nil && acknowledged(o, w.answerTo(o, resp)))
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

// makeBatch adds a batch to a stream: one of the given size, or, once in largeOdds times, a large one.
func (w *world) makeBatch(producer id.Producer, to *stream, size, largeOdds int) *sent {
	s := &sent{batchID: batchID{producer: producer}, base: id.NoOffset, epoch: id.NoTerm}
	if to.last != nil {
		s.sequence = to.last.sequence + int32(len(to.last.records))
	}
	t := to.partition.topic
	if w.chance(largeOdds) {
		size = largestValue - w.rand.IntN(largestValue*2/3)
	}
	s.records = make([]batch.Record, w.spread(12))
	for i := range s.records {
		r := &s.records[i]
		if r.Key = fmt.Append(nil, w.spread(40)); t.policy != compacted || !w.chance(4) {
			r.Value = noise[w.rand.IntN(largestValue):][:min(size, t.segmentBytes*7/8)/len(s.records)]
		}
	}
	const atCRC, atAttributes, atProducer, atEpoch, atSequence = 17, 21, 43, 51, 53
	s.bytes = batch.Build(w.clock.Now().UnixMilli(), s.records)
	binary.BigEndian.PutUint64(s.bytes[atProducer:], uint64(producer))
	binary.BigEndian.PutUint16(s.bytes[atEpoch:], 0)
	binary.BigEndian.PutUint32(s.bytes[atSequence:], uint32(s.sequence))
	binary.BigEndian.PutUint32(s.bytes[atCRC:], crc32.Checksum(s.bytes[atAttributes:], crc32.MakeTable(crc32.Castagnoli)))
	to.add(s)
	return s
}

func (w *world) produced(o offer, acknowledged bool) {
	if !acknowledged {
		o.failed = true
	} else if !o.failed {
		o.unacked, o.offered = o.unacked[1:], o.offered-1
		w.counts[recordsAcknowledged] += len(o.batch.records)
	}
	if o.inFlight--; o.inFlight == 0 && o.failed {
		o.failed, o.offered = false, 0
	}
}

func (w *world) answerTo(o offer, resp *kmsg.ProduceResponse) *kmsg.ProduceResponseTopicPartition {
	p := o.partition
	t := slices.IndexFunc(resp.Topics, func(t kmsg.ProduceResponseTopic) bool { return t.TopicID == p.topic.id })
	answers := resp.Topics[t].Partitions
	answer := &answers[slices.IndexFunc(answers, func(a kmsg.ProduceResponseTopicPartition) bool { return a.Partition == p.number })]
	w.note("%s answers batch %v with code %d, offset %d", p, o.batch.batchID, answer.ErrorCode, answer.BaseOffset)
	return answer
}

// acknowledged checks the answer for one batch.
func (b *boot) acknowledged(o offer, answer *kmsg.ProduceResponseTopicPartition) bool {
	switch p, code := o.partition, answer.ErrorCode; {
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
		require(!afterFailure || meta.ShardOf(p.id(), b.shards) != b.failedShard,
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
	if api == "Fetch" && code == kerr.KafkaStorageError.Code {
		require(b.end == ioErrors, errLost, "%s cannot be read", p)
		return
	}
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
