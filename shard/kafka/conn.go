package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/netio"
	"millrace/shard"
	"millrace/shard/config"
	"millrace/shard/mem"
)

const (
	// maxPipelined is how many of one connection's requests may be waiting for their responses.
	maxPipelined = 256
	// maxInlineDecode is the largest request that is decoded on the shard rather than on a worker.
	// Such a request is too short to fail checkContents.
	maxInlineDecode = maxString
	// maxScratch keeps one huge response from pinning its buffer for good.
	maxScratch = 1 << 20
)

var errMalformed = errors.New("a request does not decode")

// Server serves one shard's connections.
type Server struct {
	shard *shard.Shard
	apis  *table

	scratch       []byte // for encoding a response
	spareProduces []*produce
	sessions      int
	producerIDs   producerIDs
	complained    time.Time
}

// NewServer returns a server for a shard. Only that shard may call it.
func NewServer(s *shard.Shard) *Server { return &Server{shard: s, apis: newTable()} }

// Accept serves a socket that a client opened to a listener from a host.
func (s *Server) Accept(socket netio.Socket, listener *config.Listener, host string) {
	if err := s.shard.Hub.Add(socket, s.shard.Now(), func(wire *netio.Conn) netio.Handler {
		return &conn{Server: s, wire: wire, listener: listener, host: host}
	}); err != nil {
		slog.Error("a connection cannot be served", "client", host, "error", err)
	}
}

func (s *Server) keepScratch(used []byte) {
	if cap(used) <= maxScratch {
		s.scratch = used
	}
}

// conn is one client connection.
type conn struct {
	*Server
	wire     *netio.Conn
	listener *config.Listener
	host     string
	closed   bool

	owed     []response // in request order
	blocker  *call      // a request that waits for those before it, or runs alone
	checking bool       // a worker is checking a Produce, and nothing may overtake it
	session  *session
	stranded time.Time // since when each of its requests has lacked a hidden leader
}

// response is the answer to a request that is being served.
type response interface {
	ready() bool
	// send queues it on the connection, which may have closed.
	send()
}

// header is what opens every request.
type header struct {
	key, version int16
	correlation  int32
}

// Admit implements netio.Handler.
func (c *conn) Admit(head []byte, size int) error {
	key, version := int16(binary.BigEndian.Uint16(head)), int16(binary.BigEndian.Uint16(head[2:]))
	a := c.apis.find(key)
	switch {
	case a == nil:
		return fmt.Errorf("API %d (%s) is not served", key, kmsg.NameForKey(key))
	case (version < a.min || version > a.max) && key != kmsg.ApiVersions.Int16():
		return fmt.Errorf("version %d of %s is not served", version, kmsg.NameForKey(key))
	case size > min(a.maxBytes, c.shard.Config.SocketRequestMaxBytes):
		return fmt.Errorf("a %s request of %d bytes is over the limit of %d", kmsg.NameForKey(key), size, min(a.maxBytes, c.shard.Config.SocketRequestMaxBytes))
	}
	return nil
}

// Frame implements netio.Handler.
func (c *conn) Frame(frame []byte, block *mem.Block) {
	r := kbin.Reader{Src: frame}
	h := header{key: r.Int16(), version: r.Int16(), correlation: r.Int32()}
	clientID, stranded := r.Span(max(int(r.Int16()), 0)), c.stranded
	c.stranded = time.Time{}
	switch {
	case !r.Ok():
		c.wire.Close(errMalformed)
	case h.key == kmsg.Produce.Int16():
		c.produce(h, r.Src, block)
	default:
		c.blocker = &call{conn: c, header: h, clientID: string(clientID), body: bytes.Clone(r.Src), strandedBefore: stranded}
		c.shard.Hub.Held.Used += int64(len(r.Src))
	}
	c.advance()
}

// advance sends the responses that are ready and in turn, and starts a request that was waiting for them.
func (c *conn) advance() {
	count := 0
	for ; count < len(c.owed) && c.owed[count].ready(); count++ {
		c.owed[count].send()
	}
	c.owed = slices.Delete(c.owed, 0, count)
	if b := c.blocker; b != nil && !b.started && len(c.owed) == 0 {
		b.start()
	}
	if c.blocker != nil || c.checking || len(c.owed) >= maxPipelined {
		c.wire.Pause()
	} else {
		c.wire.Resume()
	}
}

// Busy implements netio.Handler.
func (c *conn) Busy() bool { return c.blocker != nil || len(c.owed) > 0 }

// Closed implements netio.Handler.
func (c *conn) Closed(cause error) {
	c.closed = true
	c.closeSession()
	if b := c.blocker; b != nil && b.abandon != nil {
		b.abandon()
	}
	// One line a second keeps a broken client from filling the log.
	if now := c.shard.Now(); cause != nil && now.Sub(c.complained) >= time.Second {
		c.complained = now
		slog.Warn("closed a connection", "client", c.host, "cause", cause)
	}
}

// appendHeader opens a response, leaving its size for setSize.
func appendHeader(dst []byte, h header, flexible bool) []byte {
	dst = kbin.AppendInt32(kbin.AppendInt32(dst, 0), h.correlation)
	// A client reads an ApiVersions response before it knows which versions are flexible.
	if flexible && h.key != kmsg.ApiVersions.Int16() {
		dst = append(dst, 0)
	}
	return dst
}

func setSize(frame []byte, size int) { binary.BigEndian.PutUint32(frame, uint32(size-4)) }

// call is a request other than Produce.
type call struct {
	*conn
	header
	clientID       string
	body           []byte // counts against the hub's Held until it is decoded
	started        bool
	strandedBefore time.Time
	hangUp         bool   // after the answer
	abandon        func() // if set, ends a wait when the client has gone
}

func (c *call) start() {
	c.started = true
	var req kmsg.Request
	var err error
	run := func() {
		c.shard.Hub.Held.Used -= int64(len(c.body))
		switch c.body = nil; {
		case err != nil:
			c.wire.Close(fmt.Errorf("%w: %s version %d: %w", errMalformed, kmsg.NameForKey(c.key), c.version, err))
		case c.closed:
		case req == nil:
			unsupportedAPIVersions(c)
		default:
			c.apis.find(c.key).serve(c, req)
		}
	}
	switch a := c.apis.find(c.key); {
	case c.closed || c.version < a.min || c.version > a.max:
	case len(c.body) > maxInlineDecode:
		c.shard.Compute(func() {
			if req, err = c.decode(); err == nil {
				err = checkContents(req)
			}
		}, run)
		return
	default:
		req, err = c.decode()
	}
	run()
}

func (c *call) decode() (kmsg.Request, error) {
	req, r := kmsg.RequestForKey(c.key), kbin.Reader{Src: c.body}
	if req.SetVersion(c.version); req.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if err := r.Complete(); err != nil {
		return nil, err
	}
	return req, req.ReadFrom(r.Src)
}

func (c *call) encode(dst []byte, resp kmsg.Response) []byte {
	resp.SetVersion(c.version)
	frame := resp.AppendTo(appendHeader(dst, c.header, resp.IsFlexible()))
	setSize(frame, len(frame))
	return frame
}

// reply answers the request. It is called once, on the connection's shard.
func (c *call) reply(resp kmsg.Response) {
	frame := c.encode(c.scratch[:0], resp)
	c.wire.Write(frame)
	c.keepScratch(frame)
	c.finish()
}

// replyFromWorker makes and encodes a response off the shard.
func (c *call) replyFromWorker(answer func() kmsg.Response) {
	var frame []byte
	c.shard.Compute(func() { frame = c.encode(nil, answer()) }, func() {
		c.wire.Write(frame)
		c.finish()
	})
}

func (c *call) finish() {
	if c.blocker = nil; c.hangUp {
		c.wire.Pause()
		c.wire.Then(func() { c.shard.Send(c.shard, func() { c.wire.Close(nil) }) })
		return
	}
	c.advance()
}
