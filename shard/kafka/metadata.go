package kafka

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// What a client may do where there are no ACLs, as bit sets of Kafka's operations.
const (
	topicOperations   = 3576
	clusterOperations = 8096
	groupOperations   = 3400
)

// maxInlinePartitions is the most that a Metadata response lists before a worker makes it.
const maxInlinePartitions = 1000

// metadata serves versions 0 to 13.
func metadata(c *call, req *kmsg.MetadataRequest) {
	var missing []string
	for _, t := range req.Topics {
		if req.Version < 12 && (t.Topic == nil || t.TopicID != id.UUID{}) {
			refuseMetadata(c, req)
			return
		}
		if t.Topic != nil && t.TopicID == (id.UUID{}) && c.shard.Meta().Topic(*t.Topic) == nil {
			missing = append(missing, *t.Topic)
		}
	}
	if len(missing) == 0 || !c.shard.Config.AutoCreateTopics || req.Version >= 4 && !req.AllowAutoTopicCreation {
		answerMetadata(c, req, nil)
		return
	}
	c.autoCreate(missing, func(codes map[string]int16) { answerMetadata(c, req, codes) })
}

// refuseMetadata answers a request that names topics by id in a version that cannot.
func refuseMetadata(c *call, req *kmsg.MetadataRequest) {
	resp := kmsg.NewPtrMetadataResponse()
	resp.ErrorCode = kerr.InvalidRequest.Code
	for _, t := range req.Topics {
		answer := kmsg.NewMetadataResponseTopic()
		answer.ErrorCode, answer.Topic, answer.TopicID = resp.ErrorCode, cmp.Or(t.Topic, new("")), t.TopicID
		resp.Topics = append(resp.Topics, answer)
	}
	c.reply(resp)
}

func answerMetadata(c *call, req *kmsg.MetadataRequest, codes map[string]int16) {
	v, resp := c.view(), kmsg.NewPtrMetadataResponse()
	cutOff := v.cutOff()
	for _, b := range v.brokers() {
		// A client forgets the brokers that are not listed, and would have nobody else to ask.
		if b.live || cutOff {
			resp.Brokers = append(resp.Brokers, b.MetadataResponseBroker)
		}
	}
	// Clients refuse a change of cluster id, so a node that has yet to join one names none.
	if resp.ControllerID = v.controller(); v.ClusterID != (id.UUID{}) {
		resp.ClusterID = new(v.ClusterID.String())
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations
	}
	topics, unknown := lookUpTopics(v.Snapshot, req, codes)
	answer := func() kmsg.Response {
		for _, t := range topics {
			resp.Topics = append(resp.Topics, v.describeTopic(t, req.Version))
		}
		resp.Topics = append(resp.Topics, unknown...)
		for i := range resp.Topics {
			if req.IncludeTopicAuthorizedOperations && resp.Topics[i].Topic != nil {
				resp.Topics[i].AuthorizedOperations = topicOperations
			}
		}
		return resp
	}
	partitions, lacking := 0, false
	for _, t := range topics {
		partitions += len(t.Partitions)
		for i := 0; i < len(t.Partitions) && !lacking; i++ {
			lacking = v.hidden(&t.Partitions[i])
		}
	}
	c.strand(lacking)
	if partitions > maxInlinePartitions {
		c.replyFromWorker(answer)
	} else {
		c.reply(answer())
	}
}

// lookUpTopics returns each topic of a request once. As in Kafka, a request that has any id is read for its ids alone.
func lookUpTopics(snapshot *meta.Snapshot, req *kmsg.MetadataRequest, codes map[string]int16) (found []*meta.Topic, unknown []kmsg.MetadataResponseTopic) {
	if req.Topics == nil || req.Version == 0 && len(req.Topics) == 0 {
		return slices.Collect(snapshot.Topics()), nil
	}
	byID := slices.ContainsFunc(req.Topics, func(t kmsg.MetadataRequestTopic) bool { return t.TopicID != id.UUID{} })
	seen := map[topicRef]bool{{}: byID}
	for _, asked := range req.Topics {
		ref, answer := topicRef{id: asked.TopicID}, kmsg.NewMetadataResponseTopic()
		t := snapshot.TopicByID(ref.id)
		if answer.TopicID, answer.ErrorCode = ref.id, kerr.UnknownTopicID.Code; !byID {
			ref.name = *cmp.Or(asked.Topic, new(""))
			t, answer.Topic = snapshot.Topic(ref.name), &ref.name
			answer.ErrorCode, answer.IsInternal = cmp.Or(codes[ref.name], kerr.UnknownTopicOrPartition.Code), ref.name == meta.OffsetsTopic
		}
		if code, creating := codes[ref.name]; !byID && meta.ValidTopicName(ref.name) != nil {
			answer.ErrorCode = kerr.InvalidTopicException.Code
		} else if code == 0 && (creating || !snapshot.Current) {
			answer.ErrorCode = kerr.LeaderNotAvailable.Code // the topic may exist, and clients keep asking
		}
		switch {
		case seen[ref]:
		case t != nil:
			found = append(found, t)
		default:
			unknown = append(unknown, answer)
		}
		seen[ref] = true
	}
	return found, unknown
}

func (v *view) describeTopic(t *meta.Topic, version int16) kmsg.MetadataResponseTopic {
	answer := kmsg.NewMetadataResponseTopic()
	answer.Topic, answer.TopicID, answer.IsInternal = &t.Name, t.ID, t.Internal
	answer.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	for i := range t.Partitions {
		answer.Partitions[i] = v.describePartition(&t.Partitions[i], version)
		answer.Partitions[i].Partition = int32(i)
	}
	return answer
}

func (v *view) describePartition(p *meta.Partition, version int16) kmsg.MetadataResponseTopicPartition {
	part := kmsg.MetadataResponseTopicPartition{Leader: int32(p.Leader), LeaderEpoch: int32(p.Epoch)}
	for _, node := range p.Replicas {
		online := v.reachable(node)
		if !online {
			part.OfflineReplicas = append(part.OfflineReplicas, int32(node))
		}
		// Clients of version 0 expect to find every replica among the brokers.
		if !online && version == 0 {
			part.ErrorCode = kerr.ReplicaNotAvailable.Code
			continue
		}
		// Only a leader knows who is in sync, and what the last one said is out of date.
		if part.Replicas = append(part.Replicas, int32(node)); p.Leader != id.NoNode && slices.Contains(p.ISR, node) {
			part.ISR = append(part.ISR, int32(node))
		}
	}
	if !v.reachable(p.Leader) {
		part.Leader, part.ErrorCode = int32(id.NoNode), kerr.LeaderNotAvailable.Code
		if n := v.Node(p.Leader); n != nil && n.Live && version >= 6 {
			part.ErrorCode = kerr.ListenerNotFound.Code
		}
	}
	return part
}
