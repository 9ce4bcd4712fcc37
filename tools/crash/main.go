// Command crash kills a loaded broker with SIGKILL again and again, and checks after each restart that its logs hold
// exactly what was acknowledged and consumed. The seed fixes the loads, the waits and the shard counts; what the broker
// is doing when a wait ends is up to the machine.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

type options struct {
	binary, dir string
	rounds      int
	seed        uint64
}

func main() {
	var o options
	cmd := &cobra.Command{
		Use:          "crash",
		Short:        "Kill a loaded broker again and again, and check that it loses and invents nothing",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context(), cmd.OutOrStdout()) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.binary, "millrace", "bin/millrace", "the binary to run")
	flags.StringVar(&o.dir, "dir", ".cache/crash", "folder on the disk to test; a failed run leaves its files there")
	flags.IntVar(&o.rounds, "rounds", 200, "how many times to kill the broker under load")
	flags.Uint64Var(&o.seed, "seed", 1, "seed of the loads, the waits and the shard counts")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := cmd.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func (o options) run(ctx context.Context, out io.Writer) error {
	if o.rounds < 1 {
		return fmt.Errorf("--rounds is %d; it must be 1 or more", o.rounds)
	}
	if err := os.MkdirAll(o.dir, 0o755); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(o.dir, "run-")
	if err != nil {
		return err
	}
	t := &trial{binary: o.binary, dir: dir, rand: rand.New(rand.NewPCG(o.seed, 0)), out: out}
	began := time.Now()
	if err := t.run(ctx, o.rounds); ctx.Err() != nil {
		return errors.Join(ctx.Err(), os.RemoveAll(dir))
	} else if err != nil {
		return fmt.Errorf("round %d of --seed %d: %w\nthe data and the broker's log are in %s", t.rounds, o.seed, err, dir)
	}
	fmt.Fprintf(out, "passed in %.0f s: nothing lost, invented, duplicated or reordered, and offsets are dense\n", time.Since(began).Seconds())
	fmt.Fprintf(out, "%10d kills under load\n%10d more during start-up\n", t.rounds, t.startKills)
	fmt.Fprintf(out, "%10d records acknowledged (%d MB)\n%10d of them unanswered at a kill\n", t.tally.Acknowledged, t.tally.Bytes/1e6, t.unanswered)
	fmt.Fprintf(out, "%10d records consumed at the tail\n%10d records read back after restarts\n", t.tally.Consumed, t.tally.Audited)
	return os.RemoveAll(dir)
}
