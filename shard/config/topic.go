package config

import (
	"errors"
	"fmt"
	"slices"

	"millrace/wal/batch"
)

// verifyKey is the one lasting topic key that Kafka does not have.
const verifyKey = "compression.verify"

// Topic is a topic's effective settings. A retention of -1 is no limit.
type Topic struct {
	Delete, Compact                        bool
	RetentionMs, RetentionBytes            int64
	SegmentBytes, SegmentMs                int64
	SegmentJitterMs, DeleteRetentionMs     int64
	MinCompactionLagMs, MaxCompactionLagMs int64
	MinCleanableDirtyRatio                 float64
	MinInSyncReplicas                      int
	Rules                                  batch.Rules

	// Remote says that new records are uploaded to the cloud tier.
	Remote bool
	// The local limits apply to what is uploaded. They are never -2, and never beyond the total ones.
	LocalRetentionMs, LocalRetentionBytes int64
	// Restore is RestorePending, RestoreReady or empty.
	Restore string
}

// Resolve returns the settings of a topic under these layers. The zero Layers gives the built-in defaults.
func (l Layers) Resolve() *Topic {
	number := func(name string) int64 { return integer(l.TopicValue(name)) }
	policy := SplitList(l.TopicValue("cleanup.policy"))
	t := &Topic{
		Delete:                 slices.Contains(policy, "delete"),
		Compact:                slices.Contains(policy, "compact"),
		RetentionMs:            number("retention.ms"),
		RetentionBytes:         max(number("retention.bytes"), -1),
		SegmentBytes:           number("segment.bytes"),
		SegmentMs:              number("segment.ms"),
		SegmentJitterMs:        number("segment.jitter.ms"),
		DeleteRetentionMs:      number("delete.retention.ms"),
		MinCompactionLagMs:     number("min.compaction.lag.ms"),
		MaxCompactionLagMs:     number("max.compaction.lag.ms"),
		MinCleanableDirtyRatio: float(l.TopicValue("min.cleanable.dirty.ratio")),
		MinInSyncReplicas:      int(number("min.insync.replicas")),
		Remote:                 l.remoteValue() == "true" && l.TopicValue("remote.log.copy.disable") == "false",
		Restore:                l.TopicValue(RestoreKey),
	}
	t.LocalRetentionMs = localRetention(number("local.retention.ms"), t.RetentionMs)
	t.LocalRetentionBytes = localRetention(number("local.retention.bytes"), t.RetentionBytes)
	if small, ok := l.Topic["internal.segment.bytes"]; ok {
		t.SegmentBytes = integer(small)
	}
	codecName := l.TopicValue("compression.type")
	codec, _ := batch.ParseCodec(codecName) // the table allows only names that it knows
	t.Rules = batch.Rules{
		MaxBytes:       int(number("max.message.bytes")),
		MaxRecordBytes: int(number("max.decompressed.message.bytes")),
		RequireKey:     t.Compact,
		SkipDecode:     l.TopicValue(verifyKey) == "false",
		Codec:          codec,
		LogAppendTime:  l.TopicValue("message.timestamp.type") == "LogAppendTime",
		BeforeMaxMs:    number("message.timestamp.before.max.ms"),
		AfterMaxMs:     number("message.timestamp.after.max.ms"),
	}
	if level := "compression." + codecName + ".level"; TopicKeys.Find(level) != nil {
		t.Rules.Level = int(number(level))
	}
	return t
}

// Check returns an error if the settings, each valid alone, cannot hold together or on this broker.
func (l Layers) Check() error {
	if t := l.Resolve(); t.MinCompactionLagMs > t.MaxCompactionLagMs {
		return fmt.Errorf("conflicting settings: min.compaction.lag.ms (%d) > max.compaction.lag.ms (%d)",
			t.MinCompactionLagMs, t.MaxCompactionLagMs)
	}
	if l.TopicValue("retention.ms") == "0" && l.Topic["retention.ms"] == "" {
		return errors.New("log.retention.ms, .minutes or .hours must be at least 1, or -1 for no limit")
	}
	return l.checkTier()
}
