package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/group"
	"millrace/shard/id"
	"millrace/shard/meta"
)

// The APIs that are one call of one group's coordinator.

// coordinate runs work on a group's coordinator, and then done here: with 0, or the code for a group that has none.
func (c *call) coordinate(groupID string, work func(g *group.Coordinator, now time.Time, finish func()), done func(code int16)) {
	t := c.shard.Meta().Topic(meta.OffsetsTopic)
	if t == nil {
		done(kerr.NotCoordinator.Code)
		return
	}
	c.shard.Coordinate(id.Partition{Topic: t.ID, Number: group.PartitionFor(groupID, len(t.Partitions))}, work, done)
}

// forward serves a request with a method of its group's coordinator. refuse makes the response if there is none.
func forward[Req kmsg.Request, Resp kmsg.Response](c *call, groupID string, req Req,
	method func(*group.Coordinator, time.Time, group.Client, Req, func(Resp)), refuse func(code int16) Resp) {
	var resp Resp
	client := group.Client{ID: c.clientID, Host: c.host}
	c.coordinate(groupID, func(g *group.Coordinator, now time.Time, finish func()) {
		method(g, now, client, req, func(answer Resp) {
			resp = answer
			finish()
		})
	}, func(code int16) {
		if code != 0 {
			resp = refuse(code)
		}
		c.reply(resp)
	})
}

// joinGroup serves versions 0 to 9.
func joinGroup(c *call, req *kmsg.JoinGroupRequest) {
	forward(c, req.Group, req, (*group.Coordinator).JoinGroup, func(code int16) *kmsg.JoinGroupResponse {
		return &kmsg.JoinGroupResponse{ErrorCode: code, Generation: -1, MemberID: req.MemberID}
	})
}

// syncGroup serves versions 0 to 5.
func syncGroup(c *call, req *kmsg.SyncGroupRequest) {
	forward(c, req.Group, req, (*group.Coordinator).SyncGroup, func(code int16) *kmsg.SyncGroupResponse {
		return &kmsg.SyncGroupResponse{ErrorCode: code}
	})
}

// heartbeat serves versions 0 to 4.
func heartbeat(c *call, req *kmsg.HeartbeatRequest) {
	forward(c, req.Group, req, (*group.Coordinator).Heartbeat, func(code int16) *kmsg.HeartbeatResponse {
		return &kmsg.HeartbeatResponse{ErrorCode: code}
	})
}

// consumerGroupHeartbeat serves versions 0 and 1.
func consumerGroupHeartbeat(c *call, req *kmsg.ConsumerGroupHeartbeatRequest) {
	forward(c, req.Group, req, (*group.Coordinator).ConsumerHeartbeat, func(code int16) *kmsg.ConsumerGroupHeartbeatResponse {
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: code}
	})
}

// leaveGroup serves versions 0 to 5.
func leaveGroup(c *call, req *kmsg.LeaveGroupRequest) {
	forward(c, req.Group, req, (*group.Coordinator).LeaveGroup, func(code int16) *kmsg.LeaveGroupResponse {
		return &kmsg.LeaveGroupResponse{ErrorCode: code}
	})
}

// offsetDelete serves version 0.
func offsetDelete(c *call, req *kmsg.OffsetDeleteRequest) {
	forward(c, req.Group, req, (*group.Coordinator).OffsetDelete, func(code int16) *kmsg.OffsetDeleteResponse {
		return &kmsg.OffsetDeleteResponse{ErrorCode: code}
	})
}

// offsetCommit serves versions 2 to 10.
func offsetCommit(c *call, req *kmsg.OffsetCommitRequest) {
	forward(c, req.Group, req, (*group.Coordinator).OffsetCommit, func(code int16) *kmsg.OffsetCommitResponse {
		resp := kmsg.NewPtrOffsetCommitResponse()
		for _, t := range req.Topics {
			answer := kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
			for _, p := range t.Partitions {
				answer.Partitions = append(answer.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
			}
			resp.Topics = append(resp.Topics, answer)
		}
		return resp
	})
}
