// Package brokertest starts real brokers inside a test, on loopback.
package brokertest

import (
	"context"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/shard/broker"
	"millrace/shard/config"
)

// Broker is a running broker, which stops when its test ends.
type Broker struct {
	Addr string // host:port
	Dir  string // its log directory, unless a setting names another

	t        testing.TB
	settings []string
	running  *broker.Broker
}

// Start runs a broker of two shards on a fresh directory. The settings are "key=value".
func Start(t testing.TB, settings ...string) *Broker {
	t.Helper()
	b := &Broker{t: t, Dir: t.TempDir()}
	b.settings = []string{"listeners=PLAINTEXT://127.0.0.1:0", "log.dirs=" + b.Dir, "shards=2", "memory.bytes=268435456"}
	b.Restart(settings...)
	t.Cleanup(b.Stop)
	return b
}

// Stop drains the broker, if it runs.
func (b *Broker) Stop() {
	b.t.Helper()
	if b.running != nil {
		if err := b.running.Stop(); err != nil {
			b.t.Errorf("stopping the broker: %v", err)
		}
		b.running = nil
	}
}

// Restart stops the broker and starts it on the same address and data, with more settings.
func (b *Broker) Restart(settings ...string) {
	b.t.Helper()
	if err := b.TryRestart(settings...); err != nil {
		b.t.Fatalf("starting the broker: %v", err)
	}
}

// TryRestart is Restart for a start that may fail. The settings are kept only if it succeeds.
func (b *Broker) TryRestart(settings ...string) error {
	b.Stop()
	settings = slices.Concat(b.settings, settings)
	cfg, err := config.Load("", settings)
	if err == nil {
		b.running, err = broker.Start(cfg)
	}
	if err == nil {
		b.Addr = net.JoinHostPort(cfg.Listeners[0].Host, strconv.Itoa(cfg.Listeners[0].Port))
		b.settings = slices.Concat(settings, []string{"listeners=PLAINTEXT://" + b.Addr})
	}
	return err
}

// Client returns a franz-go client of the broker, which closes when the test ends.
func (b *Broker) Client(options ...kgo.Opt) *kgo.Client {
	b.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(b.Addr)}, options...)...)
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(client.Close)
	return client
}

// Context returns a context that bounds a test's waiting.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}
