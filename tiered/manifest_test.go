package tiered

import (
	"fmt"
	"slices"
	"testing"

	"millrace/shard/id"
)

// spanning is an entry with ten bytes and a millisecond for each offset.
func spanning(key string, base, next id.Offset) Object {
	return Object{Key: key, Base: base, Next: next, Data: int64(next-base) * 10, FirstAge: int64(base), LastAge: int64(next), Created: int64(next)}
}

func manifestOf(objects ...Object) *Manifest {
	m := &Manifest{}
	m.Apply(&Change{Replace: true, Add: objects})
	return m
}

func layout(objects []Object) (text string) {
	for _, o := range objects {
		text += fmt.Sprintf("%s[%d,%d)", o.Key, o.Base, o.Next)
	}
	return text
}

func TestChangeAppliesOnlyWhereItFits(t *testing.T) {
	const before = "a[10,20)b[20,30)a[30,40)"
	for name, c := range map[string]struct {
		remove        []string
		add           Object
		want, removed string
	}{
		"at the end":          {add: spanning("c", 40, 50), want: before + "c[40,50)"},
		"overlapping":         {add: spanning("c", 35, 50), want: before + "c[40,50)"},
		"leaving a gap":       {add: spanning("c", 41, 50)},
		"with nothing new":    {add: spanning("c", 30, 40)},
		"merging all":         {[]string{"a", "b", "a"}, spanning("c", 10, 40), "c[10,40)", "a[10,20)b[20,30)"},
		"a key still named":   {[]string{"b", "a"}, spanning("c", 20, 40), "a[10,20)c[20,40)", "b[20,30)"},
		"marking in place":    {[]string{"b"}, spanning("b", 20, 30), before, ""},
		"of inputs gone":      {remove: []string{"z", "b"}, add: spanning("c", 10, 30)},
		"of trimmed inputs":   {remove: []string{"z", "a"}, add: spanning("c", 0, 20)},
		"losing some offsets": {remove: []string{"a", "b"}, add: spanning("c", 10, 25)},
	} {
		m := manifestOf(spanning("a", 10, 20), spanning("b", 20, 30), spanning("a", 30, 40))
		kept := m.Objects
		removed, ok := m.Apply(&Change{Remove: c.remove, Add: []Object{c.add}})
		if ok != (c.want != "") || ok && layout(m.Objects) != c.want || !ok && layout(m.Objects) != before ||
			layout(removed) != c.removed || layout(kept) != before || m.Bytes != int64(m.End-10)*10 {
			t.Errorf("%s: %v, removing %s and leaving %s of %d bytes", name, ok, layout(removed), layout(m.Objects), m.Bytes)
		}
	}
}

func TestTrimMovesTheEndOnlyOnceThereHasBeenAnObject(t *testing.T) {
	var m Manifest
	if m.Trim(5); m.End != 0 {
		t.Errorf("the end is %d", m.End)
	}
	m.Apply(&Change{Add: []Object{spanning("a", 5, 10)}, Since: 7})
	m.Apply(&Change{Add: []Object{spanning("b", 10, 20)}, Since: 8})
	if removed := m.Trim(19); layout(removed) != "a[5,10)" || m.Since != 7 || m.Bytes != 100 {
		t.Errorf("removing %v leaves %+v", removed, m)
	}
	m.Trim(30)
	if _, ok := m.Apply(&Change{Add: []Object{spanning("c", 30, 40)}}); !ok || m.Has("b") || !m.Has("c") {
		t.Errorf("an upload from the start leaves %+v", m)
	}
}

func TestRetentionDropsWholeObjects(t *testing.T) {
	m := manifestOf(spanning("a", 0, 10), spanning("b", 10, 20), spanning("c", 20, 30))
	got := []id.Offset{m.Expired(99, -1, -1, 0), m.Expired(30, 10, -1, 0), m.Expired(31, 10, -1, 0),
		m.Expired(0, -1, 201, 0), m.Expired(0, -1, 200, 0), m.Expired(0, -1, 200, 200)}
	if want := []id.Offset{0, 10, 20, 0, 10, 30}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
