package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/controller"
	"millrace/shard/id"
	"millrace/wal/batch"
)

// initProducerID serves versions 0 to 5, for producers that are idempotent and not transactional.
func initProducerID(c *call, req *kmsg.InitProducerIDRequest) {
	resp, ids := kmsg.NewPtrInitProducerIDResponse(), &c.producerIDs
	switch resp.ProducerEpoch = -1; {
	case req.TransactionalID != nil, (id.Producer(req.ProducerID) == id.NoProducer) != (req.ProducerEpoch == -1):
		resp.ErrorCode = kerr.InvalidRequest.Code
	case ids.next < ids.end:
		resp.ProducerID, resp.ProducerEpoch = int64(ids.next), 0
		ids.next++
	default:
		var first id.Producer
		var count int64
		c.shard.Decide(func(m *controller.Controller) (records []batch.Record) {
			first, count, records = m.ReserveProducerIDs()
			return records
		}, func() {
			ids.next, ids.end = first, first+id.Producer(count)
			initProducerID(c, req)
		})
		return
	}
	c.reply(resp)
}
