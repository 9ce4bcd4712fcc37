package main

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var configScenarios = []scenario{
	{name: "configs/describe", apis: of(kmsg.DescribeConfigs), run: describeTopicConfigs},
	{name: "configs/replace", apis: of(kmsg.AlterConfigs), run: replaceConfigs},
	{name: "configs/edit", apis: of(kmsg.IncrementalAlterConfigs), run: editConfigs},
	{name: "configs/edit-wrong", apis: of(kmsg.IncrementalAlterConfigs), run: editConfigsWrongly},
	{name: "configs/list", apis: of(kmsg.ListConfigResources), run: listConfigResources},
	{name: "configs/describe-broker", apis: of(kmsg.DescribeConfigs), run: describeBrokerConfigs},
	{name: "configs/edit-broker", apis: of(kmsg.IncrementalAlterConfigs), alone: true, run: editBrokerConfigs},
}

type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

var (
	thisBroker  = resource{kmsg.ConfigResourceTypeBroker, strconv.Itoa(nodeID)}
	everyBroker = resource{kmsg.ConfigResourceTypeBroker, ""}
)

func topicResource(name string) resource { return resource{kmsg.ConfigResourceTypeTopic, name} }

// describeConfigs asks for the keys, or for all if there are none.
func describeConfigs(r resource, keys ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: r.kind, ResourceName: r.name, ConfigNames: keys}}}
}

func withSynonyms(req *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsRequest {
	req.IncludeSynonyms = true
	return req
}

type edit = kmsg.IncrementalAlterConfigsRequestResourceConfig

func set(key, value string) edit {
	return edit{Name: key, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value}
}

func unset(key string) edit { return edit{Name: key, Op: kmsg.IncrementalAlterConfigOpDelete} }

func appendTo(key, value string) edit {
	return edit{Name: key, Op: kmsg.IncrementalAlterConfigOpAppend, Value: &value}
}

func subtract(key, value string) edit {
	return edit{Name: key, Op: kmsg.IncrementalAlterConfigOpSubtract, Value: &value}
}

func alterIncrementally(r resource, edits ...edit) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: r.kind, ResourceName: r.name, Configs: edits}}}
}

func describeTopicConfigs(s *session) {
	t := topicResource(s.createTopic("t", 1, "retention.ms=90000000").name)
	s.ask("all keys", describeConfigs(t))
	s.ask("all keys with synonyms", withSynonyms(describeConfigs(t)))
	s.ask("known and unknown keys", describeConfigs(t, "segment.ms", "no.such.key"))
	documented := describeConfigs(t, "retention.ms")
	documented.IncludeDocumentation = true
	s.ask("documentation", documented)
	s.ask("internal topic", describeConfigs(topicResource(offsetsTopic), "cleanup.policy", "segment.bytes", "compression.type"))
	s.ask("unknown topic", describeConfigs(topicResource(s.name("unknown"))))
	s.ask("illegal name", describeConfigs(topicResource("no spaces")))
	s.ask("unknown kind", describeConfigs(resource{99, "x"}))
}

func describeBrokerConfigs(s *session) {
	s.ask("some keys", withSynonyms(describeConfigs(thisBroker, "num.partitions", "log.retention.ms", "log.retention.hours",
		"message.max.bytes", "log.dirs", "listeners", "node.id", "ssl.key.password")))
	s.ask("all keys", describeConfigs(thisBroker))
	s.ask("cluster defaults", describeConfigs(everyBroker))
	s.ask("another broker", describeConfigs(resource{thisBroker.kind, "9"}))
	s.ask("not a number", describeConfigs(resource{thisBroker.kind, "one"}))
}

func replaceConfigs(s *session) {
	t := topicResource(s.createTopic("t", 1, "retention.ms=90000000").name)
	replace := func(r resource, settings ...string) *kmsg.AlterConfigsRequest {
		rr := kmsg.AlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
		for _, setting := range settings {
			key, value := splitSetting(setting)
			rr.Configs = append(rr.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: key, Value: value})
		}
		return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{rr}}
	}
	s.ask("replace", replace(t, "max.message.bytes=500"))
	s.ask("unknown key", replace(t, "no.such.key=1"))
	s.ask("bad value", replace(t, "retention.ms=soon"))
	s.ask("null value", replace(t, "retention.ms"))
	s.ask("a key twice", replace(t, "retention.ms=1", "retention.ms=2"))
	s.ask("unknown topic", replace(topicResource(s.name("unknown")), "retention.ms=1"))
	s.ask("unknown kind", replace(resource{99, "x"}, "retention.ms=1"))
	// Naming a resource twice is left out: Kafka neither answers nor closes the connection.
	dry := replace(t, "segment.ms=80000")
	dry.ValidateOnly = true
	s.ask("validate only", dry)
	s.settle()
	s.ask("the outcome", describeConfigs(t, "retention.ms", "max.message.bytes", "segment.ms"))
	s.ask("the limit applies", produce(s.lookUp(t.name), 0, s.batch(1, padded(500))))
}

func editConfigs(s *session) {
	t := topicResource(s.createTopic("t", 1, "retention.ms=90000000").name)
	change := func(label string, req *kmsg.IncrementalAlterConfigsRequest) {
		s.ask(label, req)
		s.settle()
		s.ask("after "+label, describeConfigs(t, "retention.ms", "segment.ms", "cleanup.policy"))
	}
	change("set and append", alterIncrementally(t, set("segment.ms", "70000"), appendTo("cleanup.policy", "compact")))
	change("append what is there", alterIncrementally(t, appendTo("cleanup.policy", "compact,delete")))
	change("delete and subtract", alterIncrementally(t, unset("retention.ms"), unset("flush.ms"), subtract("cleanup.policy", "delete")))
	change("one bad of two", alterIncrementally(t, set("segment.ms", "80000"), set("retention.ms", "soon")))
	dry := alterIncrementally(t, set("segment.ms", "90000"))
	dry.ValidateOnly = true
	change("validate only", dry)
}

func editConfigsWrongly(s *session) {
	t := topicResource(s.createTopic("t", 1).name)
	s.ask("no edits", alterIncrementally(t))
	s.ask("unknown key", alterIncrementally(t, set("no.such.key", "1")))
	s.ask("delete an unknown key", alterIncrementally(t, unset("no.such.key")))
	s.ask("out of range", alterIncrementally(t, set("min.cleanable.dirty.ratio", "2")))
	s.ask("null value", alterIncrementally(t, edit{Name: "retention.ms"}))
	s.ask("append to a number", alterIncrementally(t, appendTo("retention.ms", "1")))
	s.ask("append a bad item", alterIncrementally(t, appendTo("cleanup.policy", "shred")))
	s.ask("a key twice", alterIncrementally(t, set("retention.ms", "1"), unset("retention.ms")))
	s.ask("unknown operation", alterIncrementally(t, edit{Name: "retention.ms", Op: 9, Value: new("1")}))
	s.ask("unknown topic", alterIncrementally(topicResource(s.name("unknown")), set("retention.ms", "1")))
	s.ask("unknown kind", alterIncrementally(resource{99, "x"}, set("retention.ms", "1")))
	twice := alterIncrementally(t, set("segment.ms", "70000"))
	twice.Resources = slices.Repeat(twice.Resources, 2)
	s.ask("a resource twice", twice)
}

func editBrokerConfigs(s *session) {
	const key = "log.retention.ms"
	t := topicResource(s.createTopic("t", 1).name)
	s.ask("set for all brokers", alterIncrementally(everyBroker, set(key, "700000000")))
	s.ask("set for this broker", alterIncrementally(thisBroker, set(key, "800000000")))
	s.ask("a key that needs a restart", alterIncrementally(thisBroker, set("node.id", "2")))
	s.ask("bad value", alterIncrementally(thisBroker, set(key, "soon")))
	s.ask("another broker", alterIncrementally(resource{thisBroker.kind, "9"}, set(key, "1")))
	s.settle()
	s.ask("the cluster defaults", withSynonyms(describeConfigs(everyBroker, key)))
	s.ask("the broker", withSynonyms(describeConfigs(thisBroker, key)))
	s.ask("a topic inherits", withSynonyms(describeConfigs(t, "retention.ms")))
	s.ask("delete for all brokers", alterIncrementally(everyBroker, unset(key)))
	s.ask("delete for this broker", alterIncrementally(thisBroker, unset(key)))
	s.settle()
	s.ask("the topic afterwards", withSynonyms(describeConfigs(t, "retention.ms")))
}

func listConfigResources(s *session) {
	s.createTopic("t", 1)
	kinds := func(kinds ...int8) *kmsg.ListConfigResourcesRequest {
		return &kmsg.ListConfigResourcesRequest{ResourceTypes: kinds}
	}
	s.ask("every kind", kinds())
	s.ask("topics", kinds(int8(kmsg.ConfigResourceTypeTopic)))
	s.ask("brokers", kinds(int8(kmsg.ConfigResourceTypeBroker)))
	s.ask("unknown kind", kinds(99))
}
