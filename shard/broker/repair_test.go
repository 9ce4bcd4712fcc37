package broker_test

import (
	"os"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/shard/broker/brokertest"
	"millrace/shard/meta"
)

// awaitVoters waits until each broker that has a replica counts so many live voters, and no other members.
func (o operator) awaitVoters(topic string, voters int) {
	o.t.Helper()
	for _, b := range o.Brokers() {
		o.await("the members of "+topic+" have settled", func() bool {
			q, live := b.Quorum(topic), 0
			for _, voter := range q.CurrentVoters {
				if voter.LastFetchTimestamp >= 0 {
					live++
				}
			}
			return q.ErrorCode != 0 || live == voters && len(q.CurrentVoters)+len(q.Observers) == voters
		})
	}
	if topic != meta.ControlTopic {
		o.Leader(topic, voters)
	}
}

func (o operator) flipBit(path string, at int) {
	o.t.Helper()
	bytes, err := os.ReadFile(path)
	o.must(err)
	bytes[at] ^= 1
	o.must(os.WriteFile(path, bytes, 0o644))
}

func TestEachNodeCanBeWipedInTurnWithNoTraffic(t *testing.T) {
	o := startThree(t)
	o.Create("kept", []int32{1, 2, 3}, smallSegments)
	records := noise(5, segmentFiller, 1)
	o.produce("kept", records)
	for _, b := range o.Nodes {
		b.Wipe()
		b.Restart()
		o.awaitVoters("kept", 3)
		o.awaitVoters(meta.ControlTopic, 3)
	}
	o.holds("kept", records)
}

func TestWipedNodeNeitherVotesNorFoundsACluster(t *testing.T) {
	o := startThree(t)
	o.Create("kept", []int32{1, 2, 3})
	cluster, records := *o.Node(1).Metadata().ClusterID, noise(10, 100, 1)
	o.Node(3).Stop()
	o.produce("kept", records)
	o.Node(2).Stop()
	o.Node(1).Wipe()

	// With no controller a start takes seconds, which is time enough for any election.
	o.Start(o.Node(1), o.Node(3))
	for _, b := range o.Brokers() {
		if got := b.Metadata().ClusterID; got != nil && *got != cluster {
			t.Fatalf("node %d is in a new cluster", b.ID)
		}
		if q := b.Quorum(meta.ControlTopic); q.ErrorCode == 0 && q.LeaderID >= 0 || b.Partition("kept").Leader >= 0 {
			t.Fatalf("node %d knows of a leader", b.ID)
		}
	}
	o.Start(o.Node(2))
	o.awaitVoters("kept", 3)
	o.Prefer("kept")
	o.holds("kept", records)
}

func TestFlippedBitIsRepairedFromTheOtherReplicas(t *testing.T) {
	for _, found := range []struct{ by, scrub string }{{"the scrub", "200"}, {"a reader", "-1"}} {
		t.Run("found by "+found.by, func(t *testing.T) {
			o := startThree(t, "log.scrub.interval.ms="+found.scrub)
			o.Create("kept", []int32{1, 2, 3}, smallSegments)
			records, victim := noise(5, segmentFiller, 1), o.Node(1)
			o.produce("kept", records)
			second := func() []string { return o.glob(victim.Dir, "kept-0.*", "*01*.log") }
			o.await("the segment is a file", func() bool { return len(second()) == 1 })
			victim.Stop()
			path := second()[0]
			good, err := os.ReadFile(path)
			o.must(err)
			o.flipBit(path, segmentFiller/2)
			victim.Restart()
			if found.by == "a reader" {
				o.Prefer("kept")
				o.consumes("kept", records)
			}
			o.await("the segment is whole", func() bool {
				return slices.ContainsFunc(second(), func(path string) bool {
					now, _ := os.ReadFile(path) // it may be gone by now
					return slices.Equal(now, good)
				})
			})
			o.Prefer("kept")
			o.holds("kept", records)
		})
	}
}

// consumes checks that a consumer gets the records, whatever it has to retry.
func (o operator) consumes(topic string, records []*kgo.Record) {
	o.t.Helper()
	consumer := o.Client(kgo.ConsumeTopics(topic))
	defer consumer.Close()
	for len(records) > 0 {
		fetches := consumer.PollFetches(o.ctx)
		o.must(fetches.Err())
		for r := range fetches.RecordsAll() {
			if r.Offset != records[0].Offset || !slices.Equal(r.Value, records[0].Value) {
				o.t.Fatalf("offset %d holds another record than %d did", r.Offset, records[0].Offset)
			}
			records = records[1:]
		}
	}
}

func TestNodeWithADamagedManifestRejoinsAsIfWiped(t *testing.T) {
	o := startThree(t)
	o.Create("kept", []int32{1, 2, 3})
	records := noise(10, 100, 1)
	o.produce("kept", records)
	o.Node(1).Stop()
	o.flipBit(o.glob(o.Node(1).Dir, "millrace.json")[0], 0)
	o.Node(1).Restart()
	o.awaitVoters("kept", 3)
	o.Prefer("kept")
	o.holds("kept", records)
}

func TestReplicaThatMissedATombstoneDoesNotReviveItsKey(t *testing.T) {
	o := startThree(t, "log.cleaner.backoff.ms=20")
	o.Create("table", []int32{1, 2, 3}, "cleanup.policy=compact", "max.compaction.lag.ms=50", "delete.retention.ms=1")
	o.produce("table", []*kgo.Record{kgo.KeyStringRecord("gone", "v")})
	o.Node(1).Stop()
	kept := kgo.KeyStringRecord("kept", "v")
	o.produce("table", []*kgo.Record{kgo.KeySliceRecord([]byte("gone"), nil), kept})
	o.await("the tombstone is gone", func() bool { return len(o.read("table", 0)) == 1 })
	o.Node(1).Restart("log.cleaner.enable=false")
	o.Prefer("table")
	o.holds("table", []*kgo.Record{kept})
}

func TestForcedRecoveryKeepsTheSurvivorsLogAndOverrulesTheOthers(t *testing.T) {
	o := startThree(t)
	o.Create("kept", []int32{1, 2, 3}, "min.insync.replicas=1")
	before, lost, after := noise(5, 10, 1), noise(9, 20, 1), noise(2, 30, 1)
	o.produce("kept", before)
	survivor := o.Node(3)
	o.await("node 3 has them", func() bool { return survivor.Quorum("kept").HighWatermark == 5 })
	survivor.Stop()
	o.produce("kept", lost)
	o.Stop(o.Nodes...)

	survivor.Restart()
	o.must(survivor.Elect(meta.ControlTopic, true), survivor.Elect("kept", true))
	o.produce("kept", after)
	o.Start(o.Nodes[:2]...)
	o.awaitVoters("kept", 3)
	o.awaitVoters(meta.ControlTopic, 3)
	o.Prefer("kept")
	o.holds("kept", slices.Concat(before, after))
}

func TestNodeOfAnotherClusterIsNotLetIn(t *testing.T) {
	o := startThree(t)
	stranger := brokertest.Start(t, "node.id=3")
	stranger.Stop()
	o.Node(3).Stop()
	o.awaitBrokers(1, 2)
	// It has the address and the id of node 3, and another cluster's directory.
	_ = o.Node(3).TryRestart("log.dirs=" + stranger.Dir) // it may as well refuse to start
	if listed := o.Node(1).Metadata().Brokers; len(listed) != 2 {
		t.Errorf("the brokers are %+v", listed)
	}
}
