package broker_test

import (
	"bytes"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"millrace/shard/broker/brokertest"
	"millrace/shard/id"
	"millrace/shard/kafka"
	"millrace/tiered/objstore"
	"millrace/tiered/objstore/objstoretest"
)

func TestLogTenTimesTheLocalLimitReadsBackAlikeFromAnyTier(t *testing.T) {
	const limit = 512 << 10
	o, s3 := startThreeTiered(t, "tiered.merge.target.bytes=1500000")
	o.Create("long", []int32{1, 2, 3}, tinySegments)
	records := timed(noise(10*limit/8000+1, 8000, 1))
	o.produceObjects(o.Node(1), "long", records, 30)
	check := func(inSync int) {
		t.Helper()
		o.holds("long", records)
		o.findsByTime(o.Leader("long", inSync), "long", records, 170)
	}
	insideLimit := func() {
		t.Helper()
		for _, b := range o.Brokers() {
			b.AwaitReplicas("long", "is inside its limit", func(r kafka.TierReplica) bool {
				return r.Start == 0 && r.LocalBytes <= limit && o.segmentBytes(b, "long") <= limit
			})
		}
	}
	check(3)
	if local := o.listOffset(o.Node(1), "long", earliestLocal).Offset; local != 0 || s3.Counts().Gets > 3 {
		t.Fatalf("with no local limit the disk starts at %d, and there were %d GETs", local, s3.Counts().Gets)
	}

	o.set("long", "local.retention.bytes", fmt.Sprint(limit))
	insideLimit()
	check(3)

	// The merges are held up until the reads begin, and then each takes a while.
	s3.Set(onPuts(objstoretest.Always(objstoretest.Throttle)))
	o.Stop(o.Nodes...)
	for _, b := range o.Nodes {
		b.Configure(brokertest.Merging)
	}
	o.Start(o.Nodes...)
	leader := o.Leader("long", 3)
	if unmerged := leader.Replicas("long")[0].ObjectCount; unmerged < 20 {
		t.Fatalf("there are only %d objects to merge", unmerged)
	}
	s3.Set(objstoretest.Conditions{Delay: 5 * time.Millisecond})
	o.await("the objects are merged", func() bool {
		check(3)
		return leader.Replicas("long")[0].ObjectCount <= 12
	})

	leader.Stop()
	o.Leader("long", 2)
	check(2)
	insideLimit()
}

func TestThousandSmallObjectsMergeUnderLoopingReaders(t *testing.T) {
	u, s3 := startTiered(t, "tiered.upload.bytes=1", "tiered.upload.interval.ms=20")
	u.create("crumbs", 1)
	producer := u.Client(kgo.DefaultProduceTopic("crumbs"), kgo.ProducerLinger(0))
	var records []*kgo.Record
	for u.Replicas("crumbs")[0].ObjectCount < 1000 {
		for range 200 {
			records = append(records, kgo.StringRecord(fmt.Sprint("record ", len(records))))
			u.must(producer.ProduceSync(u.ctx, records[len(records)-1]).FirstErr())
		}
	}
	u.set("crumbs", "local.retention.ms", "1")
	originals := u.AwaitEvicted("crumbs").Objects
	s3.Set(onPuts(objstoretest.Always(objstoretest.Throttle)))
	u.Restart(brokertest.Merging)
	u.ctx = brokertest.Context(t) // each half takes a while on a busy machine

	var readers errgroup.Group
	var over atomic.Bool
	defer func() {
		over.Store(true)
		u.must(readers.Wait())
	}()
	for range 4 {
		readers.Go(func() (err error) {
			for err == nil && !over.Load() {
				err = u.replay("crumbs", kgo.NewOffset().AtStart(), records)
				time.Sleep(100 * time.Millisecond) // or they take every core from the other tests
			}
			return err
		})
	}
	u.await("the readers have begun", func() bool { return u.Tier().Cache.Misses > 0 })
	s3.Set(objstoretest.Conditions{})
	u.AwaitReplicas("crumbs", "is merged", func(r kafka.TierReplica) bool { return r.ObjectCount <= 10 })
	u.awaitOnlyNamed(u.Broker, s3.Direct, "crumbs")
	over.Store(true)
	u.must(readers.Wait())
	if left := brokertest.Keys(t, s3.Direct, u.Place("crumbs").Folder(), ".data"); len(left) > 10 || slices.Contains(left, originals[0].Key) {
		t.Errorf("of %d objects these are left: %v", len(originals), left)
	}
	u.holds("crumbs", records)
	u.deleteLeavesNothing(u.Broker, s3.Direct, "crumbs")
}

func TestEveryOffsetAndTimeIsAnsweredAlikeFromADirectory(t *testing.T) {
	url := "file://" + t.TempDir()
	u := start(t, brokertest.BriskTier([]string{"tiered.url=" + url})...)
	u.create("small", 1)
	records := timed(noise(40, 100, 1))
	u.produceObjects(u.Broker, "small", records, 4)
	check := func() {
		t.Helper()
		u.findsByTime(u.Broker, "small", records, 5)
		for i, r := range records {
			u.must(u.replay("small", kgo.NewOffset().At(r.Offset), records[i:]))
		}
		const maxTimestamp = -3
		if got := u.listOffset(u.Broker, "small", maxTimestamp); got.Offset != 38 {
			t.Errorf("the latest time is at offset %d", got.Offset)
		}
	}
	check()
	u.set("small", "local.retention.ms", "1")
	u.AwaitEvicted("small")
	check()
	u.Restart(brokertest.Merging)
	u.AwaitReplicas("small", "is merged", func(r kafka.TierReplica) bool { return r.ObjectCount == 1 })
	check()

	directory, err := objstore.Open(objstore.Options{URL: url})
	u.must(err)
	defer directory.Close()
	u.deleteLeavesNothing(u.Broker, directory, "small")
}

func TestListOffsetsTellsWhatIsLocalAndWhatIsUploaded(t *testing.T) {
	u, s3 := startTiered(t)
	answers := func(topic string, local, tiered, pending int64) {
		t.Helper()
		for i, timestamp := range []int64{earliestLocal, latestTiered, earliestPendingUpload} {
			want, epoch := []int64{local, tiered, pending}[i], u.Partition(topic).LeaderEpoch
			if want < 0 {
				epoch = -1
			}
			if got := u.listOffset(u.Broker, topic, timestamp); got.Offset != want || got.LeaderEpoch != epoch || got.Timestamp != -1 {
				t.Errorf("%s at %d: %+v, want offset %d of epoch %d", topic, timestamp, got, want, epoch)
			}
		}
	}
	u.create("plain", 1, "remote.storage.enable=false")
	u.produce("plain", noise(3, 10, 1))
	answers("plain", 0, -1, -1)

	u.create("tiered", 1)
	s3.Set(objstoretest.Conditions{Fault: objstoretest.Always(objstoretest.Throttle)})
	u.produce("tiered", noise(5, 10, 1))
	answers("tiered", 0, -1, 0)
	s3.Set(objstoretest.Conditions{})
	u.AwaitUploaded("tiered")
	answers("tiered", 0, 4, 5)
	u.set("tiered", "local.retention.ms", "1")
	u.AwaitEvicted("tiered")
	s3.Set(objstoretest.Conditions{Fault: objstoretest.Always(objstoretest.Throttle)})
	u.produce("tiered", noise(2, 10, 1))
	answers("tiered", 5, 4, 5)
}

func TestTierIsTurnedOnForWhatIsAlreadyThere(t *testing.T) {
	u, s3 := start(t), objstoretest.New(t)
	u.create("old", 2, tinySegments)
	records := noise(40, 20_000, 2)
	u.produce("old", records, kgo.ProducerBatchMaxBytes(50_000))
	u.Restart(brokertest.BriskTier(s3.Settings())...)
	u.create("later", 1, "remote.storage.enable=false")
	more := noise(10, 1000, 1)
	u.produce("later", more)
	u.AwaitUploaded("old")
	if keys := brokertest.Keys(t, s3.Direct, u.Place("later").Folder(), ""); len(keys) > 0 {
		t.Errorf("a topic that opted out has %v", keys)
	}

	u.set("later", "remote.storage.enable", "true")
	for topic, want := range map[string][]*kgo.Record{"old": records, "later": more} {
		u.set(topic, "local.retention.ms", "1")
		u.AwaitEvicted(topic)
		u.holds(topic, want)
	}
	u.set("later", "remote.storage.enable", "false")
	after := noise(1, 10, 1)
	u.produce("later", after)
	u.holds("later", slices.Concat(more, after))
}

func TestCompactedTopicIsCompactedInTheBucket(t *testing.T) {
	o, s3 := startThreeTiered(t)
	o.Create("table", []int32{1, 2, 3}, "cleanup.policy=compact", "max.compaction.lag.ms=50", keepNoCopy)
	var records []*kgo.Record
	for i := range 70 {
		records = append(records, kgo.KeySliceRecord(fmt.Append(nil, "key", i%20), bytes.Repeat(fmt.Append(nil, i), 500)))
	}
	// The last five are tombstones, so that once they go the log ends in a gap.
	for _, r := range records[65:] {
		r.Value = nil
	}
	o.produceObjects(o.Node(1), "table", timed(records), 10)
	o.await("each key has one record", func() bool { return len(o.read("table", 0)) <= 20 })
	o.holds("table", records[50:])
	o.set("table", "delete.retention.ms", "1")
	o.await("the tombstones are gone", func() bool { return len(o.read("table", 0)) <= 15 })
	o.awaitOnlyNamed(o.Node(1), s3.Direct, "table")
	if stored := o.Node(1).Replicas("table")[0].TieredBytes; stored > 20_000 {
		t.Errorf("15 records of 1,000 bytes take %d", stored)
	}

	o.Node(1).Stop()
	leader := o.Leader("table", 2)
	o.findsByTime(leader, "table", records[50:65], 15)
	after := []*kgo.Record{kgo.KeyStringRecord("after", "v")}
	o.produce("table", after)
	o.holds("table", slices.Concat(records[50:65], after))
	o.must(o.replay("table", kgo.NewOffset().At(7), records[50:65]), o.replay("table", kgo.NewOffset().At(66), after))
}

func TestDeleteRecordsAndRetentionReachTheBucket(t *testing.T) {
	u, s3 := startTiered(t)
	u.create("aging", 1, keepNoCopy)
	records := noise(50, 10_000, 1)
	for _, r := range records[:20] {
		r.Timestamp = time.Now().Add(-2 * time.Hour)
	}
	u.produceObjects(u.Broker, "aging", records, 10)
	u.AwaitEvicted("aging")
	startsAt := func(first id.Offset) {
		t.Helper()
		r := u.AwaitReplicas("aging", fmt.Sprint("starts at ", first), func(r kafka.TierReplica) bool { return r.Start == first })
		if r.Objects[0].Next <= first {
			t.Errorf("the manifest still has %+v", r.Objects[0])
		}
		u.holds("aging", records[first:])
	}
	var before kadm.Offsets
	before.AddOffset("aging", 0, 13, -1)
	deleted, err := u.admin().DeleteRecords(u.ctx, before)
	u.must(err, deleted.Error())
	startsAt(13)
	u.set("aging", "retention.ms", "3600000")
	startsAt(20)
	u.set("aging", "retention.bytes", "199000")
	startsAt(30)
	u.awaitOnlyNamed(u.Broker, s3.Direct, "aging")
	u.Restart()
	startsAt(30)
}

func TestWipedReplicaCopiesOnlyWhatIsNotInTheBucket(t *testing.T) {
	o, s3 := startThreeTiered(t)
	o.Create("kept", []int32{1, 2, 3}, tinySegments)
	records, tail := noise(100, 20_000, 1), noise(3, 1000, 1)
	o.produceObjects(o.Node(1), "kept", records, 50)
	s3.Set(onPuts(objstoretest.Always(objstoretest.Throttle)))
	o.produce("kept", tail)
	wiped := o.Node(1)
	wiped.Wipe()
	wiped.Restart()
	o.awaitVoters("kept", 3)
	if r := wiped.Replicas("kept")[0]; r.Start != 0 || r.Local < 90 || r.LocalBytes > 200_000 || wiped.Tier().Requests.BytesIn > 1000 {
		t.Errorf("it has offsets from %d on, in %d bytes, and has read %d from the bucket", r.Local, r.LocalBytes, wiped.Tier().Requests.BytesIn)
	}
	o.Prefer("kept")
	o.holds("kept", slices.Concat(records, tail))
}

func TestEpochsOfEvictedRecordsAreStillKnown(t *testing.T) {
	o, _ := startThreeTiered(t)
	o.Create("moved", []int32{1, 2, 3}, keepNoCopy)
	records := noise(30, 100, 1)
	var epochs []int32
	for lot := range slices.Chunk(records, 10) {
		leader := o.Leader("moved", 3)
		epochs = append(epochs, leader.Partition("moved").LeaderEpoch)
		o.produceObjects(leader, "moved", lot, 10)
		leader.Stop()
		o.Leader("moved", 2)
		leader.Restart()
	}
	// It has only ever heard of those epochs from a snapshot.
	leader := o.Node(1)
	o.Leader("moved", 3)
	leader.Wipe()
	leader.Restart()
	o.awaitVoters("moved", 3)
	o.Prefer("moved")
	leader.AwaitEvicted("moved")
	for i, epoch := range epochs {
		got := brokertest.Ask[*kmsg.OffsetForLeaderEpochResponse](leader, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
			{Topic: "moved", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: epoch}}}}}).Topics[0].Partitions[0]
		if o.must(kerr.ErrorForCode(got.ErrorCode)); got.LeaderEpoch != epoch || got.EndOffset != int64(10*(i+1)) {
			t.Errorf("epoch %d ends at %d, in epoch %d", epoch, got.EndOffset, got.LeaderEpoch)
		}
	}
	o.must(o.replay("moved", kgo.NewOffset().At(15).WithEpoch(epochs[1]), records[15:]))
}

func TestTwoClustersOnOnePrefixLeaveEachOtherAlone(t *testing.T) {
	u, s3 := startTiered(t)
	other := newUser(t, brokertest.BriskTier(s3.Settings(), brokertest.Merging)...)
	records := noise(20, 1000, 1)
	u.create("same", 1, keepNoCopy)
	u.produceObjects(u.Broker, "same", records, 5)
	u.AwaitEvicted("same")
	folder := u.Place("same").Folder()
	before := brokertest.Keys(t, s3.Direct, folder, ".data")

	other.create("same", 1, "retention.bytes=10000")
	other.produceObjects(other.Broker, "same", noise(40, 900, 1), 5)
	other.AwaitReplicas("same", "has expired", func(r kafka.TierReplica) bool { return r.Start > 0 })
	other.Restart()
	other.awaitOnlyNamed(other.Broker, s3.Direct, "same")
	other.deleteLeavesNothing(other.Broker, s3.Direct, "same")
	if after := brokertest.Keys(t, s3.Direct, folder, ".data"); !slices.Equal(after, before) {
		t.Errorf("the objects were %v, and are %v", before, after)
	}
	u.holds("same", records)
}
