package kafka

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal"
	"millrace/wal/batch"
)

const oldestProduce = 3

var apis = newTable()

// decodeProduce reads what follows the client id, on a shard that knows no topics.
func decodeProduce(version int16, body []byte) (*produce, error) {
	c := &conn{Server: NewServer(shard.New([]shard.Env{{Config: &config.Broker{}, Store: &wal.Store{}}})[0])}
	p := c.newProduce(header{version: version, correlation: 7})
	return p, p.decode(body)
}

func sampleProduce(version int16) (*kmsg.ProduceRequest, []byte) {
	req := &kmsg.ProduceRequest{Version: version, TransactionID: new("txn"), Acks: -1, TimeoutMillis: 5, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "a", TopicID: id.UUID{1}, Partitions: []kmsg.ProduceRequestTopicPartition{
			{Partition: 3, Records: bytes.Repeat([]byte("r"), 200)}, {Partition: -1}, {Partition: 0, Records: []byte{}}}},
		{Topic: "empty", TopicID: id.UUID{2}},
		{Topic: "b", TopicID: id.UUID{3}, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: 1, Records: []byte("s")}}},
	}}
	for _, tags := range []*kmsg.Tags{&req.UnknownTags, &req.Topics[0].UnknownTags, &req.Topics[0].Partitions[0].UnknownTags} {
		tags.Set(300, []byte("unknown"))
	}
	var headerTags []byte
	if req.IsFlexible() {
		headerTags = []byte{1, 9, 2, 'h', 'i'}
	}
	return req, req.AppendTo(headerTags)
}

func wantDecodedAs(t *testing.T, p *produce, req *kmsg.ProduceRequest) {
	t.Helper()
	if p.acks != req.Acks || p.inTransaction != (req.TransactionID != nil) || len(p.topics) != len(req.Topics) {
		t.Fatalf("v%d: got acks %d and %d topics, want %+v", req.Version, p.acks, len(p.topics), req)
	}
	parts := p.parts
	for i, want := range req.Topics {
		got := p.topics[i]
		if req.Version < 13 && got.name != want.Topic || req.Version >= 13 && got.id != want.TopicID ||
			!slices.EqualFunc(parts[:got.parts], want.Partitions, func(got producePart, want kmsg.ProduceRequestTopicPartition) bool {
				return got.Partition.Number == want.Partition && bytes.Equal(got.Batch, want.Records)
			}) {
			t.Fatalf("v%d: got %+v with %+v, want %+v", req.Version, got, parts[:got.parts], want)
		}
		parts = parts[got.parts:]
	}
}

func TestProduceDecodesWhatKmsgEncodesAndNothingShorter(t *testing.T) {
	for version := int16(oldestProduce); version <= apis[kmsg.Produce].max; version++ {
		req, body := sampleProduce(version)
		p, err := decodeProduce(version, body)
		if err != nil {
			t.Fatalf("v%d: %v", version, err)
		}
		wantDecodedAs(t, p, req)
		for size := range body {
			if _, err := decodeProduce(version, body[:size]); err == nil {
				t.Fatalf("v%d: %d of %d bytes decode", version, size, len(body))
			}
		}
	}
}

func FuzzProduceDecoder(f *testing.F) {
	for version := int16(oldestProduce); version <= apis[kmsg.Produce].max; version++ {
		_, body := sampleProduce(version)
		f.Add(uint8(version-oldestProduce), body)
	}
	f.Fuzz(func(t *testing.T, step uint8, body []byte) {
		req := &kmsg.ProduceRequest{Version: oldestProduce + int16(step)%(apis[kmsg.Produce].max-oldestProduce+1)}
		r := kbin.Reader{Src: body}
		if req.IsFlexible() {
			kmsg.SkipTags(&r)
		}
		p, err := decodeProduce(req.Version, body)
		if !r.Ok() || req.ReadFrom(r.Src) != nil || len(body) > maxProduceParts {
			return
		}
		if err != nil {
			t.Fatalf("kmsg reads %+v, and we fail: %v", req, err)
		}
		wantDecodedAs(t, p, req)
	})
}

// sampleHints names two brokers, of which one has a rack.
func sampleHints() (hints [2]hint, named []broker) {
	for i, rack := range []*string{nil, new("east")} {
		hints[i] = hint{true, id.Node(i), id.Term(70_000 + i)}
		named = append(named, broker{MetadataResponseBroker: kmsg.MetadataResponseBroker{NodeID: int32(i), Host: strings.Repeat("h", 100), Port: 9092, Rack: rack}})
	}
	return hints, named
}

func wantEncodedAs(t *testing.T, frame []byte, h header, want kmsg.Response) {
	t.Helper()
	if wanted := (&call{header: h}).encode(nil, want); !bytes.Equal(frame, wanted) {
		t.Errorf("v%d:\ngot  %x\nwant %x", h.version, frame, wanted)
	}
}

func TestProduceEncodesAsKmsgDoes(t *testing.T) {
	for version := int16(oldestProduce); version <= apis[kmsg.Produce].max; version++ {
		_, body := sampleProduce(version)
		p, _ := decodeProduce(version, body)
		stamping := &meta.Topic{Config: &config.Topic{Rules: batch.Rules{LogAppendTime: true}}}
		p.parts[0].topic, p.parts[0].Code, p.parts[0].Base, p.parts[0].Timestamp, p.parts[0].Start = stamping, 0, 40, 1234, 5
		p.parts[1].Code, p.parts[1].Start = kerr.InvalidRecord.Code, 6
		p.parts[1].refusal = &batch.Error{Message: "why", Records: []batch.RecordError{{Index: 2, Message: "this"}, {Index: 4}}}
		p.parts[2].Code, p.parts[2].Start = kerr.KafkaStorageError.Code, 7
		p.parts[3].topic, p.parts[3].Code, p.parts[3].Base, p.parts[3].Timestamp, p.parts[3].Start = &meta.Topic{Config: &config.Topic{}}, 0, 9, 99, 0

		answer := func(number int32, code int16, base, appendTime, start int64) kmsg.ProduceResponseTopicPartition {
			a := kmsg.NewProduceResponseTopicPartition()
			a.Partition, a.ErrorCode, a.BaseOffset, a.LogAppendTime, a.LogStartOffset = number, code, base, appendTime, start
			return a
		}
		refused, storage := answer(-1, kerr.InvalidRecord.Code, -1, -1, 6), answer(0, kerr.KafkaStorageError.Code, -1, -1, -1)
		refused.ErrorMessage = new("why")
		refused.ErrorRecords = []kmsg.ProduceResponseTopicPartitionErrorRecord{{RelativeOffset: 2, ErrorMessage: new("this")}, {RelativeOffset: 4}}
		if version < 4 {
			storage.ErrorCode = kerr.NotLeaderForPartition.Code
		}
		wantEncodedAs(t, p.encode(nil, nil), p.header, &kmsg.ProduceResponse{Topics: []kmsg.ProduceResponseTopic{
			{Topic: "a", TopicID: id.UUID{1}, Partitions: []kmsg.ProduceResponseTopicPartition{answer(3, 0, 40, 1234, 5), refused, storage}},
			{Topic: "empty", TopicID: id.UUID{2}},
			{Topic: "b", TopicID: id.UUID{3}, Partitions: []kmsg.ProduceResponseTopicPartition{answer(1, 0, 9, -1, 0)}},
		}})
	}
}

func TestProduceEncodesHintsAsKmsgDoes(t *testing.T) {
	hints, named := sampleHints()
	for version := int16(firstProduceWithHints); version <= apis[kmsg.Produce].max; version++ {
		p := &produce{header: header{version: version}, topics: []produceTopic{{name: "a", id: id.UUID{1}, parts: 3}}}
		want := &kmsg.ProduceResponse{Topics: []kmsg.ProduceResponseTopic{{Topic: "a", TopicID: id.UUID{1}}}}
		for _, h := range []hint{hints[0], {}, hints[1]} {
			p.parts = append(p.parts, producePart{Append: shard.Append{Code: kerr.NotLeaderForPartition.Code}, hint: h})
			a := kmsg.NewProduceResponseTopicPartition()
			if a.ErrorCode, a.BaseOffset = kerr.NotLeaderForPartition.Code, -1; h.known {
				a.CurrentLeader.LeaderID, a.CurrentLeader.LeaderEpoch = int32(h.leader), int32(h.epoch)
			}
			want.Topics[0].Partitions = append(want.Topics[0].Partitions, a)
		}
		for _, b := range named {
			want.Brokers = append(want.Brokers, kmsg.ProduceResponseBroker(b.MetadataResponseBroker))
		}
		wantEncodedAs(t, p.encode(nil, named), p.header, want)
	}
}

func TestFetchGivesOnlyCodesThatConsumersRideOut(t *testing.T) {
	fatal := []*kerr.Error{kerr.RequestTimedOut, kerr.LeaderNotAvailable, kerr.NotEnoughReplicas, kerr.CorruptMessage, kerr.MessageTooLarge}
	for _, err := range fatal {
		if got := fetchCode(err.Code, apis[kmsg.Fetch].max); got != kerr.NotLeaderForPartition.Code {
			t.Errorf("%s becomes %d", err.Message, got)
		}
	}
	if old, recent := fetchCode(kerr.KafkaStorageError.Code, 5), fetchCode(kerr.KafkaStorageError.Code, 6); old != kerr.NotLeaderForPartition.Code || recent != kerr.KafkaStorageError.Code {
		t.Errorf("a storage error is %d in version 5 and %d in version 6", old, recent)
	}
}

func TestFetchEncodesAsKmsgDoes(t *testing.T) {
	long := bytes.Repeat([]byte("r"), maxCopiedRecords)
	reads := []shard.Read{
		{Start: 1, High: 9, Slices: [][]byte{long, []byte("lent")}},
		{Start: 2, High: 8, Slices: [][]byte{[]byte("cop"), []byte("ied")}},
		{Start: 3, High: 3},
		{Start: -1, High: -1, Code: kerr.OffsetOutOfRange.Code},
		{Start: -1, High: -1, Code: kerr.NotLeaderForPartition.Code},
		{High: 7, Diverged: true, AgreedEpoch: 2, AgreedEndsAt: 6},
	}
	for version := apis[kmsg.Fetch].min; version <= apis[kmsg.Fetch].max; version++ {
		for _, committedOnly := range []bool{false, true} {
			want := &kmsg.FetchResponse{SessionID: 77, Topics: []kmsg.FetchResponseTopic{{Topic: "a", TopicID: id.UUID{1}}, {Topic: "b", TopicID: id.UUID{2}}}}
			var parts []*fetchPart
			hints, named := sampleHints()
			if version < firstFetchWithHints {
				hints, named = [2]hint{}, nil
			}
			for _, b := range named {
				want.Brokers = append(want.Brokers, kmsg.FetchResponseBroker(b.MetadataResponseBroker))
			}
			for i, read := range reads {
				if read.Diverged && version < 12 {
					continue // these versions have no last epoch to diverge from
				}
				topic, a := &want.Topics[i/3], kmsg.NewFetchResponseTopicPartition()
				a.Partition, a.ErrorCode, a.RecordBatches = int32(i), read.Code, append([]byte{}, slices.Concat(read.Slices...)...)
				a.HighWatermark, a.LastStableOffset, a.LogStartOffset = int64(read.High), int64(read.High), int64(read.Start)
				if read.Diverged {
					a.DivergingEpoch.Epoch, a.DivergingEpoch.EndOffset = 2, 6
				} else if committedOnly && read.Code == 0 {
					a.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
				}
				var h hint
				if read.Code == kerr.NotLeaderForPartition.Code && hints[1].known {
					h = hints[1]
					a.CurrentLeader.LeaderID, a.CurrentLeader.LeaderEpoch = int32(h.leader), int32(h.epoch)
				}
				read.Bytes, topic.Partitions = len(a.RecordBatches), append(topic.Partitions, a)
				parts = append(parts, &fetchPart{read, &fetchEntry{fetchKey: fetchKey{topicRef{topic.Topic, topic.TopicID}, int32(i)}}, true, h})
			}
			h := header{key: kmsg.Fetch.Int16(), version: version, correlation: 7}
			frame, splices, spliced := encodeFetch(nil, h, 77, committedOnly, parts, named)
			setSize(frame, len(frame)+spliced)
			for _, s := range slices.Backward(splices) {
				frame = slices.Insert(frame, s.at, slices.Concat(s.slices...)...)
			}
			wantEncodedAs(t, frame, h, want)
		}
	}
}
