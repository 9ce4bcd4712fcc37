package kafka_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/broker/brokertest"
	"millrace/wal/batch"
)

const (
	patience = 30 * time.Second
	// forever is a wait that no test outlasts.
	forever   = int32(time.Hour / time.Millisecond)
	roomy     = 1 << 20
	topic     = "t"
	timestamp = 1_700_000_000_000
)

// client is a bare connection, which may have many requests in flight.
type client struct {
	t              *testing.T
	socket         *net.TCPConn
	sent, received int32
}

// start runs a broker that has the topic.
func start(t *testing.T, partitions int32, settings ...string) (*brokertest.Broker, *client) {
	t.Helper()
	b := brokertest.Start(t, append(settings, "offsets.topic.num.partitions=2", "log.retention.ms=-1")...)
	c := dial(t, b)
	made := ask[*kmsg.CreateTopicsResponse](c, &kmsg.CreateTopicsRequest{Version: 7,
		Topics: []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: partitions, ReplicationFactor: 1}}})
	same(t, "the code of CreateTopics", made.Topics[0].ErrorCode, 0)
	return b, c
}

func dial(t *testing.T, b *brokertest.Broker) *client {
	t.Helper()
	return dialAddress(t, b.Addr)
}

func dialAddress(t *testing.T, address string) *client {
	t.Helper()
	socket, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	c := &client{t: t, socket: socket.(*net.TCPConn)}
	c.must(socket.SetDeadline(time.Now().Add(patience)))
	return c
}

func (c *client) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func frame(req kmsg.Request, correlation int32) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, correlation)
}

// send writes requests in one piece. Only those that get a response are numbered.
func (c *client) send(requests ...kmsg.Request) {
	c.t.Helper()
	var frames []byte
	for _, req := range requests {
		correlation := int32(-1)
		if p, ok := req.(*kmsg.ProduceRequest); !ok || p.Acks != 0 {
			c.sent++
			correlation = c.sent
		}
		frames = append(frames, frame(req, correlation)...)
	}
	_, err := c.socket.Write(frames)
	c.must(err)
}

// receive reads the next response, which must be the next in turn.
func receive[R kmsg.Response](c *client, req kmsg.Request) R {
	c.t.Helper()
	var head struct{ Size, Correlation int32 }
	c.must(binary.Read(c.socket, binary.BigEndian, &head))
	c.received++
	same(c.t, "the correlation id", head.Correlation, c.received)
	body, resp := make([]byte, head.Size-4), req.ResponseKind()
	_, err := io.ReadFull(c.socket, body)
	if c.must(err); resp.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:]
	}
	c.must(resp.ReadFrom(body))
	return resp.(R)
}

func ask[R kmsg.Response](c *client, req kmsg.Request) R {
	c.t.Helper()
	c.send(req)
	return receive[R](c, req)
}

// drain reads until the broker closes the connection, and returns how much came.
func (c *client) drain() int64 {
	c.t.Helper()
	n, err := io.Copy(io.Discard, c.socket)
	if !errors.Is(err, syscall.ECONNRESET) {
		c.must(err)
	}
	return n
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func records(count, size int) []byte {
	return batch.Build(timestamp, slices.Repeat([]batch.Record{{Value: make([]byte, size)}}, count))
}

func sequenced(count int, producer int64, sequence int32) []byte {
	var b kmsg.RecordBatch
	if err := b.ReadFrom(records(count, 10)); err != nil {
		panic(err)
	}
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = producer, 0, sequence
	return sealed(&b)
}

func sealed(b *kmsg.RecordBatch) []byte {
	const crcAt, crcEnd = 17, 21
	raw := b.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[crcAt:], crc32.Checksum(raw[crcEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}

func produce(acks int16, records []byte, partitions ...int32) *kmsg.ProduceRequest {
	rt := kmsg.ProduceRequestTopic{Topic: topic}
	for _, p := range partitions {
		rt.Partitions = append(rt.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: records})
	}
	return &kmsg.ProduceRequest{Version: 12, Acks: acks, Topics: []kmsg.ProduceRequestTopic{rt}}
}

// put appends a batch to each partition, and returns its offset in the first.
func (c *client) put(records []byte, partitions ...int32) int64 {
	c.t.Helper()
	answers := ask[*kmsg.ProduceResponse](c, produce(-1, records, partitions...)).Topics[0].Partitions
	for _, a := range answers {
		same(c.t, "the code of Produce", a.ErrorCode, 0)
	}
	return answers[0].BaseOffset
}

func fetch(offset int64, partitions ...int32) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxBytes, req.SessionEpoch, req.Topics = 12, roomy, -1, []kmsg.FetchRequestTopic{{Topic: topic}}
	for _, number := range partitions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = number, offset, roomy
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return req
}

func poll(minBytes, waitMillis int32, req *kmsg.FetchRequest) *kmsg.FetchRequest {
	req.MinBytes, req.MaxWaitMillis = minBytes, waitMillis
	return req
}

// outline gives each partition of a response with its batches' base offsets, as in "0[0 3]1[]".
func outline(resp *kmsg.FetchResponse) (text string) {
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			var bases []int64
			for rest := batch.Batch(p.RecordBatches); len(rest) > 0; rest = rest[rest.Size():] {
				bases = append(bases, int64(rest.BaseOffset()))
			}
			if text += fmt.Sprintf("%d%v", p.Partition, bases); p.ErrorCode != 0 {
				text += fmt.Sprint("!", p.ErrorCode)
			}
		}
	}
	return text
}

func (c *client) wantFetched(req *kmsg.FetchRequest, want string) *kmsg.FetchResponse {
	c.t.Helper()
	resp := ask[*kmsg.FetchResponse](c, req)
	same(c.t, "fetched", outline(resp), want)
	return resp
}

func listOffsets(timestamp int64, partitions ...int32) *kmsg.ListOffsetsRequest {
	rt := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for _, p := range partitions {
		rt.Partitions = append(rt.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1, Timestamp: timestamp})
	}
	return &kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{rt}}
}

func commit(metadata string) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 8, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1, Metadata: &metadata}}}}}
}

func (c *client) makeGroup() {
	c.t.Helper()
	ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
	same(c.t, "the code of OffsetCommit", ask[*kmsg.OffsetCommitResponse](c, commit("m")).Topics[0].Partitions[0].ErrorCode, 0)
}
