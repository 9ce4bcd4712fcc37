package bench

import (
	"context"
	"time"

	"millrace/bench/load"
	"millrace/bench/machine"
)

const (
	idleTime       = 2 * time.Second
	footprintBytes = 2 << 30
)

var wide = load.Shape{Producers: 4, Partitions: 9000, Batches: 16, Records: 16, ValueBytes: 1000}

// footprint gives each round a new broker, on all cores and with no memory limit.
func footprint(ctx context.Context, s *session) error {
	if err := s.pinLoad(s.allCores); err != nil {
		return err
	}
	return s.rounds(plain, func() (round, error) {
		figures := round{}
		if err := s.restartIdle(ctx, figures); err != nil {
			return nil, err
		}
		return figures, s.createAndRecover(ctx, figures)
	})
}

func (s *session) restartIdle(ctx context.Context, figures round) error {
	if err := s.startNodes(ctx, []*machine.Cgroup{nil}, s.allCores); err != nil {
		return err
	}
	if err := s.broker().Stop(); err != nil {
		return err
	}
	if err := machine.Settle(s.dir); err != nil {
		return err
	}
	if err := s.broker().Restart(ctx); err != nil {
		return err
	}
	s.say("pid %d after the restart", s.broker().Pid())
	time.Sleep(idleTime)
	resident, err := machine.Resident(s.broker().Pid())
	figures[restartTime], figures[idleMemory] = s.broker().FirstAnswer.Seconds(), float64(resident)/1e6
	return err
}

// createAndRecover stops each clock only when every partition has told its end offset.
func (s *session) createAndRecover(ctx context.Context, figures round) error {
	began := time.Now()
	topic, err := s.createTopic(ctx, wide, nil)
	if err != nil {
		return err
	}
	defer topic.Close()
	figures[createTime] = time.Since(began).Seconds()

	if _, err := load.Run(ctx, load.Plan{Topic: topic, MaxBytes: footprintBytes, Threads: len(s.loadHalf)}); err != nil {
		return err
	}
	s.broker().Kill()
	// Kafka's recovery is not made to wait for its own dirty pages.
	if err := machine.Settle(s.dir); err != nil {
		return err
	}
	if err := topic.Reconnect(); err != nil {
		return err
	}
	began = time.Now()
	if err := s.broker().Restart(ctx); err != nil {
		return err
	}
	if err := topic.CheckStored(ctx); err != nil {
		return err
	}
	figures[recoverTime] = time.Since(began).Seconds()
	return topic.Verify(ctx)
}
