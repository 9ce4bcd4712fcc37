package kafka

import (
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/id"
	"millrace/tiered"
	"millrace/tiered/objstore"
)

// tierTag is the tagged field of DescribeLogDirs that asks for a TierReport, and that holds it in the response.
const tierTag = 10_000

// TierDetail is how much a TierReport says.
type TierDetail byte

// The levels of detail.
const (
	noTierReport TierDetail = iota
	TierTotals
	TierObjects // each replica's manifest too
)

// TierReport is one node's account of the cloud tier. It travels as JSON, to which later releases may only add.
type TierReport struct {
	Requests objstore.Counts // since the node started
	Cache    tiered.CacheStats
	Replicas []TierReplica
}

// TierReplica is where one replica's records are. Those from Start to Tiered are in the bucket, and those from Local to
// High on disk. Tiered is id.NoOffset if there is no object.
type TierReplica struct {
	Topic                      string
	Partition                  id.Partition
	Leading                    bool
	Start, Local, Tiered, High id.Offset
	LocalBytes, TieredBytes    int64
	ObjectCount                int
	Objects                    []tiered.Object `json:",omitempty"`
	Error                      string          `json:",omitempty"` // the leader's last failure, until a success
}

// AskTier makes a request ask for a TierReport.
func AskTier(req *kmsg.DescribeLogDirsRequest, detail TierDetail) {
	req.UnknownTags.Set(tierTag, []byte{byte(detail)})
}

// TierOf returns the report in a response. It is nil unless the broker is Millrace, with a tier.
func TierOf(resp *kmsg.DescribeLogDirsResponse) (report *TierReport, err error) {
	resp.UnknownTags.Each(func(tag uint32, value []byte) {
		if tag == tierTag {
			err = json.Unmarshal(value, &report)
		}
	})
	return report, err
}

func tierAsked(req *kmsg.DescribeLogDirsRequest) (detail TierDetail) {
	req.UnknownTags.Each(func(tag uint32, value []byte) {
		if tag == tierTag && len(value) > 0 {
			detail = TierDetail(value[0])
		}
	})
	return detail
}

func describeTiered(topic string, p id.Partition, s *shard.Status, detail TierDetail) TierReplica {
	r := TierReplica{Topic: topic, Partition: p, Leading: s.Leading, Start: s.Start, Local: max(s.Local, s.Start), Tiered: s.Tiered, High: s.High,
		LocalBytes: s.Bytes, TieredBytes: s.TieredBytes, ObjectCount: len(s.Objects), Error: s.TierError}
	if detail >= TierObjects {
		r.Objects = s.Objects
	}
	return r
}

// replyWithTier adds the node's figures and those of its replicas to a response, if it has a tier.
func (c *call) replyWithTier(resp *kmsg.DescribeLogDirsResponse, partitions []*stored) {
	var report TierReport
	var ok bool
	if report.Requests, _, ok = c.shard.TierStats(); !ok {
		c.reply(resp)
		return
	}
	caches := make([]tiered.CacheStats, len(c.shard.Peers()))
	c.shard.AskAll(func(peer *shard.Shard, finish func()) {
		_, caches[peer.Number()], _ = peer.TierStats()
		finish()
	}, func() {
		c.replyFromWorker(func() kmsg.Response {
			for _, cache := range caches {
				report.Cache.DiskBytes += cache.DiskBytes
				report.Cache.MemoryBytes += cache.MemoryBytes
				report.Cache.Hits += cache.Hits
				report.Cache.Misses += cache.Misses
			}
			for _, p := range partitions {
				if p.dir != "" {
					report.Replicas = append(report.Replicas, p.TierReplica)
				}
			}
			encoded, _ := json.Marshal(report) // it holds nothing that can fail
			resp.UnknownTags.Set(tierTag, encoded)
			return resp
		})
	})
}
