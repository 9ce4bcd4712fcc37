package tiered

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"millrace/shard/id"
	"millrace/tiered/objstore"
)

// maxLooks bounds how often a folder is read again because it changed meanwhile.
const maxLooks = 8

// Published is the bucket's copy of a manifest, with all else that a restore needs.
type Published struct {
	Description
	Start   id.Offset
	Epochs  []Epoch
	Objects []Object
	End     id.Offset
}

// Publish stores a copy of the manifest under a new key. Older copies are the caller's to delete.
func Publish(store objstore.Store, place Place, term id.Term, serial uint64, p *Published) (key string, err error) {
	key = stampedKey(place.Folder(), stamp{term, serial}, manifestSuffix)
	return key, store.Put(key, p.encode())
}

func (p *Published) encode() []byte {
	var e encoder
	e.description(p.Description)
	e.numbers(int64(p.Start), int64(p.End))
	e.epochs(p.Epochs)
	e.objects(p.Objects)
	return e.seal(kindManifest)
}

func (d decoder) published() Published {
	return Published{Description: d.description(), Start: d.offset(), End: d.offset(), Epochs: d.epochs(), Objects: d.objects()}
}

func decodeSealed[T any](data []byte, kind string, decode func(decoder) T) (value T, err error) {
	d, err := unseal(data, kind)
	if err != nil {
		return value, err
	}
	value = decode(d)
	return value, d.finish()
}

// fetchSealed reads a whole listed file.
func fetchSealed[T any](store objstore.Store, e objstore.Entry, kind string, decode func(decoder) T) (value T, err error) {
	data, err := readSealed(store, e.Key, 0, e.Size)
	if err != nil {
		return value, err
	}
	if value, err = decodeSealed(data, kind, decode); err != nil {
		err = fmt.Errorf("%s: %w", e.Key, err)
	}
	return value, err
}

// stamped is a listed key that says when it was written.
type stamped struct {
	objstore.Entry
	stamp
}

// newestFirst returns those of a listing's keys that have a suffix and a stamp.
func newestFirst(entries []objstore.Entry, suffix string) (found []stamped) {
	for _, e := range entries {
		if s, ok := stampOf(e.Key); ok && strings.HasSuffix(e.Key, suffix) {
			found = append(found, stamped{e, s})
		}
	}
	slices.SortStableFunc(found, func(a, b stamped) int { return b.compare(a.stamp) })
	return found
}

// GroupOffset is a group's committed offset in a partition.
type GroupOffset struct {
	Group, Topic string
	Partition    int32
	Offset       id.Offset
	Epoch        id.Term
	Metadata     string
}

func groupsFolder(cluster id.UUID) string { return cluster.String() + "/groups/" }

// PublishGroups stores the offsets of one partition of __consumer_offsets, and deletes the copies before.
func PublishGroups(store objstore.Store, cluster id.UUID, partition int32, term id.Term, serial uint64, offsets []GroupOffset) error {
	var e encoder
	e.numbers(int64(len(offsets)))
	for _, o := range offsets {
		e.text(o.Group)
		e.text(o.Topic)
		e.numbers(int64(o.Partition), int64(o.Offset), int64(o.Epoch))
		e.text(o.Metadata)
	}
	folder, own := fmt.Sprintf("%s%d/", groupsFolder(cluster), partition), stamp{term, serial}
	if err := store.Put(stampedKey(folder, own, groupsSuffix), e.seal(kindGroups)); err != nil {
		return err
	}
	entries, err := store.List(folder)
	if err != nil {
		return err
	}
	var older []string
	for _, found := range newestFirst(entries, groupsSuffix) {
		if found.compare(own) < 0 {
			older = append(older, found.Key)
		}
	}
	return store.Delete(older...)
}

func (d decoder) groupOffsets() (offsets []GroupOffset) {
	for range d.items(d.Varlong()) {
		offsets = append(offsets, GroupOffset{d.VarintString(), d.VarintString(), int32(d.Varlong()), d.offset(),
			id.Term(d.Varlong()), d.VarintString()})
	}
	return offsets
}

// ReadGroups returns the newest offsets that a cluster published. With an ErrCorrupt it still returns those it can read.
func ReadGroups(store objstore.Store, cluster id.UUID) (offsets []GroupOffset, damage error) {
	partitions, err := store.Folders(groupsFolder(cluster))
	if err != nil {
		return nil, err
	}
	for _, partition := range partitions {
		var found []GroupOffset
		err := objstore.ErrNotFound
		for look := 0; look < maxLooks && errors.Is(err, objstore.ErrNotFound); look++ {
			found, err = newestGroups(store, groupsFolder(cluster)+partition+"/")
		}
		switch {
		case err == nil:
			offsets = append(offsets, found...)
		case errors.Is(err, ErrCorrupt):
			damage = errors.Join(damage, err)
		default:
			return nil, err
		}
	}
	return offsets, damage
}

func newestGroups(store objstore.Store, folder string) ([]GroupOffset, error) {
	entries, err := store.List(folder)
	if found := newestFirst(entries, groupsSuffix); err == nil && len(found) > 0 {
		return fetchSealed(store, found[0].Entry, kindGroups, decoder.groupOffsets)
	}
	return nil, err
}
