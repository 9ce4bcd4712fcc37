package brokertest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The values of process.roles.
const (
	Combined       = "broker,controller"
	BrokerOnly     = "broker"
	ControllerOnly = "controller"
)

// Cluster is several nodes, numbered from 1, which stop when their test ends.
type Cluster struct {
	Nodes []*Broker

	t testing.TB
	// host is a loopback address of this cluster's own, so that no other test takes the ports of a node that is down.
	host   string
	taken  map[string]bool // its addresses
	gate   sync.RWMutex    // held while frozen
	frozen bool
}

// StartCluster runs n brokers that all vote. The settings are "key=value".
func StartCluster(t testing.TB, n int, settings ...string) *Cluster {
	t.Helper()
	c := NewCluster(t, slices.Repeat([]string{Combined}, n), settings...)
	c.Start(c.Nodes...)
	return c
}

// NewCluster prepares a node for each of the roles, and starts none.
func NewCluster(t testing.TB, roles []string, settings ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, taken: map[string]bool{}, host: fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(254), rand.IntN(256), 1+rand.IntN(254))}
	var voters []string
	for _, role := range roles {
		if b := c.add(role); role != BrokerOnly {
			voters = append(voters, fmt.Sprintf("%d@%s", b.ID, b.Peer))
		}
	}
	for _, b := range c.Nodes {
		b.settings = slices.Concat(b.settings, []string{"controller.quorum.voters=" + strings.Join(voters, ",")}, settings)
	}
	t.Cleanup(func() {
		// Together, so that none waits to hand over to the others.
		c.Thaw()
		c.Stop(c.Nodes...)
	})
	return c
}

func (c *Cluster) add(role string) *Broker {
	node := int32(len(c.Nodes) + 1)
	front, client, peer := c.listen(), c.listen(), c.listen()
	c.relay(front, peer.Addr().String())
	// The node is to bind these itself.
	_, _ = client.Close(), peer.Close()
	listeners := "CONTROLLER://" + peer.Addr().String()
	if role != ControllerOnly {
		listeners += ",PLAINTEXT://" + client.Addr().String()
	}
	b := newBroker(c.t, node, fmt.Sprint("node.id=", node), "process.roles="+role, "controller.listener.names=CONTROLLER",
		"listeners="+listeners, "advertised.listeners=CONTROLLER://"+front.Addr().String(), "memory.bytes=134217728")
	if role != ControllerOnly {
		b.Addr = client.Addr().String()
	}
	b.Peer, b.listeners = front.Addr().String(), listeners
	c.Nodes = append(c.Nodes, b)
	return b
}

// listen takes a port that no node of the cluster has.
func (c *Cluster) listen() net.Listener {
	c.t.Helper()
	for {
		l, err := net.Listen("tcp", net.JoinHostPort(c.host, "0"))
		if err != nil {
			c.t.Fatal(err)
		}
		if address := l.Addr().String(); !c.taken[address] {
			c.taken[address] = true
			return l
		}
		_ = l.Close() // nothing has connected
	}
}

// AddListener restarts a node with a second listener for clients, and returns its address.
func (c *Cluster) AddListener(b *Broker, name string) string {
	c.t.Helper()
	l := c.listen()
	_ = l.Close() // the node is to bind it
	b.Restart(fmt.Sprintf("listeners=%s,%s://%v", b.listeners, name, l.Addr()), "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,"+name+":PLAINTEXT")
	return l.Addr().String()
}

// Node returns the node of an id.
func (c *Cluster) Node(node int32) *Broker { return c.Nodes[node-1] }

// Start starts nodes together, and returns once each serves.
func (c *Cluster) Start(nodes ...*Broker) {
	c.t.Helper()
	for _, b := range nodes {
		b.must(b.launch(nil))
	}
	for _, b := range nodes {
		b.must(b.await())
	}
}

// Stop stops nodes together. With controlled.shutdown.enable=false, that is a crash to the others.
func (c *Cluster) Stop(nodes ...*Broker) {
	var stopping sync.WaitGroup
	for _, b := range nodes {
		stopping.Go(b.Stop)
	}
	stopping.Wait()
}

// Brokers returns the nodes that run and serve clients.
func (c *Cluster) Brokers() []*Broker {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(b *Broker) bool { return !b.serves() })
}

// Addrs returns the addresses of Brokers.
func (c *Cluster) Addrs() (addrs []string) {
	for _, b := range c.Brokers() {
		addrs = append(addrs, b.Addr)
	}
	return addrs
}

// Client returns a franz-go client of the brokers that run, which closes when the test ends.
func (c *Cluster) Client(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	return newClient(c.t, c.Addrs(), options)
}
