package main

import (
	"fmt"
	"io"
)

// event is something that a run counts, to show what it reached.
type event int

const (
	// Those of a lone node only.
	journalsRecycled event = iota
	fullRefusals
	fullStarts
	starvedStarts

	seeds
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
	segmentsCompacted
	segmentsRemoved
	tombstonesGone

	// Those of a cluster only.
	secondsSimulated
	blackouts
	pauses
	clockJumps
	diskStalls
	splits
	resets
	slowLinks
	wipes
	bitsFlipped
	aimedFaults
	briefStalls
	failovers
	elections
	truncations
	refills
	damageFound
	setAside
	memberChanges
	grants
	forcedRecoveries
	settlings
	replicasCompared
	events
)

var eventNames = [events]string{
	"journal files written again", "batches refused by a full disk", "starts on a full disk", "starts put off until the volume had free space",

	"seeds", "boots", "power cuts", "  of them before the node was ready", "kills", "stops at an I/O error", "clean stops",
	"records acknowledged", "retried batches that were in the log already", "records read and checked",
	"admin changes and commits acknowledged", "direct writes", "segments written by compaction", "segments removed",
	"deleted keys found wholly gone",

	"seconds simulated", "power cuts of several nodes at once", "pauses", "clock jumps", "slow or stalled disks", "network partitions",
	"connections reset", "slow links", "disks wiped", "bits flipped", "faults aimed at a vote, an election, an append or a rewrite",
	"brief stalls that caused no election", "failovers within a second",
	"elections won", "logs truncated", "refills begun", "replicas found damaged",
	"damaged disks set aside", "membership changes", "pairs that went on with one member", "partitions recovered by force",
	"times that a cluster healed and slept", "replicas compared",
}

// eventsOf returns the range of the events that one kind of history can reach.
func eventsOf(cluster bool) (first, end event) {
	if cluster {
		return seeds, events
	}
	return 0, secondsSimulated
}

type counts [events]int

func (c *counts) add(other *counts) {
	for e, n := range other {
		c[e] += n
	}
}

func (c *counts) print(w io.Writer, cluster bool) {
	for e, end := eventsOf(cluster); e < end; e++ {
		fmt.Fprintf(w, "%10d  %s\n", c[e], eventNames[e])
	}
}
