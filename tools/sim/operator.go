package main

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// newTopic takes a new name, as a request that got no answer may yet act on an old one.
func (c *cluster) newTopic() *topic {
	c.topicsMade++
	t := &topic{name: fmt.Sprint("t", c.topicsMade), policy: pick(c.rand, trimmed, trimmed, sized, aged, compacted, compacted),
		segmentBytes: pick(c.rand, 4<<10, 4<<10, 4<<10, 16<<10, 16<<10, 400<<10), replicas: pick(c.rand, 3, 3, 3, 2, 5)}
	if t.replicas > len(c.hosts) {
		t.replicas = 3
	}
	if c.layout != sturdy && c.chance(2) {
		t.replicas = map[layout]int{paired: 2, fragile: 1}[c.layout]
	}
	if t.minInSync = pick(c.rand, 1, 1, 2, 2, t.replicas); c.layout == sturdy && t.replicas == 2 {
		t.minInSync = 2
	}
	t.width.asked = int64(pick(c.rand, 1, 1, 2))
	return t
}

// operate makes one change through any node.
func (c *cluster) operate() {
	t := pick(c.rand, c.topics...)
	if i := slices.IndexFunc(c.topics, func(t *topic) bool { return t.state != present && !t.busy }); i >= 0 && c.chance(2) {
		t = c.topics[i]
	}
	switch {
	case t.busy || c.steady && t.state != present:
	case t.state == absent || t.state == creating:
		c.createTopic(t)
	case t.state == deleting || !c.steady && c.chance(20):
		c.deleteTopic(t)
	case t.policy == trimmed && c.chance(2):
		c.deleteRecords(pick(c.rand, t.partitions...))
	case !c.hasOffsets:
		c.findCoordinator()
	case c.chance(4):
		c.checkCommits()
	default:
		c.commitOffset(pick(c.rand, t.partitions...))
	}
}

func (c *cluster) createTopic(t *topic) {
	t.state, t.busy = creating, true
	req := c.creation(t)
	c.addTierConfigs(&req.Topics[0])
	req.TimeoutMillis = pick[int32](c.rand, 500, 30_000)
	request(c, c.anyHost(), req, func(resp *kmsg.CreateTopicsResponse) {
		if t.busy = false; resp == nil {
			return
		}
		switch answer := resp.Topics[0]; answer.ErrorCode {
		case 0:
			c.counts[adminChanges]++
			require(t.state == creating || t.id == answer.TopicID, errWrong, "%s was created twice", t)
			c.adopt(t, answer.TopicID)
		case kerr.TopicAlreadyExists.Code:
			c.poll(c.anyHost())
		case kerr.InvalidReplicationFactor.Code:
		default:
			tolerate("CreateTopics", answer.ErrorCode)
		}
	})
}

func (c *cluster) adopt(t *topic, topicID id.UUID) {
	t.state, t.id = present, topicID
	t.widen(int(t.width.asked), id.NoTerm)
	for _, p := range t.partitions {
		c.followed[p.id()] = p
		if g := c.groups[p.id()]; g != nil {
			p.epoch = g.term
		}
	}
}

func (c *cluster) deleteTopic(t *topic) {
	t.state, t.busy = deleting, true
	req := &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: 30_000, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: t.id}}}
	request(c, c.anyHost(), req, func(resp *kmsg.DeleteTopicsResponse) {
		if t.busy = false; resp == nil {
			return
		}
		code := resp.Topics[0].ErrorCode
		if tolerate("DeleteTopics", code); code == 0 {
			c.counts[adminChanges]++
			c.deleted = append(c.deleted, t.id)
		}
		if code == 0 || code == kerr.UnknownTopicID.Code {
			c.topics[slices.Index(c.topics, t)] = c.newTopic()
		}
	})
}

func (c *cluster) deleteRecords(p *partition) {
	h, below := c.guess(p), int64(pick(c.rand, len(p.log), c.rand.IntN(len(p.log)+1)))
	req, latest := p.trimming(below), c.latest(h, p.id())
	p.start.late = p.start.asked
	request(c, h, req, func(resp *kmsg.DeleteRecordsResponse) {
		if resp == nil {
			return
		}
		switch answer := resp.Topics[0].Partitions[0]; answer.ErrorCode {
		case 0:
			c.counts[adminChanges]++
			p.start.confirmed = max(p.start.confirmed, below, answer.LowWatermark)
		case kerr.OffsetOutOfRange.Code:
			require(!latest, errLost, "%s no longer reaches offset %d", p, below)
		default:
			c.excuse(p, "DeleteRecords", answer.ErrorCode)
		}
	})
}

func (c *cluster) findCoordinator() {
	if c.steady {
		return
	}
	request(c, c.anyHost(), findCoordinator(), func(resp *kmsg.FindCoordinatorResponse) {
		if resp != nil {
			tolerate("FindCoordinator", resp.ErrorCode)
			c.hasOffsets = c.hasOffsets || resp.ErrorCode == 0
		}
	})
}

// coordinator returns the last node that was elected for the offsets topic, or nil.
func (c *cluster) coordinator() *host {
	for _, h := range c.hosts {
		if h.process == nil {
			continue
		}
		if t := h.process.node.Shards[0].Meta().Topic(meta.OffsetsTopic); t != nil {
			if g := c.groups[id.Partition{Topic: t.ID}]; g != nil && g.leader != id.NoNode {
				return c.host(g.leader)
			}
		}
	}
	return nil
}

func (c *cluster) commitOffset(p *partition) {
	h := pick(c.rand, c.coordinator(), c.coordinator(), c.anyHost())
	if p.committing || h == nil {
		return
	}
	req := p.nextCommit()
	offset := p.commit.asked
	p.committing = true
	request(c, h, req, func(resp *kmsg.OffsetCommitResponse) {
		if p.committing = false; resp == nil {
			p.doubtful[offset] = true
			return
		}
		code := resp.Topics[0].Partitions[0].ErrorCode
		if tolerate("OffsetCommit", code); code == 0 {
			c.counts[adminChanges]++
			p.commit.confirmed = offset
		}
	})
}

// checkCommits requires that the coordinator has the offsets that were acknowledged before it was asked.
func (c *cluster) checkCommits() {
	if h := c.coordinator(); h != nil {
		check := c.commitsCheck()
		request(c, h, offsetFetch(), func(resp *kmsg.OffsetFetchResponse) {
			if resp != nil {
				if tolerate("OffsetFetch", resp.ErrorCode); resp.ErrorCode == 0 {
					check(resp)
				}
			}
		})
	}
}

func (c *cluster) commitsCheck() func(*kmsg.OffsetFetchResponse) {
	live := c.live()
	var confirmed []int64
	for _, p := range live {
		confirmed = append(confirmed, p.commit.confirmed)
	}
	return func(resp *kmsg.OffsetFetchResponse) {
		for i, p := range live {
			got := committedOffset(resp, p)
			require(got >= confirmed[i] || p.doubtful[got] || p.topic.state != present, errLost, "the committed offset of %s fell from %d to %d", p, confirmed[i], got)
			require(got <= p.commit.asked, errWrong, "the committed offset of %s is %d, and nobody asked for more than %d", p, got, p.commit.asked)
		}
	}
}
