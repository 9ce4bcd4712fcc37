package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/clock"
	"millrace/shard/id"
)

// traffic is a cluster's clients.
type traffic struct {
	loading    bool
	steady     bool // no topic comes or goes
	pace       time.Duration
	batchBytes int
	tick       clock.Timer
	callers    []*caller
	readers    map[id.Node]*caller
	pollers    map[id.Node]*caller
	route      route // of all of them, which no partition cuts
	topicsMade int
	deleted    []id.UUID
}

// caller is a client's connection to one process.
type caller struct {
	session
	process *process
	socket  *socket
	unsent  []byte
	timeout clock.Timer
}

func (c *cluster) startTraffic() {
	c.readers, c.pollers = map[id.Node]*caller{}, map[id.Node]*caller{}
	for range 2 + c.rand.IntN(3) {
		c.topics = append(c.topics, c.newTopic())
	}
	for range 1 + c.rand.IntN(2) {
		c.producers = append(c.producers, c.newProducer())
	}
	c.tick.Fire = func() {
		if c.loading {
			c.timers.Set(&c.tick, c.clock.Now().Add(c.upTo(pick(c.rand, 2*c.pace, 3*c.pace, time.Millisecond))))
			c.act()
		}
	}
}

func (c *cluster) newProducer() *producer {
	p := newProducer()
	p.hasty = len(c.producers) > 0 && c.chance(3)
	return p
}

func (c *cluster) setLoad(on bool) {
	if on && !c.loading {
		c.pace, c.batchBytes = pick(c.rand, 15*time.Millisecond, 40*time.Millisecond, 40*time.Millisecond), pick(c.rand, 200, 3000, 3000)
		c.timers.Set(&c.tick, c.clock.Now())
	}
	c.loading = on
}

// act is one request of one client.
func (c *cluster) act() {
	live := c.live()
	switch n := c.rand.IntN(16); {
	case n < 2 || len(live) == 0:
		c.operate()
	case c.tier && c.chance(6):
		c.actOnTier(pick(c.rand, live...))
	case n < 4:
		c.poll(c.anyHost())
	case n < 7:
		c.consume(pick(c.rand, live...))
	default:
		c.produce(pick(c.rand, c.producers...), pick(c.rand, live...))
	}
}

// call connects to a host, or returns nil if that does not serve. A request that takes too long ends the connection.
func (c *cluster) call(h *host) *caller {
	p := h.process
	if p == nil || !p.ready {
		return nil
	}
	near, far := c.newStream(&c.route, &c.route)
	k, shard := &caller{process: p, socket: near}, c.rand.IntN(len(p.threads))
	k.session = session{world: c.world, transmit: func(frame []byte) {
		if len(k.pending) == 1 {
			c.timers.Set(&k.timeout, c.clock.Now().Add(c.patience()))
		}
		k.unsent = append(k.unsent, frame...)
		k.flush()
	}}
	k.timeout.Fire = func() {
		if len(k.pending) > 0 {
			k.hangUp()
		}
	}
	near.notify = k.stir
	p.own(far, shard)
	p.node.Shards[shard].Post(func() { p.node.Servers[shard].Accept(far, &p.config.Listeners[0], "sim") })
	c.callers = append(slices.DeleteFunc(c.callers, func(k *caller) bool { return k.closed }), k)
	return k
}

// patience is how long a client waits on a busy connection.
func (c *cluster) patience() time.Duration {
	if c.loading {
		return c.between(500*time.Millisecond, 6*time.Second)
	}
	return 20 * time.Second
}

// reuse returns a client's connection to a host, which it makes if need be.
func (c *cluster) reuse(callers map[id.Node]*caller, h *host) *caller {
	if k := callers[h.id]; k == nil || k.closed {
		callers[h.id] = c.call(h)
	}
	return callers[h.id]
}

func (k *caller) flush() {
	if len(k.unsent) > 0 {
		n, _ := k.socket.Write([][]byte{k.unsent}) // stir hears of the end of the connection
		k.unsent = k.unsent[n:]
	}
}

func (k *caller) stir() {
	k.flush()
	k.inbound.Grow(k.socket.arrived)
	room := k.inbound.AvailableBuffer()[:k.socket.arrived]
	n, _ := k.socket.Read(room)
	k.inbound.Write(room[:n])
	if k.receive(); k.socket.hungUp {
		k.hangUp()
	}
}

// hangUp leaves the broker the bytes that are on their way.
func (k *caller) hangUp() {
	k.socket.Close()
	k.end()
}

// request makes one request on a connection of its own. done gets nil if there is no answer.
func request[R kmsg.Response](c *cluster, h *host, req kmsg.Request, done func(R)) {
	k := c.call(h)
	if k == nil {
		var none R
		done(none)
		return
	}
	c.note("%s is asked for %s", h.name, kmsg.NameForKey(req.Key()))
	send(&k.session, req, func(resp R) {
		k.socket.Close()
		k.closed = true
		done(resp)
	})
}

// demand waits for the answer of a healthy cluster.
func demand[R kmsg.Response](c *cluster, h *host, req kmsg.Request) R {
	var answer kmsg.Response
	over := false
	request(c, h, req, func(resp kmsg.Response) { answer, over = resp, true })
	c.runUntil(time.Minute, func() bool { return over })
	typed, ok := answer.(R)
	require(ok, errStalled, "%s does not answer %s", h.name, kmsg.NameForKey(req.Key()))
	return typed
}

func (c *cluster) query(p *partition, req kmsg.Request) kmsg.Response {
	c.awaitCold(p, req)
	return demand[kmsg.Response](c, c.host(c.groups[p.id()].leader), req)
}

func (c *cluster) excuse(p *partition, api string, code int16) {
	if code == kerr.KafkaStorageError.Code && !c.excusedByStore(api) {
		require(c.flipped || c.broken, errWrong, "%s of %s: no disk has failed", api, p)
	}
	tolerate(fmt.Sprint(api, " of ", p), code)
}

// tolerate requires that an error is one that clients retry.
func tolerate(what string, code int16) {
	err := kerr.ErrorForCode(code)
	require(code == 0 || kerr.IsRetriable(err), errWrong, "%s: %w", what, err)
}

// guess returns the leader of a partition as a client knows it, which is often out of date.
func (c *cluster) guess(p *partition) *host {
	if g := c.groups[p.id()]; g != nil && g.leader != id.NoNode && c.chance(4) {
		p.leader = g.leader
	}
	if p.leader <= 0 || c.chance(30) {
		return c.anyHost()
	}
	return c.host(p.leader)
}

// latest reports whether a host is the last to have been elected, so that its answers must not be stale.
func (c *cluster) latest(h *host, p id.Partition) bool {
	g := c.groups[p]
	return g != nil && g.leader == h.id
}

// poll checks a node's Metadata, and learns from it.
func (c *cluster) poll(h *host) {
	k := c.reuse(c.pollers, h)
	if k == nil || len(k.pending) > 0 {
		return
	}
	// Each shard has a snapshot of its own, so only one connection's answers are in order.
	if k.correlation == 0 {
		clear(k.process.epochs)
	}
	send(&k.session, &kmsg.MetadataRequest{Version: 12}, func(resp *kmsg.MetadataResponse) {
		if resp != nil {
			c.learn(k.process, resp)
		}
	})
}

func (c *cluster) learn(from *process, resp *kmsg.MetadataResponse) {
	for _, listed := range resp.Topics {
		i := slices.IndexFunc(c.topics, func(t *topic) bool { return t.name == *listed.Topic })
		if i >= 0 && c.topics[i].state == creating {
			c.adopt(c.topics[i], listed.TopicID)
		}
		for _, l := range listed.Partitions {
			key, epoch := id.Partition{Topic: listed.TopicID, Number: l.Partition}, id.Term(l.LeaderEpoch)
			before, known := from.epochs[key]
			require(!known || epoch >= before, errWrong, "%s gave %s-%d epoch %d, and now %d", from.name, *listed.Topic, l.Partition, before, epoch)
			if from.epochs[key] = epoch; l.Leader < 0 {
				continue
			}
			g := c.groups[key]
			require(g != nil && (g.deleted || g.leaders[epoch].Node == id.Node(l.Leader)), errWrong,
				"%s says that node %d leads %s-%d in epoch %d, which it never did", from.name, l.Leader, *listed.Topic, l.Partition, epoch)
			if i >= 0 && c.topics[i].state == present {
				c.topics[i].partitions[l.Partition].leader = id.Node(l.Leader)
			}
		}
	}
}

func (c *cluster) consume(p *partition) {
	h := c.guess(p)
	if k := c.reuse(c.readers, h); k != nil && len(k.pending) == 0 {
		c.follow(&k.session, []*partition{p}, !c.latest(h, p.id()))
	}
}

// produce sends a request for a partition, and for some others that go to the same node.
func (c *cluster) produce(p *producer, to *partition) {
	if p.id == id.NoProducer {
		c.enrol(p)
		return
	}
	var streams []*stream
	c.steer(p.stream(to))
	node := p.stream(to).node
	k := c.reuse(p.callers, c.host(node))
	if k == nil {
		return
	}
	for _, part := range c.live() {
		if part != to && !c.chance(3) {
			continue
		}
		s := p.stream(part)
		if part != to {
			c.steer(s)
		}
		if s.node != node {
			continue
		}
		if streams = append(streams, s); s.hasRoom() {
			c.makeBatch(p.id, s, c.batchBytes/2+c.rand.IntN(c.batchBytes/2), 20)
		}
	}
	c.submit(p, k, streams)
}

func (c *cluster) submit(p *producer, k *caller, streams []*stream) {
	req := &kmsg.ProduceRequest{Version: 13, Acks: -1, TimeoutMillis: pick[int32](c.rand, 300, 30_000)}
	if p.hasty {
		req.Acks = 1
	}
	c.offer(&k.session, req, streams, func(o offer, answer *kmsg.ProduceResponseTopicPartition) bool { return c.acknowledged(p, o, answer) })
}

// steer keeps the batches that are in flight together on one connection, as clients do.
func (c *cluster) steer(s *stream) {
	if s.inFlight == 0 {
		s.node = c.guess(s.partition).id
	}
}

func (c *cluster) enrol(p *producer) {
	request(c, c.anyHost(), initProducerID(), func(resp *kmsg.InitProducerIDResponse) {
		if resp == nil {
			return
		}
		if tolerate("InitProducerId", resp.ErrorCode); resp.ErrorCode == 0 {
			named := p
			if p.id != id.NoProducer {
				named = newProducer()
			}
			c.name(named, resp.ProducerID)
		}
	})
}

func (c *cluster) acknowledged(by *producer, o offer, answer *kmsg.ProduceResponseTopicPartition) bool {
	p := o.partition
	binding := !by.hasty || p.topic.replicas == 1
	switch code := answer.ErrorCode; {
	case code == kerr.OutOfOrderSequenceNumber.Code && !o.failed:
		require(!binding, errLost, "%s does not know the batches before %v", p, o.batch.batchID)
		c.replace(by)
	case code == kerr.OutOfOrderSequenceNumber.Code:
	case code != 0:
		c.excuse(p, "Produce", code)
	case binding:
		if o.batch.base != id.NoOffset {
			c.counts[retriesRecognised]++
		}
		p.place(o.batch, id.Offset(answer.BaseOffset))
	}
	return answer.ErrorCode == 0
}

// replace gives up a producer's id, as a client does whose acknowledged batch was lost.
func (c *cluster) replace(p *producer) {
	if i := slices.Index(c.producers, p); i >= 0 {
		c.producers[i] = newProducer()
		c.producers[i].hasty = p.hasty
	}
}
