package group

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

const (
	initialDelay  = 3 * time.Second
	sessionTime   = 10 * time.Second
	rebalanceTime = 30 * time.Second
	retention     = time.Hour
	sweepEvery    = time.Minute
)

var (
	orders = &meta.Topic{Name: "orders", ID: topicID(0), Partitions: make([]meta.Partition, 20000)}
	audit  = &meta.Topic{Name: "audit", ID: topicID(1), Partitions: make([]meta.Partition, 2)}
)

func topicID(serial int64) id.UUID { return meta.NewTopicID(rand.New(rand.NewPCG(1, 2)), serial) }

// fataler is what the harness needs of a test, a benchmark or a property.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// harness plays the shard: it holds the clock and the log.
type harness struct {
	fataler
	c       *Coordinator
	now     time.Time
	topics  *meta.Snapshot
	log     []batch.Record
	pending []Write
}

func newHarness(t fataler) *harness {
	h := &harness{fataler: t, now: time.UnixMilli(1_700_000_000_000), topics: (&meta.Snapshot{Current: true, NextSerial: 2}).Next([]*meta.Topic{orders, audit}, nil)}
	h.restart()
	return h
}

// restart loses the writes in flight, and replays the log from buffers that are then overwritten.
func (h *harness) restart() {
	h.pending = nil
	h.c = New(config.Group{
		InitialRebalanceDelay: initialDelay, MinSessionTimeout: time.Second, MaxSessionTimeout: time.Minute,
		OffsetsRetention: retention, OffsetsRetentionCheckInterval: sweepEvery, MaxSize: 3, OffsetMetadataMaxBytes: 8,
		Consumer: config.ConsumerGroup{SessionTimeout: sessionTime, AssignmentInterval: time.Second, MaxSize: 4, Assignors: []string{"uniform", "range"}},
	}, rand.New(rand.NewPCG(1, uint64(len(h.log)))), h.topics)
	for _, r := range h.log {
		key, value := bytes.Clone(r.Key), bytes.Clone(r.Value)
		if err := h.c.Load(key, value); err != nil {
			h.Fatalf("replay: %v", err)
		}
		clear(key)
		clear(value)
	}
	h.c.Start(h.now)
}

// finish ends the oldest write in flight with a Produce error code, and reports whether there was one.
func (h *harness) finish(code int16) bool {
	if h.pending = append(h.pending, h.c.TakeWrites()...); len(h.pending) == 0 {
		return false
	}
	w := h.pending[0]
	h.pending = h.pending[1:]
	if code == 0 {
		h.log = append(h.log, w.Records...)
	}
	w.Done(h.now, code)
	return true
}

func (h *harness) flush() {
	for more := true; more; {
		more = h.finish(0)
	}
}

// pass moves the clock, from one deadline to the next.
func (h *harness) pass(d time.Duration) {
	end := h.now.Add(d)
	for !h.c.Deadline().After(end) {
		h.now = h.c.Deadline()
		h.c.Tick(h.now)
	}
	h.now = end
}

func (h *harness) setTopics(put []*meta.Topic, remove ...id.UUID) {
	h.topics = h.topics.Next(put, remove)
	for _, t := range put {
		h.topics.NextSerial = max(h.topics.NextSerial, meta.Serial(t.ID)+1)
	}
	h.c.SetTopics(h.now, h.topics)
}

// answer holds a response that may come later, and never twice.
type answer[R any] struct {
	t    fataler
	resp *R
}

func (a *answer[R]) set(resp *R) {
	if a.resp != nil {
		a.t.Fatalf("answered twice: %+v, then %+v", a.resp, resp)
	}
	a.resp = resp
}

func (a *answer[R]) get() *R {
	a.t.Helper()
	if a.resp == nil {
		a.t.Fatalf("no answer yet")
	}
	return a.resp
}

func (a *answer[R]) stillWaits() {
	a.t.Helper()
	if a.resp != nil {
		a.t.Fatalf("answered too early: %+v", a.resp)
	}
}

func send[Q, R any](h *harness, api func(time.Time, Client, *Q, func(*R)), req *Q) *answer[R] {
	a := &answer[R]{t: h}
	api(h.now, Client{ID: "client", Host: "127.0.0.1"}, req, a.set)
	return a
}

func equal[T comparable](t fataler, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (h *harness) code(got int16, want error) {
	h.Helper()
	equal(h, "error", kerr.ErrorForCode(got), want)
}

func (h *harness) describe() kmsg.DescribeGroupsResponseGroup { return h.c.Describe(5, "g") }

func (h *harness) is(s state, members int) {
	h.Helper()
	equal(h, "state", h.describe().State, string(s))
	equal(h, "members", len(h.describe().Members), members)
}

// peer is a client of group "g" that subscribes to orders.
type peer struct {
	h          *harness
	version    int16
	id         string
	instance   *string
	generation int32
	protocols  []string
	owned      string // stands for the partitions that a cooperative member reports
}

func (h *harness) dynamic() *peer { return &peer{h: h, version: 3, protocols: []string{"range"}} }

func (h *harness) static(instance string) *peer {
	return &peer{h: h, version: 9, instance: &instance, protocols: []string{"range"}}
}

func (p *peer) joinRequest() *kmsg.JoinGroupRequest {
	req := &kmsg.JoinGroupRequest{
		Version: p.version, Group: "g", MemberID: p.id, InstanceID: p.instance, ProtocolType: consumerType,
		SessionTimeoutMillis: int32(sessionTime.Milliseconds()), RebalanceTimeoutMillis: int32(rebalanceTime.Milliseconds()),
	}
	for _, name := range p.protocols {
		metadata := kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{orders.Name}, UserData: []byte(p.owned)}
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: metadata.AppendTo(nil)})
	}
	return req
}

func (p *peer) join() *answer[kmsg.JoinGroupResponse] {
	a, req := &answer[kmsg.JoinGroupResponse]{t: p.h}, p.joinRequest()
	p.h.c.JoinGroup(p.h.now, Client{ID: "client", Host: "127.0.0.1"}, req, func(resp *kmsg.JoinGroupResponse) {
		a.set(resp)
		p.id, p.generation = resp.MemberID, resp.Generation
	})
	for _, offered := range req.Protocols {
		clear(offered.Metadata) // as when the frame is reused
	}
	return a
}

// sync assigns to each of the peers its own member id.
func (p *peer) sync(peers ...*peer) *answer[kmsg.SyncGroupResponse] {
	req := &kmsg.SyncGroupRequest{Version: 3, Group: "g", Generation: p.generation, MemberID: p.id, InstanceID: p.instance}
	for _, other := range peers {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: other.id, MemberAssignment: []byte(other.id)})
	}
	a := send(p.h, p.h.c.SyncGroup, req)
	for _, part := range req.GroupAssignment {
		clear(part.MemberAssignment)
	}
	return a
}

func (p *peer) heartbeat() int16 {
	return send(p.h, p.h.c.Heartbeat, &kmsg.HeartbeatRequest{Group: "g", Generation: p.generation, MemberID: p.id, InstanceID: p.instance}).get().ErrorCode
}

// linger passes time while the peers send heartbeats.
func (h *harness) linger(d time.Duration, peers ...*peer) {
	for ; d > 0; d -= sessionTime / 2 {
		h.pass(min(d, sessionTime/2))
		for _, p := range peers {
			p.heartbeat()
		}
	}
}

func (p *peer) leave() *answer[kmsg.LeaveGroupResponse] {
	return send(p.h, p.h.c.LeaveGroup, &kmsg.LeaveGroupRequest{Version: 2, Group: "g", MemberID: p.id})
}

// form makes a stable group, led by the first peer.
func (h *harness) form(peers ...*peer) {
	h.Helper()
	for _, p := range peers {
		p.join()
	}
	for h.describe().State == string(preparing) {
		h.pass(initialDelay)
	}
	peers[0].sync(peers...)
	h.flush()
	for _, p := range peers {
		equal(h, "assignment", string(p.sync().get().MemberAssignment), p.id)
	}
}

func commitRequest(t *meta.Topic, offset int64, partitions ...int32) *kmsg.OffsetCommitRequest {
	rt := kmsg.OffsetCommitRequestTopic{Topic: t.Name, TopicID: t.ID}
	for _, p := range partitions {
		rt.Partitions = append(rt.Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p, Offset: offset, LeaderEpoch: -1})
	}
	return &kmsg.OffsetCommitRequest{Version: 9, Group: "g", Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{rt}}
}

// commit commits partition 0 from outside the group.
func (h *harness) commit(t *meta.Topic, offset int64) *answer[kmsg.OffsetCommitResponse] {
	return send(h, h.c.OffsetCommit, commitRequest(t, offset, 0))
}

func (p *peer) commit(t *meta.Topic, offset int64) *answer[kmsg.OffsetCommitResponse] {
	req := commitRequest(t, offset, 0)
	req.Generation, req.MemberID, req.InstanceID = p.generation, p.id, p.instance
	return send(p.h, p.h.c.OffsetCommit, req)
}

func outcome(a *answer[kmsg.OffsetCommitResponse]) int16 {
	a.t.Helper()
	return a.get().Topics[0].Partitions[0].ErrorCode
}

func (h *harness) fetch(version int16, t *meta.Topic) kmsg.OffsetFetchResponseGroupTopicPartition {
	return h.c.OffsetFetch(version, kmsg.OffsetFetchRequestGroup{
		Group: "g", Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: t.Name, TopicID: t.ID, Partitions: []int32{0}}},
	}).Topics[0].Partitions[0]
}

func (h *harness) shows(t *meta.Topic, offset int64) {
	h.Helper()
	equal(h, "offset in "+t.Name, h.fetch(9, t).Offset, offset)
}

func (h *harness) delete() *answer[int16] {
	a := &answer[int16]{t: h}
	h.c.Delete(h.now, "g", func(code int16) { a.set(&code) })
	return a
}

// live counts the keys that compaction would keep.
func (h *harness) live() int {
	keys := map[string]bool{}
	for _, r := range h.log {
		if keys[string(r.Key)] = true; r.Value == nil {
			delete(keys, string(r.Key))
		}
	}
	return len(keys)
}

func TestPartitionForMatchesJavasHash(t *testing.T) {
	// "polygenelubricants" hashes to the least int32, and the emoji is a surrogate pair.
	for groupID, want := range map[string]int32{"": 0, "test": 48, "my-group": 12, "polygenelubricants": 0, "😀": 49} {
		equal(t, groupID, PartitionFor(groupID, 50), want)
	}
}
