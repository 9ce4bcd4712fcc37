package group

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

const (
	// heartbeatBringsMemberID is the first ConsumerGroupHeartbeat version in which the client makes up its own id.
	heartbeatBringsMemberID = 1
	unchangedTimeout        = -1
	// maxProfileBytes keeps a member's record within a batch.
	maxProfileBytes = 512 << 10
)

type (
	beat       = kmsg.ConsumerGroupHeartbeatRequest
	beatAnswer = kmsg.ConsumerGroupHeartbeatResponse
)

func refusal(err *kerr.Error, format string, args ...any) *beatAnswer {
	return &beatAnswer{ErrorCode: err.Code, ErrorMessage: new(fmt.Sprintf(format, args...))}
}

// ConsumerHeartbeat is how a member under the consumer protocol joins, learns its partitions, gives them up and leaves.
// The answer waits until the state that it tells of is durable.
func (c *Coordinator) ConsumerHeartbeat(now time.Time, client Client, req *beat, reply func(*beatAnswer)) {
	c.now = now
	g, resp := c.groupOf(req)
	if resp != nil {
		reply(resp)
		return
	}
	owned := ownedIn(req)
	m, resp := g.senderOf(req, owned)
	switch {
	case resp != nil:
	case req.MemberEpoch < joinEpoch:
		resp = g.depart(m, req.MemberEpoch)
	default:
		resp = g.advance(m, client, req, owned)
	}
	g.save(func(code int16) {
		if code != 0 {
			resp = &beatAnswer{ErrorCode: code}
			if m != nil {
				m.told = false
			}
		}
		reply(resp)
	})
}

func blank(s *string) bool { return s != nil && strings.TrimSpace(*s) == "" }

// malformed says what is wrong with a heartbeat, whatever the state of its group.
func malformed(req *beat) string {
	joins := req.MemberEpoch == joinEpoch
	switch {
	case blank(&req.MemberID) && (!joins || req.Version >= heartbeatBringsMemberID):
		return "MemberId can't be empty."
	case blank(&req.Group):
		return "GroupId can't be empty."
	case blank(req.InstanceID):
		return "InstanceId can't be empty."
	case blank(req.RackID):
		return "RackId can't be empty."
	case max(len(req.Group), len(req.MemberID), len(orEmpty(req.InstanceID)), len(orEmpty(req.RackID)), len(orEmpty(req.SubscribedTopicRegex))) > maxString:
		return "An id or a regular expression is longer than 32767 bytes."
	case len(strings.Join(req.SubscribedTopicNames, ",")) > maxProfileBytes:
		return "SubscribedTopicNames is longer than 512 KiB: subscribe with a regular expression."
	case joins && req.RebalanceTimeoutMillis == unchangedTimeout:
		return "RebalanceTimeoutMs must be provided in first request."
	case joins && (req.Topics == nil || len(req.Topics) > 0):
		return "TopicPartitions must be empty when (re-)joining."
	case joins && req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil:
		return "Either SubscribedTopicNames or SubscribedTopicRegex must be non-null when (re-)joining."
	case req.MemberEpoch == awayEpoch && req.InstanceID == nil:
		return "InstanceId can't be null."
	case req.MemberEpoch < awayEpoch:
		return "MemberEpoch is invalid."
	}
	return ""
}

// groupOf checks a heartbeat and finds its group, which a join creates or takes over if it has no members.
func (c *Coordinator) groupOf(req *beat) (*consumerGroup, *beatAnswer) {
	if fault := malformed(req); fault != "" {
		return nil, refusal(kerr.InvalidRequest, "%s", fault)
	}
	if offered := c.cfg.Consumer.Assignors; req.ServerAssignor != nil && !slices.Contains(offered, *req.ServerAssignor) {
		return nil, refusal(kerr.UnsupportedAssignor, "ServerAssignor %.100s is not supported. Supported assignors: %s.", *req.ServerAssignor, strings.Join(offered, ", "))
	}
	if regex := req.SubscribedTopicRegex; regex != nil {
		if _, err := regexp.Compile(*regex); err != nil {
			return nil, refusal(kerr.InvalidRegularExpression, "SubscribedTopicRegex is not a valid RE2 expression: %.200v.", err)
		}
	}
	switch g := c.find(req.Group); {
	case g != nil && g.modern != nil:
		return g.modern, nil
	case req.MemberEpoch != joinEpoch:
		return nil, refusal(kerr.GroupIDNotFound, "Consumer group %.200s not found.", req.Group)
	case g != nil && g.state != empty:
		return nil, refusal(kerr.GroupIDNotFound, "Group %.200s has members with group.protocol=classic: stop them all before any joins with group.protocol=consumer.", req.Group)
	}
	g := c.findOrCreate(req.Group).adopt()
	g.unsaved[string(g.key())] = nil
	return g, nil
}

func ownedIn(req *beat) []id.Partition {
	if req.Topics == nil {
		return nil
	}
	owned := []id.Partition{}
	for _, t := range req.Topics {
		for _, number := range t.Partitions {
			owned = append(owned, id.Partition{Topic: t.TopicID, Number: number})
		}
	}
	return owned
}

// senderOf finds the member behind a heartbeat, or admits it.
func (g *consumerGroup) senderOf(req *beat, owned []id.Partition) (*consumer, *beatAnswer) {
	if req.MemberEpoch == joinEpoch {
		return g.arrive(req)
	}
	m := g.consumers[req.MemberID]
	if req.InstanceID != nil {
		m = g.static[*req.InstanceID]
	}
	switch {
	case m == nil:
		return nil, refusal(kerr.UnknownMemberID, "The member is not in the group: it must join again.")
	case m.id != req.MemberID:
		return nil, refusal(kerr.FencedInstanceID, "Another member has taken over the instance id.")
	case req.MemberEpoch < joinEpoch || req.MemberEpoch == m.epoch:
	case req.MemberEpoch < m.epoch && req.MemberEpoch == m.formerEpoch && owned != nil &&
		!slices.ContainsFunc(owned, func(p id.Partition) bool { return !m.assigned.has(p) }):
		m.told = false // it missed the answer that raised its epoch
	default:
		return nil, refusal(kerr.FencedMemberEpoch, "The member has epoch %d, not %d: it must give up its partitions and join again.", m.epoch, req.MemberEpoch)
	}
	return m, nil
}

// arrive admits a member. One with the instance id of a member that is away takes its place, with no rebalance.
func (g *consumerGroup) arrive(req *beat) (*consumer, *beatAnswer) {
	memberID := req.MemberID
	if memberID == "" {
		memberID = id.NewUUID(g.c.rand).String()
	}
	known, m := g.consumers[memberID], g.static[orEmpty(req.InstanceID)]
	switch {
	case m == nil && known == nil && len(g.consumers) >= g.c.cfg.Consumer.MaxSize:
		return nil, refusal(kerr.GroupMaxSizeReached, "The consumer group has reached its maximum capacity of %d members.", g.c.cfg.Consumer.MaxSize)
	case m == nil || m == known:
		return g.findOrEnrol(memberID), nil
	case m.epoch != awayEpoch:
		return nil, refusal(kerr.UnreleasedInstanceID, "A member that has not left has the same group.instance.id.")
	case known != nil:
		g.expel(known)
	}
	g.noteGone(m.id)
	delete(g.consumers, m.id)
	m.id, g.consumers[memberID] = memberID, m
	g.noteTarget(m)
	return m, nil
}

func (g *consumerGroup) depart(m *consumer, epoch int32) *beatAnswer {
	if epoch == awayEpoch {
		g.endRevocation(m)
		m.epoch = awayEpoch
		g.noteProgress(m)
	} else {
		g.expel(m)
	}
	return &beatAnswer{MemberID: new(m.id), MemberEpoch: epoch}
}

// updated applies a heartbeat, which leaves out what has not changed.
func (p profile) updated(client Client, req *beat) profile {
	p.clientID, p.clientHost = client.ID, "/"+client.Host
	p.instanceID, p.rackID = cmp.Or(req.InstanceID, p.instanceID), cmp.Or(req.RackID, p.rackID)
	p.assignor = cmp.Or(req.ServerAssignor, p.assignor)
	if req.MemberEpoch == joinEpoch {
		p.topics, p.regex, p.assignor = nil, "", req.ServerAssignor
	}
	if req.SubscribedTopicNames != nil {
		p.topics = slices.Compact(slices.Sorted(slices.Values(req.SubscribedTopicNames)))
	}
	if req.SubscribedTopicRegex != nil {
		p.regex = *req.SubscribedTopicRegex
	}
	if req.RebalanceTimeoutMillis != unchangedTimeout {
		p.rebalanceTimeoutMillis = req.RebalanceTimeoutMillis
	}
	return p
}

// advance serves the heartbeat of a member that stays.
func (g *consumerGroup) advance(m *consumer, client Client, req *beat, owned []id.Partition) *beatAnswer {
	p, joins := m.updated(client, req), req.MemberEpoch == joinEpoch
	differs := m.epoch == joinEpoch || !slices.Equal(p.topics, m.topics) || p.regex != m.regex || orEmpty(p.assignor) != orEmpty(m.assignor)
	if value := p.encode(); joins || !bytes.Equal(value, m.encode()) {
		g.setProfile(m, p)
		g.unsaved[g.memberKey(profileKey, m.id)] = value
	}
	if g.refresh() || differs {
		g.raiseEpoch()
	}
	g.retarget()
	if m.epoch == awayEpoch {
		m.epoch = g.targetEpoch // so that it has an epoch to heartbeat with, should it first have to revoke
		m.progress = unreleased
	}
	if g.reconcile(m, owned) || joins {
		g.noteProgress(m)
	}
	cfg := g.c.cfg.Consumer
	g.c.after(&m.session, cfg.SessionTimeout)
	resp := &beatAnswer{MemberID: new(m.id), MemberEpoch: m.epoch, HeartbeatIntervalMillis: int32(cfg.HeartbeatInterval.Milliseconds())}
	// A client says everything again after an error, when it may have missed an answer.
	full := req.RebalanceTimeoutMillis != unchangedTimeout && owned != nil
	if full || !m.told {
		m.told, resp.Assignment = true, &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		eachTopic(m.assigned.sorted(), func(topic id.UUID, numbers []int32) {
			resp.Assignment.Topics = append(resp.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: topic, Partitions: numbers})
		})
	}
	return resp
}

// dismiss serves an administrator's LeaveGroup, which names members by instance id or by member id.
func (g *consumerGroup) dismiss(l kmsg.LeaveGroupRequestMember) int16 {
	m := g.consumers[l.MemberID]
	if l.InstanceID != nil {
		m = g.static[*l.InstanceID]
	}
	switch {
	case m == nil:
		return kerr.UnknownMemberID.Code
	case l.MemberID != "" && l.MemberID != m.id:
		return kerr.FencedInstanceID.Code
	}
	g.expel(m)
	return 0
}
