// Command bench times Millrace beside Apache Kafka. It is what `make bench` runs.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"millrace/bench"
	"millrace/bench/bucket"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := newCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var o bench.Options
	var seconds, coldGiB float64
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Run Apache Kafka and Millrace in turn under the same loads, and print a table",
		Example: `  bench --rows 1,3 --reuse-kafka
  bench --only millrace --rows 2 --rounds 1
  bench --only kafka && bench --only millrace`,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.Round, o.Progress = time.Duration(seconds*float64(time.Second)), cmd.ErrOrStderr()
			o.ColdBytes = int64(coldGiB * (1 << 30))
			return bench.Run(cmd.Context(), o, cmd.OutOrStdout())
		},
	}
	cmd.CompletionOptions.DisableDefaultCmd = true
	cmd.AddCommand(&cobra.Command{
		Use: bucket.Command + " MODE", Hidden: true, Args: cobra.ExactArgs(1), SilenceUsage: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return bucket.Serve(bucket.Mode(args[0]), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	})
	flags := cmd.Flags()
	flags.IntSliceVar(&o.Rows, "rows", nil, "rows to run, such as 1,3 (default all)")
	flags.StringVar(&o.Only, "only", "", "run only kafka or millrace; the table takes the other's last figures")
	flags.BoolVar(&o.ReuseKafka, "reuse-kafka", false, "run Kafka only on rows that have no figures yet")
	flags.BoolVar(&o.TableOnly, "table", false, "run nothing, and print the table of the last figures")
	flags.IntVar(&o.Rounds, "rounds", 3, "rounds of each row")
	flags.Float64Var(&seconds, "seconds", 5, "measured seconds of a round")
	flags.DurationVar(&o.Warm, "warm", 30*time.Second, "how long to warm Kafka's JIT; row 13 takes up to six times as long, until it is idle")
	flags.Float64Var(&coldGiB, "cold-gib", 8, "GiB of the backlog that row 17 evicts; row 18 takes a quarter, and holds it in memory")
	flags.StringArrayVar(&o.Settings, "set", nil, "key=value for the server.properties of both brokers; may be repeated")
	flags.StringVar(&o.Binary, "millrace", "bin/millrace", "the binary to run")
	flags.StringVar(&o.Dir, "dir", ".cache/bench", "folder on the disk to measure; needs 40 GB free")
	flags.StringVar(&o.Results, "results", ".cache/bench", "folder for the figures, the brokers' logs and table.md")
	return cmd
}
