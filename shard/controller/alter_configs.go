package controller

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/config"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

// edit is one change to one key. Its zero Op sets the value.
type edit = kmsg.IncrementalAlterConfigsRequestResourceConfig

// alteration is the edits to one resource.
type alteration = kmsg.IncrementalAlterConfigsRequestResource

// outcome is the answer to an alteration.
type outcome = kmsg.IncrementalAlterConfigsResponseResource

type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// alterConfigs decides on an AlterConfigs request, versions 0 to 2, which replaces all of a resource's overrides.
func (c *Controller) alterConfigs(req *kmsg.AlterConfigsRequest) (*kmsg.AlterConfigsResponse, []batch.Record) {
	alterations := make([]alteration, len(req.Resources))
	for i, r := range req.Resources {
		alterations[i] = alteration{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		for _, setting := range r.Configs {
			alterations[i].Configs = append(alterations[i].Configs, edit{Name: setting.Name, Value: setting.Value})
		}
	}
	answers, records := c.alterAll(alterations, true)
	resp := &kmsg.AlterConfigsResponse{Version: req.Version}
	for _, answer := range answers {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource(answer))
	}
	return resp, unlessDry(req.ValidateOnly, records)
}

// incrementalAlterConfigs decides on an IncrementalAlterConfigs request, versions 0 and 1.
func (c *Controller) incrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest) (*kmsg.IncrementalAlterConfigsResponse, []batch.Record) {
	answers, records := c.alterAll(req.Resources, false)
	return &kmsg.IncrementalAlterConfigsResponse{Version: req.Version, Resources: answers}, unlessDry(req.ValidateOnly, records)
}

func (c *Controller) alterAll(all []alteration, replace bool) (answers []outcome, records []batch.Record) {
	times := tally(all, func(a alteration) resource { return resource{a.ResourceType, a.ResourceName} })
	for _, a := range all {
		var change batch.Record
		why := checkEdits(a.Configs)
		switch {
		case times[resource{a.ResourceType, a.ResourceName}] > 1:
			why = refuse(kerr.InvalidRequest, "Each resource must appear at most once.")
		case why != nil:
		case a.ResourceType == kmsg.ConfigResourceTypeTopic:
			change, why = c.alterTopic(a, replace)
		case a.ResourceType == kmsg.ConfigResourceTypeBroker:
			change, why = c.alterBroker(a, replace)
		default:
			why = refuse(kerr.InvalidRequest, "Resource type %d has no settings to alter here: only topics and brokers do.", a.ResourceType)
		}
		if why == nil {
			records = append(records, change)
		}
		answers = append(answers, altered(resource{a.ResourceType, a.ResourceName}, why))
	}
	return answers, records
}

func altered(r resource, why *refusal) outcome {
	answer := outcome{ResourceType: r.kind, ResourceName: r.name}
	answer.ErrorCode, answer.ErrorMessage = why.wire()
	return answer
}

func checkEdits(edits []edit) *refusal {
	times := tally(edits, func(e edit) string { return e.Name })
	for _, e := range edits {
		switch {
		case times[e.Name] > 1:
			return refuse(kerr.InvalidRequest, "Duplicate config key: %s", e.Name)
		case e.Op < kmsg.IncrementalAlterConfigOpSet || e.Op > kmsg.IncrementalAlterConfigOpSubtract:
			return refuse(kerr.InvalidRequest, "Unknown operation %d for: %s", e.Op, e.Name)
		case e.Value == nil && e.Op != kmsg.IncrementalAlterConfigOpDelete:
			return refuse(kerr.InvalidRequest, "Null value not supported for: %s", e.Name)
		}
	}
	return nil
}

func (c *Controller) alterTopic(a alteration, replace bool) (batch.Record, *refusal) {
	if a.ResourceName == "" {
		return batch.Record{}, refuse(kerr.InvalidRequest, "A topic resource needs a name. Defaults for topics are set on the broker resource.")
	}
	if why := checkTopicName(a.ResourceName); why != nil {
		return batch.Record{}, why
	}
	t := c.byName[a.ResourceName]
	var before config.Values
	if t != nil && !replace {
		before = t.overrides
	}
	overrides, why := c.editTopic(a.ResourceName, before, a.Configs)
	switch {
	case why != nil:
		return batch.Record{}, why
	case t == nil:
		return batch.Record{}, unknownTopic(a.ResourceName)
	}
	return t.record(overrides, nil), nil
}

// editTopic returns a topic's overrides after the edits.
func (c *Controller) editTopic(name string, before config.Values, edits []edit) (config.Values, *refusal) {
	after, why := applyEdits(config.TopicKeys, before, edits, kerr.InvalidConfig)
	if why != nil || len(after) == 0 { // the defaults were checked when they were set
		return after, why
	}
	layers := c.layers(after)
	layers.Internal = name == meta.OffsetsTopic
	if err := layers.Check(); err != nil {
		return nil, refuse(kerr.InvalidConfig, "%v", err)
	}
	return after, nil
}

func (c *Controller) alterBroker(a alteration, replace bool) (batch.Record, *refusal) {
	node, isNode := parseNode(a.ResourceName)
	if _, registered := c.nodes[node]; a.ResourceName != "" && (!isNode || !registered) {
		return batch.Record{}, refuse(kerr.InvalidRequest, "Unexpected broker id: expected a registered node's or an empty string, but received %s", a.ResourceName)
	}
	var fixed []string
	for _, e := range a.Configs {
		if k := config.BrokerKeys.Find(e.Name); e.Op != kmsg.IncrementalAlterConfigOpDelete && (k == nil || !k.Dynamic()) {
			fixed = append(fixed, e.Name)
		}
	}
	if fixed != nil {
		return batch.Record{}, refuse(kerr.InvalidRequest, "Cannot update these configs dynamically: %v. Only the defaults for topics can be.", fixed)
	}
	layers, key := c.layers(nil), brokerPrefix
	layer := &layers.Cluster
	if isNode {
		layers.Node = c.byNode[node]
		layer, key = &layers.Node, brokerPrefix+nodeName(node)
	}
	if replace {
		*layer = nil
	}
	var why *refusal
	if *layer, why = applyEdits(config.BrokerKeys, *layer, a.Configs, kerr.InvalidRequest); why != nil {
		return batch.Record{}, why
	}
	if err := layers.Check(); err != nil {
		return batch.Record{}, refuse(kerr.InvalidRequest, "%v", err)
	}
	return record(key, stored{Configs: *layer}), nil
}

// applyEdits returns the values after the edits. Kafka's code for a bad value depends on the kind of resource.
func applyEdits(keys config.Table, before config.Values, edits []edit, badValue *kerr.Error) (config.Values, *refusal) {
	after := config.Values{}
	maps.Copy(after, before)
	for _, e := range edits {
		k := keys.Find(e.Name)
		switch {
		case e.Op == kmsg.IncrementalAlterConfigOpDelete:
			delete(after, e.Name)
			continue
		case e.Value == nil:
			return nil, refuse(kerr.InvalidConfig, "Null value not supported for: %s", e.Name)
		case k == nil:
			return nil, refuse(kerr.InvalidConfig, "Unknown topic config name: %s", e.Name)
		case e.Op != kmsg.IncrementalAlterConfigOpSet && k.Type != kmsg.ConfigTypeList:
			return nil, refuse(kerr.InvalidConfig, "Can't %v to key %s because its type is not LIST.", e.Op, e.Name)
		}
		current, set := after[e.Name]
		if !set {
			current = k.Default()
		}
		value := edited(current, e)
		if len(value) > math.MaxInt16 {
			return nil, refuse(kerr.InvalidConfig, "The value of %s is longer than the limit of %d bytes.", e.Name, math.MaxInt16)
		}
		var err error
		if after[e.Name], err = k.Parse(value); err != nil {
			return nil, refuse(badValue, "%v", err)
		}
	}
	return after, nil
}

// edited returns a value after a set, an append or a subtraction.
func edited(current string, e edit) string {
	if e.Op == kmsg.IncrementalAlterConfigOpSet {
		return *e.Value
	}
	items, given := config.SplitList(current), config.SplitList(*e.Value)
	if e.Op == kmsg.IncrementalAlterConfigOpAppend {
		return strings.Join(append(items, given...), ",") // parsing drops the repeats
	}
	drop := tally(given, func(item string) string { return item })
	return strings.Join(slices.DeleteFunc(items, func(item string) bool { return drop[item] > 0 }), ",")
}
