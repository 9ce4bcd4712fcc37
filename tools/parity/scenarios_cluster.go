package main

import "github.com/twmb/franz-go/pkg/kmsg"

var clusterScenarios = []scenario{
	{name: "cluster/versions", apis: of(kmsg.ApiVersions), run: apiVersions},
	{name: "cluster/metadata", apis: of(kmsg.Metadata), run: topicMetadata},
	{name: "cluster/metadata-by-id", apis: of(kmsg.Metadata), since: 10, run: metadataByID},
	{name: "cluster/auto-create", apis: of(kmsg.Metadata), run: autoCreation},
	{name: "cluster/describe", apis: of(kmsg.DescribeCluster), run: describeCluster},
	{name: "cluster/coordinator", apis: of(kmsg.FindCoordinator), run: coordinators},
	{name: "cluster/log-dirs", apis: of(kmsg.DescribeLogDirs), run: logDirs},
	{name: "cluster/acls", apis: of(kmsg.DescribeACLs), run: describeACLs},
}

func apiVersions(s *session) {
	request := func(software string, clusterID *string, node int32) *kmsg.ApiVersionsRequest {
		return &kmsg.ApiVersionsRequest{ClientSoftwareName: software, ClientSoftwareVersion: "1.0", ClusterID: clusterID, NodeID: node}
	}
	s.ask("ordinary", request("parity", nil, -1))
	if s.version >= 3 {
		s.ask("bad software name", request("not valid!", nil, -1))
	}
	if s.version >= 5 {
		s.ask("the intended broker", request("parity", &s.broker.clusterID, nodeID))
		s.ask("another cluster", request("parity", new("another"), nodeID))
		s.ask("another node", request("parity", &s.broker.clusterID, nodeID+1))
		s.ask("node without cluster", request("parity", nil, nodeID))
	}
}

func metadata(names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func topicMetadata(s *session) {
	a, b := s.createTopic("a", 3), s.createTopic("b", 1)
	s.ask("two topics", metadata(a.name, b.name))
	s.ask("a topic twice", metadata(b.name, b.name))
	s.ask("all topics", metadata())
	s.ask("empty list", &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}})
	s.ask("internal topic", metadata(offsetsTopic))
	s.ask("illegal names", metadata("no spaces", "..", ""))
	if s.version >= 4 {
		s.ask("unknown topic", metadata(s.name("unknown"), a.name))
	}
	req := metadata(b.name)
	req.IncludeClusterAuthorizedOperations, req.IncludeTopicAuthorizedOperations = true, true
	s.ask("authorized operations", req)
}

func metadataByID(s *session) {
	t := s.createTopic("t", 1)
	request := func(topics ...kmsg.MetadataRequestTopic) *kmsg.MetadataRequest {
		return &kmsg.MetadataRequest{Topics: topics}
	}
	s.ask("known id", request(kmsg.MetadataRequestTopic{TopicID: t.id}))
	s.ask("unknown id", request(kmsg.MetadataRequestTopic{TopicID: s.unknownTopic().id}))
	s.ask("id and another name", request(kmsg.MetadataRequestTopic{TopicID: t.id, Topic: new(s.name("other"))}))
}

func autoCreation(s *session) {
	req := metadata(s.name("new"), "no spaces")
	req.AllowAutoTopicCreation = true
	s.ask("first sight", req)
	s.awaitTopic(s.name("new"), 2)
	s.ask("second sight", req)
}

func describeCluster(s *session) {
	const brokers, controllers = 1, 2
	s.ask("brokers", &kmsg.DescribeClusterRequest{EndpointType: brokers})
	s.ask("with everything", &kmsg.DescribeClusterRequest{EndpointType: brokers, IncludeClusterAuthorizedOperations: true, IncludeFencedBrokers: true})
	s.ask("controllers", &kmsg.DescribeClusterRequest{EndpointType: controllers})
	s.ask("unknown endpoint type", &kmsg.DescribeClusterRequest{EndpointType: 9})
}

func findCoordinator(keyType int8, keys ...string) *kmsg.FindCoordinatorRequest {
	return &kmsg.FindCoordinatorRequest{CoordinatorType: keyType, CoordinatorKey: first(keys), CoordinatorKeys: keys}
}

func coordinators(s *session) {
	s.ask("groups", findCoordinator(0, s.name("z"), s.name("a"), s.name("z")))
	s.ask("empty group id", findCoordinator(0, ""))
	s.ask("no keys", findCoordinator(0))
	s.ask("unknown key type", findCoordinator(9, s.name("g")))
}

func describeLogDirs(name string, partitions ...int32) *kmsg.DescribeLogDirsRequest {
	return &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: name, Partitions: partitions}}}
}

func logDirs(s *session) {
	t := s.createTopic("t", 2)
	s.fill(t, 0, s.batch(3), s.batch(2))
	s.ask("some partitions", describeLogDirs(t.name, 0, 1, 7))
	s.ask("unknown topic", describeLogDirs(s.name("unknown"), 0))
	s.ask("empty list", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}})
	s.ask("all topics", &kmsg.DescribeLogDirsRequest{})
	// What the other rounds have committed by now is a matter of timing.
	s.forget("[" + offsetsTopic + "]")
}

func describeACLs(s *session) {
	s.ask("any", &kmsg.DescribeACLsRequest{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	})
}
