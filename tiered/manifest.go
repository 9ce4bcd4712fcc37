package tiered

import (
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/shard/id"
)

// Manifest says which objects hold a partition's records. It is replicated state, changed by Apply and Trim alone.
type Manifest struct {
	Objects []Object  // in order, and never changed in place, so a worker may keep the slice
	End     id.Offset // the next offset to upload; zero until there has been an object
	Cleaned id.Offset // compaction may have changed what lies below
	Since   id.Offset // from the Change that last found it empty
	Bytes   int64     // of the batches that the objects serve
	Era     int32
	Adopted bool
}

// Change is a control entry's change to a manifest: an addition, a rewrite if it has Remove, or a replacement.
type Change struct {
	Remove []string // adjacent keys, whose offsets Add must serve
	Add    []Object
	Since  id.Offset // stored if the manifest is empty

	// Replace makes Add the whole manifest. The fields below count only with it, and the last two are not for Apply.
	Replace bool
	End     id.Offset // it may lie beyond the last object
	Era     int32
	Adopted bool
	Start   id.Offset
	Epochs  []Epoch
}

// Apply makes a change, and returns the objects whose keys the manifest no longer names. If the change does not fit,
// nothing happens. An addition must reach beyond End and start at or below it, unless it is the first ever.
func (m *Manifest) Apply(c *Change) (removed []Object, ok bool) {
	switch {
	case c.Replace:
		old := m.Objects
		*m = Manifest{Objects: slices.Clone(c.Add), End: c.End, Since: c.Since, Era: c.Era, Adopted: c.Adopted}
		m.account(c.Add)
		return m.unnamed(old), true
	case len(c.Add) == 0:
		return nil, false
	case len(c.Remove) > 0:
		return m.rewrite(c)
	case c.Add[0].Next <= m.End || c.Add[0].Base > m.End && m.End > 0:
		return nil, false
	}
	held := len(m.Objects)
	if held == 0 {
		m.Since = c.Since
	}
	m.Objects = append(append(m.Objects, c.Add[0].clip(m.End, c.Add[0].Next)), c.Add[1:]...)
	m.account(m.Objects[held:])
	return nil, true
}

func (m *Manifest) rewrite(c *Change) (removed []Object, ok bool) {
	// The place is found by offset, as an adopted manifest may name one key twice, around a newer object.
	from := m.firstBeyond(c.Add[0].Base)
	to := min(from+len(c.Remove), len(m.Objects))
	old := m.Objects[from:to]
	if !slices.EqualFunc(old, c.Remove, func(o Object, key string) bool { return o.Key == key }) ||
		old[0].Base != c.Add[0].Base || old[len(old)-1].Next != c.Add[len(c.Add)-1].Next {
		return nil, false
	}
	m.Objects = slices.Concat(m.Objects[:from], c.Add, m.Objects[to:])
	for i := range old {
		m.Bytes -= old[i].served()
		if merged := &m.Objects[from]; merged.CleanedAt == 0 {
			merged.Merges = max(merged.Merges, old[i].Merges+1)
		}
	}
	m.account(c.Add)
	return m.unnamed(old), true
}

func (m *Manifest) firstBeyond(offset id.Offset) int {
	return sort.Search(len(m.Objects), func(i int) bool { return m.Objects[i].Next > offset })
}

func (m *Manifest) account(added []Object) {
	for i := range added {
		o := &added[i]
		if m.End, m.Bytes = max(m.End, o.Next), m.Bytes+o.served(); o.CleanedAt != 0 {
			m.Cleaned = max(m.Cleaned, o.Next)
		}
	}
}

// unnamed returns, once each, those of some former entries whose keys the manifest does not name.
func (m *Manifest) unnamed(former []Object) (gone []Object) {
	if len(former) == 0 {
		return nil
	}
	keys := make(map[string]bool, len(former))
	for i := range former {
		keys[former[i].Key] = true
	}
	for i := range m.Objects {
		delete(keys, m.Objects[i].Key)
	}
	for _, o := range former {
		if keys[o.Key] {
			gone, keys[o.Key] = append(gone, o), false
		}
	}
	return gone
}

// Trim drops the objects that lie wholly below the log's start, and returns those whose keys it no longer names.
func (m *Manifest) Trim(start id.Offset) (removed []Object) {
	if m.End > 0 {
		m.End = max(m.End, start)
	}
	old := m.Objects[:m.firstBeyond(start)]
	m.Objects = m.Objects[len(old):]
	for i := range old {
		m.Bytes -= old[i].served()
	}
	return m.unnamed(old)
}

// Has reports whether the manifest names a key.
func (m *Manifest) Has(key string) bool {
	return slices.ContainsFunc(m.Objects, func(o Object) bool { return o.Key == key })
}

// Expired returns the offset below which whole objects are older than maxMs, or can go and still leave maxBytes with
// the localBytes that are not uploaded. A negative limit is none.
func (m *Manifest) Expired(now, maxMs, maxBytes, localBytes int64) id.Offset {
	below, left := id.Offset(0), m.Bytes+localBytes
	for i := range m.Objects {
		o := &m.Objects[i]
		left -= o.served()
		if old, spare := maxMs >= 0 && now-o.LastAge > maxMs, maxBytes >= 0 && left >= maxBytes; !old && !spare {
			break
		}
		below = o.Next
	}
	return below
}

// AppendTo encodes the manifest for a snapshot.
func (m *Manifest) AppendTo(dst []byte) []byte {
	e := encoder{dst}
	e.numbers(formatVersion, int64(m.End), int64(m.Cleaned), int64(m.Since), int64(m.Era))
	e.flag(m.Adopted)
	e.objects(m.Objects)
	return e.bytes
}

// ReadManifest reads what AppendTo wrote, and leaves r after it.
func ReadManifest(r *kbin.Reader) (Manifest, error) {
	d := decoder{r}
	if version := d.Varlong(); d.Ok() && version != formatVersion {
		return Manifest{}, versionError(version)
	}
	m := Manifest{End: d.offset(), Cleaned: d.offset(), Since: d.offset(), Era: int32(d.Varlong()), Adopted: d.Bool(),
		Objects: d.objects()}
	m.account(m.Objects)
	return m, d.err()
}

// AppendTo encodes the change for a control entry.
func (c *Change) AppendTo(dst []byte) []byte {
	e := encoder{dst}
	e.numbers(formatVersion, int64(c.Since), int64(c.End), int64(c.Era), int64(c.Start))
	e.flag(c.Replace)
	e.flag(c.Adopted)
	e.epochs(c.Epochs)
	e.objects(c.Add)
	e.numbers(int64(len(c.Remove)))
	before := ""
	for _, key := range c.Remove {
		e.key(key, before)
		before = key
	}
	return e.bytes
}

// ReadChange reads what AppendTo wrote, which must be all of data. It keeps no reference to it.
func ReadChange(data []byte) (*Change, error) {
	d := decoder{&kbin.Reader{Src: data}}
	if version := d.Varlong(); d.Ok() && version != formatVersion {
		return nil, versionError(version)
	}
	c := &Change{Since: d.offset(), End: d.offset(), Era: int32(d.Varlong()), Start: d.offset(), Replace: d.Bool(),
		Adopted: d.Bool(), Epochs: d.epochs(), Add: d.objects()}
	key := ""
	for range d.items(d.Varlong()) {
		key = d.key(key)
		c.Remove = append(c.Remove, key)
	}
	if err := d.finish(); err != nil {
		return nil, err
	}
	return c, nil
}
