// Package kafka serves the Kafka protocol: one file for each API, and one table of their versions and handlers.
//
// A request is served on its connection's shard, which sends work to the shards that own its partitions. Responses leave
// in request order. Produce requests overlap one another; any other request waits for those before it and holds back
// those after it, so a client sees what it would of Kafka, which serves a connection's requests one at a time.
package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/config"
	"millrace/shard/controller"
	"millrace/shard/meta"
)

// api is a row of the dispatch table.
type api struct {
	min, max int16
	maxBytes int
	serve    func(*call, kmsg.Request) // nil for Produce, which is never decoded by kmsg
}

func serve[R kmsg.Request](handler func(*call, R)) func(*call, kmsg.Request) {
	return func(c *call, req kmsg.Request) {
		typed, _ := req.(R)
		handler(c, typed)
	}
}

type table [kmsg.MaxKey + 1]api

func newTable() *table {
	return &table{
		// As in Kafka, Produce is advertised from 0 and served from 3: older librdkafka compresses only if 0 is in range.
		kmsg.Produce:                 {0, 13, anyRequest, nil},
		kmsg.Fetch:                   {4, 18, largeRequest, serve(fetch)},
		kmsg.ListOffsets:             {1, 11, largeRequest, serve(listOffsets)},
		kmsg.Metadata:                {0, 13, largeRequest, serve(metadata)},
		kmsg.OffsetCommit:            {2, 10, largeRequest, serve(offsetCommit)},
		kmsg.OffsetFetch:             {1, 10, largeRequest, serve(offsetFetch)},
		kmsg.FindCoordinator:         {0, 6, mediumRequest, serve(findCoordinator)},
		kmsg.JoinGroup:               {0, 9, largeRequest, serve(joinGroup)},
		kmsg.Heartbeat:               {0, 4, smallRequest, serve(heartbeat)},
		kmsg.LeaveGroup:              {0, 5, mediumRequest, serve(leaveGroup)},
		kmsg.SyncGroup:               {0, 5, largeRequest, serve(syncGroup)},
		kmsg.DescribeGroups:          {0, 6, mediumRequest, serve(describeGroups)},
		kmsg.ListGroups:              {0, 5, smallRequest, serve(listGroups)},
		kmsg.ApiVersions:             {0, 5, smallRequest, serve(apiVersions)},
		kmsg.CreateTopics:            {2, 7, mediumRequest, decide},
		kmsg.DeleteTopics:            {1, 6, largeRequest, decide},
		kmsg.DeleteRecords:           {0, 2, largeRequest, serve(deleteRecords)},
		kmsg.InitProducerID:          {0, 5, smallRequest, serve(initProducerID)},
		kmsg.OffsetForLeaderEpoch:    {2, 4, largeRequest, serve(offsetForLeaderEpoch)},
		kmsg.DescribeACLs:            {1, 3, smallRequest, serve(describeACLs)},
		kmsg.DescribeConfigs:         {1, 4, largeRequest, describe(controller.DescribeConfigs)},
		kmsg.AlterConfigs:            {0, 2, mediumRequest, decide},
		kmsg.DescribeLogDirs:         {1, 5, largeRequest, serve(describeLogDirs)},
		kmsg.CreatePartitions:        {0, 3, mediumRequest, decide},
		kmsg.DeleteGroups:            {0, 3, mediumRequest, serve(deleteGroups)},
		kmsg.ElectLeaders:            {0, 2, largeRequest, serve(electLeaders)},
		kmsg.IncrementalAlterConfigs: {0, 1, mediumRequest, decide},
		kmsg.OffsetDelete:            {0, 0, largeRequest, serve(offsetDelete)},
		kmsg.DescribeQuorum:          {0, 2, largeRequest, serve(describeQuorum)},
		kmsg.DescribeCluster:         {0, 2, smallRequest, serve(describeCluster)},
		kmsg.ConsumerGroupHeartbeat:  {0, 1, mediumRequest, serve(consumerGroupHeartbeat)},
		kmsg.ConsumerGroupDescribe:   {0, 1, mediumRequest, serve(consumerGroupDescribe)},
		kmsg.ListConfigResources:     {0, 1, smallRequest, describe(controller.ListConfigResources)},
	}
}

// find returns the row of an API that is served, or nil.
func (t *table) find(key int16) *api {
	if key < 0 || int(key) >= len(t) || t[key].maxBytes == 0 {
		return nil
	}
	return &t[key]
}

// describe serves an API that is a function of the snapshot. Its answer can be long, so a worker makes it.
func describe[Req kmsg.Request, Resp kmsg.Response](answer func(*meta.Snapshot, *config.Broker, Req) Resp) func(*call, kmsg.Request) {
	return serve(func(c *call, req Req) {
		snapshot := c.shard.Meta()
		c.replyFromWorker(func() kmsg.Response { return answer(snapshot, c.shard.Config, req) })
	})
}
