package shard

import (
	"errors"
	"math"
	"sort"
	"time"

	"millrace/shard/id"
	"millrace/tiered"
	"millrace/tiered/objstore"
)

const (
	// calmTime is how long producers must have had no wait before a merge goes on.
	calmTime    = 2 * time.Second
	maxPause    = 10 * time.Second
	faultWait   = time.Hour
	maxPlanWait = time.Minute
	// retentionParts keeps an object to a small part of its topic's retention, as it expires only whole.
	retentionParts = 4
	// keyMemory is the part of the heap that a compaction's keys may take.
	keyMemory = 4
	// serialsPerStep is more objects than one step of a rewrite can begin.
	serialsPerStep = 1 << 8
)

var errMergeDiffers = errors.New("the local log does not match the objects that it was to replace")

// startRewrite begins a compaction or a merge of the partition's objects, if one is due. A shard runs one at a time.
func (c *cloud) startRewrite() {
	s, t, settings := c.shard, &c.state.Tier, &c.shard.Config.Tier
	if c.rewriting || s.now.Before(c.planAt) || len(t.Objects) == 0 || t.End < t.Since || !s.tierWork.rewrites.has(c) {
		return
	}
	c.planAt = s.now.Add(min(settings.MergeMinAge, maxPlanWait))
	rw := &rewrite{cloud: c}
	options := rw.options()
	if c.config.Compact && s.Config.CleanerEnable {
		rules := c.compaction(t.End)
		c.planAt = s.now.Add(min(settings.MergeMinAge, maxPlanWait, s.Config.CleanerBackoff))
		rw.overdue = tiered.Overdue(*t, rules, options.Now)
		rw.work = tiered.NewCompaction(options, *t, rules, s.Memory.Heap/keyMemory, settings.MergeMinAge.Milliseconds())
	}
	if rw.work == nil && settings.MergePercent > 0 {
		readable := *t
		readable.Objects = t.Objects[sort.Search(len(t.Objects), func(i int) bool { return t.Objects[i].Base >= c.mergeFrom }):]
		inputs := tiered.PlanMerge(&readable, tiered.MergeRules{Now: options.Now, MinAgeMs: settings.MergeMinAge.Milliseconds(),
			TargetBytes: options.TargetBytes, MaxSpanMs: c.retained(c.config.RetentionMs), LastRead: s.Tier.Cache.LastRead})
		if inputs == nil || rw.paused() || rw.mergeLocally(inputs) {
			return
		}
		rw.work, rw.upTo = tiered.NewMerge(options, inputs), inputs[len(inputs)-1].Next
	}
	if rw.work != nil && !rw.paused() {
		rw.claim()
		rw.step()
	}
}

// retained returns the part of a retention limit that one object may span, or 0 for any.
func (c *cloud) retained(limit int64) int64 {
	if !c.config.Delete || limit < 0 {
		return 0
	}
	return max(limit/retentionParts, 1)
}

// rewrite is one merge or compaction.
type rewrite struct {
	*cloud
	work    tiered.Job
	overdue bool
	upTo    id.Offset     // of a merge's inputs
	waited  time.Duration // since its last step
	made    []string      // the keys that the last step drew. A worker appends to it
	open    []string      // those that no change has named yet
}

func (rw *rewrite) options() tiered.JobOptions {
	s, place, term := rw.shard, rw.place(), rw.term
	target := s.Config.Tier.MergeBytes
	if limit := rw.retained(rw.config.RetentionBytes); limit > 0 {
		target = min(target, limit)
	}
	return tiered.JobOptions{Store: s.Tier.Bucket, Place: place, Description: rw.description(), Now: s.now.UnixMilli(),
		Start: rw.state.Start(), TargetBytes: target, NewKey: func(base id.Offset) string {
			rw.made = append(rw.made, place.DataKey(base, term, rw.drawn+uint64(len(rw.made))))
			return rw.made[len(rw.made)-1]
		}}
}

func (rw *rewrite) paused() bool {
	return !rw.overdue && rw.shard.now.Sub(rw.shard.tierWork.pressedAt) < calmTime
}

// hold keeps a paused rewrite waiting. After a while it gives up, as it has memory that uploads need, and the shard's slot.
func (rw *rewrite) hold(resume func(), giveUp func(error)) bool {
	switch {
	case !rw.paused():
		rw.waited = 0
		return false
	case rw.waited >= maxPause:
		giveUp(errGivenUp)
	default:
		rw.waited += calmTime / 2
		rw.shard.after(calmTime/2, resume)
	}
	return true
}

func (rw *rewrite) claim() {
	rw.rewriting = true
	rw.shard.tierWork.rewrites.free--
}

func (rw *rewrite) step() {
	s := rw.shard
	switch {
	case rw.cloud.cloud != rw.cloud || s.stopping:
		rw.end(errGivenUp)
		return
	case rw.hold(rw.step, rw.end):
		return
	}
	var bytes int64
	var change *tiered.Change
	var last bool
	// A worker draws the step's keys, so they are set aside for it first.
	rw.made, rw.drawn, rw.serial, rw.stepping = nil, rw.serial+1, rw.serial+serialsPerStep, true
	rw.job(func() (err error) {
		bytes, change, last, err = rw.work.Step()
		return err
	}, func(err error) {
		rw.stepping, rw.open = false, append(rw.open, rw.made...)
		for _, key := range rw.made {
			rw.inFlight[key] = true
		}
		proceed := func(err error) {
			if err != nil || last {
				rw.end(err)
			} else {
				s.pace(s.Tier.Merges, bytes, rw.step)
			}
		}
		if err != nil || change == nil {
			proceed(err)
		} else {
			rw.apply(change, proceed)
		}
	})
}

// apply commits a step's change. If that does not fit, the later steps, which count on it, must not be taken.
func (rw *rewrite) apply(change *tiered.Change, done func(error)) {
	misfits := rw.state.Misfits()
	rw.commit(change, func(err error) {
		if err == nil && rw.state.Misfits() != misfits {
			err = errGivenUp
		}
		done(err)
	})
}

func (rw *rewrite) end(cause error) {
	rw.job(func() error {
		if rw.work != nil {
			rw.work.Abort()
		}
		return cause
	}, func(err error) {
		rw.release(rw.open)
		rw.finished(err)
	})
}

func (rw *rewrite) finished(err error) {
	s := rw.shard
	s.tierWork.rewrites.release(s)
	switch rw.rewriting = false; {
	case err == nil:
		rw.planAt = time.Time{}
	case !errors.Is(err, tiered.ErrCorrupt) && !errors.Is(err, objstore.ErrNotFound):
	case rw.upTo > 0:
		rw.mergeFrom = rw.upTo
	default:
		// A compaction cannot go round an object, and trying costs all that lie before it.
		rw.planAt = s.now.Add(faultWait)
	}
	rw.outcome("a merge", err)
}

// mergeLocally makes the merged object from the local log, if that still has it all: the store charges for bytes read out.
func (rw *rewrite) mergeLocally(inputs []tiered.Object) bool {
	s, first := rw.shard, inputs[0].Base
	sum, whole := tiered.SumOf(inputs)
	if !whole || rw.noLocalMerge || rw.config.Compact || first < max(rw.local(), rw.log.Cleaned()) {
		return false
	}
	rw.claim()
	u := &upload{from: first, limit: inputs[len(inputs)-1].Next, room: math.MaxInt64, limiter: s.Tier.Merges, hold: rw.hold}
	rw.begin(u, func(o tiered.Object, err error) {
		change := &tiered.Change{}
		o.Created = 0
		for _, in := range inputs {
			change.Remove, o.Created = append(change.Remove, in.Key), max(o.Created, in.Created)
		}
		if err == nil && o.Sum != sum {
			rw.noLocalMerge, err = true, errMergeDiffers
		} else if errors.Is(err, errChanged) {
			err = errGivenUp // it was evicted, and the next try reads the bucket
		}
		change.Add = []tiered.Object{o}
		rw.commitObject(change, u.key, err, rw.finished)
	})
	return true
}
