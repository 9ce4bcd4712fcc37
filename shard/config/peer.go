package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// peerName is the name of a peer port that is not one of the listeners.
const peerName = "PEER"

// readPeer settles the peer port: the controller's listener, or else this node's address as a voter, or else a port
// on the inter-broker host. named is whether advertised.listeners has the controller's listener.
func (b *Broker) readPeer(named bool) error {
	var address string
	if own := b.ownVoter(); own != nil {
		address = own.Address
	}
	host, port, listed := splitAddress(address)
	_, portSet := b.Static["peer.port"]
	wanted := b.Static.number("peer.port")
	switch {
	case b.Peer != nil:
		// With one voter the address may be a stock file's, left behind when the listener was moved.
		if listed && !named && !everywhere(host) && (!b.Alone() || port == b.Peer.Port) {
			b.Peer.AdvertisedHost, b.Peer.AdvertisedPort = host, port
		}
	case listed:
		b.Peer = &Listener{Name: peerName, Host: host, Port: port}
		if err := b.Peer.advertise(nil); err != nil {
			return err
		}
	case len(b.Listeners) == 0:
		return errors.New("process.roles=controller needs a port for its brokers: set listeners=CONTROLLER://:9093 and controller.listener.names=CONTROLLER")
	case portSet || !b.Alone():
		inter, err := b.interBroker()
		if err != nil {
			return err
		}
		b.Peer = &Listener{peerName, inter.Host, wanted, inter.AdvertisedHost, wanted}
	}
	if wanted != 0 && wanted != b.Peer.Port {
		return fmt.Errorf("peer.port is %d, but the controller's listener or %s gives this node port %d: remove peer.port", wanted, votersKey, b.Peer.Port)
	}
	return nil
}

// interBroker returns the listener that Kafka would replicate over, or the first if none is named so.
func (b *Broker) interBroker() (Listener, error) {
	name := strings.ToUpper(b.Static.text("inter.broker.listener.name"))
	i := indexOf(b.Listeners, cmp.Or(name, "PLAINTEXT"))
	if i < 0 && name != "" {
		return Listener{}, fmt.Errorf("inter.broker.listener.name is %s, which is not in listeners: name one that is", name)
	}
	return b.Listeners[max(i, 0)], nil
}

// checkReach refuses a peer port that is taken, and addresses that cannot all be reached from the hosts named.
func (b *Broker) checkReach() error {
	if b.Peer == nil {
		return nil
	}
	for _, l := range b.Listeners {
		if l.Port != 0 && l.Port == b.Peer.Port && (l.Host == b.Peer.Host || everywhere(l.Host) || everywhere(b.Peer.Host)) {
			return fmt.Errorf("port %d is both listener %s and the peer port: give the controller's listener, "+
				"this node's entry in %s or peer.port a port of its own", l.Port, l.Name, votersKey)
		}
	}
	if b.Alone() {
		return nil
	}
	var local, remote string
	for _, address := range b.dialed() {
		if host, _, _ := splitAddress(address); loopback(host) {
			local = address
		} else {
			remote = address
		}
	}
	switch {
	case remote == "":
	case local != "":
		return fmt.Errorf("the controllers are at %s and at %s, but a loopback address cannot be dialed from another host: "+
			"give each its machine's name or address in %s", remote, local, votersKey)
	case loopback(b.Peer.Host) || loopback(b.Peer.AdvertisedHost):
		return fmt.Errorf("this node's peer port is on a loopback address, which the controller at %s cannot dial: give the controller's listener, "+
			"or else the inter-broker one, this machine's name or address in listeners and advertised.listeners", remote)
	}
	return nil
}

// dialed returns the controllers' addresses.
func (b *Broker) dialed() []string {
	var addresses []string
	for _, v := range b.Voters {
		addresses = append(addresses, v.Address)
	}
	return append(addresses, b.Seeds...)
}
