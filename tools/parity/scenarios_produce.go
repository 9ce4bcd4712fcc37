package main

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// oldestProduce is the first Produce version that is served. Older ones are advertised for librdkafka's sake.
const oldestProduce = 3

var produceScenarios = []scenario{
	{name: "produce/acks", apis: of(kmsg.Produce), run: produceAcks},
	{name: "produce/targets", apis: of(kmsg.Produce), since: oldestProduce, run: produceTargets},
	{name: "produce/codecs", apis: of(kmsg.Produce), since: oldestProduce, run: produceCodecs},
	{name: "produce/bad-batches", apis: of(kmsg.Produce), since: oldestProduce, run: badBatches},
	{name: "produce/bad-framing", apis: of(kmsg.Produce), since: oldestProduce, run: badFraming},
	{name: "produce/topic-rules", apis: of(kmsg.Produce), since: oldestProduce, run: topicRules},
	{name: "produce/idempotence", apis: of(kmsg.Produce), since: oldestProduce, run: idempotence},
	{name: "produce/producer-ids", apis: of(kmsg.InitProducerID), run: producerIDs},
}

func produce(t topic, partition int32, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: requestTimeout, Topics: []kmsg.ProduceRequestTopic{{
		Topic: t.name, TopicID: t.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}},
	}}}
}

func withAcks(acks int16, req *kmsg.ProduceRequest) *kmsg.ProduceRequest {
	req.Acks = acks
	return req
}

// fill appends batches that a scenario needs to be there.
func (s *session) fill(t topic, partition int32, batches ...[]byte) {
	for _, b := range batches {
		s.must("produce", first(first(as[*kmsg.ProduceResponse](s.try(produce(t, partition, b))).Topics).Partitions).ErrorCode)
	}
}

func produceAcks(s *session) {
	t := s.createTopic("t", 1)
	s.ask("acks=1", withAcks(1, produce(t, 0, s.batch(2))))
	if s.version < oldestProduce {
		return
	}
	s.ask("acks=2", withAcks(2, produce(t, 0, s.batch(1))))
	s.send(s.main, withAcks(0, produce(t, 0, s.batch(4))))
	s.ask("acks=all after acks=0", produce(t, 0, s.batch(3)))
	s.send(s.main, withAcks(0, produce(t, 7, s.batch(1))))
	s.ask("after a failed acks=0", metadata(t.name))
	ahead, behind := s.send(s.main, produce(t, 0, s.batch(1))), s.send(s.main, withAcks(1, produce(t, 0, s.batch(2))))
	ahead.record("pipelined first")
	behind.record("pipelined second")
	s.ask("read back", fetch(t, 0, 0))
}

func produceTargets(s *session) {
	a, b := s.createTopic("a", 2), s.createTopic("b", 1)
	req := produce(a, 1, s.batch(2))
	req.Topics[0].Partitions = append(req.Topics[0].Partitions,
		kmsg.ProduceRequestTopicPartition{Partition: 2, Records: s.batch(1)}, kmsg.ProduceRequestTopicPartition{Partition: 0, Records: s.batch(1)})
	req.Topics = slices.Concat(req.Topics, produce(s.unknownTopic(), 0, s.batch(1)).Topics, produce(b, 0, s.batch(3)).Topics)
	s.ask("good and unknown together", req)
	s.ask("negative partition", produce(a, -1, s.batch(1)))
	s.ask("internal topic", produce(s.lookUp(offsetsTopic), 0, s.batch(1)))
	s.ask("illegal name", produce(topic{name: "no spaces"}, 0, s.batch(1)))
}

func produceCodecs(s *session) {
	t, recoded := s.createTopic("t", 1), s.createTopic("recoded", 1, "compression.type=lz4")
	s.ask("uncompressed to an lz4 topic", produce(recoded, 0, s.batch(3)))
	for _, c := range codecs {
		s.ask(c.name, produce(t, 0, s.batch(20, compressed(c))))
		s.ask(c.name+" to an lz4 topic", produce(recoded, 0, s.batch(20, compressed(c))))
	}
	for bits := range int16(codecBits) {
		s.ask(fmt.Sprint("garbage as codec ", bits+1), produce(t, 0, s.batch(1, func(d *draft) {
			d.Attributes, d.Records = bits+1, []byte("this is not what a compressor makes")
		})))
	}
	s.ask("read back", fetch(t, 0, 0))
	s.ask("read back the lz4 topic", fetch(recoded, 0, 0))
}

// flaws are the ways to spoil a batch of three records under a correct checksum. Kafka lets some of them pass.
var flaws = []struct {
	name string
	edit func(*draft)
}{
	{"base offset not zero", func(d *draft) { d.FirstOffset = 5 }},
	{"leader epoch set", func(d *draft) { d.PartitionLeaderEpoch = 42 }},
	{"no records", func(d *draft) { d.records, d.NumRecords, d.LastOffsetDelta = nil, 0, -1 }},
	{"negative count", func(d *draft) { d.NumRecords = -1 }},
	{"count above the offset range", func(d *draft) { d.NumRecords = 4 }},
	{"offset range above the count", func(d *draft) { d.LastOffsetDelta = 7 }},
	{"fewer records than claimed", func(d *draft) { d.records = d.records[:2] }},
	{"more records than claimed", func(d *draft) { d.NumRecords, d.LastOffsetDelta = 2, 1 }},
	{"offset deltas out of order", func(d *draft) { d.records[1].OffsetDelta, d.records[2].OffsetDelta = 2, 1 }},
	{"last record cut short", func(d *draft) { d.Records = encodeRecords(d.records); d.Records = d.Records[:len(d.Records)-3] }},
	{"negative record length", func(d *draft) { d.Records = encodeRecords(d.records); d.Records[0] |= 1 }},
	{"control batch", func(d *draft) { d.Attributes |= controlBit }},
	{"claims log append time", func(d *draft) { d.Attributes |= appendTimeBit }},
	{"max timestamp missing", func(d *draft) { d.MaxTimestamp = -1 }},
	{"max timestamp too high", func(d *draft) { d.MaxTimestamp += 500 }},
	{"far in the future", later((48 * time.Hour).Milliseconds())},
	{"null key and value", func(d *draft) { d.records[1].Key, d.records[1].Value = nil, nil }},
	{"producer without a sequence", sequenced(7, 0, -1)},
	{"transactional without an id", func(d *draft) { sequenced(8, 0, 0)(d); d.Attributes |= transactionalBit }},
}

func badBatches(s *session) {
	t := s.createTopic("t", int32(len(flaws)))
	for i, flaw := range flaws {
		// Each has a partition of its own, so that one disagreement does not shift the offsets of the rest.
		s.ask(flaw.name, produce(t, int32(i), s.batch(3, flaw.edit)))
		s.ask(flaw.name+", compressed", produce(t, int32(i), s.batch(3, flaw.edit, compressed(gzip))))
		s.ask(flaw.name+", read back", fetch(t, int32(i), 0))
	}
}

func badFraming(s *session) {
	t := s.createTopic("t", 1)
	good := s.batch(3)
	withByte := func(at int, value byte) []byte { return slices.Replace(slices.Clone(good), at, at+1, value) }
	withLength := func(length uint32) []byte {
		return slices.Concat(good[:lengthAt], binary.BigEndian.AppendUint32(nil, length), good[lengthEnd:])
	}
	// Null records are left out: Kafka neither answers nor closes the connection.
	s.ask("empty", produce(t, 0, []byte{}))
	s.ask("a few bytes", produce(t, 0, good[:5]))
	s.ask("part of a header", produce(t, 0, good[:30]))
	s.ask("last byte missing", produce(t, 0, good[:len(good)-1]))
	s.ask("wrong checksum", produce(t, 0, withByte(crcAt, ^good[crcAt])))
	s.ask("magic 1", produce(t, 0, withByte(magicAt, 1)))
	s.ask("magic 3", produce(t, 0, withByte(magicAt, 3)))
	s.ask("tiny length", produce(t, 0, withLength(3)))
	s.ask("negative length", produce(t, 0, withLength(math.MaxUint32)))
	s.ask("two batches", produce(t, 0, slices.Concat(good, good)))
	s.ask("bytes after the batch", produce(t, 0, slices.Concat(good, []byte{1, 2, 3})))
	s.ask("read back", fetch(t, 0, 0))
}

func topicRules(s *session) {
	strict := s.createTopic("strict", 1, "cleanup.policy=compact", "max.message.bytes=1000", "message.timestamp.before.max.ms=86400000")
	s.ask("too large", produce(strict, 0, s.batch(1, padded(1000))))
	s.ask("small once compressed", produce(strict, 0, s.batch(1, padded(5000), compressed(gzip))))
	s.ask("no key on a compacted topic", produce(strict, 0, s.batch(3, func(d *draft) { d.records[0].Key, d.records[2].Key = nil, nil })))
	s.ask("too old", produce(strict, 0, s.batch(2, later(-(48*time.Hour).Milliseconds()))))
	const decodedLimit = 1000
	capped := s.createTopic("capped", 1, fmt.Sprint("max.decompressed.message.bytes=", decodedLimit))
	s.ask("a long record, uncompressed", produce(capped, 0, s.batch(1, padded(2*decodedLimit))))
	s.ask("many short records, compressed", produce(capped, 0, s.batch(100, compressed(gzip))))
	for _, size := range []int{decodedLimit, decodedLimit + 1} {
		s.ask(fmt.Sprintf("a record that decodes to %d bytes", size), produce(capped, 0, s.batch(1, compressed(gzip), func(d *draft) {
			const framing = 7 // attributes, two deltas, a null key, the value's length and no headers
			d.records[0] = kmsg.Record{Value: make([]byte, size-framing)}
		})))
	}
	stamped := s.createTopic("stamped", 1, "message.timestamp.type=LogAppendTime", "min.insync.replicas=2")
	s.ask("log append time", withAcks(1, produce(stamped, 0, s.batch(2))))
	s.ask("more replicas asked than exist", produce(stamped, 0, s.batch(2, compressed(gzip))))
	s.ask("read back", fetch(stamped, 0, 0))
}

func initProducer(producer int64, epoch int16) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{TransactionTimeoutMillis: requestTimeout, ProducerID: producer, ProducerEpoch: epoch}
}

// newProducer waits, because Kafka has no ids to give until it has fetched a block of them.
func (s *session) newProducer() (producer int64) {
	s.await("a producer id", func() bool {
		resp := as[*kmsg.InitProducerIDResponse](s.try(initProducer(-1, -1)))
		producer = resp.ProducerID
		return resp.ErrorCode == 0
	})
	return producer
}

func idempotence(s *session) {
	t, p, other := s.createTopic("t", 2), s.newProducer(), s.newProducer()
	send := func(label string, n int32, producer int64, epoch int16, sequence int32) {
		s.ask(label, produce(t, 0, s.batch(n, sequenced(producer, epoch, sequence))))
	}
	s.ask("not from zero on an empty partition", produce(t, 1, s.batch(1, sequenced(p, 0, 17))))
	send("first", 2, p, 0, 0)
	send("retry", 2, p, 0, 0)
	send("retry with another length", 1, p, 0, 0)
	send("gap", 1, p, 0, 3)
	for sequence := range int32(5) {
		s.fill(t, 0, s.batch(1, sequenced(p, 0, 2+sequence)))
	}
	send("retry of the fifth last", 1, p, 0, 2)
	send("retry of the sixth last", 2, p, 0, 0)
	send("new epoch not from zero", 1, p, 1, 7)
	send("new epoch", 1, p, 1, 0)
	send("old epoch", 1, p, 0, 7)
	send("unknown producer near the wrap", 3, other, 0, math.MaxInt32-1)
	send("after the wrap", 1, other, 0, 1)
	s.ask("read back", fetch(t, 0, 0))
}

func producerIDs(s *session) {
	p := s.newProducer()
	s.ask("new", initProducer(-1, -1))
	s.ask("another", initProducer(-1, -1))
	s.ask("again with the old id", initProducer(p, 0))
	s.ask("id without epoch", initProducer(p, -1))
	s.ask("epoch without id", initProducer(-1, 0))
	req := initProducer(-1, -1)
	req.TransactionalID = new("")
	s.ask("empty transactional id", req)
	req.TransactionalID = new(s.name("transaction"))
	s.ask("a transactional id", req)
}
