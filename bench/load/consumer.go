package load

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

// The Java consumer's defaults.
const (
	fetchWaitMillis     = 500
	fetchBytes          = 50 << 20
	fetchPartitionBytes = 1 << 20
)

// position is how far a consumer has read one partition.
type position struct {
	next  id.Offset
	moved bool // since the broker was last told
}

// consumer keeps one Fetch in flight, in a session if the broker grants one, and looks at batch headers only.
// It tails the run's topic or, if replay is set, reads a backlog from its start.
type consumer struct {
	worker     *worker
	conn       *conn
	topic      *Topic
	partitions []int32
	positions  []position // by partition

	replay    bool
	perRecord float64 // nanoseconds that a paced replay spends on each record
	records   int64   // read so far
	remaining int64   // records until an unpaced replay is over

	request kmsg.FetchRequest
	frame   []byte
	unsent  []byte
	asked   bool
}

func newConsumer(w *worker, c *conn, topic *Topic, partitions []int32) *consumer {
	request := kmsg.NewFetchRequest()
	request.Version, request.SessionEpoch = fetchVersion, 0
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = fetchWaitMillis, 1, fetchBytes
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Name}}
	return &consumer{worker: w, conn: c, topic: topic, partitions: partitions, request: request,
		positions: make([]position, len(topic.ends))}
}

func (c *consumer) wakeAt() time.Duration {
	if c.asked || c.replay && c.perRecord == 0 && c.remaining == 0 {
		return never
	}
	return time.Duration(float64(c.records) * c.perRecord)
}

func (c *consumer) send(now time.Duration) error {
	if c.wakeAt() <= now {
		c.ask()
	}
	if len(c.unsent) == 0 || c.conn.full {
		return nil
	}
	n, err := c.conn.write(c.unsent)
	c.unsent = c.unsent[n:]
	return err
}

func (c *consumer) ask() {
	topic := &c.request.Topics[:1][0]
	topic.Partitions = topic.Partitions[:0]
	for _, partition := range c.partitions {
		if at := &c.positions[partition]; at.moved || c.request.SessionID == 0 {
			topic.Partitions = append(topic.Partitions, fetchFrom(partition, at.next))
			at.moved = false
		}
	}
	c.request.Topics = c.request.Topics[:min(1, len(topic.Partitions))]
	c.frame = formatter.AppendRequest(c.frame[:0], &c.request, 0)
	c.unsent, c.asked = c.frame, true
}

func fetchFrom(partition int32, offset id.Offset) kmsg.FetchRequestTopicPartition {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, int64(offset), fetchPartitionBytes
	return p
}

func (c *consumer) receive(response []byte) error {
	in := kbin.Reader{Src: response}
	in.Span(8) // correlation id, throttle time
	if code := in.Int16(); code != 0 {
		return fmt.Errorf("fetch: %w", kerr.ErrorForCode(code))
	}
	if c.request.SessionID = in.Int32(); c.request.SessionID != 0 {
		c.request.SessionEpoch++
	}
	before, now := c.records, c.worker.run.clock()
	for range in.ArrayLen() {
		in.Span(int(in.Int16())) // topic
		for range in.ArrayLen() {
			partition, code := in.Int32(), in.Int16()
			in.Span(24)                                // high watermark, last stable offset, log start offset
			in.Span(16*int(max(in.ArrayLen(), 0)) + 4) // aborted transactions, preferred replica
			if code != 0 {
				return fmt.Errorf("fetch from partition %d: %w", partition, kerr.ErrorForCode(code))
			}
			if err := c.walk(partition, in.NullableBytes(), now); err != nil {
				return fmt.Errorf("fetch from partition %d: %w", partition, err)
			}
		}
	}
	if !in.Ok() {
		return errors.New("a Fetch response is cut short")
	}
	c.asked = false
	c.count(c.records - before)
	return nil
}

// walk steps over the whole batches; the last may be cut short.
func (c *consumer) walk(partition int32, batches []byte, now time.Duration) error {
	if partition < 0 || int(partition) >= len(c.positions) {
		return errors.New("the topic has no such partition")
	}
	at, run := &c.positions[partition], c.worker.run
	for len(batches) >= batchHeaderBytes {
		size := lengthEnd + int(be.Uint32(batches[lengthAt:]))
		if size > len(batches) {
			break
		}
		if base := id.Offset(be.Uint64(batches)); base != at.next || size != len(c.topic.template.batch) {
			return fmt.Errorf("got %d bytes at offset %d, want %d bytes at %d", size, base, len(c.topic.template.batch), at.next)
		}
		if due := time.Duration(be.Uint64(batches[c.topic.template.dueAt:])); !c.replay && due >= run.plan.Ramp {
			c.worker.delivery.add(now - due)
		}
		records := int64(be.Uint32(batches[lastOffsetDeltaAt:])) + 1
		*at = position{next: at.next + id.Offset(records), moved: true}
		c.records += records
		batches = batches[size:]
	}
	if c.perRecord > 0 && at.next == c.topic.ends[partition] {
		*at = position{moved: true} // a paced replay starts over
	}
	return nil
}

func (c *consumer) count(records int64) {
	if !c.replay {
		c.worker.consumed.Add(records)
		return
	}
	c.worker.replayed.Add(records)
	if c.perRecord == 0 {
		if c.remaining -= records; c.remaining == 0 {
			c.worker.run.finish()
		}
	}
}
