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
	"millrace/shard/meta"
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

const threeVoters = "controller.quorum.voters=1@127.0.0.1:1,2@127.0.0.1:2,3@127.0.0.1:3"

// blank returns a node that has applied nothing.
func blank(t *testing.T, sets ...string) *node {
	t.Helper()
	cfg, err := config.Load("", sets)
	if err != nil {
		t.Fatal(err)
	}
	n := &node{Controller: New(cfg, rand.New(rand.NewPCG(1, 2))), t: t}
	n.SetCurrent()
	return n
}

// start returns node 1, registered.
func start(t *testing.T, sets ...string) *node {
	t.Helper()
	n := blank(t, sets...)
	n.join(broker(1, "", 2))
	return n
}

// cluster returns node 1 of three voters, with a live broker in each of the racks.
func cluster(t *testing.T, shards int, racks ...string) *node {
	t.Helper()
	n := blank(t, threeVoters)
	for i, rack := range racks {
		n.join(broker(id.Node(i+1), rack, shards))
	}
	return n
}

func member(node id.Node) id.Member { return id.Member{Node: node, Disk: id.UUID{byte(node)}} }

func broker(node id.Node, rack string, shards int) meta.Node {
	return meta.Node{Member: member(node), Rack: rack, Shards: shards, Endpoints: []meta.Endpoint{{Listener: "PLAINTEXT", Host: "localhost", Port: 1}}}
}

func (n *node) join(b meta.Node) {
	n.SetLive(b.Node, true)
	n.decide(RegisterRequest(b))
}

func (n *node) decide(request []byte) []byte {
	n.t.Helper()
	response, records := n.Decide(request)
	n.commit(records)
	return response
}

// idle checks that a request is decided without records.
func (n *node) idle(what string, request []byte) {
	n.t.Helper()
	_, records := n.Decide(request)
	same(n.t, "records for "+what, len(records), 0)
}

func ask[R kmsg.Response](n *node, req kmsg.Request) R {
	n.t.Helper()
	resp, _ := KafkaResponse(req, n.decide(KafkaRequest(req))).(R)
	return resp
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
	return ask[*kmsg.CreateTopicsResponse](n, &kmsg.CreateTopicsRequest{Version: 7, Topics: topics}).Topics
}

func (n *node) deleteTopics(topics ...kmsg.DeleteTopicsRequestTopic) []kmsg.DeleteTopicsResponseTopic {
	return ask[*kmsg.DeleteTopicsResponse](n, &kmsg.DeleteTopicsRequest{Version: 6, Topics: topics}).Topics
}

func (n *node) growTo(topic growth) int16 {
	return ask[*kmsg.CreatePartitionsResponse](n, &kmsg.CreatePartitionsRequest{Topics: []growth{topic}}).Topics[0].ErrorCode
}

func (n *node) autoCreate(names ...string) []int16 {
	return AutoCreateResponse(n.decide(AutoCreateRequest(names)))
}

// first creates a topic, and returns its first partition.
func (n *node) first(topic newTopic) id.Partition {
	n.t.Helper()
	created := n.createTopics(topic)[0]
	if created.ErrorCode != 0 {
		n.t.Fatalf("creating %s: %s", topic.Topic, *created.ErrorMessage)
	}
	return id.Partition{Topic: created.TopicID}
}

func (n *node) partition(p id.Partition) meta.Partition {
	return n.Snapshot().TopicByID(p.Topic).Partitions[p.Number]
}

func (n *node) alter(kind kmsg.ConfigResourceType, name string, op kmsg.IncrementalAlterConfigOp, settings ...string) int16 {
	a := alteration{ResourceType: kind, ResourceName: name}
	for _, entry := range spec("", 0, 0, settings...).Configs {
		a.Configs = append(a.Configs, edit{Name: entry.Name, Op: op, Value: entry.Value})
	}
	return ask[*kmsg.IncrementalAlterConfigsResponse](n, &kmsg.IncrementalAlterConfigsRequest{Resources: []alteration{a}}).Resources[0].ErrorCode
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
