package broker

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"millrace/netio"
	"millrace/netio/peer"
)

// dialTimeout is short, as the kernel's own retries grow too slow for a link that should be back as soon as the network is.
const dialTimeout = 2 * time.Second

// peers makes the connections between nodes. A connection goes to the shard with the dialer's number, which between nodes
// of one size owns the same partitions, so that replication crosses no shards.
type peers struct {
	broker *Broker
	ctx    context.Context
	cancel context.CancelFunc
	mu     sync.Mutex
	busy   sync.WaitGroup
}

func (p *peers) init(b *Broker) {
	p.broker = b
	p.ctx, p.cancel = context.WithCancel(context.Background())
}

// start runs work on a goroutine, unless the broker is stopping.
func (p *peers) start(work func(ctx context.Context)) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return false
	}
	p.busy.Go(func() {
		ctx, cancel := context.WithTimeout(p.ctx, dialTimeout)
		defer cancel()
		work(ctx)
	})
	return true
}

func (p *peers) dial(shard int, address string, done func(netio.Socket)) {
	p.start(func(ctx context.Context) {
		socket, err := p.connect(ctx, shard, address)
		if err != nil {
			socket = nil // the node shows as down, and is dialed again
		}
		p.broker.node.Shards[shard].Post(func() { done(socket) })
	})
}

func (p *peers) connect(ctx context.Context, shard int, address string) (netio.Socket, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(peer.Preamble(shard)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	tcp, _ := conn.(*net.TCPConn)
	return p.broker.loops[shard].Take(tcp)
}

func (p *peers) admit(conn *net.TCPConn) error {
	started := p.start(func(ctx context.Context) {
		interrupt := context.AfterFunc(ctx, func() { _ = conn.Close() }) // that ends the read
		var preamble [peer.PreambleSize]byte
		_, err := io.ReadFull(conn, preamble[:])
		shard, ok := peer.ReadPreamble(preamble)
		if !interrupt() || err != nil || !ok {
			_ = conn.Close() // it is no node's
			return
		}
		shard %= len(p.broker.loops)
		if socket, err := p.broker.loops[shard].Take(conn); err == nil {
			s := p.broker.node.Shards[shard]
			s.Post(func() { s.AcceptPeer(socket) })
		}
	})
	if !started {
		return conn.Close()
	}
	return nil
}

func (p *peers) close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.busy.Wait()
}
