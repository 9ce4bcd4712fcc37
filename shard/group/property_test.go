package group

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/meta"
)

// Whatever the order of requests, timeouts and failed writes, each request is answered exactly once, a replay shows
// the offsets that memory does, and in the end nothing is left.
func TestRandomHistoriesAnswerEveryRequestAndLeaveNothing(t *testing.T) {
	for seed := range uint64(300) {
		h, r := newHarness(t), rand.New(rand.NewPCG(seed, 0))
		checks := randomHistory(h, r)
		h.flush()
		everything := kmsg.OffsetFetchRequestGroup{Group: "g"}
		replayed := *h
		replayed.restart()
		if got, want := replayed.c.OffsetFetch(9, everything), h.c.OffsetFetch(9, everything); !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: a replay shows %+v, memory %+v", seed, got, want)
		}
		for range 3 {
			h.pass(retention)
			h.flush()
		}
		for _, answered := range checks {
			if !answered() {
				t.Fatalf("seed %d: a request was never answered", seed)
			}
		}
		if len(h.c.groups) != 0 || h.live() != 0 {
			t.Fatalf("seed %d: %d groups and %d records are left", seed, len(h.c.groups), h.live())
		}
	}
}

func (a *answer[R]) answered() bool { return a.resp != nil }

func randomHistory(h *harness, r *rand.Rand) (checks []func() bool) {
	peers := []*peer{h.dynamic(), h.dynamic(), h.dynamic(), h.static("a"), h.static("a"), h.static("b")}
	peers[0].version = 9
	for step := range int64(200) {
		p, topic := peers[r.IntN(len(peers))], []*meta.Topic{orders, audit}[r.IntN(2)]
		switch r.IntN(14) {
		case 0:
			p.id, p.protocols = "", [][]string{{"x"}, {"x", "y"}, {"y", "x"}, {"y"}}[r.IntN(4)]
		case 1, 2, 3:
			checks = append(checks, p.join().answered)
		case 4, 5, 6:
			checks = append(checks, p.sync(peers...).answered)
		case 7:
			checks = append(checks, p.leave().answered, h.delete().answered)
		case 8:
			checks = append(checks, p.commit(topic, step).answered, h.commit(topic, step).answered)
		case 9, 10:
			h.linger(time.Duration(r.IntN(8000))*time.Millisecond, p)
		case 11:
			h.finish(kerr.KafkaStorageError.Code)
		default:
			h.finish(0)
		}
	}
	return checks
}

func FuzzLoad(f *testing.F) {
	seeds := newHarness(f)
	a := seeds.static("a")
	seeds.form(a)
	a.commit(orders, 1)
	seeds.flush()
	for _, r := range seeds.log {
		f.Add(r.Key, r.Value)
		f.Add(r.Key, r.Value[:len(r.Value)-1])
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		h := newHarness(t)
		if h.c.Load(key, value) != nil {
			return
		}
		h.c.Start(h.now)
		for _, listed := range h.c.List(&kmsg.ListGroupsRequest{}) {
			equal(t, "state", h.c.Describe(6, listed.Group).State, listed.GroupState)
		}
	})
}

func TestLoadRefusesWhatItCannotRead(t *testing.T) {
	h := newHarness(t)
	h.commit(orders, 1)
	h.flush()
	key, value := h.log[0].Key, h.log[0].Value
	for name, record := range map[string][2][]byte{
		"no key": {nil, value}, "short value": {key, value[:9]}, "newer key": {{0, 3, 0, 0}, value}, "newer value": {key, append([]byte{0, 5}, value[2:]...)},
	} {
		equal(t, name+" is refused", h.c.Load(record[0], record[1]) != nil, true)
	}
}
