package kafka

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/group"
	"millrace/shard/id"
	"millrace/shard/meta"
)

// The APIs that gather answers from several coordinators.

// describeGroups serves versions 0 to 6.
func describeGroups(c *call, req *kmsg.DescribeGroupsRequest) {
	req.Groups = slices.DeleteFunc(req.Groups, seen[string]{}.again)
	resp := &kmsg.DescribeGroupsResponse{Groups: make([]kmsg.DescribeGroupsResponseGroup, len(req.Groups))}
	all := shard.NewJoin(func() { c.reply(resp) })
	for i, name := range req.Groups {
		answer, finished := &resp.Groups[i], all.Add()
		c.coordinate(name, func(g *group.Coordinator, _ time.Time, finish func()) {
			*answer = g.Describe(req.Version, name)
			finish()
		}, func(code int16) {
			if code != 0 {
				answer.Default()
				answer.Group, answer.ErrorCode = name, code
			}
			if req.IncludeAuthorizedOperations && answer.ErrorCode == 0 {
				answer.AuthorizedOperations = groupOperations
			}
			finished()
		})
	}
	all.Done()
}

// consumerGroupDescribe serves versions 0 and 1.
func consumerGroupDescribe(c *call, req *kmsg.ConsumerGroupDescribeRequest) {
	names := slices.DeleteFunc(req.Groups, seen[string]{}.again)
	resp := &kmsg.ConsumerGroupDescribeResponse{Groups: make([]kmsg.ConsumerGroupDescribeResponseGroup, len(names))}
	all := shard.NewJoin(func() { c.reply(resp) })
	for i, name := range names {
		answer, finished := &resp.Groups[i], all.Add()
		answer.Default()
		c.coordinate(name, func(g *group.Coordinator, _ time.Time, finish func()) {
			if *answer = g.DescribeConsumers(name); req.IncludeAuthorizedOperations && answer.ErrorCode == 0 {
				answer.AuthorizedOperations = groupOperations
			}
			finish()
		}, func(code int16) {
			answer.Group, answer.ErrorCode = name, cmp.Or(code, answer.ErrorCode)
			finished()
		})
	}
	all.Done()
}

// deleteGroups serves versions 0 to 3.
func deleteGroups(c *call, req *kmsg.DeleteGroupsRequest) {
	names := slices.Compact(slices.Sorted(slices.Values(req.Groups)))
	resp := &kmsg.DeleteGroupsResponse{Groups: make([]kmsg.DeleteGroupsResponseGroup, len(names))}
	all := shard.NewJoin(func() { c.reply(resp) })
	for i, name := range names {
		answer, finished := &resp.Groups[i], all.Add()
		c.coordinate(name, func(g *group.Coordinator, now time.Time, finish func()) {
			g.Delete(now, name, func(code int16) {
				answer.ErrorCode = code
				finish()
			})
		}, func(code int16) {
			answer.Group, answer.ErrorCode = name, cmp.Or(code, answer.ErrorCode)
			finished()
		})
	}
	all.Done()
}

// listGroups serves versions 0 to 5, with the groups that this broker coordinates.
func listGroups(c *call, req *kmsg.ListGroupsRequest) {
	var lists [][]kmsg.ListGroupsResponseGroup
	snapshot := c.shard.Meta()
	whole := snapshot.Current
	all := shard.NewJoin(func() {
		resp := &kmsg.ListGroupsResponse{ErrorCode: kerr.CoordinatorLoadInProgress.Code}
		if whole {
			resp.ErrorCode, resp.Groups = 0, slices.Concat(lists...)
		}
		c.reply(resp)
	})
	if t := snapshot.Topic(meta.OffsetsTopic); t != nil {
		lists = make([][]kmsg.ListGroupsResponseGroup, len(t.Partitions))
		for i := range lists {
			finished := all.Add()
			c.shard.Coordinate(id.Partition{Topic: t.ID, Number: int32(i)}, func(g *group.Coordinator, _ time.Time, finish func()) {
				lists[i] = g.List(req)
				finish()
			}, func(code int16) {
				// The groups of a partition that is changing hands could be missing from every broker's list.
				whole = whole && (code == 0 || t.Partitions[i].Leader != c.shard.Config.NodeID)
				finished()
			})
		}
	}
	all.Done()
}
