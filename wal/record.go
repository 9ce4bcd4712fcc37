package wal

import (
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal/batch"
)

// kind opens a record of a frame. The log's handle follows it.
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

// record is a decoded record. Its byte fields alias the frame.
type record struct {
	kind   kind
	handle uint32
	base   id.Offset          // inline
	data   []byte             // inline: the batches; direct: the ragged end; control: the entry; state: the machine's snapshot
	direct direct             // direct
	vote   raftlite.HardState // vote
	log    *Log               // state, without its machine
	tails  [][]byte           // state: for each segment, its bytes from synced on
}

func appendPrefix(dst []byte, k kind, handle uint32) []byte {
	return kbin.AppendUvarint(append(dst, byte(k)), handle)
}

func appendNumbers[N ~int32 | ~int64](dst []byte, numbers ...N) []byte {
	for _, n := range numbers {
		dst = kbin.AppendVarlong(dst, int64(n))
	}
	return dst
}

// appendInline is followed by the run, whose sumOfRun it holds.
func appendInline(dst []byte, handle uint32, base id.Offset, sum uint32, length int64) []byte {
	return appendNumbers(appendPrefix(dst, kindInline, handle), int64(base), int64(sum), length)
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
func appendDirect(dst []byte, handle uint32, d *direct) []byte {
	return appendNumbers(appendPrefix(dst, kindDirect, handle), int64(d.base), d.start, d.from, d.to, int64(d.before), int64(len(d.headers)))
}

func appendControl(dst []byte, handle uint32, entry []byte) []byte {
	return appendBytes(appendPrefix(dst, kindControl, handle), entry)
}

func appendVote(dst []byte, handle uint32, v raftlite.HardState) []byte {
	return appendNumbers(appendPrefix(dst, kindVote, handle), int32(v.Term), int32(v.Vote))
}

func appendBytes(dst, b []byte) []byte { return append(appendNumbers(dst, int64(len(b))), b...) }

// appendState is followed by the bytes from synced on of each segment that is not finished.
func appendState(dst []byte, l *Log) []byte {
	dst = append(appendPrefix(dst, kindState, l.handle), l.partition.Topic[:]...)
	dst = kbin.AppendBool(appendBytes(appendNumbers(dst, l.partition.Number), []byte(l.topic)), l.dropped)
	if l.dropped {
		return dst
	}
	p := l.progress
	dst = appendNumbers(dst, int64(p.Term), int64(p.Vote), int64(p.Last), int64(l.next), int64(len(l.cleanings)))
	for _, c := range l.cleanings {
		dst = appendNumbers(dst, int64(c.below), c.at)
	}
	dst = appendNumbers(appendBytes(dst, l.machine.Snapshot(nil)), int64(len(l.segments)))
	for _, s := range l.segments {
		dst = appendNumbers(dst, int64(s.base), int64(s.generation), s.size, s.synced, s.maxTimestamp, s.firstAge, s.lastAge)
		dst = appendNumbers(kbin.AppendBool(dst, s.finished), int64(len(s.index)))
		var prev mark
		for _, m := range s.index {
			dst, prev = appendNumbers(dst, m.at-prev.at, int64(m.offset-prev.offset), m.maxBefore-prev.maxBefore), m
		}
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
		rec := record{kind: kind(r.Int8()), handle: r.Uvarint()}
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
	l.progress.Term, l.progress.Vote = id.Term(r.Varlong()), id.Node(r.Varlong())
	l.progress.Last, l.next = id.Index(r.Varlong()), id.Offset(r.Varlong())
	for range r.count() {
		l.cleanings = append(l.cleanings, cleaning{below: id.Offset(r.Varlong()), at: r.Varlong()})
	}
	rec.data = r.bytes()
	for range r.count() {
		s := newSegment(l, id.Offset(r.Varlong()))
		s.generation, s.size, s.synced = int32(r.Varlong()), r.Varlong(), r.Varlong()
		s.maxTimestamp, s.firstAge, s.lastAge, s.finished = r.Varlong(), r.Varlong(), r.Varlong(), r.Bool()
		var m mark
		for range r.count() {
			m = mark{at: m.at + r.Varlong(), offset: m.offset + id.Offset(r.Varlong()), maxBefore: m.maxBefore + r.Varlong()}
			s.index = append(s.index, m)
		}
		s.sealed, l.segments = true, append(l.segments, s)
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
