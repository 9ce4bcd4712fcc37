package broker_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/broker/brokertest"
	"millrace/shard/id"
	"millrace/shard/kafka"
	"millrace/shard/meta"
	"millrace/tiered/objstore/objstoretest"
)

// fill produces to a topic's first partition until the disk refuses, and returns the records that it took.
func (u user) fill(topic string) (taken []*kgo.Record) {
	u.t.Helper()
	producer := u.Client(kgo.DefaultProduceTopic(topic), kgo.DisableIdempotentWrite(), kgo.RecordRetries(1), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer producer.Close()
	for _, r := range noise(100, 500_000, 1) {
		if err := producer.ProduceSync(u.ctx, r).FirstErr(); errors.Is(err, kerr.KafkaStorageError) {
			return taken
		} else if err != nil {
			u.t.Fatal(err)
		}
		taken = append(taken, r)
	}
	u.t.Fatal("the disk never filled")
	return nil
}

func TestSmallDiskFillsWhileTheStoreIsDownAndLosesNothing(t *testing.T) {
	const disk = 32 << 20
	u, s3 := startTiered(t, "log.dirs=memory", "shards=1", fmt.Sprint("memory.bytes=", 4*disk))
	u.create("burst", 1, "retention.bytes=1000000")
	s3.Set(objstoretest.Conditions{Fault: objstoretest.Always(objstoretest.Drop)})
	records := u.fill("burst")
	if len(records)*500_000 < disk/3 {
		t.Errorf("the disk took only %d records", len(records))
	}
	u.AwaitReplicas("burst", "reports the failure", func(r kafka.TierReplica) bool { return r.Error != "" })
	u.holds("burst", records)

	// With no limit of the topic's, it is the disk's pressure that evicts.
	u.set("burst", "retention.bytes", "-1")
	s3.Set(objstoretest.Conditions{})
	more := noise(disk/500_000, 500_000, 1)
	u.produce("burst", more)
	u.AwaitReplicas("burst", "has recovered", func(r kafka.TierReplica) bool { return r.Error == "" && r.Tiered == r.High })
	u.holds("burst", slices.Concat(records, more))
}

func TestColdPartitionsOfASlowStoreHoldNoOthersBack(t *testing.T) {
	const cold, limit = 32, 1 << 20
	u, s3 := startTiered(t)
	u.create("cold", cold, keepNoCopy)
	u.create("hot", 1)
	records := noise(cold, 100_000, cold)
	u.produce("cold", records)
	u.produce("hot", noise(1, 100, 1))
	u.AwaitEvicted("cold")
	u.AwaitUploaded("hot")
	s3.Set(objstoretest.Conditions{Delay: time.Second})
	gets := s3.Counts().Gets

	waiting := map[int32]bool{}
	for _, r := range records {
		waiting[r.Partition] = true
	}
	// fetch asks for the cold partitions that have not come yet, and then the hot one.
	fetch := func(minBytes int32) (arrived int) {
		t.Helper()
		req := kmsg.NewPtrFetchRequest()
		req.MinBytes, req.MaxBytes, req.MaxWaitMillis = minBytes, limit, 50_000
		req.Topics = []kmsg.FetchRequestTopic{{TopicID: u.Place("cold").Topic}, {TopicID: u.Place("hot").Topic}}
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.PartitionMaxBytes = limit
		req.Topics[1].Partitions = append(req.Topics[1].Partitions, wanted)
		for wanted.Partition = range cold {
			if waiting[wanted.Partition] {
				req.Topics[0].Partitions = append(req.Topics[0].Partitions, wanted)
			}
		}
		resp, size := brokertest.Ask[*kmsg.FetchResponse](u.Broker, req), 0
		for _, p := range resp.Topics[0].Partitions {
			u.must(kerr.ErrorForCode(p.ErrorCode))
			if size += len(p.RecordBatches); bytes.Contains(p.RecordBatches, records[p.Partition].Value) {
				arrived++
				delete(waiting, p.Partition)
			}
		}
		if hot := len(resp.Topics[1].Partitions[0].RecordBatches); hot == 0 && arrived == 0 || size+hot > limit {
			t.Fatalf("a response has %d cold bytes and %d hot ones", size, hot)
		}
		return arrived
	}
	began := time.Now()
	if arrived := fetch(1); arrived > 0 {
		t.Errorf("the hot partition waited for %d cold ones", arrived)
	}
	u.produce("hot", noise(1, 100, 1))
	// The hot partition is too little for these, so each must wait until a download wakes it.
	for len(waiting) > 0 {
		if fetch(10_000) == 0 {
			t.Fatalf("a fetch did not wait for any of %d cold partitions", len(waiting))
		}
	}
	if took, gets := time.Since(began), s3.Counts().Gets-gets; took > cold*time.Second/2 || gets > 2*cold {
		t.Errorf("they took %v and %d GETs", took, gets)
	}
}

func TestFailedUploadsMoveNoStartAndCountOnce(t *testing.T) {
	const size = 50 * 10_000
	u, s3 := startTiered(t, brokertest.Merging)
	u.create("flaky", 1, keepNoCopy, fmt.Sprint("retention.bytes=", size*11/10))
	s3.Set(onPuts(objstoretest.Sometimes(1, 0.5, objstoretest.Throttle, objstoretest.Cut, objstoretest.LoseReply)))
	records := noise(50, 10_000, 1)
	for lot := range slices.Chunk(records, 25) {
		u.produceObjects(u.Broker, "flaky", lot, 5)
		u.Restart()
	}
	if r := u.AwaitEvicted("flaky"); r.Start != 0 || r.TieredBytes < size || r.TieredBytes > size*101/100 {
		t.Errorf("it starts at %d, and has %d bytes in the bucket", r.Start, r.TieredBytes)
	}
	s3.Set(objstoretest.Conditions{Fault: objstoretest.Sometimes(2, 0.3, objstoretest.Throttle, objstoretest.Cut, objstoretest.LoseReply)})
	u.holds("flaky", records)
	u.deleteLeavesNothing(u.Broker, s3.Direct, "flaky")
}

func TestOrphansAndAbandonedUploadsAreSwept(t *testing.T) {
	u, s3 := startTiered(t)
	u.create("swept", 1, keepNoCopy)
	records := noise(10, 1000, 1)
	u.produceObjects(u.Broker, "swept", records, 5)
	place, term := u.Place("swept"), id.Term(u.Partition("swept").LeaderEpoch)
	u.Stop()
	orphan, foreign, later := place.DataKey(10, term, 9000), place.Folder()+"notes.txt", place.DataKey(10, term+100, 1)
	u.must(s3.Direct.Put(orphan, []byte("x")), s3.Direct.Put(foreign, []byte("x")), s3.Direct.Put(later, []byte("x")))
	abandoned := s3.Direct.Create(place.DataKey(10, term, 9001))
	defer abandoned.Abort()
	_, err := abandoned.Write(make([]byte, 9<<20))
	u.must(err)
	unfinished := func() int {
		found, err := s3.Direct.Unfinished(place.Folder())
		u.must(err)
		return len(found)
	}
	u.await("the upload has begun", func() bool { return unfinished() == 1 })

	u.Restart()
	var keys []string
	u.await("both are gone", func() bool {
		keys = brokertest.Keys(t, s3.Direct, place.Folder(), "")
		return unfinished() == 0 && !slices.Contains(keys, orphan)
	})
	if !slices.Contains(keys, foreign) || !slices.Contains(keys, later) {
		t.Errorf("the sweep took what is not its own, and left %v", keys)
	}
	u.AwaitEvicted("swept")
	u.holds("swept", records)
}

func TestForcedRecoveryFindsInTheBucketWhatTheSurvivorMissed(t *testing.T) {
	o, _ := startThreeTiered(t)
	o.Create("kept", []int32{1, 2, 3}, "min.insync.replicas=1")
	before, missed, after := noise(5, 10, 1), noise(9, 20, 1), noise(2, 30, 1)
	o.produce("kept", before)
	survivor := o.Node(3)
	o.await("node 3 has them", func() bool { return survivor.Quorum("kept").HighWatermark == 5 })
	survivor.Stop()
	o.produceObjects(o.Node(1), "kept", missed, 3)
	o.Stop(o.Nodes...)

	survivor.Restart()
	o.must(survivor.Elect(meta.ControlTopic, true), survivor.Elect("kept", true))
	o.produce("kept", after)
	all := slices.Concat(before, missed, after)
	o.holds("kept", all)
	o.Start(o.Nodes[:2]...)
	o.awaitVoters("kept", 3)
	o.Prefer("kept")
	o.holds("kept", all)
}

func TestStartNamesWrongCredentialsAndAMissingBucket(t *testing.T) {
	u, s3 := startTiered(t)
	u.refused("tiered.url=s3://no-such-bucket/tier", "no-such-bucket", "tiered.url")
	wrong := "tiered.s3.secret.key=wrong"
	if !objstoretest.Real() {
		// The fake checks no signatures.
		strict := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "<Error><Code>SignatureDoesNotMatch</Code></Error>", http.StatusForbidden)
		}))
		defer strict.Close()
		wrong = "tiered.s3.endpoint=" + strict.URL
	}
	u.refused(wrong, "secret")

	// A store that is only down stops no start.
	s3.Set(objstoretest.Conditions{Fault: objstoretest.Always(objstoretest.Drop)})
	u.Restart()
	u.create("early", 1)
	u.produce("early", noise(1, 10, 1))
	s3.Set(objstoretest.Conditions{})
	u.AwaitUploaded("early")
}
