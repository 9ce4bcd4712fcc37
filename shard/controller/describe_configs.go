package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/config"
	"millrace/shard/meta"
)

// maxRepeats is how many resources of one DescribeConfigs request may repeat an earlier one. Without it a few
// bytes, sent over and over, could ask for an answer of any size.
const maxRepeats = 100

// DescribeConfigs answers a DescribeConfigs request, versions 0 to 4, from a snapshot. Any shard may call it.
func DescribeConfigs(s *meta.Snapshot, cfg *config.Broker, req *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsResponse {
	resp := &kmsg.DescribeConfigsResponse{Version: req.Version}
	distinct := tally(req.Resources, func(r kmsg.DescribeConfigsRequestResource) resource { return resource{r.ResourceType, r.ResourceName} })
	var tooMany *refusal
	if len(req.Resources)-len(distinct) > maxRepeats {
		tooMany = refuse(kerr.InvalidRequest, "The request repeats resources more than %d times. Name each once.", maxRepeats)
	}
	for _, r := range req.Resources {
		var entries []config.Entry
		why := tooMany
		if why == nil {
			entries, why = describe(s, cfg, resource{r.ResourceType, r.ResourceName})
		}
		answer := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = why.wire()
		if why == nil {
			answer.ErrorMessage = new("") // in this API alone, Kafka's success has an empty message and not a null one
		}
		for _, e := range entries {
			if len(r.ConfigNames) == 0 || slices.Contains(r.ConfigNames, e.Key.Name) {
				readOnly := r.ResourceType == kmsg.ConfigResourceTypeBroker && !e.Key.Dynamic()
				answer.Configs = append(answer.Configs, wireEntry(e, readOnly, req.IncludeSynonyms))
			}
		}
		resp.Resources = append(resp.Resources, answer)
	}
	return resp
}

func describe(s *meta.Snapshot, cfg *config.Broker, r resource) ([]config.Entry, *refusal) {
	layers := s.Defaults
	switch r.kind {
	case kmsg.ConfigResourceTypeTopic:
		if why := checkTopicName(r.name); why != nil {
			return nil, why
		}
		t := s.Topic(r.name)
		if t == nil {
			return nil, unknownTopic(r.name)
		}
		layers.Topic, layers.Internal = t.Overrides, t.Internal
		return layers.DescribeTopic(), nil
	case kmsg.ConfigResourceTypeBroker:
		if r.name == "" {
			return layers.DescribeCluster(), nil
		}
		if why := checkBrokerName(cfg, r.name); why != nil {
			return nil, why
		}
		return layers.DescribeBroker(), nil
	case kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeGroupConfig:
		// Kafka has these and we have no settings for them, so tools that walk every kind get an empty list.
		if r.name == "" {
			return nil, refuse(kerr.InvalidRequest, "The name of a %v resource must not be empty.", r.kind)
		}
		if r.kind == kmsg.ConfigResourceTypeBrokerLogger {
			return nil, checkBrokerName(cfg, r.name)
		}
		return nil, nil
	}
	return nil, refuse(kerr.InvalidRequest, "Unsupported resource type: %d", r.kind)
}

// checkBrokerName allows this node's id alone, since no other node's file is known here. Clients ask the node itself.
func checkBrokerName(cfg *config.Broker, name string) *refusal {
	if node, ok := parseNode(name); !ok || node != cfg.NodeID {
		return refuse(kerr.InvalidRequest, "Unexpected broker id: expected %d or an empty string, but received %s", cfg.NodeID, name)
	}
	return nil
}

func wireEntry(e config.Entry, readOnly, withSynonyms bool) kmsg.DescribeConfigsResponseResourceConfig {
	out := kmsg.DescribeConfigsResponseResourceConfig{
		Name:        e.Key.Name,
		Value:       e.Value,
		ReadOnly:    readOnly,
		IsDefault:   e.Source == kmsg.ConfigSourceDefaultConfig,
		Source:      e.Source,
		IsSensitive: e.Key.Type == kmsg.ConfigTypePassword,
		ConfigType:  e.Key.Type,
	}
	if withSynonyms {
		for _, s := range e.Synonyms {
			out.ConfigSynonyms = append(out.ConfigSynonyms,
				kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{Name: s.Name, Value: &s.Value, Source: s.Source})
		}
	}
	return out
}

// ListConfigResources answers a ListConfigResources request, versions 0 and 1, from a snapshot. Any shard may call it.
func ListConfigResources(s *meta.Snapshot, _ *config.Broker, req *kmsg.ListConfigResourcesRequest) *kmsg.ListConfigResourcesResponse {
	resp := &kmsg.ListConfigResourcesResponse{Version: req.Version}
	if req.Version == 0 { // lists client metrics subscriptions alone, and there are none
		return resp
	}
	asked := tally(req.ResourceTypes, func(kind int8) kmsg.ConfigResourceType { return kmsg.ConfigResourceType(kind) })
	for kind := range asked {
		if _, err := kmsg.ParseConfigResourceType(kind.String()); err != nil {
			resp.ErrorCode = kerr.UnsupportedVersion.Code
			return resp
		}
	}
	list := func(kind kmsg.ConfigResourceType, name string) {
		if len(asked) == 0 || asked[kind] > 0 {
			resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
		}
	}
	for _, kind := range []kmsg.ConfigResourceType{kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigResourceTypeBroker} {
		for _, n := range s.Nodes {
			if n.Live && n.IsBroker() {
				list(kind, nodeName(n.Node))
			}
		}
	}
	for t := range s.Topics() {
		list(kmsg.ConfigResourceTypeTopic, t.Name)
	}
	return resp
}
