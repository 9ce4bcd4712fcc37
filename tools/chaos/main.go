// Command chaos runs three brokers, each in a network namespace, under the Java client and franz-go. It deals them
// faults, and checks the history. The seed fixes the order of the faults, their victims and lengths, and the records;
// what the brokers are doing at each moment is up to the machine.
//
// It needs Java, Maven, ip, nft and nsenter, and either root or unprivileged user namespaces.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"millrace/bench/launch"
)

const maxRate = 20_000

type options struct {
	binary, dir string
	length      time.Duration
	seed        uint64
	rate        int
	faults      []string
	rolling     bool
}

func main() {
	var o options
	cmd := &cobra.Command{
		Use:   "chaos",
		Short: "Deal faults to three brokers under real clients, and check the history",
		Example: `  chaos --for 2m --seed 7
  chaos --faults wipe,kill-all
  chaos --rolling --for 1m`,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context(), cmd.OutOrStdout()) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.binary, "millrace", "bin/millrace", "the binary to run")
	flags.StringVar(&o.dir, "dir", ".cache/chaos", "folder on the disk to test; a failed run leaves its files there")
	flags.DurationVar(&o.length, "for", 30*time.Minute, "how long to go on starting rounds")
	flags.Uint64Var(&o.seed, "seed", 1, "seed of the faults and the records")
	flags.IntVar(&o.rate, "rate", 500, "records a second from each of the two producers, of 300 bytes on average")
	flags.StringSliceVar(&o.faults, "faults", nil, "only these of "+strings.Join(faultNames(), ", "))
	flags.BoolVar(&o.rolling, "rolling", false, "only restart the nodes in turn, and allow Java clients on their defaults no error")
	cmd.MarkFlagsMutuallyExclusive("faults", "rolling")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := cmd.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func (o options) run(ctx context.Context, out io.Writer) error {
	deck, err := o.deck()
	if err != nil {
		return err
	}
	// The first call may download, which only the process outside the namespaces can.
	kafka, err := launch.FetchKafka(ctx)
	if err != nil {
		return err
	}
	if !enclosed() {
		return enclose(ctx)
	}
	if err := os.MkdirAll(o.dir, 0o755); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(o.dir, "run-")
	if err != nil {
		return err
	}
	t := newTrial(o, dir, kafka, out)
	if err := t.run(ctx, deck); ctx.Err() != nil {
		return errors.Join(ctx.Err(), os.RemoveAll(dir))
	} else if err != nil {
		return fmt.Errorf("round %d of --seed %d: %w\nthe data and the logs of brokers and clients are in %s", t.rounds, o.seed, err, dir)
	}
	t.report(deck)
	return os.RemoveAll(dir)
}

// deck checks the options, and returns the faults that they ask for.
func (o options) deck() ([]fault, error) {
	switch {
	case o.length <= 0:
		return nil, fmt.Errorf("--for is %v; it must be above 0", o.length)
	case o.rate < 1 || o.rate > maxRate:
		return nil, fmt.Errorf("--rate is %d; it must be from 1 to %d", o.rate, maxRate)
	case o.rolling:
		return []fault{rollingRestart}, nil
	case len(o.faults) == 0:
		return faults, nil
	}
	return faultsNamed(o.faults)
}
