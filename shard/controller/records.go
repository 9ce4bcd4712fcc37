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
	grantPrefix    = "grants/"
	nodePrefix     = "node/"
	brokerPrefix   = "broker/"
	clusterKey     = "cluster"
	serialsKey     = "topic-serials"
	producerIDsKey = "producer-ids"
)

// stored is the value of a record. docs/formats.md says which fields each key uses.
type stored struct {
	Version   int           `json:"v"`
	Name      string        `json:"name,omitempty"`
	Configs   config.Values `json:"configs,omitempty"`
	Members   []id.Member   `json:"members,omitempty"`
	Factor    int           `json:"factor,omitempty"`
	Placement []byte        `json:"placement,omitempty"`
	Grants    []storedGrant `json:"grants,omitempty"`
	Deleted   bool          `json:"deleted,omitempty"`
	Dropped   []id.Node     `json:"dropped,omitempty"`
	Node      *meta.Node    `json:"node,omitempty"`
	Voters    int           `json:"voters,omitempty"`
	Next      int64         `json:"next,omitempty"`
}

// member returns m's place in Members, and adds it if need be.
func (s *stored) member(m id.Member) int {
	if i := slices.Index(s.Members, m); i >= 0 {
		return i
	}
	s.Members = append(s.Members, m)
	return len(s.Members) - 1
}

func record(key string, value stored) batch.Record {
	value.Version = formatVersion
	return batch.Record{Key: []byte(key), Value: appendJSON(nil, value)}
}

func appendJSON[T any](dst []byte, value T) []byte {
	raw, err := json.Marshal(value)
	if err != nil {
		panic(fmt.Sprintf("controller: encoding a %T: %v", value, err))
	}
	return append(dst, raw...)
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
	_, name, _ := strings.Cut(key, "/")
	switch strings.TrimSuffix(key, name) {
	case topicPrefix:
		var topicID id.UUID
		if err := topicID.UnmarshalText([]byte(name)); err != nil {
			return err
		}
		if value != nil && !s.Deleted {
			return c.putTopic(topicID, s)
		}
		c.dropTopic(topicID, s)
	case grantPrefix:
		return c.putGrants(name, s)
	case nodePrefix:
		return c.putNode(name, s.Node)
	case brokerPrefix:
		return c.putDefaults(name, s.Configs)
	case clusterKey:
		c.voters, c.stale.defaults = s.Voters, true
	case serialsKey:
		c.nextSerial = max(c.nextSerial, s.Next)
	case producerIDsKey:
		c.nextProducer = max(c.nextProducer, id.Producer(s.Next))
	default:
		return errors.New("this build does not know the key: run the build that wrote it")
	}
	return nil
}

func (c *Controller) putNode(name string, n *meta.Node) error {
	if n == nil || name != nodeName(n.Node) {
		return errors.New("its value is not that of the node which its key names")
	}
	if n.Shards != c.nodes[n.Node].Shards {
		c.loads = nil
	}
	c.nodes[n.Node], c.stale.nodes, c.stale.defaults = *n, true, true
	return nil
}

func (c *Controller) putDefaults(name string, values config.Values) error {
	if err := checkStored(config.BrokerKeys, values); err != nil {
		return err
	}
	switch node, ok := parseNode(name); {
	case name == "":
		c.everyNode = values
	case ok:
		c.byNode[node] = values
	default:
		return errors.New("its key names no node")
	}
	c.stale.defaults = true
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
