package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// minRetryWait keeps a group whose members all state a rebalance timeout of zero from spinning.
const minRetryWait = 100 * time.Millisecond

// warmUp prolongs a new group's first join phase while members keep arriving, so that they share one rebalance.
type warmUp struct {
	left time.Duration // of the rebalance timeout
	grew bool          // since the last extension
}

// rebalance reacts to a change of membership: it starts a join phase, or sees whether the one under way is over.
func (g *group) rebalance() {
	switch g.state {
	case empty:
		g.enter(preparing)
		delay := g.c.cfg.InitialRebalanceDelay
		g.warmUp = &warmUp{left: g.rebalanceTimeout() - delay}
		g.c.after(&g.phase, delay)
	case completing, stable:
		if g.state == completing {
			g.distribute(nil, kerr.RebalanceInProgress.Code)
		}
		g.enter(preparing)
		g.c.after(&g.phase, g.rebalanceTimeout())
	}
	g.endJoinPhaseIfAllIn()
}

func (g *group) endJoinPhaseIfAllIn() {
	if g.state == preparing && g.warmUp == nil && g.joining == len(g.members) && len(g.invited) == 0 {
		g.endJoinPhase()
	}
}

func (g *group) phaseTimedOut() {
	switch w := g.warmUp; {
	case g.state != preparing:
		g.endSyncPhase()
	case w != nil && w.grew && w.left > 0:
		delay := min(g.c.cfg.InitialRebalanceDelay, w.left)
		*w = warmUp{left: w.left - delay}
		g.c.after(&g.phase, delay)
	default:
		g.endJoinPhase()
	}
}

// endJoinPhase starts the next generation. Static members keep their place in it even if they have not rejoined.
func (g *group) endJoinPhase() {
	for _, m := range g.byAge() {
		if m.join == nil && m.instanceID == nil {
			g.remove(m)
		}
	}
	members := g.byAge()
	if len(members) == 0 {
		g.c.timers.Stop(&g.phase)
		g.nextGeneration(empty, "")
		// Should this write fail, a restart finds the former members, and their sessions run out.
		g.store(nil, func(int16) {})
		return
	}
	if g.joining == 0 {
		g.c.after(&g.phase, max(g.rebalanceTimeout(), minRetryWait))
		return
	}
	if g.leader == nil || g.leader.join == nil {
		g.leader = members[slices.IndexFunc(members, func(m *member) bool { return m.join != nil })]
	}
	g.nextGeneration(completing, g.vote())
	for _, m := range members {
		g.answerJoin(m, g.joined(m))
		g.keepAlive(m)
		m.newcomer, m.owesSync = false, true
	}
	g.c.after(&g.phase, g.rebalanceTimeout())
}

func (g *group) nextGeneration(s state, protocol string) {
	g.enter(s)
	g.generation++
	g.protocol = protocol
	g.subscribed = g.subscriptions()
}

// endSyncPhase drops the members that never asked for their assignment, however alive their heartbeats are.
func (g *group) endSyncPhase() {
	before := len(g.members)
	for _, m := range g.byAge() {
		if m.owesSync {
			g.remove(m)
		}
	}
	if len(g.members) < before {
		g.rebalance()
	}
}

func (g *group) keepAlive(m *member) { g.c.after(&m.session, m.sessionTimeout) }

// sessionTimedOut spares a member that is waiting for us. Its session starts again with the answer.
func (g *group) sessionTimedOut(m *member) {
	if m.newcomer || m.join == nil && m.sync == nil {
		g.remove(m)
		g.rebalance()
	}
}
