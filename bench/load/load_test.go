package load

import (
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"millrace/shard/id"
)

func TestExtendedCRCEqualsAFullOne(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	for _, length := range []int{0, 1, 7, 1000, 70_001} {
		data := make([]byte, 48+length)
		_, _ = random.Read(data)
		suffix := newCRCSuffix(data[48:])
		for range 50 {
			_, _ = random.Read(data[:48])
			if got, want := suffix.extend(crc32.Checksum(data[:48], castagnoli)), crc32.Checksum(data, castagnoli); got != want {
				t.Fatalf("suffix of %d bytes: got %08x, want %08x", length, got, want)
			}
		}
	}
}

func TestPercentilesAreCloseAndNeverLow(t *testing.T) {
	var h, other Histogram
	if got := h.Percentile(99); got != 0 {
		t.Fatalf("no samples gave %v", got)
	}
	for i := 1; i <= 999; i++ {
		h.add(time.Duration(i) * time.Microsecond)
	}
	other.add(time.Minute)
	h.merge(&other)
	for p, want := range map[float64]time.Duration{
		0: time.Microsecond, 50: 500 * time.Microsecond, 99: 990 * time.Microsecond, 99.9: 999 * time.Microsecond, 100: time.Minute,
	} {
		if got := h.Percentile(p); got < want || got > want+want/256 {
			t.Errorf("p%v is %v, want %v", p, got, want)
		}
	}
}

// rig is a worker with one connection, whose other end the test holds.
type rig struct {
	*testing.T
	topic  *Topic
	worker *worker
	conn   *conn
	broker int
}

func newRig(t *testing.T, shape Shape) rig {
	topic := &Topic{Name: "t", shape: shape, template: newTemplate("t", shape), ends: make([]id.Offset, shape.Partitions)}
	w, err := newWorker(&run{plan: Plan{Topic: topic}, began: time.Now(), until: never})
	if err != nil {
		t.Fatal(err)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	w.conns = []*conn{{fd: pair[0]}}
	t.Cleanup(func() { w.close(); _ = unix.Close(pair[1]) })
	return rig{T: t, topic: topic, worker: w, conn: w.conns[0], broker: pair[1]}
}

// drain has the client send until it has nothing more, and returns the bodies of its requests.
func (r rig) drain(c client, now time.Duration) (bodies [][]byte) {
	var stream []byte
	for buffer := make([]byte, 1<<20); ; r.conn.full = false {
		clear(r.worker.requests[correlationAt : correlationAt+4]) // as another producer would overwrite it
		if err := c.send(now); err != nil {
			r.Fatal(err)
		}
		n, _ := unix.Read(r.broker, buffer)
		if n <= 0 {
			break
		}
		stream = append(stream, buffer[:n]...)
	}
	for len(stream) > 0 {
		size := sizeBytes + int(be.Uint32(stream))
		bodies = append(bodies, stream[correlationAt+4+2+len("millrace-bench"):size])
		stream = stream[size:]
	}
	return bodies
}

func (r rig) batches(body []byte) (partitions []int32, batches []kmsg.RecordBatch) {
	request := kmsg.ProduceRequest{Version: produceVersion}
	if err := request.ReadFrom(body); err != nil {
		r.Fatal(err)
	}
	for _, p := range request.Topics[0].Partitions {
		var batch kmsg.RecordBatch
		if err := batch.ReadFrom(p.Records); err != nil {
			r.Fatal(err)
		}
		if err := r.topic.template.check(p.Records); err != nil {
			r.Fatal(err)
		}
		partitions, batches = append(partitions, p.Partition), append(batches, batch)
	}
	return partitions, batches
}

func produceAnswer(correlation uint32, code int16) []byte {
	response := kmsg.ProduceResponse{Version: produceVersion, Topics: []kmsg.ProduceResponseTopic{
		{Topic: "t", Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: code}}},
	}}
	return response.AppendTo(be.AppendUint32(nil, correlation))
}

func TestRequestsLargerThanTheSocketArriveWholeAndInSequence(t *testing.T) {
	r := newRig(t, Shape{Producers: 1, Partitions: 3, Batches: 2, Records: 100, ValueBytes: 1000})
	bodies := r.drain(&producer{worker: r.worker, conn: r.conn, id: 7, partitions: []int32{0, 1, 2}, first: 1, quota: 99}, 0)
	if len(bodies) != inFlight {
		t.Fatalf("%d requests are in flight", len(bodies))
	}
	next := map[int32]int32{}
	for _, body := range bodies {
		partitions, batches := r.batches(body)
		for i, batch := range batches {
			if batch.ProducerID != 7 || batch.FirstSequence != next[partitions[i]] {
				t.Fatalf("partition %d got producer %d, sequence %d", partitions[i], batch.ProducerID, batch.FirstSequence)
			}
			next[partitions[i]] += batch.NumRecords
		}
	}
	if next[0] != 300 || next[1] != 400 || next[2] != 300 {
		t.Fatalf("records by partition: %v", next)
	}
}

func TestBatchHeldUpByTheBrokerKeepsItsDueTime(t *testing.T) {
	r := newRig(t, Shape{Producers: 1, Partitions: 1, Batches: 1, Records: 1, ValueBytes: 8})
	p := &producer{worker: r.worker, conn: r.conn, partitions: []int32{0}, quota: 99, interval: time.Millisecond}
	if sent := len(r.drain(p, 1500*time.Microsecond)); sent != 2 {
		t.Fatalf("sent %d requests when two were due", sent)
	}
	r.drain(p, time.Second)
	if err := p.receive(produceAnswer(0, 0)); err != nil {
		t.Fatal(err)
	}
	_, batches := r.batches(r.drain(p, time.Second)[0])
	var record kmsg.Record
	if err := record.ReadFrom(batches[0].Records); err != nil {
		t.Fatal(err)
	}
	if due := time.Duration(be.Uint64(record.Value)); due != inFlight*time.Millisecond {
		t.Fatalf("the sixth batch was due at %v", due)
	}
	if err := p.receive(produceAnswer(1, kerr.MessageTooLarge.Code)); err == nil || !strings.Contains(err.Error(), "MESSAGE_TOO_LARGE") {
		t.Fatalf("a refused batch gave: %v", err)
	}
}

func TestConsumerSkipsACutBatchAndRefusesAGap(t *testing.T) {
	r := newRig(t, Shape{Producers: 1, Partitions: 2, Batches: 1, Records: 4, ValueBytes: 100})
	answer := func(cut int, bases ...uint64) []byte {
		var batches []byte
		for _, base := range bases {
			batches = append(be.AppendUint64(batches, base), r.topic.template.batch[lengthAt:]...)
		}
		response := kmsg.FetchResponse{Version: fetchVersion, SessionID: 9, Topics: []kmsg.FetchResponseTopic{
			{Topic: "t", Partitions: []kmsg.FetchResponseTopicPartition{{Partition: 1, RecordBatches: batches[:len(batches)-cut]}}},
		}}
		return response.AppendTo(make([]byte, 4))
	}
	c := newConsumer(r.worker, r.conn, r.topic, []int32{0, 1})
	r.drain(c, 0)
	if err := c.receive(answer(1, 0, 4, 8)); err != nil {
		t.Fatal(err)
	}
	request := kmsg.FetchRequest{Version: fetchVersion}
	if err := request.ReadFrom(r.drain(c, 0)[0]); err != nil {
		t.Fatal(err)
	}
	if asked := request.Topics[0].Partitions; request.SessionEpoch != 1 || len(asked) != 1 || asked[0].FetchOffset != 8 {
		t.Fatalf("the next Fetch is %+v", request)
	}
	if err := c.receive(answer(0, 12)); err == nil {
		t.Fatal("a gap in the offsets passed")
	}
}

func TestReadBackNoticesAnyChangedByte(t *testing.T) {
	template := newTemplate("t", Shape{Batches: 1, Records: 2, ValueBytes: 20})
	request := slices.Clone(template.request)
	template.patch(request, 0, stamp{producerID: 1, sequence: 1<<31 + 5, due: time.Second})
	batch := request[len(request)-len(template.batch):]
	if err := template.check(batch); err != nil || be.Uint32(batch[sequenceAt:]) != 5 {
		t.Fatalf("sequence %d: %v", be.Uint32(batch[sequenceAt:]), err)
	}
	for i := crcAt; i < len(batch); i++ {
		batch[i] ^= 1
		if template.check(batch) == nil {
			t.Errorf("a change in byte %d passed", i)
		}
		batch[i] ^= 1
	}
}

func TestImpossibleShapeIsRefusedBeforeConnecting(t *testing.T) {
	for want, shape := range map[string]Shape{
		"0 producers":         {0, 1, 1, 1, 8},
		"2 batches a request": {1, 1, 2, 1, 8},
		"values of 7 bytes":   {1, 1, 1, 1, 7},
		"exceed 64 MiB":       {1, 1, 1, 1 << 40, 1 << 40},
	} {
		if _, err := CreateTopic(t.Context(), nil, "t", shape, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", shape, err, want)
		}
	}
}
