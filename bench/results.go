package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

const resultsVersion = 1

// metric names a figure of a round. Bytes are record values, and MB and GB are powers of ten.
type metric string

const (
	byteRate     metric = "MB/s"
	recordRate   metric = "records/s"
	replayRate   metric = "replayed MB/s"
	cpuPerGB     metric = "CPU-s/GB"
	cpuPerRecord metric = "CPU-µs/record"
	processPerGB metric = "process CPU-s/GB"
	loadPerGB    metric = "load CPU-s/GB"
	brokerBusy   metric = "broker busy %"
	loadBusy     metric = "load busy %"
	diskWrites   metric = "disk write MB/s"
	diskReads    metric = "disk read MB/s"
	diskPerByte  metric = "disk B/B"
	p50          metric = "p50 ms"
	p99          metric = "p99 ms"
	p999         metric = "p99.9 ms"
	restartTime  metric = "restart s"
	idleMemory   metric = "idle MB"
	createTime   metric = "create s"
	recoverTime  metric = "recover s"
	killTime     metric = "s after kill -9"
	stopTime     metric = "s after SIGSTOP"
	idleCPU      metric = "idle CPU %"
	idleMachine  metric = "machine CPU %"
	elections    metric = "elections"
)

// shownInProgress also gives the order.
var shownInProgress = []metric{byteRate, recordRate, p50, p99, p999, replayRate, cpuPerGB, processPerGB, loadPerGB,
	brokerBusy, loadBusy, diskWrites, diskReads, diskPerByte, restartTime, idleMemory, createTime, recoverTime,
	killTime, stopTime, idleCPU, idleMachine, elections}

func (m metric) perSecond() bool { return m == byteRate || m == recordRate || m == replayRate }

func (m metric) format(value float64) string {
	if m == elections {
		return strconv.Itoa(int(value))
	}
	return digits(value)
}

type round map[metric]float64

// fioSamples are the disk's speeds in MB/s, taken before the rows of one run.
type fioSamples struct{ Write, Read []float64 }

type rowResult struct {
	At            time.Time
	Setup         string
	MemoryLimited bool
	Fio           fioSamples
	Variants      map[string][]round
}

// results is one broker's latest figures for each row.
type results struct {
	Version int
	Broker  string
	Rows    map[int]*rowResult
}

func resultsPath(dir, broker string) string { return filepath.Join(dir, broker+".json") }

func loadResults(dir, broker string) (*results, error) {
	r := &results{Version: resultsVersion, Broker: broker, Rows: map[int]*rowResult{}}
	path := resultsPath(dir, broker)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err == nil {
		err = json.Unmarshal(data, r)
	}
	if err == nil && (r.Version != resultsVersion || r.Broker != broker || r.Rows == nil) {
		err = fmt.Errorf("it does not hold version %d figures of %s", resultsVersion, broker)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use %s; remove it to start afresh: %w", path, err)
	}
	return r, nil
}

func (r *results) save(dir string) error {
	data, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(resultsPath(dir, r.Broker), data, 0o644)
}

// spread sums up the rounds of one metric. Its zero value is "not measured".
type spread struct {
	median, least, most float64
	samples             int
}

func spreadOf(values []float64) spread {
	n := len(values)
	if n == 0 {
		return spread{}
	}
	sorted := slices.Sorted(slices.Values(values))
	return spread{median: (sorted[(n-1)/2] + sorted[n/2]) / 2, least: sorted[0], most: sorted[n-1], samples: n}
}

// figure may be asked of a row that was never run.
func (r *rowResult) figure(variant string, m metric) spread {
	if r == nil {
		return spread{}
	}
	var values []float64
	for _, figures := range r.Variants[variant] {
		if value, ok := figures[m]; ok {
			values = append(values, value)
		}
	}
	return spreadOf(values)
}

// elections is the sum of those in a variant's rounds. It may be asked of a row that was never run.
func (r *rowResult) elections(variant string) (total float64, counted bool) {
	if r.figure(variant, elections).samples == 0 {
		return 0, false
	}
	for _, figures := range r.Variants[variant] {
		total += figures[elections]
	}
	return total, true
}
