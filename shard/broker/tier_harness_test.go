package broker_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/broker/brokertest"
	"millrace/tiered"
	"millrace/tiered/objstore"
	"millrace/tiered/objstore/objstoretest"
)

const (
	tinySegments = "internal.segment.bytes=131072"
	keepNoCopy   = "local.retention.ms=1"
)

// The timestamps of ListOffsets that ask about the tier.
const (
	earliestLocal         = -4
	latestTiered          = -5
	earliestPendingUpload = -6
)

func TestMain(m *testing.M) {
	_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true") // it fails only for a bad name
	m.Run()
}

func startTiered(t *testing.T, settings ...string) (user, *objstoretest.Server) {
	t.Helper()
	s3 := objstoretest.New(t)
	return start(t, brokertest.BriskTier(s3.Settings(), settings...)...), s3
}

func startThreeTiered(t *testing.T, settings ...string) (operator, *objstoretest.Server) {
	t.Helper()
	s3 := objstoretest.New(t)
	return startThree(t, brokertest.BriskTier(s3.Settings(), settings...)...), s3
}

// onPuts keeps a fault to the requests that write.
func onPuts(fault func(*http.Request) objstoretest.Fault) objstoretest.Conditions {
	return objstoretest.Conditions{Fault: func(r *http.Request) objstoretest.Fault {
		if r.Method != http.MethodPut {
			return objstoretest.None
		}
		return fault(r)
	}}
}

// timed gives records times of an hour ago, 10 ms apart, with every seventh ahead of its neighbours.
func timed(records []*kgo.Record) []*kgo.Record {
	base := time.Now().Add(-time.Hour).UnixMilli()
	for i, r := range records {
		if r.Timestamp = time.UnixMilli(base + int64(i)*10); i%7 == 3 {
			r.Timestamp = r.Timestamp.Add(35 * time.Millisecond)
		}
	}
	return records
}

// produceObjects sends the records to one broker's topic so many at a time, and waits for each lot to be uploaded.
func (u clients) produceObjects(leader *brokertest.Broker, topic string, records []*kgo.Record, each int) {
	u.t.Helper()
	for lot := range slices.Chunk(records, each) {
		u.produce(topic, lot, kgo.ProducerBatchMaxBytes(50_000))
		leader.AwaitUploaded(topic)
	}
}

// listOffset asks the leader of a topic's first partition.
func (u clients) listOffset(leader *brokertest.Broker, topic string, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
	u.t.Helper()
	answer := brokertest.Ask[*kmsg.ListOffsetsResponse](leader, &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: timestamp}}}}}).Topics[0].Partitions[0]
	u.must(kerr.ErrorForCode(answer.ErrorCode))
	return answer
}

// findsByTime checks the lookups of times so many milliseconds apart, from before the first record to after the last.
func (u clients) findsByTime(leader *brokertest.Broker, topic string, records []*kgo.Record, stride int64) {
	u.t.Helper()
	for ms := records[0].Timestamp.UnixMilli() - stride; ms < records[len(records)-1].Timestamp.UnixMilli()+50+stride; ms += stride {
		offset, timestamp := int64(-1), int64(-1)
		if i := slices.IndexFunc(records, func(r *kgo.Record) bool { return r.Timestamp.UnixMilli() >= ms }); i >= 0 {
			offset, timestamp = records[i].Offset, records[i].Timestamp.UnixMilli()
		}
		if got := u.listOffset(leader, topic, ms); got.Offset != offset || got.Timestamp != timestamp {
			u.t.Fatalf("time %d is at offset %d, of time %d; want %d, of time %d", ms, got.Offset, got.Timestamp, offset, timestamp)
		}
	}
}

// replay reads some records of one partition with a stock consumer, from an offset. Any goroutine may call it.
func (u clients) replay(topic string, from kgo.Offset, records []*kgo.Record) error {
	consumer := u.connect(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {records[0].Partition: from}}), kgo.ConsumeResetOffset(kgo.NoResetOffset()))
	defer consumer.Close()
	for len(records) > 0 {
		fetches := consumer.PollRecords(u.ctx, len(records))
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("before offset %d: %w", records[0].Offset, err)
		}
		for r := range fetches.RecordsAll() {
			if r.Offset != records[0].Offset || !bytes.Equal(r.Value, records[0].Value) {
				return fmt.Errorf("offset %d holds another record than %d did", r.Offset, records[0].Offset)
			}
			records = records[1:]
		}
	}
	return nil
}

// awaitOnlyNamed waits until the data in the folder of a topic's first partition is just what the manifest names.
func (u clients) awaitOnlyNamed(leader *brokertest.Broker, store objstore.Store, topic string) {
	u.t.Helper()
	folder := leader.Place(topic).Folder()
	u.await("the bucket holds only what the manifest names", func() bool {
		return slices.EqualFunc(brokertest.Keys(u.t, store, folder, ".data"), leader.Replicas(topic)[0].Objects,
			func(key string, o tiered.Object) bool { return key == o.Key })
	})
}

// deleteLeavesNothing deletes a topic, and waits until the bucket has nothing of it.
func (u clients) deleteLeavesNothing(b *brokertest.Broker, store objstore.Store, topic string) {
	u.t.Helper()
	place := b.Place(topic)
	_, err := u.admin().DeleteTopic(u.ctx, topic)
	u.must(err)
	u.await("the topic's objects are gone", func() bool {
		return len(brokertest.Keys(u.t, store, fmt.Sprint(place.Cluster, "/", place.Topic, "/"), "")) == 0
	})
}

// segmentBytes adds up a topic's files on a broker's disk.
func (u clients) segmentBytes(b *brokertest.Broker, topic string) (bytes int64) {
	for _, path := range u.glob(b.Dir, topic+"-*", "*") {
		if info, err := os.Stat(path); err == nil { // it may be gone by now
			bytes += info.Size()
		}
	}
	return bytes
}
