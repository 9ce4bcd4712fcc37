// Package brokertest starts real brokers inside a test, on loopback.
package brokertest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/shard/broker"
	"millrace/shard/config"
)

// patience bounds every wait.
const patience = time.Minute

// Broker is a running broker, which stops when its test ends.
type Broker struct {
	ID   int32
	Addr string // host:port; empty for a node that serves no clients
	Peer string // host:port, for the other nodes of its cluster
	Dir  string // its log directory, unless a setting names another

	t         testing.TB
	settings  []string
	listeners string // in a cluster
	running   *broker.Broker
	client    *kgo.Client // for Ask, during this run
}

// Start runs a broker of two shards on a fresh directory. The settings are "key=value".
func Start(t testing.TB, settings ...string) *Broker {
	t.Helper()
	b := newBroker(t, 1, "listeners=PLAINTEXT://127.0.0.1:0")
	b.Restart(settings...)
	b.settings = append(b.settings, "listeners=PLAINTEXT://"+b.Addr)
	return b
}

func newBroker(t testing.TB, node int32, settings ...string) *Broker {
	b := &Broker{ID: node, Dir: t.TempDir(), t: t}
	b.settings = append([]string{"log.dirs=" + b.Dir, "shards=2", "memory.bytes=268435456"}, settings...)
	t.Cleanup(b.Stop)
	return b
}

func (b *Broker) serves() bool { return b.running != nil && b.Addr != "" }

// Stop drains the broker, if it runs.
func (b *Broker) Stop() {
	b.t.Helper()
	if b.running != nil {
		if err := b.running.Stop(); err != nil {
			b.t.Errorf("stopping the broker: %v", err)
		}
		b.running = nil
	}
	if b.client != nil {
		b.client.Close()
		b.client = nil
	}
}

// Wipe stops the broker and empties its directory.
func (b *Broker) Wipe() {
	b.t.Helper()
	b.Stop()
	if err := errors.Join(os.RemoveAll(b.Dir), os.Mkdir(b.Dir, 0o755)); err != nil {
		b.t.Fatal(err)
	}
}

// Configure adds settings for the next start.
func (b *Broker) Configure(settings ...string) { b.settings = slices.Concat(b.settings, settings) }

// Restart stops the broker and starts it on the same address and data, with more settings. It returns once it serves.
func (b *Broker) Restart(settings ...string) {
	b.t.Helper()
	b.must(b.TryRestart(settings...))
}

// TryRestart is Restart for a start that may fail. The settings are kept only if it succeeds.
func (b *Broker) TryRestart(settings ...string) error {
	before := b.settings
	err := b.launch(settings)
	if err == nil {
		err = b.await()
	}
	if err != nil {
		b.settings = before
	}
	return err
}

func (b *Broker) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("starting node %d: %v", b.ID, err)
	}
}

func (b *Broker) launch(settings []string) error {
	b.Stop()
	b.Configure(settings...)
	cfg, err := config.Load("", b.settings)
	if err == nil {
		b.running, err = broker.Start(cfg)
	}
	if err == nil && len(cfg.Listeners) > 0 {
		b.Addr = net.JoinHostPort(cfg.Listeners[0].Host, strconv.Itoa(cfg.Listeners[0].Port))
	}
	return err
}

func (b *Broker) await() (err error) {
	select {
	case <-b.running.Ready():
		return nil
	case <-b.running.Failed():
	case <-time.After(patience):
		err = fmt.Errorf("it does not serve after %v", patience)
	}
	err, b.running = errors.Join(err, b.running.Stop()), nil
	return err
}

// Client returns a franz-go client of the broker, which closes when the test ends.
func (b *Broker) Client(options ...kgo.Opt) *kgo.Client {
	b.t.Helper()
	return newClient(b.t, []string{b.Addr}, options)
}

func newClient(t testing.TB, seeds []string, options []kgo.Opt) *kgo.Client {
	t.Helper()
	// The library's own pauses would make up most of a test's time.
	brisk := []kgo.Opt{kgo.SeedBrokers(seeds...), kgo.MetadataMinAge(20 * time.Millisecond),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(tries) * 20 * time.Millisecond })}
	client, err := kgo.NewClient(append(brisk, options...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// Context returns a context that bounds a test's waiting.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}
