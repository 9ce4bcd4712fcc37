package group

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"millrace/shard/clock"
	"millrace/shard/id"
)

// The member epochs that a heartbeat uses as commands.
const (
	joinEpoch  = 0
	leaveEpoch = -1
	awayEpoch  = -2 // a static member leaves, and its partitions wait for its return
)

// progress is how far a consumer is on the way to its target, by the numbers in Kafka's records.
type progress int8

const (
	settled    progress = iota
	unrevoked           // it has partitions to give up
	unreleased          // it waits for partitions that others have to give up
)

// consumerGroup is the membership of a group under the consumer protocol. A change of members or topics raises epoch,
// an assignor then gives each member a target, and each member moves to its target through its own heartbeats.
// The embedded group keeps the offsets. It has no members, and is stable while there are consumers and empty otherwise.
type consumerGroup struct {
	*group
	epoch, targetEpoch int32
	assignAfter        time.Time

	consumers map[string]*consumer
	static    map[string]*consumer // by instance id
	holders   map[id.Partition]int // how many have it assigned or are revoking it

	subscriptionIndex
	saver
}

type consumer struct {
	id string
	profile
	epoch, formerEpoch int32
	progress           progress
	target             []id.Partition // sorted
	assigned, revoking holding
	told               bool // whether assigned has been sent since it changed

	session, revocation clock.Timer
}

// holding is partitions, each with the member epoch at which the member got it.
type holding map[id.Partition]int32

// profile is what a consumer says of itself.
type profile struct {
	instanceID, rackID, assignor *string
	clientID, clientHost         string
	topics                       []string // sorted
	regex                        string   // empty for none
	rebalanceTimeoutMillis       int32
}

func comparePartitions(a, b id.Partition) int {
	return cmp.Or(bytes.Compare(a.Topic[:], b.Topic[:]), cmp.Compare(a.Number, b.Number))
}

func (h holding) sorted() []id.Partition { return slices.SortedFunc(maps.Keys(h), comparePartitions) }

// eachTopic calls visit with the numbers that sorted partitions have in each topic.
func eachTopic(sorted []id.Partition, visit func(topic id.UUID, numbers []int32)) {
	var numbers []int32
	for i, p := range sorted {
		if numbers = append(numbers, p.Number); i+1 == len(sorted) || sorted[i+1].Topic != p.Topic {
			visit(p.Topic, numbers)
			numbers = nil
		}
	}
}

// adopt puts a group with no members under the consumer protocol.
func (g *group) adopt() *consumerGroup {
	for memberID := range g.invited {
		g.uninvite(memberID)
	}
	g.reset()
	g.protocolType, g.subscribed, g.stateSince = consumerType, map[string]bool{}, noTime
	g.modern = &consumerGroup{
		group: g, epoch: 1, targetEpoch: 1,
		consumers: map[string]*consumer{}, static: map[string]*consumer{}, holders: map[id.Partition]int{},
		subscriptionIndex: subscriptionIndex{names: map[string]int{}, patterns: map[string]*pattern{}},
		saver:             saver{unsaved: map[string][]byte{}},
	}
	return g.modern
}

// findConsumers returns the group of this id if it is under the consumer protocol, or nil.
func (c *Coordinator) findConsumers(groupID string) *consumerGroup {
	if g := c.find(groupID); g != nil {
		return g.modern
	}
	return nil
}

// ordered puts static members first and by instance id, so that a restart leaves their ranges as they are.
func (g *consumerGroup) ordered() []*consumer {
	return slices.SortedFunc(maps.Values(g.consumers), func(a, b *consumer) int {
		return cmp.Or(cmp.Compare(orEmpty(b.instanceID), "")-cmp.Compare(orEmpty(a.instanceID), ""),
			cmp.Compare(orEmpty(a.instanceID), orEmpty(b.instanceID)), cmp.Compare(a.id, b.id))
	})
}

func (g *consumerGroup) findOrEnrol(memberID string) *consumer {
	m := g.consumers[memberID]
	if m == nil {
		m = &consumer{id: memberID, assigned: holding{}, revoking: holding{}}
		m.session.Fire = func() {
			g.expel(m)
			g.save(func(int16) {}) // what fails to be stored goes with the next write
		}
		m.revocation.Fire = m.session.Fire
		g.consumers[memberID], g.state = m, stable
	}
	return m
}

func (g *consumerGroup) setProfile(m *consumer, p profile) {
	if m.instanceID != nil && g.static[*m.instanceID] == m {
		delete(g.static, *m.instanceID)
	}
	if p.instanceID != nil {
		g.static[*p.instanceID] = m
	}
	g.count(p, 1)
	g.count(m.profile, -1)
	m.profile = p
}

// forget takes a member out of memory, which frees its partitions.
func (g *consumerGroup) forget(m *consumer) {
	g.c.timers.Stop(&m.session)
	g.c.timers.Stop(&m.revocation)
	g.setProfile(m, profile{})
	g.free(m.assigned)
	g.free(m.revoking)
	if delete(g.consumers, m.id); len(g.consumers) == 0 {
		g.state = empty
	}
}

func (g *consumerGroup) expel(m *consumer) {
	g.forget(m)
	g.noteGone(m.id)
	g.refresh()
	g.raiseEpoch()
}

func (g *consumerGroup) raiseEpoch() {
	g.epoch++
	g.noteEpoch(epochKey, g.epoch)
}

func (g *consumerGroup) free(h holding) {
	for p := range h {
		if g.holders[p]--; g.holders[p] == 0 {
			delete(g.holders, p)
		}
	}
	clear(h)
}

// resume ends the replay. The epoch is raised because the log may end in the middle of a set of targets.
func (g *consumerGroup) resume() {
	for _, m := range g.ordered() {
		g.epoch = max(g.epoch, m.epoch)
		g.c.after(&m.session, g.c.cfg.Consumer.SessionTimeout)
		if m.progress == unrevoked {
			g.c.after(&m.revocation, millis(m.rebalanceTimeoutMillis))
		}
	}
	if g.refresh(); len(g.consumers) > 0 {
		g.epoch = max(g.epoch, g.targetEpoch)
		g.raiseEpoch()
	}
}

// assignorName returns the assignor that most members ask for. The broker's order breaks a tie.
func (g *consumerGroup) assignorName() string {
	votes := map[string]int{}
	for _, m := range g.consumers {
		votes[orEmpty(m.assignor)]++
	}
	return slices.MaxFunc(g.c.cfg.Consumer.Assignors, func(a, b string) int { return cmp.Compare(votes[a], votes[b]) })
}

// retarget runs the assignor if the targets are out of date, but once an interval at most, however many members arrive.
func (g *consumerGroup) retarget() {
	if g.targetEpoch == g.epoch || g.c.now.Before(g.assignAfter) {
		return
	}
	members := g.ordered()
	former := make([][]id.Partition, len(members))
	for i, m := range members {
		former[i] = m.target
	}
	for i, share := range assignors[g.assignorName()](g.demands(members), former) {
		if slices.SortFunc(share, comparePartitions); !slices.Equal(share, former[i]) {
			members[i].target = share
			g.noteTarget(members[i])
		}
	}
	g.targetEpoch, g.assignAfter = g.epoch, g.c.now.Add(g.c.cfg.Consumer.AssignmentInterval)
	g.noteEpoch(targetEpochKey, g.targetEpoch)
}

// reconcile takes a member one step towards its target. owned is what it says it has, or nil if it does not say.
// It reports whether the member changed.
func (g *consumerGroup) reconcile(m *consumer, owned []id.Partition) bool {
	was := m.progress
	switch {
	case was == settled && m.epoch == g.targetEpoch:
		return false
	case was == unrevoked && (owned == nil || slices.ContainsFunc(owned, m.revoking.has)):
		return false
	}
	g.endRevocation(m)
	for p, since := range m.assigned {
		if _, keeps := slices.BinarySearchFunc(m.target, p, comparePartitions); !keeps {
			m.revoking[p] = since
			delete(m.assigned, p)
		}
	}
	if len(m.revoking) > 0 {
		m.progress, m.told = unrevoked, false
		g.c.after(&m.revocation, millis(m.rebalanceTimeoutMillis))
		return true
	}
	return g.grant(m) || m.progress != was
}

func (h holding) has(p id.Partition) bool {
	_, found := h[p]
	return found
}

func (g *consumerGroup) endRevocation(m *consumer) {
	g.c.timers.Stop(&m.revocation)
	g.free(m.revoking)
	m.progress = settled
}

// grant moves a member to the targets' epoch with what nobody holds of its target, and reports whether that is news.
func (g *consumerGroup) grant(m *consumer) bool {
	changed := m.epoch != g.targetEpoch
	if changed {
		m.formerEpoch, m.epoch = m.epoch, g.targetEpoch
	}
	for _, p := range m.target {
		if g.holders[p] == 0 {
			g.holders[p], m.assigned[p] = 1, m.epoch
			changed, m.told = true, false
		}
	}
	if len(m.assigned) < len(m.target) {
		m.progress = unreleased
	}
	return changed
}
