package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"millrace/bench/launch"
	"millrace/bench/load"
)

const (
	kcat = "kcat (librdkafka)"

	sampleValues  = 10_000 // the tools send them over and over
	stockValueLen = 1000
	// Stock clients are slow, so a round is sized by bytes: this many for each second asked.
	stockBytesPerSecond = 40e6
)

// stockTopic's producers are the tools; only its number of partitions matters.
var stockTopic = load.Shape{Producers: 1, Partitions: 16, Batches: 1, Records: 1, ValueBytes: stockValueLen}

// stockJob is what a client writes, and then reads.
type stockJob struct {
	addr, topic, codec string
	kafka              *launch.Kafka
	sample             []byte // lines
	samplePath         string
	repeats            int
}

func (j stockJob) records() int { return j.repeats * sampleValues }

type stockCase struct {
	client string
	run    func(context.Context, stockJob) error
	codec  string
	target float64
	optOut bool // on a topic that does not decode compressed batches, which only Millrace has
}

// kcat stands in for librdkafka's rdkafka_performance, which neither Debian nor conda-forge ships.
// It goes first, so that Kafka has compiled its codecs before the slower Java rounds.
func stockCases() (cases []stockCase) {
	for _, c := range []stockCase{{client: kcat, run: runKcat}, {client: "Java perf tools", run: runJavaTools}} {
		cases = append(cases,
			stockCase{c.client, c.run, "none", 2, false},
			stockCase{c.client, c.run, "lz4", 1.5, false},
			stockCase{c.client, c.run, "lz4", 0, true},
			stockCase{c.client, c.run, "zstd", 1, false},
			stockCase{c.client, c.run, "zstd", 0, true})
	}
	return cases
}

func (c stockCase) kafkaVariant() string { return c.client + ", codec " + c.codec }

func (c stockCase) variant() string {
	if c.optOut {
		return c.kafkaVariant() + ", compression.verify=false"
	}
	return c.kafkaVariant()
}

func stockLines() (lines []line) {
	for _, c := range stockCases() {
		lines = append(lines, line{label: "CPU-s per GB: " + c.variant(), metric: cpuPerGB, target: c.target,
			variant: c.variant(), against: []string{c.kafkaVariant()}})
	}
	return lines
}

func stockClients(ctx context.Context, s *session) (err error) {
	job := stockJob{sample: jsonLines(), samplePath: filepath.Join(s.dir, "values.jsonl"),
		repeats: max(1, int(s.options.Round.Seconds()*stockBytesPerSecond/(sampleValues*stockValueLen)))}
	if job.kafka, err = launch.FetchKafka(ctx); err != nil {
		return err
	}
	if err := os.WriteFile(job.samplePath, job.sample, 0o644); err != nil {
		return err
	}
	if err := s.place(ctx, s.brokerHalf, s.loadHalf); err != nil {
		return err
	}
	for _, c := range stockCases() {
		if c.optOut && s.isKafka() {
			continue
		}
		if err := s.stockRounds(ctx, c, job); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) stockRounds(ctx context.Context, c stockCase, job stockJob) error {
	configs := map[string]string{}
	if c.optOut {
		configs["compression.verify"] = "false"
	}
	var topics []*load.Topic
	measure := func() (round, error) {
		topic, err := s.createTopic(ctx, stockTopic, configs)
		if err != nil {
			return nil, err
		}
		topics = append(topics, topic)
		job.addr, job.topic, job.codec = s.broker().Addr, topic.Name, c.codec
		spent, err := s.spend(func() error { return c.run(ctx, job) })
		if err != nil {
			return nil, err
		}
		stored, err := topic.Records(ctx)
		if err == nil && stored != int64(job.records()) {
			err = fmt.Errorf("the topic holds %d records, but %d were sent", stored, job.records())
		}
		return costs(spent, int64(job.records())*stockValueLen), err
	}
	// Kafka's JIT gets a round of each codec and of each client that it has not met.
	if s.isKafka() && s.options.Warm > 0 && (c.client == kcat || c.codec == "none") {
		if _, err := measure(); err != nil {
			return err
		}
	}
	if err := s.rounds(c.variant(), measure); err != nil {
		return err
	}
	return s.deleteTopics(ctx, topics...)
}

func runKcat(ctx context.Context, j stockJob) error {
	produce := exec.CommandContext(ctx, "kcat", "-b", j.addr, "-t", j.topic, "-P", "-X", "compression.codec="+j.codec)
	var input []io.Reader
	for range j.repeats {
		input = append(input, bytes.NewReader(j.sample))
	}
	produce.Stdin = io.MultiReader(input...)
	if _, err := output(produce); err != nil {
		return err
	}
	dots, err := output(exec.CommandContext(ctx, "kcat", "-b", j.addr, "-t", j.topic, "-C", "-q", "-e", "-c", strconv.Itoa(j.records()), "-f", "."))
	if err == nil && len(dots) != j.records() {
		err = fmt.Errorf("kcat read %d of %d records", len(dots), j.records())
	}
	return err
}

func runJavaTools(ctx context.Context, j stockJob) error {
	tool := func(class string, args ...string) (string, error) {
		common := []string{"--bootstrap-server", j.addr, "--topic", j.topic, "--num-records", strconv.Itoa(j.records())}
		return output(j.kafka.Tool(ctx, "org.apache.kafka.tools."+class, append(common, args...)...))
	}
	if _, err := tool("ProducerPerformance", "--throughput", "-1", "--payload-file", j.samplePath, "--command-property", "compression.type="+j.codec); err != nil {
		return err
	}
	report, err := tool("ConsumerPerformance", "--group", j.topic)
	if err == nil && !strings.Contains(report, fmt.Sprintf(", %d, ", j.records())) {
		err = fmt.Errorf("the Java consumer did not read %d records:\n%s", j.records(), report)
	}
	return err
}

func output(cmd *exec.Cmd) (string, error) {
	var complaints strings.Builder
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s", cmd, err, complaints.String())
	}
	return string(out), nil
}

// jsonLines are events with repeated keys, small vocabularies and random ids, which compress as logs do.
func jsonLines() []byte {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	var lines []byte
	for i := range sampleValues {
		value := fmt.Appendf(nil, `{"id":"%016x","time":%d,"user":%d,"region":%q,"events":[`,
			random.Uint64(), 1_800_000_000_000+i*7, random.IntN(1e6), pick("eu-west", "eu-north", "us-east", "us-west", "ap-south"))
		for len(value) < stockValueLen {
			value = fmt.Appendf(value, `{"type":%q,"item":"sku-%05d","price":%d.%02d,"currency":%q,"status":%q},`,
				pick("view", "click", "add_to_cart", "purchase", "refund"), random.IntN(1e5), random.IntN(500), random.IntN(100),
				pick("EUR", "USD", "GBP"), pick("ok", "ok", "pending", "failed"))
		}
		lines = append(append(lines, value[:stockValueLen]...), '\n')
	}
	return lines
}
