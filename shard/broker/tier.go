package broker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"golang.org/x/time/rate"

	"millrace/shard"
	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/shard/meta"
	"millrace/tiered"
	"millrace/tiered/objstore"
)

const (
	cacheFolder = "cache"
	// The disk cache defaults to a part of its volume, up to maxDefaultCache.
	cacheParts      = 10
	maxDefaultCache = 100 << 30
	// uploadParts is the part of the tier's memory that uploads have.
	uploadParts = 4
	burstBytes  = 1 << 20
	// compactionPercent is the merges' budget when plain merging is off, as compaction must go on.
	compactionPercent = 20
	// checkTime is how long a start waits to hear that the store refuses it.
	checkTime = 5 * time.Second
)

// openBucket opens the store, and fails if that refuses the node. One that is merely down must not keep a node from starting.
func openBucket(cfg *config.Broker) (objstore.Store, error) {
	options := cfg.Tier.Store
	if options.URL == "" {
		return nil, nil
	}
	options.Memory = mem.Divide(cfg.MemoryBytes, true).Cloud / uploadParts
	bucket, err := objstore.Open(options)
	if err != nil {
		return nil, fmt.Errorf("tiered.url: %w", err)
	}
	checked := make(chan error, 1)
	go func() { checked <- bucket.Check() }()
	select {
	case err = <-checked:
	case <-time.After(checkTime):
		err = errors.New("it has not answered yet")
	}
	if errors.Is(err, objstore.ErrRefused) {
		bucket.Close()
		return nil, err
	} else if err != nil {
		slog.Warn("the cloud tier cannot be reached, so data stays on disk until it can", "error", err)
	}
	return bucket, nil
}

// openTier returns each shard's tier, or nils.
func openTier(cfg *config.Broker, w *World, memory mem.Shares) ([]*shard.Tier, error) {
	tiers, settings := make([]*shard.Tier, cfg.Shards), &cfg.Tier
	if w.Bucket == nil {
		return tiers, nil
	}
	_, volume, err := w.FS.Space(cfg.LogDirs[0])
	if err != nil {
		return nil, err
	}
	cloud := memory.Cloud * int64(cfg.Shards)
	caches, err := tiered.OpenCaches(tiered.CacheOptions{Store: w.Bucket, FS: w.FS, Dir: filepath.Join(cfg.LogDirs[0], cacheFolder),
		Shards: cfg.Shards, ShardOf: func(p id.Partition) int { return meta.ShardOf(p, cfg.Shards) },
		DiskBytes: cmp.Or(settings.CacheBytes, min(volume/cacheParts, maxDefaultCache)), MemoryBytes: cloud - cloud/uploadParts})
	uploads := rate.NewLimiter(rate.Limit(settings.UploadRate), burstBytes)
	merges := rate.NewLimiter(uploads.Limit()*rate.Limit(cmp.Or(settings.MergePercent, compactionPercent))/100, burstBytes)
	for i, cache := range caches {
		tiers[i] = &shard.Tier{Bucket: w.Bucket, Cache: cache, Uploads: uploads, Merges: merges}
	}
	return tiers, err
}
