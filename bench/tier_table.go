package bench

import (
	"fmt"
	"slices"
)

const (
	plainRate       metric = "plain GET MB/s"
	serverBusy      metric = "S3 server busy %"
	getsPerGB       metric = "GETs/GB"
	fetchedPerByte  metric = "bucket B/B"
	seekTrips       metric = "round trips"
	coldSeek        metric = "cold seek ms"
	slowestColdSeek metric = "slowest cold seek ms"
	cachedSeek      metric = "cached seek p99 ms"
	uploadedRate    metric = "uploaded MB/s"
	mergedRate      metric = "merged MB/s"
	uploadLag       metric = "upload lag s"
)

var tierMetrics = []metric{plainRate, serverBusy, getsPerGB, fetchedPerByte, seekTrips, coldSeek, slowestColdSeek, cachedSeek, uploadedRate, mergedRate, uploadLag}

var s3ReplayLines = []line{
	bounded("MB/s", byteRate, 400),
	againstOwn("MB/s, against parallel plain GETs", byteRate, plain, plainRate, 0.8),
	bounded("GETs per GB", getsPerGB, 256),
	shown("bytes fetched per byte", fetchedPerByte),
	shown("CPU-s per GB", cpuPerGB),
	shown("the S3 server's part of the load, % of its cores", serverBusy),
	bounded("cold seek, most round trips", seekTrips, 3),
	shown("cold seek, median, ms", coldSeek),
	shown("cold seek, slowest, ms", slowestColdSeek),
	bounded("cached seek, p99, ms", cachedSeek, 10),
}

var besideWritesLines = []line{
	againstOwn("p50, ms, against our own with no tier", p50, untiered, p50, 0),
	againstOwn("p99, ms, against our own with no tier", p99, untiered, p99, 1/1.5),
	againstOwn("p99.9, ms, against our own with no tier", p999, untiered, p999, 0),
	shown("uploaded MB/s", uploadedRate),
	shown("merged MB/s", mergedRate),
	// An upload is still on its way for about a second after it comes due.
	bounded("longest overdue upload as a round ends, s", uploadLag, 2),
}

func (r row) millraceOnly() bool {
	return !slices.ContainsFunc(r.lines, func(l line) bool { return l.alone == nil })
}

func shown(label string, m metric) line {
	return line{label: label, alone: func(r *rowResult) []string { return []string{"-", r.figure(plain, m).String(), "", "", ""} }}
}

// bounded holds a rate to at least the bound, and any other figure to at most.
func bounded(label string, m metric, bound float64) line {
	return line{label: label, alone: func(r *rowResult) []string {
		ours, target, met := r.figure(plain, m), "at most", ""
		if m.perSecond() {
			target = "at least"
		}
		if ours.samples > 0 {
			met = ownVerdict(m, m.advantage(ours, spread{median: bound}), 1, r)
		}
		return []string{"-", ours.String(), "", fmt.Sprintf("%s %g", target, bound), met}
	}}
}

// againstOwn takes its baseline from the same row of Millrace.
func againstOwn(label string, m metric, variant string, baseline metric, target float64) line {
	return line{label: label, alone: func(r *rowResult) []string {
		theirs, ours := r.figure(variant, baseline), r.figure(plain, m)
		var ratio, wanted, met string
		if target > 0 {
			wanted = fmt.Sprintf("%.3gx", target)
		}
		if theirs.median > 0 && ours.median > 0 {
			if ratio = ratioCell(m.advantage(ours, theirs)); target > 0 {
				met = ownVerdict(m, m.advantage(ours, theirs), target, r)
			}
		}
		return []string{theirs.String(), ours.String(), ratio, wanted, met}
	}}
}

func ownVerdict(m metric, ratio, target float64, r *rowResult) string {
	return line{metric: m, target: target, variant: plain}.verdict(ratio, r, r)
}
