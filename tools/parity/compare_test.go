package main

import (
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	testKafka    = &broker{port: 1, clusterID: "k", epoch: 0}
	testMillrace = &broker{port: 2, clusterID: "m", epoch: 1}
)

func heard(b *broker, answers ...kmsg.Response) (t transcript) {
	z := newNormalizer(b, namePrefix+"own-", time.Now())
	for _, resp := range answers {
		t.steps = append(t.steps, step{"step", kmsg.Key(resp.Key()), resp.GetVersion(), z.response(resp), true})
	}
	return t
}

func compared(kafka, millrace transcript) *result {
	return &result{rounds: []*round{{scenario: scenario{name: "test"}, kafka: kafka, millrace: millrace}}}
}

func wantProblems(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func clusterOf(b *broker, topics ...string) *kmsg.MetadataResponse {
	resp := &kmsg.MetadataResponse{Version: 12, ClusterID: &b.clusterID, Brokers: []kmsg.MetadataResponseBroker{{Port: b.port}}}
	for i, name := range topics {
		resp.Topics = append(resp.Topics, kmsg.MetadataResponseTopic{
			Topic: new(namePrefix + name), TopicID: [16]byte{byte(b.port), byte(i)},
			Partitions: []kmsg.MetadataResponseTopicPartition{{LeaderEpoch: b.epoch}},
		})
	}
	return resp
}

func TestWhatDiffersByNatureIsNoDifference(t *testing.T) {
	r := compared(heard(testKafka, clusterOf(testKafka, "own-a", "own-b", "other-c")), heard(testMillrace, clusterOf(testMillrace, "own-b", "own-a")))
	wantProblems(t, r.judge(nil, false))
}

func TestDifferencesAreReportedByPath(t *testing.T) {
	wrong := clusterOf(testMillrace, "own-a")
	wrong.Brokers[0].Port = testKafka.port
	wrong.Topics[0].Partitions[0].ErrorCode = kerr.LeaderNotAvailable.Code
	r := compared(heard(testKafka, clusterOf(testKafka, "own-a", "own-b")), heard(testMillrace, wrong))
	wantProblems(t, r.judge(nil, false),
		"test: step: Metadata.Brokers[0].Port v12: kafka own port, millrace 1",
		"test: step: Metadata.Topics[~a].Partitions[0].ErrorCode v12: kafka 0, millrace LEADER_NOT_AVAILABLE",
		"test: step: Metadata.Topics[~b] v12: kafka present, millrace absent")
}

func TestAnIDThatChangesOnOneSideDiffers(t *testing.T) {
	ids := func(b *broker, first, second int64) transcript {
		return heard(b, &kmsg.InitProducerIDResponse{ProducerID: first}, &kmsg.InitProducerIDResponse{ProducerID: second})
	}
	wantProblems(t, compared(ids(testKafka, 1, 2), ids(testMillrace, 8, 9)).judge(nil, false))
	wantProblems(t, compared(ids(testKafka, 1, 2), ids(testMillrace, 8, 8)).judge(nil, false),
		"test: step: InitProducerID.ProducerID v0: kafka ProducerID#2, millrace ProducerID#1")
}

func TestMessagesCountOnlyAsNullOrNot(t *testing.T) {
	with := func(message *string) transcript {
		return heard(testKafka, &kmsg.DescribeACLsResponse{ErrorMessage: message})
	}
	wantProblems(t, compared(with(new("one")), with(new("other"))).judge(nil, false))
	wantProblems(t, compared(with(new("")), with(nil)).judge(nil, false), "test: step: DescribeACLs.ErrorMessage v0: kafka some text, millrace null")
}

func TestFetchesCompareWholeBatchesInOrder(t *testing.T) {
	s := &session{plan: &plan{began: time.Now()}, normalizer: newNormalizer(testKafka, "", time.Now())}
	whole := s.batch(2, compressed(zstd))
	fetched := func(records []byte, partitions ...int32) transcript {
		var rt kmsg.FetchResponseTopic
		for _, p := range partitions {
			rt.Partitions = append(rt.Partitions, kmsg.FetchResponseTopicPartition{Partition: p, RecordBatches: records})
		}
		return heard(testKafka, &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{rt}})
	}
	const at = "test: step: Fetch.Topics[unnamed].Partitions"
	wantProblems(t, compared(fetched(slices.Concat(whole, whole[:70]), 0), fetched(whole, 0)).judge(nil, false))
	wantProblems(t, compared(fetched(whole, 0), fetched(overwrite(whole, crcAt, ^whole[crcAt]), 0)).judge(nil, false),
		at+"[0].RecordBatches[offset 0](intact) v0: kafka true, millrace false")
	wantProblems(t, compared(fetched([]byte{}, 0), fetched(nil, 0)).judge(nil, false), at+"[0].RecordBatches v0: kafka empty, millrace null")
	wantProblems(t, compared(fetched(whole, 0, 1), fetched(whole, 1, 0)).judge(nil, false), at+"(order) v0: kafka 0, 1, millrace 1, 0")
}

func TestAWholeRunMeetsEveryExpectationAndVersion(t *testing.T) {
	r := compared(heard(testKafka, &kmsg.HeartbeatResponse{Version: 1}), heard(testMillrace, &kmsg.HeartbeatResponse{Version: 1, ThrottleMillis: 5}))
	r.advertised = map[kmsg.Key]versionRange{kmsg.Heartbeat: {0, 4}}
	expected := []deliberate{{name: "other value", where: `ThrottleMillis$`, millrace: `^6$`}, {name: "throttle", where: `ThrottleMillis$`}}
	wantProblems(t, r.judge(expected, false))
	wantProblems(t, r.judge(expected, true),
		`the deliberate difference "other value" no longer occurs: remove it here and from docs/compatibility.md`,
		"Heartbeat v0,2-4 is advertised, but no scenario exercises it")
}

func TestAClosedConnectionIsAnAnswerButEndsPreparation(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
			_ = c.Close()
		}
	}()
	closing := new(plan).converse(&broker{addr: listener.Addr().String()}, scenario{run: func(s *session) {
		s.ask("step", &kmsg.HeartbeatRequest{})
		s.try(&kmsg.HeartbeatRequest{})
	}}, 0)
	wantProblems(t, compared(heard(testKafka, &kmsg.HeartbeatResponse{}), closing).judge(nil, false),
		"test: step: Heartbeat v0: kafka present, millrace connection closed",
		"test v0 could not go on with millrace: Heartbeat: the broker closed the connection")
}
