package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/clock"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

// Fetch, versions 4 to 18. The response is encoded by hand, so that record bytes go from the log's memory to the socket.

// maxCopiedRecords is the size up to which copying records into the response costs less than a buffer of their own.
const maxCopiedRecords = 512

// fetching is one request. It makes passes over its partitions until one finds enough, or time is up.
type fetching struct {
	*call
	session       *session // nil if it has none
	delta         bool     // the response leaves out the partitions that have no news
	minBytes      int
	maxBytes      int
	committedOnly bool

	parts   []fetchPart
	legs    []*fetchLeg
	timer   clock.Timer
	reading int  // legs that have not reported
	changed bool // a partition has changed since this pass began
	expired bool
	over    bool
}

type fetchPart struct {
	shard.Read
	*fetchEntry
	known bool
	hint  hint
}

type fetchLeg struct {
	shard.Reads
	owner *shard.Shard
}

func fetch(c *call, req *kmsg.FetchRequest) {
	f := &fetching{call: c, maxBytes: min(int(req.MaxBytes), c.shard.Config.FetchMaxBytes), committedOnly: req.IsolationLevel == 1}
	f.minBytes = min(int(req.MinBytes), f.maxBytes)
	entries, code := f.resolveSession(req)
	if code != 0 {
		resp := kmsg.NewPtrFetchResponse()
		resp.ErrorCode = code
		c.reply(resp)
		return
	}
	f.plan(entries)
	if f.expired = req.MaxWaitMillis <= 0 || len(f.legs) == 0; !f.expired {
		f.timer.Fire, c.abandon = f.expire, f.expire
		c.shard.Timers.Set(&f.timer, c.shard.Now().Add(time.Duration(req.MaxWaitMillis)*time.Millisecond))
	}
	f.pass()
}

// plan finds the partitions, and groups them by shard.
func (f *fetching) plan(entries []*fetchEntry) {
	s, snapshot := f.shard, f.shard.Meta()
	legs := make([]*fetchLeg, len(s.Peers()))
	f.parts = make([]fetchPart, len(entries))
	var topic *meta.Topic
	for i, e := range entries {
		if i == 0 || e.topic != entries[i-1].topic {
			if topic = snapshot.Topic(e.topic.name); f.version >= 13 {
				topic = snapshot.TopicByID(e.topic.id)
			}
		}
		part := &f.parts[i]
		if part.fetchEntry = e; !has(topic, e.number) {
			part.Code = absent(snapshot, topic == nil && f.version >= 13)
			continue
		}
		part.known = true
		part.Read = shard.Read{Partition: id.Partition{Topic: topic.ID, Number: e.number}, Offset: e.offset, MaxBytes: int(e.maxBytes), Epoch: e.epoch, LastEpoch: e.lastEpoch}
		owner := s.Owner(part.Partition)
		if legs[owner.Number()] == nil {
			leg := &fetchLeg{owner: owner, Reads: shard.Reads{MaxBytes: f.maxBytes, MinBytes: f.minBytes}}
			legs[owner.Number()], f.legs = leg, append(f.legs, leg)
		}
		legs[owner.Number()].Items = append(legs[owner.Number()].Items, &part.Read)
	}
}

func (f *fetching) pass() {
	s, last := f.shard, f.expired
	f.changed, f.reading = false, len(f.legs)+1
	for _, leg := range f.legs {
		s.Ask(leg.owner, func(finish func()) {
			if leg.Changed = nil; !last {
				leg.Changed = func() { leg.owner.Send(s, f.change) }
			}
			leg.owner.Read(&leg.Reads, finish)
		}, f.reported)
	}
	f.reported()
}

func (f *fetching) reported() {
	if f.reading--; f.reading > 0 {
		return
	}
	bytes, urgent := f.fit()
	switch {
	case bytes >= f.minBytes || urgent || f.expired:
		f.respond()
	case f.changed:
		f.pass()
	case bytes > 0:
		// Memory is not held through a long poll, so the pass at its end must read again.
		f.changed = true
		f.eachLeg((*shard.Shard).Return)
	}
}

func (f *fetching) eachLeg(do func(*shard.Shard, *shard.Reads)) {
	for _, leg := range f.legs {
		f.shard.Send(leg.owner, func() { do(leg.owner, &leg.Reads) })
	}
}

func (f *fetching) change() {
	if f.changed = true; f.reading == 0 && !f.over {
		f.pass()
	}
}

func (f *fetching) expire() {
	switch f.expired = true; {
	case f.reading > 0 || f.over:
	case f.changed && !f.closed:
		f.pass()
	default:
		f.respond()
	}
}

// fit applies the request's limit, which each shard could apply only to its own partitions. urgent means that waiting
// would add nothing: there is an error to report, or more records than the limits allow.
func (f *fetching) fit() (bytes int, urgent bool) {
	more := false
	for i := range f.parts {
		p := &f.parts[i]
		if limit := max(min(p.MaxBytes, f.maxBytes-bytes), 0); bytes > 0 && p.Bytes > limit {
			p.Slices, p.Bytes = batch.Prefix(p.Slices, limit)
			p.More = true
		}
		bytes += p.Bytes
		more, urgent = more || p.More, urgent || p.known && (p.Code != 0 || p.Diverged)
	}
	return bytes, urgent || more && bytes > 0
}

func (f *fetching) respond() {
	f.over = true
	f.shard.Timers.Stop(&f.timer)
	if !f.closed {
		f.write(f.answered())
	}
	f.wire.Then(func() { f.eachLeg((*shard.Shard).Release) })
	f.finish()
}

// answered returns the partitions that the response names, and notes in the session what the client now knows.
func (f *fetching) answered() []*fetchPart {
	parts := make([]*fetchPart, 0, len(f.parts))
	for _, known := range []bool{true, false} {
		for i := range f.parts {
			p := &f.parts[i]
			if p.known != known {
				continue
			}
			if p.Code != 0 {
				p.High, p.Start = id.NoOffset, id.NoOffset
			}
			if !f.delta || p.Bytes > 0 || p.Code != 0 || p.Diverged || p.High != p.toldHigh || p.Start != p.toldStart {
				parts = append(parts, p)
			}
			p.toldHigh, p.toldStart, p.served = p.High, p.Start, f.delta && p.Bytes > 0
		}
	}
	if f.session != nil {
		f.session.rotate()
	}
	return parts
}

// splice is record bytes that belong at a position of the encoded response.
type splice struct {
	at     int
	slices [][]byte
}

// hints sends the client on from the partitions that are led elsewhere, or in a later epoch, and returns their leaders.
func (f *fetching) hints(parts []*fetchPart) (named []broker) {
	if f.version < firstFetchWithHints {
		return nil
	}
	for _, p := range parts {
		if p.Code == kerr.NotLeaderForPartition.Code || p.Code == kerr.FencedLeaderEpoch.Code {
			p.hint = f.hint(p.Partition, p.Code, &named)
		}
	}
	return named
}

func (f *fetching) write(parts []*fetchPart) {
	frame, splices, spliced := encodeFetch(f.scratch[:0], f.header, f.session.idOrNone(), f.committedOnly, parts, f.hints(parts))
	setSize(frame, len(frame)+spliced)
	from := 0
	for _, s := range splices {
		f.wire.Write(frame[from:s.at])
		for _, slice := range s.slices {
			f.wire.Lend(slice)
		}
		from = s.at
	}
	if from < len(frame) {
		f.wire.Write(frame[from:])
	}
	f.keepScratch(frame)
}

func encodeFetch(dst []byte, h header, sessionID int32, committedOnly bool, parts []*fetchPart, named []broker) (frame []byte, splices []splice, spliced int) {
	e := encoder{flexible: h.version >= 12}
	e.bytes = appendHeader(dst, h, e.flexible)
	e.int32(0) // throttle time
	if h.version >= 7 {
		e.int16(0)
		e.int32(sessionID)
	}
	var topics [][]*fetchPart
	for from, to := 0, 1; to <= len(parts); to++ {
		if to == len(parts) || parts[to].topic != parts[from].topic {
			topics, from = append(topics, parts[from:to]), to
		}
	}
	e.length(len(topics))
	for _, parts := range topics {
		if h.version >= 13 {
			e.bytes = append(e.bytes, parts[0].topic.id[:]...)
		} else {
			e.string(parts[0].topic.name)
		}
		e.length(len(parts))
		for _, p := range parts {
			p.encodeHead(&e, h.version, committedOnly)
			if p.Bytes > maxCopiedRecords {
				splices, spliced = append(splices, splice{len(e.bytes), p.Slices}), spliced+p.Bytes
			} else {
				for _, slice := range p.Slices {
					e.bytes = append(e.bytes, slice...)
				}
			}
			p.encodeTags(&e)
		}
		e.end()
	}
	e.endResponse(named)
	return e.bytes, splices, spliced
}

// fetchCode keeps to the error codes that consumers act on. Any other would end the application's poll, where this one
// makes the client refresh its metadata and try again.
func fetchCode(code, version int16) int16 {
	switch code {
	case 0, kerr.OffsetOutOfRange.Code, kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code,
		kerr.FencedLeaderEpoch.Code, kerr.UnknownLeaderEpoch.Code:
		return code
	case kerr.KafkaStorageError.Code:
		if version > 5 {
			return code
		}
	}
	return kerr.NotLeaderForPartition.Code
}

func (p *fetchPart) encodeHead(e *encoder, version int16, committedOnly bool) {
	e.int32(p.number)
	e.int16(fetchCode(p.Code, version))
	e.int64(int64(p.High))
	e.int64(int64(p.High)) // the last stable offset: there are no transactions
	if version >= 5 {
		e.int64(int64(p.Start))
	}
	if committedOnly && p.Code == 0 && !p.Diverged || !p.known {
		e.length(0) // aborted transactions
	} else {
		e.length(-1)
	}
	if version >= 11 {
		e.int32(int32(id.NoNode)) // the preferred read replica
	}
	e.length(p.Bytes)
}

func (p *fetchPart) encodeTags(e *encoder) {
	if !p.Diverged {
		e.endPartition(1, p.hint)
		return
	}
	// One field: tag 0, of 13 bytes, which is the diverging epoch.
	e.bytes = kbin.AppendInt64(kbin.AppendInt32(append(e.bytes, 1, 0, 13), int32(p.AgreedEpoch)), int64(p.AgreedEndsAt))
	e.end()
}
