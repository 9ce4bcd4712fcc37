package group

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/clock"
	"millrace/shard/id"
)

// The JoinGroup versions that changed its meaning.
const (
	joinHasRebalanceTimeout = 1
	joinRequiresMemberID    = 4
	joinHasNullProtocol     = 7
	joinSkipsAssignment     = 9
)

const (
	// newcomerTimeout bounds the wait of a member that does not know its id yet, and so cannot send heartbeats.
	newcomerTimeout = 5 * time.Minute
	// memberIDSuffix is the length of what newMemberID appends.
	memberIDSuffix = 37
)

// joiner is a JoinGroup on its way in.
type joiner struct {
	*kmsg.JoinGroupRequest
	client Client
	terms  terms
	reply  func(*kmsg.JoinGroupResponse)
}

// JoinGroup admits a member. The answer usually waits for the end of the join phase.
func (c *Coordinator) JoinGroup(now time.Time, client Client, req *kmsg.JoinGroupRequest, reply func(*kmsg.JoinGroupResponse)) {
	c.now = now
	version := req.Version
	j := joiner{JoinGroupRequest: req, client: client, terms: termsOf(req), reply: func(resp *kmsg.JoinGroupResponse) {
		resp.Version = version
		if resp.Protocol == nil && version < joinHasNullProtocol {
			resp.Protocol = new("")
		}
		reply(resp)
	}}
	switch {
	case !validGroupID(req.Group):
		j.refuse(kerr.InvalidGroupID.Code)
	case j.terms.sessionTimeout < c.cfg.MinSessionTimeout || j.terms.sessionTimeout > c.cfg.MaxSessionTimeout:
		j.refuse(kerr.InvalidSessionTimeout.Code)
	case !j.storable():
		j.refuse(kerr.InvalidRequest.Code)
	case req.MemberID != "" && c.find(req.Group) == nil:
		j.refuse(kerr.UnknownMemberID.Code)
	default:
		c.findOrCreate(req.Group).join(j)
	}
}

func termsOf(req *kmsg.JoinGroupRequest) terms {
	t := terms{sessionTimeout: millis(req.SessionTimeoutMillis), rebalanceTimeout: millis(req.RebalanceTimeoutMillis)}
	if req.Version < joinHasRebalanceTimeout {
		t.rebalanceTimeout = t.sessionTimeout
	}
	seen := map[string]bool{}
	for _, p := range req.Protocols {
		if !seen[p.Name] {
			seen[p.Name] = true
			t.protocols = append(t.protocols, protocol{p.Name, bytes.Clone(p.Metadata)})
		}
	}
	return t
}

func (j joiner) refuse(code int16) { j.reply(joinError(j.MemberID, code)) }

// name is the start of the member's id.
func (j joiner) name() string {
	if j.InstanceID != nil {
		return *j.InstanceID
	}
	return j.client.ID
}

// storable reports whether the joiner's strings fit the group's record.
func (j joiner) storable() bool {
	longest := max(len(j.name())+memberIDSuffix, len(j.ProtocolType))
	for _, p := range j.Protocols {
		longest = max(longest, len(p.Name))
	}
	return longest <= maxString
}

func (c *Coordinator) newMemberID(j joiner) string {
	u := id.NewUUID(c.rand)
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", j.name(), u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

func joinError(memberID string, code int16) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: code, Generation: noGeneration, MemberID: memberID}
}

func (g *group) join(j joiner) {
	if g.modern != nil && !g.busy() {
		g.modern.retire()
	}
	switch {
	case g.modern != nil && g.state == empty:
		j.refuse(kerr.CoordinatorLoadInProgress.Code)
	case g.modern != nil:
		j.refuse(kerr.InconsistentGroupProtocol.Code)
	case !g.hasRoomFor(j.MemberID):
		g.uninvite(j.MemberID)
		if m := g.members[j.MemberID]; m != nil {
			g.remove(m)
		}
		j.reply(joinError("", kerr.GroupMaxSizeReached.Code))
		g.endJoinPhaseIfAllIn()
	case !g.speaks(j):
		j.refuse(kerr.InconsistentGroupProtocol.Code)
	case j.MemberID == "":
		g.joinWithoutID(j)
	case g.invited[j.MemberID] == nil:
		g.rejoin(j)
	case j.InstanceID != nil:
		// Invitations go to dynamic members only. Kafka has no better code for this either.
		j.reply(joinError("", kerr.UnknownServerError.Code))
	default:
		g.uninvite(j.MemberID)
		g.admit(j, j.MemberID)
	}
}

// hasRoomFor counts only those who have rejoined during a rebalance, which is how a group that is too large shrinks.
func (g *group) hasRoomFor(memberID string) bool {
	m := g.members[memberID]
	if g.state == preparing {
		return m != nil && m.join != nil || g.joining < g.c.cfg.MaxSize
	}
	return m != nil || len(g.members) < g.c.cfg.MaxSize
}

func (g *group) speaks(j joiner) bool {
	if g.state == empty {
		return j.ProtocolType != "" && len(j.Protocols) > 0
	}
	return j.ProtocolType == g.protocolType && slices.ContainsFunc(j.terms.protocols, g.sharedByAll)
}

func (g *group) joinWithoutID(j joiner) {
	memberID := g.c.newMemberID(j)
	switch {
	case j.InstanceID != nil && g.instances[*j.InstanceID] != nil:
		g.takeOver(g.instances[*j.InstanceID], j, memberID)
	case j.InstanceID != nil || j.Version < joinRequiresMemberID:
		g.admit(j, memberID)
	default:
		g.invite(memberID, j.terms.sessionTimeout)
		j.reply(joinError(memberID, kerr.MemberIDRequired.Code))
	}
}

func (g *group) invite(memberID string, validFor time.Duration) {
	g.invited[memberID] = &clock.Timer{Fire: func() {
		g.uninvite(memberID)
		g.endJoinPhaseIfAllIn()
	}}
	g.c.after(g.invited[memberID], validFor)
}

// uninvite reports whether the id had been invited.
func (g *group) uninvite(memberID string) bool {
	t := g.invited[memberID]
	if t != nil {
		g.c.timers.Stop(t)
		delete(g.invited, memberID)
	}
	return t != nil
}

func (g *group) admit(j joiner, memberID string) {
	// The slash is how Java prints an address, and tools show it as they get it.
	m := &member{id: memberID, instanceID: j.InstanceID, clientID: j.client.ID, clientHost: "/" + j.client.Host, newcomer: true}
	g.protocolType = j.ProtocolType
	g.add(m, j.terms)
	g.holdJoin(m, j)
	g.c.after(&m.session, newcomerTimeout)
	if g.warmUp != nil {
		g.warmUp.grew = true
	}
	g.rebalance()
}

func (g *group) rejoin(j joiner) {
	m, code := g.identify(j.MemberID, j.InstanceID)
	if code != 0 {
		j.refuse(code)
		return
	}
	// A member that asks the same again has lost its answer, but a stable leader does so to ask for a rebalance.
	if m.sameProtocols(j.terms) && (g.state == completing || g.state == stable && m != g.leader) {
		j.reply(g.joined(m))
		return
	}
	g.holdJoin(m, j)
	g.rebalance()
}

// takeOver gives a static member's place to its restarted process, and fences the former one.
func (g *group) takeOver(m *member, j joiner, memberID string) {
	formerID, formerTerms := m.id, m.terms
	g.answerJoin(m, joinError(formerID, kerr.FencedInstanceID.Code))
	m.answerSync(syncError(kerr.FencedInstanceID.Code))
	g.rename(m, memberID)
	m.newcomer = false
	g.holdJoin(m, j)
	g.keepAlive(m)
	if g.state != stable || g.vote() != g.protocol {
		g.rebalance()
		return
	}
	// The new id must be durable before it is used, or a restart would fence the wrong process.
	version, since := j.Version, g.transitions
	g.store(g.assignments(), func(code int16) {
		if g.transitions != since || m.id != memberID {
			return // a rebalance or another takeover answers the join
		}
		resp := g.joined(m)
		switch {
		case code != 0:
			g.rename(m, formerID)
			g.setTerms(m, formerTerms)
			resp = joinError("", code)
		case m == g.leader && version >= joinSkipsAssignment:
			resp.SkipAssignment = true
		case m == g.leader:
			// An older client that knew it led would compute an assignment which nobody would get.
			resp.LeaderID, resp.Members = formerID, nil
		}
		g.answerJoin(m, resp)
		g.keepAlive(m)
	})
}

// holdJoin keeps a JoinGroup until the join phase ends. One that the member has given up on is answered first.
func (g *group) holdJoin(m *member, j joiner) {
	g.answerJoin(m, joinError(m.id, kerr.RebalanceInProgress.Code))
	g.setTerms(m, j.terms)
	m.join = j.reply
	g.joining++
}

func (g *group) answerJoin(m *member, resp *kmsg.JoinGroupResponse) {
	if reply := m.join; reply != nil {
		m.join = nil
		g.joining--
		reply(resp)
	}
}

// joined describes the current generation to a member. Only the leader learns of the others.
func (g *group) joined(m *member) *kmsg.JoinGroupResponse {
	resp := &kmsg.JoinGroupResponse{
		Generation: g.generation, ProtocolType: new(g.protocolType), Protocol: new(g.protocol),
		LeaderID: g.leader.id, MemberID: m.id,
	}
	if m == g.leader {
		for _, other := range g.byAge() {
			resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
				MemberID: other.id, InstanceID: other.instanceID, ProtocolMetadata: other.metadata(g.protocol),
			})
		}
	}
	return resp
}
