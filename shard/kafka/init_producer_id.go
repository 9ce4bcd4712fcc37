package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/controller"
	"millrace/shard/id"
)

// producerIDs is a shard's block of ids.
type producerIDs struct {
	next, end id.Producer
	waiting   []*call // for the next block, which the first of them has asked for
}

// initProducerID serves versions 0 to 5, for producers that are idempotent and not transactional.
func initProducerID(c *call, req *kmsg.InitProducerIDRequest) {
	if req.TransactionalID != nil || (id.Producer(req.ProducerID) == id.NoProducer) != (req.ProducerEpoch == -1) {
		refuseProducerID(c, kerr.InvalidRequest.Code)
		return
	}
	giveProducerID(c)
}

func giveProducerID(c *call) {
	ids := &c.producerIDs
	if ids.next < ids.end {
		ids.next++
		c.reply(&kmsg.InitProducerIDResponse{ProducerID: int64(ids.next - 1)})
		return
	}
	if ids.waiting = append(ids.waiting, c); len(ids.waiting) > 1 {
		return
	}
	c.shard.Decide(controller.ProducerIDsRequest(), briefTimeout, func(response []byte) {
		first, count := controller.ProducerIDsResponse(response)
		waiting := ids.waiting
		*ids = producerIDs{next: first, end: first + id.Producer(count)}
		for _, c := range waiting {
			if count == 0 {
				refuseProducerID(c, kerr.CoordinatorLoadInProgress.Code)
			} else {
				giveProducerID(c)
			}
		}
	})
}

func refuseProducerID(c *call, code int16) {
	c.reply(&kmsg.InitProducerIDResponse{ErrorCode: code, ProducerID: int64(id.NoProducer), ProducerEpoch: -1})
}
