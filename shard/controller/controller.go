// Package controller owns the cluster's metadata: the nodes, the topics with their placements and settings, the altered
// broker defaults and the producer ids handed out. It is a state machine that does no I/O, and one goroutine at a time
// may call it.
//
// Every node has one, and gives the committed records of the controller's log to Apply, which keeps none of the bytes.
// Who is live and who leads is not stored: each node learns that from its peers.
//
// The log's leader also decides. Decide changes nothing. It returns the answer and the records that would make it
// true. The caller commits those as one batch, gives each to Apply, answers, and only then asks for the next decision.
//
// # Format
//
// The state is the last record of each key in a compacted log, so Apply takes keys in any order. A key is text. A value
// is a JSON object whose "v" is the format's version, or null for a tombstone. docs/formats.md lists them.
package controller

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

const (
	// MaxPartitions is the most partitions that a node holds replicas of, and the most that one topic has.
	MaxPartitions = 100_000
	// maxRequestPartitions is Kafka's limit on the partitions that one request may add.
	maxRequestPartitions = 10_000
	// producerIDBlock is as many ids as Kafka reserves at a time.
	producerIDBlock = 1000

	// A forced recovery may lose what was handed out, so each era counts from a start of its own.
	producerEraShift = 40
	serialEraShift   = 29
)

// Controller is the metadata as of the last record applied.
type Controller struct {
	cfg  *config.Broker
	rand *rand.Rand
	state

	cluster id.UUID
	current bool
	era     int64 // of the term in which this node decides
	live    map[id.Node]bool
	control meta.Partition // who leads the controller's log
	// early is what was announced or granted for partitions whose placement has yet to be applied.
	early map[id.UUID]map[int32]*meta.Partition

	published *meta.Snapshot
	stale     staleness
}

// state is all that Apply builds.
type state struct {
	nodes      map[id.Node]meta.Node
	voters     int // 0 until it is stored
	byID       map[id.UUID]*topic
	byName     map[string]*topic
	lookalikes map[string][]string // names by their flattened form
	// deleted holds, for each deletion that some node has yet to confirm, the nodes that have.
	deleted      map[id.UUID][]id.Node
	everyNode    config.Values // altered broker settings
	byNode       map[id.Node]config.Values
	nextSerial   int64
	nextProducer id.Producer
	// loads is worked out when a decision first needs it, and from then on kept up to date.
	loads loads
}

func newState() state {
	return state{
		nodes:      map[id.Node]meta.Node{},
		byID:       map[id.UUID]*topic{},
		byName:     map[string]*topic{},
		lookalikes: map[string][]string{},
		deleted:    map[id.UUID][]id.Node{},
		byNode:     map[id.Node]config.Values{},
	}
}

type topic struct {
	id         id.UUID
	name       string
	overrides  config.Values // replaced, never edited, so snapshots share it
	partitions []meta.Partition
	shared     bool // a snapshot holds partitions, so they must be copied before an edit
}

func (t *topic) factor() int { return len(t.partitions[0].Replicas) }

// New returns a controller that knows nothing. r draws topic ids, so it must be seeded afresh at every start.
func New(cfg *config.Broker, r *rand.Rand) *Controller {
	return &Controller{
		cfg:       cfg,
		rand:      r,
		state:     newState(),
		live:      map[id.Node]bool{cfg.NodeID: true},
		control:   *leaderless(),
		early:     map[id.UUID]map[int32]*meta.Partition{},
		published: &meta.Snapshot{},
		stale:     allStale(),
	}
}

// SetCluster gives the snapshots their cluster id.
func (c *Controller) SetCluster(cluster id.UUID) { c.cluster = cluster }

// SetCurrent says that this node has caught up with the controller's log.
func (c *Controller) SetCurrent() { c.current = true }

// Lead says that this node now decides, in that term of the controller's log.
func (c *Controller) Lead(term id.Term) { c.era = int64(term.Era()) }

// Reset forgets all that Apply was given, and keeps announcements and liveness. The caller replays the log, and takes no
// Snapshot until that ends.
func (c *Controller) Reset() {
	for _, waiting := range c.early {
		for _, p := range waiting {
			p.Grant = meta.Grant{}
		}
	}
	topics := c.byID
	c.state, c.stale = newState(), allStale()
	for _, t := range topics {
		for number, p := range t.partitions {
			if p.Epoch != id.NoTerm {
				*c.edit(id.Partition{Topic: t.id, Number: int32(number)}) = meta.Partition{Leader: p.Leader, Epoch: p.Epoch, ISR: p.ISR}
			}
		}
	}
	for t := range c.published.Topics() {
		c.stale.topics[t.ID] = rebuilt
	}
}

// layers returns what sets the keys of a topic with these overrides, on this node.
func (c *Controller) layers(overrides config.Values) config.Layers {
	voters := c.voters
	if voters == 0 {
		voters = len(c.cfg.Voters)
	}
	return config.Layers{Topic: overrides, Node: c.byNode[c.cfg.NodeID], Cluster: c.everyNode, Static: c.cfg.Static,
		Implied: config.Implied(voters, c.brokerCount())}
}

// reserveProducerIDs decides on a block of ids that were never handed out. They may be used once the records commit.
func (c *Controller) reserveProducerIDs() (first id.Producer, records []batch.Record) {
	first = max(c.nextProducer, id.Producer(c.era<<producerEraShift))
	return first, []batch.Record{record(producerIDsKey, stored{Next: int64(first) + producerIDBlock})}
}

func sortedIDs[V any](set map[id.UUID]V) []id.UUID {
	return slices.SortedFunc(maps.Keys(set), func(a, b id.UUID) int { return bytes.Compare(a[:], b[:]) })
}

// flatten returns a topic's name as it appears in Kafka's metrics, where '.' and '_' are one character.
func flatten(name string) string { return strings.ReplaceAll(name, ".", "_") }
