package main

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/tools/ledger"
	"millrace/wal/batch"
)

func TestJavaReportsReachTheLedger(t *testing.T) {
	for _, test := range []struct {
		reports string
		strict  bool
		want    string
	}{
		{"acknowledged 0 0 VALUE\nconsumed 0 0 VALUE\nconsumed 0", true, ""},
		{"uncommitted commitSync: TimeoutException\n", false, ""},
		{"uncommitted commitSync: TimeoutException\n", true, "TimeoutException"},
		{"failed send: OutOfOrderSequenceException\n", false, "OutOfOrderSequenceException"},
		{"consumed 0 1 VALUE\n", false, "missed"},
		{"acknowledged 1 0 VALUE\n", false, "invented"},
		{"acknowledged 0 VALUE\n", false, "java reported"},
	} {
		l := newLoad(t.TempDir(), ledger.Topic{}, test.strict)
		value := base64.StdEncoding.EncodeToString(l.ledger.Send(uint16(java), 0, 10).Value)
		l.hearJava(strings.NewReader(strings.ReplaceAll(test.reports, "VALUE", value)))
		if err := l.ledger.Fault(); (err == nil) != (test.want == "") || !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%q, strict %v: got %v, want %q", test.reports, test.strict, err, test.want)
		}
	}
}

func TestProgressNeedsRecordsSentAfterTheHealing(t *testing.T) {
	l := newLoad(t.TempDir(), ledger.Topic{}, false)
	var next [ledger.Partitions]int64
	deliver := func(c library) {
		for p := range uint16(ledger.Partitions) {
			r := l.ledger.Send(uint16(c), p, 10)
			r.Offset = next[p]
			next[p]++
			l.acknowledged(c, r)
			l.consumed(java, r)
			l.consumed(franz, r)
		}
	}
	deliver(java)
	deliver(franz)
	mark := l.nextRecords()
	for c := range libraries {
		if l.ledger.Behind(mark) == nil {
			t.Errorf("progress without a new record from %v", c)
		}
		deliver(c)
	}
	if err := errors.Join(l.ledger.Behind(mark), l.ledger.Fault()); err != nil {
		t.Error(err)
	}
}

func TestSignsOfLostDataAreNotPassingErrors(t *testing.T) {
	for _, err := range []error{&kgo.ErrDataLoss{}, kerr.OffsetOutOfRange, kerr.CorruptMessage, errors.New("bad checksum")} {
		if passing(err) {
			t.Errorf("%v passes", err)
		}
	}
	for _, err := range []error{&kgo.ErrGroupSession{Err: kerr.UnknownMemberID}, &net.OpError{Err: os.ErrDeadlineExceeded}, kerr.NotLeaderForPartition} {
		if !passing(err) {
			t.Errorf("%v does not pass", err)
		}
	}
}

func TestSettledMeansInSyncUnderThePreferredLeader(t *testing.T) {
	all := []int32{2, 3, 1}
	for _, test := range []struct {
		leader int32
		isr    []int32
		want   bool
	}{{2, all, true}, {3, all, false}, {2, all[:2], false}} {
		if err := settled([]kadm.PartitionDetail{{Replicas: all, Leader: test.leader, ISR: test.isr}}); (err == nil) != test.want {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestFlipBreaksOneChecksumInASealedSegment(t *testing.T) {
	var segment []byte
	for offset := range int64(3) {
		b := kmsg.RecordBatch{FirstOffset: offset, Length: batch.HeaderSize - 12 + 4, Magic: 2, Records: []byte("data")}
		segment = b.AppendTo(segment)
	}
	for seed := range uint64(20) {
		dir := t.TempDir()
		write := func(name string) {
			path := filepath.Join(dir, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, segment, 0o644)); err != nil {
				t.Fatal(err)
			}
		}
		write("t-0.id/0.log")
		write("t-1.id/0.log")
		if d, err := flipBit(dir, "t", seed); err == nil {
			t.Fatalf("damaged the active segment %s", d.path)
		}
		write("t-1.id/3.log")
		d, err := flipBit(dir, "t", seed)
		if err != nil {
			t.Fatal(err)
		}
		got, _ := os.ReadFile(filepath.Join(dir, "t-1.id/0.log"))
		at := d.position
		if got[at] == segment[at] || at%(len(segment)/3) < batch.CheckedFrom || !bytes.Equal(got[:at], segment[:at]) || !bytes.Equal(got[at+1:], segment[at+1:]) {
			t.Fatalf("seed %d: flipping byte %d gave %x", seed, at, got)
		}
		if d.remains() == nil {
			t.Error("the damage passes for repaired")
		}
		if write("t-1.id/0.log"); d.remains() != nil {
			t.Error("the repair goes unnoticed")
		}
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, o := range map[string]options{
		"--for":                   {rate: 1},
		"--rate":                  {length: time.Minute},
		"the faults are kill, ki": {length: time.Minute, rate: 1, faults: []string{"wipe", "meteor"}},
	} {
		if _, err := o.deck(); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
