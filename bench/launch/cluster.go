package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
)

// Cluster is nodes that are each a broker and a voter. Their ids count from 1.
type Cluster []*Broker

// StartCluster launches a node for each of the options, and returns once every one lists them all.
// The context bounds the start only.
func StartCluster(ctx context.Context, program Program, nodes ...Options) (Cluster, error) {
	c, err := plan(program, nodes)
	if err != nil {
		return nil, err
	}
	err = c.each(func(b *Broker) error {
		if err := os.MkdirAll(b.options.Dir, 0o755); err != nil {
			return err
		}
		if err := b.writeConfig(); err != nil {
			return err
		}
		return program.format(ctx, b.ConfigPath())
	})
	if err != nil {
		return nil, err
	}
	for i, b := range c {
		if err := b.run(); err != nil {
			c[:i].Kill()
			return nil, err
		}
	}
	if err := c.Await(ctx); err != nil {
		c.Kill()
		return nil, err
	}
	return c, nil
}

func plan(program Program, nodes []Options) (Cluster, error) {
	free, err := freeAddrs(2 * len(nodes))
	if err != nil {
		return nil, err
	}
	c, voters := make(Cluster, len(nodes)), make([]string, len(nodes))
	for i, o := range nodes {
		if o.Dir, err = filepath.Abs(o.Dir); err != nil {
			return nil, err
		}
		o.Peer = cmp.Or(o.Peer, free[2*i+1])
		c[i] = &Broker{ID: int32(i + 1), Addr: cmp.Or(o.Addr, free[2*i]), DataDir: filepath.Join(o.Dir, "data"),
			program: program, options: o, voters: voters}
		voters[i] = fmt.Sprintf("%d@%s", c[i].ID, o.Peer)
	}
	return c, nil
}

// Await returns once every node answers and lists as many brokers as there are nodes. It fails as soon as one has ended.
func (c Cluster) Await(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	if c.each(func(b *Broker) error {
		err := b.awaitAnswer(ctx, len(c))
		if err != nil {
			fail(err)
		}
		return err
	}) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// Addrs are the client listeners.
func (c Cluster) Addrs() (addrs []string) {
	for _, b := range c {
		addrs = append(addrs, b.Addr)
	}
	return addrs
}

// Pids are the ids of the latest processes.
func (c Cluster) Pids() (pids []int) {
	for _, b := range c {
		pids = append(pids, b.Pid())
	}
	return pids
}

// Kill is kill -9 for every node.
func (c Cluster) Kill() {
	for _, b := range c {
		b.Kill()
	}
}

// Stop stops all nodes at once, as Broker.Stop does one.
func (c Cluster) Stop() error { return c.each((*Broker).Stop) }

// Died is nil while every node runs.
func (c Cluster) Died() error { return c.each((*Broker).Died) }

func (c Cluster) each(do func(*Broker) error) error {
	errs := make([]error, len(c))
	var nodes sync.WaitGroup
	for i, b := range c {
		nodes.Go(func() { errs[i] = do(b) })
	}
	nodes.Wait()
	return errors.Join(errs...)
}

// freeAddrs holds all its ports open at once, so that they differ.
func freeAddrs(n int) ([]string, error) {
	var addrs []string
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = l.Close() }()
		addrs = append(addrs, l.Addr().String())
	}
	return addrs, nil
}
