package controller

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/config"
)

func TestEachOperationEditsATopic(t *testing.T) {
	n := start(t)
	n.createTopics(spec("t", 1, 1))
	overrides := func() config.Values { return n.Snapshot().Topic("t").Overrides }
	n.alter(topicKind, "t", opSet, "retention.ms= 07", "min.cleanable.dirty.ratio=1")
	n.alter(topicKind, "t", opAppend, "cleanup.policy=compact,delete")
	same(t, "set and append", overrides(), config.Values{"retention.ms": "7", "min.cleanable.dirty.ratio": "1.0", "cleanup.policy": "delete,compact"})
	n.alter(topicKind, "t", opDelete, "retention.ms", "min.cleanable.dirty.ratio")
	n.alter(topicKind, "t", opSubtract, "cleanup.policy=delete")
	same(t, "delete and subtract", overrides(), config.Values{"cleanup.policy": "compact"})

	ask[*kmsg.AlterConfigsResponse](n, &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
		ResourceType: topicKind, ResourceName: "t", Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: "flush.ms", Value: new("1")}}}}})
	same(t, "replace", overrides(), config.Values{"flush.ms": "1"})
}

func TestAlteringRefusesWhatKafkaRefuses(t *testing.T) {
	n := start(t)
	n.createTopics(spec("t", 1, 1))
	before := len(n.log)
	refused(t, "no such topic", n.alter(topicKind, "u", opSet, "retention.ms=1"), kerr.UnknownTopicOrPartition)
	refused(t, "bad name", n.alter(topicKind, "a b", opSet, "retention.ms=1"), kerr.InvalidTopicException)
	refused(t, "bad value", n.alter(topicKind, "t", opSet, "flush.ms=1", "retention.ms=x"), kerr.InvalidConfig)
	refused(t, "not a list", n.alter(topicKind, "t", opAppend, "retention.ms=1"), kerr.InvalidConfig)
	refused(t, "null", n.alter(topicKind, "t", opSet, "retention.ms"), kerr.InvalidRequest)
	refused(t, "repeated key", n.alter(topicKind, "t", opSet, "flush.ms=1", "flush.ms=2"), kerr.InvalidRequest)
	refused(t, "an unregistered node", n.alter(brokerKind, "2", opSet, "log.retention.ms=1"), kerr.InvalidRequest)
	refused(t, "not dynamic", n.alter(brokerKind, "1", opSet, "log.retention.hours=1"), kerr.InvalidRequest)
	refused(t, "bad default", n.alter(brokerKind, "", opSet, "log.segment.bytes=1"), kerr.InvalidRequest)
	refused(t, "a group", n.alter(kmsg.ConfigResourceTypeGroupConfig, "g", opSet, "a=b"), kerr.InvalidRequest)
	same(t, "records", len(n.log), before)
}

func TestBrokerDefaultsReachTheTopicsThatInheritThem(t *testing.T) {
	n := start(t)
	n.createTopics(spec("inherits", 1, 1), spec("own", 1, 1, "retention.ms=1"))
	before := n.Snapshot()
	n.alter(brokerKind, "", opSet, "log.retention.ms=5")
	s := n.Snapshot()
	if len(s.Changed) != 1 || s.Changed[0].Config.RetentionMs != 5 || s.Topic("own") != before.Topic("own") {
		t.Errorf("changed: %+v", s.Changed)
	}
	n.alter(brokerKind, "1", opSet, "log.retention.ms=6")
	same(t, "the node's default", n.Snapshot().Topic("inherits").Config.RetentionMs, 6)
	same(t, "the old snapshot", before.Topic("inherits").Config.RetentionMs, 604800000)
}

// shown prints the entries as value/source, then their synonyms likewise.
func shown(r kmsg.DescribeConfigsResponseResource) (text string) {
	for _, e := range r.Configs {
		text += fmt.Sprintf("%s/%d", *e.Value, e.Source)
		for _, s := range e.ConfigSynonyms {
			text += fmt.Sprintf(" %s=%s/%d", s.Name, *s.Value, s.Source)
		}
	}
	return text
}

func TestDescribeShowsWhereAValueCameFrom(t *testing.T) {
	n := start(t, "message.max.bytes=4", "log.retention.hours=1")
	n.createTopics(spec("t", 1, 1, "max.message.bytes=1", "compression.verify=false"))
	n.alter(brokerKind, "1", opSet, "message.max.bytes=2")
	n.alter(brokerKind, "", opSet, "message.max.bytes=3")
	const inherited = " message.max.bytes=2/2 message.max.bytes=3/3 message.max.bytes=4/4 message.max.bytes=1048588/5"
	same(t, "topic", shown(n.describe(topicKind, "t", "max.message.bytes")), "1/1 max.message.bytes=1/1"+inherited)
	same(t, "broker", shown(n.describe(brokerKind, "1", "message.max.bytes")), "2/2"+inherited)
	same(t, "cluster", shown(n.describe(brokerKind, "")), "3/3 message.max.bytes=3/3")
	same(t, "a default in hours", shown(n.describe(topicKind, "t", "retention.ms")), "3600000/5")
	n.alter(brokerKind, "", opSet, "log.retention.ms=9")
	same(t, "a default in two units", shown(n.describe(topicKind, "t", "retention.ms")),
		"9/3 log.retention.ms=9/3 log.retention.hours=1/4 log.retention.hours=168/5")
	own := n.describe(topicKind, "t", "compression.verify").Configs[0]
	if *own.Value != "false" || own.Source != kmsg.ConfigSourceDefaultConfig {
		t.Errorf("our own key shows as %s from %v, which a mirror would copy", *own.Value, own.Source)
	}
	if secret := n.describe(brokerKind, "1", "ssl.key.password").Configs[0]; !secret.IsSensitive || !secret.ReadOnly || secret.Value != nil {
		t.Errorf("a password shows as %+v", secret)
	}
}

func TestDescribeRefusesWhatIsNotHere(t *testing.T) {
	n := start(t)
	refused(t, "topic", n.describe(topicKind, "u").ErrorCode, kerr.UnknownTopicOrPartition)
	refused(t, "broker", n.describe(brokerKind, "2").ErrorCode, kerr.InvalidRequest)
	refused(t, "kind", n.describe(3, "x").ErrorCode, kerr.InvalidRequest)
	flood := slices.Repeat([]kmsg.DescribeConfigsRequestResource{{ResourceType: brokerKind, ResourceName: "1"}}, maxRepeats+2)
	resp := DescribeConfigs(n.Snapshot(), n.cfg, &kmsg.DescribeConfigsRequest{Resources: flood})
	refused(t, "repeats", resp.Resources[0].ErrorCode, kerr.InvalidRequest)
}

func TestListConfigResourcesFiltersByType(t *testing.T) {
	n := start(t)
	n.createTopics(spec("t", 1, 1))
	list := func(kinds ...int8) *kmsg.ListConfigResourcesResponse {
		return ListConfigResources(n.Snapshot(), n.cfg, &kmsg.ListConfigResourcesRequest{Version: 1, ResourceTypes: kinds})
	}
	same(t, "all", len(list().ConfigResources), 3)
	same(t, "topics", list(2).ConfigResources, []kmsg.ListConfigResourcesResponseConfigResource{{Name: "t", Type: 2}})
	refused(t, "unknown type", list(3).ErrorCode, kerr.UnsupportedVersion)
}

func TestATierTakesEveryTopicButTheInternalOne(t *testing.T) {
	const offsets = "__consumer_offsets"
	n := start(t, "tiered.url=file:///tier")
	n.autoCreate("t", offsets)
	for name, want := range map[string]bool{"t": true, offsets: false} {
		same(t, name, n.Snapshot().Topic(name).Config.Remote, want)
		same(t, name+" described", *n.describe(topicKind, name, "remote.storage.enable").Configs[0].Value == "true", want)
	}
	refused(t, "internal", n.alter(topicKind, offsets, opSet, "remote.storage.enable=true"), kerr.InvalidConfig)
	refused(t, "local beyond total", n.alter(topicKind, "t", opSet, "retention.ms=1", "local.retention.ms=2"), kerr.InvalidConfig)
	n.alter(topicKind, "t", opSet, "remote.storage.enable=false")
	same(t, "turned off", n.Snapshot().Topic("t").Config.Remote, false)
}
