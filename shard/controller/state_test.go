package controller

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"millrace/shard/id"
	"millrace/wal/batch"
)

// compact keeps the last record of each key among the first n, and drops the tombstones there.
func compact(log []batch.Record, n int) []batch.Record {
	var kept []batch.Record
	for i, r := range log[:n] {
		later := slices.ContainsFunc(log[i+1:n], func(o batch.Record) bool { return string(o.Key) == string(r.Key) })
		if !later && r.Value != nil {
			kept = append(kept, r)
		}
	}
	return append(kept, log[n:]...)
}

func (n *node) actAtRandom(r *rand.Rand) {
	name, value := []string{"a.b", "a_b", "c"}[r.IntN(3)], fmt.Sprint(1+r.IntN(9))
	other := id.Node(1 + r.IntN(3))
	switch r.IntN(9) {
	case 0:
		n.createTopics(spec(name, 1, int16(1+r.IntN(3))))
	case 1:
		n.deleteTopics(doomed{Topic: &name})
	case 2:
		n.growTo(growth{Topic: name, Count: r.Int32N(9)})
	case 3:
		n.alter(topicKind, name, opSet, "segment.ms="+value)
	case 4:
		n.alter(brokerKind, []string{"", "1", "2"}[r.IntN(3)], opSet, "log.retention.ms="+value)
	case 5:
		n.decide(ForgetRequest(other, sortedIDs(n.deleted)))
	case 6:
		n.decide(ProducerIDsRequest())
	case 7:
		b := broker(other, value, 1+r.IntN(4))
		b.Disk[1] = byte(r.IntN(2))
		n.join(b)
	case 8:
		if t := n.Snapshot().Topic(name); t != nil {
			n.decide(GrantRequest(member(other), []Claim{{id.Partition{Topic: t.ID, Number: r.Int32N(3)}, r.Int32N(9)}}))
		}
	}
}

func TestReplayingACompactedLogGivesTheSameState(t *testing.T) {
	for seed := range uint64(100) {
		r, n, again := rand.New(rand.NewPCG(seed, 0)), cluster(t, 2, "", "", ""), blank(t, threeVoters)
		again.SetLive(2, true)
		again.SetLive(3, true)
		for range 120 {
			n.actAtRandom(r)
		}
		if seed%2 == 0 { // a follower that is refilled
			again.commit(n.log[:r.IntN(len(n.log))])
			again.Snapshot()
			again.Reset()
		}
		again.commit(compact(n.log, r.IntN(len(n.log)+1)))
		want, got, what := n.Snapshot(), again.Snapshot(), fmt.Sprint("seed ", seed)
		same(t, what, slices.Collect(got.Topics()), slices.Collect(want.Topics()))
		same(t, what, len(got.Changed), len(n.byID))
		same(t, what, got.Nodes, want.Nodes)
		same(t, what, got.Deleted, want.Deleted)
		same(t, what, got.Defaults, want.Defaults)
		same(t, what, got.GoneCount(), want.GoneCount())
		same(t, what, again.decide(ProducerIDsRequest()), n.decide(ProducerIDsRequest()))
		same(t, what+": left over", len(again.early), 0)
		kept, fresh := n.newPlan().loads, again.newPlan().loads
		for node := range n.nodes {
			same(t, what+": load", kept.of(node).share, fresh.of(node).share)
		}
	}
}

func TestIDsAreNeverHandedOutTwice(t *testing.T) {
	n, restarted, recovered := start(t), blank(t), start(t)
	first, count := ProducerIDsResponse(n.decide(ProducerIDsRequest()))
	lost := n.first(spec("lost", 1, 1)).Topic
	restarted.commit(n.log)
	if next, _ := ProducerIDsResponse(restarted.decide(ProducerIDsRequest())); count < 1 || next < first+id.Producer(count) {
		t.Errorf("%d ids from %d, and then more from %d", count, first, next)
	}

	recovered.Lead(id.Term(5).NextEra())
	next, _ := ProducerIDsResponse(recovered.decide(ProducerIDsRequest()))
	same(t, "the first producer after a forced recovery", next, 1<<40)
	newer := recovered.first(spec("newer", 1, 1)).Topic
	same(t, "a new era's topic, to a node still in the old", n.Snapshot().Gone(newer), false)
	same(t, "a topic that the recovery lost", recovered.Snapshot().Gone(lost), true)
}

func TestTheRecordsOfAFullClusterAreSmall(t *testing.T) {
	n := cluster(t, 2, "", "", "")
	var claims []Claim
	for i := range 10 {
		p := n.first(spec(fmt.Sprint(i), MaxPartitions/10, 2))
		for ; p.Number < MaxPartitions/10; p.Number++ {
			claims = append(claims, Claim{p, 1})
		}
	}
	n.decide(GrantRequest(member(1), claims))
	size := 0
	for _, r := range n.log {
		size += len(r.Key) + len(r.Value)
	}
	if len(n.log) > 500 || size > 15*MaxPartitions {
		t.Errorf("%d records of %d bytes in all", len(n.log), size)
	}
}

// Bytes allocated stand in for time, which a busy machine would blur.
func TestCostPerTopicHardlyGrowsWithTheirNumber(t *testing.T) {
	n := start(t)
	cost := func(from, to int) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for i := from; i < to; i++ {
			n.createTopics(spec(fmt.Sprint("topic-", i), 1, 1))
			n.Snapshot()
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	first := cost(0, 1000)
	cost(1000, 9000)
	if last := cost(9000, 10000); last > 2*first {
		t.Errorf("the first thousand topics took %d bytes and the tenth %d", first, last)
	}
}

func TestUnreadableRecordsAreErrors(t *testing.T) {
	key := topicKey(id.UUID{1})
	for _, c := range [][3]string{
		{key, `{"v":2}`, "format 2"},
		{key, `{`, "damaged"},
		{key, `{"v":1,"name":"t"}`, "no placement"},
		{key, `{"v":1,"name":"t","factor":1,"members":[{"node":1}]}`, "0 partitions"},
		{key, `{"v":1,"name":"t","factor":1,"members":[{"node":1}],"placement":"AAE="}`, "none of its members"},
		{grantKey(id.UUID{1}, 0), `{"v":1,"grants":[[0,0,0]]}`, "out of range"},
		{"node/2", `{"v":1,"node":{"node":3}}`, "its key names"},
		{"broker/x", `{"v":1}`, "names no node"},
		{"broker/2", `{"v":1,"configs":{"log.retention.ms":"x"}}`, "log.retention.ms"},
		{key, `{"v":1,"name":"t","configs":{"retention.ms":"x"}}`, "retention.ms"},
		{"topic/x", `{"v":1}`, "UUID"},
		{"acl/x", `{"v":1}`, "does not know"},
	} {
		if err := start(t).Apply([]byte(c[0]), []byte(c[1])); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%v: got %v", c, err)
		}
	}
}

func FuzzARecordIsAppliedWholeOrNotAtAll(f *testing.F) {
	f.Add(topicKey(id.UUID{1}), []byte(`{"v":1,"name":"t","factor":1,"members":[{"node":1}],"placement":"AAA=","configs":{"retention.ms":"1"}}`))
	f.Add(grantKey(id.UUID{1}, 0), []byte(`{"v":1,"members":[{"node":1}],"grants":[[0,0,0]]}`))
	f.Add("node/2", []byte(`{"v":1,"node":{"node":2,"shards":1}}`))
	f.Add("broker/", []byte(`{"v":1,"configs":{"log.retention.hours":"1"}}`))
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		n := start(t)
		n.createTopics(spec("old", 1, 1))
		n.Snapshot()
		err := n.Apply([]byte(key), value)
		if s := n.Snapshot(); err != nil && len(s.Changed)+len(s.Deleted) > 0 {
			t.Errorf("the state changed after %v", err)
		}
	})
}
