// Parity is the differential test. It sends the same raw requests, ordinary and wrong, at every version that Millrace
// advertises, to Apache Kafka and to Millrace, and compares the answers field by field.
//
// A scenario is a function that talks to one broker. It runs once for each broker and version and leaves a transcript;
// normalize.go maps the values that differ by nature, and compare.go finds what still differs. To add an API, write its
// scenarios in the file of its family, or in a new one that allScenarios lists. Differences that are meant to be there
// go in deliberate.go and docs/compatibility.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"millrace/bench/launch"
)

// settings are what both brokers run with, beyond the launcher's own. They keep waits short and limits within reach.
var settings = []string{
	"num.partitions=2",
	"offsets.topic.num.partitions=4",
	"group.initial.rebalance.delay.ms=0",
	"group.min.session.timeout.ms=500",
	"group.max.size=3",
	"controller.quorum.append.linger.ms=0",
}

type options struct {
	millrace, millraceAddr, kafkaAddr string
	only                              string
	control, transcript               bool
}

func main() {
	var o options
	flag.StringVar(&o.millrace, "millrace", "bin/millrace", "the millrace `binary` to start")
	running := " already running at `host:port`, with " + strings.Join(settings, " ")
	flag.StringVar(&o.millraceAddr, "millrace-addr", "", "use the Millrace"+running)
	flag.StringVar(&o.kafkaAddr, "kafka-addr", "", "use the Kafka already running at `host:port`, with the same settings")
	flag.StringVar(&o.only, "run", "", "run only the scenarios whose names match this `regexp`, such as ^fetch/")
	flag.BoolVar(&o.control, "control", false, "put a second Kafka in Millrace's place: any difference is then a fault of a scenario")
	flag.BoolVar(&o.transcript, "transcript", false, "also print every answer of Kafka's")
	flag.Parse()
	if err := run(context.Background(), o); err != nil {
		fmt.Fprintln(os.Stderr, "parity:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	scenarios, err := choose(o.only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "millrace-parity-")
	if err != nil {
		return err
	}
	var started fleet
	defer func() {
		started.kill()
		_ = os.RemoveAll(dir) // a leftover in the temporary folder does not change the verdict
	}()
	var subject launch.Program = launch.Millrace(o.millrace)
	if o.control {
		subject = nil
	}
	millraceAddr, err := started.ensure(ctx, o.millraceAddr, subject, filepath.Join(dir, "millrace"))
	if err != nil {
		return err
	}
	kafkaAddr, err := started.ensure(ctx, o.kafkaAddr, nil, filepath.Join(dir, "kafka"))
	if err != nil {
		return err
	}
	return errors.Join(check(o, scenarios, kafkaAddr, millraceAddr), started.deaths())
}

func check(o options, scenarios []scenario, kafkaAddr, millraceAddr string) error {
	result, err := play(scenarios, kafkaAddr, millraceAddr)
	if err != nil {
		return err
	}
	if o.transcript {
		result.printTranscript(os.Stdout)
	}
	expected := deliberateDifferences
	if o.control {
		expected = nil
	}
	// Only a whole run against Millrace can show that something never happens.
	problems := result.judge(expected, o.only == "" && !o.control)
	for _, problem := range problems {
		fmt.Println(problem)
	}
	fmt.Println(result.summary())
	if len(problems) > 0 {
		return fmt.Errorf("%d problems", len(problems))
	}
	return nil
}

func choose(pattern string) ([]scenario, error) {
	only, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("--run: %w", err)
	}
	var names []string
	chosen := slices.DeleteFunc(allScenarios(), func(sc scenario) bool {
		names = append(names, sc.name)
		return !only.MatchString(sc.name)
	})
	if len(chosen) == 0 {
		return nil, fmt.Errorf("--run %q matches none of: %s", pattern, strings.Join(names, " "))
	}
	return chosen, nil
}

// fleet is the brokers that this process started.
type fleet []*launch.Broker

// ensure returns addr, or if that is empty starts the program and returns its address. A nil program is Kafka.
func (f *fleet) ensure(ctx context.Context, addr string, program launch.Program, dir string) (string, error) {
	if addr != "" {
		return addr, nil
	}
	if program == nil {
		kafka, err := launch.FetchKafka(ctx)
		if err != nil {
			return "", err
		}
		program = kafka
	}
	b, err := launch.Start(ctx, program, launch.Options{Dir: dir, Settings: settings})
	if err != nil {
		return "", err
	}
	*f = append(*f, b)
	return b.Addr, nil
}

func (f *fleet) deaths() (err error) {
	for _, b := range *f {
		err = errors.Join(err, b.Died())
	}
	return err
}

func (f *fleet) kill() {
	for _, b := range *f {
		b.Kill()
	}
}
