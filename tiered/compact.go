package tiered

import (
	"slices"

	"millrace/wal"
	"millrace/wal/batch"
)

const (
	// smallShare says what compaction joins to its neighbours even if nothing in it changes: this share of the target size.
	smallShare = 16
	// cohorts divides delete.retention.ms. Tombstones share an object only if their clocks started in the same part of it,
	// or new ones would keep old ones for ever.
	cohorts = 4
)

// The cohorts other than those parts.
const (
	noTombstones  = -1
	newTombstones = -2
)

// compactable returns the leading objects that compaction may touch, and how many of them it has already passed.
func compactable(m *Manifest, c *wal.Compaction, now int64) (inputs []Object, clean int) {
	n := 0
	for ; n < len(m.Objects); n++ {
		if o := &m.Objects[n]; o.Next > c.Limit || c.MinLagMs > 0 && now-o.LastAge < c.MinLagMs {
			break
		} else if o.CleanedAt != 0 && clean == n {
			clean++
		}
	}
	return m.Objects[:n], clean
}

// Overdue reports whether a record that could be compacted has waited beyond max.compaction.lag.ms.
func Overdue(m Manifest, c wal.Compaction, now int64) bool {
	inputs, clean := compactable(&m, &c, now)
	return slices.ContainsFunc(inputs[clean:], func(o Object) bool { return now-o.FirstAge > c.MaxLagMs })
}

// NewCompaction returns the job that is due, or nil. Unless it is overdue, it leaves objects younger than minAgeMs.
func NewCompaction(options JobOptions, m Manifest, c wal.Compaction, keyBytes, minAgeMs int64) Job {
	now := options.Now
	if slices.ContainsFunc(m.Objects, awaitsClock) {
		return &clockStart{m.Objects, now}
	}
	inputs, clean := compactable(&m, &c, now)
	due := Overdue(m, c, now)
	if young := slices.IndexFunc(inputs[clean:], func(o Object) bool { return now-o.Created < minAgeMs }); young >= 0 && !due {
		inputs = inputs[:clean+young]
	}
	sieve := wal.Sieve{KeyBytes: keyBytes}
	var total, dirty int64
	for i := range inputs {
		o := &inputs[i]
		if total, sieve.End = total+o.served(), o.Next; i >= clean {
			dirty += o.served()
		} else if sieve.DirtyFrom = o.Next; o.Tombstones && now-o.GoneAt >= c.TombstoneMs {
			sieve.Horizon, due = o.Next, true
		}
	}
	if !due && (dirty == 0 || float64(dirty) < c.MinDirtyRatio*float64(total)) {
		return nil
	}
	sieve.Pinned, options.Start = c.Pinned(), max(options.Start, inputs[0].Base)
	return &compaction{JobOptions: options, sieve: sieve, cohortMs: c.TombstoneMs/cohorts + 1, unlearned: inputs[clean:], rest: inputs}
}

func awaitsClock(o Object) bool { return o.Tombstones && o.GoneAt == 0 }

// clockStart starts delete.retention.ms for the tombstones that a compaction kept. The compaction cannot: the values that
// they delete stay readable until its changes are committed, which may be hours after it began.
type clockStart struct {
	rest []Object
	now  int64
}

func (s *clockStart) Step() (bytes int64, change *Change, done bool, err error) {
	change = &Change{}
	s.rest = s.rest[slices.IndexFunc(s.rest, awaitsClock):]
	for ; len(s.rest) > 0 && awaitsClock(s.rest[0]) && len(change.Add) < maxInputs; s.rest = s.rest[1:] {
		o := s.rest[0]
		o.GoneAt = max(s.now, 1)
		change.Remove, change.Add = append(change.Remove, o.Key), append(change.Add, o)
	}
	return 0, change, !slices.ContainsFunc(s.rest, awaitsClock), nil
}

func (*clockStart) Abort() {}

// compaction learns the keys of the objects that are not yet cleaned, and then goes through all objects in order. So when
// an object is marked as cleaned, every value that its records supersede is gone.
type compaction struct {
	JobOptions
	sieve     wal.Sieve
	cohortMs  int64
	unlearned []Object
	rest      []Object // the first is in hand
	in        *source
	changes   bool // the object in hand is to be rewritten

	out       *output
	outCohort int64
}

func (c *compaction) Step() (bytes int64, change *Change, done bool, err error) {
	switch {
	case len(c.unlearned) > 0:
		bytes, err = c.learn()
	case c.out != nil && c.in == nil && !c.joins():
		change, err = c.finish()
	case c.changes || c.in == nil && c.worthRewriting():
		bytes, err = c.rewrite()
	default:
		bytes, change, err = c.probe()
	}
	return bytes, change, err == nil && !c.more() && c.out == nil, err
}

func (c *compaction) Abort() { c.out.abort() }

func (c *compaction) more() bool { return len(c.rest) > 0 && c.rest[0].Base < c.sieve.End }

// open starts to read an object, as far as the sieve reaches, unless that has begun.
func (c *compaction) open(o Object) *source {
	if c.in == nil {
		c.in = &source{store: c.Store, object: o.clip(o.Base, c.sieve.End)}
	}
	return c.in
}

func (c *compaction) learn() (int64, error) {
	o, end := c.unlearned[0], c.sieve.End
	bytes, done, err := c.open(o).step(c.sieve.Learn)
	if c.sieve.End < end {
		c.in, c.unlearned = nil, nil
	} else if done {
		c.in, c.unlearned = nil, c.unlearned[1:]
	}
	return bytes, err
}

// cohort tells which tombstones may be left of an object.
func (c *compaction) cohort(o *Object) int64 {
	switch {
	case o.Next > c.sieve.DirtyFrom:
		return newTombstones
	case !o.Tombstones || o.Next <= c.sieve.Horizon:
		return noTombstones
	}
	return o.GoneAt / c.cohortMs
}

func mix(a, b int64) bool { return a == b || a == noTombstones || b == noTombstones }

// joins reports whether the object in hand may go into the open output.
func (c *compaction) joins() bool {
	if !c.more() {
		return false
	}
	o, inputs := &c.rest[0], c.out.inputs
	return len(inputs) < maxInputs && inputs[len(inputs)-1].Next == o.Base &&
		c.out.summary().Data+o.served() <= c.TargetBytes && mix(c.outCohort, c.cohort(o))
}

// worthRewriting reports whether the object in hand is to be rewritten even if nothing in it changes: because it is small
// and has a neighbour to join, or because only its start can be cleaned.
func (c *compaction) worthRewriting() bool {
	small := func(o *Object) bool { return o.served() <= c.TargetBytes/smallShare && o.Base < c.sieve.End }
	o := &c.rest[0]
	return o.Next > c.sieve.End || small(o) && (c.out != nil ||
		len(c.rest) > 1 && small(&c.rest[1]) && c.rest[1].Base == o.Next && mix(c.cohort(o), c.cohort(&c.rest[1])))
}

// probe looks for a record to drop from the object in hand. If there is none, the object stays, marked as cleaned.
func (c *compaction) probe() (bytes int64, change *Change, err error) {
	o := c.rest[0]
	bytes, done, err := c.open(o).step(func(b batch.Batch) {
		if !c.changes {
			kept := c.sieve.Filter(b)
			c.changes = b.Count() > 0 && (kept == nil || kept.Count() < b.Count())
		}
	})
	if c.changes {
		c.in = nil
	}
	if err != nil || c.changes || !done {
		return bytes, nil, err
	}
	if c.out != nil {
		// One change holds both, as this may not count as cleaned before what precedes it is.
		if change, err = c.finish(); err != nil {
			return bytes, nil, err
		}
	}
	if o.Tombstones, o.GoneAt = c.tombstonesOf(&o); o.CleanedAt == 0 {
		o.CleanedAt = max(c.Now, 1)
	}
	if o != c.rest[0] {
		if change == nil {
			change = &Change{}
		}
		change.Remove, change.Add = append(change.Remove, o.Key), append(change.Add, o)
	}
	c.in, c.rest = nil, c.rest[1:]
	return bytes, change, nil
}

// tombstonesOf tells whether any are left of the object just filtered, and their clock. That starts again for those that
// a batch which does not decode has kept beyond their time.
func (c *compaction) tombstonesOf(o *Object) (kept bool, goneAt int64) {
	if kept = c.sieve.KeptTombstone(o.Base); kept && c.cohort(o) >= 0 {
		return true, o.GoneAt
	}
	return kept, 0
}

func (c *compaction) rewrite() (int64, error) {
	o := &c.rest[0]
	if c.out == nil {
		c.out, c.outCohort = c.newOutput(o.Base), noTombstones
	}
	bytes, done, err := c.out.copy(c.open(*o), c.sieve.Filter)
	if c.changes = !done; !done || err != nil {
		return bytes, err
	}
	if kept, goneAt := c.tombstonesOf(o); kept {
		summary := c.out.summary()
		if summary.Tombstones = true; goneAt == 0 || c.outCohort == newTombstones {
			summary.GoneAt, c.outCohort = 0, newTombstones
		} else {
			summary.GoneAt, c.outCohort = max(summary.GoneAt, goneAt), c.cohort(o)
		}
	}
	if c.in = nil; o.Next > c.sieve.End {
		c.rest, c.out.remainder = nil, []Object{o.clip(c.sieve.End, o.Next)}
	} else {
		c.rest = c.rest[1:]
	}
	return bytes, nil
}

func (c *compaction) finish() (*Change, error) {
	c.out.summary().CleanedAt = max(c.Now, 1)
	change, err := c.out.finish()
	if err == nil {
		c.out = nil
	}
	return change, err
}
