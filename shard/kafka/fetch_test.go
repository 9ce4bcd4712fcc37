package kafka_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAFetchFromMidBatchGetsThatBatchWhole(t *testing.T) {
	b, c := start(t, 1)
	for range 3 {
		c.put(records(10, 300), 0)
	}
	for range 2 {
		c.wantFetched(fetch(15, 0), "0[10 20]")
		c.wantFetched(fetch(29, 0), "0[20]")
		c.wantFetched(fetch(30, 0), "0[]")
		c.wantFetched(fetch(31, 0), "0[]!1")
		b.Restart() // the second round reads from the disk
		c = dial(t, b)
	}
}

func TestALongPollWakesForEveryAppend(t *testing.T) {
	b, c := start(t, 3, "shards=3")
	poller, req := dial(t, b), poll(1, forever, fetch(0, 0, 1, 2))
	for i := range 300 {
		// The append races with the poll's first pass.
		poller.send(req)
		c.put(records(1, 10), int32(i%3))
		got := receive[*kmsg.FetchResponse](poller, req).Topics[0].Partitions[i%3]
		same(t, "bytes", len(got.RecordBatches), len(records(1, 10)))
		req.Topics[0].Partitions[i%3].FetchOffset++
	}
}

func TestALongPollAddsUpBytesAcrossShards(t *testing.T) {
	b, c := start(t, 3, "shards=3")
	one := records(1, 1000)
	poller, req := dial(t, b), poll(int32(3*len(one)), forever, fetch(0, 0, 1, 2))
	poller.send(req)
	for p := range int32(3) {
		c.put(one, p)
	}
	same(t, "fetched", outline(receive[*kmsg.FetchResponse](poller, req)), "0[0]1[0]2[0]")
}

func TestALongPollEndsWithWhatThereIs(t *testing.T) {
	_, c := start(t, 2)
	c.put(records(1, 1000), 1)
	began := time.Now()
	c.wantFetched(poll(roomy, 50, fetch(0, 0, 1)), "0[]1[0]")
	if waited := time.Since(began); waited < 45*time.Millisecond {
		t.Errorf("it waited only %v", waited)
	}
	c.wantFetched(poll(1, forever, fetch(5, 0)), "0[]!1")
}

func TestALongPollEndsWithItsTopic(t *testing.T) {
	b, c := start(t, 1)
	poller, req := dial(t, b), poll(1, forever, fetch(0, 0))
	poller.send(req)
	ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 4, TopicNames: []string{topic}})
	if code := receive[*kmsg.FetchResponse](poller, req).Topics[0].Partitions[0].ErrorCode; !kerr.IsRetriable(kerr.ErrorForCode(code)) {
		t.Errorf("got code %d, want one that makes a client refresh its metadata", code)
	}
}

func TestALongPollEndsWithItsClient(t *testing.T) {
	_, c := start(t, 2)
	c.send(poll(1, forever, fetch(0, 0, 1)))
	c.must(c.socket.CloseWrite())
	same(t, "bytes before the close", c.drain(), 0)
}

func in(session, epoch int32, req *kmsg.FetchRequest) *kmsg.FetchRequest {
	req.SessionID, req.SessionEpoch = session, epoch
	return req
}

func TestASessionReportsOnlyNews(t *testing.T) {
	b, c := start(t, 3)
	session := c.wantFetched(in(0, 0, fetch(0, 0, 1, 2)), "0[]1[]2[]").SessionID
	c.wantFetched(in(session, 1, fetch(0)), "")
	c.put(records(2, 10), 1, 2)
	forget := in(session, 2, fetch(0))
	forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: topic, Partitions: []int32{2}}}
	c.wantFetched(forget, "1[0]")
	c.wantFetched(in(session, 3, fetch(2, 1)), "")
	same(t, "a stale epoch", c.wantFetched(in(session, 3, fetch(0)), "").ErrorCode, kerr.InvalidFetchSessionEpoch.Code)
	same(t, "another connection", dial(t, b).wantFetched(in(session, 4, fetch(0)), "").ErrorCode, kerr.FetchSessionIDNotFound.Code)
	c.wantFetched(in(session, -1, fetch(0, 0)), "0[]")
	same(t, "after closing", c.wantFetched(in(session, 4, fetch(0)), "").ErrorCode, kerr.FetchSessionIDNotFound.Code)
}

func TestASessionKeepsNoNameThatCannotBeATopic(t *testing.T) {
	_, c := start(t, 1)
	illegal := fetch(0, 0)
	illegal.Topics[0].Topic = strings.Repeat("t", 30_000)
	same(t, "the session", c.wantFetched(in(0, 0, illegal), "0[]!3").SessionID, 0)
	session := c.wantFetched(in(0, 0, fetch(0, 0)), "0[]").SessionID
	same(t, "the code", c.wantFetched(in(session, 1, illegal), "").ErrorCode, kerr.FetchSessionIDNotFound.Code)
}

func TestASessionGivesEachPartitionItsTurn(t *testing.T) {
	_, c := start(t, 3)
	session := c.wantFetched(in(0, 0, fetch(0, 0, 1, 2)), "0[]1[]2[]").SessionID
	c.put(records(1, 10), 0, 1, 2)
	for i, want := range []string{"0[0]1[]2[]", "1[0]", "2[0]", "0[0]"} {
		req := in(session, int32(i+1), fetch(0))
		req.MaxBytes = 1
		c.wantFetched(req, want)
	}
}

func TestAnswersDoNotDependOnTheNumberOfShards(t *testing.T) {
	converse := func(shards string) (answers []kmsg.Response) {
		_, c := start(t, 5, shards)
		one := records(3, 400)
		requests := []kmsg.Request{produce(-1, one, 4, 0, 9, 2), produce(1, one, 0, 1, 2), produce(1, one[:70], 3), produce(-1, one, 2, 1, 0),
			listOffsets(-1, 4, 3, 2, 9), listOffsets(timestamp, 0, 3), fetch(4, 0, 1, 2, 3, 4, 9)}
		for limit := 0; limit < 10*len(one); limit += len(one) / 2 {
			total, each := fetch(0, 3, 2, 1, 0, 4), fetch(0, 3, 2, 1, 0, 4)
			total.MaxBytes = int32(limit)
			for i := range each.Topics[0].Partitions {
				each.Topics[0].Partitions[i].PartitionMaxBytes = int32(limit)
			}
			requests = append(requests, total, each)
		}
		for _, req := range requests {
			answers = append(answers, ask[kmsg.Response](c, req))
		}
		return answers
	}
	one, three := converse("shards=1"), converse("shards=3")
	for i := range one {
		if !reflect.DeepEqual(one[i], three[i]) {
			t.Errorf("answer %d:\none shard:    %.300s\nthree shards: %.300s", i, fmt.Sprint(one[i]), fmt.Sprint(three[i]))
		}
	}
}
