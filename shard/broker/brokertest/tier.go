package brokertest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/kafka"
	"millrace/tiered"
	"millrace/tiered/objstore"
)

// Merging is the setting that turns merging on again after BriskTier.
const Merging = "tiered.merge.bandwidth.percent=100"

// BriskTier returns the settings of a store with those that make the tier act within moments, and merge nothing.
func BriskTier(store []string, more ...string) []string {
	return slices.Concat(store, []string{"tiered.upload.interval.ms=50", "tiered.merge.min.age.ms=0", "tiered.merge.bandwidth.percent=0",
		"log.retention.check.interval.ms=50", "log.cleaner.backoff.ms=50"}, more)
}

// Tier returns this broker's account of the tier, with the objects of every replica.
func (b *Broker) Tier() *kafka.TierReport {
	b.t.Helper()
	req := &kmsg.DescribeLogDirsRequest{}
	kafka.AskTier(req, kafka.TierObjects)
	report, err := kafka.TierOf(Ask[*kmsg.DescribeLogDirsResponse](b, req))
	if report == nil || err != nil {
		b.t.Fatalf("node %d has no tier to report: %v", b.ID, err)
	}
	return report
}

// Replicas returns this broker's replicas of a topic, in order.
func (b *Broker) Replicas(topic string) []kafka.TierReplica {
	b.t.Helper()
	return slices.DeleteFunc(b.Tier().Replicas, func(r kafka.TierReplica) bool { return r.Topic != topic })
}

// AwaitReplicas waits until this broker has replicas of a topic, and all are as wanted. It returns the first.
func (b *Broker) AwaitReplicas(topic, what string, wanted func(kafka.TierReplica) bool) kafka.TierReplica {
	b.t.Helper()
	var replicas []kafka.TierReplica
	defer func() {
		for i := 0; i < min(len(replicas), 3) && b.t.Failed(); i++ {
			replicas[i].Objects = nil
			b.t.Logf("node %d has %+v", b.ID, replicas[i])
		}
	}()
	Await(b.t, fmt.Sprintf("%s %s on node %d", topic, what, b.ID), func() bool {
		replicas = b.Replicas(topic)
		return len(replicas) > 0 && !slices.ContainsFunc(replicas, func(r kafka.TierReplica) bool { return !wanted(r) })
	})
	return replicas[0]
}

// AwaitUploaded waits until all the records that this broker knows to be committed in a topic are in the bucket.
func (b *Broker) AwaitUploaded(topic string) kafka.TierReplica {
	b.t.Helper()
	return b.AwaitReplicas(topic, "is uploaded", func(r kafka.TierReplica) bool { return max(r.Tiered, r.Start) >= r.High })
}

// AwaitEvicted waits until this broker has records of a topic, and none on its disk.
func (b *Broker) AwaitEvicted(topic string) kafka.TierReplica {
	b.t.Helper()
	return b.AwaitReplicas(topic, "has left the disk", func(r kafka.TierReplica) bool { return r.High > 0 && r.Local == r.High })
}

// Cluster returns the id of this broker's cluster.
func (b *Broker) Cluster() (cluster id.UUID) {
	b.t.Helper()
	if err := cluster.UnmarshalText([]byte(*b.Metadata().ClusterID)); err != nil {
		b.t.Fatal(err)
	}
	return cluster
}

// Place returns the folder of a topic's first partition.
func (b *Broker) Place(topic string) tiered.Place {
	b.t.Helper()
	return tiered.Place{Cluster: b.Cluster(), Partition: id.Partition{Topic: b.Metadata(topic).Topics[0].TopicID}}
}

// Keys returns those of a store that start and end in a certain way.
func Keys(t testing.TB, store objstore.Store, prefix, suffix string) (keys []string) {
	t.Helper()
	entries, err := store.List(prefix)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range entries {
		if strings.HasSuffix(e.Key, suffix) {
			keys = append(keys, e.Key)
		}
	}
	return keys
}
