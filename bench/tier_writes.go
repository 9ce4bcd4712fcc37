package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"millrace/bench/bucket"
	"millrace/bench/load"
)

// Millrace's defaults, from which the row works out what to write beforehand.
const (
	uploadBytes = 64 << 20
	mergeBytes  = 512 << 20
	mergeRate   = (512 << 20) / 5
)

const (
	untiered = "no tier"
	// mergeFillRate lets uploads keep up, so that their objects are small enough to be merged.
	mergeFillRate = 200e6
	// betweenRounds is more than the settling and checking take, during which merging goes on.
	betweenRounds = 5 * time.Second
)

var mergeable = load.Shape{Producers: 2, Partitions: 2, Batches: 1, Records: 512, ValueBytes: 1000}

// tierBesideWrites is the latency row without a tier and with one. At this load a new topic would upload nothing for 80 s and
// merge nothing for ten minutes. So its partitions get a head start, and an older topic gives merging its work.
func tierBesideWrites(ctx context.Context, s *session) error {
	if err := s.startTiered(ctx); err != nil {
		return err
	}
	if err := s.measureDisk(ctx, false); err != nil {
		return err
	}
	if err := s.latencyRounds(ctx, untiered); err != nil {
		return err
	}
	return s.withBucket(ctx, bucket.Sink, nil, func() error {
		if err := s.fillMergeable(ctx); err != nil {
			return err
		}
		return s.latencyRounds(ctx, plain)
	})
}

func (s *session) roundWithRamp() time.Duration {
	return s.options.Round + s.options.Round/rampsPerRound
}

// fillMergeable uploads more small objects than can be merged in all the rounds. They stay too young for that until a restart.
func (s *session) fillMergeable(ctx context.Context) (err error) {
	seconds := float64(s.options.Rounds) * (s.roundWithRamp() + betweenRounds).Seconds()
	bytes := int64(seconds*mergeRate) + int64(mergeable.Partitions)*mergeBytes
	s.say("writing %d MiB to be merged", bytes>>20)
	if s.backlog, err = s.createTopic(ctx, mergeable, nil); err != nil {
		return err
	}
	if _, err := load.Run(ctx, load.Plan{Topic: s.backlog, Rate: mergeFillRate, MaxBytes: bytes, Threads: len(s.loadHalf)}); err != nil {
		return err
	}
	return awaitTier(ctx, "upload the backlog", func() (bool, error) {
		waiting, err := s.backlog.Waiting(ctx)
		return slices.Max(waiting) < uploadBytes, err
	})
}

// stagger fills partitions so that they come due for upload one after another, as fast as the load writes.
func (s *session) stagger(ctx context.Context, topic *load.Topic) error {
	due := uploadBytes / topic.StoredPerValueByte()
	reached := float64(s.options.Rounds) * s.roundWithRamp().Seconds() * offeredRate / due
	for partition := 0; partition < ordinary.Partitions && float64(partition) < reached; partition++ {
		// Producers overshoot by up to a request each, which the margin takes in.
		const margin = 0.9
		if err := topic.Fill(ctx, int32(partition), int64(due*(1-(float64(partition)+margin)/float64(ordinary.Partitions)))); err != nil {
			return err
		}
	}
	return nil
}

// latencyRounds prepares the broker in the same way with a tier and without.
func (s *session) latencyRounds(ctx context.Context, variant string) error {
	topic, err := s.createTopic(ctx, ordinary, nil)
	if err != nil {
		return err
	}
	defer topic.Close()
	if err := s.stagger(ctx, topic); err != nil {
		return err
	}
	if err := s.broker().Stop(); err != nil {
		return err
	}
	measure, settings, topics := s.offerAlone, []string(nil), []*load.Topic{topic}
	if s.bucket != nil {
		measure, settings, topics = s.offerBesideTier, []string{"tiered.merge.min.age.ms=1000"}, append(topics, s.backlog)
	}
	if err := s.restart(ctx, settings, topics...); err != nil {
		return err
	}
	return s.rounds(variant, func() (round, error) {
		figures, err := measure(ctx, topic)
		if err != nil {
			return nil, err
		}
		return figures, topic.Verify(ctx)
	})
}

func (s *session) offer(ctx context.Context, topic *load.Topic, atEdge func()) (round, error) {
	return s.measure(ctx, ordinary, load.Plan{Topic: topic, Rate: offeredRate, Consumers: 1,
		Ramp: s.options.Round / rampsPerRound, Duration: s.options.Round, AtEdge: atEdge})
}

func (s *session) offerAlone(ctx context.Context, topic *load.Topic) (round, error) {
	return s.offer(ctx, topic, nil)
}

// offerBesideTier fails unless both uploads and merges reached the bucket within the measured time.
func (s *session) offerBesideTier(ctx context.Context, topic *load.Topic) (round, error) {
	written, writtenErr := topic.ID(ctx)
	merged, mergedErr := s.backlog.ID(ctx)
	failed := errors.Join(writtenErr, mergedErr)
	var uploads, merges []int64 // at each edge
	var edges []time.Time
	figures, err := s.offer(ctx, topic, func() {
		upload, uploadErr := s.bucket.Traffic(written.String())
		merge, mergeErr := s.bucket.Traffic(merged.String())
		uploads, merges, edges = append(uploads, upload.Sunk), append(merges, merge.Sunk), append(edges, time.Now())
		failed = errors.Join(failed, uploadErr, mergeErr)
	})
	waiting, waitingErr := topic.Waiting(ctx)
	if err := errors.Join(err, failed, waitingErr); err != nil {
		return nil, err
	}
	seconds := edges[1].Sub(edges[0]).Seconds()
	figures[uploadedRate], figures[mergedRate] = float64(uploads[1]-uploads[0])/1e6/seconds, float64(merges[1]-merges[0])/1e6/seconds
	if figures[uploadedRate] == 0 || figures[mergedRate] == 0 {
		return nil, fmt.Errorf("the tier was not at work: it uploaded %s MB/s and merged %s; try longer rounds",
			digits(figures[uploadedRate]), digits(figures[mergedRate]))
	}
	overdue := float64(slices.Max(waiting)) - uploadBytes/topic.StoredPerValueByte()
	figures[uploadLag] = max(overdue, 0) / (offeredRate / float64(ordinary.Partitions))
	return figures, nil
}
