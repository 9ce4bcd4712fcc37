package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"millrace/shard/config"
)

// acceptPause is the wait after a failed accept, which is nearly always a lack of descriptors.
const acceptPause = 100 * time.Millisecond

// listeners accepts connections, and deals those of clients out to the shards in turn.
type listeners struct {
	sockets   []*net.TCPListener // as the settings list them, and then the peer port
	accepted  atomic.Uint64
	accepting sync.WaitGroup
	closing   sync.Once
	closed    chan struct{}
}

func listen(cfg *config.Broker) (*listeners, error) {
	ls := &listeners{closed: make(chan struct{})}
	var err error
	for i := 0; i < len(cfg.Listeners) && err == nil; i++ {
		err = ls.bind(&cfg.Listeners[i])
	}
	if cfg.Peer != nil && err == nil {
		err = ls.bind(cfg.Peer)
	}
	return ls, err
}

func (ls *listeners) bind(l *config.Listener) error {
	address, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(l.Host, strconv.Itoa(l.Port)))
	var socket *net.TCPListener
	if err == nil {
		socket, err = net.ListenTCP("tcp", address)
	}
	if err != nil {
		return fmt.Errorf("listener %s: %w; free the address, or set another in listeners", l.Name, err)
	}
	ls.sockets = append(ls.sockets, socket)
	bound, _ := socket.Addr().(*net.TCPAddr)
	if l.Port = bound.Port; l.AdvertisedPort == 0 {
		l.AdvertisedPort = l.Port
	}
	return nil
}

func (ls *listeners) serve(b *Broker) {
	for i, socket := range ls.sockets {
		ls.accepting.Go(func() {
			if i == len(b.cfg.Listeners) {
				accept(socket, b.peers.admit)
				return
			}
			select {
			case <-b.ready:
				accept(socket, func(conn *net.TCPConn) error { return ls.admit(b, conn, &b.cfg.Listeners[i]) })
			case <-ls.closed:
			}
		})
	}
}

func accept(socket *net.TCPListener, admit func(*net.TCPConn) error) {
	for {
		conn, err := socket.AcceptTCP()
		if err == nil {
			err = admit(conn)
		}
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			slog.Warn("a connection cannot be accepted", "error", err)
			time.Sleep(acceptPause)
		}
	}
}

func (ls *listeners) admit(b *Broker, conn *net.TCPConn, listener *config.Listener) (err error) {
	if bytes := b.cfg.SocketSendBuffer; bytes > 0 {
		err = conn.SetWriteBuffer(bytes)
	}
	if bytes := b.cfg.SocketReceiveBuffer; bytes > 0 && err == nil {
		err = conn.SetReadBuffer(bytes)
	}
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	remote, _ := conn.RemoteAddr().(*net.TCPAddr)
	number := ls.accepted.Add(1) % uint64(len(b.loops))
	taken, err := b.loops[number].Take(conn)
	if err == nil {
		b.node.Shards[number].Post(func() { b.node.Servers[number].Accept(taken, listener, remote.IP.String()) })
	}
	return err
}

func (ls *listeners) close() {
	ls.closing.Do(func() {
		close(ls.closed)
		for _, socket := range ls.sockets {
			_ = socket.Close() // nothing is lost if it fails
		}
	})
	ls.accepting.Wait()
}
