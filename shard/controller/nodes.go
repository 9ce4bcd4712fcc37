package controller

import (
	"maps"
	"reflect"
	"slices"
	"strconv"

	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

// SetLive says whether this node hears from another, which need not have registered.
func (c *Controller) SetLive(node id.Node, live bool) {
	if node != c.cfg.NodeID && c.live[node] != live {
		c.live[node], c.stale.nodes = live, true
	}
}

func (c *Controller) sortedNodes() []meta.Node {
	var nodes []meta.Node
	for _, node := range slices.Sorted(maps.Keys(c.nodes)) {
		n := c.nodes[node]
		n.Live = c.live[node]
		nodes = append(nodes, n)
	}
	return nodes
}

func (c *Controller) brokerCount() (count int) {
	for _, n := range c.nodes {
		if n.IsBroker() {
			count++
		}
	}
	return count
}

// register decides to store a node. With it goes the number of voters, which a joiner's own settings may not tell.
func (c *Controller) register(n meta.Node) (records []batch.Record) {
	if len(c.cfg.Voters) > c.voters {
		records = append(records, record(clusterKey, stored{Voters: len(c.cfg.Voters)}))
	}
	if old, known := c.nodes[n.Node]; !known || !reflect.DeepEqual(old, n) {
		records = append(records, record(nodePrefix+nodeName(n.Node), stored{Node: &n}))
	}
	return records
}

// forget decides that a node has dropped these deleted topics. A topic's record goes once every registered node has.
func (c *Controller) forget(node id.Node, topics []id.UUID) (records []batch.Record) {
	for _, topicID := range sortedIDs(tally(topics, func(topicID id.UUID) id.UUID { return topicID })) {
		dropped, pending := c.deleted[topicID]
		if !pending || slices.Contains(dropped, node) {
			continue
		}
		dropped = append(slices.Clip(dropped), node)
		change := batch.Record{Key: []byte(topicKey(topicID))}
		for other := range c.nodes {
			if !slices.Contains(dropped, other) {
				change = record(topicKey(topicID), stored{Deleted: true, Dropped: dropped})
				break
			}
		}
		records = append(records, change)
	}
	return records
}

// nodeName is a node's id in keys, and the name of its config resource.
func nodeName(node id.Node) string { return strconv.Itoa(int(node)) }

func parseNode(name string) (node id.Node, ok bool) {
	number, err := strconv.ParseUint(name, 10, 31)
	return id.Node(number), err == nil
}
