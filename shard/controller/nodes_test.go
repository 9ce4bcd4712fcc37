package controller

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard/id"
	"millrace/shard/meta"
)

func TestNodesRegisterOnceForEachChange(t *testing.T) {
	n := cluster(t, 2, "", "")
	p := n.first(assigned("t", 0, 2, 1))
	n.idle("a repeat", RegisterRequest(broker(2, "", 2)))
	wiped := broker(2, "", 2)
	wiped.Disk = id.UUID{9}
	n.join(wiped)
	n.SetLive(1, false)
	n.SetLive(2, false)
	s := n.Snapshot()
	same(t, "the wiped node", *s.Node(2), wiped)
	same(t, "this node is live", s.Node(1).Live, true)
	same(t, "an unknown node", s.Node(3), nil)
	n.alter(topicKind, "t", opSet, "retention.ms=1")
	same(t, "founders", n.partition(p).Founders, []id.Member{member(2), member(1)})
}

func TestThreeVotersMakeEveryNodeDefaultToThreeReplicas(t *testing.T) {
	n := cluster(t, 2, "", "")
	same(t, "too few brokers", n.autoCreate("t", meta.OffsetsTopic), []int16{kerr.InvalidReplicationFactor.Code, kerr.InvalidReplicationFactor.Code})
	n.join(broker(4, "", 2))
	same(t, "enough", n.autoCreate("t", meta.OffsetsTopic), []int16{0, 0})

	joiner := blank(t, "node.id=4", "controller.quorum.voters=1@127.0.0.1:1")
	joiner.commit(n.log)
	joiner.idle("a decider that knows fewer voters", RegisterRequest(broker(4, "", 2)))
	for _, on := range []*node{n, joiner} {
		for topic := range on.Snapshot().Topics() {
			same(t, topic.Name, []int{len(topic.Partitions[0].Replicas), topic.Config.MinInSyncReplicas}, []int{3, 2})
		}
		same(t, "the topic's", shown(on.describe(topicKind, "t", "min.insync.replicas")), "2/5 min.insync.replicas=2/5")
		same(t, "the broker's", shown(on.describe(brokerKind, nodeName(on.cfg.NodeID), "default.replication.factor")), "3/5 default.replication.factor=3/5")
	}

	set := start(t, threeVoters, "default.replication.factor=1", "min.insync.replicas=1")
	same(t, "set", set.autoCreate("t"), []int16{0})
	same(t, "min.insync.replicas when set", set.Snapshot().Topic("t").Config.MinInSyncReplicas, 1)
}

func TestBrokersAroundOneVoterReplicateTheOffsetsTopic(t *testing.T) {
	strict, lenient := start(t, "offsets.topic.replication.factor=3"), start(t)
	strict.join(broker(2, "", 2))
	lenient.join(broker(2, "", 2))
	refused(t, "three asked for", strict.autoCreate(meta.OffsetsTopic)[0], kerr.InvalidReplicationFactor)
	lenient.autoCreate(meta.OffsetsTopic)
	same(t, "replicas by default", len(lenient.Snapshot().Topic(meta.OffsetsTopic).Partitions[0].Replicas), 2)
}

func TestAnyNodesDefaultsCanBeAlteredAndReachThatNodeAlone(t *testing.T) {
	n, other := cluster(t, 2, "", ""), blank(t, threeVoters, "node.id=2")
	n.first(spec("t", 1, 1))
	n.alter(brokerKind, "1", opSet, "message.max.bytes=1")
	n.alter(brokerKind, "2", opSet, "log.retention.ms=5")
	n.alter(brokerKind, "2", opSet, "log.retention.bytes=6")
	other.commit(n.log)
	limits := func(on *node) []int64 {
		c := on.Snapshot().Topic("t").Config
		return []int64{int64(c.Rules.MaxBytes), c.RetentionMs, c.RetentionBytes}
	}
	same(t, "here", limits(n), []int64{1, 604800000, -1})
	same(t, "there", limits(other), []int64{1048588, 5, 6})
}

func TestADeletionStaysUntilEveryNodeHasConfirmedIt(t *testing.T) {
	n := cluster(t, 2, "", "")
	p := n.first(spec("t", 1, 2))
	topics := []id.UUID{p.Topic}
	n.decide(GrantRequest(member(1), []Claim{{p, 0}}))
	n.deleteTopics(doomed{TopicID: p.Topic})
	n.decide(ForgetRequest(1, topics))
	n.idle("a repeat", ForgetRequest(1, topics))
	away := blank(t, threeVoters, "node.id=2")
	away.commit(compact(n.log, len(n.log)))
	same(t, "for this node to confirm", len(n.Snapshot().Deleted), 0)
	same(t, "for the other", away.Snapshot().Deleted, topics)

	n.decide(ForgetRequest(2, topics))
	var keys []string
	for _, r := range compact(n.log, len(n.log)) {
		keys = append(keys, string(r.Key))
	}
	same(t, "the keys that are left", keys, []string{"cluster", "node/1", "node/2", "topic-serials"})
}

func TestOneOfTwoReplicasIsGrantedEachEpoch(t *testing.T) {
	n := cluster(t, 2, "", "", "")
	p, three := n.first(assigned("t", 0, 1, 2)), n.first(spec("three", 1, 3))
	before := n.Snapshot()
	n.idle("claims that do not fit", GrantRequest(member(1), []Claim{{three, 0}, {id.Partition{Topic: p.Topic, Number: -1}, 0}, {}}))
	n.idle("a node without a replica", GrantRequest(member(3), []Claim{{p, 0}}))
	n.decide(GrantRequest(member(1), []Claim{{p, 0}}))
	s := n.Snapshot()
	same(t, "changed", s.Changed, []*meta.Topic{s.Topic("t")})
	same(t, "granted", n.partition(p).Grant, meta.Grant{Holder: member(1)})
	same(t, "the old snapshot", before.Topic("t").Partitions[0].Grant, meta.Grant{})

	n.idle("the rival", GrantRequest(member(2), []Claim{{p, 0}}))
	n.decide(GrantRequest(member(2), []Claim{{p, 3}, {p, 2}}))
	n.idle("a late repeat", GrantRequest(member(1), []Claim{{p, 0}}))
	same(t, "a later epoch", n.partition(p).Grant, meta.Grant{Holder: member(2), From: 3})
}

func TestAGrantLeavesThoseOfOtherPartitions(t *testing.T) {
	n, replayed := cluster(t, 2, "", ""), blank(t)
	p, numbers := n.first(spec("t", grantRun+2, 2)), []int32{0, grantRun - 1, grantRun, grantRun + 1}
	for _, p.Number = range numbers {
		n.decide(GrantRequest(member(id.Node(1+p.Number%2)), []Claim{{p, p.Number}}))
	}
	replayed.commit(compact(n.log, len(n.log)))
	for _, p.Number = range numbers {
		same(t, "grant", replayed.partition(p).Grant, meta.Grant{Holder: member(id.Node(1 + p.Number%2)), From: p.Number})
	}
}
