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

	"millrace/netio"
	"millrace/shard/config"
)

// acceptPause is the wait after a failed accept, which is nearly always a lack of descriptors.
const acceptPause = 100 * time.Millisecond

// listeners accepts connections, and deals them out to the shards in turn.
type listeners struct {
	cfg       *config.Broker
	sockets   []*net.TCPListener
	accepted  atomic.Uint64
	accepting sync.WaitGroup
}

func listen(cfg *config.Broker) (*listeners, error) {
	ls := &listeners{cfg: cfg}
	for i := range cfg.Listeners {
		l := &cfg.Listeners[i]
		address, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(l.Host, strconv.Itoa(l.Port)))
		var socket *net.TCPListener
		if err == nil {
			socket, err = net.ListenTCP("tcp", address)
		}
		if err != nil {
			ls.close()
			return nil, fmt.Errorf("listener %s: %w; free the address, or set another in listeners", l.Name, err)
		}
		ls.sockets = append(ls.sockets, socket)
		bound, _ := socket.Addr().(*net.TCPAddr)
		if l.Port = bound.Port; l.AdvertisedPort == 0 {
			l.AdvertisedPort = l.Port
		}
	}
	return ls, nil
}

func (ls *listeners) serve(loops []*netio.Loop, node *Node) {
	for i, socket := range ls.sockets {
		ls.accepting.Go(func() {
			for {
				err := ls.accept(socket, &ls.cfg.Listeners[i], loops, node)
				if errors.Is(err, net.ErrClosed) {
					return
				} else if err != nil {
					slog.Warn("a connection cannot be accepted", "error", err)
					time.Sleep(acceptPause)
				}
			}
		})
	}
}

func (ls *listeners) accept(socket *net.TCPListener, listener *config.Listener, loops []*netio.Loop, node *Node) error {
	conn, err := socket.AcceptTCP()
	if err != nil {
		return err
	}
	if bytes := ls.cfg.SocketSendBuffer; bytes > 0 {
		err = conn.SetWriteBuffer(bytes)
	}
	if bytes := ls.cfg.SocketReceiveBuffer; bytes > 0 && err == nil {
		err = conn.SetReadBuffer(bytes)
	}
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	remote, _ := conn.RemoteAddr().(*net.TCPAddr)
	number := ls.accepted.Add(1) % uint64(len(loops))
	taken, err := loops[number].Take(conn)
	if err == nil {
		node.Shards[number].Post(func() { node.Servers[number].Accept(taken, listener, remote.IP.String()) })
	}
	return err
}

func (ls *listeners) close() {
	for _, socket := range ls.sockets {
		_ = socket.Close() // it may be closed already
	}
	ls.accepting.Wait()
}
