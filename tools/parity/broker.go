package main

import (
	"errors"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// broker is one side of the comparison, with the facts that are its own by nature. They are set by survey, before
// any scenario runs.
type broker struct {
	addr      string
	port      int32
	clusterID string
	dataDir   string
	epoch     int32 // the leader epoch of a new partition
}

func (b *broker) versions() (map[kmsg.Key]versionRange, error) {
	c := &conn{addr: b.addr}
	defer c.close()
	req := &kmsg.ApiVersionsRequest{}
	if err := c.write(c.frame(req)); err != nil {
		return nil, err
	}
	resp := &kmsg.ApiVersionsResponse{}
	if _, err := c.read(resp); err != nil {
		return nil, err
	}
	if len(resp.ApiKeys) == 0 {
		return nil, errors.New("it advertises no API")
	}
	versions := map[kmsg.Key]versionRange{}
	for _, k := range resp.ApiKeys {
		versions[kmsg.Key(k.ApiKey)] = versionRange{k.MinVersion, k.MaxVersion}
	}
	return versions, nil
}

// survey learns the broker's own facts, and waits until every group has a coordinator that has loaded.
func survey(s *session) {
	t := s.createTopic("t", 1)
	cluster := as[*kmsg.MetadataResponse](s.try(metadata(t.name)))
	if cluster.ClusterID != nil {
		s.broker.clusterID = *cluster.ClusterID
	}
	s.broker.epoch = first(first(cluster.Topics).Partitions).LeaderEpoch
	s.broker.dataDir = first(as[*kmsg.DescribeLogDirsResponse](s.try(describeLogDirs(t.name, 0))).Dirs).Dir
	if tcp, ok := s.main.socket.RemoteAddr().(*net.TCPAddr); ok {
		s.broker.port = int32(tcp.Port)
	}
	s.await("a group coordinator", func() bool {
		return first(as[*kmsg.FindCoordinatorResponse](s.try(findCoordinator(0, "g"))).Coordinators).ErrorCode == 0
	})
	s.settle()
	s.await("the group coordinators to load", func() bool {
		return as[*kmsg.ListGroupsResponse](s.try(&kmsg.ListGroupsRequest{})).ErrorCode == 0
	})
}
