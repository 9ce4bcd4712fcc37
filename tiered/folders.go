package tiered

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"millrace/shard/id"
	"millrace/tiered/objstore"
)

// Clusters returns the clusters that have written to a store.
func Clusters(store objstore.Store) ([]id.UUID, error) { return idsBelow(store, "") }

// Topics returns the topics that a cluster has in a store.
func Topics(store objstore.Store, cluster id.UUID) ([]id.UUID, error) {
	return idsBelow(store, cluster.String()+"/")
}

func idsBelow(store objstore.Store, prefix string) (ids []id.UUID, err error) {
	names, err := store.Folders(prefix)
	for _, name := range names {
		var u id.UUID
		if u.UnmarshalText([]byte(name)) == nil && u.String() == name {
			ids = append(ids, u)
		}
	}
	return ids, err
}

// Partitions returns, in order, the partitions of a topic that have a folder or inherit one.
func Partitions(store objstore.Store, cluster, topic id.UUID) ([]int32, error) {
	own, err := store.Folders(topicFolder(cluster, topic))
	if err != nil {
		return nil, err
	}
	heirs, err := store.Folders(markersFolder(cluster, topic))
	return partitionNumbers(append(own, heirs...)), err
}

func partitionNumbers(names []string) (numbers []int32) {
	for _, name := range names {
		if n, err := strconv.ParseUint(name, 10, 31); err == nil {
			numbers = append(numbers, int32(n))
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

func markersFolder(cluster, topic id.UUID) string { return topicFolder(cluster, topic) + "inherits/" }

func (p Place) markers() string {
	return fmt.Sprintf("%s%d/", markersFolder(p.Cluster, p.Topic), p.Number)
}

// Inherit makes the source's folder the heir's too: a survey of the heir reads it, and a purge deletes it.
func Inherit(store objstore.Store, heir, source Place) error {
	var e encoder
	e.place(source)
	return store.Put(fmt.Sprintf("%s%s.%s.%d", heir.markers(), source.Cluster, source.Topic, source.Number), e.seal(kindMarker))
}

// Disinherit takes back every Inherit of a topic that has adopted nothing yet.
func Disinherit(store objstore.Store, cluster, topic id.UUID) error {
	return empty(store, markersFolder(cluster, topic))
}

// lineage returns a place and then all that it inherits, each after its heir.
func lineage(store objstore.Store, place Place) ([]Place, error) {
	places := []Place{place}
	for i := 0; i < len(places); i++ {
		markers, err := store.List(places[i].markers())
		if err != nil {
			return nil, err
		}
		for _, marker := range markers {
			source, err := fetchSealed(store, marker, kindMarker, decoder.place)
			if errors.Is(err, objstore.ErrNotFound) {
				continue // Another node's purge has been there.
			} else if err != nil {
				return nil, err
			}
			if !slices.Contains(places, source) {
				places = append(places, source)
			}
		}
	}
	return places, nil
}

// owned is lineage once a leader has written to the place. Until then its restore has not finished, and the source may be
// the only copy.
func owned(store objstore.Store, place Place) ([]Place, error) {
	entries, err := store.List(place.Folder())
	if err != nil || !slices.ContainsFunc(entries, func(e objstore.Entry) bool { return byLeader(e.Key) }) {
		return []Place{place}, err
	}
	return lineage(store, place)
}

// Folders returns a place's own folder, and those that it inherits.
func Folders(store objstore.Store, place Place) (folders []string, err error) {
	places, err := lineage(store, place)
	for _, p := range places {
		folders = append(folders, p.Folder())
	}
	return folders, err
}

// Purge deletes a topic's folder, what it inherits, and their unfinished uploads. A marker goes after what it names, so
// a purge that fails can be run again.
func Purge(store objstore.Store, cluster, topic id.UUID) error {
	heirs, err := store.Folders(markersFolder(cluster, topic))
	if err != nil {
		return err
	}
	for _, number := range partitionNumbers(heirs) {
		places, err := owned(store, Place{cluster, id.Partition{Topic: topic, Number: number}})
		if err != nil {
			return err
		}
		for _, source := range slices.Backward(places[1:]) {
			if err := empty(store, source.Folder(), source.markers()); err != nil {
				return err
			}
		}
	}
	return empty(store, topicFolder(cluster, topic))
}

func empty(store objstore.Store, prefixes ...string) error {
	for _, prefix := range prefixes {
		// Uploads go first, so that none can finish after the listing.
		unfinished, err := store.Unfinished(prefix)
		for i := 0; err == nil && i < len(unfinished); i++ {
			err = store.Abandon(unfinished[i])
		}
		if err != nil {
			return err
		}
		entries, err := store.List(prefix)
		if err != nil {
			return err
		}
		keys := make([]string, len(entries))
		for i, e := range entries {
			keys[i] = e.Key
		}
		if err := store.Delete(keys...); err != nil {
			return err
		}
	}
	return nil
}
