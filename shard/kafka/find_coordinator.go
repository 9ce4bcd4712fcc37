package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
)

const groupCoordinator = 0

// findCoordinator serves versions 0 to 6. The first request for a group makes the offsets topic.
func findCoordinator(c *call, req *kmsg.FindCoordinatorRequest) {
	if req.CoordinatorType == groupCoordinator && c.shard.Meta().Topic(meta.OffsetsTopic) == nil {
		c.autoCreate([]string{meta.OffsetsTopic}, func(map[string]int16) { answerCoordinator(c, req) })
		return
	}
	answerCoordinator(c, req)
}

func answerCoordinator(c *call, req *kmsg.FindCoordinatorRequest) {
	answer := kmsg.FindCoordinatorResponseCoordinator{NodeID: int32(id.NoNode), Port: -1, ErrorMessage: new("")}
	switch {
	case req.CoordinatorType != groupCoordinator:
		// Clients give up at this code, where they would retry COORDINATOR_NOT_AVAILABLE for ever.
		answer.ErrorCode, answer.ErrorMessage = kerr.InvalidRequest.Code, new("This broker supports neither transactions nor share groups.")
	case c.shard.Meta().Topic(meta.OffsetsTopic) == nil:
		answer.ErrorCode = kerr.CoordinatorNotAvailable.Code
	default:
		node := c.node()
		answer.NodeID, answer.Host, answer.Port = node.NodeID, node.Host, node.Port
	}
	resp := &kmsg.FindCoordinatorResponse{ErrorCode: answer.ErrorCode, ErrorMessage: answer.ErrorMessage, NodeID: answer.NodeID, Host: answer.Host, Port: answer.Port}
	for _, answer.Key = range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, answer)
	}
	c.reply(resp)
}
