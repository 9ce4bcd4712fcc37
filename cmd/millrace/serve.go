package main

import (
	"log/slog"
	"net"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"millrace/shard/broker"
	"millrace/shard/config"
)

func newServe() *cobra.Command {
	var file string
	var sets []string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long:  "Run a broker until SIGTERM or SIGINT. With no settings it serves 127.0.0.1:9092 from ./data.",
		Example: `  millrace serve
  millrace serve --config server.properties
  millrace serve --set log.dirs=memory --set num.partitions=8`,
		Args: expect(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(file, sets)
			if err != nil {
				return err
			}
			return serve(cmd, cfg)
		},
	}
	cmd.Flags().StringVar(&file, "config", "", "a Java properties `file`, such as Kafka's server.properties")
	cmd.Flags().StringArrayVar(&sets, "set", nil, "a `key=value` that overrides the file; may be repeated")
	return cmd
}

func serve(cmd *cobra.Command, cfg *config.Broker) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	if len(cfg.Ignored) > 0 {
		slog.Info("these Kafka settings have no meaning here", "keys", cfg.Ignored)
	}
	// A shard must never wait for a worker or the collector to give up a processor.
	runtime.GOMAXPROCS(2*max(cfg.Shards, runtime.NumCPU()) + 1)
	b, err := broker.Start(cfg)
	if err != nil {
		return err
	}
	if !cfg.Alone() {
		slog.Info("waiting for the cluster", "node", cfg.NodeID)
	}
	go func() {
		select {
		case <-b.Ready():
			announce(cfg)
			debug.FreeOSMemory() // what recovery read
		case <-ctx.Done():
		}
	}()
	select {
	case <-ctx.Done():
	case <-b.Failed():
	}
	stop() // a second signal ends the process at once
	return b.Stop()
}

func announce(cfg *config.Broker) {
	for _, l := range cfg.Listeners {
		slog.Info("serving", "listener", net.JoinHostPort(l.Host, strconv.Itoa(l.Port)), "node", cfg.NodeID, "shards", cfg.Shards, "memory", cfg.MemoryBytes, "dirs", cfg.LogDirs)
	}
	if len(cfg.Listeners) == 0 {
		slog.Info("serving as a controller only", "node", cfg.NodeID, "dirs", cfg.LogDirs)
	}
}
