// Package controller owns the cluster's metadata: topics, their settings, the altered broker defaults and the
// producer ids handed out. It is a state machine that does no I/O, and one goroutine at a time may call it.
//
// A decide method (CreateTopics, AutoCreate, Forget and the like) changes nothing. It returns the answer and
// the records that would make it true. The caller commits those as one batch, gives each to Apply, publishes
// Snapshot, answers, and only then asks for the next decision. Apply keeps none of the bytes it is given.
//
// # Format
//
// The state is the last record of each key in a compacted log. A key is text. A value is a JSON object whose "v"
// is the format's version, now 1, or null for a tombstone.
//
//	topic/<topic id>   {"v":1,"name":"orders","partitions":3,"configs":{"retention.ms":"60000"}}
//	                   {"v":1,"deleted":true}, until every shard has dropped the topic; then a tombstone
//	broker/            {"v":1,"configs":{"log.retention.ms":"60000"}}, for every node
//	broker/<node id>   likewise, for one node
//	producer-ids       {"v":1,"next":2000}, the first id that was never handed out
package controller

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

const (
	// MaxPartitions is the most partitions that a node holds, over all its topics.
	MaxPartitions = 100_000
	// maxRequestPartitions is Kafka's limit on the partitions that one request may add.
	maxRequestPartitions = 10_000
	// producerIDBlock is as many ids as Kafka reserves at a time.
	producerIDBlock = 1000
)

// Controller is the metadata as of the last record applied.
type Controller struct {
	cfg      *config.Broker
	rand     *rand.Rand
	replicas []id.Node // of every partition

	byID       map[id.UUID]*topic
	byName     map[string]*topic
	lookalikes map[string][]string // names by their flattened form
	partitions int
	deleted    map[id.UUID]bool
	defaults   config.Layers
	nextID     id.Producer

	published *meta.Snapshot
	// stale is the topics, live or gone, that differ from published.
	stale         map[id.UUID]bool
	staleDeleted  bool
	staleDefaults bool
}

type topic struct {
	id         id.UUID
	name       string
	overrides  config.Values // replaced, never edited, so snapshots share it
	partitions []meta.Partition
}

// New returns a controller with no topics. r draws topic ids, so it must be seeded afresh at every start.
func New(cfg *config.Broker, cluster id.UUID, r *rand.Rand) *Controller {
	return &Controller{
		cfg:        cfg,
		rand:       r,
		replicas:   []id.Node{cfg.NodeID},
		byID:       map[id.UUID]*topic{},
		byName:     map[string]*topic{},
		lookalikes: map[string][]string{},
		deleted:    map[id.UUID]bool{},
		defaults:   config.Layers{Static: cfg.Static},
		published:  &meta.Snapshot{ClusterID: cluster},
		stale:      map[id.UUID]bool{},
	}
}

// Announce notes a partition's leader, unless a later term is known. It is not stored: leaders announce again
// after a restart.
func (c *Controller) Announce(p id.Partition, leader id.Node, epoch id.Term) {
	t := c.byID[p.Topic]
	if t == nil || p.Number < 0 || int(p.Number) >= len(t.partitions) {
		return
	}
	if known := &t.partitions[p.Number]; epoch > known.Epoch || epoch == known.Epoch && leader != known.Leader {
		known.Leader, known.Epoch = leader, epoch
		c.stale[t.id] = true
	}
}

// Snapshot returns the state as it is now. Its Changed is relative to the snapshot that was returned before.
func (c *Controller) Snapshot() *meta.Snapshot {
	if c.staleDefaults {
		for topicID, t := range c.byID {
			if old := c.published.TopicByID(topicID); old != nil && *old.Config != *c.layers(t.overrides).Resolve() {
				c.stale[topicID] = true
			}
		}
	}
	var put, changed []*meta.Topic
	var gone []id.UUID
	for _, topicID := range sortedIDs(c.stale) {
		t := c.byID[topicID]
		if t == nil {
			gone = append(gone, topicID)
			continue
		}
		view, isChanged := c.view(t)
		if put = append(put, view); isChanged {
			changed = append(changed, view)
		}
	}
	next := c.published.Next(put, gone)
	next.Changed, next.Defaults = changed, c.defaults
	if c.staleDeleted {
		next.Deleted = sortedIDs(c.deleted)
	}
	// A new map, because walking an emptied one costs as much as it ever held.
	c.published, c.stale, c.staleDeleted, c.staleDefaults = next, map[id.UUID]bool{}, false, false
	return next
}

// view returns a topic as shards see it, and whether more than its leaders differs from the published one.
func (c *Controller) view(t *topic) (view *meta.Topic, changed bool) {
	view = &meta.Topic{
		Name:       t.name,
		ID:         t.id,
		Internal:   t.name == meta.OffsetsTopic,
		Config:     c.layers(t.overrides).Resolve(),
		Overrides:  t.overrides,
		Partitions: slices.Clone(t.partitions),
	}
	old := c.published.TopicByID(t.id)
	if old == nil || *old.Config != *view.Config {
		return view, true
	}
	view.Config = old.Config
	return view, len(old.Partitions) != len(view.Partitions) || !maps.Equal(old.Overrides, view.Overrides)
}

func (c *Controller) layers(overrides config.Values) config.Layers {
	l := c.defaults
	l.Topic = overrides
	return l
}

// Forget decides that every shard has dropped these deleted topics, so that they leave Snapshot.Deleted.
func (c *Controller) Forget(topics []id.UUID) []batch.Record {
	var records []batch.Record
	for _, topicID := range topics {
		if c.deleted[topicID] {
			records = append(records, batch.Record{Key: []byte(topicKey(topicID))})
		}
	}
	return records
}

// ReserveProducerIDs decides on a block of ids that were never handed out. They may be used once the records commit.
func (c *Controller) ReserveProducerIDs() (first id.Producer, count int64, records []batch.Record) {
	return c.nextID, producerIDBlock, []batch.Record{record(producerIDsKey, stored{Next: c.nextID + producerIDBlock})}
}

func sortedIDs(set map[id.UUID]bool) []id.UUID {
	return slices.SortedFunc(maps.Keys(set), func(a, b id.UUID) int { return bytes.Compare(a[:], b[:]) })
}

// flatten returns a topic's name as it appears in Kafka's metrics, where '.' and '_' are one character.
func flatten(name string) string { return strings.ReplaceAll(name, ".", "_") }

// nodeName is the name of this node's config resource.
func nodeName(cfg *config.Broker) string { return strconv.Itoa(int(cfg.NodeID)) }
