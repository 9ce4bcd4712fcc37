package main

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func at(offset int64, r *kgo.Record) *kgo.Record {
	return &kgo.Record{Partition: r.Partition, Offset: offset, Value: r.Value}
}

func TestAuditNamesEachKindOfFault(t *testing.T) {
	sent := func(number uint64) *kgo.Record { return tag{size: 20, number: number}.record() }
	a, b, c, d := sent(0), sent(1), sent(2), sent(3)
	flipped := sent(1)
	flipped.Value[tagBytes+3] ^= 1
	for _, test := range []struct {
		name, want string
		log        []*kgo.Record
	}{
		{"only the acknowledged", "", []*kgo.Record{at(0, a), at(1, b)}},
		{"the unanswered too", "", []*kgo.Record{at(0, a), at(1, b), at(2, c), at(3, d)}},
		{"cut short", "lost", []*kgo.Record{at(0, a)}},
		{"overwritten", "lost", []*kgo.Record{at(0, a), at(1, c)}},
		{"never sent", "invented", []*kgo.Record{at(0, a), at(1, b), at(2, sent(4))}},
		{"one bit flipped", "invented", []*kgo.Record{at(0, a), at(1, flipped)}},
		{"stored twice", "duplicated", []*kgo.Record{at(0, a), at(1, b), at(2, b)}},
		{"swapped", "reordered", []*kgo.Record{at(0, a), at(1, b), at(2, d), at(3, c)}},
		{"offset skipped", "gap", []*kgo.Record{at(0, a), at(1, b), at(3, c)}},
	} {
		t.Run(test.name, func(t *testing.T) {
			l := newLedger(&tally{})
			for range 4 {
				l.send(0, 0, 20)
			}
			l.answered(at(0, a), nil)
			l.answered(at(1, b), nil)
			err := l.audit([partitions][]*kgo.Record{test.log})
			if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want+":") {
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}
}

func TestConsumedRecordMustSurviveThoughUnacknowledged(t *testing.T) {
	l := newLedger(&tally{})
	got := kgo.FetchPartition{Records: []*kgo.Record{l.send(0, 0, 20)}}
	l.consumed(kgo.Fetches{{Topics: []kgo.FetchTopic{{Partitions: []kgo.FetchPartition{got}}}}})
	if err := l.audit([partitions][]*kgo.Record{}); err == nil || !strings.Contains(err.Error(), "lost:") {
		t.Errorf("got %v, want a lost record", err)
	}
}
