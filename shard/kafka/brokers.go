package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/shard/meta"
)

// view is the cluster as a client of one listener sees it.
type view struct {
	*meta.Snapshot
	self meta.Node
	// listener names the endpoints that the client can reach.
	listener string
}

// view takes this node from its settings, since it may be unregistered yet, or registered with its last run's address.
func (c *conn) view() view {
	cfg, l := c.shard.Config, c.listener
	self := meta.Node{Member: id.Member{Node: cfg.NodeID}, Rack: cfg.Rack, Live: true,
		Endpoints: []meta.Endpoint{{Listener: l.Name, Host: l.AdvertisedHost, Port: l.AdvertisedPort}}}
	return view{c.shard.Meta(), self, l.Name}
}

// broker is a node at the endpoint that suits a client.
type broker struct {
	kmsg.MetadataResponseBroker
	live bool
}

func (v *view) broker(node id.Node) (b broker, ok bool) {
	n := &v.self
	if node != n.Node {
		if n = v.Node(node); n == nil {
			return b, false
		}
	}
	i := slices.IndexFunc(n.Endpoints, func(e meta.Endpoint) bool { return e.Listener == v.listener })
	if i < 0 {
		return b, false
	}
	b.NodeID, b.Host, b.Port, b.live = int32(node), n.Endpoints[i].Host, int32(n.Endpoints[i].Port), n.Live
	if n.Rack != "" {
		b.Rack = new(n.Rack)
	}
	return b, true
}

// brokers returns every node that has the client's listener, live or not, by id.
func (v *view) brokers() (all []broker) {
	nodes := []id.Node{v.self.Node}
	for i := range v.Nodes {
		nodes = append(nodes, v.Nodes[i].Node)
	}
	slices.Sort(nodes)
	for _, node := range slices.Compact(nodes) {
		if b, ok := v.broker(node); ok {
			all = append(all, b)
		}
	}
	return all
}

// reachable reports whether the client can be sent to a node.
func (v *view) reachable(node id.Node) bool {
	b, _ := v.broker(node)
	return b.live
}

// controller is where a client should send admin requests. Any broker serves them, and the controller saves a hop.
func (v *view) controller() int32 {
	if v.reachable(v.Controller) {
		return int32(v.Controller)
	}
	return int32(v.self.Node)
}

// The versions from which responses carry hints.
const (
	firstProduceWithHints = 10
	firstFetchWithHints   = 16
)

// hint tells a client that came to the wrong broker, or with an old epoch, where a partition is led. The zero value is none.
type hint struct {
	known  bool
	leader id.Node
	epoch  id.Term
}

// hint returns the one that goes with an error code, and adds its leader to the brokers that the response describes.
func (c *conn) hint(p id.Partition, code int16, named *[]broker) hint {
	v := c.view()
	t := v.TopicByID(p.Topic)
	if !has(t, p.Number) {
		return hint{}
	}
	state := &t.Partitions[p.Number]
	b, _ := v.broker(state.Leader)
	// A snapshot that still names this node would send the client straight back.
	if !b.live || state.Leader == v.self.Node && code == kerr.NotLeaderForPartition.Code {
		return hint{}
	}
	if !slices.ContainsFunc(*named, func(other broker) bool { return other.NodeID == b.NodeID }) {
		*named = append(*named, b)
	}
	return hint{true, state.Leader, state.Epoch}
}

func has(t *meta.Topic, partition int32) bool {
	return t != nil && partition >= 0 && int(partition) < len(t.Partitions)
}

// absent returns the code for a partition that a snapshot lacks. Clients give up on an unknown topic in the end, so a
// node that has yet to catch up with the controller says only that it does not lead.
func absent(snapshot *meta.Snapshot, unknownID bool) int16 {
	switch {
	case !snapshot.Current:
		return kerr.NotLeaderForPartition.Code
	case unknownID:
		return kerr.UnknownTopicID.Code
	}
	return kerr.UnknownTopicOrPartition.Code
}
