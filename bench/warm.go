package bench

import (
	"context"
	"errors"
	"time"

	"millrace/bench/load"
	"millrace/bench/machine"
)

const (
	maxWarmUpBytes = 4 << 30 // for each shape, or each stretch

	// Three JVMs that share few cores need far longer than one. A cluster is warmed in stretches until its
	// compilers are all but idle, within a multiple of the time asked.
	stretchesPerWarmUp = 3
	longestWarmUp      = 6
	idleJITPercent     = 3
)

// warmUp loads Kafka, on all cores, for as long as was asked. A cluster may go on until longest.
func (s *session) warmUp(ctx context.Context, longest time.Duration) error {
	if !s.isKafka() || s.options.Warm == 0 {
		return nil
	}
	s.say("warming up")
	if err := s.pinLoad(s.allCores); err != nil {
		return err
	}
	if len(s.nodes) > 1 {
		return s.warmCluster(ctx, longest)
	}
	return s.warmBroker(ctx)
}

// warmBroker shows the JIT every shape of load, whichever rows follow, so that a row's figures do not depend on those.
func (s *session) warmBroker(ctx context.Context) error {
	loads := []writes{{shape: single}, {shape: keyed}, {shape: ordinary}, {shape: ordinary, consumers: 3}, {shape: small}, {shape: bulk}}
	var topics []*load.Topic
	for _, w := range loads {
		topic, err := s.createTopic(ctx, w.shape, nil)
		if err != nil {
			return err
		}
		topics = append(topics, topic)
		plan := load.Plan{Topic: topic, Consumers: w.consumers, Threads: len(s.loadHalf),
			Duration: s.options.Warm / time.Duration(len(loads)), MaxBytes: maxWarmUpBytes}
		if _, err := load.Run(ctx, plan); err != nil {
			return err
		}
	}
	return s.deleteTopics(ctx, topics...)
}

func (s *session) warmCluster(ctx context.Context, longest time.Duration) error {
	topic, err := s.createTopic(ctx, ordinary, nil)
	if err != nil {
		return err
	}
	replicas := int64(len(s.nodes))
	plan := load.Plan{Topic: topic, Threads: len(s.loadHalf), Duration: s.options.Warm / stretchesPerWarmUp, MaxBytes: maxWarmUpBytes / replicas}
	for began := time.Now(); time.Since(began) < longest && topic.Bytes()*replicas < maxRoundBytes; {
		percent, err := s.warmStretch(ctx, plan)
		if err != nil {
			return err
		}
		s.say("after %v, the JIT takes %.1f%% of the brokers' CPU", time.Since(began).Round(time.Second), percent)
		if percent < idleJITPercent && time.Since(began) >= s.options.Warm {
			break
		}
	}
	return s.deleteTopics(ctx, topic)
}

// warmStretch runs the plan, and returns the compilers' share of the brokers' CPU meanwhile.
func (s *session) warmStretch(ctx context.Context, plan load.Plan) (percent float64, err error) {
	const compilers = "Compiler" // HotSpot's threads are "C1 CompilerThread0" and so on
	start := s.sample()
	before, beforeErr := machine.ThreadTime(compilers, s.nodes.Pids()...)
	_, loadErr := load.Run(ctx, plan)
	after, afterErr := machine.ThreadTime(compilers, s.nodes.Pids()...)
	spent, err := s.sample().Since(start)
	return 100 * (after - before).Seconds() / spent.Process.Seconds(), errors.Join(loadErr, beforeErr, afterErr, err)
}
