package kafka_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/wal/batch"
)

// slowToCheck is a batch of one record that decodes to so much that a worker must check it.
func slowToCheck(c *client) []byte {
	var b kmsg.RecordBatch
	c.must(b.ReadFrom(records(1, 400_000)))
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(b.Records)
	c.must(err)
	c.must(w.Close())
	b.Length += int32(packed.Len() - len(b.Records))
	b.Attributes, b.Records = int16(batch.Gzip), packed.Bytes()
	return sealed(&b)
}

func TestPipelinedRequestsTakeEffectAndAnswerInOrder(t *testing.T) {
	const partitions = 6
	_, c := start(t, partitions, "shards=3")
	random, batches := rand.New(rand.NewPCG(1, 2)), [][]byte{slowToCheck(c), records(1, 100_000), records(1, 1), records(1, 300)}
	var requests []kmsg.Request
	var ends [partitions]int64
	var want []int64
	for range 700 {
		p := random.Int32N(partitions)
		if want = append(want, ends[p]); random.IntN(20) == 0 {
			requests = append(requests, listOffsets(-1, p))
			continue
		}
		requests = append(requests, produce(int16(random.IntN(3)-1), batches[min(random.IntN(30), len(batches)-1)], p))
		ends[p]++
	}
	c.send(requests...)
	for i, req := range requests {
		if p, ok := req.(*kmsg.ProduceRequest); !ok {
			same(t, "the end", receive[*kmsg.ListOffsetsResponse](c, req).Topics[0].Partitions[0].Offset, want[i])
		} else if p.Acks != 0 {
			same(t, "the offset", receive[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0].BaseOffset, want[i])
		}
	}
}

func TestAcksZeroGetsNoResponseAndItsFailureCloses(t *testing.T) {
	_, c := start(t, 2)
	c.send(produce(0, records(3, 10), 0, 1))
	c.wantFetched(fetch(0, 0, 1), "0[0]1[0]")
	c.send(produce(0, records(1, 10), 9))
	same(t, "bytes before the close", c.drain(), 0)
}

func TestBatchesSentBeforeAHangUpAreStored(t *testing.T) {
	b, c := start(t, 2)
	leaver, one := dial(t, b), slowToCheck(c)
	leaver.send(slices.Repeat([]kmsg.Request{produce(0, one, 0, 1)}, 3)...)
	c.must(leaver.socket.Close())
	c.wantFetched(poll(int32(6*len(one)), forever, fetch(0, 0, 1)), "0[0 1 2]1[0 1 2]")
}

func TestRetriedBatchKeepsItsOffset(t *testing.T) {
	b, c := start(t, 1)
	producer := ask[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{Version: 4, ProducerID: -1, ProducerEpoch: -1}).ProducerID
	var five []kmsg.Request
	for i := range int32(5) {
		five = append(five, produce(-1, sequenced(2, producer, 2*i), 0))
	}
	sendTwice := func() {
		c.send(slices.Concat(five, five)...)
		for i := range int64(10) {
			same(t, "the offset", receive[*kmsg.ProduceResponse](c, five[0]).Topics[0].Partitions[0].BaseOffset, i%5*2)
		}
		c.wantFetched(fetch(0, 0), "0[0 2 4 6 8]")
	}
	sendTwice()
	b.Restart("shards=3")
	c = dial(t, b)
	sendTwice()
	gap := ask[*kmsg.ProduceResponse](c, produce(-1, sequenced(1, producer, 11), 0))
	same(t, "the code of a gap", gap.Topics[0].Partitions[0].ErrorCode, kerr.OutOfOrderSequenceNumber.Code)
}

func TestProduceAllocatesNothingForEachRequest(t *testing.T) {
	const requests = 2000
	_, c := start(t, 2)
	req := produce(-1, records(1, 10), 0, 1)
	frames := bytes.Repeat(frame(req, 1), requests)
	responses := make([]byte, requests*len(ask[kmsg.Response](c, req).AppendTo(make([]byte, 9)))) // with size and header
	allocations := testing.AllocsPerRun(3, func() {
		_, err := c.socket.Write(frames)
		c.must(err)
		_, err = io.ReadFull(c.socket, responses)
		c.must(err)
	})
	// Each write to the disk allocates a little, and serves many requests.
	if allocations > requests/2 {
		t.Errorf("%v allocations for %d requests", allocations, requests)
	}
}
