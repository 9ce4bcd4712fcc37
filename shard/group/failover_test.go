package group

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
)

var reborn = &meta.Topic{Name: audit.Name, ID: topicID(2), Partitions: audit.Partitions}

// failOver loads the log on a node that has this snapshot, and lets a sweep pass.
func (h *harness) failOver(to *meta.Snapshot) {
	h.topics = to
	h.restart()
	h.pass(sweepEvery)
	h.flush()
}

func TestOffsetsOutliveASnapshotThatLacksTheirTopic(t *testing.T) {
	h := newHarness(t)
	before, late := h.topics, &meta.Topic{Name: "late", ID: topicID(2), Partitions: audit.Partitions}
	h.setTopics([]*meta.Topic{late})
	after := h.topics
	h.commit(late, 5)
	h.flush()
	for _, stale := range []*meta.Snapshot{{}, {NextSerial: 3}, before} {
		h.failOver(stale)
		h.shows(late, 5)
		h.code(h.fetch(10, late).ErrorCode, kerr.UnknownTopicID)
		all := h.c.OffsetFetch(9, kmsg.OffsetFetchRequestGroup{Group: "g"}).Topics
		equal(t, "listed", len(all) == 1 && all[0].Topic == late.Name, true)
	}
	h.setTopics(nil, audit.ID) // a deletion that comes before the creation
	h.flush()
	h.failOver(after)
	equal(t, "by id", h.fetch(10, late).Offset, 5)
}

func TestAStaleSnapshotLeavesOffsetsInANewerTopicOfTheSameName(t *testing.T) {
	h := newHarness(t)
	stale := h.topics
	h.setTopics([]*meta.Topic{reborn}, audit.ID)
	h.commit(reborn, 5)
	h.flush()
	h.failOver(stale)
	h.shows(reborn, 5)
	equal(t, "by the old id", h.fetch(10, audit).Offset, -1)
	h.code(outcome(h.commit(reborn, 6)), kerr.CoordinatorLoadInProgress)
	h.setTopics([]*meta.Topic{reborn}, audit.ID)
	h.flush()
	h.shows(reborn, 5)
}

func TestOffsetsOfADeletedTopicGoOnceTheSnapshotIsCurrent(t *testing.T) {
	h := newHarness(t)
	chosen := commitRequest(audit, 5, 0)
	chosen.Version, chosen.RetentionTimeMillis = 4, time.Hour.Milliseconds()
	send(h, h.c.OffsetCommit, chosen)
	h.flush()
	next := h.topics.Next([]*meta.Topic{reborn}, []id.UUID{audit.ID})
	next.Current, next.NextSerial = false, 3
	h.failOver(next)
	h.shows(reborn, -1)
	equal(t, "live records", h.live(), 1)
	current := next.Next(nil, nil)
	current.Current = true
	h.c.SetTopics(h.now, current)
	h.flush()
	equal(t, "live records once current", h.live(), 0)
}

func TestFailedWritesSendClientsToFindTheirCoordinator(t *testing.T) {
	for produce, want := range map[*kerr.Error]*kerr.Error{
		kerr.RequestTimedOut:              kerr.CoordinatorNotAvailable,
		kerr.NotEnoughReplicas:            kerr.CoordinatorNotAvailable,
		kerr.NotEnoughReplicasAfterAppend: kerr.CoordinatorNotAvailable,
		kerr.NotLeaderForPartition:        kerr.NotCoordinator,
	} {
		h := newHarness(t)
		committed := h.commit(orders, 1)
		h.finish(produce.Code)
		h.code(outcome(committed), want)
		h.shows(orders, -1)

		a := h.dynamic()
		a.join()
		h.pass(initialDelay)
		synced := a.sync(a)
		h.finish(produce.Code)
		h.code(synced.get().ErrorCode, want)
	}
}

func TestDeletionCoversACommitThatTimedOutYetReachedTheLog(t *testing.T) {
	h := newHarness(t)
	h.commit(orders, 1)
	h.pending = h.c.TakeWrites()
	h.log = append(h.log, h.pending[0].Records...)
	h.finish(kerr.RequestTimedOut.Code)
	h.delete()
	h.flush()
	equal(t, "live records", h.live(), 0)
}
