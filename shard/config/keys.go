// Package config owns the settings: Kafka's broker and topic keys and our own, their types, defaults and
// limits, the reading of a properties file, and the layering that gives a topic its effective settings.
//
// The keys are two tables, broker_keys.txt and topic_keys.txt. What the package returns is never changed by it
// again, so any shard may read it.
package config

import (
	_ "embed" // for the key tables
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// use says what setting a key does here.
type use string

const (
	used     use = "used"
	ignored  use = "ignored"  // accepted and described, with no effect
	hidden   use = "hidden"   // internal to Kafka: described only when set
	security use = "security" // any value but the default stops the start
	absent   use = "absent"   // likewise, for a feature that this build lacks
)

// Key is one row of a key table.
type Key struct {
	Name string
	Type kmsg.ConfigType
	// fallback is the default, nil where the table says "null".
	fallback *string
	// allowed lists the alternatives for a value, or for each item of a list: a literal, or a range "min..max"
	// whose max may be left out. Empty allows any value of the type.
	allowed []string
	use     use
	// family is the broker keys that give a topic key its default, strongest first. The first of them has
	// the same family, and can be altered while the broker runs; no other broker key has one.
	family []string
}

// Table is the keys of one kind of resource.
type Table struct {
	sorted []*Key
	byName map[string]*Key
}

var (
	//go:embed broker_keys.txt
	brokerRows string
	//go:embed topic_keys.txt
	topicRows string

	// TopicKeys is every key that a topic accepts.
	TopicKeys = parseTable(topicRows)
	// BrokerKeys is every key that a broker accepts.
	BrokerKeys = brokerTable()
)

func brokerTable() Table {
	broker := parseTable(brokerRows)
	for _, k := range TopicKeys.sorted {
		if len(k.family) > 0 {
			broker.byName[k.family[0]].family = k.family
		}
	}
	return broker
}

func parseTable(rows string) Table {
	t := Table{byName: map[string]*Key{}}
	for row := range strings.Lines(rows) {
		if row[0] == '#' {
			continue
		}
		cells := strings.Split(strings.TrimSpace(row), "|")
		kind, err := kmsg.ParseConfigType(cells[1])
		if err != nil {
			panic(fmt.Sprintf("config: row %q: %v", row, err))
		}
		k := &Key{Name: cells[0], Type: kind, allowed: strings.Fields(cells[3]), use: use(cells[4])}
		if cells[2] != "null" {
			k.fallback = &cells[2]
		}
		if len(cells) > 5 {
			k.family = strings.Fields(cells[5])
		}
		t.sorted, t.byName[k.Name] = append(t.sorted, k), k
	}
	return t
}

// Find returns the key of that name, or nil.
func (t Table) Find(name string) *Key { return t.byName[name] }

// Dynamic reports whether a broker key can be altered while the broker runs. The topic defaults can.
func (k *Key) Dynamic() bool { return len(k.family) > 0 }

// Default returns the key's built-in value, or "" if it has none.
func (k *Key) Default() string {
	if k.fallback == nil {
		return ""
	}
	return *k.fallback
}

// nearest returns the key that the fewest single-character edits make of name.
func (t Table) nearest(name string) string {
	const longestKey = 100
	name = strings.ToLower(name[:min(len(name), longestKey)])
	best, least := "", 2*longestKey
	for _, k := range t.sorted {
		if d := editDistance(name, k.Name); d < least {
			best, least = k.Name, d
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
