package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"millrace/bench/bucket"
	"millrace/bench/load"
	"millrace/bench/machine"
)

const (
	tierPoll = 250 * time.Millisecond
	tierWait = 5 * time.Minute
	// leftoverBytes is what an evicted partition may keep on disk: indexes, snapshots and an empty segment.
	leftoverBytes = 4 << 20
	minColdBytes  = 256 << 20
)

// These only hasten the upload and eviction of a backlog, before anything is measured.
var (
	evictingTopic    = map[string]string{"remote.storage.enable": "true", "local.retention.ms": "1000"}
	evictingMillrace = []string{"tiered.upload.interval.ms=5000"}
	evictingKafka    = []string{"log.retention.check.interval.ms=1000", "log.initial.task.delay.ms=1000", "remote.log.manager.task.interval.ms=1000"}
)

// folderSettings make a folder the tier, with a cache of 1 GiB. Kafka caches only indexes, in that much by default.
func (s *session) folderSettings(folder string) []string {
	if !s.isKafka() {
		return append([]string{"tiered.url=file://" + folder, "tiered.cache.bytes=1073741824"}, evictingMillrace...)
	}
	return append([]string{
		"remote.log.storage.system.enable=true",
		"remote.log.storage.manager.class.name=org.apache.kafka.server.log.remote.storage.LocalTieredStorage",
		"rsm.config.dir=" + folder,
		"remote.log.metadata.manager.listener.name=PLAINTEXT",
		"rlmm.config.remote.log.metadata.topic.num.partitions=1",
		"rlmm.config.remote.log.metadata.topic.replication.factor=1",
		"rlmm.config.remote.log.metadata.topic.min.isr=1",
	}, evictingKafka...)
}

// coldRead is catchUp from a tier in a folder.
func coldRead(ctx context.Context, s *session) (err error) {
	folder, err := filepath.Abs(filepath.Join(s.dir, "tier"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.discardNodes(), os.RemoveAll(folder)) }()
	if err := s.startTiered(ctx, s.folderSettings(folder)...); err != nil {
		return err
	}
	if err := s.measureDisk(ctx, true); err != nil {
		return err
	}
	if err := s.fillColdBacklog(ctx, bulk, s.options.ColdBytes); err != nil {
		return err
	}
	replay := func() (round, error) {
		if err := machine.Evict(folder); err != nil {
			return nil, err
		}
		return s.measure(ctx, bulk, load.Plan{Replay: load.Replay{Topic: s.backlog, Consumers: replayConsumers}})
	}
	if s.isKafka() && s.options.Warm > 0 {
		// The warm-up has not shown the JIT the tier's code.
		if _, err := replay(); err != nil {
			return err
		}
	}
	return s.rounds(plain, replay)
}

// startTiered is place for a new broker with settings of its own. The row must discard it, or the next would use it.
func (s *session) startTiered(ctx context.Context, settings ...string) error {
	cores := s.brokerHalf
	if s.isKafka() {
		cores = s.allCores
	}
	if err := s.startNodes(ctx, s.cgroups[:1], cores, settings...); err != nil {
		return err
	}
	if err := s.warmUp(ctx, s.options.Warm); err != nil {
		return fmt.Errorf("warm up: %w", err)
	}
	return s.place(ctx, s.brokerHalf, s.loadHalf)
}

// withBucket runs part of a row on a new Millrace whose tier is an S3 server on the load's cores.
func (s *session) withBucket(ctx context.Context, mode bucket.Mode, settings []string, run func() error) (err error) {
	if err := s.pinLoad(s.loadHalf); err != nil {
		return err
	}
	if s.bucket, err = bucket.Start(mode); err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, s.discardNodes(), s.bucket.Close())
		s.bucket = nil
	}()
	// The checksum is the one that is the default on Amazon's S3.
	if err := s.startTiered(ctx, slices.Concat(s.bucket.Settings, settings, []string{"tiered.s3.checksum=crc32c"})...); err != nil {
		return err
	}
	return run()
}

// fillColdBacklog returns once the broker says that it serves none of the backlog from its disk, and the files are gone.
func (s *session) fillColdBacklog(ctx context.Context, shape load.Shape, bytes int64) (err error) {
	s.result.Setup += fmt.Sprintf("; a cold backlog of %s GiB", digits(float64(bytes)/(1<<30)))
	s.say("writing a backlog of %d MiB", bytes>>20)
	if s.backlog, err = s.createTopic(ctx, shape, evictingTopic); err != nil {
		return err
	}
	if _, err := load.Run(ctx, load.Plan{Topic: s.backlog, MaxBytes: bytes, Threads: len(s.loadHalf)}); err != nil {
		return err
	}
	s.say("waiting for its eviction")
	err = awaitTier(ctx, "evict the backlog", func() (bool, error) {
		local, listErr := s.backlog.Local(ctx)
		onDisk, err := s.bytesOnDisk(s.backlog)
		return slices.Max(local) == 0 && onDisk <= leftoverBytes*int64(shape.Partitions), errors.Join(listErr, err)
	})
	for partition := 0; partition < shape.Partitions && err == nil; partition++ {
		_, err = s.backlog.Seek(ctx, int32(partition), 0.5)
	}
	return errors.Join(err, s.backlog.CheckStored(ctx))
}

func awaitTier(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, tierWait)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := wait(ctx, tierPoll); err != nil {
			return fmt.Errorf("wait for the broker to %s: %w", what, err)
		}
	}
}

// bytesOnDisk counts blocks, because Kafka's indexes are sparse.
func (s *session) bytesOnDisk(topic *load.Topic) (bytes int64, err error) {
	files, err := filepath.Glob(filepath.Join(s.broker().DataDir, topic.Name+"-*", "*"))
	for _, file := range files {
		var info syscall.Stat_t
		if err := syscall.Stat(file, &info); err != nil && !errors.Is(err, fs.ErrNotExist) { // the broker is deleting them
			return 0, fmt.Errorf("measure %s: %w", file, err)
		}
		bytes += info.Blocks * 512
	}
	return bytes, err
}

// restart keeps the data, and returns once the topics answer again.
func (s *session) restart(ctx context.Context, settings []string, topics ...*load.Topic) error {
	err := s.broker().Restart(ctx, settings...)
	for _, topic := range topics {
		if err == nil {
			err = errors.Join(topic.Reconnect(), topic.CheckStored(ctx))
		}
	}
	return err
}
