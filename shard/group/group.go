package group

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/clock"
)

// state is where a group is in its cycle, by the name that clients see.
type state string

const (
	empty      state = "Empty"               // no members; it may hold offsets
	preparing  state = "PreparingRebalance"  // waiting for every member's JoinGroup
	completing state = "CompletingRebalance" // waiting for the leader's assignment
	stable     state = "Stable"
	dead       state = "Dead" // deleted, with its tombstones still in flight
)

// consumerType is the only protocol type whose metadata the coordinator can read.
const consumerType = "consumer"

const (
	noTime       = -1
	noGeneration = -1
)

type group struct {
	c       *Coordinator
	id      string
	offsets map[string]*topicOffsets // by topic name
	modern  *consumerGroup           // set while the group is under the consumer protocol

	state        state
	stateSince   int64  // Unix milliseconds, or noTime
	transitions  uint64 // lets a finished write tell whether the group has moved on
	generation   int32
	protocolType string // empty if the group only stores offsets
	protocol     string
	subscribed   map[string]bool // nil if the subscriptions are unknown
	leader       *member

	members   map[string]*member
	instances map[string]*member      // static members, by instance id
	invited   map[string]*clock.Timer // ids given out with MEMBER_ID_REQUIRED and not yet used
	support   map[string]int          // how many members offer each protocol
	admitted  uint64                  // members ever added
	joining   int                     // members with a JoinGroup waiting

	phase   clock.Timer // the end of the join phase, then of the sync phase
	warmUp  *warmUp     // set during the first join phase after being empty
	storing bool        // the leader's assignment is being written
}

type member struct {
	id         string
	instanceID *string
	clientID   string
	clientHost string
	seniority  uint64 // lower is older
	terms
	assignment []byte

	session  clock.Timer
	newcomer bool // has not been through a join phase
	owesSync bool
	join     func(*kmsg.JoinGroupResponse) // the JoinGroup that waits, if any
	sync     func(*kmsg.SyncGroupResponse) // the SyncGroup that waits, if any
}

// terms are what a member states each time it joins.
type terms struct {
	protocols        []protocol // best first, no name twice
	sessionTimeout   time.Duration
	rebalanceTimeout time.Duration
}

type protocol struct {
	name     string
	metadata []byte
}

func (t terms) sameProtocols(other terms) bool {
	return slices.EqualFunc(t.protocols, other.protocols, func(a, b protocol) bool {
		return a.name == b.name && bytes.Equal(a.metadata, b.metadata)
	})
}

func (t terms) metadata(name string) []byte {
	for _, p := range t.protocols {
		if p.name == name {
			return p.metadata
		}
	}
	return nil
}

func newGroup(c *Coordinator, groupID string) *group {
	g := &group{c: c, id: groupID, offsets: map[string]*topicOffsets{}}
	g.phase.Fire = g.phaseTimedOut
	g.reset()
	return g
}

// reset forgets all but the offsets. No timer of the group may be set.
func (g *group) reset() {
	g.enter(empty)
	g.modern = nil
	g.generation, g.protocolType, g.protocol, g.subscribed, g.leader = 0, "", "", nil, nil
	g.members, g.instances = map[string]*member{}, map[string]*member{}
	g.invited, g.support = map[string]*clock.Timer{}, map[string]int{}
}

func (g *group) enter(s state) {
	g.state, g.stateSince = s, g.c.now.UnixMilli()
	g.transitions++
	g.warmUp, g.storing = nil, false
}

// byAge returns the members, oldest first.
func (g *group) byAge() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return cmp.Compare(a.seniority, b.seniority) })
}

func (g *group) add(m *member, t terms) {
	g.admitted++
	m.seniority = g.admitted
	m.session.Fire = func() { g.sessionTimedOut(m) }
	g.members[m.id] = m
	if m.instanceID != nil {
		g.instances[*m.instanceID] = m
	}
	g.setTerms(m, t)
}

// remove takes a member out and refuses what it waits for. The caller starts or advances the rebalance.
func (g *group) remove(m *member) {
	g.answerJoin(m, joinError("", kerr.UnknownMemberID.Code))
	m.answerSync(syncError(kerr.UnknownMemberID.Code))
	g.c.timers.Stop(&m.session)
	g.setTerms(m, terms{})
	delete(g.members, m.id)
	if m.instanceID != nil {
		delete(g.instances, *m.instanceID)
	}
	if g.leader == m {
		g.leader = nil
	}
}

func (g *group) rename(m *member, memberID string) {
	delete(g.members, m.id)
	m.id = memberID
	g.members[m.id] = m
}

func (g *group) setTerms(m *member, t terms) {
	for _, p := range m.protocols {
		if g.support[p.name]--; g.support[p.name] == 0 {
			delete(g.support, p.name)
		}
	}
	m.terms = t
	for _, p := range m.protocols {
		g.support[p.name]++
	}
}

// identify finds the sender of a request. An instance id that has passed to another member id fences the old one.
func (g *group) identify(memberID string, instanceID *string) (*member, int16) {
	m := g.members[memberID]
	if instanceID != nil {
		if m = g.instances[*instanceID]; m != nil && m.id != memberID {
			return nil, kerr.FencedInstanceID.Code
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID.Code
	}
	return m, 0
}

// identifyIn is identify for a request that must be of the current generation.
func (g *group) identifyIn(generation int32, memberID string, instanceID *string) (*member, int16) {
	m, code := g.identify(memberID, instanceID)
	if code == 0 && generation != g.generation {
		return nil, kerr.IllegalGeneration.Code
	}
	return m, code
}

func (g *group) sharedByAll(p protocol) bool { return g.support[p.name] == len(g.members) }

// vote picks the protocol that most members like best among those that all offer. Older members break a tie.
func (g *group) vote() string {
	votes, winner := map[string]int{}, ""
	for _, m := range g.byAge() {
		name := m.protocols[slices.IndexFunc(m.protocols, g.sharedByAll)].name
		if votes[name]++; votes[name] > votes[winner] {
			winner = name
		}
	}
	return winner
}

func (g *group) rebalanceTimeout() time.Duration {
	var longest time.Duration
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	return longest
}

// subscriptions returns the topics that the members consume, or nil if that cannot be told.
func (g *group) subscriptions() map[string]bool {
	if g.protocolType != consumerType {
		return nil
	}
	topics := map[string]bool{}
	for _, m := range g.members {
		// Every version of a subscription, future ones too, starts with the fields of version 0.
		r := kbin.Reader{Src: m.metadata(g.protocol)}
		version, count := r.Int16(), r.ArrayLen()
		for range count {
			topics[r.String()] = true
		}
		r.NullableBytes()
		if version < 0 || count < 0 || !r.Ok() {
			return nil
		}
	}
	return topics
}

// mayConsume reports whether the group's offsets for a topic could be in use.
func (g *group) mayConsume(topic string) bool {
	if g.subscribed == nil {
		return g.protocolType == consumerType
	}
	return g.subscribed[topic]
}
