package broker_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"millrace/shard/broker/brokertest"
)

// clients is how one test reaches its brokers.
type clients struct {
	t       *testing.T
	ctx     context.Context
	connect func(...kgo.Opt) *kgo.Client
}

// user has one broker.
type user struct {
	*brokertest.Broker
	clients
}

func start(t *testing.T, settings ...string) user {
	t.Helper()
	t.Parallel()
	return newUser(t, settings...)
}

func newUser(t *testing.T, settings ...string) user {
	t.Helper()
	b := brokertest.Start(t, settings...)
	return user{b, clients{t, brokertest.Context(t), b.Client}}
}

// operator has a cluster.
type operator struct {
	*brokertest.Cluster
	clients
}

// prepare starts no node. Unless the settings say otherwise, leaders move only when they must, and a node that stops
// has crashed as far as the others know.
func prepare(t *testing.T, roles []string, settings ...string) operator {
	t.Helper()
	t.Parallel()
	c := brokertest.NewCluster(t, roles, append([]string{"controlled.shutdown.enable=false", "auto.leader.rebalance.enable=false",
		"offsets.topic.num.partitions=3"}, settings...)...)
	return operator{c, clients{t, brokertest.Context(t), c.Client}}
}

func startThree(t *testing.T, settings ...string) operator {
	t.Helper()
	o := prepare(t, slices.Repeat([]string{brokertest.Combined}, 3), settings...)
	o.Start(o.Nodes...)
	return o
}

func (u clients) must(errs ...error) {
	u.t.Helper()
	if err := errors.Join(errs...); err != nil {
		u.t.Fatal(err)
	}
}

// admin is a new client each time, so that no answer comes from its cache.
func (u clients) admin() *kadm.Client { return kadm.NewClient(u.connect()) }

// create makes a topic with "key=value" configs.
func (u clients) create(topic string, partitions int32, configs ...string) {
	u.t.Helper()
	values := map[string]*string{}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		values[key] = &value
	}
	_, err := u.admin().CreateTopic(u.ctx, partitions, 1, values, topic)
	u.must(err)
}

func (u clients) set(topic, key, value string) {
	u.t.Helper()
	answers, err := u.admin().AlterTopicConfigs(u.ctx, []kadm.AlterConfig{{Name: key, Value: &value}}, topic)
	u.must(err)
	u.must(answers[0].Err)
}

// noise returns records that do not compress, dealt out to the partitions in turn.
func noise(count, size int, partitions int32) (records []*kgo.Record) {
	random := rand.NewChaCha8([32]byte{})
	for i := range int32(count) {
		value := make([]byte, size)
		_, _ = random.Read(value) // it never fails
		records = append(records, &kgo.Record{Partition: i % partitions, Value: value})
	}
	return records
}

// produce sends the records to their partitions, and leaves their offsets in them.
func (u clients) produce(topic string, records []*kgo.Record, options ...kgo.Opt) {
	u.t.Helper()
	client := u.connect(append([]kgo.Opt{kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression())}, options...)...)
	defer client.Close()
	u.must(client.ProduceSync(u.ctx, records...).FirstErr())
}

// bounds returns the first offset of a partition, and the one after its last.
func (u clients) bounds(topic string, partition int32) (first, end int64) {
	u.t.Helper()
	admin := u.admin()
	defer admin.Close()
	firsts, err := admin.ListStartOffsets(u.ctx, topic)
	u.must(err, firsts.Error())
	ends, err := admin.ListEndOffsets(u.ctx, topic)
	u.must(err, ends.Error())
	return firsts[topic][partition].Offset, ends[topic][partition].Offset
}

// read returns a partition's records. It follows the batches' own offset ranges, as a consumer's position does, and
// fails if those do not lead to the partition's end.
func (u clients) read(topic string, partition int32) (records []*kgo.Record) {
	u.t.Helper()
	next, end := u.bounds(topic, partition)
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), 12) // the last that names its topics
	client := u.connect(kgo.MaxVersions(versions))
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(u.ctx, topic)
	u.must(err)
	leader := client.Broker(int(topics[topic].Partitions[partition].Leader))
	for next < end {
		request, wanted := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = partition, next, 1<<20
		request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
		request.MinBytes, request.MaxWaitMillis = 1, 10_000
		response, err := request.RequestWith(u.ctx, leader)
		u.must(err)
		got, after := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: next, Topic: topic, Partition: partition},
			&response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
		if u.must(got.Err); after <= next {
			u.t.Fatalf("a reader is stuck at offset %d of %d", next, end)
		}
		records, next = append(records, got.Records...), after
	}
	return records
}

// holds checks that the partitions of the records hold them at their offsets, and nothing else.
func (u clients) holds(topic string, records []*kgo.Record) {
	u.t.Helper()
	var byPartition [][]*kgo.Record
	for _, r := range records {
		for int(r.Partition) >= len(byPartition) {
			byPartition = append(byPartition, nil)
		}
		byPartition[r.Partition] = append(byPartition[r.Partition], r)
	}
	for partition, want := range byPartition {
		got := u.read(topic, int32(partition))
		if len(got) != len(want) {
			u.t.Fatalf("partition %d has %d records, want %d", partition, len(got), len(want))
		}
		for i, r := range got {
			if w := want[i]; r.Offset != w.Offset || !bytes.Equal(r.Key, w.Key) || !bytes.Equal(r.Value, w.Value) || (r.Value == nil) != (w.Value == nil) {
				u.t.Fatalf("partition %d has %q=%.20q at %d, want %q=%.20q at %d", partition, r.Key, r.Value, r.Offset, w.Key, w.Value, w.Offset)
			}
		}
	}
}

func (u clients) await(what string, done func() bool) {
	u.t.Helper()
	brokertest.Await(u.t, what, done)
}

func (u clients) glob(parts ...string) []string {
	u.t.Helper()
	paths, err := filepath.Glob(filepath.Join(parts...))
	u.must(err)
	return paths
}

// refused checks that a start with the setting fails, with each of the phrases in its message.
func (u user) refused(setting string, phrases ...string) {
	u.t.Helper()
	err := u.TryRestart(setting)
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			u.t.Fatalf("starting with %s: error %v, want %q in it", setting, err, phrase)
		}
	}
}
