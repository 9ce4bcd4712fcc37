package bench

import (
	"context"
	"time"

	"millrace/bench/load"
	"millrace/bench/machine"
)

const (
	offeredRate     = 80e6
	backlogBytes    = 8 << 30
	replayConsumers = 4

	// With the backlog, these two bound the disk space that a run needs.
	maxRoundBytes = 16 << 30
	maxTopicBytes = 8 << 30 // beyond it, the next round gets a new topic

	rampsPerRound = 5 // a round begins with a fifth of its length that is not measured
)

// writes is a row whose producers go as fast as the broker answers.
type writes struct {
	shape     load.Shape
	consumers int
	shared    bool // broker and load share all cores
	flush     bool // Kafka also runs with a flush after each write
	scale     bool // Millrace also runs on fewer cores
}

func (w writes) run(ctx context.Context, s *session) error {
	brokerCores, loadCores := s.brokerHalf, s.loadHalf
	if w.shared {
		brokerCores, loadCores = s.allCores, s.allCores
	}
	if err := s.place(ctx, brokerCores, loadCores); err != nil {
		return err
	}
	if err := s.measureDisk(ctx, false); err != nil {
		return err
	}
	plan := load.Plan{Consumers: w.consumers}
	if err := s.produceRounds(ctx, plain, w.shape, nil, plan); err != nil {
		return err
	}
	if w.flush && s.isKafka() {
		return s.produceRounds(ctx, flushing, w.shape, map[string]string{"flush.messages": "1"}, plan)
	}
	for shards := 1; w.scale && shards < len(brokerCores); shards *= 2 {
		if err := s.place(ctx, brokerCores[:shards], loadCores); err != nil {
			return err
		}
		if err := s.produceRounds(ctx, shardsVariant(shards), w.shape, nil, plan); err != nil {
			return err
		}
	}
	return nil
}

// latency is a row whose producers offer a fixed rate.
type latency struct {
	replay float64 // bytes a second of the backlog, read meanwhile
}

func (l latency) run(ctx context.Context, s *session) error {
	if err := s.place(ctx, s.brokerHalf, s.loadHalf); err != nil {
		return err
	}
	if err := s.measureDisk(ctx, l.replay > 0); err != nil {
		return err
	}
	plan := load.Plan{Rate: offeredRate, Consumers: 1}
	if l.replay > 0 {
		if err := s.fillBacklog(ctx); err != nil {
			return err
		}
		plan.Replay = load.Replay{Topic: s.backlog, Consumers: replayConsumers, Rate: l.replay}
	}
	if err := s.produceRounds(ctx, plain, ordinary, nil, plan); err != nil || !s.isKafka() || !s.limited() {
		return err
	}
	// The memory limit can lengthen Kafka's tail.
	if err := s.cgroups[0].Lift(); err != nil {
		return err
	}
	if err := s.produceRounds(ctx, unlimited, ordinary, nil, plan); err != nil {
		return err
	}
	if err := machine.Evict(s.broker().DataDir); err != nil {
		return err
	}
	return s.cgroups[0].Limit(memoryLimit)
}

func catchUp(ctx context.Context, s *session) error {
	if err := s.place(ctx, s.brokerHalf, s.loadHalf); err != nil {
		return err
	}
	if err := s.measureDisk(ctx, true); err != nil {
		return err
	}
	if err := s.fillBacklog(ctx); err != nil {
		return err
	}
	return s.rounds(plain, func() (round, error) {
		return s.measure(ctx, bulk, load.Plan{Replay: load.Replay{Topic: s.backlog, Consumers: replayConsumers}})
	})
}

// fillBacklog does nothing if the running broker has the backlog already.
func (s *session) fillBacklog(ctx context.Context) (err error) {
	if s.backlog != nil {
		return nil
	}
	s.say("writing a backlog of %d GiB", backlogBytes>>30)
	if s.backlog, err = s.createTopic(ctx, bulk, nil); err != nil {
		return err
	}
	if _, err := load.Run(ctx, load.Plan{Topic: s.backlog, MaxBytes: backlogBytes, Threads: len(s.loadHalf)}); err != nil {
		return err
	}
	return s.backlog.Verify(ctx)
}

// produceRounds keeps one topic from round to round, so that later rounds meet full caches as a busy broker's are.
func (s *session) produceRounds(ctx context.Context, variant string, shape load.Shape, configs map[string]string, plan load.Plan) (err error) {
	replicas, spoilt := int64(len(s.nodes)), false
	plan.Ramp, plan.Duration, plan.MaxBytes = s.options.Round/rampsPerRound, s.options.Round, maxRoundBytes/replicas
	if plan.Topic, err = s.createTopic(ctx, shape, configs); err != nil {
		return err
	}
	if s.isKafka() && s.options.Warm > 0 {
		// A new load can make the JIT compile some code again.
		warm := plan
		warm.Ramp, warm.Duration, warm.Threads = 0, s.options.Warm/15, len(s.loadHalf)
		if _, err := load.Run(ctx, warm); err != nil {
			return err
		}
	}
	err = s.rounds(variant, func() (figures round, err error) {
		if spoilt || plan.Topic.Bytes()*replicas > maxTopicBytes {
			if err := s.deleteTopics(ctx, plan.Topic); err != nil {
				return nil, err
			}
			if plan.Topic, err = s.createTopic(ctx, shape, configs); err != nil {
				return nil, err
			}
		}
		figures, err = s.countElections(ctx, plan.Topic, func() (round, error) { return s.measure(ctx, shape, plan) })
		// After an election the routes are stale, and the outcome of some writes is unknown.
		if spoilt = figures[elections] > 0; err != nil || spoilt {
			return figures, err
		}
		return figures, plan.Topic.Verify(ctx)
	})
	if err != nil {
		return err
	}
	return s.deleteTopics(ctx, plan.Topic)
}

// measure runs one round. Rates come from its measured time. Costs come from all of it, with the ramp, the draining
// and the write-back of what it left dirty, and are set against all its bytes.
func (s *session) measure(ctx context.Context, shape load.Shape, plan load.Plan) (round, error) {
	if plan.Replay.Topic != nil {
		if err := machine.Evict(s.broker().DataDir); err != nil {
			return nil, err
		}
	}
	var edges []machine.Sample
	atEdge := plan.AtEdge
	plan.AtEdge = func() {
		if edges = append(edges, s.sample()); atEdge != nil {
			atEdge()
		}
	}
	plan.Threads = len(s.loadHalf)
	var result *load.Result
	spent, err := s.spend(func() (err error) {
		result, err = load.Run(ctx, plan)
		return err
	})
	if err != nil {
		return nil, err
	}
	during, err := edges[1].Since(edges[0])
	if err != nil {
		return nil, err
	}

	measured, total, disk := result.Measured.Produced, result.Total.Produced, spent.Written
	if plan.Topic == nil {
		measured, total, disk = result.Measured.Replayed, result.Total.Replayed, spent.Read
	} else if plan.Consumers > 0 {
		// Producers that outrun their consumers earn nothing by it.
		measured = min(measured, result.Measured.Consumed/int64(plan.Consumers))
	}
	bytes, seconds := total*int64(shape.ValueBytes), result.Elapsed.Seconds()
	figures := costs(spent, bytes)
	figures[recordRate] = float64(measured) / seconds
	figures[byteRate] = figures[recordRate] * float64(shape.ValueBytes) / 1e6
	figures[cpuPerRecord] = float64(spent.Broker.Microseconds()) / float64(total)
	figures[diskPerByte] = float64(disk) / float64(bytes)
	figures[diskWrites] = float64(during.Written) / 1e6 / seconds
	figures[diskReads] = float64(during.Read) / 1e6 / seconds
	figures[brokerBusy] = 100 * during.Broker.Seconds() / seconds / float64(len(s.brokerCores))
	figures[loadBusy] = 100 * during.Load.Seconds() / seconds / float64(len(s.loadCores))
	if plan.Rate > 0 {
		for m, percent := range map[metric]float64{p50: 50, p99: 99, p999: 99.9} {
			figures[m] = float64(result.Delivery.Percentile(percent)) / float64(time.Millisecond)
		}
	}
	if plan.Replay.Rate > 0 {
		figures[replayRate] = float64(result.Measured.Replayed) * float64(bulk.ValueBytes) / 1e6 / seconds
	}
	return figures, nil
}
