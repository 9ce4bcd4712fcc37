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

	// Those of a cluster with a cloud tier only.
	objectsUploaded
	objectsMerged
	objectsCompacted
	objectsExpired
	objectsDeleted
	objectsPurged
	uploadsAbandoned
	storeReads
	storeErrors
	lostReplies
	lateRequests
	turnedOn
	compactedTurnedOn
	adoptions
	coldFetches
	timeLookups
	surveys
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

	"objects uploaded", "objects made by merging", "objects made by compaction", "objects expired", "replaced, expired or orphaned objects deleted",
	"objects of deleted topics purged", "uploads abandoned", "reads from the store", "requests that the store failed", "replies of the store lost",
	"requests that outlived their process", "topics that had the tier turned on", "compacted topics that had it turned on",
	"partitions that adopted the bucket after a forced recovery", "audits' fetches from the bucket", "lookups by time checked", "surveys of the bucket checked",
}

// eventsOf returns the range of the events that one kind of history can reach.
func eventsOf(o options) (first, end event) {
	if o.tier {
		return seeds, events
	} else if o.cluster {
		return seeds, objectsUploaded
	}
	return 0, secondsSimulated
}

type counts [events]int

func (c *counts) add(other *counts) {
	for e, n := range other {
		c[e] += n
	}
}

func (c *counts) print(w io.Writer, o options) {
	for e, end := eventsOf(o); e < end; e++ {
		fmt.Fprintf(w, "%10d  %s\n", c[e], eventNames[e])
	}
}
