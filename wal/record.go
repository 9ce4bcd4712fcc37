package wal

import (
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal/batch"
)

// kind opens a record of a frame.
type kind int8

const (
	kindState kind = iota + 1
	kindInline
	kindDirect
	kindControl
	kindVote
)

// direct describes a run whose whole pages went straight to the segment. The write began at start, with bytes that
// earlier records hold.
type direct struct {
	base            id.Offset
	start, from, to int64
	before          uint32 // the CRC of the bytes from start to from
	headers         []byte // of the run's batches, whose own CRCs cover the rest
}

// prefix follows a record's kind.
type prefix struct {
	handle uint32
	commit id.Index // zero in a state record, whose snapshot has it
}

// record is a decoded record. Its byte fields alias the frame.
type record struct {
	kind kind
	prefix
	base   id.Offset          // inline
	data   []byte             // inline: the batches; direct: the ragged end; control: the entry; state: the machine's snapshot
	direct direct             // direct
	vote   raftlite.HardState // vote
	log    *Log               // state, without its machine
	tails  [][]byte           // state: for each segment, its bytes from synced on
}

func appendPrefix(dst []byte, k kind, p prefix) []byte {
	return kbin.AppendVarlong(kbin.AppendUvarint(append(dst, byte(k)), p.handle), int64(p.commit))
}

func appendNumbers[N ~int32 | ~int64](dst []byte, numbers ...N) []byte {
	for _, n := range numbers {
		dst = kbin.AppendVarlong(dst, int64(n))
	}
	return dst
}

// appendInline is followed by the run, whose sumOfRun it holds.
func appendInline(dst []byte, p prefix, base id.Offset, sum uint32, length int64) []byte {
	return appendNumbers(appendPrefix(dst, kindInline, p), int64(base), int64(sum), length)
}

// sumOfRun adds a batch to its run's checksum. That takes only the bytes up to the end of the batch's own CRC, which
// covers the rest, so no record is read twice.
func sumOfRun(sum uint32, b batch.Batch) uint32 {
	return crc32.Update(sum, castagnoli, b[:batch.CheckedFrom])
}

func runIntact(run []byte, want uint32) bool {
	sum, left := uint32(0), len(run)
	for b := range batch.Split(run) {
		if !b.Intact() {
			return false
		}
		sum, left = sumOfRun(sum, b), left-len(b)
	}
	return left == 0 && sum == want
}

// appendDirect is followed by the headers and the ragged end.
func appendDirect(dst []byte, p prefix, d *direct) []byte {
	return appendNumbers(appendPrefix(dst, kindDirect, p), int64(d.base), d.start, d.from, d.to, int64(d.before), int64(len(d.headers)))
}

func appendControl(dst []byte, p prefix, entry []byte) []byte {
	return appendBytes(appendPrefix(dst, kindControl, p), entry)
}

func appendVote(dst []byte, p prefix, v raftlite.HardState) []byte {
	return appendNumbers(appendPrefix(dst, kindVote, p), int32(v.Term), int32(v.Vote))
}

func appendBytes(dst, b []byte) []byte { return append(appendNumbers(dst, int64(len(b))), b...) }

// appendState is followed by the bytes from synced on of each segment that is not finished.
func appendState(dst []byte, l *Log) []byte {
	dst = append(appendPrefix(dst, kindState, prefix{handle: l.handle}), l.partition.Topic[:]...)
	dst = kbin.AppendBool(appendBytes(appendNumbers(dst, l.partition.Number), []byte(l.topic)), l.dropped)
	if l.dropped {
		return dst
	}
	dst = appendNumbers(dst, int64(l.hard.Term), int64(l.hard.Vote), int64(l.next), int64(l.sparse), int64(len(l.cleanings)))
	for _, c := range l.cleanings {
		dst = appendNumbers(dst, int64(c.below), c.at)
	}
	dst = appendNumbers(appendBytes(dst, l.machine.Snapshot(nil)), int64(len(l.segments)))
	for _, s := range l.segments {
		dst = appendSegment(dst, s)
	}
	return dst
}

func appendSegment(dst []byte, s *segment) []byte {
	dst = appendNumbers(dst, int64(s.base), int64(s.generation), s.size, s.synced, s.maxTimestamp, s.firstAge, s.lastAge, int64(s.sum))
	dst = appendNumbers(kbin.AppendBool(kbin.AppendBool(dst, s.finished), s.overlong), int64(len(s.index)))
	var prev mark
	for _, m := range s.index {
		dst, prev = appendNumbers(dst, m.at-prev.at, int64(m.offset-prev.offset), m.maxBefore-prev.maxBefore, int64(m.sumBefore-prev.sumBefore)), m
	}
	dst = appendNumbers(dst, int64(len(s.epochs)))
	for _, e := range s.epochs {
		dst = appendNumbers(dst, int64(e.from), int64(e.term))
	}
	return dst
}

type recordReader struct{ kbin.Reader }

func (r *recordReader) bytes() []byte { return r.Span(int(r.Varlong())) }

// count reads the length of a list, whose items take at least a byte each.
func (r *recordReader) count() int { return int(min(max(r.Varlong(), 0), int64(len(r.Src))+1)) }

// parseRecords returns a frame's records and their checksum, or false if they are not sound.
func parseRecords(payload []byte) (records []record, sum uint32, ok bool) {
	for r := (recordReader{kbin.Reader{Src: payload}}); len(r.Src) > 0; {
		start, unsummed := r.Src, 0
		rec := record{kind: kind(r.Int8()), prefix: prefix{r.Uvarint(), id.Index(r.Varlong())}}
		sound := true
		switch rec.kind {
		case kindState:
			sound = r.state(&rec)
		case kindInline:
			rec.base = id.Offset(r.Varlong())
			want := uint32(r.Varlong())
			rec.data = r.bytes()
			sound, unsummed = runIntact(rec.data, want), len(rec.data)
		case kindDirect:
			d := direct{id.Offset(r.Varlong()), r.Varlong(), r.Varlong(), r.Varlong(), uint32(r.Varlong()), r.bytes()}
			rec.direct, rec.data = d, r.Span(int(d.to%mem.Page))
			sound = 0 <= d.start && d.start <= d.from && d.from < mem.RoundDown(d.to) && len(d.headers)%batch.HeaderSize == 0
		case kindControl:
			rec.data = r.bytes()
		case kindVote:
			rec.vote = raftlite.HardState{Term: id.Term(r.Varlong()), Vote: id.Node(r.Varlong())}
		default:
			sound = false
		}
		if !sound || !r.Ok() {
			return nil, 0, false
		}
		records, sum = append(records, rec), crc32.Update(sum, castagnoli, start[:len(start)-len(r.Src)-unsummed])
	}
	return records, sum, true
}

func (r *recordReader) state(rec *record) (sound bool) {
	l := &Log{partition: id.Partition{Topic: r.Uuid(), Number: int32(r.Varlong())}, topic: string(r.bytes())}
	if rec.log, l.dropped = l, r.Bool(); l.dropped {
		l.segments = []*segment{{log: l, gone: true}}
		return true
	}
	l.hard.Term, l.hard.Vote = id.Term(r.Varlong()), id.Node(r.Varlong())
	l.next, l.sparse = id.Offset(r.Varlong()), id.Offset(r.Varlong())
	for range r.count() {
		l.cleanings = append(l.cleanings, cleaning{below: id.Offset(r.Varlong()), at: r.Varlong()})
	}
	rec.data = r.bytes()
	for range r.count() {
		l.segments = append(l.segments, r.segment(l))
	}
	for _, s := range l.segments {
		rec.tails = append(rec.tails, r.Span(int(s.size-s.synced)))
	}
	if len(l.segments) == 0 {
		return false
	}
	l.active().sealed = false
	return true
}

func (r *recordReader) segment(l *Log) *segment {
	s := newSegment(l, id.Offset(r.Varlong()))
	s.generation, s.size, s.synced = int32(r.Varlong()), r.Varlong(), r.Varlong()
	s.maxTimestamp, s.firstAge, s.lastAge, s.sum = r.Varlong(), r.Varlong(), r.Varlong(), id.Offset(r.Varlong())
	s.sealed, s.finished, s.overlong = true, r.Bool(), r.Bool()
	var m mark
	for range r.count() {
		m = mark{m.at + r.Varlong(), m.offset + id.Offset(r.Varlong()), m.maxBefore + r.Varlong(), m.sumBefore + id.Offset(r.Varlong())}
		s.index = append(s.index, m)
	}
	for range r.count() {
		s.epochs = append(s.epochs, epoch{id.Offset(r.Varlong()), id.Term(r.Varlong())})
	}
	return s
}
