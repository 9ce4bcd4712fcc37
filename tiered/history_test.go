package tiered

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"millrace/shard/id"
	"millrace/tiered/objstore"
	"millrace/wal"
	"millrace/wal/batch"
)

var errInjected = errors.New("injected")

// entry is a record. An empty value is a tombstone.
type entry struct {
	offset     id.Offset
	key, value string
}

// history plays a partition's leader, and remembers every record that it was given.
type history struct {
	t      testing.TB
	store  *objstore.Memory
	place  Place
	topic  Description
	now    int64
	term   id.Term
	serial uint64

	records     []entry
	batches     []batch.Batch
	start       id.Offset
	manifest    Manifest
	target      int64
	keyBytes    int64
	compaction  wal.Compaction
	manifestKey string
}

func newHistory(t testing.TB) *history {
	r := rand.New(rand.NewPCG(1, 1))
	return &history{t: t, store: objstore.NewMemory(), place: Place{id.NewUUID(r), id.Partition{Topic: id.NewUUID(r), Number: 3}},
		topic: Description{"orders", 4, map[string]string{"retention.ms": "-1", "segment.ms": "9"}},
		now:   1000, term: 1, target: 1 << 20, keyBytes: 1 << 20,
		compaction: wal.Compaction{Limit: maxOffset, MaxLagMs: math.MaxInt64, TombstoneMs: 100,
			Pinned: func() map[id.Offset]bool { return nil }}}
}

func (h *history) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *history) next() id.Offset { return id.Offset(len(h.records)) }

// produce adds one batch of keys and values in turn.
func (h *history) produce(pairs ...string) {
	var records []batch.Record
	base := h.next()
	for i := 0; i < len(pairs); i += 2 {
		r := batch.Record{Key: []byte(pairs[i])}
		if pairs[i+1] != "" {
			r.Value = []byte(pairs[i+1])
		}
		records, h.records = append(records, r), append(h.records, entry{h.next(), pairs[i], pairs[i+1]})
	}
	b := batch.Build(h.now, records)
	b.Stamp(base, h.term)
	h.batches = append(h.batches, b)
}

func (h *history) newKey(base id.Offset) string {
	h.serial++
	return h.place.DataKey(base, h.term, h.serial)
}

// write stores the records from an offset on, and commits nothing.
func (h *history) write(base id.Offset) (Object, error) {
	w := NewWriter(h.store, h.newKey(base), h.place, h.topic, base, h.now)
	defer w.Abort()
	w.Start = h.start
	for _, b := range h.batches {
		if b.NextOffset() > base {
			if err := w.Write(b); err != nil {
				return Object{}, err
			}
		}
	}
	return w.Finish(h.next())
}

// commit applies a change as a follower would, from its bytes.
func (h *history) commit(c *Change) bool {
	h.t.Helper()
	decoded, err := ReadChange(c.AppendTo(nil))
	h.check(err)
	_, ok := h.manifest.Apply(decoded)
	return ok
}

// upload stores and commits what is not uploaded, after one more batch if it is given any pairs.
func (h *history) upload(pairs ...string) Object {
	h.t.Helper()
	if len(pairs) > 0 {
		h.produce(pairs...)
	}
	o, err := h.write(max(h.manifest.End, h.start))
	if h.check(err); !h.commit(&Change{Add: []Object{o}}) {
		h.t.Fatalf("%+v does not fit", o)
	}
	return o
}

func (h *history) trim(start id.Offset) {
	h.start = start
	h.manifest.Trim(start)
}

func (h *history) options() JobOptions {
	return JobOptions{Store: h.store, Place: h.place, Description: h.topic, Start: h.start, Now: h.now, NewKey: h.newKey, TargetBytes: h.target}
}

func (h *history) merger() Job {
	if inputs := PlanMerge(&h.manifest, MergeRules{Now: h.now, TargetBytes: h.target}); inputs != nil {
		return NewMerge(h.options(), inputs)
	}
	return nil
}

func (h *history) compactor() Job {
	return NewCompaction(h.options(), h.manifest, h.compaction, h.keyBytes, 0)
}

// exhaust runs jobs until none is due, and returns how many there were.
func (h *history) exhaust(plan func() Job) (jobs int) {
	h.t.Helper()
	for job := plan(); job != nil; job = plan() {
		if h.run(job); jobs > 1000 {
			h.t.Fatal("the jobs do not end")
		}
		jobs++
	}
	return jobs
}

func (h *history) run(job Job) {
	h.t.Helper()
	for done := false; !done; {
		bytes, change, last, err := job.Step()
		if h.check(err); change != nil && !h.commit(change) || bytes > stepBytes {
			h.t.Fatalf("a step of %d bytes gave %+v for %+v", bytes, change, h.manifest)
		}
		done = last
	}
}

func (h *history) publish() {
	h.t.Helper()
	var epochs []Epoch
	for _, b := range h.batches {
		if len(epochs) == 0 || epochs[len(epochs)-1].Term != b.LeaderEpoch() {
			epochs = append(epochs, Epoch{b.LeaderEpoch(), b.BaseOffset()})
		}
	}
	h.serial++
	var err error
	h.manifestKey, err = Publish(h.store, h.place, h.term, h.serial, &Published{h.topic, h.start, epochs, h.manifest.Objects, h.manifest.End})
	h.check(err)
}

// remove deletes the chosen keys of the folder.
func (h *history) remove(chosen func(key string) bool) {
	h.t.Helper()
	entries, err := h.store.List(h.place.Folder())
	h.check(err)
	for _, e := range entries {
		if chosen(e.Key) {
			h.check(h.store.Delete(e.Key))
		}
	}
}

func (h *history) unnamed(key string) bool { return key != h.manifestKey && !h.manifest.Has(key) }

func (h *history) survey() *Surveyed {
	h.t.Helper()
	s, err := Survey(h.store, h.place)
	h.check(err)
	return s
}

// read returns the records that objects serve from an offset on, and the offset after their last batch.
func (h *history) read(objects []Object, from id.Offset) (records []entry, next id.Offset) {
	h.t.Helper()
	for _, o := range objects {
		for in, done := (source{store: h.store, object: o}), false; !done; {
			var err error
			_, done, err = in.step(func(b batch.Batch) {
				next = b.NextOffset()
				h.check(b.Records(func(r batch.Record) bool {
					if r.Offset >= from {
						records = append(records, entry{r.Offset, string(r.Key), string(r.Value)})
					}
					return true
				}))
			})
			h.check(err)
		}
	}
	return records, next
}

// shown is the manifest's records, as offset:key=value.
func (h *history) shown() (text string) {
	h.t.Helper()
	records, _ := h.read(h.manifest.Objects, h.start)
	for _, r := range records {
		text += fmt.Sprintf(" %d:%s=%s", r.offset, r.key, r.value)
	}
	return text[min(len(text), 1):]
}

// spoil flips a bit of a stored byte. A negative position counts from the end.
func (h *history) spoil(key string, at int64) {
	h.t.Helper()
	data := h.bytesOf(key)
	data[(at+int64(len(data)))%int64(len(data))] ^= 0x10
	h.check(h.store.Put(key, data))
}

func (h *history) bytesOf(key string) []byte {
	h.t.Helper()
	entries, err := h.store.List(key)
	h.check(err)
	data := make([]byte, entries[0].Size)
	h.check(h.store.ReadAt(key, data, 0))
	return data
}
