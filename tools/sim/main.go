// Command sim runs production brokers on one goroutine, from a seed, on disks that lose what was not flushed. It drives
// them through Kafka frames, and checks every answer against a ledger of what they have promised.
//
// A history is either a lone node's, whose boots end in power cuts, kills, I/O errors and clean stops, or a cluster's,
// which adds a faulty network, wiped and damaged disks, and a watch on Raft's rules. A cluster may have a cloud tier.
package main

import (
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"time"
)

// gcPercent suits histories, which are small and make much garbage.
const gcPercent = 400

// options says which histories to run: one for each seed from the first, until there have been enough seeds or, of a
// lone node, enough power cuts.
type options struct {
	seed    uint64
	cluster bool
	tier    bool // the clusters have a cloud tier
	seeds   int
	cuts    int
	noFlush bool
	trace   io.Writer // nil for none
}

func main() {
	var o options
	flag.Uint64Var(&o.seed, "seed", 1, "the first seed")
	flag.BoolVar(&o.cluster, "cluster", false, "simulate clusters, not a lone node")
	flag.BoolVar(&o.tier, "tier", false, "simulate clusters that have a cloud tier, on a faulty store")
	flag.IntVar(&o.seeds, "seeds", 300, "with --cluster or --tier, run this many seeds")
	flag.IntVar(&o.cuts, "cuts", 1000, "for a lone node, run seeds until there have been this many power cuts")
	flag.BoolVar(&o.noFlush, "no-flush", false, "make the disks ignore flushes, which must fail the run")
	trace := flag.Bool("trace", false, "run one seed, and print its faults, Raft states, disk operations and broker log")
	flag.Parse()
	if flag.NArg() > 0 || o.cuts < 0 || o.seeds < 1 {
		fmt.Fprintln(os.Stderr, "sim takes flags only, --seeds must be positive and --cuts not negative; see --help")
		os.Exit(2)
	}
	o.cluster = o.cluster || o.tier
	if *trace {
		o.trace, o.cuts, o.seeds = os.Stdout, 0, 1
	} else {
		slog.SetDefault(slog.New(slog.DiscardHandler))
	}
	debug.SetGCPercent(gcPercent)
	began := time.Now()
	total, err := run(o)
	total.print(os.Stdout, o)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Printf("no promise was broken, in %v\n", time.Since(began).Round(time.Second))
}

// run takes the seeds in rounds, so that its result does not depend on the number of cores.
func run(o options) (total counts, err error) {
	cores := make(chan struct{}, runtime.GOMAXPROCS(0))
	for {
		round := 16
		if o.cluster {
			round = min(64, o.seeds-total[seeds])
		} else if o.cuts == 0 {
			round = 1
		}
		results, first := make([]result, round), o.seed+uint64(total[seeds])
		var running sync.WaitGroup
		for i := range results {
			cores <- struct{}{}
			running.Go(func() {
				results[i] = runHistory(first+uint64(i), o)
				<-cores
			})
		}
		running.Wait()
		for _, r := range results {
			if total.add(&r.counts); r.err != nil || o.cluster && total[seeds] == o.seeds || !o.cluster && total[powerCuts] >= o.cuts {
				return total, r.err
			}
		}
	}
}
