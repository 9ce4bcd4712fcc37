package shard

import (
	"log/slog"
	"math"

	"millrace/shard/config"
	"millrace/tiered"
	"millrace/tiered/objstore"
	"millrace/wal/batch"
)

// unadopted reports whether the bucket may know more of the partition than its log does: it is being restored, or has been
// through a forced recovery.
func (r *Replica) unadopted() bool {
	t := &r.state.Tier
	return r.config.Restore != "" && !t.Adopted || r.led.Era() > t.Era && r.shard.Tier != nil && !r.internal && r.tiered()
}

// withheld reports whether a leader must serve no client yet, as its log does not end where it is going to.
func (r *Replica) withheld() bool { return r.unadopted() || r.state.Tier.End > r.high }

// adopt makes what the partition's folder holds its manifest, and moves the end of the log up to that.
func (c *cloud) adopt() {
	switch {
	case c.busy || c.shard.tierWork.chores >= maxCloudJobs:
	case !c.unadopted():
		for next, end := c.log.Next(), c.state.Tier.End; next < end; next = c.log.Next() {
			c.append(batch.Gap(int32(min(end-next, math.MaxInt32))))
		}
	case c.config.Restore == "" || c.config.Restore == config.RestoreReady:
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
	for _, problem := range found.Problems {
		slog.Error("a partition's folder in the bucket has a fault", "topic_id", c.place().Topic, "partition", c.place().Number, "fault", problem)
	}
	change := &tiered.Change{Replace: true, Add: t.Objects, End: t.End, Era: c.term.Era(), Adopted: true}
	if found.Found {
		change.Add, change.End, change.Start, change.Epochs = found.Objects, found.End, found.Start, found.Epochs
	}
	c.busy = true
	c.commit(change, func(err error) {
		c.busy = false
		c.version++
		c.outcome("adopting a partition's folder", err)
	})
}
