package wal

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"

	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal/batch"
	"millrace/wal/disk"
)

var seeds = flag.Int("seeds", 20, "how many seeds the model test runs")

// version is the log and its machine as some call left them.
type version struct {
	hard    raftlite.HardState
	machine tally
	entries []entry
	next    id.Offset
	// Segments may be trimmed below start. No truncation goes below floor, and no compaction beyond it.
	start, floor id.Offset
}

type entry struct {
	batch.Batch
	key int // a later batch with the same key supersedes it
}

// model drives a log at random, and knows every version that a crash may bring back.
type model struct {
	*rig
	power     *disk.Power
	versions  []version // from the last one that was reported durable
	rewriting bool
	roll      Roll
	keys      int
	loans     []loan
}

// loan is a reader, and a copy of what it was lent.
type loan struct {
	reader *Reader
	copied []byte
}

func TestLogKeepsToItsModelThroughPowerCuts(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{rig: emptyRig(t, seed)}
			m.power = disk.NewPower(m.fs, m.rand)
			m.options.MaxOpenFiles, m.options.Memory = 2+m.rand.IntN(6), mem.Divide(4<<20<<m.rand.IntN(3), false)
			m.roll = Roll{Bytes: 64 << 10 << m.rand.IntN(7), Ms: math.MaxInt64}
			m.begin()
			m.versions = []version{{hard: m.log.HardState(), machine: *m.machine()}}
			for range 8 {
				m.crash()
				m.run()
			}
			m.crash()
			m.stop()
		})
	}
}

func (m *model) machine() *tally {
	machine, _ := m.log.Machine().(*tally)
	return machine
}

func (m *model) now() *version { return &m.versions[len(m.versions)-1] }

// record adds the version that a call has just made.
func (m *model) record(change func(*version)) {
	v := *m.now()
	v.hard, v.machine, v.next = m.log.HardState(), *m.machine(), m.log.Next()
	change(&v)
	m.versions = append(m.versions, v)
}

// forgetBefore drops the versions before the one with some progress.
func (m *model) forgetBefore(p raftlite.Progress) {
	i := slices.IndexFunc(m.versions, func(v version) bool { return v.hard == p.HardState && v.machine.Last == p.Last })
	if i < 0 {
		m.tb.Fatalf("the log is at %+v, which it never was, or which is before what it called durable", p)
	}
	m.versions = m.versions[i:]
}

// run makes random calls until the power goes. If it lasts, all that was begun must finish.
func (m *model) run() {
	calls := []func(){m.appendBatch, m.appendBatch, m.appendBatch, m.appendBatch, m.appendBatch, m.appendBatch,
		m.control, m.vote, m.rewrite, m.trim, m.compact, m.read, m.read, m.verify, m.store.Tick}
	fuse := m.rand.IntN(150)
	for i := 0; i < 120 && !m.power.Off(); i++ {
		if i == fuse {
			m.power.CutAfter(m.rand.IntN(30))
		}
		calls[m.rand.IntN(len(calls))]()
		for range m.rand.IntN(1 << m.rand.IntN(6)) {
			m.step(m.rand.IntN)
		}
	}
	if fuse >= 120 {
		if m.settle(); m.rewriting || len(m.versions) > 1 {
			m.tb.Fatalf("the disk is idle with %d versions not durable; a rewrite waits: %v", len(m.versions)-1, m.rewriting)
		}
		m.checkAll()
	}
}

func (m *model) crash() {
	m.returnLoans(0)
	m.must(m.node.Close())
	for {
		if m.rand.IntN(4) == 0 {
			m.power.Revive()
		} else {
			m.power.Restore()
		}
		if m.rand.IntN(4) > 0 {
			break
		}
		m.power.CutAfter(m.rand.IntN(80))
		if err := m.open(); err == nil {
			m.must(m.node.Close())
		} else {
			m.mustUnlessOff(err)
		}
	}
	m.must(m.open())
	m.start(m.mustUnlessOff)
	m.log, m.rewriting = m.store.Logs()[0], false
	m.forgetBefore(raftlite.Progress{HardState: m.log.HardState(), Last: m.machine().Last})
	m.versions, m.log.OnDurable = m.versions[:1], m.forgetBefore
	m.checkAll()
}

func (m *model) mustUnlessOff(err error) {
	if m.tb.Helper(); !m.power.Off() {
		m.must(err)
	}
}

func (m *model) appendBatch() {
	if m.rewriting {
		return
	}
	e, base := entry{key: m.rand.IntN(4)}, m.log.Next()
	records := []batch.Record{{Key: fmt.Append(nil, e.key), Value: bytes.Repeat([]byte{byte(m.rand.Int())}, 1+m.rand.IntN(512<<10>>m.rand.IntN(8)))}}
	if m.rand.IntN(2) == 0 {
		m.keys++
		e.key, records[0].Key = -m.keys, fmt.Append(nil, "first", m.keys)
		records = append(records, batch.Record{Key: fmt.Append(nil, "second", m.keys), Value: []byte("v")})
	}
	gap := m.rand.IntN(20) == 0
	if gap {
		base += 1 + id.Offset(m.rand.IntN(9))
	}
	e.Batch = batch.Build(m.rand.Int64N(1000), records)
	e.Stamp(base, m.log.HardState().Term)
	m.log.Append(e.Batch, m.roll)
	m.machine().Committed = id.Index(m.rand.Int64N(int64(m.machine().Last)))
	m.record(func(v *version) {
		if v.entries = append(slices.Clip(v.entries), e); gap {
			v.floor = base
		}
	})
}

func (m *model) control() {
	if !m.rewriting {
		m.log.AppendControl(fmt.Append(nil, m.rand.Int()))
		m.record(func(*version) {})
	}
}

func (m *model) vote() {
	m.log.SetHardState(raftlite.HardState{Term: m.log.HardState().Term + 1, Vote: id.Node(m.rand.IntN(3))})
	m.record(func(*version) {})
}

// boundary returns the start of a batch that may be truncated, or the log's end.
func (m *model) boundary() id.Offset {
	offsets := []id.Offset{m.now().next}
	for _, e := range m.now().entries {
		if e.BaseOffset() >= m.now().floor {
			offsets = append(offsets, e.BaseOffset())
		}
	}
	return offsets[m.rand.IntN(len(offsets))]
}

func (m *model) rewrite() {
	if m.rewriting {
		return
	}
	to, reset, cutAt := m.boundary(), m.rand.IntN(5) == 0, id.Index(-1)
	if reset {
		// These are the names that files have had.
		to = []id.Offset{0, to, m.log.First(), to + 50}[m.rand.IntN(4)]
	}
	cut := func() {
		m.machine().add([]byte("cut"))
		cutAt = m.machine().Last
		m.record(func(v *version) {
			v.next, v.entries = to, slices.DeleteFunc(slices.Clone(v.entries), func(e entry) bool { return reset || e.BaseOffset() >= to })
			if reset {
				v.start, v.floor = to, to
			}
		})
	}
	done := func(err error) {
		if m.mustUnlessOff(err); err == nil && m.versions[0].machine.Last != cutAt {
			m.tb.Fatalf("a rewrite that cut at %d is done when %d is durable", cutAt, m.versions[0].machine.Last)
		}
		m.rewriting = false
	}
	if m.rewriting = true; reset {
		m.log.Reset(to, cut, func() { done(nil) })
	} else {
		m.log.Truncate(to, cut, done)
	}
	if !m.rewriting {
		m.tb.Fatal("a rewrite was done within its call")
	}
}

// commit moves the floor up, unless a rewrite is under way.
func (m *model) commit() id.Offset {
	if v := m.now(); !m.rewriting && m.rand.IntN(2) == 0 {
		v.floor = m.boundary()
	}
	return m.now().floor
}

func (m *model) trim() {
	if m.rand.IntN(3) == 0 {
		m.now().start = m.commit()
		m.log.Trim(m.now().start)
	}
}

func (m *model) compact() {
	m.log.Compact(Compaction{Limit: m.commit(), MaxLagMs: math.MaxInt64, SegmentBytes: m.roll.Bytes,
		Pinned: func() map[id.Offset]bool { return nil }}, func(error) {})
}

func (m *model) read() {
	first, next, reader := m.log.First(), m.log.Next(), newReader()
	from := first + id.Offset(m.rand.Int64N(int64(next-first)+1))
	want := Range{From: from, Limit: next, MaxBytes: m.rand.IntN(1 << 20), AtLeastOne: true, Aside: m.rand.IntN(2) == 0}
	result := m.log.Read(reader, want)
	for result.Cold && m.rand.IntN(20) > 0 {
		if m.step(m.rand.IntN); !reader.Waiting() {
			result = m.log.Read(reader, want)
		}
	}
	m.mustUnlessOff(result.Err)
	data := slices.Concat(reader.Slices...)
	if !result.Cold && !m.power.Off() {
		m.checkRange(slices.Collect(batch.Split(data)), from, result.Next)
	}
	m.loans = append(m.loans, loan{reader, data})
	m.returnLoans(4)
}

func (m *model) returnLoans(keep int) {
	for ; len(m.loans) > keep; m.loans = m.loans[1:] {
		l := m.loans[0]
		if !bytes.Equal(slices.Concat(l.reader.Slices...), l.copied) {
			m.tb.Fatal("bytes changed while a reader held them")
		}
		l.reader.Release()
	}
}

func (m *model) verify() {
	m.log.Verify(m.boundary(), m.rand.Int64N(2<<20), func(_ id.Offset, _ int64, err error) { m.mustUnlessOff(err) })
}

// checkRange wants exactly the model's batches between two offsets, but for those that compaction may have taken.
func (m *model) checkRange(got []batch.Batch, from, to id.Offset) {
	entries := m.now().entries
	for i, e := range entries {
		switch {
		case e.NextOffset() <= max(from, m.log.First()) || e.BaseOffset() >= to:
		case len(got) > 0 && bytes.Equal(got[0], e.Batch):
			got = got[1:]
		case e.NextOffset() > m.log.Cleaned() || !slices.ContainsFunc(entries[i+1:], func(later entry) bool { return later.key == e.key }):
			m.tb.Fatalf("a read from %d to %d lacks the batch at %d", from, to, e.BaseOffset())
		}
	}
	if len(got) > 0 {
		m.tb.Fatalf("a read from %d to %d gave a batch at %d that is not in the log", from, to, got[0].BaseOffset())
	}
}

// checkAll compares a log that has nothing under way, and its files, with the model.
func (m *model) checkAll() {
	m.settle()
	v, l := m.now(), m.log
	if *m.machine() != v.machine || l.Next() != v.next || l.First() > v.start || l.Cleaned() > v.floor {
		m.tb.Fatalf("the log has %+v and offsets %d, %d, %d; the model %+v and %d, %d, %d",
			*m.machine(), l.First(), l.Cleaned(), l.Next(), v.machine, v.start, v.floor, v.next)
	}
	got, err := m.readAll(l.First())
	m.must(err)
	m.checkRange(got, l.First(), l.Next())
	if len(got) > 0 {
		latest := slices.MaxFunc(got, func(a, b batch.Batch) int { return cmp.Compare(a.MaxTimestamp(), b.MaxTimestamp()) })
		if from, ok := l.SeekTime(latest.MaxTimestamp(), 0); l.MaxTimestamp(0) != latest.MaxTimestamp() || !ok || from > latest.BaseOffset() {
			m.tb.Fatalf("the latest timestamp is %d at %d; the log says %d from %d", latest.MaxTimestamp(), latest.BaseOffset(), l.MaxTimestamp(0), from)
		}
	}
	_, err = m.scrub()
	m.must(err)
	m.checkFiles()
}

// checkFiles wants no file but the segments', on disk or open, and nothing after the end of a finished one.
func (r *rig) checkFiles() {
	for e := r.store.descriptors.open.Front(); e != nil; e = e.Next() {
		if s := valueOf[*segment](e); !slices.Contains(r.log.segments, s) {
			r.tb.Fatalf("%s is left open", s.name())
		}
	}
	names, _ := r.fs.List(r.log.folder(testDir))
	for _, name := range names {
		i := slices.IndexFunc(r.log.segments, func(s *segment) bool { return s.name() == name })
		if i < 0 {
			r.tb.Fatalf("%s is left over", name)
		}
		s := r.log.segments[i]
		r.must(disk.With(r.fs, s.path(), false, func(f disk.File) error {
			size, err := f.Size()
			if s.finished && size != s.size || s.size == 0 && size > 0 {
				r.tb.Fatalf("%s has %d bytes, and its segment %d", name, size, s.size)
			}
			return err
		}))
	}
}
