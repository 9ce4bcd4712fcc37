package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	partitions = 6
	tagBytes   = 16
)

// tag names a record, and settles every byte of its value.
type tag struct {
	producer, partition uint16
	size                uint32
	number              uint64 // counts the producer's records for the partition, from 0
}

// filler is what values are cut from, each at a place of its own.
var filler = func() []byte {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
	return noise
}()

func (t tag) filling() []byte {
	at := (t.number*7919 + uint64(t.producer)*104729 + uint64(t.partition)*15013) % uint64(len(filler)-int(t.size))
	return filler[at:][:t.size]
}

func (t tag) record() *kgo.Record {
	value := binary.BigEndian.AppendUint16(make([]byte, 0, tagBytes+t.size), t.producer)
	value = binary.BigEndian.AppendUint16(value, t.partition)
	value = binary.BigEndian.AppendUint32(value, t.size)
	value = binary.BigEndian.AppendUint64(value, t.number)
	return &kgo.Record{Partition: int32(t.partition), Value: append(value, t.filling()...)}
}

func (t tag) String() string { return fmt.Sprintf("record %d of producer %d", t.number, t.producer) }

// tally counts what a run has covered.
type tally struct{ acknowledged, bytes, unanswered, consumed, audited int64 }

// ledger is what the clients of one topic have sent and been told. Any goroutine may use it.
type ledger struct {
	mu     sync.Mutex
	tally  *tally
	sent   [partitions]map[uint16][]uint32 // each producer's record sizes
	placed [partitions]map[int64]tag       // by offset, as acknowledged or consumed
	tailed [partitions]int64               // the consumer's next offset
	open   int64                           // records sent and not yet answered
	fault  error                           // the first
}

func newLedger(t *tally) *ledger {
	l := &ledger{tally: t}
	for p := range partitions {
		l.sent[p], l.placed[p] = map[uint16][]uint32{}, map[int64]tag{}
	}
	return l
}

// send returns a producer's next record for a partition.
func (l *ledger) send(producer, partition uint16, size uint32) *kgo.Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := tag{producer, partition, size, uint64(len(l.sent[partition][producer]))}
	l.sent[partition][producer] = append(l.sent[partition][producer], size)
	l.open++
	return t.record()
}

// answered takes the broker's answer to a record.
func (l *ledger) answered(r *kgo.Record, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open--
	if err != nil {
		l.note(fmt.Errorf("a producer gave up: %w", err))
		return
	}
	l.tally.acknowledged++
	l.tally.bytes += int64(len(r.Value))
	l.note(l.place(r))
}

// consumed takes what the tailing consumer got from a poll.
func (l *ledger) consumed(fetches kgo.Fetches) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := fetches.Err(); err != nil {
		l.note(fmt.Errorf("the tailing consumer failed: %w", err))
	}
	for r := range fetches.RecordsAll() {
		if want := l.tailed[r.Partition]; r.Offset != want {
			l.note(faultAt(r, "gap: the tailing consumer expected offset %d", want))
		}
		l.tailed[r.Partition] = r.Offset + 1
		l.tally.consumed++
		l.note(l.place(r))
	}
}

// killed counts the records whose fate the producers do not know.
func (l *ledger) killed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tally.unanswered += l.open
}

func (l *ledger) note(err error) {
	if l.fault == nil {
		l.fault = err
	}
}

func faultAt(r *kgo.Record, format string, args ...any) error {
	return fmt.Errorf("partition %d, offset %d: %s", r.Partition, r.Offset, fmt.Sprintf(format, args...))
}

// identify returns the tag of a record that is, byte for byte, one that was sent to its partition.
func (l *ledger) identify(r *kgo.Record) (tag, error) {
	if v := r.Value; len(v) >= tagBytes {
		t := tag{binary.BigEndian.Uint16(v), binary.BigEndian.Uint16(v[2:]), binary.BigEndian.Uint32(v[4:]), binary.BigEndian.Uint64(v[8:])}
		sizes := l.sent[r.Partition][t.producer]
		if int32(t.partition) == r.Partition && t.number < uint64(len(sizes)) && sizes[t.number] == t.size && bytes.Equal(v[tagBytes:], t.filling()) {
			return t, nil
		}
	}
	return tag{}, faultAt(r, "invented: nobody sent these %d bytes", len(r.Value))
}

func (l *ledger) place(r *kgo.Record) error {
	t, err := l.identify(r)
	if err != nil {
		return err
	}
	if before, ok := l.placed[r.Partition][r.Offset]; ok && before != t {
		return faultAt(r, "lost: %v was acknowledged or consumed here, and now it is %v", before, t)
	}
	l.placed[r.Partition][r.Offset] = t
	return nil
}

// audit checks the topic's whole logs, read when no record was in flight.
func (l *ledger) audit(logs [partitions][]*kgo.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for p, log := range logs {
		l.note(l.auditPartition(p, log))
		l.tally.audited += int64(len(log))
	}
	return l.fault
}

func (l *ledger) auditPartition(partition int, log []*kgo.Record) error {
	next := map[uint16]uint64{}
	for i, r := range log {
		if r.Offset != int64(i) {
			return faultAt(r, "gap: expected offset %d", i)
		}
		if err := l.place(r); err != nil {
			return err
		}
		switch t := l.placed[partition][r.Offset]; {
		case t.number < next[t.producer]:
			return faultAt(r, "duplicated: %v", t)
		case t.number > next[t.producer]:
			return faultAt(r, "reordered: %v comes before its record %d", t, next[t.producer])
		default:
			next[t.producer]++
		}
	}
	if lost := len(l.placed[partition]) - len(log); lost > 0 {
		return fmt.Errorf("partition %d: lost: %d acknowledged or consumed records lie past its end, %d", partition, lost, len(log))
	}
	return nil
}
