package controller

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

func checkRequestSize(partitions int) *refusal {
	if partitions > maxRequestPartitions {
		return refuse(kerr.PolicyViolation, "Excessively large number of partitions per request: %d, and the limit is %d. Add them in steps.",
			partitions, maxRequestPartitions)
	}
	return nil
}

// createTopics decides on a CreateTopics request, versions 0 to 7.
func (c *Controller) createTopics(req *kmsg.CreateTopicsRequest) (*kmsg.CreateTopicsResponse, []batch.Record) {
	resp := &kmsg.CreateTopicsResponse{Version: req.Version}
	fail := func(name string, why *refusal) { resp.Topics = append(resp.Topics, notCreated(name, why)) }
	wanted, repeated := splitRepeats(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	total := 0
	for _, t := range wanted {
		total += max(c.partitionCount(t), 0)
	}
	if why := checkRequestSize(total); why != nil {
		for _, t := range req.Topics {
			fail(t.Topic, why)
		}
		return resp, nil
	}
	// Describing the settings is most of the cost of a request for many topics, which seldom set any.
	p, plain := c.newPlan(), createdConfigs(c.layers(nil), nil)
	for _, t := range wanted {
		topicID, overrides, why := c.create(p, t)
		if why != nil {
			fail(t.Topic, why)
			continue
		}
		configs := plain
		if len(overrides) > 0 {
			configs = createdConfigs(c.layers(overrides), requested(t))
		}
		resp.Topics = append(resp.Topics, kmsg.CreateTopicsResponseTopic{
			Topic:             t.Topic,
			TopicID:           topicID,
			NumPartitions:     int32(c.partitionCount(t)),
			ReplicationFactor: int16(c.replicationFactor(t)),
			Configs:           configs,
		})
	}
	for _, t := range repeated {
		fail(t.Topic, refuse(kerr.InvalidRequest, "Duplicate topic name."))
	}
	return resp, unlessDry(req.ValidateOnly, p.finish())
}

func notCreated(name string, why *refusal) kmsg.CreateTopicsResponseTopic {
	answer := kmsg.NewCreateTopicsResponseTopic()
	answer.Topic, answer.Configs = name, []kmsg.CreateTopicsResponseTopicConfig{}
	answer.ErrorCode, answer.ErrorMessage = why.wire()
	return answer
}

// autoCreate decides to create topics with the default settings. A topic that exists by now gets code 0.
func (c *Controller) autoCreate(names []string) (codes []int16, records []batch.Record) {
	p := c.newPlan()
	decided := map[string]int16{}
	for _, name := range names {
		if _, done := decided[name]; !done && c.byName[name] == nil {
			t := c.defaultTopic(name)
			why := checkRequestSize(p.added + c.partitionCount(t))
			if why == nil {
				_, _, why = c.create(p, t)
			}
			decided[name], _ = why.wire()
		}
		codes = append(codes, decided[name])
	}
	return codes, p.finish()
}

func (c *Controller) defaultTopic(name string) kmsg.CreateTopicsRequestTopic {
	if name != meta.OffsetsTopic {
		return kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
	}
	factor := c.layers(nil).BrokerNumber("offsets.topic.replication.factor")
	if c.cfg.Alone() && len(c.nodes) == 1 {
		factor = 1 // a lone node would wait for ever for the brokers that a cluster's file asks for
	}
	return kmsg.CreateTopicsRequestTopic{
		Topic:             name,
		NumPartitions:     c.cfg.OffsetsTopicPartitions,
		ReplicationFactor: int16(factor),
		Configs: []kmsg.CreateTopicsRequestTopicConfig{
			{Name: "cleanup.policy", Value: new("compact")},
			{Name: "compression.type", Value: new("producer")},
			{Name: "segment.bytes", Value: new(strconv.FormatInt(c.cfg.OffsetsTopicSegmentBytes, 10))},
		},
	}
}

func (c *Controller) partitionCount(t kmsg.CreateTopicsRequestTopic) int {
	switch {
	case len(t.ReplicaAssignment) > 0:
		return len(t.ReplicaAssignment)
	case t.NumPartitions == -1:
		return int(c.cfg.NumPartitions)
	}
	return int(t.NumPartitions)
}

func (c *Controller) replicationFactor(t kmsg.CreateTopicsRequestTopic) int {
	switch {
	case len(t.ReplicaAssignment) > 0:
		return len(t.ReplicaAssignment[0].Replicas)
	case t.ReplicationFactor == -1:
		return c.layers(nil).BrokerNumber("default.replication.factor")
	}
	return int(t.ReplicationFactor)
}

// create adds a topic to the plan. It checks in Kafka's order, which decides the code when several things are wrong.
func (c *Controller) create(p *plan, t kmsg.CreateTopicsRequestTopic) (id.UUID, config.Values, *refusal) {
	if why := c.checkNewName(t.Topic); why != nil {
		return id.UUID{}, nil, why
	}
	var edits []edit
	last := requested(t)
	for _, name := range slices.Sorted(maps.Keys(last)) {
		edits = append(edits, edit{Name: name, Value: last[name]})
	}
	overrides, why := c.editTopic(t.Topic, nil, edits)
	if why != nil {
		return id.UUID{}, nil, why
	}
	manual, why := c.checkPlacement(t)
	if why != nil {
		return id.UUID{}, nil, why
	}
	created := &topic{id: p.drawID(), name: t.Topic}
	placed, why := p.place(created, c.partitionCount(t), c.replicationFactor(t), manual)
	if why != nil {
		return id.UUID{}, nil, why
	}
	p.serial++
	p.records = append(p.records, created.record(overrides, placed))
	return created.id, overrides, nil
}

func (c *Controller) checkNewName(name string) *refusal {
	if name == meta.ControlTopic {
		return refuse(kerr.InvalidRequest, "Creation of internal topic %s is prohibited.", name)
	}
	if why := checkTopicName(name); why != nil {
		return why
	}
	if c.byName[name] != nil {
		return refuse(kerr.TopicAlreadyExists, "Topic '%s' already exists.", name)
	}
	if others := c.lookalikes[flatten(name)]; len(others) > 0 {
		return refuse(kerr.InvalidTopicException, "Topic '%s' collides with existing topic: %s. Names must differ in more than '.' and '_'.", name, others[0])
	}
	return nil
}

// checkPlacement returns the replicas that the request gives each partition, or nil if it leaves them to us.
func (c *Controller) checkPlacement(t kmsg.CreateTopicsRequestTopic) ([][]int32, *refusal) {
	switch {
	case len(t.ReplicaAssignment) > 0:
		return assignment(t)
	case c.replicationFactor(t) < 1:
		return nil, refuse(kerr.InvalidReplicationFactor, "Replication factor must be larger than 0, or -1 to use the default value.")
	case c.partitionCount(t) < 1:
		return nil, refuse(kerr.InvalidPartitions, "Number of partitions must be larger than 0, or -1 to use the default value.")
	}
	return nil, nil
}

func assignment(t kmsg.CreateTopicsRequestTopic) ([][]int32, *refusal) {
	if t.ReplicationFactor != -1 || t.NumPartitions != -1 {
		return nil, refuse(kerr.InvalidRequest, "With a manual partition assignment, the replication factor and the number of partitions must both be -1.")
	}
	manual, seen := make([][]int32, len(t.ReplicaAssignment)), make([]bool, len(t.ReplicaAssignment))
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(seen) || seen[a.Partition] {
			return nil, refuse(kerr.InvalidReplicaAssignment, "The assignment must have each partition from 0 to %d once, and partition %d does not fit that.",
				len(seen)-1, a.Partition)
		}
		manual[a.Partition], seen[a.Partition] = a.Replicas, true
	}
	return manual, nil
}

// requested returns a new topic's settings as the request spells them. The last of two equal keys wins.
func requested(t kmsg.CreateTopicsRequestTopic) map[string]*string {
	last := make(map[string]*string, len(t.Configs))
	for _, setting := range t.Configs {
		last[setting.Name] = setting.Value
	}
	return last
}

func createdConfigs(l config.Layers, spelled map[string]*string) []kmsg.CreateTopicsResponseTopicConfig {
	entries := l.DescribeTopic()
	configs := make([]kmsg.CreateTopicsResponseTopicConfig, len(entries))
	for i, e := range entries {
		configs[i] = kmsg.CreateTopicsResponseTopicConfig{Name: e.Key.Name, Value: cmp.Or(spelled[e.Key.Name], e.Value), Source: int8(e.Origin)}
	}
	return configs
}

// unlessDry drops the records of a request that only asked whether it would succeed.
func unlessDry(validateOnly bool, records []batch.Record) []batch.Record {
	if validateOnly {
		return nil
	}
	return records
}
