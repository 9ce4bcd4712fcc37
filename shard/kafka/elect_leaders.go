package kafka

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/clock"
	"millrace/shard/id"
	"millrace/shard/meta"
)

// The types of election.
const (
	preferredElection = 0
	uncleanElection   = 1
)

const (
	electionPoll = 20 * time.Millisecond
	// electionRetry is the time after which a request to a replica counts as lost.
	electionRetry = time.Second
)

// elections is one ElectLeaders request. Nothing answers Shard.Elect, so it watches the snapshot for the outcomes.
type elections struct {
	*call
	unclean         bool
	resp            *kmsg.ElectLeadersResponse
	open            []election
	asked, deadline time.Time
	timer           clock.Timer
}

type election struct {
	partition id.Partition
	answer    *kmsg.ElectLeadersResponseTopicPartition
}

// electLeaders serves versions 0 to 2. An unclean election is the forced recovery of a partition that lost its majority.
func electLeaders(c *call, req *kmsg.ElectLeadersRequest) {
	e := &elections{call: c, unclean: req.ElectionType == uncleanElection, resp: kmsg.NewPtrElectLeadersResponse(),
		deadline: c.shard.Now().Add(timeout(req.TimeoutMillis))}
	if !e.unclean && req.ElectionType != preferredElection {
		e.resp.ErrorCode = kerr.InvalidRequest.Code
	}
	topics := req.Topics
	if topics == nil && e.resp.ErrorCode == 0 {
		topics = e.needed()
	}
	for _, t := range topics {
		answers := make([]kmsg.ElectLeadersResponseTopicPartition, len(t.Partitions))
		e.resp.Topics = append(e.resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, number := range t.Partitions {
			answers[i].Partition = number
			e.begin(t.Topic, &answers[i])
		}
	}
	e.timer.Fire = e.poll
	e.poll()
}

// needed stands in for a request that names no topics.
func (e *elections) needed() (topics []kmsg.ElectLeadersRequestTopic) {
	for t := range e.shard.Meta().Topics() {
		asked := kmsg.ElectLeadersRequestTopic{Topic: t.Name}
		for number := range int32(len(t.Partitions)) {
			if e.obstacle(id.Partition{Topic: t.ID, Number: number}) != kerr.ElectionNotNeeded {
				asked.Partitions = append(asked.Partitions, number)
			}
		}
		topics = append(topics, asked)
	}
	return topics
}

func (e *elections) begin(topic string, answer *kmsg.ElectLeadersResponseTopicPartition) {
	p, known := findReplicated(e.shard.Meta(), topic, answer.Partition)
	var why *kerr.Error
	switch {
	case e.resp.ErrorCode != 0:
		answer.ErrorCode, answer.ErrorMessage = e.resp.ErrorCode, new("The election type must be 0 (preferred) or 1 (unclean).")
		return
	case known:
		why = e.obstacle(p)
	default:
		why = kerr.TypedErrorForCode(absent(e.shard.Meta(), false))
	}
	if el := (election{p, answer}); why == nil {
		e.open = append(e.open, el)
	} else {
		el.fail(why)
	}
}

func (el election) fail(why *kerr.Error) {
	el.answer.ErrorCode, el.answer.ErrorMessage = why.Code, new(why.Description)
}

// obstacle says why a partition is to have no election now, or is nil.
func (e *elections) obstacle(p id.Partition) *kerr.Error {
	snapshot := e.shard.Meta()
	if p == meta.ControlPartition {
		// It has no preferred leader, and this node has a replica of it.
		switch {
		case snapshot.Controller != id.NoNode:
			return kerr.ElectionNotNeeded
		case e.unclean:
			return nil
		}
		return kerr.PreferredLeaderNotAvailable
	}
	t := snapshot.TopicByID(p.Topic)
	if !has(t, p.Number) {
		return kerr.UnknownTopicOrPartition
	}
	live := func(node id.Node) bool { n := snapshot.Node(node); return n != nil && n.Live }
	state := &t.Partitions[p.Number]
	switch preferred := state.Replicas[0]; {
	case state.Leader == preferred, e.unclean && state.Leader != id.NoNode:
		return kerr.ElectionNotNeeded
	case e.unclean && !slices.ContainsFunc(state.Replicas, live):
		return kerr.EligibleLeadersNotAvailable
	case !e.unclean && (!live(preferred) || !slices.Contains(state.ISR, preferred)):
		return kerr.PreferredLeaderNotAvailable
	}
	return nil
}

func (e *elections) poll() {
	now := e.shard.Now()
	e.open = slices.DeleteFunc(e.open, func(el election) bool {
		// In mid-transfer a partition has no leader and no ISR, so other obstacles are waited out.
		switch why := e.obstacle(el.partition); {
		case why == kerr.ElectionNotNeeded:
		case why == kerr.UnknownTopicOrPartition:
			el.fail(why)
		case !now.Before(e.deadline):
			el.fail(kerr.RequestTimedOut)
		default:
			return false
		}
		return true
	})
	if len(e.open) == 0 || e.closed {
		e.reply(e.resp)
		return
	}
	v := e.newVisits()
	if now.Sub(e.asked) >= electionRetry {
		e.asked = now
		for _, el := range e.open {
			v.at(el.partition, func(owner *shard.Shard, finish func()) {
				owner.Elect(el.partition, e.unclean)
				finish()
			})
		}
	}
	v.run(func() { e.shard.Timers.Set(&e.timer, now.Add(electionPoll)) })
}
