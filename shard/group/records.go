package group

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/wal/batch"
)

// The versions of Kafka's records. A key's version also says what kind of record it is.
const (
	offsetKeyVersion = 1
	groupKeyVersion  = 2

	offsetValueVersion      = 4 // the first with the topic's id
	groupValueVersion       = 3
	newestKnownValueVersion = 4
)

// expiryTag is our own tagged field in an offset's value, for a retention chosen by the client. Kafka keeps that in
// version 1, which has no topic id, so such an offset would pass to a new topic of the same name.
const expiryTag = 10_000

// offsetRecordOverhead bounds the size of an offset's key and value without their strings.
const offsetRecordOverhead = 10 + 55

func (g *group) key() []byte {
	return (&kmsg.GroupMetadataKey{Version: groupKeyVersion, Group: g.id}).AppendTo(nil)
}

func (g *group) appendOffsetKey(dst []byte, s *slot) []byte {
	key := kmsg.OffsetCommitKey{Version: offsetKeyVersion, Group: g.id, Topic: s.topic.name, Partition: s.partition}
	return key.AppendTo(dst)
}

func (c *commit) appendTo(dst []byte) []byte {
	value := kmsg.OffsetCommitValue{
		Version: offsetValueVersion, Offset: int64(c.offset), LeaderEpoch: int32(c.leaderEpoch), Metadata: c.metadata,
		CommitTimestamp: c.committedAt, TopicID: c.topicID,
	}
	if c.expiresAt != noTime {
		value.UnknownTags.Set(expiryTag, kbin.AppendInt64(nil, c.expiresAt))
	}
	return value.AppendTo(dst)
}

// store writes the group's record: its current generation with the given assignments.
func (g *group) store(assignments map[*member][]byte, done func(code int16)) {
	value := kmsg.GroupMetadataValue{
		Version: groupValueVersion, ProtocolType: g.protocolType, Generation: g.generation, CurrentStateTimestamp: g.stateSince,
	}
	if g.leader != nil {
		value.Protocol, value.Leader = &g.protocol, &g.leader.id
	}
	for _, m := range g.byAge() {
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.clientID, ClientHost: m.clientHost,
			RebalanceTimeoutMillis: int32(m.rebalanceTimeout.Milliseconds()),
			SessionTimeoutMillis:   int32(m.sessionTimeout.Milliseconds()),
			Subscription:           m.metadata(g.protocol), Assignment: assignments[m],
		})
	}
	g.c.write([]batch.Record{{Key: g.key(), Value: value.AppendTo(nil)}}, done)
}

// Load replays one record of the partition. A nil value is a tombstone. Neither slice is kept.
func (c *Coordinator) Load(key, value []byte) error {
	kind, version := (&kbin.Reader{Src: key}).Int16(), (&kbin.Reader{Src: value}).Int16()
	modern := version == 0 && (kind == epochKey || kind >= profileKey && kind <= progressKey)
	if !modern && (kind < 0 || kind > groupKeyVersion || version < 0 || version > newestKnownValueVersion) {
		return fmt.Errorf("group record with key version %d and value version %d is unknown: run the release that wrote it", kind, version)
	}
	load := c.loadOffset
	if modern {
		load = c.loadConsumers
	} else if kind == groupKeyVersion {
		load = c.loadGroup
	}
	if err := load(key, value); err != nil {
		return fmt.Errorf("group record with key %q is damaged: %w", key, err)
	}
	return nil
}

func (c *Coordinator) loadOffset(rawKey, rawValue []byte) error {
	var key kmsg.OffsetCommitKey
	if err := key.ReadFrom(rawKey); err != nil {
		return err
	}
	if rawValue == nil {
		if g := c.groups[key.Group]; g != nil {
			s := g.findOrCreateSlot(key.Topic, key.Partition)
			s.durable = false
			g.release(s)
		}
		return nil
	}
	var value kmsg.OffsetCommitValue
	if err := value.ReadFrom(rawValue); err != nil {
		return err
	}
	if value.Version != offsetValueVersion {
		return fmt.Errorf("its value has version %d, which names no topic id", value.Version)
	}
	value.ExpireTimestamp = noTime
	value.UnknownTags.Each(func(tag uint32, raw []byte) {
		if tag == expiryTag {
			value.ExpireTimestamp = (&kbin.Reader{Src: raw}).Int64()
		}
	})
	s := c.findOrCreate(key.Group).findOrCreateSlot(key.Topic, key.Partition)
	s.durable, s.newestID, s.commit = true, value.TopicID, commit{
		offset: id.Offset(value.Offset), leaderEpoch: id.Term(value.LeaderEpoch), metadata: value.Metadata,
		topicID: value.TopicID, committedAt: value.CommitTimestamp, expiresAt: value.ExpireTimestamp,
	}
	return nil
}

func (c *Coordinator) loadGroup(rawKey, rawValue []byte) error {
	var key kmsg.GroupMetadataKey
	if err := key.ReadFrom(rawKey); err != nil {
		return err
	}
	g := c.findOrCreate(key.Group)
	if rawValue == nil && g.modern != nil {
		return nil // of the classic group that it took over
	}
	g.reset()
	if rawValue == nil {
		if len(g.offsets) == 0 {
			delete(c.groups, g.id)
		}
		return nil
	}
	var value kmsg.GroupMetadataValue
	if err := value.ReadFrom(rawValue); err != nil {
		return err
	}
	return g.restore(&value)
}

func (g *group) restore(value *kmsg.GroupMetadataValue) error {
	g.protocolType, g.protocol = value.ProtocolType, orEmpty(value.Protocol)
	g.generation, g.stateSince = value.Generation, value.CurrentStateTimestamp
	for _, stored := range value.Members {
		if g.members[stored.MemberID] != nil {
			return fmt.Errorf("member %q appears twice", stored.MemberID)
		}
		if stored.RebalanceTimeoutMillis == noTime {
			stored.RebalanceTimeoutMillis = stored.SessionTimeoutMillis
		}
		g.state = stable
		g.add(&member{
			id: stored.MemberID, instanceID: stored.InstanceID, clientID: stored.ClientID, clientHost: stored.ClientHost,
			assignment: bytes.Clone(stored.Assignment),
		}, terms{
			protocols:      []protocol{{g.protocol, bytes.Clone(stored.Subscription)}},
			sessionTimeout: millis(stored.SessionTimeoutMillis), rebalanceTimeout: millis(stored.RebalanceTimeoutMillis),
		})
	}
	g.subscribed = g.subscriptions()
	if g.leader = g.members[orEmpty(value.Leader)]; g.leader == nil && g.state == stable {
		return errors.New("its leader is not a member")
	}
	return nil
}
