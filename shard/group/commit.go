package group

import (
	"time"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

const (
	// commitHasRetention is the last OffsetCommit version in which the client may choose the retention.
	commitHasRetention = 4
	// commitKnowsGroupNotFound is the first OffsetCommit version whose clients understand GROUP_ID_NOT_FOUND.
	commitKnowsGroupNotFound = 9
	// offsetsUseTopicIDs is the first OffsetCommit and OffsetFetch version that names topics by id.
	offsetsUseTopicIDs = 10
)

// maxCommitBytes is the most that one commit's records may take, whatever the offsets topic allows. Each repeats the
// group's id, so they can be thousands of times as long as their request.
const maxCommitBytes = 16 << 20

// staged is one partition of an OffsetCommit on its way to the log.
type staged struct {
	topic  string
	answer *kmsg.OffsetCommitResponseTopicPartition
	commit commit
	slot   *slot
}

// OffsetCommit stores offsets, and answers when they are durable. Any number of commits may be in flight.
func (c *Coordinator) OffsetCommit(now time.Time, _ Client, req *kmsg.OffsetCommitRequest, reply func(*kmsg.OffsetCommitResponse)) {
	c.now = now
	resp, commits := c.stage(req)
	if len(commits) == 0 {
		reply(resp)
		return
	}
	g, code := c.committer(req, commits)
	accepted := commits[:0]
	for _, s := range commits {
		switch {
		case code != 0:
			s.answer.ErrorCode = code
		case c.metadataTooLarge(s.commit.metadata):
			s.answer.ErrorCode = kerr.OffsetMetadataTooLarge.Code
		case g.knowsNewer(s):
			s.answer.ErrorCode = kerr.CoordinatorLoadInProgress.Code
		default:
			accepted = append(accepted, s)
		}
	}
	if len(accepted) == 0 {
		reply(resp)
		return
	}
	g.writeCommits(accepted, func() { reply(resp) })
}

// resolve finds a request's topic. The code is the error for the partitions that it turns out not to have.
func (c *Coordinator) resolve(version int16, name string, topicID id.UUID) (*meta.Topic, int16) {
	if version < offsetsUseTopicIDs {
		return c.topics.Topic(name), kerr.UnknownTopicOrPartition.Code
	}
	if t := c.topics.TopicByID(topicID); t != nil {
		return t, kerr.UnknownTopicOrPartition.Code
	}
	return nil, kerr.UnknownTopicID.Code
}

// stage lays out the response, refuses the partitions that do not exist, and returns the rest.
func (c *Coordinator) stage(req *kmsg.OffsetCommitRequest) (*kmsg.OffsetCommitResponse, []staged) {
	count := 0
	for _, rt := range req.Topics {
		count += len(rt.Partitions)
	}
	committedAt, expiresAt := c.now.UnixMilli(), int64(noTime)
	if req.Version <= commitHasRetention && req.RetentionTimeMillis != noTime {
		expiresAt = committedAt + req.RetentionTimeMillis
	}
	resp := &kmsg.OffsetCommitResponse{Version: req.Version, Topics: make([]kmsg.OffsetCommitResponseTopic, 0, len(req.Topics))}
	commits := make([]staged, 0, count)
	for _, rt := range req.Topics {
		if len(rt.Partitions) == 0 {
			continue
		}
		t, unknown := c.resolve(req.Version, rt.Topic, rt.TopicID)
		answers := make([]kmsg.OffsetCommitResponseTopicPartition, len(rt.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: rt.Topic, TopicID: rt.TopicID, Partitions: answers})
		for i, p := range rt.Partitions {
			answers[i].Partition = p.Partition
			if !hasPartition(t, p.Partition) {
				answers[i].ErrorCode = unknown
				continue
			}
			commits = append(commits, staged{topic: t.Name, answer: &answers[i], commit: commit{
				offset: id.Offset(p.Offset), leaderEpoch: id.Term(p.LeaderEpoch), metadata: orEmpty(p.Metadata),
				topicID: t.ID, committedAt: committedAt, expiresAt: expiresAt,
			}})
		}
	}
	return resp, commits
}

// committer checks that the sender may commit. With no generation anyone may, as long as the group has no members.
func (c *Coordinator) committer(req *kmsg.OffsetCommitRequest, commits []staged) (*group, int16) {
	g := c.find(req.Group)
	switch {
	case len(req.Group) > maxString:
		return nil, kerr.InvalidGroupID.Code
	case req.Generation < 0 && (g == nil || g.state == empty):
		return c.findOrCreate(req.Group), 0
	case g == nil && req.Version >= commitKnowsGroupNotFound:
		return nil, kerr.GroupIDNotFound.Code
	case g == nil:
		return nil, kerr.IllegalGeneration.Code
	case g.modern != nil:
		return g, g.modern.checkCommit(req, commits)
	}
	m, code := g.identifyIn(req.Generation, req.MemberID, req.InstanceID)
	if code != 0 {
		return nil, code
	}
	if g.state == completing {
		return nil, kerr.RebalanceInProgress.Code
	}
	g.keepAlive(m)
	return g, 0
}

// knowsNewer reports whether the group has an offset in a later topic of that name than the snapshot's. A commit
// stored over it under the old id would go when the snapshot catches up.
func (g *group) knowsNewer(s staged) bool {
	known := g.findSlot(s.topic, s.answer.Partition)
	return known != nil && meta.Serial(known.newestID) > meta.Serial(s.commit.topicID) && !g.c.topics.Gone(known.newestID)
}

// metadataTooLarge counts UTF-16 units, as Kafka does in spite of the setting's name.
func (c *Coordinator) metadataTooLarge(metadata string) bool {
	limit := c.cfg.OffsetMetadataMaxBytes
	return len(metadata) > maxString || len(metadata) > limit && len(utf16.Encode([]rune(metadata))) > limit
}

func (g *group) writeCommits(commits []staged, done func()) {
	size := 0
	for i := range commits {
		size += offsetRecordOverhead + len(g.id) + len(commits[i].topic) + len(commits[i].commit.metadata)
	}
	if size > maxCommitBytes {
		for _, s := range commits {
			s.answer.ErrorCode = clientCode(kerr.MessageTooLarge.Code)
		}
		done()
		return
	}
	buf, records := make([]byte, 0, size), make([]batch.Record, len(commits))
	for i := range commits {
		s := &commits[i]
		s.slot = g.findOrCreateSlot(s.topic, s.answer.Partition)
		s.slot.writes++
		s.slot.newestID = s.commit.topicID
		key := g.appendOffsetKey(buf, s.slot)
		value := s.commit.appendTo(key[len(key):])
		records[i], buf = batch.Record{Key: key, Value: value}, value[len(value):]
	}
	g.c.write(records, func(code int16) {
		for i := range commits {
			s := &commits[i]
			s.answer.ErrorCode = code
			if code == 0 {
				s.slot.durable, s.slot.commit = true, s.commit
			}
			s.slot.doubtful = code != 0
			s.slot.writes--
			g.release(s.slot)
		}
		done()
	})
}

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
