package controller

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

func TestTheHighestTermLeads(t *testing.T) {
	n := start(t)
	p := id.Partition{Topic: n.createTopics(spec("t", 1, 1), spec("other", 1, 1))[0].TopicID}
	before := n.Snapshot()
	n.Announce(p, 1, 3)
	n.Announce(p, 2, 2)
	n.Announce(id.Partition{Topic: p.Topic, Number: 1}, 1, 9)
	n.Announce(id.Partition{}, 1, 9)
	s := n.Snapshot()
	same(t, "after", s.Topic("t").Partitions, []meta.Partition{{Leader: 1, Epoch: 3, Replicas: []id.Node{1}}})
	same(t, "before", before.Topic("t").Partitions[0].Leader, id.NoNode)
	same(t, "changed", len(s.Changed), 0)
	same(t, "the other topic kept its pointer", s.Topic("other") == before.Topic("other"), true)
}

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
	switch r.IntN(7) {
	case 0:
		n.createTopics(spec(name, 1, 1))
	case 1:
		n.deleteTopics(doomed{Topic: &name})
	case 2:
		n.growTo(growth{Topic: name, Count: r.Int32N(9)})
	case 3:
		n.alter(topicKind, name, opSet, "segment.ms="+value)
	case 4:
		n.alter(brokerKind, []string{"", "1"}[r.IntN(2)], opSet, "log.retention.ms="+value)
	case 5:
		n.commit(n.Forget(n.Snapshot().Deleted))
	case 6:
		_, _, records := n.ReserveProducerIDs()
		n.commit(records)
	}
}

func TestReplayingACompactedLogGivesTheSameState(t *testing.T) {
	for seed := range uint64(100) {
		r, n, again := rand.New(rand.NewPCG(seed, 0)), start(t), start(t)
		for range 80 {
			n.actAtRandom(r)
		}
		again.commit(compact(n.log, r.IntN(len(n.log)+1)))
		want, got, what := n.Snapshot(), again.Snapshot(), fmt.Sprint("seed ", seed)
		same(t, what, slices.Collect(got.Topics()), slices.Collect(want.Topics()))
		same(t, what, got.Deleted, want.Deleted)
		same(t, what, got.Defaults, want.Defaults)
		same(t, what, again.nextID, n.nextID)
	}
}

func TestProducerIDsAreNeverHandedOutTwice(t *testing.T) {
	first, count, records := start(t).ReserveProducerIDs()
	restarted := start(t)
	restarted.commit(records)
	next, _, _ := restarted.ReserveProducerIDs()
	if count < 1 || next < first+id.Producer(count) {
		t.Errorf("%d ids from %d, and then more from %d", count, first, next)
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
		{key, `{"v":1,"name":"t"}`, "0 partitions"},
		{key, `{"v":1,"name":"t","partitions":1,"configs":{"retention.ms":"x"}}`, "retention.ms"},
		{"topic/x", `{"v":1}`, "UUID"},
		{"acl/x", `{"v":1}`, "does not know"},
	} {
		if err := start(t).Apply([]byte(c[0]), []byte(c[1])); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%v: got %v", c, err)
		}
	}
}

func FuzzARecordIsAppliedWholeOrNotAtAll(f *testing.F) {
	f.Add(topicKey(id.UUID{1}), []byte(`{"v":1,"name":"t","partitions":1,"configs":{"retention.ms":"1"}}`))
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
