package group

import (
	"maps"
	"regexp"
	"slices"

	"millrace/shard/meta"
)

// subscriptionIndex turns the names and regular expressions that a group's members subscribe to into topics.
type subscriptionIndex struct {
	names    map[string]int // how many members name each topic
	patterns map[string]*pattern
	resolved []*meta.Topic // by name
	fresh    bool          // whether resolved follows the present subscriptions and snapshot
}

type pattern struct {
	users   int
	matches []string
	asOf    int64 // the snapshot's NextSerial when matches was made, so that only a new topic costs a search
}

// count adds a member's subscription to the index, or with -1 takes it out.
func (x *subscriptionIndex) count(p profile, delta int) {
	for _, name := range p.topics {
		before := x.names[name]
		if x.names[name] += delta; x.names[name] == 0 {
			delete(x.names, name)
		}
		x.fresh = x.fresh && before != 0 && before+delta != 0
	}
	if p.regex == "" {
		return
	}
	if x.patterns[p.regex] == nil {
		x.patterns[p.regex], x.fresh = &pattern{asOf: -1}, false
	}
	if x.patterns[p.regex].users += delta; x.patterns[p.regex].users == 0 {
		delete(x.patterns, p.regex)
		x.fresh = false
	}
}

// matching returns the topics whose whole name matches. The expression was checked when it arrived.
func matching(regex string, topics *meta.Snapshot) (names []string) {
	re := regexp.MustCompile(regex)
	re.Longest()
	for t := range topics.Topics() {
		if re.FindString(t.Name) == t.Name {
			names = append(names, t.Name)
		}
	}
	return names
}

// refresh brings the group's topics up to date, and reports whether it has other partitions than before.
func (g *consumerGroup) refresh() bool {
	if g.fresh {
		return false
	}
	snapshot, before := g.c.topics, g.resolved
	g.subscribed, g.resolved, g.fresh = map[string]bool{}, nil, true
	for name := range g.names {
		g.subscribed[name] = true
	}
	for regex, p := range g.patterns {
		if p.asOf != snapshot.NextSerial {
			p.matches, p.asOf = matching(regex, snapshot), snapshot.NextSerial
		}
		for _, name := range p.matches {
			g.subscribed[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(g.subscribed)) {
		if t := snapshot.Topic(name); t != nil {
			g.resolved = append(g.resolved, t)
		}
	}
	return !slices.EqualFunc(before, g.resolved, func(a, b *meta.Topic) bool { return a.ID == b.ID && len(a.Partitions) == len(b.Partitions) })
}

// demands lists each topic's subscribers. The index must be fresh.
func (g *consumerGroup) demands(members []*consumer) []demand {
	demands, byName := make([]demand, len(g.resolved)), make(map[string]*demand, len(g.resolved))
	for i, t := range g.resolved {
		demands[i].topic, byName[t.Name] = t, &demands[i]
	}
	for i, m := range members {
		names := m.topics
		if m.regex != "" {
			names = slices.Concat(names, g.patterns[m.regex].matches)
		}
		for _, name := range names {
			if d := byName[name]; d != nil && (d.members == nil || d.members[len(d.members)-1] != i) {
				d.members = append(d.members, i)
			}
		}
	}
	return demands
}
