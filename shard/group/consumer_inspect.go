package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

// The states that only groups under the consumer protocol have.
const (
	assigning   state = "Assigning"   // the targets are out of date
	reconciling state = "Reconciling" // a member has yet to reach its target
)

const (
	// commitHasMemberEpoch is the first OffsetCommit version that members under the consumer protocol may use.
	commitHasMemberEpoch = 9
	// consumerMember is how ConsumerGroupDescribe tells such members from classic ones.
	consumerMember = 1
)

func (g *consumerGroup) status() state {
	switch {
	case len(g.consumers) == 0:
		return empty
	case g.epoch > g.targetEpoch:
		return assigning
	}
	for _, m := range g.consumers {
		if m.progress != settled || m.epoch != g.targetEpoch {
			return reconciling
		}
	}
	return stable
}

// DescribeConsumers reports a group under the consumer protocol. It leaves AuthorizedOperations at "not asked for".
func (c *Coordinator) DescribeConsumers(groupID string) kmsg.ConsumerGroupDescribeResponseGroup {
	resp := kmsg.NewConsumerGroupDescribeResponseGroup()
	resp.Group = groupID
	g := c.findConsumers(groupID)
	if g == nil {
		resp.ErrorCode, resp.ErrorMessage = kerr.GroupIDNotFound.Code, c.notFound(groupID, consumerType)
		return resp
	}
	resp.State, resp.Epoch, resp.AssignmentEpoch, resp.AssignorName = string(g.status()), g.epoch, g.targetEpoch, g.assignorName()
	for _, m := range g.ordered() {
		resp.Members = append(resp.Members, kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID: m.id, InstanceID: m.instanceID, RackID: m.rackID, MemberEpoch: m.epoch, MemberType: consumerMember,
			ClientID: m.clientID, ClientHost: m.clientHost, SubscribedTopics: m.topics, SubscribedTopicRegex: new(m.regex),
			Assignment: c.named(m.assigned.sorted()), TargetAssignment: c.named(m.target),
		})
	}
	return resp
}

// notFound explains why there is no group of this id and type.
func (c *Coordinator) notFound(groupID, groupType string) *string {
	if c.find(groupID) != nil {
		return new("Group " + groupID + " is not a " + groupType + " group.")
	}
	return new("Group " + groupID + " not found.")
}

func (c *Coordinator) named(sorted []id.Partition) (a kmsg.Assignment) {
	eachTopic(sorted, func(topic id.UUID, numbers []int32) {
		if t := c.topics.TopicByID(topic); t != nil {
			a.TopicPartitions = append(a.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: topic, Topic: t.Name, Partitions: numbers})
		}
	})
	return a
}

// checkCommit lets a member commit with an earlier epoch only in partitions that it has held ever since.
func (g *consumerGroup) checkCommit(req *kmsg.OffsetCommitRequest, commits []staged) int16 {
	m := g.consumers[req.MemberID]
	switch {
	case m == nil:
		return kerr.UnknownMemberID.Code
	case req.Version < commitHasMemberEpoch:
		return kerr.UnsupportedVersion.Code
	case req.Generation == m.epoch:
		return 0
	case req.Generation > m.epoch:
		return kerr.StaleMemberEpoch.Code
	}
	for _, s := range commits {
		p := id.Partition{Topic: s.commit.topicID, Number: s.answer.Partition}
		if !m.assigned.has(p) && !m.revoking.has(p) || req.Generation < max(m.assigned[p], m.revoking[p]) {
			return kerr.StaleMemberEpoch.Code
		}
	}
	return 0
}

// checkFetch lets anyone read offsets, except a member with the wrong epoch.
func (g *consumerGroup) checkFetch(req kmsg.OffsetFetchRequestGroup) int16 {
	switch m := g.consumers[orEmpty(req.MemberID)]; {
	case req.MemberID == nil && req.MemberEpoch <= joinEpoch:
	case m == nil:
		return kerr.UnknownMemberID.Code
	case m.epoch != req.MemberEpoch:
		return kerr.StaleMemberEpoch.Code
	}
	return 0
}
