package config

import (
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Layers is everything that can set a key, strongest first. The built-in defaults lie under all of them.
type Layers struct {
	Topic   Values // a topic's overrides
	Node    Values // altered at run time for this node
	Cluster Values // altered at run time for every node
	Static  Values // the file and the command line
	Implied Values // the defaults that depend on the cluster, in place of the built-in ones
	// Internal says that the topic is the broker's own.
	Internal bool
}

// replicated is the replication factor that survives the loss of a node, and the voters that make it the default.
const replicated = 3

// Implied returns the defaults of a cluster that has this many voters configured and brokers registered.
func Implied(voters, brokers int) Values {
	if voters < replicated {
		return Values{"offsets.topic.replication.factor": strconv.Itoa(min(max(brokers, 1), replicated))}
	}
	factor := strconv.Itoa(replicated)
	return Values{"default.replication.factor": factor, "offsets.topic.replication.factor": factor, "min.insync.replicas": "2"}
}

// BrokerNumber returns the effective value of a key of BrokerKeys that holds an integer and has a default.
func (l Layers) BrokerNumber(name string) int { return int(integer(l.settings(name)[0].Value)) }

// Setting is a value and where it came from.
type Setting struct {
	Name   string
	Value  string
	Source kmsg.ConfigSource
}

// settings returns every value that the named broker keys have, strongest first.
func (l Layers) settings(names ...string) []Setting {
	var found []Setting
	add := func(layer Values, source kmsg.ConfigSource) {
		for _, name := range names {
			if value, ok := layer[name]; ok {
				found = append(found, Setting{name, value, source})
			}
		}
	}
	add(l.Node, kmsg.ConfigSourceDynamicBrokerConfig)
	add(l.Cluster, kmsg.ConfigSourceDynamicDefaultBrokerConfig)
	add(l.Static, kmsg.ConfigSourceStaticBrokerConfig)
	for _, name := range names {
		if value, ok := l.Implied[name]; ok {
			found = append(found, Setting{name, value, kmsg.ConfigSourceDefaultConfig})
		} else if value := BrokerKeys.Find(name).fallback; value != nil {
			found = append(found, Setting{name, *value, kmsg.ConfigSourceDefaultConfig})
		}
	}
	return found
}

// TopicValue returns the effective value of a key of TopicKeys, or "" if it has none.
func (l Layers) TopicValue(name string) string {
	if name == remoteKey {
		return l.remoteValue()
	}
	if value, ok := l.Topic[name]; ok {
		return value
	}
	k := TopicKeys.Find(name)
	inherited := l.settings(k.family...)
	if len(inherited) == 0 {
		return k.Default()
	}
	from := inherited[0]
	if !strings.HasSuffix(name, ".ms") {
		return from.Value
	}
	ms := integer(from.Value) * unit(from.Name).Milliseconds()
	if name == "retention.ms" {
		ms = max(ms, -1) // any negative time, in any unit, means for ever
	}
	return strconv.FormatInt(ms, 10)
}

// unit returns what a key that holds a time counts in.
func unit(name string) time.Duration {
	switch {
	case strings.HasSuffix(name, ".hours"):
		return time.Hour
	case strings.HasSuffix(name, ".minutes"):
		return time.Minute
	}
	return time.Millisecond
}
