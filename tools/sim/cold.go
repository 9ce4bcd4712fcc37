package main

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

const remoteKey = "remote.storage.enable"

// addTierConfigs keeps little of a new topic on disk, or leaves it out of the tier for now.
func (c *cluster) addTierConfigs(t *kmsg.CreateTopicsRequestTopic) {
	if !c.tier {
		return
	}
	set := func(key string, value string) {
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	set("local.retention.ms", pick(c.rand, "1", "500", "3000", "-2"))
	set("local.retention.bytes", pick(c.rand, "1", "6000", "-2"))
	if c.chance(3) {
		set(remoteKey, "false")
	}
}

// actOnTier is one thing that only the tier's clients do.
func (c *cluster) actOnTier(p *partition) {
	switch n := c.rand.IntN(8); {
	case n == 0:
		c.turnTierOn(p)
	case n == 1:
		c.survey(p, c.chance(2))
	case n < 5:
		p.cursor = id.Offset(c.rand.IntN(len(p.log) + 1))
		c.consume(p)
	default:
		h := c.guess(p)
		req, check := c.timeLookup(p, c.latest(h, p.id()))
		request(c, h, req, func(resp *kmsg.ListOffsetsResponse) {
			if resp == nil {
				return
			}
			if code := resp.Topics[0].Partitions[0].ErrorCode; code != 0 {
				c.excuse(p, "ListOffsets", code)
			} else {
				check(resp)
			}
		})
	}
}

// turnTierOn waits until the partition has had enough records for a compaction.
func (c *cluster) turnTierOn(p *partition) {
	const enough = 20
	h := c.anyHost()
	if h.process == nil || h.remote(p.id()) || p.end() < enough {
		return
	}
	req := &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: p.topic.name,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: remoteKey, Value: new("true")}},
	}}}
	request(c, h, req, func(resp *kmsg.IncrementalAlterConfigsResponse) {
		if resp == nil {
			return
		}
		code := resp.Resources[0].ErrorCode
		if tolerate("IncrementalAlterConfigs", code); code == 0 && p.topic.policy == compacted {
			c.counts[compactedTurnedOn]++
		} else if code == 0 {
			c.counts[turnedOn]++
		}
	})
}

// timeLookup returns a request for the first record from about the time of some batch, and the check of its answer.
func (c *cluster) timeLookup(p *partition, latest bool) (kmsg.Request, func(*kmsg.ListOffsetsResponse)) {
	t, end := c.clock.Now().UnixMilli(), p.end()
	if at := c.rand.IntN(len(p.log) + 1); at < len(p.log) && p.log[at] != nil {
		t = p.log[at].bytes.MaxTimestamp() + int64(c.rand.IntN(3)) - 1
	}
	return listOffsets(p, t), func(resp *kmsg.ListOffsetsResponse) {
		answer := resp.Topics[0].Partitions[0]
		if succeeded("ListOffsets", answer.ErrorCode); !latest || p.topic.state != present {
			return
		}
		if found := id.Offset(answer.Offset); found != id.NoOffset && found < end {
			s := p.log[found]
			require(answer.Timestamp >= t && (s == nil || s.bytes.MaxTimestamp() == answer.Timestamp), errWrong,
				"%s gives offset %d, of time %d, for time %d", p, found, answer.Timestamp, t)
			end = found
		}
		for at := c.bucket.manifests[p.id()].start; at < end; at++ {
			if s := p.log[at]; s != nil && s.bytes.MaxTimestamp() >= t && p.outlastsCompaction(at) {
				require(false, errLost, "%s gives offset %d for time %d, and passes over offset %d", p, answer.Offset, t, at)
			}
		}
		c.counts[timeLookups]++
	}
}

// outlastsCompaction reports whether nothing that was ever sent can take the place of the record at an offset.
func (p *partition) outlastsCompaction(at id.Offset) bool {
	if p.topic.policy != compacted {
		return true
	}
	record := p.log[at].records[at-p.log[at].base]
	for _, s := range p.sent {
		for i, r := range s.records {
			if (s.base == id.NoOffset || s.base+id.Offset(i) > at) && slices.Equal(r.Key, record.Key) {
				return false
			}
		}
	}
	return record.Value != nil
}

// awaitCold has a fetch of committed records wait for them, as one that meets the bucket first gives nothing. If the
// download does not wake it, its client gives up.
func (c *cluster) awaitCold(p *partition, req kmsg.Request) {
	fetch, ok := req.(*kmsg.FetchRequest)
	if !c.tier || !ok {
		return
	}
	from := id.Offset(fetch.Topics[0].Partitions[0].FetchOffset)
	status, _ := c.host(c.groups[p.id()].leader).owner(p.id()).Status(p.id())
	if from < status.High {
		fetch.MinBytes, fetch.MaxWaitMillis = 1, math.MaxInt32
	}
	if from >= status.Start && from < status.Local {
		c.counts[coldFetches]++
	}
}

// excusedByStore reports whether a read may have failed for want of an object.
func (c *cluster) excusedByStore(api string) bool {
	return c.tier && c.bucket.upset && (api == "Fetch" || api == "ListOffsets")
}

// outrun may cut off the node that is to survive a disaster while the others write and upload, so that the bucket knows more
// than it does. What is uploaded joins what must be kept.
func (c *cluster) outrun(survivor *host, ends map[*partition]id.Offset) {
	live := c.live()
	if !c.tier || len(live) == 0 || c.chance(3) {
		return
	}
	const rounds, pace = 60, 50 * time.Millisecond
	c.isolateFor(survivor, rounds*pace+time.Millisecond)
	for range rounds {
		c.produce(pick(c.rand, c.producers...), pick(c.rand, live...))
		c.runFor(pace)
	}
	c.quiesce()
	for _, p := range live {
		ends[p] = max(ends[p], min(c.bucket.manifests[p.id()].end, p.end()))
	}
}
