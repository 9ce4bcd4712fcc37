package load

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

// The newest versions with fixed-width fields, which is what lets a request be patched in place.
const (
	produceVersion = 7
	fetchVersion   = 11
)

// Byte positions in a request frame, and in a record batch.
const (
	correlationAt = 8

	lengthAt          = 8
	lengthEnd         = 12
	crcAt             = 17
	crcFrom           = 21
	lastOffsetDeltaAt = 23
	firstTimestampAt  = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	sequenceAt        = 53
	batchHeaderBytes  = 61

	partitionHeaderBytes = 8 // in a Produce request: the partition and the size of its batch
	dueBytes             = 8 // the start of a batch's first value says when it was due to be sent
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	formatter  = kmsg.NewRequestFormatter(kmsg.FormatterClientID("millrace-bench"))
)

// crcSuffix extends a CRC over a fixed run of bytes in four look-ups. That works because, for fixed bytes, the CRC
// after them is an affine function of the CRC before them.
type crcSuffix struct {
	ofZero uint32
	byByte [4][256]uint32
}

func newCRCSuffix(suffix []byte) *crcSuffix {
	s := &crcSuffix{ofZero: crc32.Update(0, castagnoli, suffix)}
	for bit := range 32 {
		effect := crc32.Update(1<<bit, castagnoli, suffix) ^ s.ofZero
		for value := range 256 {
			if value>>(bit%8)&1 == 1 {
				s.byByte[bit/8][value] ^= effect
			}
		}
	}
	return s
}

func (s *crcSuffix) extend(crc uint32) uint32 {
	return s.ofZero ^ s.byByte[0][byte(crc)] ^ s.byByte[1][byte(crc>>8)] ^ s.byByte[2][byte(crc>>16)] ^ s.byByte[3][crc>>24]
}

// template is a Produce request, encoded once. It is never changed: workers patch copies of it.
type template struct {
	request []byte
	batch   []byte
	batches int
	dueAt   int
	rest    *crcSuffix // the batch after its due time
}

// stamp is all that differs between two batches of a run.
type stamp struct {
	partition  int32
	producerID id.Producer
	epoch      int16
	sequence   int64 // wraps as Kafka's does
	unixMilli  int64
	due        time.Duration
}

func newTemplate(topic string, shape Shape) *template {
	t := &template{batches: shape.Batches}
	random := rand.NewChaCha8([32]byte{})
	var records []byte
	for i := range shape.Records {
		record := kmsg.Record{OffsetDelta: int32(i), Value: make([]byte, shape.ValueBytes)}
		_, _ = random.Read(record.Value)                     // never fails
		record.Length = int32(len(record.AppendTo(nil)) - 1) // less the byte that a length of 0 took
		records = record.AppendTo(records)
		if i == 0 {
			t.dueAt = batchHeaderBytes + len(records) - 1 - shape.ValueBytes // a header count follows the value
		}
	}
	t.batch = (&kmsg.RecordBatch{
		Length: int32(batchHeaderBytes - lengthEnd + len(records)), PartitionLeaderEpoch: -1, Magic: 2,
		LastOffsetDelta: int32(shape.Records - 1), NumRecords: int32(shape.Records), Records: records,
	}).AppendTo(nil)
	t.rest = newCRCSuffix(t.batch[t.dueAt+dueBytes:])

	partitions := make([]kmsg.ProduceRequestTopicPartition, shape.Batches)
	for i := range partitions {
		partitions[i].Records = t.batch
	}
	t.request = formatter.AppendRequest(nil, produceRequest(topic, partitions), 0)
	return t
}

func produceRequest(topic string, partitions []kmsg.ProduceRequestTopicPartition) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{
		Version: produceVersion, Acks: -1, TimeoutMillis: int32(stallTimeout.Milliseconds()),
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: partitions}},
	}
}

// patch stamps the i-th batch of a copy of the request.
func (t *template) patch(request []byte, i int, s stamp) {
	entry := request[len(request)-(t.batches-i)*(partitionHeaderBytes+len(t.batch)):]
	be.PutUint32(entry, uint32(s.partition))
	t.patchBatch(entry[partitionHeaderBytes:], s)
}

func (t *template) patchBatch(batch []byte, s stamp) {
	be.PutUint64(batch[firstTimestampAt:], uint64(s.unixMilli))
	be.PutUint64(batch[maxTimestampAt:], uint64(s.unixMilli))
	be.PutUint64(batch[producerIDAt:], uint64(s.producerID))
	be.PutUint16(batch[producerEpochAt:], uint16(s.epoch))
	be.PutUint32(batch[sequenceAt:], uint32(s.sequence&math.MaxInt32))
	be.PutUint64(batch[t.dueAt:], uint64(s.due))
	be.PutUint32(batch[crcAt:], t.rest.extend(crc32.Checksum(batch[crcFrom:t.dueAt+dueBytes], castagnoli)))
}

// check says how the first batch of fetched differs from one that was sent.
func (t *template) check(fetched []byte) error {
	if len(fetched) < len(t.batch) {
		return errors.New("it is shorter than the batch that was sent")
	}
	batch, fixed := fetched[:len(t.batch)], t.dueAt+dueBytes
	if !bytes.Equal(batch[fixed:], t.batch[fixed:]) {
		return errors.New("its records differ from those sent")
	}
	if crc32.Checksum(batch[crcFrom:], castagnoli) != be.Uint32(batch[crcAt:]) {
		return errors.New("its CRC is wrong")
	}
	return nil
}
