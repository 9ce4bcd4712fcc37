package group

import (
	"bytes"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// syncNamesProtocol is the first SyncGroup version that must name the protocol and its type.
const syncNamesProtocol = 5

// SyncGroup takes the leader's assignment and, once that is durable, gives each member its part.
func (c *Coordinator) SyncGroup(now time.Time, _ Client, req *kmsg.SyncGroupRequest, reply func(*kmsg.SyncGroupResponse)) {
	c.now = now
	version := req.Version
	answer := func(resp *kmsg.SyncGroupResponse) {
		resp.Version = version
		reply(resp)
	}
	if version >= syncNamesProtocol && (req.ProtocolType == nil || req.Protocol == nil) {
		answer(syncError(kerr.InconsistentGroupProtocol.Code))
		return
	}
	g, m, code := c.sender(req.Group, req.Generation, req.MemberID, req.InstanceID)
	switch {
	case code != 0:
		answer(syncError(code))
	case contradicts(req.ProtocolType, g.protocolType) || contradicts(req.Protocol, g.protocol):
		answer(syncError(kerr.InconsistentGroupProtocol.Code))
	case g.state == preparing:
		answer(syncError(kerr.RebalanceInProgress.Code))
	case g.state == stable:
		m.owesSync = false
		answer(g.synced(m))
	default:
		m.answerSync(syncError(kerr.RebalanceInProgress.Code)) // one that the member has given up on
		m.owesSync, m.sync = false, answer
		if m == g.leader && !g.storing {
			g.assign(req.GroupAssignment)
		}
	}
}

func contradicts(stated *string, actual string) bool {
	return stated != nil && actual != "" && *stated != actual
}

func (g *group) assign(parts []kmsg.SyncGroupRequestGroupAssignment) {
	assignments := make(map[*member][]byte, len(g.members))
	for _, part := range parts {
		if m := g.members[part.MemberID]; m != nil {
			assignments[m] = bytes.Clone(part.MemberAssignment)
		}
	}
	g.storing = true
	since := g.transitions
	g.store(assignments, func(code int16) {
		switch {
		case g.transitions != since: // the next rebalance has answered everyone
		case code != 0:
			g.distribute(nil, code)
			g.rebalance()
		default:
			g.enter(stable)
			g.distribute(assignments, 0)
		}
	})
}

// distribute sets every member's assignment and answers those that wait for it.
func (g *group) distribute(assignments map[*member][]byte, code int16) {
	for _, m := range g.byAge() {
		m.assignment = assignments[m]
		if m.sync == nil {
			continue
		}
		g.keepAlive(m)
		if code != 0 {
			m.answerSync(syncError(code))
		} else {
			m.answerSync(g.synced(m))
		}
	}
}

func (g *group) assignments() map[*member][]byte {
	assignments := make(map[*member][]byte, len(g.members))
	for _, m := range g.members {
		assignments[m] = m.assignment
	}
	return assignments
}

func (g *group) synced(m *member) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ProtocolType: new(g.protocolType), Protocol: new(g.protocol), MemberAssignment: m.assignment}
}

func syncError(code int16) *kmsg.SyncGroupResponse { return &kmsg.SyncGroupResponse{ErrorCode: code} }

func (m *member) answerSync(resp *kmsg.SyncGroupResponse) {
	if reply := m.sync; reply != nil {
		m.sync = nil
		reply(resp)
	}
}
