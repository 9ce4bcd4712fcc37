package group

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// reader is a client of the consumer protocol.
type reader struct {
	name     string
	instance *string
	topics   []string
	regex    string
	assignor *string
	epoch    int32
	owned    []id.Partition
}

func (r *reader) request() *beat {
	req := &beat{
		Version: 1, Group: "g", MemberID: r.name, MemberEpoch: r.epoch, InstanceID: r.instance, ServerAssignor: r.assignor,
		RebalanceTimeoutMillis: int32(rebalanceTime.Milliseconds()), SubscribedTopicNames: append([]string{}, r.topics...),
		SubscribedTopicRegex: new(r.regex), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	eachTopic(r.owned, func(topic id.UUID, numbers []int32) {
		req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic, Partitions: numbers})
	})
	return req
}

func (r *reader) hear(resp *beatAnswer) {
	switch resp.ErrorCode {
	case 0:
		r.epoch, r.owned = max(resp.MemberEpoch, joinEpoch), nil
		if resp.Assignment == nil {
			return
		}
		for _, t := range resp.Assignment.Topics {
			for _, number := range t.Partitions {
				r.owned = append(r.owned, id.Partition{Topic: t.TopicID, Number: number})
			}
		}
	case kerr.UnknownMemberID.Code, kerr.FencedMemberEpoch.Code, kerr.GroupIDNotFound.Code:
		r.epoch, r.owned = joinEpoch, nil
	}
}

func (h *harness) pulse(r *reader) int16 {
	a := send(h, h.c.ConsumerHeartbeat, r.request())
	h.flush()
	r.hear(a.get())
	return a.get().ErrorCode
}

func (h *harness) converge(readers ...*reader) {
	for range 5 {
		h.pass(time.Second)
		for _, r := range readers {
			h.pulse(r)
		}
	}
	equal(h, "state", h.c.DescribeConsumers("g").State, string(stable))
}

func auditor(name string) *reader { return &reader{name: name, topics: []string{audit.Name}} }

func TestNoPartitionHasTwoOwnersAndEveryGroupConverges(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { churn(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

// churn has members come, go and change their minds, while writes fail, answers get lost and the coordinator restarts.
func churn(t *testing.T, dice *rand.Rand) {
	h := newHarness(t)
	grow := func(serial, n int) {
		h.setTopics([]*meta.Topic{{Name: fmt.Sprint("t", serial), ID: topicID(int64(serial)), Partitions: make([]meta.Partition, n)}})
	}
	size := 3
	grow(2, 7)
	grow(3, size)
	assignor := new([]string{"uniform", "range"}[dice.IntN(2)])
	readers, waits := make([]*reader, 4), make([]*answer[beatAnswer], 4)
	for i := range readers {
		readers[i] = &reader{name: fmt.Sprint("m", i), regex: "t.", assignor: assignor}
	}
	readers[1].instance = new("static")
	for range 400 {
		i := dice.IntN(len(readers))
		switch r, step := readers[i], dice.IntN(20); {
		case step < 7 && waits[i] == nil:
			waits[i] = send(h, h.c.ConsumerHeartbeat, r.request())
		case step < 12:
			h.finish(0)
		case step == 12:
			h.finish(kerr.NotEnoughReplicas.Code)
		case step == 13:
			h.restart()
			clear(waits)
		case step == 14:
			waits[i] = nil // the answer is lost
		case step == 15 && i > 0:
			r.regex, r.topics = "", []string{fmt.Sprint("t", 2+dice.IntN(3))}
		case step == 16:
			size++
			grow(3, size)
		case step == 17:
			r.epoch, r.owned = awayEpoch+dice.Int32N(2), nil
			send(h, h.c.ConsumerHeartbeat, r.request())
			r.epoch, waits[i] = joinEpoch, nil
		case h.now.Before(time.UnixMilli(1_700_000_000_000).Add(sessionTime - 2*time.Second)):
			h.pass(time.Second) // short of a session, after which a silent client would still count its partitions
		}
		for i, a := range waits {
			if a != nil && a.resp != nil {
				readers[i].hear(a.resp)
				waits[i] = nil
			}
		}
		ownedOnce(t, readers)
	}
	h.restart()
	h.converge(readers...)
	equal(t, "partitions owned", ownedOnce(t, readers), 7+size)
}

func ownedOnce(t fataler, readers []*reader) int {
	owners := map[id.Partition]string{}
	for _, r := range readers {
		for _, p := range r.owned {
			if other, taken := owners[p]; taken {
				t.Fatalf("%s and %s both own %v", other, r.name, p)
			}
			owners[p] = r.name
		}
	}
	return len(owners)
}

func TestUniformAssignmentOfALargeGroupIsLevelAndMovesTheLeast(t *testing.T) {
	everyone := make([]int, 3001)
	for i := range everyone {
		everyone[i] = i
	}
	before := assignUniformly([]demand{{orders, everyone[:3000]}}, make([][]id.Partition, 3001))
	moved := 0
	for i, share := range assignUniformly([]demand{{orders, everyone}}, before) {
		equal(t, "level", len(share) == 6 || len(share) == 7, true)
		moved += len(slices.DeleteFunc(share, func(p id.Partition) bool { return slices.Contains(before[i], p) }))
	}
	equal(t, "moved", moved, 6)
}

func TestStaticMemberGetsItsPartitionsBackAfterAFailover(t *testing.T) {
	h, a, b, heir := newHarness(t), auditor("a"), auditor("b"), auditor("heir")
	a.instance, heir.instance = new("i"), new("i")
	h.converge(a, b)
	had := a.owned[0]
	h.code(h.pulse(heir), kerr.UnreleasedInstanceID)
	a.epoch = awayEpoch
	h.pulse(a)
	h.restart()
	h.pulse(b)
	h.pulse(heir)
	equal(t, "partitions", slices.Equal(heir.owned, []id.Partition{had}), true)
	a.epoch = 1
	h.code(h.pulse(a), kerr.FencedInstanceID)
}

func TestSilentMemberLosesItsPartitions(t *testing.T) {
	h, a, b := newHarness(t), auditor("a"), auditor("b")
	h.converge(a, b)
	h.converge(a)
	h.pass(sessionTime / 2)
	h.converge(a)
	equal(t, "owned", len(a.owned), 2)
	h.code(h.pulse(b), kerr.UnknownMemberID)
}

func TestEarlierEpochCommitsOnlyInPartitionsHeldSince(t *testing.T) {
	h, a, b := newHarness(t), auditor("a"), auditor("b")
	h.converge(a)
	first := a.epoch
	h.converge(a, b)
	h.restart()
	commit := func(p id.Partition) int16 {
		sent := send(h, h.c.OffsetCommit, &kmsg.OffsetCommitRequest{Version: 9, Group: "g", MemberID: "a", Generation: first,
			Topics: []kmsg.OffsetCommitRequestTopic{{Topic: audit.Name, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: p.Number}}}}})
		h.flush()
		return sent.get().Topics[0].Partitions[0].ErrorCode
	}
	equal(t, "kept", commit(a.owned[0]), 0)
	h.code(commit(b.owned[0]), kerr.StaleMemberEpoch)
	h.code(h.c.OffsetFetch(9, kmsg.OffsetFetchRequestGroup{Group: "g", MemberID: new("a"), MemberEpoch: first}).ErrorCode, kerr.StaleMemberEpoch)
}

func TestGroupChangesProtocolOnlyWhenEmpty(t *testing.T) {
	h, a := newHarness(t), auditor("a")
	classic := &kmsg.JoinGroupRequest{Version: 3, Group: "g", SessionTimeoutMillis: 5000, RebalanceTimeoutMillis: 5000,
		ProtocolType: consumerType, Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}}}
	h.converge(a)
	h.code(send(h, h.c.JoinGroup, classic).get().ErrorCode, kerr.InconsistentGroupProtocol)
	a.epoch = leaveEpoch
	h.pulse(a)
	send(h, h.c.JoinGroup, classic).stillWaits()
	h.code(h.pulse(a), kerr.GroupIDNotFound)
	h.pass(rebalanceTime)
	h.converge(a)
	h.restart()
	equal(t, "type", h.c.List(&kmsg.ListGroupsRequest{})[0].GroupType, consumerType)
	a.epoch = leaveEpoch
	h.pulse(a)
	h.c.Delete(h.now, "g", func(code int16) { equal(t, "deletion", code, 0) })
	h.flush()
	h.restart()
	equal(t, "groups", len(h.c.List(&kmsg.ListGroupsRequest{})), 0)
}

func FuzzConsumerRecords(f *testing.F) {
	h := newHarness(f)
	h.converge(auditor("a"), auditor("b"))
	for _, r := range h.log {
		f.Add(r.Key, r.Value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		if h := newHarness(t); h.c.Load(key, value) == nil {
			h.c.Start(h.now)
			h.pulse(auditor("a"))
		}
	})
}
