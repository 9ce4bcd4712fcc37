// Package group is the coordinator of the groups that hash to one partition of __consumer_offsets, under the classic
// protocol or, in the files named consumer, the one in which the coordinator assigns (KIP-848).
//
// A Coordinator is a state machine with no I/O, goroutines or clock. One shard owns it: the shard replays the
// partition through Load, calls Start, and from then on, after every call, appends what TakeWrites returns and arms
// a timer for Deadline. A reply function is called exactly once, during the call or a later one, and must not call
// back into the coordinator. Responses are never changed after they are handed over, so any goroutine may encode
// them. Bytes of a request are copied if they are kept.
//
// Membership changes in memory first and is stored when a generation settles or, under the consumer protocol, before
// any member hears of it. Offsets change only once their records are durable.
//
// The snapshot may be older than the partition's records, so a topic that it lacks is not taken for deleted: offsets
// carry their topic's id, and go only when the snapshot says that this id is gone.
package group

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard/clock"
	"millrace/shard/config"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

// maxString is the longest string that the record formats and the older protocol versions can hold.
const maxString = math.MaxInt16

// Client is the sender of a request.
type Client struct {
	ID   string
	Host string // the bare IP address
}

// Write is one batch to append to the coordinator's partition. The shard calls Done, in the order of the writes,
// with 0 once the batch is durable or with a Produce error code, which may leave the outcome unknown.
type Write struct {
	Records []batch.Record
	Done    func(now time.Time, code int16)
}

// Coordinator holds the groups of one partition.
type Coordinator struct {
	cfg    config.Group
	rand   *rand.Rand
	topics *meta.Snapshot
	groups map[string]*group
	writes []Write
	timers clock.Timers
	sweep  clock.Timer
	now    time.Time // of the call in progress
}

// New returns a coordinator with no groups, ready for Load.
func New(cfg config.Group, r *rand.Rand, topics *meta.Snapshot) *Coordinator {
	return &Coordinator{cfg: cfg, rand: r, topics: topics, groups: map[string]*group{}}
}

// PartitionFor returns the partition of __consumer_offsets that holds a group. Like Kafka it uses Java's string hash.
func PartitionFor(groupID string, partitions int) int32 {
	var hash int32
	for _, unit := range utf16.Encode([]rune(groupID)) {
		hash = 31*hash + int32(unit)
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % int32(partitions)
}

// Start ends the replay. Every loaded member gets a full session in which to find its coordinator again.
func (c *Coordinator) Start(now time.Time) {
	c.now = now
	for _, g := range c.sortedGroups() {
		for _, m := range g.byAge() {
			g.keepAlive(m)
		}
		if g.modern != nil {
			g.modern.resume()
		}
		if len(g.members) > c.cfg.MaxSize {
			g.rebalance()
		}
	}
	c.dropOrphans()
	c.sweep.Fire = c.expire
	c.after(&c.sweep, c.cfg.OffsetsRetentionCheckInterval)
}

// SetTopics takes a new snapshot, and removes the offsets of the topics that it deleted.
func (c *Coordinator) SetTopics(now time.Time, topics *meta.Snapshot) {
	before := c.topics
	c.now, c.topics = now, topics
	for _, g := range c.groups {
		if g.modern != nil {
			g.modern.fresh = false
		}
	}
	if topics.GoneCount() != before.GoneCount() {
		c.dropOrphans()
	}
}

// TakeWrites hands over the writes asked for since the last call.
func (c *Coordinator) TakeWrites() []Write {
	writes := c.writes
	c.writes = nil
	return writes
}

// Deadline returns when Tick is next needed, or the zero time if it is not.
func (c *Coordinator) Deadline() time.Time { return c.timers.Next() }

// Tick runs the timeouts that are due.
func (c *Coordinator) Tick(now time.Time) {
	c.now = now
	c.timers.Run(now)
}

func (c *Coordinator) after(t *clock.Timer, d time.Duration) { c.timers.Set(t, c.now.Add(d)) }

// write queues a batch. done gets the outcome as the code that a group's client should see.
func (c *Coordinator) write(records []batch.Record, done func(code int16)) {
	c.writes = append(c.writes, Write{Records: records, Done: func(now time.Time, code int16) {
		c.now = now
		done(clientCode(code))
	}})
}

// clientCode turns the outcome of an append into an error that group clients know how to act on.
func clientCode(produceCode int16) int16 {
	switch produceCode {
	case kerr.UnknownTopicOrPartition.Code, kerr.NotEnoughReplicas.Code, kerr.NotEnoughReplicasAfterAppend.Code, kerr.RequestTimedOut.Code:
		return kerr.CoordinatorNotAvailable.Code
	case kerr.NotLeaderForPartition.Code, kerr.KafkaStorageError.Code:
		return kerr.NotCoordinator.Code
	case kerr.MessageTooLarge.Code, kerr.RecordListTooLarge.Code:
		return kerr.UnknownServerError.Code
	}
	return produceCode
}

// find returns the group that clients know by this id, or nil.
func (c *Coordinator) find(groupID string) *group {
	if g := c.groups[groupID]; g != nil && g.state != dead {
		return g
	}
	return nil
}

// findOrCreate starts a dead group afresh rather than replace it, because writes in flight refer to its offsets.
func (c *Coordinator) findOrCreate(groupID string) *group {
	g := c.groups[groupID]
	switch {
	case g == nil:
		g = newGroup(c, groupID)
		c.groups[groupID] = g
	case g.state == dead:
		g.reset()
	}
	return g
}

func (c *Coordinator) sortedGroups() []*group {
	groups := make([]*group, 0, len(c.groups))
	for _, groupID := range slices.Sorted(maps.Keys(c.groups)) {
		if g := c.find(groupID); g != nil {
			groups = append(groups, g)
		}
	}
	return groups
}

func validGroupID(groupID string) bool { return groupID != "" && len(groupID) <= maxString }

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }
