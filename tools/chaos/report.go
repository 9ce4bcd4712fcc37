package main

import (
	"fmt"
	"time"
)

// report prints the counts of a run that passed.
func (t *trial) report(deck []fault) {
	fmt.Fprintf(t.out, "\n%-17s %6s %9s %9s  %s\n", "FAULT", "ROUNDS", "ELECTIONS", "CAUGHT UP", "LONGEST STALL, PRODUCER/CONSUMERS")
	for _, f := range deck {
		if o, dealt := t.outcomes[f.name]; dealt {
			fmt.Fprintf(t.out, "%-17s %6d %9d %7.1f s  %v\n", f.name, o.rounds, o.elections, o.recovery.Seconds(), o.stalls)
		}
	}
	tally := t.load.ledger.Tally()
	fmt.Fprintf(t.out, "\npassed in %v with --seed %d: nothing lost, invented, duplicated, reordered or missed, and offsets are dense\n",
		time.Since(t.began).Round(time.Second), t.seed)
	fmt.Fprintf(t.out, "%10d records acknowledged (%d MB), of %d sent\n", tally.Acknowledged, tally.Bytes/1e6, tally.Sent)
	fmt.Fprintf(t.out, "%10d consumed by the two groups\n%10d consumed again after a rebalance\n", tally.Consumed, tally.Repeated)
	fmt.Fprintf(t.out, "%10d read back, with each node stopped in turn\n", tally.Audited)
	for c := range libraries {
		fmt.Fprintf(t.out, "%10d errors that %v's consumers saw and got over\n", t.load.disturbances[c], c)
	}
	if t.rolling {
		fmt.Fprintf(t.out, "%10d restarts, after each of which all leaders were back within %.1f s\n", t.rounds*nodes, t.slowestReturn.Seconds())
	} else {
		fmt.Fprintf(t.out, "%10d packets dropped\n", t.dropped)
	}
}
