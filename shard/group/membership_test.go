package group

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestMembersThatArriveTogetherShareOneGeneration(t *testing.T) {
	h := newHarness(t)
	a, b := h.dynamic(), h.dynamic()
	first := a.join()
	h.pass(initialDelay - time.Second)
	second := b.join()
	h.pass(initialDelay)
	first.stillWaits()
	h.pass(time.Second)
	equal(t, "generations", [2]int32{a.generation, b.generation}, [2]int32{1, 1})
	equal(t, "leader", second.get().LeaderID, a.id)
	equal(t, "members told", [2]int{len(first.get().Members), len(second.get().Members)}, [2]int{2, 0})
	equal(t, "metadata", string(first.get().Members[1].ProtocolMetadata), string(b.joinRequest().Protocols[0].Metadata))
}

func TestAnInvitationHoldsUpARebalanceUntilItLapses(t *testing.T) {
	h := newHarness(t)
	a, b := h.dynamic(), h.dynamic()
	h.form(a)
	b.version = 4
	h.code(b.join().get().ErrorCode, kerr.MemberIDRequired)
	h.is(stable, 1)
	waiting := a.join()
	waiting.stillWaits()
	h.pass(sessionTime)
	equal(t, "members", len(waiting.get().Members), 1)
	h.code(b.join().get().ErrorCode, kerr.UnknownMemberID)
}

func TestWrongJoinsAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*kmsg.JoinGroupRequest)
		want  error
	}{
		"no group":        {func(r *kmsg.JoinGroupRequest) { r.Group = "" }, kerr.InvalidGroupID},
		"endless group":   {func(r *kmsg.JoinGroupRequest) { r.Group = strings.Repeat("g", maxString+1) }, kerr.InvalidGroupID},
		"endless id":      {func(r *kmsg.JoinGroupRequest) { r.InstanceID = new(strings.Repeat("i", maxString)) }, kerr.InvalidRequest},
		"short session":   {func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 1 }, kerr.InvalidSessionTimeout},
		"stranger":        {func(r *kmsg.JoinGroupRequest) { r.MemberID = "x" }, kerr.UnknownMemberID},
		"other type":      {func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" }, kerr.InconsistentGroupProtocol},
		"other protocols": {func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = "sticky" }, kerr.InconsistentGroupProtocol},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t)
			h.form(h.dynamic())
			req := h.dynamic().joinRequest()
			c.spoil(req)
			resp := send(h, h.c.JoinGroup, req).get()
			h.code(resp.ErrorCode, c.want)
			equal(t, "version and protocol", resp.Version == req.Version && *resp.Protocol == "", true)
			h.is(stable, 1)
		})
	}
}

func TestAFullGroupRefusesNewcomers(t *testing.T) {
	h := newHarness(t)
	h.form(h.dynamic(), h.dynamic(), h.dynamic())
	h.code(h.dynamic().join().get().ErrorCode, kerr.GroupMaxSizeReached)
	h.is(stable, 3)
}

func TestTheMostPreferredSharedProtocolWins(t *testing.T) {
	h := newHarness(t)
	a, b, c := h.dynamic(), h.dynamic(), h.dynamic()
	a.protocols, b.protocols, c.protocols = []string{"x", "y", "x"}, []string{"z", "y", "x"}, []string{"z", "y", "x"}
	h.form(a, b, c)
	equal(t, "protocol", h.describe().Protocol, "y")
}

func TestAssignmentsWaitUntilDurable(t *testing.T) {
	h := newHarness(t)
	a, b := h.dynamic(), h.dynamic()
	h.form(a)
	b.join()
	a.join()
	follower := b.sync()
	a.sync(a, b)
	follower.stillWaits()
	h.finish(kerr.KafkaStorageError.Code)
	h.code(follower.get().ErrorCode, kerr.NotCoordinator)
	h.is(preparing, 2)
}

func TestAnAssignmentOvertakenByARebalanceIsDropped(t *testing.T) {
	h := newHarness(t)
	a := h.dynamic()
	a.join()
	h.pass(initialDelay)
	stale := a.sync(a)
	h.dynamic().join()
	h.code(stale.get().ErrorCode, kerr.RebalanceInProgress)
	a.join()
	h.flush()
	h.is(completing, 2)
}

func TestOnlyChangedMetadataMakesAFollowerRebalance(t *testing.T) {
	h := newHarness(t)
	a, b := h.dynamic(), h.dynamic()
	h.form(a, b)
	equal(t, "generation", b.join().get().Generation, 1)
	b.owned = "fewer partitions"
	waiting := b.join()
	h.code(a.heartbeat(), kerr.RebalanceInProgress)
	committed := a.commit(orders, 5)
	h.flush()
	h.code(outcome(committed), nil)
	a.join()
	equal(t, "generation", waiting.get().Generation, 2)
	h.code(outcome(a.commit(orders, 6)), kerr.RebalanceInProgress)
}

func TestSilenceEndsASessionButWaitingDoesNot(t *testing.T) {
	h := newHarness(t)
	a, b := h.dynamic(), h.dynamic()
	h.form(a, b)
	waiting := a.join()
	h.linger(sessionTime+time.Second, b)
	h.is(preparing, 2)
	h.pass(sessionTime)
	equal(t, "members", len(waiting.get().Members), 1)
	h.code(b.heartbeat(), kerr.UnknownMemberID)
}

func TestTheRebalanceTimeoutDropsOnlyDynamicMembers(t *testing.T) {
	h := newHarness(t)
	a, b, c := h.static("a"), h.dynamic(), h.dynamic()
	h.form(a, b, c)
	c.owned = "changed"
	waiting := c.join()
	h.linger(rebalanceTime, a, b)
	equal(t, "leader", waiting.get().LeaderID, c.id)
	h.is(completing, 2)
	h.code(b.heartbeat(), kerr.UnknownMemberID)
}

func TestAMemberThatNeverSyncsIsDropped(t *testing.T) {
	h := newHarness(t)
	a, b := h.dynamic(), h.dynamic()
	h.form(a)
	b.join()
	a.join()
	a.sync(a, b)
	h.flush()
	h.linger(rebalanceTime, a, b)
	h.is(preparing, 1)
	h.code(a.heartbeat(), kerr.RebalanceInProgress)
}

func TestARestartedStaticMemberFencesTheOldOneWithoutARebalance(t *testing.T) {
	for _, version := range []int16{8, 9} {
		h := newHarness(t)
		old, successor := h.static("a"), h.static("a")
		h.form(old, h.static("b"))
		successor.version = version
		waiting := successor.join()
		waiting.stillWaits()
		h.flush()
		resp := waiting.get()
		equal(t, "told to skip the assignment", resp.SkipAssignment, version == 9)
		equal(t, "told that it leads", resp.LeaderID == successor.id, version == 9)
		h.restart()
		h.is(stable, 2)
		equal(t, "assignment", string(successor.sync().get().MemberAssignment), old.id)
		h.code(old.heartbeat(), kerr.FencedInstanceID)
		h.code(outcome(old.commit(orders, 1)), kerr.FencedInstanceID)
	}
}

func TestATakeoverThatCannotBeStoredIsUndone(t *testing.T) {
	h := newHarness(t)
	old := h.static("a")
	h.form(old)
	waiting := h.static("a").join()
	h.finish(kerr.NotEnoughReplicas.Code)
	h.code(waiting.get().ErrorCode, kerr.CoordinatorNotAvailable)
	h.code(old.heartbeat(), nil)
}

func TestAStaticMemberCanBeRemovedByInstanceID(t *testing.T) {
	h := newHarness(t)
	h.form(h.static("a"), h.static("b"))
	resp := send(h, h.c.LeaveGroup, &kmsg.LeaveGroupRequest{
		Version: 3, Group: "g", Members: []kmsg.LeaveGroupRequestMember{{InstanceID: new("a")}, {InstanceID: new("z")}},
	}).get()
	h.code(resp.Members[0].ErrorCode, nil)
	h.code(resp.Members[1].ErrorCode, kerr.UnknownMemberID)
	h.is(preparing, 1)
}

func TestAStableGroupSurvivesARestart(t *testing.T) {
	h := newHarness(t)
	a, b := h.dynamic(), h.dynamic()
	h.form(a, b)
	h.now = h.now.Add(time.Hour)
	h.restart()
	equal(t, "host", h.describe().Members[0].ClientHost, "/127.0.0.1")
	equal(t, "assignment", string(b.sync().get().MemberAssignment), b.id)
	equal(t, "generation of an unchanged follower", b.join().get().Generation, 1)
	h.linger(sessionTime, a)
	h.is(preparing, 1)
}

func TestTheLastLeaveIsAnsweredOnceDurable(t *testing.T) {
	h := newHarness(t)
	a := h.dynamic()
	h.form(a)
	left := a.leave()
	left.stillWaits()
	h.flush()
	h.code(left.get().ErrorCode, nil)
	h.restart()
	h.is(empty, 0)
}

func TestListFiltersByStateAndType(t *testing.T) {
	h := newHarness(t)
	h.form(h.dynamic())
	count := func(states, types []string) int {
		return len(h.c.List(&kmsg.ListGroupsRequest{StatesFilter: states, TypesFilter: types}))
	}
	equal(t, "matching", count([]string{"empty", " STABLE"}, []string{"Classic"}), 1)
	equal(t, "other state", count([]string{"Empty"}, nil), 0)
	equal(t, "other type", count(nil, []string{"consumer"}), 0)
	h.code(h.c.Describe(5, "none").ErrorCode, nil)
	h.code(h.c.Describe(6, "none").ErrorCode, kerr.GroupIDNotFound)
}
