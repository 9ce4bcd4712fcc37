package controller

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

const (
	formatVersion  = 1
	topicPrefix    = "topic/"
	brokerPrefix   = "broker/"
	producerIDsKey = "producer-ids"
)

// stored is the value of a record. The package comment says which fields each key uses.
type stored struct {
	Version    int           `json:"v"`
	Name       string        `json:"name,omitempty"`
	Partitions int           `json:"partitions,omitempty"`
	Configs    config.Values `json:"configs,omitempty"`
	Deleted    bool          `json:"deleted,omitempty"`
	Next       id.Producer   `json:"next,omitempty"`
}

func topicKey(topicID id.UUID) string { return topicPrefix + topicID.String() }

func record(key string, value stored) batch.Record {
	value.Version = formatVersion
	raw, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("controller: encoding %s: %v", key, err))
	}
	return batch.Record{Key: []byte(key), Value: raw}
}

func topicRecord(topicID id.UUID, name string, partitions int, overrides config.Values) batch.Record {
	return record(topicKey(topicID), stored{Name: name, Partitions: partitions, Configs: overrides})
}

// Apply takes in one committed record; a nil value is a tombstone. After an error the state is as it was.
func (c *Controller) Apply(key, value []byte) error {
	if err := c.apply(string(key), value); err != nil {
		return fmt.Errorf("metadata record %.100q: %w", key, err)
	}
	return nil
}

func (c *Controller) apply(key string, value []byte) error {
	var s stored
	if value != nil {
		if err := json.Unmarshal(value, &s); err != nil {
			return fmt.Errorf("its value is damaged: %w", err)
		}
		if s.Version != formatVersion {
			return fmt.Errorf("it is in format %d and this build reads format %d: run the build that wrote it", s.Version, formatVersion)
		}
	}
	if text, ok := strings.CutPrefix(key, topicPrefix); ok {
		var topicID id.UUID
		if err := topicID.UnmarshalText([]byte(text)); err != nil {
			return err
		}
		if value == nil || s.Deleted {
			c.dropTopic(topicID, s.Deleted)
			return nil
		}
		return c.putTopic(topicID, s)
	}
	if node, ok := strings.CutPrefix(key, brokerPrefix); ok {
		return c.putDefaults(node, s.Configs)
	}
	if key != producerIDsKey {
		return errors.New("this build does not know the key: run the build that wrote it")
	}
	c.nextID = max(c.nextID, s.Next)
	return nil
}

func (c *Controller) putTopic(topicID id.UUID, s stored) error {
	if err := errors.Join(meta.ValidTopicName(s.Name), checkStored(config.TopicKeys, s.Configs)); err != nil {
		return err
	}
	t := c.byID[topicID]
	if t != c.byName[s.Name] {
		return fmt.Errorf("the name %s and the id belong to different topics", s.Name)
	}
	if s.Partitions < 1 || s.Partitions > MaxPartitions || t != nil && s.Partitions < len(t.partitions) {
		return fmt.Errorf("topic %s cannot have %d partitions", s.Name, s.Partitions)
	}
	if t == nil {
		t = &topic{id: topicID, name: s.Name}
		c.byID[topicID], c.byName[t.name] = t, t
		c.lookalikes[flatten(t.name)] = append(c.lookalikes[flatten(t.name)], t.name)
	}
	added := s.Partitions - len(t.partitions)
	leaderless := meta.Partition{Leader: id.NoNode, Epoch: id.NoTerm, Replicas: c.replicas}
	t.partitions = append(t.partitions, slices.Repeat([]meta.Partition{leaderless}, added)...)
	t.overrides = s.Configs
	c.partitions += added
	c.stale[topicID] = true
	return nil
}

// dropTopic removes a topic, and lists it as deleted if the shards have yet to drop it.
func (c *Controller) dropTopic(topicID id.UUID, pending bool) {
	if c.staleDeleted = true; pending {
		c.deleted[topicID] = true
	} else {
		delete(c.deleted, topicID)
	}
	t := c.byID[topicID]
	if t == nil {
		return
	}
	delete(c.byID, topicID)
	delete(c.byName, t.name)
	flat := flatten(t.name)
	c.lookalikes[flat] = slices.DeleteFunc(c.lookalikes[flat], func(name string) bool { return name == t.name })
	if len(c.lookalikes[flat]) == 0 {
		delete(c.lookalikes, flat)
	}
	c.partitions -= len(t.partitions)
	c.stale[topicID] = true
}

func (c *Controller) putDefaults(node string, values config.Values) error {
	if err := checkStored(config.BrokerKeys, values); err != nil {
		return err
	}
	switch node {
	case "":
		c.defaults.Cluster = values
	case nodeName(c.cfg):
		c.defaults.Node = values
	}
	c.staleDefaults = true
	return nil
}

// checkStored makes sure of values that came from the disk, since config.Layers takes them on trust.
func checkStored(keys config.Table, values config.Values) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		k := keys.Find(name)
		if k == nil {
			return fmt.Errorf("this build does not know the setting %.100q: run the build that wrote it", name)
		}
		parsed, err := k.Parse(values[name])
		if err != nil {
			return err
		}
		values[name] = parsed
	}
	return nil
}
