package tiered

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/shard/id"
	"millrace/wal/batch"
)

// uploadLarge stores about 12 MiB, in batches from a few bytes to more than a step, each later than the last.
func (h *history) uploadLarge() Object {
	for i := range 200 {
		size := i * 7919 % 70_000
		if h.now++; i == 120 {
			size = stepBytes + ChunkBytes
		}
		h.produce("a", "1", "b", strings.Repeat("x", size+1))
	}
	return h.upload()
}

func TestIndexFindsEveryOffsetAndTime(t *testing.T) {
	h := newHistory(t)
	o := h.uploadLarge()
	x, err := ReadIndex(h.store, o)
	h.check(err)
	if gets := h.store.Counts().Gets; gets != 1 || x.Place != h.place || !reflect.DeepEqual(x.Description, h.topic) {
		t.Errorf("%d GETs gave %+v and %+v", gets, x.Place, x.Description)
	}
	data, boundaries := h.bytesOf(o.Key), []int64{0}
	if !bytes.Equal(data[:o.Data], slices.Concat(h.batches...)) {
		t.Fatal("the object does not start with its batches")
	}
	for _, b := range h.batches {
		boundaries = append(boundaries, boundaries[len(boundaries)-1]+int64(len(b)))
	}
	for i, b := range h.batches {
		at := boundaries[i]
		for _, found := range []int64{x.Seek(b.BaseOffset()), x.Seek(b.LastOffset()), x.SeekTime(b.MaxTimestamp()), x.Floor(at + 1)} {
			if found > at || found <= at-markBytes || !slices.Contains(boundaries, found) {
				t.Fatalf("the batch at %d is looked for at %d", at, found)
			}
		}
		if end := x.Bound(b.NextOffset()); !slices.Contains(boundaries[i+1:], end) {
			t.Fatalf("a read of the batch at %d ends at %d", at, end)
		}
	}
	for n := range x.Sums {
		at, size := x.Chunk(n)
		chunk := data[at:][:size]
		h.check(x.CheckChunk(n, chunk))
		if chunk[size-1]++; !errors.Is(x.CheckChunk(n, chunk), ErrCorrupt) {
			t.Errorf("chunk %d passes with a wrong byte", n)
		}
	}
}

func TestVerifyFindsAnyWrongByte(t *testing.T) {
	h := newHistory(t)
	o := h.upload("a", "1", "b", "2")
	for at := range o.Size {
		h.check(Verify(h.store, o))
		if h.spoil(o.Key, at); Verify(h.store, o) == nil {
			t.Errorf("byte %d of %d is not checked", at, o.Size)
		}
		h.spoil(o.Key, at)
	}
	h.check(h.store.Copy(h.upload("a", "3", "b", "4").Key, o.Key))
	if Verify(h.store, o) == nil {
		t.Error("another object passes for it")
	}
}

func TestWriterRefusesBadBatches(t *testing.T) {
	h := newHistory(t)
	h.produce("a", "1")
	h.produce("b", "2")
	first, second := h.batches[0], h.batches[1]
	damaged := slices.Clone(first)
	damaged[len(damaged)-1]++
	for name, data := range map[string]batch.Batch{"damaged": damaged, "cut short": first[:len(first)-1], "out of order": slices.Concat(second, first)} {
		if err := NewWriter(h.store, h.newKey(0), h.place, h.topic, 0, h.now).Write(data); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestKeysTellTheirTerm(t *testing.T) {
	h := newHistory(t)
	h.term = id.Term(7).NextEra()
	h.publish()
	for key, stamped := range map[string]bool{h.newKey(5): true, h.manifestKey: true, h.place.Folder() + "notes.data": false,
		h.place.Folder() + "of-99999999999-1.manifest": false} {
		if term, ok := TermOf(key); ok != stamped || ok && term != h.term {
			t.Errorf("%s gives %d, %v", key, term, ok)
		}
	}
}

// sealed lets the fuzzer past the checksum.
func sealed(body []byte, kind string) []byte { return (&encoder{slices.Clone(body)}).seal(kind) }

func FuzzFooter(f *testing.F) {
	h := newHistory(f)
	o := h.upload("a", "1")
	f.Add(h.bytesOf(o.Key)[o.Data : o.Size-trailerBytes])
	f.Fuzz(func(t *testing.T, body []byte) {
		if _, err := parseFooter(body); err == nil && len(body) < trailerBytes {
			t.Fatal("it passes with no trailer")
		}
		x, err := parseFooter(sealed(body, kindObject))
		if err != nil {
			return
		}
		if again, err := parseFooter(x.footer()); err != nil || !reflect.DeepEqual(again, x) {
			t.Fatalf("%+v came back as %+v, %v", x, again, err)
		}
		if from, to := x.Seek(x.Object.Base), x.Bound(x.Object.Next); from < 0 || from > to || to > x.Object.Data ||
			int64(len(x.Sums))*ChunkBytes < x.Object.Data {
			t.Fatalf("%+v is read from %d to %d", x, from, to)
		}
	})
}

func FuzzManifest(f *testing.F) {
	h := newHistory(f)
	h.upload("a", "1")
	h.upload("b", "2")
	h.publish()
	published := h.bytesOf(h.manifestKey)
	f.Add(h.manifest.AppendTo(nil))
	f.Add(published[:len(published)-trailerBytes])
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := ReadManifest(&kbin.Reader{Src: data}); err == nil {
			if again, err := ReadManifest(&kbin.Reader{Src: m.AppendTo(nil)}); err != nil || !reflect.DeepEqual(again, m) {
				t.Fatalf("%+v came back as %+v, %v", m, again, err)
			}
		}
		if p, err := decodeSealed(sealed(data, kindManifest), kindManifest, decoder.published); err == nil {
			if again, err := decodeSealed(p.encode(), kindManifest, decoder.published); err != nil || !reflect.DeepEqual(again, p) {
				t.Fatalf("%+v came back as %+v, %v", p, again, err)
			}
		}
		if offsets, err := decodeSealed(sealed(data, kindGroups), kindGroups, decoder.groupOffsets); len(offsets) > len(data) {
			t.Fatalf("%d bytes gave %d offsets, %v", len(data), len(offsets), err)
		}
	})
}

func FuzzChange(f *testing.F) {
	h := newHistory(f)
	a, b := h.upload("a", "1"), h.upload("b", "2")
	f.Add((&Change{Remove: []string{a.Key, b.Key}, Add: []Object{{Key: "merged", Next: 2}}}).AppendTo(nil))
	f.Add((&Change{Replace: true, Add: []Object{b}, End: 9, Era: 1, Adopted: true, Start: 1, Epochs: []Epoch{{2, 1}}}).AppendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := ReadChange(data)
		if err != nil {
			return
		}
		if again, err := ReadChange(c.AppendTo(nil)); err != nil || !reflect.DeepEqual(again, c) {
			t.Fatalf("%+v came back as %+v, %v", c, again, err)
		}
		m := h.manifest
		m.Apply(c)
		if _, err := ReadManifest(&kbin.Reader{Src: m.AppendTo(nil)}); err != nil {
			t.Fatalf("%+v leaves %+v: %v", c, m, err)
		}
	})
}
