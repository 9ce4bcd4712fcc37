package main

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
)

// tool builds the command for one of Kafka's tools, named within org.apache.kafka.tools.
func (s *suite) tool(ctx context.Context, class string, args ...string) *exec.Cmd {
	cmd := s.kafka.Tool(ctx, "org.apache.kafka.tools."+class, args...)
	// These runs are too short to repay the optimizing compiler.
	cmd.Args = slices.Insert(cmd.Args, 1, "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8")
	return cmd
}

// connected is tool for those that talk to the broker.
func (s *suite) connected(ctx context.Context, class string, args ...string) *exec.Cmd {
	return s.tool(ctx, class, append([]string{"--bootstrap-server", s.broker.Addr}, args...)...)
}

func (s *suite) consoleConsumer(ctx context.Context, group string, topics []string, args ...string) *exec.Cmd {
	return s.connected(ctx, "consumer.ConsoleConsumer", append(args, "--group", group, "--include", strings.Join(topics, "|"), "--from-beginning")...)
}

func (s *suite) javaConsole() client {
	const name = "java-console"
	return client{name: name, codecs: codecs, values: sampleValues,
		produce: func(ctx context.Context, topic, codec string, values []string) error {
			_, err := output(s.connected(ctx, "ConsoleProducer", withCodec([]string{"--topic", topic}, "--compression-codec", "", codec)...), values...)
			return err
		},
		consume: printed(func(ctx context.Context, topics []string, count int) ([]string, error) {
			return output(s.consoleConsumer(ctx, name, topics, "--max-messages", strconv.Itoa(count)))
		}),
	}
}

// javaPerf's producer makes its own values, which count from 0, and its consumer prints only how many it got.
func (s *suite) javaPerf() client {
	const name = "java-perf"
	return client{name: name, codecs: codecs,
		values: func(string) (values []string) {
			for i := range recordsPerTopic {
				values = append(values, strconv.Itoa(i))
			}
			return values
		},
		produce: func(ctx context.Context, topic, codec string, values []string) error {
			count := strconv.Itoa(len(values))
			args := []string{"--topic", topic, "--num-records", count, "--throughput", "-1", "--payload-monotonic"}
			return prints(s.connected(ctx, "ProducerPerformance", withCodec(args, "--command-property", "compression.type=", codec)...), count+" records sent")
		},
		consume: func(ctx context.Context, topics, want []string) error {
			count := strconv.Itoa(len(want))
			return prints(s.connected(ctx, "ConsumerPerformance", "--group", name, "--include", strings.Join(topics, "|"),
				"--num-records", count, "--timeout", "60000"), ", "+count+", ")
		},
	}
}

// prints runs a command whose output must hold each of the phrases, however it is spaced.
func prints(cmd *exec.Cmd, phrases ...string) error {
	out, err := output(cmd)
	if err != nil {
		return err
	}
	text := strings.Join(strings.Fields(strings.Join(out, " ")), " ")
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			return fmt.Errorf("no %q in:\n%s", phrase, strings.Join(out, "\n"))
		}
	}
	return nil
}

func (s *suite) topicTools(ctx context.Context) error {
	for _, step := range []struct {
		class, args string
		want        []string
	}{
		{"TopicCommand", "--create --partitions 2 --config retention.ms=7000000", []string{"Created topic tooled"}},
		{"ConfigCommand", "--alter --add-config compression.type=lz4", []string{"Completed updating config"}},
		{"ConfigCommand", "--describe", []string{"compression.type=lz4 sensitive=false", "retention.ms=7000000 sensitive=false"}},
		{"TopicCommand", "--describe", []string{"PartitionCount: 2", "compression.type=lz4", "Partition: 1 Leader: 1 Replicas: 1 Isr: 1"}},
	} {
		if err := prints(s.connected(ctx, step.class, strings.Fields(step.args+" --topic tooled")...), step.want...); err != nil {
			return fmt.Errorf("%s %s: %w", step.class, step.args, err)
		}
	}
	return nil
}

func (s *suite) groupTool(ctx context.Context) error {
	const name = "lagging"
	if err := s.createTopic(ctx, name, 1, nil); err != nil {
		return err
	}
	if err := s.write(ctx, name, sampleValues(name)[:10]); err != nil {
		return err
	}
	var offsets kadm.Offsets
	offsets.AddOffset(name, 0, 3, -1)
	if err := s.admin.CommitAllOffsets(ctx, name, offsets); err != nil {
		return err
	}
	return prints(s.connected(ctx, "consumer.group.ConsumerGroupCommand", "--describe", "--group", name), name+" "+name+" 0 3 10 7")
}
