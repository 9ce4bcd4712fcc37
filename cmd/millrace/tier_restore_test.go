package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/shard/broker/brokertest"
	"millrace/shard/id"
	"millrace/shard/kafka"
	"millrace/tiered"
	"millrace/tiered/objstore/objstoretest"
)

// awaitGroup waits until the bucket has a group's offset.
func (s site) awaitGroup(group string, offset id.Offset) {
	s.t.Helper()
	brokertest.Await(s.t, "the offset is in the bucket", func() bool {
		offsets, err := tiered.ReadGroups(s.s3.Direct, s.Cluster())
		s.must(err)
		return slices.ContainsFunc(offsets, func(o tiered.GroupOffset) bool { return o.Group == group && o.Offset == offset })
	})
}

func onData(fault objstoretest.Fault) objstoretest.Conditions {
	return objstoretest.Conditions{Fault: func(r *http.Request) objstoretest.Fault {
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, ".data") {
			return fault
		}
		return objstoretest.None
	}}
}

func TestRestoreReturnsEveryUploadedRecordFromTheBucketAlone(t *testing.T) {
	for _, manifests := range []string{"kept", "deleted"} {
		t.Run("manifests "+manifests, func(t *testing.T) {
			s3 := newBucket(t)
			old := newSite(t, s3, brokertest.Merging)
			old.run("topic create orders -p 3 -c max.message.bytes=77777 -c local.retention.ms=1")
			old.run("topic create table -c cleanup.policy=compact -c max.compaction.lag.ms=50")
			old.upload("orders", 0, 6)
			old.Restart()
			old.upload("orders", 0, 1)
			old.upload("orders", 1, 2)
			old.upload("table", 0, 3)
			brokertest.Await(t, "the table is compacted", func() bool { return strings.Count(old.contents("table"), "\n") == 5 })
			orders, table := old.contents("orders"), old.contents("table")
			s3.Set(onData(objstoretest.Throttle))
			old.feed("never\nuploaded\n", "produce orders -p 1")
			old.run("group reset behind orders --to 7")
			old.run("group reset ahead orders --to end")
			old.awaitGroup("behind", 7)
			old.awaitGroup("ahead", 12)
			old.Wipe()
			s3.Set(objstoretest.Conditions{})
			if manifests == "deleted" {
				old.must(s3.Direct.Delete(brokertest.Keys(t, s3.Direct, "", ".manifest")...))
			}

			c := brokertest.StartCluster(t, 3, brokertest.BriskTier(s3.Settings(), "offsets.topic.num.partitions=2")...)
			term := terminal{t, strings.Join(c.Addrs(), ",")}
			term.says(withKeys(s3, "tier restore"), "restored 2 topics", "restored the offsets of 2 groups",
				"group ahead was at offset 12 of orders-1, beyond what was uploaded; it is now at the end, 10")
			term.holds("orders", orders)
			term.holds("table", table)
			term.says("topic list", "orders 3 3", "table 1 3")
			term.says("topic config get orders", "max.message.bytes 77777 topic")
			term.says("group describe behind", "orders 0 7 35", "orders 1 7 10")
			term.says("group describe ahead", "orders 0 35 35", "orders 1 10 10")
			term.feed("next\n", "produce orders -p 1")
			term.prints("consume orders -p 1 --from 10 -e --print offset,value", "10\tnext\n")
			term.says(withKeys(s3, "tier verify"), "no faults")
		})
	}
}

func TestDrillBesideTheRunningSourceLeavesItsObjectsAlone(t *testing.T) {
	s3 := newBucket(t)
	source := newSite(t, s3, brokertest.Merging)
	source.run("topic create busy -c retention.bytes=20000 -c local.retention.ms=1")
	source.run("topic create still -c retention.bytes=100000 -c local.retention.ms=1")
	source.upload("still", 0, 3)
	stop := source.churn("busy")
	source.AwaitReplicas("busy", "has expired and merged", func(r kafka.TierReplica) bool { return r.Start > 0 && r.Objects[0].Merges > 0 })
	own, still := source.Cluster().String(), source.contents("still")
	objects := brokertest.Keys(t, s3.Direct, source.Place("still").Folder(), ".data")

	// The drill's requests are told from the source's by the host that they name.
	endpoint := strings.Replace(s3.Options().Endpoint, "127.0.0.1", "localhost", 1)
	var trespass atomic.Value
	s3.Set(objstoretest.Conditions{Fault: func(r *http.Request) objstoretest.Fault {
		if strings.HasPrefix(r.Host, "localhost") && r.Method != http.MethodGet && r.Method != http.MethodHead && strings.Contains(r.URL.Path, own) {
			trespass.Store(r.Method + " " + r.URL.Path)
		}
		return objstoretest.None
	}})
	drill := newSite(t, s3, brokertest.Merging, "tiered.s3.endpoint="+endpoint)
	drill.says(drill.tier("restore"), "restored 2 topics")
	source.says(source.tier("verify"), "no faults")
	stop()
	drill.holds("still", still)
	drill.run("topic config set busy retention.bytes=-1")
	lines := strings.Split(strings.TrimSpace(drill.run("consume busy -e --print offset,value")), "\n")
	var first int
	_, err := fmt.Sscan(lines[0], &first)
	drill.must(err)
	for i, line := range lines {
		if want := fmt.Sprintf("%d\t%[1]d", first+i); line != want {
			t.Fatalf("the drill has %q, want %q", line, want)
		}
	}

	copies := brokertest.Keys(t, s3.Direct, drill.Place("still").Folder(), ".data")
	drill.upload("still", 0, 4)
	drill.AwaitReplicas("still", "has merged", func(r kafka.TierReplica) bool { return r.Objects[0].Merges > 0 })
	drill.run("topic config set still retention.ms=1")
	brokertest.Await(t, "the drill has deleted its copies", func() bool {
		return !slices.Contains(brokertest.Keys(t, s3.Direct, drill.Place("still").Folder(), ""), copies[0])
	})
	drill.run("topic delete busy still")
	brokertest.Await(t, "the drill's objects are gone", func() bool { return len(brokertest.Keys(t, s3.Direct, drill.Cluster().String()+"/", ".data")) == 0 })

	if after := brokertest.Keys(t, s3.Direct, source.Place("still").Folder(), ".data"); !slices.Equal(after, objects) || trespass.Load() != nil {
		t.Errorf("the source had %v, and has %v; the drill wrote to %v", objects, after, trespass.Load())
	}
	source.holds("still", still)
	source.says(source.tier("verify"), "no faults")
}

func TestRestoreChoosesAClusterAndTopicsAndOverwritesNothing(t *testing.T) {
	s3 := newBucket(t)
	one, two, heir := newSite(t, s3), newSite(t, s3), newSite(t, s3)
	one.run("topic create a b")
	two.run("topic create c")
	one.upload("a", 0, 1)
	one.upload("b", 0, 1)
	two.upload("c", 0, 1)
	from := " --from=" + one.Cluster().String()
	heir.reports(heir.tier("restore"), "choose one with --from", fmt.Sprint(one.Cluster(), " a, b"), fmt.Sprint(two.Cluster(), " c"))
	heir.fails("", heir.tier("restore c"+from), `no topic "c" in the bucket; it has a, b`)
	heir.fails("", heir.tier("restore -r 3"+from), "replication factor")
	heir.says(heir.tier("restore --dry-run"+from), "a 1 1", "nothing was changed")
	heir.run("topic create b")
	heir.fails("", heir.tier("restore"+from), "already has b")
	heir.prints("topic list", "TOPIC  PARTITIONS  REPLICAS\nb      1           1\n")
	heir.says(heir.tier("restore a"+from), "restored 1 topic")
	heir.holds("a", one.contents("a"))
	heir.fails("", heir.tier("restore a"+from), "already has a")
}

func TestInterruptedRestoreKeepsItsTopicsShutAndResumes(t *testing.T) {
	s3 := newBucket(t)
	source, heir := newSite(t, s3), newSite(t, s3, "group.initial.rebalance.delay.ms=0")
	source.run("topic create orders -p 2")
	source.upload("orders", 0, 2)
	source.upload("orders", 1, 2)
	source.run("group reset billing orders --to 3")
	source.awaitGroup("billing", 3)

	s3.Set(onData(objstoretest.Throttle))
	heir.fails("", heir.tier("restore"), "run the command again")
	heir.says("topic config get orders tiered.restore", "pending")
	heir.fails("early\n", "produce orders --timeout 1s", "")
	s3.Set(objstoretest.Conditions{})

	// A member of the group stops the second run, after the records are in.
	heir.run("topic create other")
	member := heir.Client(kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("other"))
	brokertest.Await(t, "the member has joined", func() bool {
		_, generation := member.GroupMetadata()
		return generation > 0
	})
	heir.fails("", heir.tier("restore"), "stop its consumers")
	member.Close()
	want := source.contents("orders")
	source.upload("orders", 0, 1)
	heir.says(heir.tier("restore"), "restored 1 topic")
	heir.holds("orders", want)
	heir.says("group describe billing", "orders 0 3 10")
}

func TestTakeOverCopiesNothingAndWarnsOfRetention(t *testing.T) {
	s3 := newBucket(t)
	old := newSite(t, s3, "log.retention.ms=-1")
	old.run("topic create archive")
	ancient := &kgo.Record{Topic: "archive", Value: []byte("ancient"), Timestamp: time.Now().AddDate(-1, 0, 0)}
	old.must(old.Client().ProduceSync(t.Context(), ancient).FirstErr())
	old.AwaitUploaded("archive")
	old.upload("archive", 0, 1)
	want, folder := old.contents("archive"), old.Place("archive").Folder()
	old.Wipe()

	heir := newSite(t, s3)
	heir.reports(heir.tier("restore --take-over"), "accept that with --yes", "retention will at once delete 1 of the 6 records of archive, which here has retention.ms=604800000")
	heir.says(heir.tier("restore --take-over -c retention.ms=-1"), "restored 1 topic")
	heir.holds("archive", want)
	if copies := brokertest.Keys(t, s3.Direct, heir.Cluster().String()+"/", ".data"); len(copies) > 0 {
		t.Errorf("it copied %v", copies)
	}
	heir.says(heir.tier("verify"), "no faults in 2 objects")
	heir.run("topic delete archive")
	brokertest.Await(t, "the inherited objects are gone", func() bool { return len(brokertest.Keys(t, s3.Direct, folder, "")) == 0 })
}

func TestRestoreFromADirectoryReportsWhatIsLost(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	settings := brokertest.BriskTier([]string{"tiered.url=file://" + dir})
	b := brokertest.Start(t, settings...)
	old := site{terminal{t, b.Addr}, b, nil}
	old.run("topic create holed")
	old.upload("holed", 0, 3)
	lost := old.Replicas("holed")[0].Objects[1].Key
	old.Wipe()
	old.must(os.Remove(filepath.Join(dir, lost)))

	term := terminal{t, brokertest.Start(t, settings...).Addr}
	term.reports("tier restore", "1 fault", "restored 1 topic", "holed-0: offsets 5 to 9 are lost")
	term.prints("consume holed -e --print offset", "0\n1\n2\n3\n4\n10\n11\n12\n13\n14\n")
	term.reports("tier verify", "1 fault", "holed-0: offsets 5 to 9")
}
