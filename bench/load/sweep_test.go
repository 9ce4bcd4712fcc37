package load

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

// survivor is node 1 of a topic with two partitions. It takes over one more with each Metadata request.
type survivor struct {
	asked   atomic.Int32
	produce func(partition int32) (code int16)
}

func (s *survivor) serve(socket net.Conn) {
	defer func() { _ = socket.Close() }()
	for size := make([]byte, sizeBytes); ; {
		if _, err := io.ReadFull(socket, size); err != nil {
			return
		}
		frame := make([]byte, be.Uint32(size))
		if _, err := io.ReadFull(socket, frame); err != nil {
			return
		}
		answer := s.answer(kmsg.Key(be.Uint16(frame)), frame[10:]).AppendTo(frame[4:8:8]) // after the correlation id
		_, _ = socket.Write(append(be.AppendUint32(nil, uint32(len(answer))), answer...))
	}
}

func (s *survivor) answer(key kmsg.Key, body []byte) kmsg.Response {
	if key == kmsg.Metadata {
		states := []partitionState{{Partition: 0, Leader: 1}, {Partition: 1, Leader: 2}}
		if s.asked.Add(1) > 1 {
			states[1].Leader = 1
		}
		return &kmsg.MetadataResponse{Version: metadataVersion, Topics: []kmsg.MetadataResponseTopic{{Topic: new(string), Partitions: states}}}
	}
	request, topic := kmsg.ProduceRequest{Version: produceVersion}, kmsg.ProduceResponseTopic{}
	if err := request.ReadFrom(body); err != nil {
		panic(err)
	}
	for _, p := range request.Topics[0].Partitions {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceResponseTopicPartition{Partition: p.Partition, ErrorCode: s.produce(p.Partition)})
	}
	return &kmsg.ProduceResponse{Version: produceVersion, Topics: []kmsg.ProduceResponseTopic{topic}}
}

func sweepSurvivor(t *testing.T, produce func(partition int32) int16) (*Topic, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	node := &survivor{produce: produce}
	go func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			go node.serve(socket)
		}
	}()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	shape := Shape{Producers: 1, Partitions: 2, Batches: 1, Records: 1, ValueBytes: 8}
	s := &sweep{topic: &Topic{Name: "t", shape: shape, template: newTemplate("t", shape), ends: make([]id.Offset, 2)}}
	_, err = s.run(ctx, []route{{node: 1, addr: listener.Addr().String()}}, []int32{0, 1}, func() error { return nil })
	return s.topic, err
}

func TestSweepRetriesARefusalWhileAnotherWriteWaits(t *testing.T) {
	var tries atomic.Int32
	retried := make(chan struct{})
	topic, err := sweepSurvivor(t, func(partition int32) int16 {
		switch {
		case partition == 0:
			<-retried
		case tries.Add(1) == 1:
			return kerr.NotLeaderForPartition.Code
		default:
			close(retried)
		}
		return 0
	})
	if err != nil || !slices.Equal(topic.ends, []id.Offset{1, 1}) {
		t.Fatalf("acknowledged %v: %v", topic.ends, err)
	}
}

func TestSweepEndsAtAnErrorThatNoRetryMends(t *testing.T) {
	if _, err := sweepSurvivor(t, func(int32) int16 { return kerr.InvalidRecord.Code }); !errors.Is(err, kerr.InvalidRecord) {
		t.Fatalf("got %v", err)
	}
}
