package main

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard"
	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

// placed is a group, and where the metadata says that it lives.
type placed struct {
	id        id.Partition
	name      string
	nodes     []id.Node
	voters    int
	minInSync int
	compacted bool
}

// settle ends the faults and the load, and requires that the cluster mends itself with no help and has kept its promises.
func (c *cluster) settle() {
	c.quiesce()
	c.heal()
	c.converge()
	c.checkPromises()
}

func (c *cluster) quiesce() {
	c.setLoad(false)
	for _, k := range slices.Clone(c.callers) {
		k.hangUp()
	}
}

func (c *cluster) converge() {
	c.await("the healing", func() string {
		if why := c.unsettled(); why != "" {
			return why
		}
		if why := c.compareReplicas(); why != "" {
			return why
		}
		return c.unsettled()
	})
	c.counts[settlings]++
	c.note("the cluster has settled")
}

func (c *cluster) checkPromises() {
	c.checkMetadata()
	c.audit()
	c.checkBucket()
	if c.hasOffsets {
		check := c.commitsCheck()
		c.await("the coordinator's loading", func() string {
			resp := demand[*kmsg.OffsetFetchResponse](c, c.coordinator(), offsetFetch())
			if tolerate("OffsetFetch", resp.ErrorCode); resp.ErrorCode != 0 {
				return fmt.Sprint("OffsetFetch gives code ", resp.ErrorCode)
			}
			check(resp)
			return ""
		})
	}
}

func (c *cluster) unready() string {
	for _, h := range c.hosts {
		if p := h.process; p == nil || !p.ready || p.leaving || p.failed {
			return h.name + " does not serve"
		}
	}
	return ""
}

func (h *host) snapshot() *meta.Snapshot { return h.process.node.Shards[0].Meta() }

func (h *host) owner(p id.Partition) *shard.Shard { return h.process.node.Shards[0].Owner(p) }

// placements lists the groups that a node knows, the controller's first.
func (c *cluster) placements(from *host) []placed {
	control := placed{id: meta.ControlPartition, name: meta.ControlTopic, voters: c.voters, compacted: true}
	for _, h := range c.hosts {
		control.nodes = append(control.nodes, h.id)
	}
	all := []placed{control}
	for t := range from.snapshot().Topics() {
		for number, p := range t.Partitions {
			all = append(all, placed{id.Partition{Topic: t.ID, Number: int32(number)}, fmt.Sprint(t.Name, "-", number), p.Replicas, len(p.Replicas),
				t.Config.MinInSyncReplicas, t.Config.Compact})
		}
	}
	return all
}

type groupTerm struct {
	group *group
	term  id.Term
}

func (c *cluster) terms() (all []groupTerm) {
	for _, p := range c.placements(c.hosts[0]) {
		all = append(all, groupTerm{c.groups[p.id], c.groups[p.id].term})
	}
	return all
}

// unsettled names something that a cluster in peace would have finished, if there is anything.
func (c *cluster) unsettled() string {
	if why := c.unready(); why != "" {
		return why
	}
	all := c.placements(c.hosts[0])
	for _, p := range all {
		if why := c.restless(p); why != "" {
			return p.name + " " + why
		} else if why := c.unuploaded(p); why != "" {
			return p.name + " " + why
		}
	}
	for _, h := range c.hosts {
		for _, s := range h.process.node.Shards {
			if why := c.outdated(s, all); why != "" {
				return fmt.Sprintf("shard %d of %s %s", s.Number(), h.name, why)
			}
		}
	}
	return ""
}

func (c *cluster) restless(p placed) string {
	g := c.groups[p.id]
	if g == nil || g.leader == id.NoNode {
		return "has never had a leader"
	}
	lead, _ := c.host(g.leader).owner(p.id).Status(p.id)
	switch {
	case !lead.Leading:
		return "has no leader"
	case p.id != meta.ControlPartition && g.leader != p.nodes[0]:
		return fmt.Sprintf("is led by node %d, not by its preferred replica %d", g.leader, p.nodes[0])
	case len(lead.Members) != len(p.nodes):
		return fmt.Sprintf("has the members %+v", lead.Members)
	}
	for _, m := range lead.Members {
		h := c.host(m.Node)
		s, ok := h.owner(p.id).Status(p.id)
		switch {
		case !ok || m.Disk != h.disk || m.Voter != slices.Contains(p.nodes[:p.voters], m.Node) || m.Voter && !m.InSync:
			return fmt.Sprintf("has the member %+v", m)
		case s.Awake || s.Damaged || s.Refilling || s.Leader != g.leader || s.Term != lead.Term || s.Last != lead.Last || s.Commit != s.Last || s.Durable != s.Last:
			return fmt.Sprintf("is not at rest on %s: %+v", h.name, s)
		}
	}
	return ""
}

// outdated compares a shard's replicas and its snapshot with the truth.
func (c *cluster) outdated(s *shard.Shard, all []placed) string {
	snapshot, partitions := s.Meta(), 1
	for _, p := range s.Partitions() {
		if !slices.ContainsFunc(all, func(known placed) bool { return known.id == p }) {
			return "keeps a replica of the deleted " + c.group(p, snapshot).name
		}
	}
	if !snapshot.Current || snapshot.Controller != c.groups[meta.ControlPartition].leader {
		return fmt.Sprintf("has node %d for the controller, and is current: %t", snapshot.Controller, snapshot.Current)
	}
	for _, h := range c.hosts {
		if n := snapshot.Node(h.id); n == nil || !n.Live || n.Disk != h.disk {
			return fmt.Sprintf("knows %s as %+v", h.name, n)
		}
	}
	for t := range snapshot.Topics() {
		for number, p := range t.Partitions {
			g := c.groups[id.Partition{Topic: t.ID, Number: int32(number)}]
			if partitions++; g == nil || p.Leader != g.leader || p.Epoch != g.term || len(p.ISR) != len(p.Replicas) {
				return fmt.Sprintf("has %s-%d led by %d in epoch %d, with the ISR %v", t.Name, number, p.Leader, p.Epoch, p.ISR)
			}
		}
	}
	if partitions != len(all) {
		return fmt.Sprintf("knows %d partitions, not %d", partitions, len(all))
	}
	return ""
}

var errMoved = errors.New("it took a write while it was read")

type value struct {
	offset id.Offset
	sum    uint32
}

// contents is what one replica has committed, and serves from disk.
type contents struct {
	start, high id.Offset
	sums        map[id.Offset]uint32 // of each batch, by its last offset
	keys        map[string]value     // the last of each key that has one
	err         error
	done        bool
}

func (c *cluster) readReplica(h *host, p placed) *contents {
	got, s := &contents{sums: map[id.Offset]uint32{}, keys: map[string]value{}}, h.owner(p.id)
	visit := func(b batch.Batch) {
		if !p.compacted {
			got.sums[b.LastOffset()] = crc32.ChecksumIEEE(b)
			return
		}
		err := b.Records(func(r batch.Record) bool {
			if got.keys[string(r.Key)] = (value{r.Offset, crc32.ChecksumIEEE(r.Value)}); r.Value == nil {
				delete(got.keys, string(r.Key))
			}
			return true
		})
		require(err == nil, errWrong, "%s on %s: the batch at offset %d does not decode: %w", p.name, h.name, b.BaseOffset(), err)
	}
	s.Post(func() {
		before, _ := s.Status(p.id)
		s.Batches(p.id, visit, func(err error) {
			after, _ := s.Status(p.id)
			if got.start, got.high, got.err, got.done = after.Local, after.High, err, true; before.High != after.High {
				got.err = errMoved
			}
		})
	})
	return got
}

// compareReplicas requires that replicas which end alike are alike. It names one that cannot be compared yet.
func (c *cluster) compareReplicas() string {
	all := c.placements(c.hosts[0])
	copies := make([][]*contents, len(all))
	for i, p := range all {
		for _, node := range p.nodes {
			copies[i] = append(copies[i], c.readReplica(c.host(node), p))
		}
	}
	for i, p := range all {
		start := id.Offset(0)
		for n, got := range copies[i] {
			require(c.runUntil(time.Minute, func() bool { return got.done }), errStalled, "%s cannot be read on node %d", p.name, p.nodes[n])
			if start = max(start, got.start); got.err != nil || got.high != copies[i][0].high {
				return fmt.Sprintf("%s on node %d ends at %d: %v", p.name, p.nodes[n], got.high, got.err)
			}
		}
		for n, got := range copies[i] {
			maps.DeleteFunc(got.sums, func(last id.Offset, _ uint32) bool { return last < start })
			maps.DeleteFunc(got.keys, func(_ string, v value) bool { return v.offset < start })
			first := copies[i][0]
			require(maps.Equal(got.sums, first.sums) && maps.Equal(got.keys, first.keys), errLost,
				"%s differs between nodes %d and %d:\n%v %v\n%v %v", p.name, p.nodes[0], p.nodes[n], first.sums, first.keys, got.sums, got.keys)
			c.counts[replicasCompared]++
		}
	}
	return ""
}

// checkMetadata requires that all nodes give one answer, which has every topic that was created and none that was deleted.
func (c *cluster) checkMetadata() {
	var agreed *kmsg.MetadataResponse
	c.await("the agreement on Metadata", func() string {
		for i, h := range c.hosts {
			resp := demand[*kmsg.MetadataResponse](c, h, &kmsg.MetadataRequest{Version: 12})
			if c.checkCluster(resp); i == 0 {
				agreed = resp
			}
			if len(resp.Brokers) != len(c.hosts) || !reflect.DeepEqual(resp.Brokers, agreed.Brokers) || !reflect.DeepEqual(resp.Topics, agreed.Topics) {
				return fmt.Sprintf("%s answers %+v, and %s %+v", h.name, resp, c.hosts[0].name, agreed)
			}
		}
		return ""
	})
	clear(c.hosts[0].process.epochs)
	c.learn(c.hosts[0].process, agreed)
	listed := func(topic id.UUID) bool {
		return slices.ContainsFunc(agreed.Topics, func(t kmsg.MetadataResponseTopic) bool { return t.TopicID == topic })
	}
	require(!slices.ContainsFunc(c.deleted, listed), errLost, "a deleted topic is back")
	for _, t := range c.topics {
		require(t.state != present || listed(t.id), errLost, "%s is gone", t)
	}
}

// checkWrites requires that every producer can finish its retries, and then write to every partition.
func (c *cluster) checkWrites() {
	c.batchBytes = 200
	var marks []*sent
	c.await("the last writes", func() string {
		p := c.producers[0]
		if p.id == id.NoProducer {
			c.enrol(p)
			return "a producer gets no id"
		}
		why := ""
		for i, to := range c.live() {
			s := p.stream(to)
			if i == len(marks) && s.hasRoom() {
				marks = append(marks, c.makeBatch(p.id, s, c.batchBytes, 1000))
			}
			if i < len(marks) && marks[i].base != id.NoOffset {
				continue
			}
			why = to.String() + " takes no write"
			if s.inFlight == 0 {
				s.node = c.groups[to.id()].leader
			}
			for k := c.reuse(p.callers, c.host(s.node)); k != nil && !s.failed && s.offered < len(s.unacked); {
				c.submit(p, k, []*stream{s})
			}
		}
		return why
	})
}
