package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"millrace/bench/load"
)

// benchmark is one run of the bench command.
type benchmark struct {
	cluster
	shape     load.Shape
	plan      load.Plan
	megabytes float64 // a second
	gigabytes uint32
}

func newBench() *cobra.Command {
	b := &benchmark{}
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure a running broker's throughput and latency, on a topic that is removed afterwards",
		Example: `  millrace bench
  millrace bench --producers 4 --partitions 16 --records 512
  millrace bench --rate 80 --consumers 1 --duration 30s`,
		Args: expect(cobra.NoArgs),
		RunE: b.run,
	}
	b.addFlags(cmd)
	flags := cmd.Flags()
	flags.IntVar(&b.shape.Producers, "producers", 32, "idempotent producers, each with five requests in flight")
	flags.IntVar(&b.shape.Partitions, "partitions", 100, "partitions of the topic")
	flags.IntVar(&b.shape.Batches, "batches", 1, "batches in a request, each for another partition")
	flags.IntVar(&b.shape.Records, "records", 16, "records in a batch")
	flags.IntVar(&b.shape.ValueBytes, "size", 1000, "bytes in a record's value")
	flags.IntVar(&b.plan.Consumers, "consumers", 0, "consumers that each tail the whole topic")
	flags.Float64Var(&b.megabytes, "rate", 0, "MB/s to offer; 0 is as fast as the broker answers")
	flags.DurationVar(&b.plan.Duration, "duration", 10*time.Second, "how long to measure")
	flags.Uint32Var(&b.gigabytes, "max-gb", 10, "stop early after writing this many GB; 0 is no limit")
	flags.IntVar(&b.plan.Threads, "threads", max(1, runtime.NumCPU()/2), "threads that make the load")
	return cmd
}

func (b *benchmark) run(cmd *cobra.Command, _ []string) error {
	if b.plan.Duration <= 0 {
		return fmt.Errorf("--duration %v is too short; it must be above 0", b.plan.Duration)
	}
	b.plan.Rate, b.plan.MaxBytes = b.megabytes*1e6, int64(b.gigabytes)*1e9
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// An interrupt must not come between making the topic and knowing that it has to be removed.
	err := b.administer(cmd.Context(), func(a admin) (err error) {
		name := "millrace-bench-" + strings.ToLower(rand.Text()[:8])
		b.plan.Topic, err = load.CreateTopic(a.ctx, b.brokers, name, b.shape, map[string]string{"compression.type": "producer"})
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(b.measure(ctx, cmd.OutOrStdout()), b.plan.Topic.Delete(ctx))
}

func (b *benchmark) measure(ctx context.Context, out io.Writer) error {
	result, err := load.Run(ctx, b.plan)
	if err != nil {
		return err
	}
	if err := b.plan.Topic.Verify(ctx); err != nil {
		return err
	}
	table := newTable(out, "SIDE", "MB/S", "RECORDS/S", "P50 MS", "P99 MS", "P99.9 MS", "MAX MS")
	line := func(side string, records int64, latency *load.Histogram) {
		rate := float64(records) / result.Elapsed.Seconds()
		fmt.Fprintf(table, "%s\t%.1f\t%.0f", side, rate*float64(b.shape.ValueBytes)/1e6, rate)
		for _, percent := range []float64{50, 99, 99.9, 100} {
			fmt.Fprintf(table, "\t%.2f", latency.Percentile(percent).Seconds()*1e3)
		}
		fmt.Fprintln(table)
	}
	line("produce", result.Measured.Produced, &result.Ack)
	if b.plan.Consumers > 0 {
		line("consume", result.Measured.Consumed, &result.Delivery)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(out, "%d records acknowledged, and as many stored; %.1f s measured\n", result.Total.Produced, result.Elapsed.Seconds())
	return nil
}
