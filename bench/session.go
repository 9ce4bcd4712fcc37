package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"millrace/bench/bucket"
	"millrace/bench/launch"
	"millrace/bench/load"
	"millrace/bench/machine"
)

const (
	memoryLimit  = 2 << 30
	deletionPoll = 50 * time.Millisecond
	deletionWait = 2 * time.Minute
)

// baseSettings go to both brokers.
var baseSettings = []string{
	// Leaving socket buffers to the kernel makes Kafka's bulk writes half as fast again.
	"socket.send.buffer.bytes=-1",
	"socket.receive.buffer.bytes=-1",
	"replica.socket.receive.buffer.bytes=-1",
	// These two only shorten the waits between rounds.
	"log.segment.delete.delay.ms=500",
	"group.initial.rebalance.delay.ms=0",
}

// session is one broker's half of the benchmark: its processes, their cgroups and its data, from row to row.
type session struct {
	options Options
	program launch.Program
	setup   string
	dir     string
	cgroups [clusterNodes]*machine.Cgroup // one for each node; nil where the user may not make them

	allCores, brokerHalf, loadHalf machine.Cores
	brokerCores, loadCores         machine.Cores // where they are now

	nodes   launch.Cluster
	backlog *load.Topic
	bucket  *bucket.Bucket // nil unless the row has an S3 server
	topics  int
	fio     fioSamples

	row    row
	result *rowResult
}

func newSession(ctx context.Context, o Options, cores machine.Cores, broker string) (*session, error) {
	half := len(cores) / 2
	s := &session{options: o, allCores: cores, brokerHalf: cores[:half], loadHalf: cores[half:]}
	name, err := s.chooseProgram(ctx, broker)
	if err != nil {
		return nil, err
	}
	hardware, err := machine.Describe()
	if err != nil {
		return nil, err
	}
	s.setup = fmt.Sprintf("%s on %d of %d cores of %s; rounds: %d of %v", name, half, len(cores), hardware, o.Rounds, o.Round)
	if len(o.Settings) > 0 {
		s.setup += "; with " + strings.Join(o.Settings, " ")
	}
	if s.dir, err = os.MkdirTemp(o.Dir, broker+"-"); err != nil {
		return nil, err
	}
	if s.cgroups[0], err = machine.NewCgroup(); err != nil {
		s.say("no memory limit, so throughput is not judged; docs/performance.md says how to allow one: %v", err)
	} else if err := s.limitMemory(); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *session) limitMemory() (err error) {
	for i := range s.cgroups {
		if i > 0 {
			if s.cgroups[i], err = s.cgroups[0].Sibling(fmt.Sprintf("-node%d", i+1)); err != nil {
				return err
			}
		}
		if err := s.cgroups[i].Limit(memoryLimit); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) close() error {
	err := errors.Join(s.discardNodes(), os.RemoveAll(s.dir))
	if s.limited() {
		err = errors.Join(err, s.cgroups[0].Remove())
	}
	return err
}

func (s *session) limited() bool { return s.cgroups[0] != nil }

// broker is the only node of a row that has no cluster.
func (s *session) broker() *launch.Broker { return s.nodes[0] }

func (s *session) sample() machine.Sample {
	sample := machine.Take(s.nodes.Pids()...)
	if s.bucket != nil {
		return sample.WithLoad(s.bucket.Pid())
	}
	return sample
}

func (s *session) isKafka() bool { return s.program.Name() == kafkaName }

func (s *session) say(format string, args ...any) {
	fmt.Fprintf(s.options.Progress, "%s %s: %s\n", time.Now().Format(time.TimeOnly), s.program.Name(), fmt.Sprintf(format, args...))
}

// rounds measures a variant of the current row as often as was asked.
func (s *session) rounds(variant string, measure func() (round, error)) error {
	for i := range s.options.Rounds {
		figures, err := measure()
		if err != nil {
			return fmt.Errorf("%s, round %d: %w", variant, i+1, err)
		}
		s.result.Variants[variant] = append(s.result.Variants[variant], figures)
		var shown []string
		for _, m := range slices.Concat(shownInProgress, tierMetrics) {
			if value, ok := figures[m]; ok {
				shown = append(shown, m.format(value)+" "+string(m))
			}
		}
		s.say("row %d, %s, round %d: %s", s.row.number, variant, i+1, strings.Join(shown, ", "))
	}
	return nil
}

// startNodes replaces the running nodes, if any, with one that holds no data for each cgroup. A nil one is no limit.
func (s *session) startNodes(ctx context.Context, cgroups []*machine.Cgroup, cores machine.Cores, settings ...string) (err error) {
	if err := s.discardNodes(); err != nil {
		return err
	}
	options := make([]launch.Options, len(cgroups))
	for i, cgroup := range cgroups {
		name := s.program.Name()
		if len(cgroups) > 1 {
			name += fmt.Sprintf("-row%d-node%d", s.row.number, i+1)
		}
		options[i] = launch.Options{Dir: filepath.Join(s.dir, name), Settings: slices.Concat(baseSettings, settings, s.options.Settings), CPUs: cores.Mask()}
		if cgroup != nil {
			options[i].Cgroup = cgroup.Dir
		}
	}
	if s.nodes, err = launch.StartCluster(ctx, s.program, options...); err != nil {
		return err
	}
	s.brokerCores = cores
	for _, node := range s.nodes {
		s.say("pid %d on cores %v at %s", node.Pid(), cores, node.Addr)
	}
	return nil
}

// discardNodes keeps only the logs. It is an error if a node had ended by itself.
func (s *session) discardNodes() error {
	if s.backlog != nil {
		s.backlog.Close()
	}
	nodes := s.nodes
	s.nodes, s.backlog = nil, nil
	err := nodes.Died()
	nodes.Kill()
	for _, node := range nodes {
		dir := filepath.Dir(node.LogPath())
		log, readErr := os.ReadFile(node.LogPath())
		err = errors.Join(err, readErr, os.WriteFile(filepath.Join(s.options.Results, filepath.Base(dir)+".log"), log, 0o644), os.RemoveAll(dir))
	}
	return err
}

// place is placeNodes for a lone broker.
func (s *session) place(ctx context.Context, brokerCores, loadCores machine.Cores) error {
	return s.placeNodes(ctx, 1, brokerCores, loadCores)
}

// placeNodes puts the brokers and the load on their cores. Kafka is started once and then moved, which keeps its
// compiled code. Millrace takes its number of shards from the cores it starts on, so it starts again.
func (s *session) placeNodes(ctx context.Context, nodes int, brokerCores, loadCores machine.Cores) error {
	switch {
	case s.isKafka() && len(s.nodes) != nodes:
		if err := s.startNodes(ctx, s.cgroups[:nodes], s.allCores); err != nil {
			return err
		}
		if err := s.warmUp(ctx, longestWarmUp*s.options.Warm); err != nil {
			return fmt.Errorf("warm up: %w", err)
		}
	case !s.isKafka() && (len(s.nodes) != nodes || !slices.Equal(brokerCores, s.brokerCores)):
		if err := s.startNodes(ctx, s.cgroups[:nodes], brokerCores); err != nil {
			return err
		}
	}
	if s.isKafka() {
		s.brokerCores = brokerCores
		for _, node := range s.nodes {
			if err := brokerCores.Pin(node.Pid()); err != nil {
				return err
			}
		}
	}
	return s.pinLoad(loadCores)
}

func (s *session) pinLoad(cores machine.Cores) error {
	s.loadCores = cores
	return cores.Pin(os.Getpid())
}

func (s *session) createTopic(ctx context.Context, shape load.Shape, configs map[string]string) (*load.Topic, error) {
	s.topics++
	topic, err := load.CreateTopic(ctx, s.nodes.Addrs(), fmt.Sprintf("bench%04d", s.topics), shape, configs)
	if err != nil || len(s.nodes) == 1 {
		return topic, err
	}
	if err := topic.AwaitLeaders(ctx); err != nil {
		topic.Close()
		return nil, err
	}
	return topic, nil
}

// deleteTopics returns once the partitions' folders are gone and the disk is quiet, so that none of that work is
// charged to the next round.
func (s *session) deleteTopics(ctx context.Context, topics ...*load.Topic) error {
	for _, topic := range topics {
		if err := topic.Delete(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, deletionWait)
	defer cancel()
	for _, topic := range topics {
		for {
			left, err := filepath.Glob(filepath.Join(s.dir, "*", filepath.Base(s.broker().DataDir), topic.Name+"-*"))
			if err != nil {
				return err
			}
			if len(left) == 0 {
				break
			}
			if err := wait(ctx, deletionPoll); err != nil {
				return fmt.Errorf("wait for the broker to remove %s: %w", left[0], err)
			}
		}
	}
	return machine.Settle(s.dir)
}

func (s *session) measureDisk(ctx context.Context, read bool) error {
	speed, err := machine.MeasureDisk(ctx, s.dir, read)
	if err != nil {
		return err
	}
	s.fio.Write = append(s.fio.Write, speed.Write)
	s.say("fio writes %s MB/s", digits(speed.Write))
	if read {
		s.fio.Read = append(s.fio.Read, speed.Read)
		s.say("fio reads %s MB/s", digits(speed.Read))
	}
	return machine.Settle(s.dir)
}

// spend is the machine's usage for a piece of work, up to the point where what it wrote is on the disk.
func (s *session) spend(work func() error) (machine.Usage, error) {
	if err := machine.Settle(s.dir); err != nil {
		return machine.Usage{}, err
	}
	before := s.sample()
	if err := work(); err != nil {
		return machine.Usage{}, err
	}
	if err := machine.Flush(s.dir); err != nil {
		return machine.Usage{}, err
	}
	return s.sample().Since(before)
}

func costs(spent machine.Usage, bytes int64) round {
	gb := float64(bytes) / 1e9
	return round{cpuPerGB: spent.Broker.Seconds() / gb, processPerGB: spent.Process.Seconds() / gb, loadPerGB: spent.Load.Seconds() / gb}
}
