package main

import "github.com/twmb/franz-go/pkg/kmsg"

// beatWrongly compares the refusals of the consumer protocol. Kafka assigns in the background, so when an accepted
// member gets its partitions is a matter of timing.
func beatWrongly(s *session) {
	type beat = kmsg.ConsumerGroupHeartbeatRequest
	request := func(change func(*beat)) *beat {
		req := &beat{Group: s.name("g"), MemberID: "m", RebalanceTimeoutMillis: longTimeout,
			SubscribedTopicNames: []string{s.name("consumed")}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{}}
		change(req)
		return req
	}
	refused := func(label string, change func(*beat)) {
		s.ask(label, request(change))
		s.forget("ErrorMessage")
	}
	refused("no group id", func(b *beat) { b.Group = "" })
	refused("no rebalance timeout", func(b *beat) { b.RebalanceTimeoutMillis = -1 })
	refused("no subscription", func(b *beat) { b.SubscribedTopicNames = nil })
	refused("unknown assignor", func(b *beat) { b.ServerAssignor = new("other") })
	refused("away with no instance id", func(b *beat) { b.MemberEpoch = -2 })
	refused("unknown group", func(b *beat) { b.MemberEpoch = 5 })
	s.ask("describe an unknown group", &kmsg.ConsumerGroupDescribeRequest{Groups: []string{s.name("g")}})
	s.must("join", as[*kmsg.ConsumerGroupHeartbeatResponse](s.try(request(func(b *beat) { b.InstanceID = new("i") }))).ErrorCode)
	refused("unknown member", func(b *beat) { b.MemberID, b.MemberEpoch = "other", 1 })
	refused("epoch from the future", func(b *beat) { b.MemberEpoch = 99 })
	refused("instance id in use", func(b *beat) { b.MemberID, b.InstanceID = "other", new("i") })
	refused("instance id of another", func(b *beat) { b.MemberID, b.InstanceID, b.MemberEpoch = "other", new("i"), 1 })
	s.ask("describe as classic", &kmsg.DescribeGroupsRequest{Groups: []string{s.name("g")}})
	s.ask("delete with a member", &kmsg.DeleteGroupsRequest{Groups: []string{s.name("g")}})
	s.forget("ErrorMessage")
	s.ask("leave", request(func(b *beat) { b.MemberEpoch = -1 }))
	s.ask("delete", &kmsg.DeleteGroupsRequest{Groups: []string{s.name("g")}})
}
