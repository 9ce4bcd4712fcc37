package meta

import (
	"cmp"
	"slices"

	"millrace/shard/id"
)

// Endpoint is where the clients of one listener find a broker.
type Endpoint struct {
	Listener string `json:"listener"`
	Host     string `json:"host"`
	Port     int    `json:"port"`
}

// Node is a node as it last registered.
type Node struct {
	id.Member
	Rack      string     `json:"rack,omitempty"`
	Peer      string     `json:"peer,omitempty"` // host:port
	Endpoints []Endpoint `json:"endpoints,omitempty"`
	Shards    int        `json:"shards"`
	// Live is whether the node that made the snapshot hears from it. It is not stored.
	Live bool `json:"-"`
}

// IsBroker reports whether the node serves clients and holds partitions, and is not only a controller.
func (n *Node) IsBroker() bool { return len(n.Endpoints) > 0 }

// Node returns the registered node with that id, or nil.
func (s *Snapshot) Node(node id.Node) *Node {
	i, found := slices.BinarySearchFunc(s.Nodes, node, func(n Node, node id.Node) int { return cmp.Compare(n.Node, node) })
	if !found {
		return nil
	}
	return &s.Nodes[i]
}
