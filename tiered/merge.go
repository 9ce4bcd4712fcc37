package tiered

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"millrace/shard/id"
	"millrace/tiered/objstore"
	"millrace/wal/batch"
)

const (
	maxOffset = id.Offset(math.MaxInt64)
	// maxInputs keeps a change small enough for a control entry.
	maxInputs = 256
	// maxOpenRun is how many small objects may wait for more to join them. Merging only the least merged of them then
	// rewrites a byte four times at most in a run of 1,000 uploads, and seven times in one of 20,000.
	maxOpenRun = 9
	// freshRun is how many tiny uploads are worth a merge on their own.
	freshRun = 4
	// maxMerges is how often bytes are merged at most.
	maxMerges = 8
)

// Job rewrites objects. Its calls block.
type Job interface {
	// Step does a few MiB of work, and says how much. A change must be committed before the next step. After an error, or a
	// change that did not fit, the job must be aborted.
	Step() (bytes int64, change *Change, done bool, err error)
	// Abort gives up the upload in progress, if there is one. It deletes no object.
	Abort()
}

// JobOptions is what every job needs. Its steps call NewKey.
type JobOptions struct {
	Store       objstore.Store
	Place       Place
	Description Description
	Start       id.Offset // as Writer.Start
	Now         int64
	NewKey      func(base id.Offset) string
	TargetBytes int64
}

// MergeRules says what is worth merging. Times are in milliseconds.
type MergeRules struct {
	Now, MinAgeMs, TargetBytes int64
	// MaxSpanMs, if positive, bounds the ages within one object, which retention can only drop whole.
	MaxSpanMs int64
	// LastRead, if set, tells when an object was last read, or zero.
	LastRead func(key string) int64
}

// PlanMerge returns adjacent small objects to merge, or nil. It takes those that have gone unread the longest, and then
// the oldest. Objects that compaction has passed are left for it to join.
func PlanMerge(m *Manifest, rules MergeRules) (best []Object) {
	bestRead := int64(math.MaxInt64)
	for rest := m.Objects; len(rest) > 0 && bestRead > 0; {
		run, closed := rules.run(rest)
		rest = rest[max(len(run), 1):]
		if inputs := rules.choose(run, closed); len(inputs) > 1 {
			if read := rules.lastRead(inputs); read < bestRead {
				best, bestRead = slices.Clip(inputs), read
			}
		}
	}
	return best
}

// run returns the leading objects that are old enough and fit into one. It is closed if no more will ever join it.
func (r *MergeRules) run(objects []Object) (run []Object, closed bool) {
	tooLong := func(from, to int64) bool { return r.MaxSpanMs > 0 && to-from > r.MaxSpanMs }
	first, total, n := &objects[0], int64(0), 0
	for ; n < len(objects); n++ {
		o := &objects[n]
		if total += o.served(); total > r.TargetBytes || o.served() > r.TargetBytes/2 || o.CleanedAt != 0 || o.Merges >= maxMerges ||
			n > 0 && (o.Base != objects[n-1].Next || tooLong(first.FirstAge, o.LastAge)) {
			return objects[:n], true
		}
		if r.Now-o.Created < r.MinAgeMs {
			return objects[:n], false
		}
	}
	return objects, tooLong(first.Created, r.Now)
}

// choose picks from a run. While the run may grow, merging all of it each time would rewrite its start without end.
func (r *MergeRules) choose(run []Object, closed bool) []Object {
	if len(run) > maxInputs {
		least := slices.MinFunc(run, func(a, b Object) int { return cmp.Compare(a.Merges, b.Merges) })
		return run[min(slices.Index(run, least), len(run)-maxInputs):][:maxInputs]
	}
	if closed {
		return run
	} else if len(run) < freshRun {
		return nil
	}
	from, bytes := len(run)-2, int64(0)
	level := max(run[from].Merges, run[from+1].Merges)
	for from > 0 && run[from-1].Merges <= level {
		from--
	}
	for _, o := range run[from:] {
		bytes += o.served()
	}
	if len(run) > maxOpenRun || level == 0 && len(run)-from >= freshRun && bytes <= r.TargetBytes/maxOpenRun {
		return run[from:]
	}
	return nil
}

func (r *MergeRules) lastRead(objects []Object) (at int64) {
	for i := 0; r.LastRead != nil && i < len(objects); i++ {
		at = max(at, r.LastRead(objects[i].Key))
	}
	return at
}

// SumOf is the Sum that a merge of the inputs must have, provided that each serves the whole of what it holds.
func SumOf(inputs []Object) (sum uint64, whole bool) {
	whole = true
	for i := range inputs {
		sum, whole = sum+inputs[i].Sum, whole && inputs[i].Unused == 0
	}
	return sum, whole
}

// output is an object that takes the place of adjacent ones.
type output struct {
	writer    *Writer
	inputs    []Object
	remainder []Object // what the last input goes on serving
	pending   []byte
}

func (o *JobOptions) newOutput(base id.Offset) *output {
	w := NewWriter(o.Store, o.NewKey(base), o.Place, o.Description, base, o.Now)
	w.Start = o.Start
	return &output{writer: w}
}

// copy is a step of a source, which writes what filter leaves of each batch.
func (o *output) copy(in *source, filter func(batch.Batch) batch.Batch) (bytes int64, done bool, err error) {
	o.pending = o.pending[:0]
	if bytes, done, err = in.step(func(b batch.Batch) { o.pending = append(o.pending, filter(b)...) }); err != nil {
		return bytes, false, err
	}
	if done {
		o.inputs, o.writer.Start = append(o.inputs, in.object), max(o.writer.Start, in.index.Start)
	}
	return bytes, done, o.writer.Write(o.pending)
}

func (o *output) summary() *Object { return &o.writer.index.Object }

// finish completes the object, which is as old as its inputs.
func (o *output) finish() (*Change, error) {
	summary, c := o.summary(), &Change{}
	summary.FirstAge, summary.LastAge, summary.Created = o.inputs[0].FirstAge, o.inputs[0].LastAge, o.inputs[0].Created
	for _, in := range o.inputs {
		summary.LastAge, summary.Created = max(summary.LastAge, in.LastAge), max(summary.Created, in.Created)
		c.Remove = append(c.Remove, in.Key)
	}
	written, err := o.writer.Finish(o.inputs[len(o.inputs)-1].Next)
	if err != nil {
		return nil, err
	}
	c.Add = append([]Object{written}, o.remainder...)
	return c, nil
}

func (o *output) abort() {
	if o != nil {
		o.writer.Abort()
	}
}

type merge struct {
	JobOptions
	inputs []Object
	in     *source
	out    *output
}

// NewMerge returns a job that joins what PlanMerge chose into one object. Its only change comes with its last step.
func NewMerge(options JobOptions, inputs []Object) Job {
	return &merge{JobOptions: options, inputs: inputs}
}

func (m *merge) Step() (bytes int64, change *Change, done bool, err error) {
	if m.out == nil {
		m.out = m.newOutput(m.inputs[0].Base)
	}
	if m.in == nil {
		m.in = &source{store: m.Store, object: m.inputs[len(m.out.inputs)]}
	}
	if bytes, done, err = m.out.copy(m.in, func(b batch.Batch) batch.Batch { return b }); done {
		m.in = nil
	}
	if err != nil || len(m.out.inputs) < len(m.inputs) {
		return bytes, nil, false, err
	}
	if sum, whole := SumOf(m.inputs); whole && sum != m.out.summary().Sum {
		return bytes, nil, false, fmt.Errorf("%w: the batches of %s are not those of its inputs", ErrCorrupt, m.out.writer.key)
	}
	change, err = m.out.finish()
	return bytes, change, err == nil, err
}

func (m *merge) Abort() { m.out.abort() }
