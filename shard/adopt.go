package shard

import (
	"log/slog"
	"math"
	"slices"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/tiered"
	"millrace/tiered/objstore"
	"millrace/wal/batch"
)

// unadopted reports whether the bucket may know more of the partition than its log does: it is being restored, or has been
// through a forced recovery.
func (r *Replica) unadopted() bool {
	t := &r.state.Tier
	return r.config.Restore != "" && !t.Adopted || r.led.Era() > t.Era && r.shard.Tier != nil && !r.internal && r.inBucket()
}

// withheld reports whether a leader must serve no client yet, as its log does not end where it is going to.
func (r *Replica) withheld() bool { return r.unadopted() || r.state.Tier.End > r.high }

// adopt makes what the partition's folder holds its manifest, and moves the end of the log up to that.
func (c *cloud) adopt() {
	switch {
	case c.busy:
	case !c.unadopted():
		for next, end := c.log.Next(), c.state.Tier.End; next < end; next = c.log.Next() {
			c.append(batch.Gap(int32(min(end-next, math.MaxInt32))))
		}
	case c.config.Restore != config.RestorePending && c.shard.tierWork.chores.has(c):
		place := c.place()
		var found *tiered.Surveyed
		c.chore("reading a partition's folder", func(bucket objstore.Store) (err error) {
			found, err = tiered.Survey(bucket, place)
			return err
		}, func() { c.adoptSurvey(found) })
	}
}

func (c *cloud) adoptSurvey(found *tiered.Surveyed) {
	if !c.leads() {
		return
	}
	t := &c.state.Tier
	if found.Found && found.MaxTerm >= c.term && (found.MaxTerm > c.term || found.End > t.End) {
		// Clients must never read a batch of a later epoch than its leader's.
		c.raft.Outbid(found.MaxTerm)
		c.settle()
		return
	}
	if c.diverged(found) {
		c.cancelTail(found.End)
		return
	}
	for _, problem := range found.Problems {
		slog.Error("a partition's folder in the bucket has a fault", "topic_id", c.place().Topic, "partition", c.place().Number, "fault", problem)
	}
	c.busy = true
	c.commit(c.adoption(found), func(err error) {
		c.busy = false
		c.version++
		c.outcome("adopting a partition's folder", err)
	})
}

// diverged reports whether the log reaches the bucket's end with records that a later leader replaced.
func (c *cloud) diverged(found *tiered.Surveyed) bool {
	if found.End <= c.state.Start() || found.End > c.log.Next() {
		return false
	}
	own := c.state.EpochAt(found.End - 1)
	return slices.ContainsFunc(found.Epochs, func(e tiered.Epoch) bool { return e.First < found.End && e.Term > own })
}

// cancelTail stores an empty object for the offsets from the bucket's end to beyond the log's. Their records were never
// committed before the forced recovery, and can no longer be truncated. The next survey then ends beyond the log, and wins.
func (c *cloud) cancelTail(from id.Offset) {
	c.serial++
	place, next := c.place(), c.log.Next()+1
	w := tiered.NewWriter(c.shard.Tier.Bucket, place.DataKey(from, c.term, c.serial), place, c.description(), from, c.shard.now.UnixMilli())
	c.chore("cancelling records that the bucket contradicts", func(objstore.Store) error {
		_, err := w.Finish(next)
		if err != nil {
			w.Abort()
		}
		return err
	}, func() {})
}

// adoption joins what the bucket holds with what the manifest knows beyond that.
func (c *cloud) adoption(found *tiered.Surveyed) *tiered.Change {
	t := &c.state.Tier
	change := &tiered.Change{Replace: true, Add: slices.Clone(found.Objects), End: max(found.End, t.End), Start: found.Start, Era: c.term.Era(), Adopted: true}
	for _, o := range t.Objects {
		if o.Base = max(o.Base, found.End); o.Base < o.Next {
			change.Add = append(change.Add, o)
		}
	}
	if change.End < t.Since {
		change.Since = t.Since
	}
	if found.End > c.log.Next() {
		change.Epochs = found.Epochs
	}
	return change
}
