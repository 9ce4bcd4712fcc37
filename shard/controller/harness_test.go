package controller

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/wal/batch"
)

const (
	topicKind  = kmsg.ConfigResourceTypeTopic
	brokerKind = kmsg.ConfigResourceTypeBroker
	opSet      = kmsg.IncrementalAlterConfigOpSet
	opDelete   = kmsg.IncrementalAlterConfigOpDelete
	opAppend   = kmsg.IncrementalAlterConfigOpAppend
	opSubtract = kmsg.IncrementalAlterConfigOpSubtract
)

type newTopic = kmsg.CreateTopicsRequestTopic

// node is a controller and the log that it has committed.
type node struct {
	*Controller
	t   *testing.T
	log []batch.Record
}

func start(t *testing.T, sets ...string) *node {
	t.Helper()
	cfg, err := config.Load("", sets)
	if err != nil {
		t.Fatal(err)
	}
	return &node{Controller: New(cfg, id.UUID{9}, rand.New(rand.NewPCG(1, 2))), t: t}
}

func (n *node) commit(records []batch.Record) {
	n.t.Helper()
	for _, r := range records {
		if err := n.Apply(r.Key, r.Value); err != nil {
			n.t.Fatal(err)
		}
	}
	n.log = append(n.log, records...)
}

// spec makes a topic to create. A setting is key=value, or a bare key for a null value.
func spec(name string, partitions int32, factor int16, settings ...string) newTopic {
	t := newTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: factor}
	for _, setting := range settings {
		key, value, hasValue := strings.Cut(setting, "=")
		entry := kmsg.CreateTopicsRequestTopicConfig{Name: key}
		if hasValue {
			entry.Value = &value
		}
		t.Configs = append(t.Configs, entry)
	}
	return t
}

func (n *node) createTopics(topics ...newTopic) []kmsg.CreateTopicsResponseTopic {
	resp, records := n.CreateTopics(&kmsg.CreateTopicsRequest{Version: 7, Topics: topics})
	n.commit(records)
	return resp.Topics
}

func (n *node) deleteTopics(topics ...kmsg.DeleteTopicsRequestTopic) []kmsg.DeleteTopicsResponseTopic {
	resp, records := n.DeleteTopics(&kmsg.DeleteTopicsRequest{Version: 6, Topics: topics})
	n.commit(records)
	return resp.Topics
}

func (n *node) growTo(topic kmsg.CreatePartitionsRequestTopic) int16 {
	resp, records := n.CreatePartitions(&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{topic}})
	n.commit(records)
	return resp.Topics[0].ErrorCode
}

func (n *node) alter(kind kmsg.ConfigResourceType, name string, op kmsg.IncrementalAlterConfigOp, settings ...string) int16 {
	a := alteration{ResourceType: kind, ResourceName: name}
	for _, entry := range spec("", 0, 0, settings...).Configs {
		a.Configs = append(a.Configs, edit{Name: entry.Name, Op: op, Value: entry.Value})
	}
	resp, records := n.IncrementalAlterConfigs(&kmsg.IncrementalAlterConfigsRequest{Resources: []alteration{a}})
	n.commit(records)
	return resp.Resources[0].ErrorCode
}

func (n *node) describe(kind kmsg.ConfigResourceType, name string, keys ...string) kmsg.DescribeConfigsResponseResource {
	return DescribeConfigs(n.Snapshot(), n.cfg, &kmsg.DescribeConfigsRequest{IncludeSynonyms: true,
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: keys}}}).Resources[0]
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func refused(t *testing.T, what string, got int16, want *kerr.Error) {
	t.Helper()
	if got != want.Code {
		t.Errorf("%s: got %v, want %s", what, kerr.ErrorForCode(got), want.Message)
	}
}
