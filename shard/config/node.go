package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"millrace/shard/id"
)

const (
	votersKey = "controller.quorum.voters"
	seedsKey  = "controller.quorum.bootstrap.servers"
	rolesKey  = "process.roles"
)

// Voter is a member of the controller's quorum. Its Address is host:port, or "" for a lone node that was given none.
type Voter struct {
	Node    id.Node
	Address string
}

// Alone reports whether this node is the only voter. Brokers may still join it.
func (b *Broker) Alone() bool { return len(b.Voters) == 1 && b.Voters[0].Node == b.NodeID }

// ownVoter returns this node's entry in Voters, or nil.
func (b *Broker) ownVoter() *Voter {
	if i := slices.IndexFunc(b.Voters, func(v Voter) bool { return v.Node == b.NodeID }); i >= 0 {
		return &b.Voters[i]
	}
	return nil
}

// readNode works out what this node is in its cluster, and where it listens.
func (b *Broker) readNode() error {
	advertised, err := b.readListeners()
	if err := errors.Join(err, b.readID(), b.readVoters(), b.readSeeds()); err != nil {
		return err
	}
	if _, set := b.Static[rolesKey]; !set && b.onlyJoins() {
		b.Static[rolesKey] = "broker"
	}
	roles := SplitList(b.Static.text(rolesKey))
	if len(roles) == 0 {
		return errors.New("process.roles is empty: set it to broker, controller or broker,controller")
	}
	peerNamed := b.Peer != nil && indexOf(advertised, b.Peer.Name) >= 0
	if err := errors.Join(b.takeBrokerRole(slices.Contains(roles, "broker")),
		b.takeControllerRole(slices.Contains(roles, "controller"), peerNamed)); err != nil {
		return err
	}
	if err := b.readPeer(peerNamed); err != nil {
		return err
	}
	return b.checkReach()
}

func (b *Broker) readID() error {
	v := b.Static
	b.NodeID = id.Node(v.number("node.id"))
	if old := id.Node(v.number("broker.id")); old >= 0 {
		if _, set := v["node.id"]; set && old != b.NodeID {
			return fmt.Errorf("broker.id is %d and node.id is %d: they are one setting, so remove broker.id", old, b.NodeID)
		}
		b.NodeID = old
	}
	node := strconv.Itoa(int(b.NodeID))
	v["node.id"], v["broker.id"] = node, node // tools read either
	return nil
}

func (b *Broker) readVoters() error {
	items := SplitList(b.Static.text(votersKey))
	nodes, addresses := map[uint64]bool{}, map[string]bool{}
	for _, item := range items {
		text, address, _ := strings.Cut(item, "@")
		node, err := strconv.ParseUint(text, 10, 31)
		host, port, ok := splitAddress(address)
		switch {
		case err != nil || !ok:
			return fmt.Errorf("%s has %q: write id@host:port, such as 1@10.0.0.1:9093", votersKey, item)
		case (everywhere(host) || port == 0) && (len(items) > 1 || id.Node(node) != b.NodeID):
			return fmt.Errorf("%s has %q, which no peer can dial: give that node's name or address, and its port", votersKey, item)
		case nodes[node]:
			return fmt.Errorf("%s has node %d twice: give each voter a node.id of its own", votersKey, node)
		case addresses[address]:
			return fmt.Errorf("%s has %s twice: give each voter an address of its own", votersKey, address)
		}
		nodes[node], addresses[address] = true, true
		b.Voters = append(b.Voters, Voter{id.Node(node), address})
	}
	slices.SortFunc(b.Voters, func(x, y Voter) int { return cmp.Compare(x.Node, y.Node) })
	return nil
}

func (b *Broker) readSeeds() error {
	b.Seeds = SplitList(b.Static.text(seedsKey))
	for _, seed := range b.Seeds {
		if host, _, ok := splitAddress(seed); !ok || host == "" {
			return fmt.Errorf("%s has %q: write host:port, such as 10.0.0.1:9093", seedsKey, seed)
		}
	}
	return nil
}

// onlyJoins reports whether the settings point at controllers of which this node is none.
func (b *Broker) onlyJoins() bool {
	switch {
	case len(b.Voters) > 0:
		return b.ownVoter() == nil
	case len(b.Seeds) == 1 && b.Peer != nil:
		host, port, _ := splitAddress(b.Seeds[0])
		return port != b.Peer.AdvertisedPort || !b.mayBePeerHost(host)
	}
	return len(b.Seeds) > 0
}

func (b *Broker) mayBePeerHost(host string) bool {
	return loopback(host) || strings.EqualFold(host, b.Peer.AdvertisedHost) || strings.EqualFold(host, b.Peer.Host)
}

func (b *Broker) takeBrokerRole(isBroker bool) error {
	_, listed := b.Static["listeners"]
	switch {
	case isBroker && len(b.Listeners) == 0:
		return errors.New("listeners has none for clients: add one such as PLAINTEXT://127.0.0.1:9092")
	case !isBroker && listed && len(b.Listeners) > 0:
		return fmt.Errorf("listener %s is for clients, which process.roles=controller does not serve: remove it, "+
			"name it in controller.listener.names, or set process.roles=broker,controller", b.Listeners[0].Name)
	case !isBroker:
		b.Listeners = nil
	}
	return nil
}

// takeControllerRole checks the role against the voters. A controller that is given none is the only one.
func (b *Broker) takeControllerRole(isController, peerNamed bool) error {
	switch isVoter := b.ownVoter() != nil; {
	case !isController && isVoter:
		return fmt.Errorf("node %d is in %s, but process.roles=broker: add the controller role, or give this node another node.id", b.NodeID, votersKey)
	case !isController && len(b.Voters)+len(b.Seeds) == 0:
		return fmt.Errorf("process.roles=broker needs a cluster to join: set %s or %s, or add the controller role", votersKey, seedsKey)
	case !isController:
		return nil
	case isVoter:
	case len(b.Voters) > 0:
		return fmt.Errorf("node %d has the controller role, but is not in %s: list it there on every voter, or set process.roles=broker", b.NodeID, votersKey)
	case len(b.Seeds) > 1:
		return fmt.Errorf("%s names several controllers, and a controller cannot learn their ids from it: "+
			"list them all in %s as id@host:port, or set process.roles=broker to join them", seedsKey, votersKey)
	default:
		address := strings.Join(b.Seeds, "")
		if host, _, ok := splitAddress(address); ok && peerNamed && !loopback(b.Peer.AdvertisedHost) && !b.mayBePeerHost(host) {
			return fmt.Errorf("%s names %s, but this controller is %s, and would found a cluster of its own: "+
				"list all controllers in %s, or set process.roles=broker to join", seedsKey, address, b.Peer.Advertised(), votersKey)
		}
		b.Voters = []Voter{{b.NodeID, address}}
	}
	b.Seeds = nil
	return nil
}
