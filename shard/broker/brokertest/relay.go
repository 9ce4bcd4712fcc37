package brokertest

import (
	"io"
	"net"
	"sync"
)

// Freeze holds all that nodes send each other until Thaw, and closes no connection. Clients are served as before.
func (c *Cluster) Freeze() {
	c.gate.Lock()
	c.frozen = true
}

// Thaw ends a Freeze, if there is one.
func (c *Cluster) Thaw() {
	if c.frozen {
		c.frozen = false
		c.gate.Unlock()
	}
}

// relay passes what arrives at a listener through the gate to a node's peer port. Its connections end with the nodes.
func (c *Cluster) relay(front net.Listener, target string) {
	c.t.Cleanup(func() { _ = front.Close() })
	go func() {
		for {
			in, err := front.Accept()
			if err != nil {
				return
			}
			out, err := net.Dial("tcp", target)
			if err != nil {
				_ = in.Close() // the node is down, and this is how its peer learns
				continue
			}
			go c.pass(in, out)
			go c.pass(out, in)
		}
	}()
}

// pass copies until either end closes or fails, which the other end sees as a close.
func (c *Cluster) pass(to, from net.Conn) {
	_, _ = io.Copy(gated{to, &c.gate}, from)
	_ = to.Close()
}

type gated struct {
	to   io.Writer
	gate *sync.RWMutex
}

func (g gated) Write(p []byte) (int, error) {
	g.gate.RLock()
	defer g.gate.RUnlock()
	return g.to.Write(p)
}
