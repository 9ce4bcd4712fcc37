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
}

// Setting is a value and where it came from.
type Setting struct {
	Name   string
	Value  string
	Source kmsg.ConfigSource
}

// Entry is a key as DescribeConfigs shows it.
type Entry struct {
	Key      *Key
	Value    *string
	Source   kmsg.ConfigSource
	Synonyms []Setting
}

// settings returns every value that the named broker keys have, strongest first.
func (l Layers) settings(names []string) []Setting {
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
		if value := BrokerKeys.Find(name).fallback; value != nil {
			found = append(found, Setting{name, *value, kmsg.ConfigSourceDefaultConfig})
		}
	}
	return found
}

// TopicValue returns the effective value of a key of TopicKeys, or "" if it has none.
func (l Layers) TopicValue(name string) string {
	if value, ok := l.Topic[name]; ok {
		return value
	}
	k := TopicKeys.Find(name)
	inherited := l.settings(k.family)
	if len(inherited) == 0 {
		return k.Default()
	}
	from := inherited[0]
	if k.Type != kmsg.ConfigTypeLong || !strings.HasSuffix(name, ".ms") {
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

// DescribeTopic returns every topic key, by name.
func (l Layers) DescribeTopic() []Entry {
	entries := make([]Entry, 0, len(TopicKeys.sorted))
	for _, k := range TopicKeys.sorted {
		value, overridden := l.Topic[k.Name]
		if k.use == hidden && !overridden {
			continue
		}
		var synonyms []Setting
		if overridden {
			synonyms = append(synonyms, Setting{k.Name, value, kmsg.ConfigSourceDynamicTopicConfig})
		}
		synonyms = append(synonyms, l.settings(k.family)...)
		e := newEntry(k, new(l.TopicValue(k.Name)), synonyms)
		if k.Name == verifyKey {
			// Mirroring tools copy whatever is not a default to their target, and Kafka refuses names it does not know.
			e.Source = kmsg.ConfigSourceDefaultConfig
		}
		entries = append(entries, e)
	}
	return entries
}

// DescribeBroker returns every broker key, by name.
func (l Layers) DescribeBroker() []Entry {
	entries := make([]Entry, 0, len(BrokerKeys.sorted))
	for _, k := range BrokerKeys.sorted {
		if _, set := l.Static[k.Name]; k.use == hidden && !set {
			continue
		}
		var value *string
		if own := l.settings([]string{k.Name}); len(own) > 0 {
			value = &own[0].Value
		}
		entries = append(entries, newEntry(k, value, l.settings(k.family)))
	}
	return entries
}

func newEntry(k *Key, value *string, synonyms []Setting) Entry {
	e := Entry{Key: k, Value: value, Source: kmsg.ConfigSourceDefaultConfig, Synonyms: synonyms}
	for _, s := range synonyms {
		if s.Name == k.Name || len(k.family) > 0 && s.Name == k.family[0] {
			e.Source = s.Source
			break
		}
	}
	return e
}

// DescribeCluster returns the keys that were altered for every node, by name.
func (l Layers) DescribeCluster() []Entry {
	var entries []Entry
	for _, k := range BrokerKeys.sorted {
		if value, set := l.Cluster[k.Name]; set {
			entries = append(entries, newEntry(k, &value, Layers{Cluster: l.Cluster, Static: l.Static}.settings(k.family)))
		}
	}
	return entries
}
