package group

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

// describeKnowsGroupNotFound is the first DescribeGroups version in which a missing group is an error.
const describeKnowsGroupNotFound = 6

// classicType and consumerType are how ListGroups tells the protocols apart.
const classicType = "classic"

// OffsetFetch returns a group's durable offsets: all of them if req.Topics is nil.
func (c *Coordinator) OffsetFetch(version int16, req kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
	resp := kmsg.OffsetFetchResponseGroup{Group: req.Group}
	g := c.groups[req.Group]
	if g == nil {
		g = &group{c: c}
	}
	if g.modern != nil {
		if resp.ErrorCode = g.modern.checkFetch(req); resp.ErrorCode != 0 {
			return resp
		}
	}
	if req.Topics == nil {
		resp.Topics = g.fetchAll()
	}
	for _, rt := range req.Topics {
		// A name or a partition that does not exist simply has no offset.
		name, code, byID := rt.Topic, int16(0), version >= offsetsUseTopicIDs
		if t := c.topics.TopicByID(rt.TopicID); byID && t != nil {
			name = t.Name
		} else if byID {
			code = kerr.UnknownTopicID.Code
		}
		answer := kmsg.OffsetFetchResponseGroupTopic{Topic: rt.Topic, TopicID: rt.TopicID}
		for _, partition := range rt.Partitions {
			found := commit{offset: id.NoOffset, leaderEpoch: id.NoTerm}
			if s := g.findSlot(name, partition); c.visible(s) && (!byID || s.commit.topicID == rt.TopicID) {
				found = s.commit
			}
			answer.Partitions = append(answer.Partitions, found.fetched(partition, code))
		}
		resp.Topics = append(resp.Topics, answer)
	}
	return resp
}

func (g *group) fetchAll() []kmsg.OffsetFetchResponseGroupTopic {
	var topics []kmsg.OffsetFetchResponseGroupTopic
	for _, s := range g.slots(g.c.visible) {
		if len(topics) == 0 || topics[len(topics)-1].TopicID != s.commit.topicID {
			topics = append(topics, kmsg.OffsetFetchResponseGroupTopic{Topic: s.topic.name, TopicID: s.commit.topicID})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, s.commit.fetched(s.partition, 0))
	}
	return topics
}

// Describe reports a group's state and members. It leaves AuthorizedOperations at "not asked for".
func (c *Coordinator) Describe(version int16, groupID string) kmsg.DescribeGroupsResponseGroup {
	resp := kmsg.NewDescribeGroupsResponseGroup()
	resp.Group, resp.State = groupID, string(dead)
	g := c.find(groupID)
	if g == nil || g.modern != nil {
		if version >= describeKnowsGroupNotFound {
			resp.ErrorCode, resp.ErrorMessage = kerr.GroupIDNotFound.Code, c.notFound(groupID, classicType)
		}
		return resp
	}
	resp.State, resp.ProtocolType = string(g.state), g.protocolType
	if g.state == stable {
		resp.Protocol = g.protocol
	}
	for _, m := range g.byAge() {
		described := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.clientID, ClientHost: m.clientHost, MemberAssignment: m.assignment,
		}
		if g.state == stable {
			described.ProtocolMetadata = m.metadata(g.protocol)
		}
		resp.Members = append(resp.Members, described)
	}
	return resp
}

// List returns the groups that pass the request's filters, by id.
func (c *Coordinator) List(req *kmsg.ListGroupsRequest) []kmsg.ListGroupsResponseGroup {
	types := map[string]bool{classicType: passes(req.TypesFilter, classicType), consumerType: passes(req.TypesFilter, consumerType)}
	wanted := map[state]bool{}
	for _, s := range []state{empty, preparing, completing, stable, assigning, reconciling} {
		wanted[s] = passes(req.StatesFilter, string(s))
	}
	var listed []kmsg.ListGroupsResponseGroup
	for _, g := range c.sortedGroups() {
		groupType, status := classicType, g.state
		if g.modern != nil {
			groupType, status = consumerType, g.modern.status()
		}
		if types[groupType] && wanted[status] {
			listed = append(listed, kmsg.ListGroupsResponseGroup{
				Group: g.id, ProtocolType: g.protocolType, GroupState: string(status), GroupType: groupType,
			})
		}
	}
	return listed
}

func passes(filter []string, value string) bool {
	return len(filter) == 0 || slices.ContainsFunc(filter, func(f string) bool { return strings.EqualFold(strings.TrimSpace(f), value) })
}
