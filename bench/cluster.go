package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"millrace/bench/launch"
	"millrace/bench/load"
	"millrace/bench/machine"
)

const (
	clusterNodes = 3
	briefPause   = 400 * time.Millisecond
	calmTime     = 2 * time.Second // before a fault, and for an election to show after a brief pause
	idleRest     = 10 * time.Second
	idleRounds   = 2 // a round at rest is this many times as long as others, to take in more periodic work
)

var (
	failoverShape = load.Shape{Producers: 1, Partitions: 999, Batches: 1, Records: 1, ValueBytes: 100}
	idleShape     = load.Shape{Producers: 1, Partitions: 9000, Batches: 1, Records: 1, ValueBytes: 100}

	shortSessionSettings = []string{"broker.session.timeout.ms=2000", "broker.heartbeat.interval.ms=500"}
)

func replicated(ctx context.Context, s *session) error {
	if err := s.placeNodes(ctx, clusterNodes, s.brokerHalf, s.loadHalf); err != nil {
		return err
	}
	if err := s.measureDisk(ctx, false); err != nil {
		return err
	}
	return s.produceRounds(ctx, plain, ordinary, nil, load.Plan{})
}

// countElections adds to the figures of a round the elections that happened meanwhile. An election ends a load with
// an error, and then is the round's only figure.
func (s *session) countElections(ctx context.Context, topic *load.Topic, measure func() (round, error)) (round, error) {
	if len(s.nodes) == 1 {
		return measure()
	}
	before, err := topic.Epochs(ctx)
	if err != nil {
		return nil, err
	}
	figures, failure := measure()
	after, err := topic.Epochs(ctx)
	if err != nil || failure != nil && after == before {
		return nil, errors.Join(failure, err)
	}
	if failure != nil {
		s.say("an election spoilt the round: %v", failure)
		figures = round{}
	}
	figures[elections] = float64(after - before)
	return figures, nil
}

// shareCores starts a new cluster that shares all cores with the load, and has no memory limit.
func (s *session) shareCores(ctx context.Context, settings ...string) error {
	if err := s.pinLoad(s.allCores); err != nil {
		return err
	}
	return s.startNodes(ctx, make([]*machine.Cgroup, clusterNodes), s.allCores, settings...)
}

func failover(ctx context.Context, s *session) error {
	if err := s.failoverRounds(ctx, plain); err != nil || !s.isKafka() {
		return err
	}
	return s.failoverRounds(ctx, shortSession, shortSessionSettings...)
}

func (s *session) failoverRounds(ctx context.Context, variant string, settings ...string) error {
	if err := s.shareCores(ctx, settings...); err != nil {
		return err
	}
	// Timeouts set Kafka's pace here, so the shortest warm-up will do.
	if err := s.warmUp(ctx, s.options.Warm); err != nil {
		return err
	}
	topic, err := s.createTopic(ctx, failoverShape, nil)
	if err != nil {
		return err
	}
	defer topic.Close()
	// The nodes take turns. Kills go last, since they cost a JVM its compiled code.
	eachNode := func(variant string, measure func(context.Context, *load.Topic, *launch.Broker) (round, error)) error {
		turn := -1
		return s.rounds(variant, func() (round, error) {
			if err := calm(ctx, topic); err != nil {
				return nil, err
			}
			turn++
			return measure(ctx, topic, s.nodes[turn%len(s.nodes)])
		})
	}
	if !s.isKafka() {
		if err := eachNode(paused, s.pauseBriefly); err != nil {
			return err
		}
	}
	if err := eachNode(variant, s.stopNode); err != nil {
		return err
	}
	if err := eachNode(variant, s.killNode); err != nil {
		return err
	}
	return calm(ctx, topic)
}

// calm returns once the leaders are back, every partition has taken a write, and all that was acknowledged is there.
func calm(ctx context.Context, topic *load.Topic) error {
	for _, step := range []func(context.Context) error{topic.AwaitLeaders, topic.Touch, topic.Verify} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return wait(ctx, calmTime)
}

func (s *session) pauseBriefly(ctx context.Context, topic *load.Topic, node *launch.Broker) (round, error) {
	return s.countElections(ctx, topic, func() (round, error) {
		return round{}, errors.Join(node.Pause(), wait(ctx, briefPause), node.Resume(), wait(ctx, calmTime))
	})
}

func (s *session) stopNode(ctx context.Context, topic *load.Topic, node *launch.Broker) (round, error) {
	took, err := s.timeFailover(ctx, topic, node, node.Pause)
	return round{stopTime: took.Seconds()}, errors.Join(err, node.Resume())
}

func (s *session) killNode(ctx context.Context, topic *load.Topic, node *launch.Broker) (round, error) {
	took, err := s.timeFailover(ctx, topic, node, func() error { node.Kill(); return nil })
	if err != nil {
		return nil, err
	}
	return round{killTime: took.Seconds()}, node.Restart(ctx)
}

func (s *session) timeFailover(ctx context.Context, topic *load.Topic, node *launch.Broker, fault func() error) (time.Duration, error) {
	controller, err := topic.Controller(ctx)
	if err != nil {
		return 0, err
	}
	s.say("node %d goes down; node %d is the controller", node.ID, controller)
	return topic.Failover(ctx, node.ID, fault)
}

// idleCost gives every partition a record first, so that none is cheap for never having been used.
func idleCost(ctx context.Context, s *session) error {
	if err := s.shareCores(ctx); err != nil {
		return err
	}
	topic, err := s.createTopic(ctx, idleShape, nil)
	if err != nil {
		return err
	}
	defer topic.Close()
	if err := calm(ctx, topic); err != nil {
		return err
	}
	rest := idleRest
	if s.isKafka() {
		rest = max(rest, s.options.Warm) // the JIT compiles what an idle broker does
	}
	s.say("resting for %v", rest)
	if err := errors.Join(machine.Settle(s.dir), wait(ctx, rest)); err != nil {
		return err
	}
	return s.rounds(plain, func() (round, error) {
		return s.countElections(ctx, topic, func() (round, error) { return s.measureRest(ctx) })
	})
}

func (s *session) measureRest(ctx context.Context) (round, error) {
	// Reading the epochs made garbage, and collecting that is no part of being at rest.
	if err := wait(ctx, calmTime); err != nil {
		return nil, err
	}
	before := s.sample()
	if err := wait(ctx, idleRounds*s.options.Round); err != nil {
		return nil, err
	}
	spent, err := s.sample().Since(before)
	if err != nil {
		return nil, err
	}
	seconds := spent.Elapsed.Seconds()
	figures := round{idleCPU: 100 * spent.Process.Seconds() / seconds, idleMachine: 100 * spent.Broker.Seconds() / seconds}
	for _, node := range s.nodes {
		resident, err := machine.Resident(node.Pid())
		if err != nil {
			return nil, fmt.Errorf("measure the memory of node %d: %w", node.ID, err)
		}
		figures[idleMemory] = max(figures[idleMemory], float64(resident)/1e6)
	}
	return figures, nil
}

func wait(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
