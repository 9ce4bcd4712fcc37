package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// leaveListsMembers is the first LeaveGroup version that names several members.
const leaveListsMembers = 3

// sender finds the group and the member behind a request that must be of the current generation.
func (c *Coordinator) sender(groupID string, generation int32, memberID string, instanceID *string) (*group, *member, int16) {
	if !validGroupID(groupID) {
		return nil, nil, kerr.InvalidGroupID.Code
	}
	g := c.find(groupID)
	if g == nil {
		return nil, nil, kerr.UnknownMemberID.Code
	}
	m, code := g.identifyIn(generation, memberID, instanceID)
	return g, m, code
}

// Heartbeat renews a member's session, and tells it when to join again.
func (c *Coordinator) Heartbeat(now time.Time, _ Client, req *kmsg.HeartbeatRequest, reply func(*kmsg.HeartbeatResponse)) {
	c.now = now
	g, m, code := c.sender(req.Group, req.Generation, req.MemberID, req.InstanceID)
	if code == 0 {
		g.keepAlive(m)
		if g.state == preparing {
			code = kerr.RebalanceInProgress.Code
		}
	}
	reply(&kmsg.HeartbeatResponse{Version: req.Version, ErrorCode: code})
}

// LeaveGroup removes members. If that empties the group, the answer waits until it is stored as empty.
func (c *Coordinator) LeaveGroup(now time.Time, _ Client, req *kmsg.LeaveGroupRequest, reply func(*kmsg.LeaveGroupResponse)) {
	c.now = now
	resp := &kmsg.LeaveGroupResponse{Version: req.Version}
	if !validGroupID(req.Group) {
		resp.ErrorCode = kerr.InvalidGroupID.Code
		reply(resp)
		return
	}
	leavers := req.Members
	if req.Version < leaveListsMembers {
		leavers = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	g, changed := c.find(req.Group), false
	for _, l := range leavers {
		code := kerr.UnknownMemberID.Code
		if g != nil {
			code = g.leave(l)
		}
		changed = changed || code == 0
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{MemberID: l.MemberID, InstanceID: l.InstanceID, ErrorCode: code})
	}
	if req.Version < leaveListsMembers {
		resp.ErrorCode, resp.Members = resp.Members[0].ErrorCode, nil
	}
	if changed && g.modern != nil {
		g.modern.save(func(code int16) {
			resp.ErrorCode = code
			reply(resp)
		})
		return
	}
	queued := len(c.writes)
	if changed && g.state != empty {
		g.rebalance()
	}
	if len(c.writes) == queued {
		reply(resp)
		return
	}
	stored := c.writes[queued].Done
	c.writes[queued].Done = func(now time.Time, code int16) {
		stored(now, code)
		if code != 0 {
			resp.ErrorCode, resp.Members = clientCode(code), nil
		}
		reply(resp)
	}
}

func (g *group) leave(l kmsg.LeaveGroupRequestMember) int16 {
	if g.modern != nil {
		return g.modern.dismiss(l)
	}
	if g.uninvite(l.MemberID) {
		return 0
	}
	// An administrator removes a static member by its instance id alone.
	if l.MemberID == "" && l.InstanceID != nil && g.instances[*l.InstanceID] != nil {
		l.MemberID = g.instances[*l.InstanceID].id
	}
	m, code := g.identify(l.MemberID, l.InstanceID)
	if code == 0 {
		g.remove(m)
	}
	return code
}
