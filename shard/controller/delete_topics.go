package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/wal/batch"
)

// target is a topic as a DeleteTopics request names it: by name, by id or, wrongly, by both or neither.
type target struct {
	name  string
	named bool
	id    id.UUID
}

func (t target) answer(why *refusal) kmsg.DeleteTopicsResponseTopic {
	item := kmsg.DeleteTopicsResponseTopic{TopicID: t.id}
	if t.named {
		item.Topic = &t.name
	}
	item.ErrorCode, item.ErrorMessage = why.wire()
	return item
}

// deleteTopics decides on a DeleteTopics request, versions 0 to 6.
func (c *Controller) deleteTopics(req *kmsg.DeleteTopicsRequest) (*kmsg.DeleteTopicsResponse, []batch.Record) {
	resp := &kmsg.DeleteTopicsResponse{Version: req.Version}
	answer := func(t target, why *refusal) { resp.Topics = append(resp.Topics, t.answer(why)) }
	var wellFormed []target
	for _, t := range targets(req) {
		if why := c.checkTarget(t, req.Version); why != nil {
			answer(t, why)
		} else {
			wellFormed = append(wellFormed, t)
		}
	}
	itself := func(t target) target { return t }
	wanted, repeated := splitRepeats(wellFormed, itself)
	for _, t := range repeated {
		answer(t, refuse(kerr.InvalidRequest, "Duplicate topic name or id."))
	}
	asked := tally(wellFormed, itself)
	var records []batch.Record
	for _, want := range wanted {
		t := c.byID[want.id]
		if want.named {
			t = c.byName[want.name]
		}
		switch {
		case t == nil && want.named:
			answer(want, unknownTopic(want.name))
		case t == nil:
			answer(want, refuse(kerr.UnknownTopicID, "No topic has the id %v.", want.id))
		case want.named && asked[target{id: t.id}] > 0:
			answer(target{t.name, true, t.id}, refuse(kerr.InvalidRequest, "The request names this topic twice: by name and by id."))
		case !want.named && asked[target{name: t.name, named: true}] == 1:
			// The case above answers for both.
		default:
			answer(target{t.name, true, t.id}, nil)
			records = append(records, record(topicKey(t.id), stored{Deleted: true}))
			records = append(records, t.grantTombstones()...)
		}
	}
	return resp, records
}

func targets(req *kmsg.DeleteTopicsRequest) []target {
	var all []target
	for _, name := range req.TopicNames {
		all = append(all, target{name: name, named: true})
	}
	for _, t := range req.Topics {
		if t.Topic == nil {
			all = append(all, target{id: t.TopicID})
		} else {
			all = append(all, target{*t.Topic, true, t.TopicID})
		}
	}
	return all
}

func (c *Controller) checkTarget(t target, version int16) *refusal {
	if !c.cfg.DeleteTopicEnable {
		kind := kerr.TopicDeletionDisabled
		if version < 3 { // which does not have that code
			kind = kerr.InvalidRequest
		}
		return refuse(kind, "Topic deletion is disabled: the broker has delete.topic.enable=false.")
	}
	if t.named == (t.id != id.UUID{}) {
		return refuse(kerr.InvalidRequest, "Give either a topic's name or its id, and not both.")
	}
	return nil
}
