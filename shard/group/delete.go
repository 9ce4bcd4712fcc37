package group

import (
	"cmp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/wal/batch"
)

// batchBytes keeps each batch of a large write well below the default limit on a batch.
const batchBytes = 256 << 10

// Delete removes a group that has no members, with its offsets.
func (c *Coordinator) Delete(now time.Time, groupID string, reply func(code int16)) {
	c.now = now
	switch g := c.find(groupID); {
	case g == nil:
		reply(kerr.GroupIDNotFound.Code)
	case g.state != empty:
		reply(kerr.NonEmptyGroup.Code)
	case g.busy():
		reply(kerr.CoordinatorLoadInProgress.Code)
	default:
		g.delete(reply)
	}
}

func (g *group) delete(done func(code int16)) {
	for memberID := range g.invited {
		g.uninvite(memberID)
	}
	if g.modern != nil {
		g.modern.retire()
	}
	emptySince := g.stateSince
	g.enter(dead)
	since := g.transitions
	var erased int16
	g.erase(g.slots(func(*slot) bool { return true }), func(code int16) { erased = code })
	g.c.write([]batch.Record{{Key: g.key()}}, func(code int16) {
		code = cmp.Or(erased, code)
		switch {
		case g.transitions != since: // a client has started the group afresh
		case code != 0:
			g.state, g.stateSince = empty, emptySince
		default:
			delete(g.c.groups, g.id)
		}
		done(code)
	})
}

// OffsetDelete removes offsets of the topics that a group does not consume.
func (c *Coordinator) OffsetDelete(now time.Time, _ Client, req *kmsg.OffsetDeleteRequest, reply func(*kmsg.OffsetDeleteResponse)) {
	c.now = now
	resp := &kmsg.OffsetDeleteResponse{Version: req.Version}
	finish := func(code int16) {
		if code != 0 {
			resp.ErrorCode, resp.Topics = code, nil
		}
		reply(resp)
	}
	switch g := c.find(req.Group); {
	case !validGroupID(req.Group):
		finish(kerr.InvalidGroupID.Code)
	case g == nil:
		finish(kerr.GroupIDNotFound.Code)
	case g.state != empty && g.protocolType != consumerType:
		finish(kerr.NonEmptyGroup.Code)
	default:
		var doomed []*slot
		resp.Topics, doomed = g.deletable(req.Topics)
		g.erase(doomed, finish)
	}
}

func (g *group) deletable(topics []kmsg.OffsetDeleteRequestTopic) (answers []kmsg.OffsetDeleteResponseTopic, doomed []*slot) {
	named := map[*slot]bool{}
	for _, rt := range topics {
		t, answer := g.c.topics.Topic(rt.Topic), kmsg.OffsetDeleteResponseTopic{Topic: rt.Topic}
		for _, p := range rt.Partitions {
			var code int16
			switch s := g.findSlot(rt.Topic, p.Partition); {
			case !hasPartition(t, p.Partition):
				code = kerr.UnknownTopicOrPartition.Code
			case g.mayConsume(rt.Topic):
				code = kerr.GroupSubscribedToTopic.Code
			case s != nil && !named[s]:
				doomed, named[s] = append(doomed, s), true
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		if len(answer.Partitions) > 0 {
			answers = append(answers, answer)
		}
	}
	return answers, doomed
}

// erase writes a tombstone for each slot, and then calls done with the first error.
func (g *group) erase(slots []*slot, done func(code int16)) {
	if len(slots) == 0 {
		done(0)
	}
	var failure int16
	for len(slots) > 0 {
		var records []batch.Record
		for size := 0; size < batchBytes && len(records) < len(slots); {
			s := slots[len(records)]
			s.writes++
			key := g.appendOffsetKey(nil, s)
			records = append(records, batch.Record{Key: key})
			size += len(key)
		}
		written, last := slots[:len(records)], len(records) == len(slots)
		slots = slots[len(records):]
		g.c.write(records, func(code int16) {
			for _, s := range written {
				if code == 0 {
					s.durable, s.doubtful = false, false
				}
				s.writes--
				g.release(s)
			}
			if failure = cmp.Or(failure, code); last {
				done(failure)
			}
		})
	}
}
