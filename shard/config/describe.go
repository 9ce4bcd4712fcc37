package config

import "github.com/twmb/franz-go/pkg/kmsg"

// Entry is a key as the admin APIs show it.
type Entry struct {
	Key      *Key
	Value    *string
	Synonyms []Setting
	// Source is where DescribeConfigs says that the value came from, and Origin where CreateTopics says so. As in
	// Kafka, only the second sees a default given in other units, such as log.retention.hours.
	Source, Origin kmsg.ConfigSource
}

func strongest(settings []Setting) kmsg.ConfigSource {
	if len(settings) == 0 {
		return kmsg.ConfigSourceDefaultConfig
	}
	return settings[0].Source
}

// synonyms returns the values of a broker key and, as Kafka does only if it has one, those in its other units.
func (l Layers) synonyms(k *Key) []Setting {
	own := l.settings(k.Name)
	if len(own) == 0 || len(k.family) < 2 {
		return own
	}
	return l.settings(k.family...)
}

// DescribeTopic returns every topic key, by name.
func (l Layers) DescribeTopic() []Entry {
	entries := make([]Entry, 0, len(TopicKeys.sorted))
	for _, k := range TopicKeys.sorted {
		e := Entry{Key: k, Value: new(l.TopicValue(k.Name)), Origin: strongest(l.settings(k.family...))}
		if value, overridden := l.Topic[k.Name]; overridden {
			e.Origin = kmsg.ConfigSourceDynamicTopicConfig
			e.Synonyms = []Setting{{k.Name, value, e.Origin}}
		} else if k.use == hidden {
			continue
		}
		if len(k.family) > 0 {
			e.Synonyms = append(e.Synonyms, l.synonyms(BrokerKeys.Find(k.family[0]))...)
		}
		e.Source = strongest(e.Synonyms)
		if k.Name == verifyKey {
			// Mirroring tools copy whatever is not a default to their target, and Kafka refuses names it does not know.
			e.Source, e.Origin = kmsg.ConfigSourceDefaultConfig, kmsg.ConfigSourceDefaultConfig
		}
		entries = append(entries, e)
	}
	return entries
}

// DescribeBroker returns every broker key, by name.
func (l Layers) DescribeBroker() []Entry {
	entries := make([]Entry, 0, len(BrokerKeys.sorted))
	for _, k := range BrokerKeys.sorted {
		if _, set := l.Static[k.Name]; set || k.use != hidden {
			entries = append(entries, brokerEntry(k, l.synonyms(k)))
		}
	}
	return entries
}

// DescribeCluster returns the keys that were altered for every node, by name.
func (l Layers) DescribeCluster() []Entry {
	var entries []Entry
	for _, k := range BrokerKeys.sorted {
		if value, set := l.Cluster[k.Name]; set {
			entries = append(entries, brokerEntry(k, []Setting{{k.Name, value, kmsg.ConfigSourceDynamicDefaultBrokerConfig}}))
		}
	}
	return entries
}

func brokerEntry(k *Key, settings []Setting) Entry {
	e := Entry{Key: k, Synonyms: settings, Source: strongest(settings)}
	if k.Type == kmsg.ConfigTypePassword {
		e.Synonyms = nil // each would repeat the secret
	} else if len(settings) > 0 {
		e.Value = &settings[0].Value
	}
	return e
}
