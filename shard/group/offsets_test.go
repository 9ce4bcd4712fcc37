package group

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

func TestPipelinedCommitsShowOnlyOnceDurable(t *testing.T) {
	h := newHarness(t)
	first, second, third := h.commit(orders, 1), h.commit(orders, 2), h.commit(orders, 3)
	none := h.fetch(9, orders)
	equal(t, "nothing committed", none.Offset == -1 && none.LeaderEpoch == -1 && *none.Metadata == "", true)
	h.finish(0)
	h.code(outcome(first), nil)
	second.stillWaits()
	h.finish(kerr.MessageTooLarge.Code)
	h.code(outcome(second), kerr.UnknownServerError)
	h.shows(orders, 1)
	h.finish(0)
	h.code(outcome(third), nil)
	h.shows(orders, 3)
}

func TestEachPartitionOfACommitHasItsOwnOutcome(t *testing.T) {
	h := newHarness(t)
	req := commitRequest(audit, 7, 0, 1, 2)
	req.Version = 10
	req.Topics = append(req.Topics, commitRequest(&meta.Topic{ID: id.UUID{9}}, 7, 0).Topics...)
	req.Topics[0].Partitions[0].Metadata, req.Topics[0].Partitions[0].LeaderEpoch = new("éééééééé"), 4
	req.Topics[0].Partitions[1].Metadata = new("123456789")
	a := send(h, h.c.OffsetCommit, req)
	h.flush()
	for i, want := range []error{nil, kerr.OffsetMetadataTooLarge, kerr.UnknownTopicOrPartition} {
		h.code(a.get().Topics[0].Partitions[i].ErrorCode, want)
	}
	h.code(a.get().Topics[1].Partitions[0].ErrorCode, kerr.UnknownTopicID)
	h.restart()
	got := h.fetch(10, audit)
	equal(t, "after a restart", got.Offset == 7 && got.LeaderEpoch == 4 && *got.Metadata == "éééééééé", true)
	h.code(h.fetch(10, &meta.Topic{ID: id.UUID{9}}).ErrorCode, kerr.UnknownTopicID)
	all := h.c.OffsetFetch(10, kmsg.OffsetFetchRequestGroup{Group: "g"}).Topics
	equal(t, "all offsets", len(all) == 1 && all[0].TopicID == audit.ID && len(all[0].Partitions) == 1, true)
}

func TestOnlyCurrentMembersCommitToAGroupInUse(t *testing.T) {
	h := newHarness(t)
	a := h.dynamic()
	h.code(outcome(a.commit(orders, 1)), kerr.GroupIDNotFound)
	h.form(a)
	h.code(outcome(h.commit(orders, 1)), kerr.UnknownMemberID)
	a.generation++
	h.code(outcome(a.commit(orders, 1)), kerr.IllegalGeneration)
}

func TestDeleteCoversCommitsInFlightAndSparesLaterOnes(t *testing.T) {
	h := newHarness(t)
	h.commit(orders, 1)
	deleted := h.delete()
	h.is(dead, 0)
	h.commit(audit, 2)
	h.flush()
	h.code(*deleted.get(), nil)
	for range 2 {
		h.shows(orders, -1)
		h.shows(audit, 2)
		h.restart()
	}
}

func TestAGroupStaysIfItsDeletionIsRefused(t *testing.T) {
	h := newHarness(t)
	a := h.dynamic()
	h.code(*h.delete().get(), kerr.GroupIDNotFound)
	h.form(a)
	a.commit(orders, 1)
	h.code(*h.delete().get(), kerr.NonEmptyGroup)
	a.leave()
	h.flush()
	deleted := h.delete()
	h.finish(kerr.KafkaStorageError.Code)
	h.flush()
	h.code(*deleted.get(), kerr.NotCoordinator)
	h.is(empty, 0)
	h.shows(orders, 1)
}

func TestALargeDeletionIsSplitIntoBatchesThatFit(t *testing.T) {
	h := newHarness(t)
	for p := range orders.Partitions {
		send(h, h.c.OffsetCommit, commitRequest(orders, 1, int32(p)))
	}
	h.flush()
	h.delete()
	h.pending = h.c.TakeWrites()
	equal(t, "batches of offsets, and the group's", len(h.pending), 3)
	equal(t, "fits a megabyte", batch.Build(0, h.pending[0].Records).Size() < 1<<20, true)
	h.flush()
	equal(t, "live records", h.live(), 0)
}

func TestOffsetDeleteSparesConsumedTopics(t *testing.T) {
	h := newHarness(t)
	a := h.dynamic()
	h.form(a)
	a.commit(orders, 1)
	a.commit(audit, 2)
	zero := []kmsg.OffsetDeleteRequestTopicPartition{{}}
	deleted := send(h, h.c.OffsetDelete, &kmsg.OffsetDeleteRequest{
		Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: orders.Name, Partitions: zero}, {Topic: audit.Name, Partitions: zero}},
	})
	h.flush()
	h.code(deleted.get().Topics[0].Partitions[0].ErrorCode, kerr.GroupSubscribedToTopic)
	h.shows(orders, 1)
	h.shows(audit, -1)
}

func TestOffsetsGoWithTheirTopic(t *testing.T) {
	h := newHarness(t)
	h.commit(orders, 1)
	h.flush()
	h.commit(audit, 2) // still in flight at the deletion
	h.setTopics([]*meta.Topic{{Name: audit.Name, ID: topicID(2), Partitions: audit.Partitions}}, audit.ID)
	h.finish(0)
	h.shows(audit, -1)
	h.flush()
	equal(t, "live records", h.live(), 1)

	h.topics = h.topics.Next(nil, []id.UUID{orders.ID})
	h.restart()
	h.flush()
	equal(t, "live records after a deletion that was missed", h.live(), 0)
}

func TestRetentionCountsFromWhenTheGroupEmptied(t *testing.T) {
	h := newHarness(t)
	a := h.dynamic()
	h.form(a)
	a.commit(orders, 1)
	a.commit(audit, 2)
	h.flush()
	h.linger(retention+sweepEvery, a)
	h.flush()
	h.shows(audit, -1) // not subscribed to
	a.leave()
	h.flush()
	h.restart()
	h.pass(retention - time.Second)
	h.flush()
	h.shows(orders, 1)
	h.pass(sweepEvery)
	h.flush()
	h.is(dead, 0)
	equal(t, "live records", h.live(), 0)
}

func TestOldClientsMayChooseTheirRetention(t *testing.T) {
	h := newHarness(t)
	req := commitRequest(orders, 1, 0)
	req.Version, req.RetentionTimeMillis = 4, sweepEvery.Milliseconds()
	send(h, h.c.OffsetCommit, req)
	h.commit(audit, 2)
	h.flush()
	h.restart()
	h.shows(orders, 1)
	h.pass(sweepEvery)
	h.flush()
	h.shows(orders, -1)
	h.shows(audit, 2)
}

func BenchmarkCommitOf16Offsets(b *testing.B) {
	h := newHarness(b)
	req := commitRequest(orders, 1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
	b.ReportAllocs()
	for b.Loop() {
		h.c.OffsetCommit(h.now, Client{}, req, func(*kmsg.OffsetCommitResponse) {})
		h.c.TakeWrites()[0].Done(h.now, 0)
	}
}
