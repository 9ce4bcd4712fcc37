package tiered

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/shard/id"
	"millrace/tiered/objstore"
)

const (
	formatVersion = 1
	trailerBytes  = 12
	// maxSealedBytes is far beyond any footer or manifest, and keeps a wrong length from taking all memory.
	maxSealedBytes = 1 << 30
	maxKeyBytes    = 1024
)

// The kinds of thing that end in a trailer.
const (
	kindObject   = "MRO"
	kindManifest = "MRM"
	kindGroups   = "MRG"
	kindMarker   = "MRI"
)

// ErrCorrupt means that something stored does not read as it was written.
var ErrCorrupt = errors.New("the stored data is corrupt")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type encoder struct{ bytes []byte }

func (e *encoder) numbers(numbers ...int64) {
	for _, n := range numbers {
		e.bytes = kbin.AppendVarlong(e.bytes, n)
	}
}

func (e *encoder) flag(set bool) { e.bytes = kbin.AppendBool(e.bytes, set) }

func (e *encoder) text(s string) { e.bytes = kbin.AppendVarintString(e.bytes, s) }

// key leaves out what a key shares with the one before, which is most of it.
func (e *encoder) key(key, before string) {
	shared := 0
	for shared < min(len(key), len(before)) && key[shared] == before[shared] {
		shared++
	}
	e.numbers(int64(shared))
	e.text(key[shared:])
}

func (e *encoder) place(p Place) {
	e.bytes = kbin.AppendUuid(kbin.AppendUuid(e.bytes, p.Cluster), p.Topic)
	e.numbers(int64(p.Number))
}

func (e *encoder) summary(o *Object) {
	e.numbers(int64(o.Base), int64(o.Next), o.Data, o.Unused, o.MaxTimestamp, o.FirstAge, o.LastAge, o.Created,
		int64(o.Sum), int64(o.Merges), o.CleanedAt, o.GoneAt)
	e.flag(o.Tombstones)
}

func (e *encoder) objects(objects []Object) {
	e.numbers(int64(len(objects)))
	before := ""
	for i := range objects {
		o := &objects[i]
		e.summary(o)
		e.key(o.Key, before)
		e.numbers(o.Size)
		before = o.Key
	}
}

func (e *encoder) epochs(epochs []Epoch) {
	e.numbers(int64(len(epochs)))
	for _, epoch := range epochs {
		e.numbers(int64(epoch.Term), int64(epoch.First))
	}
}

func (e *encoder) description(d Description) {
	e.text(d.Name)
	e.numbers(int64(d.Partitions), int64(len(d.Configs)))
	for _, name := range slices.Sorted(maps.Keys(d.Configs)) {
		e.text(name)
		e.text(d.Configs[name])
	}
}

// seal adds the trailer.
func (e *encoder) seal(kind string) []byte {
	sealed := kbin.AppendUint32(e.bytes, uint32(len(e.bytes)))
	sealed = kbin.AppendUint32(sealed, crc32.Checksum(sealed, castagnoli))
	return append(append(sealed, kind...), formatVersion)
}

// sealedLength is the length, with its trailer, that the end of data claims.
func sealedLength(data []byte) int64 {
	if len(data) < trailerBytes {
		return trailerBytes
	}
	return int64(binary.BigEndian.Uint32(data[len(data)-trailerBytes:])) + trailerBytes
}

func unseal(data []byte, kind string) (decoder, error) {
	n := len(data)
	switch {
	case sealedLength(data) != int64(n) || string(data[n-4:n-1]) != kind:
		return decoder{}, fmt.Errorf("%w: it does not end in a trailer", ErrCorrupt)
	case data[n-1] != formatVersion:
		return decoder{}, versionError(int64(data[n-1]))
	case binary.BigEndian.Uint32(data[n-8:]) != crc32.Checksum(data[:n-8], castagnoli):
		return decoder{}, fmt.Errorf("%w: it does not match the checksum in its trailer", ErrCorrupt)
	}
	return decoder{&kbin.Reader{Src: data[:n-trailerBytes]}}, nil
}

// versionError is no ErrCorrupt, so that what a newer build wrote is never passed over as damage.
func versionError(version int64) error {
	return fmt.Errorf("the tier's format is of version %d, and this build reads %d: use a newer build", version, formatVersion)
}

func readSealed(store objstore.Store, key string, from, to int64) ([]byte, error) {
	if to-from < trailerBytes || to-from > maxSealedBytes {
		return nil, fmt.Errorf("%s: %w: a footer or manifest cannot have %d bytes", key, ErrCorrupt, to-from)
	}
	data := make([]byte, to-from)
	return data, store.ReadAt(key, data, from)
}

// decoder reads what an encoder wrote. After the first fault it gives zeros, and Ok is false.
type decoder struct{ *kbin.Reader }

func (d decoder) require(ok bool) {
	if !ok {
		d.Span(len(d.Src) + 1)
	}
}

func (d decoder) err() error {
	if !d.Ok() {
		return fmt.Errorf("%w: it does not decode", ErrCorrupt)
	}
	return nil
}

func (d decoder) finish() error {
	d.require(len(d.Src) == 0)
	return d.err()
}

// items counts to n, and stops at a fault.
func (d decoder) items(n int64) iter.Seq[int64] {
	d.require(n >= 0)
	return func(yield func(int64) bool) {
		for i := range n {
			if !d.Ok() || !yield(i) {
				return
			}
		}
	}
}

func (d decoder) offset() id.Offset { return id.Offset(d.Varlong()) }

func (d decoder) key(before string) string {
	shared, rest := d.Varlong(), d.VarintString()
	if d.require(shared >= 0 && shared <= int64(min(len(before), maxKeyBytes-len(rest)))); !d.Ok() {
		return ""
	}
	return before[:shared] + rest
}

func (d decoder) place() Place {
	return Place{d.Uuid(), id.Partition{Topic: d.Uuid(), Number: int32(d.Varlong())}}
}

func (d decoder) summary() Object {
	o := Object{Base: d.offset(), Next: d.offset(), Data: d.Varlong(), Unused: d.Varlong(), MaxTimestamp: d.Varlong(),
		FirstAge: d.Varlong(), LastAge: d.Varlong(), Created: d.Varlong(), Sum: uint64(d.Varlong()),
		Merges: int32(d.Varlong()), CleanedAt: d.Varlong(), GoneAt: d.Varlong(), Tombstones: d.Bool()}
	d.require(o.Base >= 0 && o.Next > o.Base && o.Unused >= 0 && o.Data >= o.Unused)
	return o
}

func (d decoder) objects() (objects []Object) {
	var last Object
	for range d.items(d.Varlong()) {
		o := d.summary()
		o.Key, o.Size = d.key(last.Key), d.Varlong()
		d.require(o.Base >= last.Next)
		objects, last = append(objects, o), o
	}
	return objects
}

func (d decoder) epochs() (epochs []Epoch) {
	for range d.items(d.Varlong()) {
		epochs = append(epochs, Epoch{id.Term(d.Varlong()), d.offset()})
	}
	return epochs
}

func (d decoder) description() Description {
	out := Description{Name: d.VarintString(), Partitions: int(d.Varlong())}
	for i := range d.items(d.Varlong()) {
		if i == 0 {
			out.Configs = map[string]string{}
		}
		name := d.VarintString()
		out.Configs[name] = d.VarintString()
	}
	return out
}
