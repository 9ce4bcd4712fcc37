// Command sim runs the production broker on one goroutine, from a seed, on a disk that loses what was not flushed. It
// drives it through Kafka frames, ends each boot with a power cut, a kill, an I/O error or a clean stop, and checks every
// answer against a ledger of what the broker has promised.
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

// options says which histories to run: one for each seed from the first, until they have had enough power cuts.
type options struct {
	seed    uint64
	cuts    int
	noFlush bool
	trace   io.Writer // nil for none
}

func main() {
	var o options
	flag.Uint64Var(&o.seed, "seed", 1, "the first seed")
	flag.IntVar(&o.cuts, "cuts", 1000, "run seeds until there have been this many power cuts; 0 runs one seed")
	flag.BoolVar(&o.noFlush, "no-flush", false, "make the disk ignore flushes, which must fail the run")
	trace := flag.Bool("trace", false, "print one seed's boots, disk operations and broker log")
	flag.Parse()
	if flag.NArg() > 0 || o.cuts < 0 {
		fmt.Fprintln(os.Stderr, "sim takes flags only, and --cuts must not be negative; see --help")
		os.Exit(2)
	}
	if *trace {
		o.trace, o.cuts = os.Stdout, 0
	} else {
		slog.SetDefault(slog.New(slog.DiscardHandler))
	}
	// The histories are small and make much garbage.
	debug.SetGCPercent(400)
	began := time.Now()
	total, err := run(o)
	total.print(os.Stdout)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Printf("no promise was broken, in %v\n", time.Since(began).Round(time.Second))
}

// run takes the seeds in rounds, so that its result does not depend on the number of cores.
func run(o options) (total counts, err error) {
	round := 16
	if o.cuts == 0 {
		round = 1
	}
	cores := make(chan struct{}, runtime.GOMAXPROCS(0))
	for seed := o.seed; ; seed += uint64(round) {
		results := make([]result, round)
		var running sync.WaitGroup
		for i := range results {
			cores <- struct{}{}
			running.Go(func() {
				results[i] = runHistory(seed+uint64(i), o)
				<-cores
			})
		}
		running.Wait()
		for _, r := range results {
			if total.add(&r.counts); r.err != nil || total[powerCuts] >= o.cuts {
				return total, r.err
			}
		}
	}
}

// event is something that a run counts, to show what it reached.
type event int

const (
	seeds event = iota
	boots
	powerCuts
	recoveryCuts
	kills
	ioErrors
	cleanStops
	recordsAcknowledged
	retriesRecognised
	recordsRead
	adminChanges
	directWrites
	journalsRecycled
	segmentsCompacted
	segmentsRemoved
	tombstonesGone
	fullRefusals
	fullStarts
	starvedStarts
	events
)

var eventNames = [events]string{
	"seeds", "boots", "power cuts", "  of them before the node was ready", "kills", "stops at an I/O error", "clean stops",
	"records acknowledged", "retried batches that were in the log already", "records read and checked",
	"admin changes and commits acknowledged", "direct writes", "journal files written again", "segments written by compaction",
	"segments removed", "deleted keys found wholly gone", "batches refused by a full disk", "starts on a full disk",
	"starts put off until the volume had free space",
}

type counts [events]int

func (c *counts) add(other *counts) {
	for e, n := range other {
		c[e] += n
	}
}

func (c *counts) print(w io.Writer) {
	for e, n := range c {
		fmt.Fprintf(w, "%10d  %s\n", n, eventNames[e])
	}
}
