package config

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"millrace/tiered/objstore"
)

const (
	// RestoreKey is the topic key with which a restore holds a topic shut.
	RestoreKey = "tiered.restore"
	// RestorePending is its value while the objects are being put in place.
	RestorePending = "pending"
	// RestoreReady is its value once leaders may adopt them.
	RestoreReady = "ready"

	tierKey   = "tiered.url"
	remoteKey = "remote.storage.enable"
)

// Tier is the cloud tier's settings. The tier is off if Store.URL is empty.
type Tier struct {
	Store objstore.Options
	// CacheBytes is 0 when it is to be derived from the volume.
	CacheBytes int64
	// UploadRate is the node's, in bytes a second.
	UploadBytes, UploadRate, MergeBytes int64
	UploadInterval, MergeMinAge         time.Duration
	// MergePercent is merging's share of UploadRate. At 0 only compaction rewrites objects.
	MergePercent int
}

func (v Values) store() objstore.Options {
	o := objstore.Options{
		URL:          v.text(tierKey),
		Endpoint:     v.text("tiered.s3.endpoint"),
		Region:       v.text("tiered.s3.region"),
		CAFile:       v.text("tiered.s3.ca.file"),
		Checksum:     v.text("tiered.s3.checksum"),
		StorageClass: v.text("tiered.s3.storage.class"),
		SSE:          v.text("tiered.s3.sse"),
		KMSKey:       v.text("tiered.s3.sse.kms.key.id"),
		AccessKey:    v.text("tiered.s3.access.key"),
		SecretKey:    v.text("tiered.s3.secret.key"),
		SessionToken: v.text("tiered.s3.session.token"),
	}
	style := v.text("tiered.s3.path.style")
	o.PathStyle = style == "true" || style == "" && o.Endpoint != ""
	return o
}

func (b *Broker) readTier() error {
	// A rate that is no limit in practice, and can still be multiplied.
	const systemKey, fastest = "remote.log.storage.system.enable", 1 << 40
	v, rateKey := b.Static, "tiered.upload.bytes.per.second"
	if kafkas := "remote.log.manager.copy.max.bytes.per.second"; v[rateKey] == "" && v[kafkas] != "" {
		rateKey = kafkas
	}
	b.Tier = Tier{
		Store:          v.store(),
		CacheBytes:     int64(v.number("tiered.cache.bytes")),
		UploadBytes:    int64(v.number("tiered.upload.bytes")),
		UploadRate:     min(int64(v.number(rateKey)), fastest),
		MergeBytes:     int64(v.number("tiered.merge.target.bytes")),
		UploadInterval: v.duration("tiered.upload.interval.ms"),
		MergeMinAge:    v.duration("tiered.merge.min.age.ms"),
		MergePercent:   v.number("tiered.merge.bandwidth.percent"),
	}
	switch store := b.Tier.Store; {
	case store.URL != "" && v[systemKey] == "false":
		return fmt.Errorf("%s turns the cloud tier on, and %s=false turns it off: remove one of them", tierKey, systemKey)
	case store.URL != "":
		v[systemKey] = "true" // tools read this one
		return store.Validate()
	case v.flag(systemKey) || store != objstore.Options{}:
		return fmt.Errorf("%s=true and the tiered.s3 settings need a place to store objects: set %s", systemKey, tierKey)
	}
	return nil
}

// tierable reports whether the topic can be uploaded. Internal topics stay on local disk, so that no coordinator waits
// for the store.
func (l Layers) tierable() bool { return l.Static[tierKey] != "" && !l.Internal }

// remoteValue is the effective value of remote.storage.enable.
func (l Layers) remoteValue() string {
	return strconv.FormatBool(l.tierable() && l.Topic[remoteKey] != "false")
}

// localRetention resolves a local limit: -2 is the total one, which it never exceeds.
func localRetention(local, total int64) int64 {
	if local == -2 || exceeds(local, total) {
		return total
	}
	return local
}

func exceeds(local, total int64) bool { return total >= 0 && (local == -1 || local > total) }

// checkTier looks only at the topic's own local limits. Topics are tiered unasked, so a broker's default must not make
// a short retention invalid.
func (l Layers) checkTier() error {
	for _, name := range []string{remoteKey, RestoreKey} {
		switch value := l.Topic[name]; {
		case value == "" || value == "false" || l.tierable():
		case l.Internal:
			return errors.New("an internal topic stays on local disk: it cannot have " + name + "=" + value)
		default:
			return fmt.Errorf("tiered storage is disabled in the broker: a topic cannot have %s=%s until every node has %s", name, value, tierKey)
		}
	}
	for _, name := range []string{"retention.ms", "retention.bytes"} {
		local, set := l.Topic["local."+name]
		if total := l.TopicValue(name); set && l.remoteValue() == "true" && exceeds(integer(local), integer(total)) {
			return fmt.Errorf("local.%s (%s) keeps more than %[1]s (%[3]s): lower it, or set it to -2 to keep as much", name, local, total)
		}
	}
	return nil
}
