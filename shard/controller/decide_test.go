package controller

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

func adminRequests() []kmsg.Request {
	return []kmsg.Request{
		&kmsg.CreateTopicsRequest{Version: 7, Topics: []newTopic{spec("t", 2, 2), assigned("u", 0, 1, 2)}},
		&kmsg.DeleteTopicsRequest{Version: 1, TopicNames: []string{"old"}},
		&kmsg.CreatePartitionsRequest{Version: 3, Topics: []growth{{Topic: "old", Count: 3}}},
		&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: topicKind, ResourceName: "old"}}},
		&kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []alteration{{ResourceType: brokerKind, ResourceName: "2"}}},
	}
}

func TestNoAnswerIsATimeout(t *testing.T) {
	notUnderstood, _ := start(t).Decide([]byte{wireVersion + 1, byte(producerIDsKind)})
	for _, response := range [][]byte{nil, notUnderstood} {
		for _, req := range adminRequests() {
			resp := KafkaResponse(req, response)
			if resp.Key() != req.Key() || resp.GetVersion() != req.GetVersion() ||
				!bytes.Contains(resp.AppendTo(nil), kbin.AppendInt16(nil, kerr.RequestTimedOut.Code)) {
				t.Errorf("%T is answered with %+v", req, resp)
			}
		}
		_, count := ProducerIDsResponse(response)
		same(t, "producer ids", count, 0)
		same(t, "codes", AutoCreateResponse(response), nil)
	}
}

func FuzzEveryDecisionCanBeApplied(f *testing.F) {
	for _, req := range adminRequests() {
		f.Add(KafkaRequest(req))
	}
	f.Add(RegisterRequest(broker(3, "a", 0)))
	f.Add(ForgetRequest(1, []id.UUID{{1}}))
	f.Add(GrantRequest(member(1), []Claim{{}}))
	f.Add(AutoCreateRequest([]string{"a"}))
	f.Add(ProducerIDsRequest())
	f.Fuzz(func(t *testing.T, request []byte) {
		n := cluster(t, 2, "", "")
		n.first(spec("old", 1, 2))
		if n.decide(request) == nil {
			t.Error("no response")
		}
		n.first(spec("the-next-decision", 3, 1))
		n.Snapshot()
	})
}
