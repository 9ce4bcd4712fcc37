package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// checkQuiet looks into a silence, which the client library would sit through for ever: the brokers or the topic may
// be gone, or there may be no record left before the end.
func (c *consumer) checkQuiet(ctx context.Context, quiet time.Duration) error {
	err := c.administer(ctx, func(a admin) error {
		topic, err := a.topic(c.topic)
		if err != nil || !c.exitAtEnd {
			return err
		}
		for n, p := range c.unread {
			if a.onlyGapLeft(topic, p) {
				delete(c.unread, n)
			}
		}
		return nil
	})
	if err != nil {
		if time.Since(c.lastAnswer) < c.timeout { // a broker may be restarting
			return nil
		}
		return err
	}
	c.lastAnswer = time.Now()
	if quiet >= c.timeout && c.exitAtEnd && !c.done() {
		return fmt.Errorf("partitions %v sent nothing for --timeout %v and have not reached their end; in a group, another member may hold them",
			slices.Sorted(maps.Keys(c.unread)), c.timeout)
	}
	return nil
}

// onlyGapLeft reports whether compaction is known to have left no record between p and its end. A poll never shows that.
func (a admin) onlyGapLeft(topic kadm.TopicDetail, p place) bool {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = p.partition, p.at, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Topic, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	response, err := request.RequestWith(a.ctx, a.raw.Broker(int(topic.Partitions[p.partition].Leader)))
	if err != nil || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return false
	}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: p.at},
		&response.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return len(fetched.Records) == 0 && next >= p.end
}
