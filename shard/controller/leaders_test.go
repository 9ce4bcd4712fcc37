package controller

import (
	"fmt"
	"testing"

	"millrace/shard/id"
	"millrace/shard/meta"
)

func led(p meta.Partition) string { return fmt.Sprint(p.Leader, p.Epoch, p.ISR) }

func TestTheHighestEpochLeads(t *testing.T) {
	n := cluster(t, 2, "", "", "")
	p := n.first(spec("t", 1, 3))
	n.first(spec("other", 1, 1))
	before, isr := n.Snapshot(), []id.Node{2, 1}
	n.Announce(p, 2, 3, isr)
	clear(isr)
	n.Announce(p, 1, 2, nil)
	s := n.Snapshot()
	same(t, "after", led(s.Topic("t").Partitions[0]), "2 3 [2 1]")
	same(t, "before", led(before.Topic("t").Partitions[0]), "-1 -1 []")
	same(t, "changed", len(s.Changed), 0)
	same(t, "the other topic kept its pointer", s.Topic("other") == before.Topic("other"), true)

	n.Announce(p, 2, 3, []id.Node{2, 1})
	same(t, "a repeat kept the pointer", n.Snapshot().Topic("t") == s.Topic("t"), true)
	n.Announce(p, 2, 3, []id.Node{2})
	same(t, "a smaller ISR", led(n.partition(p)), "2 3 [2]")
	n.Announce(p, id.NoNode, 3, nil)
	same(t, "a resignation", led(n.partition(p)), "-1 3 []")
}

func TestAnnouncementsWaitForTheirPartitions(t *testing.T) {
	n, follower := start(t), blank(t)
	p := n.first(spec("t", 1, 1))
	second, created := id.Partition{Topic: p.Topic, Number: 1}, len(n.log)
	n.growTo(growth{Topic: "t", Count: 2})
	follower.Snapshot()
	follower.Announce(p, 1, 4, []id.Node{1})
	follower.Announce(second, 1, 5, []id.Node{1})
	follower.Announce(second, 2, 4, nil)
	follower.commit(n.log[:created])
	same(t, "the first", led(follower.partition(p)), "1 4 [1]")
	follower.commit(n.log[created:])
	same(t, "the second", led(follower.partition(second)), "1 5 [1]")

	follower.Reset()
	follower.commit(n.log)
	same(t, "after a refill", led(follower.partition(second)), "1 5 [1]")
	same(t, "still waiting", len(follower.early), 0)
}

func TestAnnouncementsForDeletedTopicsAreNotKept(t *testing.T) {
	n, follower := start(t), blank(t)
	p := n.first(spec("t", 1, 1))
	n.deleteTopics(doomed{TopicID: p.Topic})
	n.decide(ForgetRequest(1, []id.UUID{p.Topic}))
	n.Snapshot()
	n.Announce(p, 1, 1, nil)
	same(t, "after the deletion", len(n.early), 0)

	follower.Announce(p, 1, 1, nil)
	follower.commit(compact(n.log, len(n.log)))
	follower.Snapshot()
	same(t, "when the log no longer names the topic", len(follower.early), 0)
}

func TestALostLinkDeposesTheLeadersThatItAnnounced(t *testing.T) {
	n, follower := cluster(t, 2, "", "", ""), blank(t)
	p := n.first(spec("t", 3, 3))
	for _, on := range []*node{n, follower} {
		same(t, "the controller at first", on.Snapshot().Controller, id.NoNode)
		on.Announce(meta.ControlPartition, 2, 1, nil)
		for number, leader := range []id.Node{2, 2, 3} {
			on.Announce(id.Partition{Topic: p.Topic, Number: int32(number)}, leader, 7, []id.Node{1, 2, 3})
		}
		same(t, "the controller", on.Snapshot().Controller, 2)
		on.Depose(2, func(p id.Partition) bool { return p.Number != 1 })
		if on == follower {
			on.commit(n.log)
		}
		s := on.Snapshot()
		same(t, "partitions", each(s.Topic("t").Partitions, led), []string{"-1 7 [1 3]", "2 7 [1 2 3]", "3 7 [1 2 3]"})
		same(t, "the controller at last", s.Controller, id.NoNode)
	}
}
