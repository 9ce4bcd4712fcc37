package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"millrace/bench/bucket"
	"millrace/bench/load"
	"millrace/bench/machine"
)

const (
	// replayShare is the part of the cold backlog's size that one partition gets. The S3 server holds it in memory.
	replayShare = 4
	// Cold seeks are at least half of seekSpacing apart, so that none finds what another fetched.
	seekSpacing = 32 << 20
	cachedSeeks = 200

	consumerGCPercent = 800
)

var onePartition = load.Shape{Producers: 4, Partitions: 1, Batches: 1, Records: 512, ValueBytes: 1000}

// s3Replay reads one partition that is only in a bucket.
func s3Replay(ctx context.Context, s *session) error {
	return s.withBucket(ctx, bucket.Keep, evictingMillrace, func() error {
		if err := s.fillColdBacklog(ctx, onePartition, s.options.ColdBytes/replayShare); err != nil {
			return err
		}
		random := rand.New(rand.NewPCG(1, 0))
		return s.rounds(plain, func() (round, error) {
			figures := round{}
			for _, step := range []func() error{
				func() error { return s.emptyCache(ctx) },
				func() error { return s.seekCold(ctx, random, figures) },
				func() error { return s.emptyCache(ctx) },
				func() error { return s.getPlainly(ctx, figures) },
				func() error { return s.replayCold(ctx, figures) },
				func() error { return s.seekCached(ctx, random, figures) },
			} {
				if err := step(); err != nil {
					return nil, err
				}
			}
			return figures, nil
		})
	})
}

func (s *session) emptyCache(ctx context.Context) error {
	if err := s.broker().Stop(); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(s.broker().DataDir, "cache")); err != nil {
		return err
	}
	return s.restart(ctx, nil, s.backlog)
}

// getPlainly reads the bucket from the broker's cores, while the broker is idle.
func (s *session) getPlainly(ctx context.Context, figures round) error {
	if err := s.pinLoad(s.brokerHalf); err != nil {
		return err
	}
	rate, err := s.bucket.PlainGets(ctx)
	figures[plainRate] = rate / 1e6
	return errors.Join(err, s.pinLoad(s.loadHalf))
}

func (s *session) replayCold(ctx context.Context, figures round) error {
	// The consumer allocates all that it reads. In a heap this small it would spend its core on collecting.
	runtime.GC()
	defer debug.SetGCPercent(debug.SetGCPercent(consumerGCPercent))
	before, beforeErr := s.bucket.Traffic("")
	start, serverStart := s.sample(), machine.Take(s.bucket.Pid())
	consumeErr := s.backlog.Consume(ctx, 0)
	spent, spentErr := s.sample().Since(start)
	served, servedErr := machine.Take(s.bucket.Pid()).Since(serverStart)
	after, afterErr := s.bucket.Traffic("")
	if err := errors.Join(beforeErr, consumeErr, spentErr, servedErr, afterErr); err != nil {
		return err
	}
	bytes, seconds := float64(s.backlog.Bytes()), spent.Elapsed.Seconds()
	if figures[fetchedPerByte] = float64(after.BytesIn-before.BytesIn) / bytes; figures[fetchedPerByte] < 1 {
		return fmt.Errorf("the replay was not cold: only %.0f%% of it came from the bucket", 100*figures[fetchedPerByte])
	}
	figures[byteRate] = bytes / 1e6 / seconds
	figures[getsPerGB] = float64(after.Gets-before.Gets) / (bytes / 1e9)
	maps.Copy(figures, costs(spent, s.backlog.Bytes()))
	figures[serverBusy] = 100 * served.Process.Seconds() / seconds / float64(len(s.loadCores))
	figures[brokerBusy] = 100 * spent.Broker.Seconds() / seconds / float64(len(s.brokerCores))
	figures[loadBusy] = 100 * spent.Load.Seconds() / seconds / float64(len(s.loadCores))
	return nil
}

// seekCold keeps the most round trips of any seek, which are those of one into an object whose index is not cached.
func (s *session) seekCold(ctx context.Context, random *rand.Rand, figures round) error {
	seeks := int(max(s.backlog.Bytes()/seekSpacing, 1))
	var times []float64
	for _, stretch := range random.Perm(seeks) {
		if _, err := s.bucket.Traffic(""); err != nil {
			return err
		}
		began := time.Now()
		arrived, seekErr := s.backlog.Seek(ctx, 0, (float64(stretch)+random.Float64()/2)/float64(seeks))
		traffic, err := s.bucket.Traffic("")
		if err := errors.Join(seekErr, err); err != nil {
			return err
		}
		trips := traffic.RoundTrips(arrived)
		if trips == 0 {
			return errors.New("a seek was not cold: it waited for no GET")
		}
		figures[seekTrips], times = max(figures[seekTrips], float64(trips)), append(times, arrived.Sub(began).Seconds()*1e3)
	}
	all := spreadOf(times)
	figures[coldSeek], figures[slowestColdSeek] = all.median, all.most
	return nil
}

// seekCached visits random places twice, and times the second visits.
func (s *session) seekCached(ctx context.Context, random *rand.Rand, figures round) error {
	places, times := make([]float64, cachedSeeks), make([]float64, cachedSeeks)
	for i := range places {
		places[i] = random.Float64()
	}
	for range 2 {
		for i, place := range places {
			began := time.Now()
			arrived, err := s.backlog.Seek(ctx, 0, place)
			if err != nil {
				return err
			}
			times[i] = arrived.Sub(began).Seconds() * 1e3
		}
	}
	slices.Sort(times)
	figures[cachedSeek] = times[int(math.Ceil(0.99*cachedSeeks))-1]
	return nil
}
