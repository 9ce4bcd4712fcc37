package broker_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/shard/meta"
)

func TestConsumerProtocolGroupKeepsItsMembersThroughAFailover(t *testing.T) {
	o := startThree(t, "offsets.topic.num.partitions=1", "group.consumer.heartbeat.interval.ms=100", "group.consumer.assignment.interval.ms=0")
	o.create("work", 6)
	admin := o.admin()
	join := func() *kgo.Client {
		return o.connect(kgo.ConsumerGroup("crew"), kgo.ConsumeTopics("work"), kgo.ServerSideBalancer())
	}
	shared := func(members int) {
		o.await("even shares", func() bool {
			groups, err := admin.DescribeConsumerGroups(o.ctx, "crew")
			even := 0
			for _, m := range groups["crew"].Members {
				if len(m.Assignment["work"]) == 6/members {
					even++
				}
			}
			return err == nil && groups["crew"].State == "Stable" && even == members
		})
	}
	first := join()
	shared(1)
	o.produce("work", noise(60, 10, 6))
	for read := 0; read < 60; {
		fetches := first.PollFetches(o.ctx)
		o.must(fetches.Err())
		read += fetches.NumRecords()
	}
	o.must(first.CommitUncommittedOffsets(o.ctx))
	join()
	shared(2)
	before, _ := first.GroupMetadata()
	o.Leader(meta.OffsetsTopic, 3).Stop()
	o.Leader(meta.OffsetsTopic, 2)
	admin = o.admin() // the first would go on asking the stopped node to describe the group
	join()
	shared(3)
	committed, err := admin.FetchOffsets(o.ctx, "crew")
	o.must(err)
	if after, _ := first.GroupMetadata(); after != before || committed["work"][0].At != 10 {
		t.Fatalf("member %q is now %q, and the group is at %d, want 10", before, after, committed["work"][0].At)
	}
}
