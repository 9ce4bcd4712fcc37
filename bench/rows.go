package bench

import (
	"context"
	"fmt"

	"millrace/bench/load"
)

const (
	latencyRow   = 9
	footprintRow = 11
	stockRow     = 12
)

var (
	bulk     = load.Shape{Producers: 4, Partitions: 16, Batches: 1, Records: 512, ValueBytes: 1000}
	ordinary = load.Shape{Producers: 32, Partitions: 100, Batches: 1, Records: 16, ValueBytes: 1000}
	keyed    = load.Shape{Producers: 100, Partitions: 500, Batches: 16, Records: 1, ValueBytes: 1000}
	small    = load.Shape{Producers: 8, Partitions: 16, Batches: 1, Records: 1024, ValueBytes: 100}
	single   = load.Shape{Producers: 256, Partitions: 16, Batches: 1, Records: 1, ValueBytes: 100}
)

// A variant is one way of running a row. Every row but the stock clients' has the plain one.
const (
	plain        = "plain"
	flushing     = "flush.messages=1"
	unlimited    = "no memory limit"
	shortSession = "a 2 s session"
	paused       = "SIGSTOP for 400 ms"
)

// row is a load, and the lines of the table that it yields.
type row struct {
	number int
	name   string
	run    func(context.Context, *session) error
	lines  []line
}

// line compares one metric of Millrace with a baseline, which is normally the same metric of Kafka.
type line struct {
	label   string
	metric  metric
	target  float64  // how many times better Millrace must be; 0 is none
	variant string   // Millrace's
	against []string // Kafka's variants, of which the best counts
	ownRow  int      // if set, the baseline is Millrace's own figure in that row

	// alone, if set, gives the cells after the label of a line in which Kafka has no part.
	alone func(*rowResult) []string
}

var rows = []row{
	{1, "bulk", writes{shape: bulk, flush: true}.run, withFlushing(throughput(1.5, 2))},
	{2, "ordinary", writes{shape: ordinary, flush: true, scale: true}.run, withFlushing(throughput(2.5, 4))},
	{3, "keyed", writes{shape: keyed, flush: true}.run, withFlushing(throughput(4, 6))},
	{4, "small", writes{shape: small}.run, perRecord("record", 2, 2.5)},
	{5, "single", writes{shape: single}.run, perRecord("request", 2, 4)},
	{6, "two cores", writes{shape: ordinary, shared: true}.run, throughput(2, 3)},
	{7, "fan-out", writes{shape: ordinary, consumers: 3}.run, throughput(2.5, 4)},
	{8, "catch-up", catchUp, throughput(1, 2)},
	{latencyRow, "latency", latency{}.run, latencies(0.5, 3)},
	{10, "disturbed", latency{replay: 500e6}.run, append(latencies(1, 10),
		line{label: "p99, ms, against our own row 9", metric: p99, target: 0.5, variant: plain, ownRow: latencyRow},
		compare("replayed MB/s", replayRate, 0, unlimited))},
	{footprintRow, "footprint", footprint, []line{
		compare("restart to first answer, s", restartTime, 20),
		compare("idle memory, MB", idleMemory, 10),
		compare("create 9,000 partitions, s", createTime, 10),
		compare("recover them after kill -9, s", recoverTime, 10),
	}},
	{stockRow, "stock clients", stockClients, stockLines()},
	{13, "replicated", replicated, append(throughput(5, 5), compare("elections", elections, 0))},
	{14, "failover", failover, []line{
		compare("kill -9, s", killTime, 20),
		compare("SIGSTOP, s", stopTime, 10),
		kafkaWith(shortSession, "kill -9, s", killTime),
		kafkaWith(shortSession, "SIGSTOP, s", stopTime),
		{label: "elections after " + paused, metric: elections, variant: paused},
	}},
	{15, "idle cost", idleCost, []line{
		compare("CPU of all nodes, % of a core", idleCPU, 20),
		compare("CPU of the whole machine, % of a core", idleMachine, 0),
		compare("memory of the largest node, MB", idleMemory, 5),
		compare("elections", elections, 0),
	}},
	{17, "cold read", coldRead, throughput(2, 2)},
	{18, "S3 replay", s3Replay, s3ReplayLines},
	{19, "tier beside writes", tierBesideWrites, besideWritesLines},
}

func compare(label string, m metric, target float64, alsoAgainst ...string) line {
	return line{label: label, metric: m, target: target, variant: plain, against: append([]string{plain}, alsoAgainst...)}
}

func throughput(perSecond, perCPU float64) []line {
	return []line{
		compare("MB/s", byteRate, perSecond),
		compare("CPU-s per GB", cpuPerGB, perCPU),
		compare("disk bytes per byte", diskPerByte, 0),
	}
}

func perRecord(unit string, perSecond, perCPU float64) []line {
	return []line{
		compare(unit+"s/s", recordRate, perSecond),
		compare("CPU-µs per "+unit, cpuPerRecord, perCPU),
		compare("disk bytes per byte", diskPerByte, 0),
	}
}

func withFlushing(lines []line) []line { return append(lines, kafkaWith(flushing, "MB/s", byteRate)) }

// kafkaWith sets Millrace on its defaults against a variant of Kafka.
func kafkaWith(variant, label string, m metric) line {
	return line{label: label + ", Kafka with " + variant, metric: m, variant: plain, against: []string{variant}}
}

func latencies(median, tail float64) []line {
	return []line{
		compare("p50, ms", p50, median, unlimited),
		compare("p99, ms", p99, tail, unlimited),
		compare("p99.9, ms", p999, tail, unlimited),
	}
}

func shardsVariant(shards int) string { return fmt.Sprintf("shards=%d", shards) }
