// Package meta owns the cluster snapshot: the nodes, the topics, their settings and their leaders at one moment.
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

const (
	// OffsetsTopic holds the consumer groups and their committed offsets.
	OffsetsTopic = "__consumer_offsets"
	// ControlTopic is the controller's log. No snapshot lists it.
	ControlTopic = "__cluster_metadata"
)

// ControlPartition has the id that Kafka gives its own metadata log, which no topic can draw.
var ControlPartition = id.Partition{Topic: id.UUID{15: 1}}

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
	Leader   id.Node   // NoNode until a leader announces itself
	Epoch    id.Term   // NoTerm until then
	Replicas []id.Node // the first is the preferred leader
	ISR      []id.Node // as the leader announced it
	// Founders is Replicas with the disks that they had when the partition was created. It never changes.
	Founders []id.Member
	Grant    Grant
}

// Grant lets one of two replicas go on alone, from the membership of epoch From. With a zero Disk it is none.
type Grant struct {
	Holder id.Member
	From   int32
	// Era is the controller's. The first grant after a forced recovery of the controller is Doubtful: the other member may
	// hold one that was lost, so the holder must overrule it.
	Era      int32
	Doubtful bool
}

// Snapshot is the cluster at one moment. The zero value is a cluster with no topics.
type Snapshot struct {
	ClusterID id.UUID
	// Nodes is every node that has registered, by id.
	Nodes []Node
	// Controller is the announced leader of the controller's log, or NoNode.
	Controller id.Node
	// Current is whether this node has caught up with the controller since it started. It may lag again.
	Current bool
	// NextSerial is above the Serial of every topic created so far, and not above that of any later one.
	NextSerial int64
	// Changed is the topics that were created, or got more partitions, other settings or other grants, since the
	// snapshot before. After the controller's log was replayed afresh, it is all topics.
	Changed []*Topic
	// Deleted is the topics whose deletion is committed, and which this node has yet to confirm that it dropped.
	Deleted []id.UUID
	// Defaults is the broker's settings, which lie under every topic's overrides.
	Defaults config.Layers

	byName index[string]
	byID   index[id.UUID]
	count  int64
	// sorted is made on first use, since most snapshots are never listed.
	sorted func() []*Topic
}

// Topic returns the topic of that name, or nil.
func (s *Snapshot) Topic(name string) *Topic { return s.byName[nameBucket(name)][name] }

// TopicBytes is Topic for a name still in a request's buffer. It does not allocate.
func (s *Snapshot) TopicBytes(name []byte) *Topic { return s.byName[nameBucket(name)][string(name)] }

// TopicByID returns the topic with that id, or nil.
func (s *Snapshot) TopicByID(topic id.UUID) *Topic { return s.byID[idBucket(topic)][topic] }

// Gone reports whether a topic is known to be deleted. One that is too new for this snapshot is not.
func (s *Snapshot) Gone(topic id.UUID) bool {
	return s.Current && Serial(topic) < s.NextSerial && s.TopicByID(topic) == nil
}

// GoneCount is how many serials belong to topics that are Gone, so it changes whenever a topic goes.
func (s *Snapshot) GoneCount() int64 {
	if !s.Current {
		return 0
	}
	return s.NextSerial - s.count
}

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
			next.count--
		}
	}
	for _, t := range put {
		if next.TopicByID(t.ID) == nil {
			next.count++
		}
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
