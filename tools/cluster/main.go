// Command cluster runs three Millrace nodes on this machine until it is interrupted. It is what `make cluster` runs.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"millrace/bench/launch"
)

const (
	nodes      = 3
	peerOffset = 100 // from a node's client port to its peer port
	maxPort    = 65535 - peerOffset - (nodes - 1)
)

type options struct {
	binary, dir string
	port        int
	settings    []string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := newCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:          "cluster",
		Short:        "Run three Millrace nodes on this machine until Ctrl-C",
		Example:      "  cluster --port 19092 --set num.partitions=6",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(cmd *cobra.Command, _ []string) error { return run(cmd.Context(), o, cmd.OutOrStdout()) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.binary, "millrace", "bin/millrace", "the binary to run")
	flags.StringVar(&o.dir, "dir", "data-cluster", "folder for each node's settings, log and data, which are kept")
	flags.IntVar(&o.port, "port", 9092, fmt.Sprintf("the first node's client port; the others follow it, and peer ports are %d higher", peerOffset))
	flags.StringArrayVar(&o.settings, "set", nil, "key=value for every node; may be repeated")
	return cmd
}

func run(ctx context.Context, o options, out io.Writer) error {
	if o.port < 1 || o.port > maxPort {
		return fmt.Errorf("port %d: choose 1 to %d", o.port, maxPort)
	}
	console := log.New(out, "", 0)
	cluster, err := launch.StartCluster(ctx, launch.Millrace(o.binary), o.nodes(console)...)
	if err != nil {
		return err
	}
	console.Printf("Three nodes are up (pids %v), with their data in %s. Ctrl-C stops them.\nConnect with bootstrap.servers=%s",
		cluster.Pids(), o.dir, strings.Join(cluster.Addrs(), ","))

	errs := make([]error, len(cluster))
	var running sync.WaitGroup
	for i, node := range cluster {
		running.Go(func() {
			select {
			case <-ctx.Done():
				errs[i] = node.Stop()
			case <-node.Exited():
				// The others go on, so that a failover can be tried by hand.
				console.Printf("Node %d has ended. To bring it back: %s serve --config %s", node.ID, o.binary, node.ConfigPath())
				errs[i] = fmt.Errorf("node %d ended early: see %s", node.ID, node.LogPath())
			}
		})
	}
	running.Wait()
	return errors.Join(errs...)
}

func (o options) nodes(console *log.Logger) (all []launch.Options) {
	for i := range nodes {
		name := fmt.Sprintf("node%d", i+1)
		all = append(all, launch.Options{
			Dir: filepath.Join(o.dir, name), Settings: o.settings, Echo: &prefixer{prefix: name, console: console},
			Addr: fmt.Sprintf("127.0.0.1:%d", o.port+i), Peer: fmt.Sprintf("127.0.0.1:%d", o.port+i+peerOffset),
		})
	}
	return all
}

// prefixer passes on whole lines only, so that those of different nodes never mix.
type prefixer struct {
	prefix  string
	console *log.Logger
	partial []byte
}

func (p *prefixer) Write(b []byte) (int, error) {
	p.partial = append(p.partial, b...)
	for {
		line, rest, whole := bytes.Cut(p.partial, []byte("\n"))
		if !whole {
			return len(b), nil
		}
		p.console.Printf("%s | %s", p.prefix, line)
		p.partial = rest
	}
}
