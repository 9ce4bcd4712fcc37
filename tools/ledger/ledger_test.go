package ledger

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// at is producer 0's record of that number, at an offset of partition 0.
func at(offset int64, number uint64) *kgo.Record {
	r := tag{size: 20, number: number}.record()
	r.Offset = offset
	return r
}

func afterSending(records int, groups ...string) *Ledger {
	l := New(groups...)
	for range records {
		l.Send(0, 0, 20)
	}
	return l
}

func auditOf(l *Ledger, log ...*kgo.Record) error {
	return l.audit(func(yield func(*kgo.Record, error) bool) {
		for _, r := range log {
			if !yield(r, nil) {
				return
			}
		}
	})
}

// expect checks the kind of a fault; "" is none.
func expect(t *testing.T, err error, kind string) {
	t.Helper()
	if (err == nil) != (kind == "") || err != nil && !strings.Contains(err.Error(), kind+":") {
		t.Errorf("got %v, want %q", err, kind)
	}
}

func TestAuditNamesEachKindOfFault(t *testing.T) {
	flipped, strayed := at(1, 1), at(0, 2)
	flipped.Value[tagBytes+3] ^= 1
	strayed.Partition = 1
	for _, test := range []struct {
		name, want string
		log        []*kgo.Record
	}{
		{"only the acknowledged", "", []*kgo.Record{at(0, 0), at(1, 1)}},
		{"the unanswered too", "", []*kgo.Record{at(0, 0), at(1, 1), at(2, 2), at(3, 3)}},
		{"cut short", "lost", []*kgo.Record{at(0, 0)}},
		{"overwritten", "lost", []*kgo.Record{at(0, 0), at(1, 2)}},
		{"never sent", "invented", []*kgo.Record{at(0, 0), at(1, 1), at(2, 4)}},
		{"one bit flipped", "invented", []*kgo.Record{at(0, 0), flipped}},
		{"in another partition", "invented", []*kgo.Record{at(0, 0), at(1, 1), strayed}},
		{"stored twice", "duplicated", []*kgo.Record{at(0, 0), at(1, 1), at(2, 1)}},
		{"swapped", "reordered", []*kgo.Record{at(0, 0), at(1, 1), at(2, 3), at(3, 2)}},
		{"offset skipped", "gap", []*kgo.Record{at(0, 0), at(1, 1), at(3, 2)}},
	} {
		t.Run(test.name, func(t *testing.T) {
			l := afterSending(4)
			l.Answered(at(0, 0), nil)
			l.Answered(at(1, 1), nil)
			expect(t, auditOf(l, test.log...), test.want)
		})
	}
}

func TestRecordMustBeAtTheOffsetThatWasAcknowledged(t *testing.T) {
	for _, acknowledged := range []int64{-1, 0, 2} {
		l := afterSending(2)
		l.Answered(at(acknowledged, 1), nil)
		expect(t, auditOf(l, at(0, 0), at(1, 1)), "lost")
	}
}

func TestConsumedRecordMustSurviveThoughUnacknowledged(t *testing.T) {
	l := afterSending(1, "g")
	l.Consumed("g", at(0, 0))
	expect(t, auditOf(l), "lost")
}

func TestLaterAuditMustAgreeWithAnEarlierOne(t *testing.T) {
	l := afterSending(2)
	expect(t, auditOf(l, at(0, 0), at(1, 1)), "")
	expect(t, auditOf(l, at(0, 0)), "lost")
}

func TestFaultsThatAGroupSeesAreNamedAtOnce(t *testing.T) {
	for _, test := range []struct {
		name, want string
		consumed   []*kgo.Record
	}{
		{"going back", "", []*kgo.Record{at(0, 0), at(1, 1), at(0, 0), at(1, 1), at(2, 2)}},
		{"starting late", "missed", []*kgo.Record{at(1, 1)}},
		{"skipping", "missed", []*kgo.Record{at(0, 0), at(2, 2)}},
		{"another record the second time", "lost", []*kgo.Record{at(0, 0), at(0, 1)}},
		{"never sent", "invented", []*kgo.Record{at(0, 3)}},
		{"stored twice", "duplicated", []*kgo.Record{at(0, 0), at(1, 0)}},
		{"swapped", "reordered", []*kgo.Record{at(0, 1), at(1, 0)}},
	} {
		t.Run(test.name, func(t *testing.T) {
			l := afterSending(3, "g")
			for _, r := range test.consumed {
				l.Consumed("g", r)
			}
			expect(t, l.Fault(), test.want)
		})
	}
}

func TestProducerThatGivesUpIsAFault(t *testing.T) {
	l := afterSending(1)
	l.Answered(at(0, 0), errors.New("out of order"))
	expect(t, l.Fault(), "gave up")
}

func TestMarkIsReachedOnceAcknowledgedAndConsumedByEveryGroup(t *testing.T) {
	steps := []func(*Ledger){
		func(l *Ledger) { l.Answered(at(0, 0), nil) },
		func(l *Ledger) { l.Consumed("g", at(0, 0)) },
		func(l *Ledger) { l.Consumed("h", at(0, 0)) },
	}
	for last := range steps {
		l := afterSending(1, "g", "h")
		mark := l.Mark()
		l.Send(0, 0, 20)
		for i := range steps {
			expect(t, l.Behind(mark), "stuck")
			steps[(last+1+i)%len(steps)](l)
		}
		expect(t, l.Behind(mark), "")
	}
}
