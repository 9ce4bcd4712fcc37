package main

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const roomy = 1 << 20 // a byte limit that no scenario reaches

var fetchScenarios = []scenario{
	{name: "fetch/positions", apis: of(kmsg.Fetch), run: fetchPositions},
	{name: "fetch/limits", apis: of(kmsg.Fetch), run: fetchLimits},
	{name: "fetch/long-poll", apis: of(kmsg.Fetch), run: longPoll},
	{name: "fetch/sessions", apis: of(kmsg.Fetch), since: 7, run: fetchSessions},
	{name: "fetch/epochs", apis: of(kmsg.Fetch), since: 9, run: fetchEpochs},
	{name: "fetch/codecs", apis: of(kmsg.Fetch), run: fetchCodecs},
}

func fetchPartition(partition int32, offset int64) kmsg.FetchRequestTopicPartition {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, roomy
	return p
}

// fetchFrom is a consumer's fetch with no session and no wait.
func fetchFrom(t topic, partitions ...kmsg.FetchRequestTopicPartition) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.MaxBytes, req.SessionEpoch = -1, roomy, -1
	if len(partitions) > 0 {
		req.Topics = []kmsg.FetchRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: partitions}}
	}
	return req
}

func fetch(t topic, partition int32, offset int64) *kmsg.FetchRequest {
	return fetchFrom(t, fetchPartition(partition, offset))
}

func fetchPositions(s *session) {
	t := s.createTopic("t", 2)
	s.fill(t, 0, s.batch(3), s.batch(4), s.batch(1))
	s.ask("from the start", fetch(t, 0, 0))
	s.ask("inside a batch", fetch(t, 0, 5))
	s.ask("at the end", fetch(t, 0, 8))
	s.ask("past the end", fetch(t, 0, 9))
	s.ask("negative offset", fetch(t, 0, -1))
	s.ask("empty partition", fetch(t, 1, 0))
	s.ask("unknown topic", fetch(s.unknownTopic(), 0, 0))
	s.ask("no topics", fetchFrom(t))
	s.ask("good and unknown partitions", fetchFrom(t, fetchPartition(1, 0), fetchPartition(9, 0), fetchPartition(0, 7)))
	committed := fetchFrom(t, fetchPartition(0, 3), fetchPartition(1, 0))
	committed.IsolationLevel = 1
	s.ask("read committed", committed)
	s.try(deleteRecords(t, 0, 4))
	s.ask("before the log start", fetch(t, 0, 3))
	s.ask("at the log start", fetch(t, 0, 4))
}

func fetchLimits(s *session) {
	t, b := s.createTopic("t", 3), s.batch(3)
	s.fill(t, 1, b, b, b)
	s.fill(t, 2, b, b, b)
	size := int32(len(b))
	limited := func(label string, total, each int32) {
		req := fetchFrom(t, fetchPartition(0, 0), fetchPartition(2, 0), fetchPartition(1, 0))
		req.MaxBytes = total
		for i := range req.Topics[0].Partitions {
			req.Topics[0].Partitions[i].PartitionMaxBytes = each
		}
		cut := 0
		for _, p := range first(as[*kmsg.FetchResponse](s.ask(label, req)).Topics).Partitions {
			cut += len(p.RecordBatches) % len(b)
		}
		s.observe("whole batches only", cut == 0)
	}
	limited("partitions limited to two batches", roomy, 2*size)
	limited("partitions limited to a byte less", roomy, 2*size-1)
	limited("partitions limited to a byte", roomy, 1)
	limited("partitions limited to nothing", roomy, 0)
	limited("response limited to four batches", 4*size, roomy)
	limited("response limited to a byte", 1, roomy)
	limited("response limited to nothing", 0, roomy)
}

func longPoll(s *session) {
	const short, long = 300 * time.Millisecond, patience / 2
	t, poller := s.createTopic("t", 1), s.connect("poller")
	poll := func(label string, offset int64, minBytes int32, wait time.Duration, meanwhile ...[]byte) {
		req := fetch(t, 0, offset)
		req.MinBytes, req.MaxWaitMillis = minBytes, int32(wait.Milliseconds())
		began := time.Now()
		waiting := s.send(poller, req)
		s.fill(t, 0, meanwhile...)
		waiting.record(label)
		s.observe("waited to the end", time.Since(began) > wait*9/10)
	}
	poll("nothing arrives", 0, 1, short)
	poll("a batch arrives", 0, 1, long, s.batch(2))
	poll("too little is there", 0, roomy/2, short)
	poll("enough arrives", 0, 2000, long, s.batch(1), s.batch(1, padded(2000)))
	poll("no minimum", 4, 0, long)
	poll("an error", 99, 1, long)

	req, began := fetch(t, 0, 0), time.Now()
	req.MinBytes, req.MaxWaitMillis, req.Topics[0].Partitions[0].PartitionMaxBytes = roomy/2, int32(short.Milliseconds()), 1
	s.ask("the limit is below the minimum", req)
	s.observe("waited to the end", time.Since(began) > short*9/10)
}

func fetchSessions(s *session) {
	t := s.createTopic("t", 3)
	s.fill(t, 0, s.batch(2))
	var sessionID int32
	in := func(epoch int32, req *kmsg.FetchRequest) *kmsg.FetchRequest {
		req.SessionID, req.SessionEpoch = sessionID, epoch
		return req
	}
	s.ask("epoch without a session", in(1, fetch(t, 0, 0)))
	sessionID = as[*kmsg.FetchResponse](s.ask("open", in(0, fetchFrom(t, fetchPartition(0, 0), fetchPartition(1, 0))))).SessionID
	s.ask("move on", in(1, fetch(t, 0, 2)))
	s.fill(t, 1, s.batch(1))
	s.ask("news in one partition", in(2, fetchFrom(t)))
	s.ask("the same news again", in(3, fetchFrom(t)))
	s.ask("stale epoch", in(3, fetchFrom(t)))
	swap := in(4, fetch(t, 2, 0))
	swap.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: t.name, TopicID: t.id, Partitions: []int32{1}}}
	s.ask("add one and forget one", swap)
	s.try(deleteRecords(t, 0, 1))
	s.ask("only the log start moved", in(5, fetchFrom(t)))
	s.ask("add an unknown partition", in(6, fetch(t, 9, 0)))
	s.ask("its error again", in(7, fetchFrom(t)))
	s.ask("close", in(-1, fetch(t, 1, 0)))
	s.ask("after closing", in(8, fetchFrom(t)))
	sessionID = 0
	sessionID = as[*kmsg.FetchResponse](s.ask("open another", in(0, fetch(t, 2, 0)))).SessionID
	s.send(s.connect("other"), in(1, fetchFrom(t))).record("on another connection")
}

func fetchEpochs(s *session) {
	t := s.createTopic("t", 1)
	s.fill(t, 0, s.batch(3))
	at := func(label string, offset int64, current, lastFetched int32) {
		p := fetchPartition(0, offset)
		p.CurrentLeaderEpoch, p.LastFetchedEpoch = current, lastFetched
		s.ask(label, fetchFrom(t, p))
	}
	epoch := s.broker.epoch
	at("current epoch", 0, epoch, -1)
	at("future epoch", 0, epoch+1, -1)
	at("last fetched in this epoch", 2, epoch, epoch)
	at("diverged", 9, epoch, epoch)
	at("last fetched in a future epoch", 2, epoch, epoch+1)

	s.try(deleteTopics(t.name))
	s.settle()
	s.ask("deleted topic", fetch(t, 0, 0))
	s.createTopic("t", 1)
	s.ask("recreated topic by its old id", fetch(t, 0, 0))
}

func fetchCodecs(s *session) {
	t, zstdOnly := s.createTopic("t", 1), s.createTopic("zstd", 1, "compression.type=zstd")
	for _, c := range codecs {
		s.fill(t, 0, s.batch(5, compressed(c)))
	}
	s.fill(zstdOnly, 0, s.batch(5, compressed(zstd)))
	both := fetch(zstdOnly, 0, 0)
	both.Topics = slices.Concat(both.Topics, fetch(t, 0, 0).Topics)
	s.ask("every codec, and a zstd topic", both)
}
