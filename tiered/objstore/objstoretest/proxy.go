package objstoretest

import (
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"millrace/tiered/objstore"
)

// Fault is what happens to one request.
type Fault int

// The faults.
const (
	None      Fault = iota
	Throttle        // 503 SlowDown
	Drop            // the connection is closed
	Stall           // there is no answer, until the client gives up
	Cut             // the connection is closed halfway through the body, of the request if it has one
	LoseReply       // the request takes effect, and then the connection is closed
	Corrupt         // a bit of an upload is flipped
)

// Conditions is how the proxy treats requests. The zero value passes them on at once.
type Conditions struct {
	// Delay comes before each request's first byte, and Rate is each one's bytes a second. 0 is no limit.
	Delay time.Duration
	Rate  int64
	// Fault, if set, is asked about each request, one at a time. It must not block or call the proxy.
	Fault func(*http.Request) Fault
}

// Always gives every request the same fault. Always(Drop) is an outage.
func Always(f Fault) func(*http.Request) Fault { return func(*http.Request) Fault { return f } }

// Sometimes gives a share of the requests, from 0 to 1, one of the faults.
func Sometimes(seed uint64, share float64, faults ...Fault) func(*http.Request) Fault {
	random := rand.New(rand.NewPCG(seed, 0))
	return func(*http.Request) Fault {
		if random.Float64() >= share {
			return None
		}
		return faults[random.IntN(len(faults))]
	}
}

// Proxy stands between clients and a bucket.
type Proxy struct {
	store  http.Handler
	closed chan struct{}

	mu         sync.Mutex
	conditions Conditions
	counts     objstore.Counts
}

func newProxy(store http.Handler) *Proxy { return &Proxy{store: store, closed: make(chan struct{})} }

// Set replaces the conditions for the requests that arrive from now on.
func (p *Proxy) Set(c Conditions) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conditions = c
}

// Counts is what has arrived, named from the client's side. Errors is the faults injected, and the bytes include XML.
func (p *Proxy) Counts() objstore.Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts
}

func (p *Proxy) admit(r *http.Request) (Conditions, Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch query := r.URL.Query(); {
	case r.Method == http.MethodDelete:
		p.counts.Deletes++
	case r.Method == http.MethodPut, r.Method == http.MethodPost:
		p.counts.Puts++
	case query.Has("list-type"), query.Has("uploads"):
		p.counts.Lists++
	default:
		p.counts.Gets++
	}
	fault := None
	if p.conditions.Fault != nil {
		fault = p.conditions.Fault(r)
	}
	if fault != None {
		p.counts.Errors++
	}
	return p.conditions, fault
}

func (p *Proxy) count(field *int64, n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	*field += int64(n)
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	conditions, fault := p.admit(r)
	x := &exchange{ResponseWriter: w, ReadCloser: r.Body, proxy: p, request: r, fault: fault, rate: conditions.Rate, start: time.Now().Add(conditions.Delay)}
	x.waitUntil(x.start)
	switch {
	case fault == Throttle:
		_, _ = io.Copy(io.Discard, r.Body) // or the client may see a reset in place of the answer
		w.WriteHeader(http.StatusServiceUnavailable)
		_, _ = io.WriteString(w, "<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>")
		return
	case fault == Stall:
		_, _ = io.Copy(io.Discard, r.Body) // or the server does not notice that the client has left
		x.waitUntil(time.Now().Add(time.Hour))
	case fault == Cut && r.ContentLength > 0:
		_, _ = io.CopyN(io.Discard, r.Body, r.ContentLength/2)
	case fault != Drop:
		passed := *r
		passed.Body = x
		if p.store.ServeHTTP(x, &passed); fault == None || fault == Corrupt {
			return
		}
	}
	panic(http.ErrAbortHandler) // which closes the connection
}

// exchange is a request's body and its response, as the bucket sees them.
type exchange struct {
	http.ResponseWriter
	io.ReadCloser
	proxy          *Proxy
	request        *http.Request
	fault          Fault
	start          time.Time
	rate           int64
	received, sent int64
}

func (x *exchange) waitUntil(t time.Time) {
	if wait := time.Until(t); wait > 0 {
		select {
		case <-time.After(wait):
		case <-x.request.Context().Done():
		case <-x.proxy.closed:
		}
	}
}

// pace waits until that many bytes are due. Counting from the start keeps late timers from adding up.
func (x *exchange) pace(bytes int64) {
	if x.rate > 0 {
		x.waitUntil(x.start.Add(time.Duration(float64(bytes) / float64(x.rate) * float64(time.Second))))
	}
}

func (x *exchange) Read(p []byte) (int, error) {
	n, err := x.ReadCloser.Read(p)
	if x.fault == Corrupt && x.received == 0 && n > 0 && x.request.Method == http.MethodPut {
		p[0] ^= 1
	}
	x.received += int64(n)
	x.proxy.count(&x.proxy.counts.BytesOut, n)
	x.pace(x.received)
	return n, err
}

func (x *exchange) WriteHeader(status int) {
	if x.fault != LoseReply {
		x.ResponseWriter.WriteHeader(status)
	}
}

func (x *exchange) Write(p []byte) (int, error) {
	const stride = 512 << 10
	passed := p
	switch x.fault {
	case LoseReply:
		passed = nil
	case Cut:
		length, _ := strconv.ParseInt(x.Header().Get("Content-Length"), 10, 64) // with none, nothing is sent
		passed = p[:min(int64(len(p)), length/2-x.sent)]
	}
	for chunk := range slices.Chunk(passed, stride) {
		x.sent += int64(len(chunk))
		x.pace(x.sent)
		x.proxy.count(&x.proxy.counts.BytesIn, len(chunk))
		if _, err := x.ResponseWriter.Write(chunk); err != nil {
			return 0, err
		}
	}
	if x.fault == Cut && len(passed) > 0 {
		return len(p), http.NewResponseController(x.ResponseWriter).Flush()
	}
	return len(p), nil
}
