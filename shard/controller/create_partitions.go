package controller

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/wal/batch"
)

// createPartitions decides on a CreatePartitions request, versions 0 to 3.
func (c *Controller) createPartitions(req *kmsg.CreatePartitionsRequest) (*kmsg.CreatePartitionsResponse, []batch.Record) {
	resp := &kmsg.CreatePartitionsResponse{Version: req.Version}
	answer := func(name string, why *refusal) {
		code, message := why.wire()
		if code == kerr.UnknownTopicOrPartition.Code {
			message = nil // as in Kafka
		}
		resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: name, ErrorCode: code, ErrorMessage: message})
	}
	wanted, repeated := splitRepeats(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic })
	for _, t := range repeated {
		answer(t.Topic, refuse(kerr.InvalidRequest, "Duplicate topic name."))
	}
	total := 0
	for _, want := range wanted {
		if t := c.byName[want.Topic]; t != nil {
			total += max(int(want.Count)-len(t.partitions), 0)
		}
	}
	p := c.newPlan()
	for _, t := range wanted {
		why := checkRequestSize(total)
		if why == nil {
			why = c.addPartitions(p, t)
		}
		answer(t.Topic, why)
	}
	return resp, unlessDry(req.ValidateOnly, p.finish())
}

func (c *Controller) addPartitions(p *plan, want kmsg.CreatePartitionsRequestTopic) *refusal {
	t := c.byName[want.Topic]
	if t == nil {
		return unknownTopic(want.Topic)
	}
	added := int(want.Count) - len(t.partitions)
	if added < 1 {
		return refuse(kerr.InvalidPartitions, "The topic %s already has %d partition(s); %d would not be an increase.",
			t.name, len(t.partitions), want.Count)
	}
	if want.Assignment != nil && len(want.Assignment) != added {
		return refuse(kerr.InvalidReplicaAssignment, "The request adds %d partition(s), but has %d assignment(s).", added, len(want.Assignment))
	}
	if want.Count > MaxPartitions {
		return refuse(kerr.PolicyViolation, "A topic may have at most %d partitions.", MaxPartitions)
	}
	var manual [][]int32
	for _, a := range want.Assignment {
		manual = append(manual, a.Replicas)
	}
	placed, why := p.place(t, added, t.factor(), manual)
	if why == nil {
		p.records = append(p.records, t.record(t.overrides, placed))
	}
	return why
}
