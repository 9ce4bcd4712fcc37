package main

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
)

const (
	alteredKey    = "max.message.bytes"
	firstSetting  = 1 << 20
	maxPartitions = 4
)

func succeeded(api string, code int16) {
	require(code == 0, errWrong, "%s: %w", api, kerr.ErrorForCode(code))
}

// enrol gives the producers ids, and now and then brings in a new producer.
func (b *boot) enrol() bool {
	if len(b.producers) < 5 && b.chance(8) {
		b.producers = append(b.producers, newProducer())
	}
	for _, p := range b.producers {
		for deadline := b.clock.Now().Add(patience); p.id == id.NoProducer; {
			began := b.clock.Now()
			resp := ask[*kmsg.InitProducerIDResponse](b, initProducerID(), b.awaitWrite)
			if resp == nil {
				return false
			}
			if !b.overdue(resp.ErrorCode, began) || began.After(deadline) {
				succeeded("InitProducerId", resp.ErrorCode)
				b.name(p, resp.ProducerID)
			}
		}
	}
	return true
}

// administer makes one change, and reports whether the node is still alive.
func (b *boot) administer() bool {
	switch t := pick(b.rand, b.topics...); {
	case b.volume.state != roomy && b.chance(4):
		return b.freeDisk()
	case b.volume.state == roomy && b.chance(60):
		return b.fillDisk()
	case t.state == absent:
		return b.createTopic(t)
	case b.chance(30):
		return b.deleteTopic(t)
	case b.chance(15) && len(t.partitions) < maxPartitions:
		return b.addPartition(t)
	case b.chance(10):
		return b.alterConfig(t)
	case t.policy == trimmed && !b.chance(4):
		return b.deleteRecords(pick(b.rand, t.partitions...))
	default:
		return b.commitOffset(pick(b.rand, t.partitions...))
	}
}

// change asks for a change that must succeed, and reports whether it was acknowledged.
func change[R kmsg.Response](b *boot, req kmsg.Request, code func(R) int16) bool {
	name, began := kmsg.NameForKey(req.Key()), b.clock.Now()
	b.note("%s", name)
	resp := ask[R](b, req, b.awaitWrite)
	if !b.alive() || !b.awaitLeaders(began) {
		return false
	}
	succeeded(name, code(resp))
	b.counts[adminChanges]++
	return true
}

// overdue reports whether an error may be the end of the broker's own time limit, for a request that states none.
func (b *boot) overdue(code int16, began time.Time) bool {
	return kerr.IsRetriable(kerr.ErrorForCode(code)) && b.clock.Now().Sub(began) >= 2*time.Second
}

// makeOffsetsTopic reports whether the node is still alive.
func (b *boot) makeOffsetsTopic() bool {
	began := b.clock.Now()
	return change(b, findCoordinator(), func(r *kmsg.FindCoordinatorResponse) int16 {
		if b.overdue(r.ErrorCode, began) {
			return 0
		}
		return r.ErrorCode
	}) && b.awaitWrite("the making of the offsets topic", func() bool {
		return b.everyShard(func(s *meta.Snapshot) bool { return s.Topic(meta.OffsetsTopic) != nil && led(s) })
	})
}

func (b *boot) createTopic(t *topic) bool {
	t.state, t.segmentBytes = creating, pick(b.rand, 16<<10, 256<<10, 400<<10, 1<<20, 4<<20)
	t.width.asked, t.setting = int64(1+b.rand.IntN(2)), rising{confirmed: firstSetting, asked: firstSetting}
	t.width.confirmed, t.replicas, t.minInSync = t.width.asked, 1, 1
	req := b.creation(t)
	return change(b, req, func(r *kmsg.CreateTopicsResponse) int16 {
		t.state, t.id = present, r.Topics[0].TopicID
		t.widen(int(t.width.asked), 0)
		return r.Topics[0].ErrorCode
	})
}

func (b *boot) deleteTopic(t *topic) bool {
	t.state = deleting
	req := &kmsg.DeleteTopicsRequest{Version: 5, TimeoutMillis: math.MaxInt32, TopicNames: []string{t.name}}
	return change(b, req, func(r *kmsg.DeleteTopicsResponse) int16 {
		b.forget(t)
		return r.Topics[0].ErrorCode
	})
}

// forget frees a topic's name. Requests that are in flight still refer to the old incarnation.
func (l *ledger) forget(t *topic) {
	l.topics[slices.Index(l.topics, t)] = &topic{name: t.name, policy: t.policy}
}

func (b *boot) addPartition(t *topic) bool {
	t.width.asked++
	req := &kmsg.CreatePartitionsRequest{Version: 3, TimeoutMillis: math.MaxInt32, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: t.name, Count: int32(t.width.asked)}}}
	return change(b, req, func(r *kmsg.CreatePartitionsResponse) int16 {
		t.width.confirmed = t.width.asked
		t.widen(int(t.width.asked), 0)
		return r.Topics[0].ErrorCode
	})
}

func (b *boot) alterConfig(t *topic) bool {
	t.setting.asked++
	req := &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: alteredKey, Value: new(fmt.Sprint(t.setting.asked))}},
	}}}
	return change(b, req, func(r *kmsg.IncrementalAlterConfigsResponse) int16 {
		t.setting.confirmed = t.setting.asked
		return r.Resources[0].ErrorCode
	})
}

func (b *boot) deleteRecords(p *partition) bool {
	below := int64(pick(b.rand, len(p.log), b.rand.IntN(len(p.log)+1)))
	req := p.trimming(below)
	return change(b, req, func(r *kmsg.DeleteRecordsResponse) int16 {
		answer := r.Topics[0].Partitions[0]
		require(answer.ErrorCode != kerr.OffsetOutOfRange.Code, errLost, "%s no longer reaches offset %d", p, below)
		if answer.ErrorCode == 0 {
			p.start.confirmed = max(p.start.confirmed, below)
			p.start.observe("start offset", p, answer.LowWatermark)
		}
		return answer.ErrorCode
	})
}

func (b *boot) commitOffset(p *partition) bool {
	if !b.hasOffsets && !b.makeOffsetsTopic() {
		return false
	}
	b.hasOffsets = true
	req := p.nextCommit()
	return change(b, req, func(r *kmsg.OffsetCommitResponse) int16 {
		p.commit.confirmed = p.commit.asked
		return r.Topics[0].Partitions[0].ErrorCode
	})
}
