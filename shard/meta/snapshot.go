// Package meta owns the cluster snapshot: the topics, their settings and their leaders at one moment.
//
// The controller makes snapshots with Next. Nothing reachable from a snapshot changes once it is published, so
// every shard reads it without locks, and none may write to it.
package meta

import (
	"iter"
	"slices"
	"strings"
	"sync"

	"millrace/shard/config"
	"millrace/shard/id"
)

// OffsetsTopic holds the consumer groups and their committed offsets.
const OffsetsTopic = "__consumer_offsets"

// Topic is one incarnation of a topic. It keeps its pointer from one snapshot to the next unless it changes.
type Topic struct {
	Name       string
	ID         id.UUID
	Internal   bool
	Config     *config.Topic
	Overrides  config.Values // the keys set on the topic itself
	Partitions []Partition
}

// Partition says where a partition lives.
type Partition struct {
	Leader   id.Node // NoNode until a leader announces itself
	Epoch    id.Term // NoTerm until then
	Replicas []id.Node
}

// Snapshot is the cluster at one moment. The zero value is a cluster with no topics.
type Snapshot struct {
	ClusterID id.UUID
	// Changed is the topics that were created, or got more partitions or other settings, since the snapshot before.
	Changed []*Topic
	// Deleted is the topics whose deletion is committed and not yet forgotten.
	Deleted []id.UUID
	// Defaults is the broker's settings, which lie under every topic's overrides.
	Defaults config.Layers

	byName index[string]
	byID   index[id.UUID]
	// sorted is made on first use, since most snapshots are never listed.
	sorted func() []*Topic
}

// Topic returns the topic of that name, or nil.
func (s *Snapshot) Topic(name string) *Topic { return s.byName[nameBucket(name)][name] }

// TopicBytes is Topic for a name still in a request's buffer. It does not allocate.
func (s *Snapshot) TopicBytes(name []byte) *Topic { return s.byName[nameBucket(name)][string(name)] }

// TopicByID returns the topic with that id, or nil.
func (s *Snapshot) TopicByID(topic id.UUID) *Topic { return s.byID[idBucket(topic)][topic] }

// Topics yields every topic, by name.
func (s *Snapshot) Topics() iter.Seq[*Topic] {
	if s.sorted == nil {
		return slices.Values([]*Topic(nil))
	}
	return slices.Values(s.sorted())
}

// Next returns a copy of s without the topics of remove, and with those of put, which replace any with the same
// id. Its Changed is empty; the caller may set the exported fields until it publishes the copy.
func (s *Snapshot) Next(put []*Topic, remove []id.UUID) *Snapshot {
	next := *s
	next.Changed = nil
	names, ids := edit[string]{index: &next.byName}, edit[id.UUID]{index: &next.byID}
	for _, topic := range remove {
		if t := s.TopicByID(topic); t != nil {
			delete(names.bucket(nameBucket(t.Name)), t.Name)
			delete(ids.bucket(idBucket(topic)), topic)
		}
	}
	for _, t := range put {
		names.bucket(nameBucket(t.Name))[t.Name] = t
		ids.bucket(idBucket(t.ID))[t.ID] = t
	}
	next.sorted = sync.OnceValue((&next).sort)
	return &next
}

func (s *Snapshot) sort() []*Topic {
	var all []*Topic
	for _, bucket := range &s.byName {
		for _, t := range bucket {
			all = append(all, t)
		}
	}
	slices.SortFunc(all, func(a, b *Topic) int { return strings.Compare(a.Name, b.Name) })
	return all
}
