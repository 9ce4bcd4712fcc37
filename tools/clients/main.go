// Command clients runs stock Kafka clients and tools against a Millrace binary, and prints a table of what passed.
// It needs kcat, Java, Maven, and Python 3.11 or older, past which kafka-python 2.0.2 does not load.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
)

const checkTimeout = 4 * time.Minute

// check is one row of the table.
type check struct {
	who, what string
	run       func(context.Context) error
}

func main() {
	var o options
	cmd := &cobra.Command{
		Use:          "clients",
		Short:        "Run stock Kafka clients and tools against Millrace (needs kcat, Java, Maven and Python)",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := newSuite(cmd.Context(), o)
			if err != nil {
				return err
			}
			return s.finish(runChecks(cmd.Context(), s.checks(), cmd.OutOrStdout()))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.binary, "millrace", "bin/millrace", "the binary to run")
	flags.StringVar(&o.dir, "dir", ".cache/clients", "folder for the Python environment, and for the files of a failed run")
	flags.StringVar(&o.python, "python", "python3", "the Python to make that environment from, 3.11 or older")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := cmd.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

// runChecks runs the checks side by side, prints their table, and returns their failures.
func runChecks(ctx context.Context, checks []check, out io.Writer) error {
	failures, took := make([]error, len(checks)), make([]time.Duration, len(checks))
	slots := make(chan struct{}, runtime.NumCPU()+1)
	var running sync.WaitGroup
	for i, c := range checks {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			ctx, cancel := context.WithTimeout(ctx, checkTimeout)
			defer cancel()
			began := time.Now()
			if err := c.run(ctx); err != nil {
				failures[i] = fmt.Errorf("%s: %w", c.who, err)
			}
			took[i] = time.Since(began)
		})
	}
	running.Wait()
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RESULT\tCLIENT\tCHECK\tSECONDS")
	for i, c := range checks {
		result := "pass"
		if failures[i] != nil {
			result = "FAIL"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.0f\n", result, c.who, c.what, took[i].Seconds())
	}
	return errors.Join(append(failures, table.Flush())...)
}
