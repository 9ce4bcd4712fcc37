package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"millrace/shard/id"
)

// Broker is the settings that a node starts with.
type Broker struct {
	NodeID    id.Node
	Rack      string
	Listeners []Listener // for clients; none on a node that is only a controller
	LogDirs   []string   // empty when InMemory
	InMemory  bool
	// Shards and MemoryBytes are 0 when they are to be derived from the machine.
	Shards      int
	MemoryBytes int64

	// Voters is the controllers, by id. A lone node is its own only voter. It is empty if there are only Seeds.
	Voters []Voter
	// Seeds is the addresses through which a node that is no voter finds its cluster.
	Seeds []string
	// Peer is the port for other nodes. It is nil on a lone node that was given none.
	Peer          *Listener
	ReplicaLagMax time.Duration
	// ScrubInterval is the time for one pass over all logs. It is negative when the scrub is off.
	ScrubInterval                           time.Duration
	AutoLeaderRebalance, ControlledShutdown bool

	SocketRequestMaxBytes                 int
	SocketSendBuffer, SocketReceiveBuffer int           // -1 leaves it to the kernel
	ConnectionsMaxIdle                    time.Duration // a century when there is no limit
	FetchMaxBytes, FetchSessionSlots      int

	AutoCreateTopics, DeleteTopicEnable bool
	NumPartitions                       int32
	OffsetsTopicPartitions              int32
	OffsetsTopicSegmentBytes            int64

	RetentionCheckInterval, CleanerBackoff time.Duration
	ProducerIDExpiration                   time.Duration
	CleanerEnable                          bool
	Group                                  Group
	Tier                                   Tier

	// Static is every key that was set: the lowest of a topic's Layers.
	Static Values
	// Ignored is the Kafka keys that were set and have no meaning here, sorted.
	Ignored []string
}

// Group is the group coordinator's settings.
type Group struct {
	InitialRebalanceDelay                           time.Duration
	MinSessionTimeout, MaxSessionTimeout            time.Duration
	OffsetsRetention, OffsetsRetentionCheckInterval time.Duration
	MaxSize, OffsetMetadataMaxBytes                 int
	Consumer                                        ConsumerGroup
}

// ConsumerGroup is the settings of groups with group.protocol=consumer.
type ConsumerGroup struct {
	SessionTimeout, HeartbeatInterval, AssignmentInterval time.Duration
	MaxSize                                               int
	Assignors                                             []string // the first is the default
}

// text returns the value of a broker key, or its default.
func (v Values) text(name string) string {
	if value, ok := v[name]; ok {
		return value
	}
	return BrokerKeys.Find(name).Default()
}

func (v Values) number(name string) int { return int(integer(v.text(name))) }
func (v Values) flag(name string) bool  { return v.text(name) == "true" }

// duration stops at a century, so that Long.MAX_VALUE, Kafka's usual "never", can still be added to a time.
func (v Values) duration(name string) time.Duration {
	return min(time.Duration(v.number(name)), never/unit(name)) * unit(name)
}

const never = 100 * 365 * 24 * time.Hour

func newBroker(v Values) (*Broker, error) {
	b := &Broker{
		Rack:                     v.text("broker.rack"),
		Shards:                   v.number("shards"),
		MemoryBytes:              int64(v.number("memory.bytes")),
		ReplicaLagMax:            v.duration("replica.lag.time.max.ms"),
		ScrubInterval:            v.duration("log.scrub.interval.ms"),
		AutoLeaderRebalance:      v.flag("auto.leader.rebalance.enable"),
		ControlledShutdown:       v.flag("controlled.shutdown.enable"),
		SocketRequestMaxBytes:    v.number("socket.request.max.bytes"),
		SocketSendBuffer:         v.number("socket.send.buffer.bytes"),
		SocketReceiveBuffer:      v.number("socket.receive.buffer.bytes"),
		ConnectionsMaxIdle:       v.duration("connections.max.idle.ms"),
		FetchMaxBytes:            v.number("fetch.max.bytes"),
		FetchSessionSlots:        v.number("max.incremental.fetch.session.cache.slots"),
		AutoCreateTopics:         v.flag("auto.create.topics.enable"),
		DeleteTopicEnable:        v.flag("delete.topic.enable"),
		NumPartitions:            int32(v.number("num.partitions")),
		OffsetsTopicPartitions:   int32(v.number("offsets.topic.num.partitions")),
		OffsetsTopicSegmentBytes: int64(v.number("offsets.topic.segment.bytes")),
		RetentionCheckInterval:   v.duration("log.retention.check.interval.ms"),
		CleanerBackoff:           v.duration("log.cleaner.backoff.ms"),
		ProducerIDExpiration:     v.duration("producer.id.expiration.ms"),
		CleanerEnable:            v.flag("log.cleaner.enable"),
		Group: Group{
			InitialRebalanceDelay:         v.duration("group.initial.rebalance.delay.ms"),
			MinSessionTimeout:             v.duration("group.min.session.timeout.ms"),
			MaxSessionTimeout:             v.duration("group.max.session.timeout.ms"),
			OffsetsRetention:              v.duration("offsets.retention.minutes"),
			OffsetsRetentionCheckInterval: v.duration("offsets.retention.check.interval.ms"),
			MaxSize:                       v.number("group.max.size"),
			OffsetMetadataMaxBytes:        v.number("offset.metadata.max.bytes"),
			Consumer: ConsumerGroup{
				SessionTimeout:     v.duration("group.consumer.session.timeout.ms"),
				HeartbeatInterval:  v.duration("group.consumer.heartbeat.interval.ms"),
				AssignmentInterval: v.duration("group.consumer.assignment.interval.ms"),
				MaxSize:            v.number("group.consumer.max.size"),
				Assignors:          SplitList(v.text("group.consumer.assignors")),
			},
		},
		Static: v,
	}
	if v.number("connections.max.idle.ms") < 0 {
		b.ConnectionsMaxIdle = never
	}
	if err := errors.Join(b.readNode(), b.readLogDirs(), b.readTier(), b.checkLimits()); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Broker) checkLimits() error {
	if g := b.Group; g.MinSessionTimeout > g.MaxSessionTimeout {
		return fmt.Errorf("group.min.session.timeout.ms (%v) is above group.max.session.timeout.ms (%v): no consumer could join",
			g.MinSessionTimeout, g.MaxSessionTimeout)
	}
	if g := b.Group.Consumer; g.HeartbeatInterval >= g.SessionTimeout {
		return fmt.Errorf("group.consumer.heartbeat.interval.ms (%v) must be below group.consumer.session.timeout.ms (%v): no consumer could stay",
			g.HeartbeatInterval, g.SessionTimeout)
	}
	if len(b.Group.Consumer.Assignors) == 0 {
		return errors.New("group.consumer.assignors is empty: name uniform, range or both")
	}
	return Layers{Static: b.Static}.Check()
}

func (b *Broker) readLogDirs() error {
	key := "log.dirs"
	if _, set := b.Static[key]; !set {
		key = "log.dir"
	}
	dirs := SplitList(b.Static.text(key))
	if len(dirs) == 0 {
		return fmt.Errorf("%s is empty: name a directory, or say memory to keep nothing on disk", key)
	}
	if b.InMemory = slices.Contains(dirs, "memory"); b.InMemory {
		if len(dirs) > 1 {
			return fmt.Errorf("%s mixes memory with directories: use it alone, or write ./memory for a directory of that name", key)
		}
		return nil
	}
	for _, dir := range dirs {
		if dir = filepath.Clean(dir); !slices.Contains(b.LogDirs, dir) {
			b.LogDirs = append(b.LogDirs, dir)
		}
	}
	return nil
}
