package kafka

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/controller"
	"millrace/shard/id"
	"millrace/shard/meta"
)

// The session epochs that do not continue a session.
const (
	openSession = 0
	noSession   = -1
)

// topicRef is how a request names a topic: by id from version 13, and by name before.
type topicRef struct {
	name string
	id   id.UUID
}

type fetchKey struct {
	topic  topicRef
	number int32
}

// fetchEntry is what a client wants of one partition, and what it was last told.
type fetchEntry struct {
	fetchKey
	offset              id.Offset
	maxBytes            int32
	epoch, lastEpoch    id.Term
	toldHigh, toldStart id.Offset
	served              bool
}

// session is the partitions that a connection fetches. A connection has one at most, which ends with it.
type session struct {
	id, epoch int32
	byID      bool
	illegal   bool // it names what cannot be a topic, and such names can be too long to keep
	order     []*fetchEntry
	entries   map[fetchKey]*fetchEntry
}

func (s *session) idOrNone() int32 {
	if s == nil {
		return 0
	}
	return s.id
}

// resolveSession returns the partitions that a request stands for, or the error code of its session.
func (f *fetching) resolveSession(req *kmsg.FetchRequest) ([]*fetchEntry, int16) {
	c, s := f.conn, f.conn.session
	mine := s != nil && s.id == req.SessionID
	if req.Version < 7 || req.SessionEpoch == openSession || req.SessionEpoch == noSession {
		s = &session{byID: req.Version >= 13, epoch: 1, entries: map[fetchKey]*fetchEntry{}}
		s.update(req)
		wanted := req.Version >= 7 && req.SessionEpoch == openSession && len(s.order) > 0 && !s.illegal
		if mine || wanted {
			c.closeSession()
		}
		if wanted && c.sessions*len(c.shard.Peers()) < c.shard.Config.FetchSessionSlots {
			s.id, c.session, f.session = 1+c.shard.Rand.Int32N(math.MaxInt32), s, s
			c.sessions++
		}
		return s.order, 0
	}
	switch {
	case !mine:
		return nil, kerr.FetchSessionIDNotFound.Code
	case s.epoch != req.SessionEpoch:
		return nil, kerr.InvalidFetchSessionEpoch.Code
	case s.byID != (req.Version >= 13):
		return nil, kerr.FetchSessionTopicIDError.Code
	}
	s.update(req)
	s.epoch = s.epoch%math.MaxInt32 + 1
	switch {
	case len(s.order) > controller.MaxPartitions || s.illegal:
		c.closeSession()
		return nil, kerr.FetchSessionIDNotFound.Code
	case len(s.order) == 0:
		c.closeSession()
	default:
		f.session, f.delta = s, true
	}
	return s.order, 0
}

func (c *conn) closeSession() {
	if c.session != nil {
		c.session = nil
		c.sessions--
	}
}

func (s *session) update(req *kmsg.FetchRequest) {
	for _, t := range req.Topics {
		s.illegal = s.illegal || !s.byID && meta.ValidTopicName(t.Topic) != nil
		for i := range t.Partitions {
			p := &t.Partitions[i]
			key := fetchKey{topicRef{t.Topic, t.TopicID}, p.Partition}
			e := s.entries[key]
			if e == nil {
				e = &fetchEntry{fetchKey: key, toldHigh: id.NoOffset, toldStart: id.NoOffset}
				s.entries[key], s.order = e, append(s.order, e)
			}
			e.offset, e.maxBytes = id.Offset(p.FetchOffset), p.PartitionMaxBytes
			e.epoch, e.lastEpoch = id.Term(p.CurrentLeaderEpoch), id.Term(p.LastFetchedEpoch)
		}
	}
	if s.id == 0 || len(req.ForgottenTopics) == 0 {
		return
	}
	for _, t := range req.ForgottenTopics {
		for _, number := range t.Partitions {
			delete(s.entries, fetchKey{topicRef{t.Topic, t.TopicID}, number})
		}
	}
	s.order = slices.DeleteFunc(s.order, func(e *fetchEntry) bool { return s.entries[e.fetchKey] == nil })
}

// rotate moves the partitions that were served to the back, so that under a byte limit each gets its turn.
func (s *session) rotate() {
	var served []*fetchEntry
	s.order = slices.DeleteFunc(s.order, func(e *fetchEntry) bool {
		if e.served {
			served = append(served, e)
		}
		return e.served
	})
	s.order = append(s.order, served...)
}
