// Package bench runs Apache Kafka and Millrace in turn under the same loads, and compares them in a table.
//
// Each broker's figures are kept, row by row, in a JSON file of its own, so the two halves can be run apart.
// docs/performance.md describes the method. Run pins the calling process to cores and leaves it so.
package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"millrace/bench/launch"
	"millrace/bench/machine"
)

const (
	kafkaName    = "kafka"
	millraceName = "millrace"
)

// Options says what to run.
type Options struct {
	Rows       []int  // empty is all
	Only       string // "kafka" or "millrace"; empty is both
	ReuseKafka bool   // run Kafka only on rows that have no figures yet
	TableOnly  bool   // run nothing
	Rounds     int
	Round      time.Duration // the measured time of each
	Warm       time.Duration // for Kafka's JIT
	ColdBytes  int64         // the backlog that is evicted to the tier
	Settings   []string      // "key=value", for both brokers
	Binary     string        // of Millrace
	Dir        string        // the brokers' data goes beneath it, and is removed afterwards
	Results    string        // folder for the figures, the brokers' logs and the table
	Progress   io.Writer
}

func (o Options) check() error {
	for _, number := range o.Rows {
		if !slices.ContainsFunc(rows, func(r row) bool { return r.number == number }) {
			return fmt.Errorf("there is no row %d: choose from 1 to 15 and 17 to 19", number)
		}
	}
	switch {
	case o.Only != "" && o.Only != kafkaName && o.Only != millraceName:
		return fmt.Errorf("there is no broker %q: choose %s or %s", o.Only, kafkaName, millraceName)
	case o.Rounds < 1 || o.Round <= 0:
		return errors.New("rounds and seconds must be above 0")
	case o.ColdBytes < minColdBytes:
		return fmt.Errorf("the cold backlog must be %g GiB or more", float64(minColdBytes)/(1<<30))
	case o.Warm < 0:
		return errors.New("the warm-up must be 0 or longer")
	}
	if _, err := os.Stat(o.Binary); err != nil && o.runs(millraceName) {
		return fmt.Errorf("no Millrace to run; `make build` makes it: %w", err)
	}
	return nil
}

func (o Options) runs(broker string) bool { return !o.TableOnly && (o.Only == "" || o.Only == broker) }

func (o Options) selected() []row {
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool {
		return len(o.Rows) > 0 && !slices.Contains(o.Rows, r.number)
	})
}

// Run measures, and writes the table to out and to table.md in the results folder.
func Run(ctx context.Context, o Options, out io.Writer) error {
	if err := o.check(); err != nil {
		return err
	}
	kafka, kafkaErr := loadResults(o.Results, kafkaName)
	millrace, millraceErr := loadResults(o.Results, millraceName)
	if err := errors.Join(kafkaErr, millraceErr, os.MkdirAll(o.Results, 0o755), os.MkdirAll(o.Dir, 0o755)); err != nil {
		return err
	}
	cores, err := machine.AllowedCores()
	if err != nil {
		return err
	}
	if len(cores) < 2 {
		return errors.New("the benchmark needs two cores or more: one for the broker and one for the load")
	}
	// With a processor to spare, the runtime leaves the load's threads alone while they are in system calls.
	runtime.GOMAXPROCS(len(cores) + 1)

	for _, half := range []*results{kafka, millrace} {
		todo := o.selected()
		if half == kafka {
			todo = slices.DeleteFunc(todo, func(r row) bool { return r.millraceOnly() || o.ReuseKafka && kafka.Rows[r.number] != nil })
		}
		if o.runs(half.Broker) && len(todo) > 0 {
			if err := runHalf(ctx, o, cores, half, todo); err != nil {
				return fmt.Errorf("%s: %w", half.Broker, err)
			}
		}
	}
	text := table(o.selected(), kafka, millrace)
	if _, err := io.WriteString(out, text); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(o.Results, "table.md"), []byte(text), 0o644)
}

// runHalf saves after every row, so that a failure costs one row only.
func runHalf(ctx context.Context, o Options, cores machine.Cores, half *results, todo []row) (err error) {
	s, err := newSession(ctx, o, cores, half.Broker)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	// The footprint row starts brokers of its own; following the stock clients, it costs Kafka no second warm-up.
	if i := slices.IndexFunc(todo, func(r row) bool { return r.number == stockRow }); i > 0 && todo[i-1].number == footprintRow {
		todo[i-1], todo[i] = todo[i], todo[i-1]
	}
	var done []*rowResult
	for _, r := range todo {
		s.row, s.result = r, &rowResult{Setup: s.setup, MemoryLimited: s.limited(), At: time.Now().UTC(), Variants: map[string][]round{}}
		if err := r.run(ctx, s); err != nil {
			return fmt.Errorf("row %d: %w", r.number, err)
		}
		s.say("row %d took %v", r.number, time.Since(s.result.At).Round(time.Second))
		half.Rows[r.number], done = s.result, append(done, s.result)
		for _, result := range done {
			result.Fio = s.fio
		}
		if err := half.save(o.Results); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) chooseProgram(ctx context.Context, broker string) (name string, err error) {
	if broker == millraceName {
		binary, err := filepath.Abs(s.options.Binary)
		s.program = launch.Millrace(binary)
		return "Millrace", err
	}
	kafka, err := launch.FetchKafka(ctx)
	if err != nil {
		return "", err
	}
	s.program = kafka
	return fmt.Sprintf("Kafka %s on JDK %d, warmed for %v or more,", launch.KafkaVersion, kafka.JavaVersion, s.options.Warm), nil
}
