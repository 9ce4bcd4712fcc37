package kafka

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/controller"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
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

// autoCreate makes topics with the default settings, and reports the error codes of those that it could not.
func (c *call) autoCreate(names []string, done func(codes map[string]int16)) {
	byName := map[string]int16{}
	c.shard.Decide(func(m *controller.Controller) []batch.Record {
		codes, records := m.AutoCreate(names)
		for i, code := range codes {
			byName[names[i]] = code
		}
		return records
	}, func() { done(byName) })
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
	snapshot := c.shard.Meta()
	resp, node := kmsg.NewPtrMetadataResponse(), c.node()
	resp.Brokers, resp.ClusterID, resp.ControllerID = []kmsg.MetadataResponseBroker{node}, new(snapshot.ClusterID.String()), node.NodeID
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations
	}
	topics, unknown := lookUpTopics(snapshot, req, codes)
	answer := func() kmsg.Response {
		for _, t := range topics {
			resp.Topics = append(resp.Topics, describeTopic(t))
		}
		resp.Topics = append(resp.Topics, unknown...)
		for i := range resp.Topics {
			if req.IncludeTopicAuthorizedOperations && resp.Topics[i].Topic != nil {
				resp.Topics[i].AuthorizedOperations = topicOperations
			}
		}
		return resp
	}
	partitions := 0
	for _, t := range topics {
		partitions += len(t.Partitions)
	}
	if partitions > maxInlinePartitions {
		c.replyFromWorker(answer)
	} else {
		c.reply(answer())
	}
}

// node is this broker, at the address that suits the client's listener.
func (c *call) node() kmsg.MetadataResponseBroker {
	b := kmsg.MetadataResponseBroker{NodeID: int32(c.shard.Config.NodeID), Host: c.listener.AdvertisedHost, Port: int32(c.listener.AdvertisedPort)}
	if c.shard.Config.Rack != "" {
		b.Rack = &c.shard.Config.Rack
	}
	return b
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
			if meta.ValidTopicName(ref.name) != nil {
				answer.ErrorCode = kerr.InvalidTopicException.Code
			}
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

func describeTopic(t *meta.Topic) kmsg.MetadataResponseTopic {
	answer := kmsg.NewMetadataResponseTopic()
	answer.Topic, answer.TopicID, answer.IsInternal = &t.Name, t.ID, t.Internal
	answer.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	for i, p := range t.Partitions {
		part := &answer.Partitions[i]
		part.Partition, part.Leader, part.LeaderEpoch = int32(i), int32(p.Leader), int32(p.Epoch)
		for _, node := range p.Replicas {
			part.Replicas = append(part.Replicas, int32(node))
		}
		if part.ISR = part.Replicas; p.Leader == id.NoNode {
			part.ErrorCode = kerr.LeaderNotAvailable.Code
		}
	}
	return answer
}
