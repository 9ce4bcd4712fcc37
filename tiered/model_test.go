package tiered

import (
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/shard/id"
)

// model drives a history at random, with jobs that overlap uploads and trims, and crashes at every point.
type model struct {
	*history
	*rand.Rand
	compacted bool
	keys      int
	job       Job
	trimmed   bool      // since the job began
	stored    id.Offset // what lies below is in the bucket, or deleted
	floor     id.Offset // the start that the bucket must know of
}

func (m *model) act() {
	m.now += m.Int64N(20)
	switch n := m.IntN(100); {
	case n < 25:
		m.uploadSome()
	case n < 80:
		m.stepJob()
	case n < 83:
		m.crash()
	case n < 85:
		m.trim(m.start + id.Offset(m.Int64N(int64(m.next()-m.start)/2+1)))
		m.trimmed = true
	case n < 94:
		m.sweep()
	case n < 97:
		m.remove(func(key string) bool { return strings.HasSuffix(key, manifestSuffix) })
		m.floor = 0
	default:
		m.adopt()
	}
}

// sweep publishes, and then deletes some of what is not named. A quarter of the keys outlast every sweep.
func (m *model) sweep() {
	m.publish()
	m.floor = m.start
	if share := m.IntN(3); share > 0 {
		m.remove(func(key string) bool {
			return m.unnamed(key) && crc32.ChecksumIEEE([]byte(key))%4 > 0 && m.IntN(2) < share
		})
		m.stored = m.manifest.End
	}
}

func (m *model) uploadSome() {
	for range 1 + m.IntN(3) {
		var pairs []string
		for range 1 + m.IntN(3) {
			pairs = append(pairs, fmt.Sprint("k", m.IntN(m.keys)), []string{"", "a", "b"}[m.IntN(3)])
		}
		m.produce(pairs...)
	}
	if m.IntN(5) > 0 {
		m.upload()
	} else {
		_, err := m.write(max(m.manifest.End, m.start))
		m.check(err)
	}
	m.stored = m.next()
}

func (m *model) crash() {
	m.job, m.serial = nil, 0
	m.term++
}

func (m *model) stepJob() {
	if m.job == nil {
		if m.job, m.trimmed = m.merger(), false; m.compacted && m.IntN(4) > 0 {
			m.job = m.compactor()
		}
	}
	for n := 1 + m.IntN(12); n > 0 && m.job != nil; n-- {
		if m.IntN(60) == 0 {
			m.store.Fault = func(string, string) (before, after error) { return nil, errInjected }
		}
		_, change, done, err := m.job.Step()
		failed := m.store.Fault != nil
		m.store.Fault = nil
		switch {
		case change != nil && m.IntN(10) == 0:
			m.crash()
		case err != nil || change != nil && !m.commit(change):
			if !failed && !m.trimmed {
				m.t.Fatalf("the job gave %+v and %v for %+v", change, err, m.manifest)
			}
			m.job.Abort()
			m.job = nil
		case done:
			m.job = nil
		}
	}
}

func (m *model) adopt() {
	s := m.survey()
	if m.crash(); len(s.Problems) == 0 && s.Start <= m.start {
		m.commit(&Change{Replace: true, Add: s.Objects, End: s.End})
		m.manifest.Trim(m.start)
	}
}

func latest(records []entry) map[string]entry {
	live := map[string]entry{}
	for _, r := range records {
		if live[r.key] = r; r.value == "" {
			delete(live, r.key)
		}
	}
	return live
}

// expect checks that objects hold the records between two offsets, or what compaction may leave of them.
func (m *model) expect(what string, objects []Object, from, to id.Offset) {
	got, _ := m.read(objects, from)
	want := m.records[min(from, to):to]
	genuine := slices.IsSortedFunc(got, func(a, b entry) int { return int(a.offset - b.offset) }) &&
		len(slices.Compact(slices.Clone(got))) == len(got) && !slices.ContainsFunc(got, func(r entry) bool { return m.records[r.offset] != r })
	if m.compacted && (!genuine || !maps.Equal(latest(got), latest(want))) || !m.compacted && !slices.Equal(got, want) {
		m.t.Fatalf("%s has\n%v\nand the log from %d to %d is\n%v\n%+v", what, got, from, to, want, objects)
	}
}

func (m *model) verify() {
	m.expect("the manifest", m.manifest.Objects, m.start, m.manifest.End)
	again, err := ReadManifest(&kbin.Reader{Src: m.manifest.AppendTo(nil)})
	if m.check(err); fmt.Sprint(again) != fmt.Sprint(m.manifest) {
		m.t.Fatalf("%+v came back as %+v", m.manifest, again)
	}
	s := m.survey()
	if s.Start < m.floor || s.Start > m.start || max(s.End, m.start) < m.stored || s.Found && !reflect.DeepEqual(s.Description, m.topic) {
		m.t.Fatalf("with the start at %d, published as %d, and %d stored, the survey is %+v", m.start, m.floor, m.stored, s)
	}
	from := s.Start
	if len(s.Problems) > 0 {
		// Only what is below the start may have holes, and only while no manifest says so.
		if from = m.start; s.Start == m.start {
			m.t.Fatal(s.Problems)
		}
	}
	m.expect("the survey", s.Objects, from, s.End)
	for _, b := range m.batches {
		if i := (&look{Surveyed: *s}).epochOf(b.BaseOffset()); !m.compacted && b.BaseOffset() >= from && b.BaseOffset() < s.End &&
			(i < 0 || s.Epochs[i].Term != b.LeaderEpoch() || s.MaxTerm < b.LeaderEpoch()) {
			m.t.Fatalf("offset %d is of epoch %d, and the survey has %v", b.BaseOffset(), b.LeaderEpoch(), s.Epochs)
		}
	}
}

func TestAnyHistorySurveysToItsRecords(t *testing.T) {
	for seed := range uint64(45) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := model{history: newHistory(t), Rand: rand.New(rand.NewPCG(seed, 0)), compacted: seed%3 > 0}
			m.target, m.keyBytes, m.keys = 400<<m.IntN(6), 128<<m.IntN(5), 6<<m.IntN(4)
			for range 100 {
				m.act()
				m.verify()
			}
			if !m.compacted {
				return
			}
			m.crash()
			for range 2 {
				m.exhaust(m.compactor)
				m.now += m.compaction.TombstoneMs
			}
			m.sweep()
			m.verify()
			if got, _ := m.read(m.manifest.Objects, m.start); len(got) != len(latest(got)) {
				t.Errorf("compaction ends with %v", got)
			}
		})
	}
}
