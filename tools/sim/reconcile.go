package main

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// reconcile checks that a new boot has kept the acknowledged changes, and learns what became of the others.
func (b *boot) reconcile() bool {
	resp := ask[*kmsg.MetadataResponse](b, &kmsg.MetadataRequest{Version: 12}, b.await)
	if resp == nil {
		return false
	}
	b.checkCluster(resp)
	listed := map[string]*kmsg.MetadataResponseTopic{}
	for i, t := range resp.Topics {
		listed[*t.Topic] = &resp.Topics[i]
	}
	require(!b.hasOffsets || listed[meta.OffsetsTopic] != nil, errLost, "the offsets topic is gone")
	b.hasOffsets = listed[meta.OffsetsTopic] != nil
	for _, t := range slices.Clone(b.topics) {
		b.reconcileTopic(t, listed[t.name])
	}
	return b.reconcileSettings() && (!b.hasOffsets || b.reconcileCommits())
}

func (l *ledger) checkCluster(resp *kmsg.MetadataResponse) {
	l.clusterID = cmp.Or(l.clusterID, *resp.ClusterID)
	require(l.clusterID == *resp.ClusterID, errLost, "cluster %s is now %s", l.clusterID, *resp.ClusterID)
}

func (b *boot) reconcileTopic(t *topic, listed *kmsg.MetadataResponseTopic) {
	if listed == nil {
		require(t.state != present, errLost, "%s is gone", t)
		b.forget(t)
		return
	}
	require(t.state == creating || t.id == listed.TopicID, errLost, "a deleted %s is back", t)
	t.state, t.id = present, listed.TopicID
	t.width.observe("partition count", t, int64(len(listed.Partitions)))
	t.widen(len(listed.Partitions), id.NoTerm)
	for _, l := range listed.Partitions {
		succeeded("Metadata", l.ErrorCode)
		p := t.partitions[l.Partition]
		require(id.Term(l.LeaderEpoch) > p.epoch, errLost, "%s was led in epoch %d, and after a restart in %d", p, p.epoch, l.LeaderEpoch)
		p.epoch = id.Term(l.LeaderEpoch)
	}
}

func (b *boot) reconcileSettings() bool {
	topics := slices.DeleteFunc(slices.Clone(b.topics), func(t *topic) bool { return t.state != present })
	req := &kmsg.DescribeConfigsRequest{Version: 4}
	for _, t := range topics {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.name, ConfigNames: []string{alteredKey}})
	}
	resp := ask[*kmsg.DescribeConfigsResponse](b, req, b.await)
	for i := 0; resp != nil && i < len(topics); i++ {
		succeeded("DescribeConfigs", resp.Resources[i].ErrorCode)
		value, err := strconv.ParseInt(*resp.Resources[i].Configs[0].Value, 10, 64)
		require(err == nil, errWrong, "%s: %w", alteredKey, err)
		topics[i].setting.observe(alteredKey, topics[i], value)
	}
	return resp != nil
}

func (b *boot) reconcileCommits() bool {
	resp := ask[*kmsg.OffsetFetchResponse](b, offsetFetch(), b.awaitWrite)
	if resp == nil {
		return false
	}
	succeeded("OffsetFetch", resp.ErrorCode)
	for _, p := range b.live() {
		p.commit.observe("committed offset", p, committedOffset(resp, p))
	}
	return true
}
