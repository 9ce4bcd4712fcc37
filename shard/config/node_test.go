package config

import (
	"fmt"
	"strings"
	"testing"
)

// Settings are separated by spaces.
const (
	three      = "controller.quorum.voters=3@c:9093,1@a:9093,2@b:9093 "
	local      = "controller.quorum.voters=1@localhost:1,2@127.0.0.1:2 "
	seed       = "controller.quorum.bootstrap.servers="
	named      = "controller.listener.names=CONTROLLER "
	combined   = named + "listeners=PLAINTEXT://:9092,CONTROLLER://:9093 "
	threeShown = "[{1 a:9093} {2 b:9093} {3 c:9093}] []"
)

func TestEachKindOfNodeFindsItsVotersAndItsPeerPort(t *testing.T) {
	for _, c := range []struct {
		name, settings string
		quorum, peer   string // voters and seeds; bound and advertised
		listeners      int
	}{
		{"no settings", "", "[{1 }] []", "", 1},
		{"a lone node open to joiners", "peer.port=7", "[{1 }] []", "127.0.0.1:7 127.0.0.1:7", 1},
		{"Kafka's server.properties", combined + seed + "localhost:9093 process.roles=broker,controller " +
			"advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093", "[{1 localhost:9093}] []", ":9093 localhost:9093", 1},
		{"Kafka's controller.properties", named + seed + "localhost:9093 process.roles=controller listeners=CONTROLLER://:9093 " +
			"advertised.listeners=CONTROLLER://localhost:9093", "[{1 localhost:9093}] []", ":9093 localhost:9093", 0},
		{"Kafka's broker.properties", named + seed + "localhost:9093 process.roles=broker node.id=2 listeners=PLAINTEXT://localhost:9092 " +
			"inter.broker.listener.name=PLAINTEXT", "[] [localhost:9093]", "localhost:0 localhost:0", 1},
		{"a seed that is this node", combined + seed + "localhost:9093", "[{1 localhost:9093}] []", ":9093 localhost:9093", 1},
		{"a lone node whose listener moved", named + seed + "localhost:9093 process.roles=broker,controller " +
			"listeners=PLAINTEXT://:1,CONTROLLER://localhost:2", "[{1 localhost:9093}] []", "localhost:2 localhost:2", 1},
		{"a voter", three + combined + "node.id=2 " + seed + "a:9093", threeShown, ":9093 b:9093", 1},
		{"a voter with no controller listener", three, threeShown, "a:9093 a:9093", 1},
		{"a voter that is only a controller", three + "process.roles=controller", threeShown, "a:9093 a:9093", 0},
		{"a joiner that names one voter", "controller.quorum.voters=2@localhost:9093", "[{2 localhost:9093}] []", "127.0.0.1:0 127.0.0.1:0", 1},
		{"a joiner on its inter-broker host", seed + "a:9093,b:9093 peer.port=7 inter.broker.listener.name=in listeners=PLAINTEXT://x:1,IN://:2 " +
			"advertised.listeners=IN://d:2 listener.security.protocol.map=IN:PLAINTEXT,PLAINTEXT:PLAINTEXT", "[] [a:9093 b:9093]", ":7 d:7", 2},
		{"a joiner with a controller listener", combined + seed + "a:9093 advertised.listeners=CONTROLLER://d:9093", "[] [a:9093]", ":9093 d:9093", 1},
	} {
		b, peer := load(t, "", strings.Fields(c.settings)...), ""
		if b.Peer != nil {
			peer = fmt.Sprintf("%s:%d %s", b.Peer.Host, b.Peer.Port, b.Peer.Advertised())
		}
		same(t, c.name+": quorum", fmt.Sprint(b.Voters, b.Seeds), c.quorum)
		same(t, c.name+": peer port", peer, c.peer)
		same(t, c.name+": listeners", len(b.Listeners), c.listeners)
		same(t, c.name+": alone", b.Alone(), strings.HasPrefix(c.quorum, "[{1 ") && c.quorum != threeShown)
	}
}

func TestClustersThatCannotWorkAreRefusedWithTheFix(t *testing.T) {
	for _, c := range [][2]string{
		{"process.roles=", "set it to broker"},
		{"process.roles=broker", "needs a cluster to join"},
		{"process.roles=controller", "set listeners=CONTROLLER://"},
		{combined + "process.roles=controller", "listener PLAINTEXT is for clients"},
		{three + "process.roles=broker", "add the controller role"},
		{three + "process.roles=broker,controller node.id=4", "set process.roles=broker"},
		{"controller.quorum.voters=a:1", "write id@host:port"},
		{"controller.quorum.voters=1@a:1,1@b:1", "a node.id of its own"},
		{"controller.quorum.voters=1@a:1,2@a:1", "an address of its own"},
		{"controller.quorum.voters=1@a:1,2@0.0.0.0:1", "no peer can dial"},
		{"controller.quorum.voters=1@localhost:1,2@b:1", "cannot be dialed from another host"},
		{three + "node.id=4", "on a loopback address"},
		{three + combined + "advertised.listeners=CONTROLLER://localhost:9093", "on a loopback address"},
		{three + named + "listeners=PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093", "on a loopback address"},
		{seed + "a", "write host:port"},
		{seed + "a:1,b:1 process.roles=broker,controller", "list them all in controller.quorum.voters"},
		{combined + seed + "a:9093 process.roles=broker,controller advertised.listeners=CONTROLLER://b:9093", "a cluster of its own"},
		{local + "peer.port=7", "remove peer.port"},
		{"controller.quorum.voters=1@127.0.0.1:9092", "a port of its own"},
		{local + "node.id=3 inter.broker.listener.name=X", "name one that is"},
	} {
		if _, err := Load("", strings.Fields(c[0])); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%s: got %v, want an error with %q", c[0], err, c[1])
		}
	}
}
