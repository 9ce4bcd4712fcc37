package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/group"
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
	v := c.view()
	only := v.coordinator(req.CoordinatorType, req.CoordinatorKey)
	resp := &kmsg.FindCoordinatorResponse{ErrorCode: only.ErrorCode, ErrorMessage: only.ErrorMessage, NodeID: only.NodeID, Host: only.Host, Port: only.Port}
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, v.coordinator(req.CoordinatorType, key))
	}
	unavailable := func(a kmsg.FindCoordinatorResponseCoordinator) bool {
		return a.ErrorCode == kerr.CoordinatorNotAvailable.Code
	}
	c.strand(req.Version < 4 && unavailable(only) || slices.ContainsFunc(resp.Coordinators, unavailable))
	c.reply(resp)
}

// coordinator finds the leader of a group's partition of the offsets topic.
func (v *view) coordinator(kind int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	answer := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: int32(id.NoNode), Port: -1, ErrorMessage: new("")}
	var leader broker
	if t := v.Topic(meta.OffsetsTopic); t != nil {
		leader, _ = v.broker(t.Partitions[group.PartitionFor(key, len(t.Partitions))].Leader)
	}
	switch {
	case kind != groupCoordinator:
		// Clients give up at this code, where they would retry COORDINATOR_NOT_AVAILABLE for ever.
		answer.ErrorCode, answer.ErrorMessage = kerr.InvalidRequest.Code, new("This broker supports neither transactions nor share groups.")
	case !leader.live:
		answer.ErrorCode = kerr.CoordinatorNotAvailable.Code
	default:
		answer.NodeID, answer.Host, answer.Port = leader.NodeID, leader.Host, leader.Port
	}
	return answer
}
