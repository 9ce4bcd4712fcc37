package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/bench/launch"
)

const (
	pollInterval = 100 * time.Millisecond
	errorTail    = 2000
)

type options struct{ binary, dir, python string }

// suite is the broker under test, and the means to run its clients.
type suite struct {
	dir    string
	broker *launch.Broker
	kafka  *launch.Kafka
	python string
	client *kgo.Client
	admin  *kadm.Client
}

func newSuite(ctx context.Context, o options) (s *suite, err error) {
	s = &suite{}
	if s.kafka, err = launch.FetchKafka(ctx); err != nil {
		return nil, err
	}
	if s.python, err = preparePython(ctx, o.python, filepath.Join(o.dir, "venv")); err != nil {
		return nil, err
	}
	if s.dir, err = os.MkdirTemp(o.dir, "run-"); err != nil {
		return nil, err
	}
	s.broker, err = launch.Start(ctx, launch.Millrace(o.binary), launch.Options{Dir: s.dir, Settings: []string{"log.cleaner.backoff.ms=200"}})
	if err != nil {
		return nil, err
	}
	if s.client, err = s.connect(); err != nil {
		return nil, s.finish(err)
	}
	s.admin = kadm.NewClient(s.client)
	return s, nil
}

// finish stops the broker, and removes its files unless something failed.
func (s *suite) finish(failure error) error {
	if s.client != nil {
		s.client.Close()
	}
	if err := errors.Join(failure, s.broker.Stop()); err != nil {
		return fmt.Errorf("%w\nthe data and the broker's log are in %s", err, s.dir)
	}
	return os.RemoveAll(s.dir)
}

func (s *suite) checks() []check {
	var checks []check
	for _, c := range []client{s.javaConsole(), s.javaPerf(), s.kcat(), s.franz(), s.pythonClient("confluent-kafka", codecs),
		s.pythonClient("kafka-python", nil), s.pythonClient("aiokafka", nil)} {
		what := "produce, consume in a group: " + strings.Join(c.settings(), ", ")
		checks = append(checks, check{c.name, what, func(ctx context.Context) error { return s.roundTrip(ctx, c) }})
	}
	return append(checks,
		check{"java-console", "cooperative-sticky rebalance, static member's return", s.rebalance},
		check{"DumpLogSegments", "a sealed and a compacted segment, every record", s.dumpSegments},
		check{"kafka-topics, kafka-configs", "create, alter, describe", s.topicTools},
		check{"kafka-consumer-groups", "describe with lag", s.groupTool})
}

func (s *suite) connect(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(s.broker.Addr))...)
}

func (s *suite) createTopic(ctx context.Context, name string, partitions int32, configs map[string]*string) error {
	_, err := s.admin.CreateTopic(ctx, partitions, 1, configs, name)
	return err
}

// output runs a command with the given lines as its input, and returns the lines that it printed.
func output(cmd *exec.Cmd, input ...string) ([]string, error) {
	var complaints bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(strings.Join(input, "\n")+"\n"), &complaints
	printed, err := cmd.Output()
	if err != nil {
		all := string(printed) + complaints.String()
		return nil, fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, all[max(0, len(all)-errorTail):])
	}
	return lines(string(printed)), nil
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// await tries until there is no error, and returns the last one if time runs out.
func await(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pollInterval):
		}
	}
}
