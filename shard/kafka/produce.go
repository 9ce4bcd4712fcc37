package kafka

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard"
	"millrace/shard/controller"
	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

// Produce, versions 3 to 13. It is decoded and answered by hand, so that record bytes are not copied and a request
// allocates nothing.

const (
	// inlineDecodeBytes is how much one request may decompress on the shard before a worker takes over.
	inlineDecodeBytes = 256 << 10
	maxProduceParts   = controller.MaxPartitions
	// These keep one huge request, or one burst of requests, from pinning its tables for good.
	maxSpareParts    = 1024
	maxSpareProduces = 4096
)

// produce is one request, from its frame to its response.
type produce struct {
	*conn
	header
	acks          int16
	deadline      time.Time
	inTransaction bool // it has a transactional id
	topics        []produceTopic
	parts         []producePart
	frame         mem.Loan
	legs          []*produceLeg // by shard
	used          []*produceLeg
	open          int // legs that have not reported, and one until all are sent
	lent          int // legs that need the frame
}

type produceTopic struct {
	known *meta.Topic
	name  string
	id    id.UUID
	parts int
}

type producePart struct {
	shard.Append
	topic   *meta.Topic // nil if it is refused before it reaches its partition
	checked bool
	refusal *batch.Error
	hint    hint
}

// produceLeg is the part of a request that one shard owns.
type produceLeg struct {
	shard.Appends
	owner *shard.Shard
	lent  bool
	start func() // on the owner
}

func (c *conn) produce(h header, body []byte, block *mem.Block) {
	p := c.newProduce(h)
	if err := p.decode(body); err != nil {
		c.wire.Close(err)
		return
	}
	c.owed = append(c.owed, p)
	p.frame.Add(block)
	now := c.shard.Now().UnixMilli()
	if p.check(now, inlineDecodeBytes) {
		p.route()
		return
	}
	c.checking = true
	c.shard.Compute(func() { p.check(now, 0) }, func() {
		c.checking = false
		p.route()
		c.advance()
	})
}

func (c *conn) newProduce(h header) *produce {
	var p *produce
	if last := len(c.spareProduces) - 1; last >= 0 {
		p, c.spareProduces = c.spareProduces[last], c.spareProduces[:last]
	} else {
		p = &produce{frame: mem.Loan{Budget: &c.shard.Hub.Held}, legs: make([]*produceLeg, len(c.shard.Peers()))}
	}
	p.conn, p.header, p.open = c, h, 1
	p.topics, p.parts, p.used = p.topics[:0], p.parts[:0], p.used[:0]
	return p
}

func (p *produce) decode(body []byte) error {
	if p.version < 3 {
		return fmt.Errorf("version %d of Produce is not served", p.version)
	}
	d := decoder{flexible: p.version >= 9}
	d.Src = body
	d.end()
	p.inTransaction = d.string() != nil
	p.acks = d.Int16()
	p.deadline = p.shard.Now().Add(timeout(d.Int32()))
	for n := d.length(); n > 0 && d.Ok(); n-- {
		t := p.decodeTopic(&d)
		for n := d.length(); n > 0 && d.Ok() && len(p.parts) <= maxProduceParts; n-- {
			p.decodePart(&d, &t)
		}
		d.end()
		if p.topics = append(p.topics, t); max(len(p.parts), len(p.topics)) > maxProduceParts {
			return fmt.Errorf("a Produce request names more than %d partitions", maxProduceParts)
		}
	}
	if d.end(); !d.Ok() {
		return fmt.Errorf("%w: Produce version %d", errMalformed, p.version)
	}
	return nil
}

func (p *produce) decodeTopic(d *decoder) (t produceTopic) {
	if p.version >= 13 {
		t.id = d.Uuid()
		t.known = p.shard.Meta().TopicByID(t.id)
		return t
	}
	name := d.string()
	if t.known = p.shard.Meta().TopicBytes(name); t.known != nil {
		t.name = t.known.Name
	} else {
		t.name = string(name)
	}
	return t
}

func (p *produce) decodePart(d *decoder, t *produceTopic) {
	p.parts = append(p.parts, producePart{})
	part := &p.parts[len(p.parts)-1]
	part.Partition.Number, part.Start = d.Int32(), id.NoOffset
	part.Batch = d.Span(max(d.length(), 0))
	d.end()
	t.parts++
	switch {
	case !has(t.known, part.Partition.Number):
		part.Code = absent(p.shard.Meta(), t.known == nil && p.version >= 13)
	case p.acks < -1 || p.acks > 1:
		part.Code = kerr.InvalidRequiredAcks.Code
	case t.known.Internal:
		part.Code = kerr.InvalidTopicException.Code
	default:
		part.topic, part.Partition.Topic = t.known, t.known.ID
	}
}

// check judges the batches, and reports whether it could do so within a budget of decompression. Zero is no budget.
func (p *produce) check(now int64, budget int) bool {
	if budget > 0 {
		budget = max(budget/max(len(p.parts), 1), 1)
	}
	for i := range p.parts {
		part := &p.parts[i]
		if part.topic == nil || part.checked {
			continue
		}
		rules := part.topic.Config.Rules
		rules.Now, rules.AllowZstd, rules.Budget = now, p.version >= 7, budget
		accepted, err := batch.Accept(part.Batch, &rules)
		if err == nil && accepted.IsTransactional() {
			if err = noTransactionalID; p.inTransaction {
				err = noTransactions
			}
		}
		if err != nil {
			var refused bool
			if part.refusal, refused = errors.AsType[*batch.Error](err); !refused {
				return false
			}
			if part.Code = part.refusal.Code; part.refusal.Early {
				part.topic = nil
			}
		}
		part.Batch, part.checked = accepted, true
	}
	return true
}

// route hands the batches to their shards.
func (p *produce) route() {
	s := p.shard
	for i := range p.parts {
		if part := &p.parts[i]; part.topic != nil {
			leg := p.leg(s.Owner(part.Partition))
			if len(leg.Items) == 0 {
				p.used = append(p.used, leg)
			}
			leg.Items = append(leg.Items, &part.Append)
		}
	}
	p.open += len(p.used)
	for _, leg := range p.used {
		if leg.Acks, leg.Deadline = p.acks, p.deadline; leg.owner != s {
			s.Send(leg.owner, leg.start)
		}
		if leg.lent = leg.owner != s || !s.Append(&leg.Appends); leg.lent {
			p.lent++
		}
	}
	if p.open--; p.lent == 0 {
		p.frame.Return()
	}
}

func (p *produce) leg(owner *shard.Shard) *produceLeg {
	if leg := p.legs[owner.Number()]; leg != nil {
		return leg
	}
	leg, home := &produceLeg{owner: owner}, p.shard
	finished := func() {
		if leg.lent {
			if p.lent--; p.lent == 0 {
				p.frame.Return()
			}
		}
		if p.open--; p.open == 0 {
			p.advance()
		}
	}
	leg.start = func() { owner.Append(&leg.Appends) }
	leg.Done = func() { owner.Send(home, finished) }
	p.legs[owner.Number()] = leg
	return leg
}

func (p *produce) ready() bool { return p.open == 0 }

func (p *produce) send() {
	c := p.conn
	if p.acks != 0 {
		frame := p.encode(c.scratch[:0], p.hints())
		c.wire.Write(frame)
		c.keepScratch(frame)
	}
	for i := range p.parts {
		// With no response to carry an error, closing is how the client learns to refresh its metadata.
		if code := p.parts[i].Code; code != 0 && p.acks == 0 {
			c.wire.Close(fmt.Errorf("a Produce with acks=0 failed: %w", kerr.ErrorForCode(code)))
		}
	}
	for _, leg := range p.used {
		leg.Items = leg.Items[:0]
	}
	if p.conn = nil; max(cap(p.parts), cap(p.topics)) <= maxSpareParts && len(c.spareProduces) < maxSpareProduces {
		c.spareProduces = append(c.spareProduces, p)
	}
}

// hints sends the client on from the partitions that are led elsewhere, and returns their leaders.
func (p *produce) hints() (named []broker) {
	for i := range p.parts {
		if part := &p.parts[i]; part.Code == kerr.NotLeaderForPartition.Code && p.version >= firstProduceWithHints {
			part.hint = p.hint(part.Partition, part.Code, &named)
		}
	}
	return named
}

func (p *produce) encode(dst []byte, named []broker) []byte {
	e := encoder{flexible: p.version >= 9}
	e.bytes = appendHeader(dst, p.header, e.flexible)
	e.length(len(p.topics))
	parts := p.parts
	for i := range p.topics {
		t := &p.topics[i]
		if p.version >= 13 {
			e.bytes = append(e.bytes, t.id[:]...)
		} else {
			e.string(t.name)
		}
		e.length(t.parts)
		for i := range t.parts {
			parts[i].encode(&e, p.version)
		}
		parts = parts[t.parts:]
		e.end()
	}
	e.int32(0) // throttle time
	e.endResponse(named)
	setSize(e.bytes, len(e.bytes))
	return e.bytes
}

func (part *producePart) encode(e *encoder, version int16) {
	base, appendTime, start := part.Base, int64(-1), part.Start
	switch part.Code {
	case 0:
		if part.Duplicate || part.topic.Config.Rules.LogAppendTime {
			appendTime = part.Timestamp
		}
	case kerr.MessageTooLarge.Code, kerr.RecordListTooLarge.Code, kerr.CorruptMessage.Code, kerr.KafkaStorageError.Code,
		kerr.NotLeaderForPartition.Code, kerr.UnsupportedCompressionType.Code:
		base, start = id.NoOffset, id.NoOffset
	default:
		base = id.NoOffset
	}
	e.int32(part.Partition.Number)
	if part.Code == kerr.KafkaStorageError.Code && version < 4 {
		e.int16(kerr.NotLeaderForPartition.Code) // these clients do not know the code, and would not retry
	} else {
		e.int16(part.Code)
	}
	e.int64(int64(base))
	e.int64(appendTime)
	if version >= 5 {
		e.int64(int64(start))
	}
	if version >= 8 {
		refusal := part.refusal
		if refusal == nil {
			refusal = &noRefusal
		}
		e.length(len(refusal.Records))
		for _, r := range refusal.Records {
			e.int32(r.Index)
			e.message(r.Message)
			e.end()
		}
		e.message(refusal.Message)
	}
	e.endPartition(0, part.hint)
}

var (
	noRefusal         batch.Error
	noTransactionalID = &batch.Error{Code: kerr.TransactionalIDAuthorizationFailed.Code, Early: true}
	noTransactions    = &batch.Error{Code: kerr.InvalidTxnState.Code, Message: "This broker does not support transactions."}
)
