package shard

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/tiered"
	"millrace/tiered/objstore"
)

const (
	// readerTime is how long an object outlives the manifest that named it. A reader that takes longer looks it up again.
	readerTime    = 5 * time.Second
	maxFirstSweep = time.Minute
	sweepInterval = 24 * time.Hour
	maxGroupsWait = time.Minute
)

// upkeep is what a leader does in the bucket besides writing data: it publishes the manifest, and then deletes what that no
// longer names.
type upkeep struct {
	busy bool
	// version counts the changes that a copy of the manifest must show before their objects go.
	version, published int
	publishedStart     id.Offset
	described          tiered.Description
	manifestKey        string
	garbage            []garbage
	sweepAt            time.Time
	// While a worker takes a rewrite's step, its keys have the serials from drawn on, and are not in inFlight.
	stepping bool
	drawn    uint64

	groupsAt   time.Time
	groupsHigh id.Offset
}

type garbage struct {
	key     string
	version int
	after   time.Time
}

func (c *cloud) beginUpkeep() {
	s := c.shard
	wait := min(s.Config.Tier.UploadInterval, maxFirstSweep)
	c.sweepAt, c.publishedStart = s.now.Add(wait/2+time.Duration(s.Rand.Int64N(int64(wait/2)+1))), c.state.Start()
}

// discard notes a key that can never be committed again. named means that a published manifest may name it.
func (c *cloud) discard(key string, named bool) {
	if named {
		c.version++
	}
	c.garbage = append(c.garbage, garbage{key, c.version, c.shard.now.Add(readerTime)})
}

// release ends the writing of keys. One that the manifest does not name is garbage, as only this leader could commit it.
func (c *cloud) release(keys []string) {
	for _, key := range keys {
		if delete(c.inFlight, key); c.cloud == c && !c.state.Tier.Has(key) {
			c.discard(key, false)
		}
	}
}

func (c *cloud) startUpkeep() {
	s := c.shard
	// The first partition speaks for the topic. Any other that has never had a record costs no request.
	first := c.log.Partition().Number == 0
	if c.busy || !first && c.high == 0 {
		return
	}
	sweep := !s.now.Before(c.sweepAt)
	publish := c.published < c.version || c.publishedStart != c.state.Start() || sweep && c.manifestKey == "" ||
		first && !reflect.DeepEqual(c.described, c.description())
	remove := len(c.garbage) > 0 && !s.now.Before(c.garbage[0].after)
	switch {
	case !publish && !remove && !sweep || !s.tierWork.chores.has(c):
	case publish:
		c.publish()
	case remove:
		c.deleteGarbage()
	default:
		c.sweep()
	}
}

// chore runs one of a leader's small jobs, and then, if it went well and the term lasts, done.
func (c *cloud) chore(what string, work func(objstore.Store) error, done func()) {
	s := c.shard
	c.busy = true
	s.tierWork.chores.free--
	c.job(func() error { return work(s.Tier.Bucket) }, func(err error) {
		c.busy = false
		s.tierWork.chores.release(s)
		if c.outcome(what, err); err == nil && c.cloud == c {
			done()
		}
	})
}

func (c *cloud) publish() {
	c.serial++
	place, term, serial, version, t := c.place(), c.term, c.serial, c.version, &c.state.Tier
	p := &tiered.Published{Description: c.description(), Start: c.state.Start(), Epochs: c.state.Epochs(), Objects: t.Objects, End: t.End}
	var key string
	c.chore("publishing a manifest", func(bucket objstore.Store) (err error) {
		key, err = tiered.Publish(bucket, place, term, serial, p)
		return err
	}, func() {
		c.published, c.publishedStart, c.described = version, p.Start, p.Description
		if c.manifestKey != "" {
			c.discard(c.manifestKey, false)
		}
		c.manifestKey = key
	})
}

func (c *cloud) deleteGarbage() {
	named, count := c.namedKeys(), 0
	var keys []string
	for ; count < len(c.garbage) && c.garbage[count].version <= c.published && !c.shard.now.Before(c.garbage[count].after); count++ {
		if key := c.garbage[count].key; !named[key] {
			keys = append(keys, key)
		}
	}
	c.chore("deleting objects", func(bucket objstore.Store) error { return bucket.Delete(keys...) }, func() { c.garbage = c.garbage[count:] })
}

// namedKeys returns the keys that must stay.
func (c *cloud) namedKeys() map[string]bool {
	named := maps.Clone(c.inFlight)
	named[c.manifestKey] = true
	for _, o := range c.state.Tier.Objects {
		named[o.Key] = true
	}
	return named
}

// sweep finds what crashes and failovers left. A key of an earlier term that is not committed by now never will be, and a
// key of a later one is another leader's.
func (c *cloud) sweep() {
	place, adopted := c.place(), c.state.Tier.Adopted
	var entries []objstore.Entry
	var pending []objstore.Pending
	c.chore("listing a partition's objects", func(bucket objstore.Store) (err error) {
		folders := []string{place.Folder()}
		if adopted {
			folders, err = tiered.Folders(bucket, place)
		}
		for i := 0; i < len(folders) && err == nil; i++ {
			listed, listErr := bucket.List(folders[i])
			unfinished, uploadsErr := bucket.Unfinished(folders[i])
			entries, pending, err = append(entries, listed...), append(pending, unfinished...), cmp.Or(listErr, uploadsErr)
		}
		return err
	}, func() {
		named, wait := c.namedKeys(), sweepInterval
		orphan := func(key string) bool {
			term, ours := tiered.TermOf(key)
			if ours && !named[key] && term == c.term && c.stepping {
				// It may be the step's own, so another look decides.
				wait = min(c.shard.Config.Tier.UploadInterval, maxFirstSweep)
				return false
			}
			return ours && !named[key] && term <= c.term
		}
		for _, e := range entries {
			if orphan(e.Key) {
				c.discard(e.Key, true)
			}
		}
		pending = slices.DeleteFunc(pending, func(p objstore.Pending) bool { return !orphan(p.Key) })
		c.chore("aborting abandoned uploads", func(bucket objstore.Store) (err error) {
			for i := 0; i < len(pending) && err == nil; i++ {
				err = bucket.Abandon(pending[i])
			}
			return err
		}, func() { c.sweepAt = c.shard.now.Add(wait) })
	})
}

// publishGroups stores a snapshot of the offsets that a partition of the offsets topic holds, if they have changed.
func (c *cloud) publishGroups() {
	s := c.shard
	if c.coordinator == nil || !c.coordinator.loaded || c.busy || c.high == c.groupsHigh || s.now.Before(c.groupsAt) || !s.tierWork.chores.has(c) {
		return
	}
	var offsets []tiered.GroupOffset
	for _, g := range c.coordinator.machine.List(&kmsg.ListGroupsRequest{}) {
		const byName = 8 // a version of OffsetFetch
		for _, t := range c.coordinator.machine.OffsetFetch(byName, kmsg.OffsetFetchRequestGroup{Group: g.Group, MemberEpoch: -1}).Topics {
			for _, p := range t.Partitions {
				offsets = append(offsets, tiered.GroupOffset{Group: g.Group, Topic: t.Topic, Partition: p.Partition,
					Offset: id.Offset(p.Offset), Epoch: id.Term(p.LeaderEpoch), Metadata: *p.Metadata})
			}
		}
	}
	c.serial++
	place, term, serial, high := c.place(), c.term, c.serial, c.high
	if c.coordinator.writing > 0 {
		high = id.NoOffset // the machine may not have heard of all that is committed
	}
	c.chore("storing group offsets", func(bucket objstore.Store) error {
		return tiered.PublishGroups(bucket, place.Cluster, place.Number, term, serial, offsets)
	}, func() { c.groupsHigh, c.groupsAt = high, s.now.Add(min(s.Config.Tier.UploadInterval, maxGroupsWait)) })
}

// purge deletes all that deleted topics have in the bucket, and then calls done. Every node does so once its own replicas
// have stopped writing, so whichever is last leaves nothing.
func (s *Shard) purge(topics []id.UUID, done func()) {
	if s.Tier == nil || len(topics) == 0 {
		done()
		return
	}
	var err error
	cluster := s.meta.ClusterID
	s.runner(s.Workers.Cloud)(func() { err = tiered.Purge(s.Tier.Bucket, cluster, topics[0]) }, func() {
		switch {
		case s.stopping:
		case err == nil:
			s.purge(topics[1:], done)
		default:
			s.tierFailed("deleting a topic's objects", err)
			s.after(lastRetry, func() { s.purge(topics, done) })
		}
	})
}
