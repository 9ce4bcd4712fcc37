package main

import "github.com/twmb/franz-go/pkg/kmsg"

const controllerTopic = "__cluster_metadata"

var replicaScenarios = []scenario{
	{name: "replicas/elect", apis: of(kmsg.ElectLeaders), run: electLeaders},
	{name: "replicas/quorum", apis: of(kmsg.DescribeQuorum), run: describeQuorum},
}

func electLeaders(s *session) {
	const preferred, unclean = 0, 1
	t := s.createTopic("t", 2)
	request := func(kind int8, name string, partitions ...int32) *kmsg.ElectLeadersRequest {
		return &kmsg.ElectLeadersRequest{ElectionType: kind, TimeoutMillis: requestTimeout, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: name, Partitions: partitions}}}
	}
	s.ask("preferred", request(preferred, t.name, 0, 1, 7, -1))
	s.ask("unknown topic", request(preferred, s.name("unknown"), 0))
	s.ask("no partitions", request(preferred, t.name))
	s.ask("empty list", &kmsg.ElectLeadersRequest{TimeoutMillis: requestTimeout, Topics: []kmsg.ElectLeadersRequestTopic{}})
	s.ask("all topics", &kmsg.ElectLeadersRequest{TimeoutMillis: requestTimeout})
	if s.version >= 1 {
		s.ask("unclean", request(unclean, t.name, 0))
		s.ask("the controller's log", request(unclean, controllerTopic, 0))
		s.ask("unknown type", request(9, t.name, 0))
	}
}

func describeQuorum(s *session) {
	request := func(name string, partition int32) *kmsg.DescribeQuorumRequest {
		return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{{Topic: name, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{Partition: partition}}}}}
	}
	answer := first(first(as[*kmsg.DescribeQuorumResponse](s.ask("the controller's log", request(controllerTopic, 0))).Topics).Partitions)
	s.observe("the log holds what is committed", answer.HighWatermark > 0 && first(answer.CurrentVoters).LogEndOffset >= answer.HighWatermark)
	// Each controller has records, terms, a disk and a port of its own.
	for _, field := range []string{".HighWatermark", ".LogEndOffset", ".LeaderEpoch", ".ReplicaDirectoryID", ".Port"} {
		s.forget(field)
	}
	// Kafka leaves the epoch of a refusal at 0, which is its first and not ours.
	s.ask("another partition of it", request(controllerTopic, 1))
	s.forget(".LeaderEpoch")
	s.ask("unknown topic", request(s.name("unknown"), 0))
	s.forget(".LeaderEpoch")
	s.ask("a topic", request(s.createTopic("t", 1).name, 0))
}
