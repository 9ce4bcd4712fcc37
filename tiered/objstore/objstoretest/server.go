// Package objstoretest gives tests and benchmarks an S3 bucket on loopback, behind a proxy that injects faults and counts
// requests. The bucket is gofakes3's, in memory, unless RealServer names a server to make one on.
package objstoretest

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"millrace/tiered/objstore"
)

// RealServer is the environment variable that holds a real server's address, as http://ACCESS:SECRET@host:port.
// Buckets are left on it.
const RealServer = "MILLRACE_TEST_S3"

const region = "us-east-1"

// Server is one fresh bucket.
type Server struct {
	*Proxy
	// Direct is the same bucket and prefix, with no faults and not counted: for looking at and tampering with.
	Direct objstore.Store

	options     objstore.Options
	front, back *httptest.Server
}

// Start makes a bucket and serves it.
func Start() (*Server, error) {
	bucket := "test-" + strings.ToLower(rand.Text())
	// The prefix is fresh too, because MinIO lists the unfinished uploads of all its buckets together.
	s := &Server{options: objstore.Options{URL: "s3://" + bucket + "/" + bucket, Region: region, PathStyle: true, AccessKey: "tester", SecretKey: "not-a-secret"}}
	store, err := s.makeBucket(bucket)
	if err != nil {
		return nil, fmt.Errorf("making a bucket: %w", err)
	}
	s.Proxy = newProxy(store)
	s.front, s.back = httptest.NewServer(s.Proxy), httptest.NewServer(store)
	s.options.Endpoint = s.back.URL
	if s.Direct, err = objstore.Open(s.options); err != nil {
		s.stop()
		return nil, err
	}
	s.options.Endpoint = s.front.URL
	return s, nil
}

// Test is what New needs of a testing.TB.
type Test interface {
	Fatal(args ...any)
	Cleanup(func())
}

// New starts a server that ends with the test.
func New(t Test) *Server {
	s, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Real reports whether buckets are made on a real server, which checks signatures as the fake does not.
func Real() bool { return os.Getenv(RealServer) != "" }

func (s *Server) makeBucket(bucket string) (http.Handler, error) {
	if !Real() {
		backend := s3mem.New()
		return gofakes3.New(backend).Server(), backend.CreateBucket(bucket)
	}
	server, err := url.Parse(os.Getenv(RealServer))
	if err != nil || server.User == nil {
		return nil, fmt.Errorf("%s must have the form http://ACCESS:SECRET@host:port", RealServer)
	}
	o := &s.options
	o.AccessKey = server.User.Username()
	o.SecretKey, _ = server.User.Password()
	server.User = nil
	client := s3.New(s3.Options{
		Region: region, BaseEndpoint: new(server.String()), UsePathStyle: true,
		Credentials: credentials.NewStaticCredentialsProvider(o.AccessKey, o.SecretKey, ""),
	})
	_, err = client.CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: &bucket})
	return &httputil.ReverseProxy{
		// The Host header stays the proxy's, because it is signed.
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = server.Scheme, server.Host },
		Transport: &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true},
		ErrorLog:  log.New(io.Discard, "", 0), // it would report every fault that is injected
	}, err
}

// Options opens the bucket through the proxy.
func (s *Server) Options() objstore.Options { return s.options }

// Settings is the same for a broker, as key=value pairs.
func (s *Server) Settings() []string {
	o := s.options
	return []string{
		"tiered.url=" + o.URL, "tiered.s3.endpoint=" + o.Endpoint, "tiered.s3.region=" + o.Region,
		"tiered.s3.access.key=" + o.AccessKey, "tiered.s3.secret.key=" + o.SecretKey,
	}
}

// Close stops serving, and ends the requests that are running.
func (s *Server) Close() {
	s.Direct.Close()
	s.stop()
}

func (s *Server) stop() {
	close(s.closed)
	for _, server := range []*httptest.Server{s.front, s.back} {
		server.CloseClientConnections()
		server.Close()
	}
}
