// Package ledger checks the history of one topic, for the tools that torment real brokers. It makes the records that
// producers send, is told what they and the consumers hear, and compares all of that with the topic's logs.
//
// Producers must be idempotent and never give up, so each record belongs in its log exactly once, in its producer's order.
// Any goroutine may use a Ledger.
package ledger

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Partitions is how many the topic must have.
const Partitions = 6

// Tally counts records, and the bytes of those acknowledged.
type Tally struct {
	Sent, Acknowledged, Bytes int64
	Consumed                  int64 // once by each group
	Repeated                  int64 // by a group that had them before
	Audited                   int64
}

// Ledger is what the clients of one topic have sent and been told. It keeps the first fault that it sees.
type Ledger struct {
	mu         sync.Mutex
	partitions [Partitions]partition
	groups     []string
	tally      Tally
	fault      error
}

type partition struct {
	sent         map[uint16][]uint32 // each producer's record sizes
	acknowledged map[uint16]int      // how many of those
	placed       map[int64]tag       // by offset, as acknowledged, consumed or audited
	readers      map[string]*reader  // by group
}

// reader is how far a group has come in a partition.
type reader struct {
	next int64
	seen map[uint16]int // how many of each producer's records
}

// New makes the ledger of an empty topic, which each of the groups is to consume whole.
func New(groups ...string) *Ledger {
	l := &Ledger{groups: groups}
	for i := range l.partitions {
		readers := map[string]*reader{}
		for _, group := range groups {
			readers[group] = &reader{seen: map[uint16]int{}}
		}
		l.partitions[i] = partition{map[uint16][]uint32{}, map[uint16]int{}, map[int64]tag{}, readers}
	}
	return l
}

// Send returns a producer's next record for a partition. The size is below 1 MiB.
func (l *Ledger) Send(producer, partition uint16, size uint32) *kgo.Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	sent := l.partitions[partition].sent
	t := tag{producer, partition, size, uint64(len(sent[producer]))}
	sent[producer] = append(sent[producer], size)
	l.tally.Sent++
	return t.record()
}

// Answered takes a producer's outcome for a record.
func (l *Ledger) Answered(r *kgo.Record, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.note(fmt.Errorf("a producer gave up: %w", err))
		return
	}
	p := &l.partitions[r.Partition]
	if t, ok := l.place(p, r); ok {
		p.acknowledged[t.producer]++
		l.tally.Acknowledged++
		l.tally.Bytes += int64(len(r.Value))
	}
}

// Consumed takes a record that a member of a group got. A group may go back, as after a rebalance, but never skip.
func (l *Ledger) Consumed(group string, r *kgo.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := &l.partitions[r.Partition]
	t, ok := l.place(p, r)
	switch reader := p.readers[group]; {
	case !ok:
	case r.Offset > reader.next:
		l.note(faultAt(r, "missed: %s skipped here from offset %d", group, reader.next))
	case r.Offset < reader.next:
		l.tally.Repeated++
	default:
		l.note(follow(reader.seen, t, r))
		reader.next++
		l.tally.Consumed++
	}
}

// Fail takes a fault that was found elsewhere.
func (l *Ledger) Fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.note(err)
}

// Fault returns the first fault, or nil.
func (l *Ledger) Fault() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fault
}

// Tally returns the counts so far.
func (l *Ledger) Tally() Tally {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tally
}

// Mark is how many records each producer had sent to each partition at some moment.
type Mark [Partitions]map[uint16]int

// Mark returns what has been sent so far.
func (l *Ledger) Mark() (m Mark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, p := range l.partitions {
		m[i] = map[uint16]int{}
		for producer, sizes := range p.sent {
			m[i][producer] = len(sizes)
		}
	}
	return m
}

// Behind is nil once all that the mark covers has been acknowledged, and consumed by every group.
func (l *Ledger) Behind(m Mark) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, p := range l.partitions {
		for _, producer := range slices.Sorted(maps.Keys(m[i])) {
			want := m[i][producer]
			if got := p.acknowledged[producer]; got < want {
				return fmt.Errorf("partition %d: stuck: producer %d has no answer for %d records", i, producer, want-got)
			}
			for _, group := range l.groups {
				if r := p.readers[group]; r.seen[producer] < want {
					return fmt.Errorf("partition %d: stuck: %s stays at offset %d, short of acknowledged records", i, group, r.next)
				}
			}
		}
	}
	return nil
}

// audit checks the topic's whole logs, read while no record is in flight. It returns the ledger's first fault.
func (l *Ledger) audit(logs iter.Seq2[*kgo.Record, error]) error {
	var readers [Partitions]reader
	for i := range readers {
		readers[i].seen = map[uint16]int{}
	}
	for r, err := range logs {
		if err != nil {
			l.Fail(err)
			break
		}
		l.auditRecord(&readers[r.Partition], r)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, p := range l.partitions {
		if lost := int64(len(p.placed)) - readers[i].next; lost > 0 {
			l.note(fmt.Errorf("partition %d: lost: %d acknowledged or consumed records lie outside the log, which ends at %d", i, lost, readers[i].next))
		}
	}
	return l.fault
}

func (l *Ledger) auditRecord(reader *reader, r *kgo.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.Offset != reader.next {
		l.note(faultAt(r, "gap: expected offset %d", reader.next))
	}
	if t, ok := l.place(&l.partitions[r.Partition], r); ok {
		l.note(follow(reader.seen, t, r))
	}
	reader.next++
	l.tally.Audited++
}

// follow counts a record that must be the next of its producer.
func follow(seen map[uint16]int, t tag, r *kgo.Record) error {
	switch next := uint64(seen[t.producer]); {
	case t.number < next:
		return faultAt(r, "duplicated: %v", t)
	case t.number > next:
		return faultAt(r, "reordered: %v comes before its record %d", t, next)
	}
	seen[t.producer]++
	return nil
}

// place holds a record to its offset for good. It notes a fault, and returns false, if the record cannot be there.
func (l *Ledger) place(p *partition, r *kgo.Record) (tag, bool) {
	t, err := p.identify(r)
	if before, taken := p.placed[r.Offset]; err == nil && taken && before != t {
		err = faultAt(r, "lost: %v was acknowledged or consumed here, and now it is %v", before, t)
	}
	if err != nil {
		l.note(err)
		return tag{}, false
	}
	p.placed[r.Offset] = t
	return t, true
}

func (l *Ledger) note(err error) {
	if l.fault == nil {
		l.fault = err
	}
}

func faultAt(r *kgo.Record, format string, args ...any) error {
	return fmt.Errorf("partition %d, offset %d: %s", r.Partition, r.Offset, fmt.Sprintf(format, args...))
}
