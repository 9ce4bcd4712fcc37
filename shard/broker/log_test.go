package broker_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/wal/batch"
)

// Two records of segmentFiller bytes do not fit in one of smallSegments.
const (
	segmentFiller = 600_000
	smallSegments = "segment.bytes=1048576"
)

func TestRetentionRemovesFiles(t *testing.T) {
	// Of eight segments, the first five are two hours old.
	for _, limit := range []struct {
		key, value string
		first      int64
	}{{"retention.ms", "3600000", 5}, {"retention.bytes", "1000000", 6}} {
		t.Run(limit.key, func(t *testing.T) {
			u := start(t, "log.retention.check.interval.ms=20")
			u.create("aging", 1, smallSegments)
			records := noise(8, segmentFiller, 1)
			for _, r := range records[:5] {
				r.Timestamp = time.Now().Add(-2 * time.Hour)
			}
			u.produce("aging", records)
			expiring := func() int { return len(u.glob(u.Dir, "aging-0.*", fmt.Sprintf("*[0-%d].log", limit.first-1))) }
			u.await("the old segments are files", func() bool { return expiring() == int(limit.first) })
			u.set("aging", limit.key, limit.value)
			u.await("those files are gone", func() bool { return expiring() == 0 })
			u.holds("aging", records[limit.first:])
			u.Restart()
			u.holds("aging", records[limit.first:])
		})
	}
}

func TestCompactionKeepsLatestValuesAndDropsTombstones(t *testing.T) {
	for stored, codec := range map[batch.Codec]kgo.CompressionCodec{batch.None: kgo.NoCompression(), batch.Gzip: kgo.GzipCompression(),
		batch.Snappy: kgo.SnappyCompression(), batch.LZ4: kgo.Lz4Compression(), batch.Zstd: kgo.ZstdCompression()} {
		t.Run(stored.String(), func(t *testing.T) {
			u := start(t, "log.cleaner.backoff.ms=20")
			u.create("table", 1, "cleanup.policy=compact", "max.compaction.lag.ms=50")
			var records []*kgo.Record
			for i := range 70 {
				records = append(records, kgo.KeySliceRecord(fmt.Append(nil, "key", i%20), bytes.Repeat(fmt.Append(nil, i), 100)))
			}
			// The last five are tombstones, so that once they go the log ends in a gap.
			for _, r := range records[65:] {
				r.Value = nil
			}
			for part := range slices.Chunk(records, 35) {
				u.produce("table", part, kgo.ProducerBatchCompression(codec))
			}
			u.await("each key has one record", func() bool { return len(u.read("table", 0)) <= 20 })
			u.holds("table", records[50:])

			u.set("table", "delete.retention.ms", "1")
			u.await("the tombstones are gone", func() bool { return len(u.read("table", 0)) <= 15 })
			after := noise(1, 10, 1)
			after[0].Key = []byte("after")
			u.produce("table", after)
			u.Restart()
			u.holds("table", slices.Concat(records[50:65], after))
			if got := batch.Codec(u.read("table", 0)[0].Attrs.CompressionType()); got != stored {
				t.Errorf("after compaction the codec is %v", got)
			}
		})
	}
}

func TestLookupByTimeIsTheSameAfterARestart(t *testing.T) {
	u := start(t)
	u.create("timed", 1, "segment.bytes=3000000")
	base := time.Now().Add(-time.Hour).UnixMilli()
	records := noise(200, 40_000, 1)
	for i, r := range records {
		r.Timestamp = time.UnixMilli(base + int64(i)*10)
	}
	records[120].Timestamp = time.UnixMilli(base + 1500) // ahead of its neighbours
	u.produce("timed", records, kgo.ProducerBatchMaxBytes(200_000), kgo.ProducerBatchCompression(kgo.Lz4Compression()))
	for _, when := range []string{"before", "after"} {
		admin := u.admin()
		for ms := base - 35; ms < base+2050; ms += 35 {
			want := slices.IndexFunc(records, func(r *kgo.Record) bool { return r.Timestamp.UnixMilli() >= ms })
			if want < 0 {
				want = len(records) // the client asks for the end when nothing is late enough
			}
			found, err := admin.ListOffsetsAfterMilli(u.ctx, ms, "timed")
			u.must(err, found.Error())
			if got := found["timed"][0].Offset; got != int64(want) {
				t.Fatalf("%s the restart, time +%d is at offset %d, want %d", when, ms-base, got, want)
			}
		}
		u.Restart("shards=3")
	}
}

func TestBacklogLargerThanMemoryReadsBackWhole(t *testing.T) {
	u := start(t, "memory.bytes=67108864")
	u.create("backlog", 4, "segment.bytes=8000000")
	records := noise(2000, 50_000, 4)
	u.produce("backlog", records)
	u.holds("backlog", records)
}

func TestBatchOfTwentyMegabytesSurvivesARestart(t *testing.T) {
	u := start(t)
	u.create("large", 1, "max.message.bytes=21000000")
	records := slices.Concat(noise(1, 10, 1), noise(1, 20_000_000, 1), noise(1, 10, 1))
	u.produce("large", records, kgo.ProducerBatchMaxBytes(21_000_000))
	u.holds("large", records)
	u.Restart("shards=4", "memory.bytes=67108864")
	u.holds("large", records)
}

func TestDeletedTopicLeavesNoFoldersAndStartsAgainAtZero(t *testing.T) {
	u := start(t)
	u.create("phoenix", 3, smallSegments)
	u.produce("phoenix", noise(9, segmentFiller, 3))
	u.await("each partition has a folder", func() bool { return len(u.glob(u.Dir, "phoenix-*")) == 3 })
	_, err := u.admin().DeleteTopic(u.ctx, "phoenix")
	u.must(err)
	u.await("the folders are gone", func() bool { return len(u.glob(u.Dir, "phoenix-*")) == 0 })

	u.create("phoenix", 3)
	records := noise(3, 10, 3)
	u.produce("phoenix", records)
	for _, r := range records {
		if r.Offset != 0 {
			t.Errorf("partition %d starts at %d", r.Partition, r.Offset)
		}
	}
	u.Restart()
	u.holds("phoenix", records)
}

func TestColdBacklogOverManyPartitionsReachesOneConsumer(t *testing.T) {
	const partitions = 100
	u := start(t)
	u.create("wide", partitions)
	// Each partition is too large to stay in the journal, and a response has room for only a few.
	records := noise(partitions, 300_000, partitions)
	u.produce("wide", records)
	u.Restart()
	consumer := u.Client(kgo.ConsumeTopics("wide"), kgo.FetchMaxBytes(1_000_000))
	for got := 0; got < len(records); {
		fetches := consumer.PollFetches(u.ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d of %d records: %v", got, len(records), err)
		}
		for r := range fetches.RecordsAll() {
			if got++; !bytes.Equal(r.Value, records[r.Partition].Value) {
				t.Fatalf("partition %d holds another record", r.Partition)
			}
		}
	}
}
