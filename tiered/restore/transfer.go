package restore

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"millrace/shard/id"
	"millrace/tiered"
	"millrace/tiered/objstore"
)

// maxPasses bounds how often a partition is surveyed again because its source rewrote it during the copy. A pass copies
// only what is new, so each is shorter than the last.
const maxPasses = 50

// Transfer fills the folder of a new topic, which must not have adopted anything yet. It may be run again after a
// failure, with any source and in either way: it keeps the copies that it can use, and deletes the rest.
type Transfer struct {
	Store          objstore.Store
	Source         *Topic // surveyed; its Logs become what was transferred
	Cluster, Topic id.UUID
	// TakeOver makes the new topic the owner of the source's objects, which it will delete in time. Otherwise they are copied.
	TakeOver bool
	// Copied is told of each object that is in place, from any goroutine.
	Copied func(bytes int64)
}

// Run transfers every partition.
func (t Transfer) Run() error {
	// A marker of an earlier attempt would make this topic delete a source that it has not taken over.
	if err := tiered.Disinherit(t.Store, t.Cluster, t.Topic); err != nil {
		return err
	}
	return each(t.Source.Partitions, func(i int) error {
		if err := t.partition(int32(i)); err != nil {
			return fmt.Errorf("%s-%d: %w", t.Source.Name, i, err)
		}
		return nil
	})
}

func (t Transfer) partition(number int32) error {
	heir := tiered.Place{Cluster: t.Cluster, Partition: id.Partition{Topic: t.Topic, Number: number}}
	var err error
	if t.TakeOver {
		err = tiered.Inherit(t.Store, heir, t.Source.place(number))
	} else {
		err = t.copyLog(heir)
	}
	if err != nil {
		return err
	}
	log := t.Source.Logs[number]
	published := log.Published
	published.Description, published.Objects = t.Source.Description, slices.Clone(log.Objects)
	named := map[string]bool{}
	for i := range published.Objects {
		o := &published.Objects[i]
		if !t.TakeOver {
			o.Key = copyKey(heir, o.Key)
		}
		named[o.Key] = true
	}
	if err := t.prune(heir, named); err != nil {
		return err
	}
	_, err = tiered.Publish(t.Store, heir, log.MaxTerm+1, 0, &published)
	return err
}

// copyKey keeps an object's name, which says how new it is.
func copyKey(heir tiered.Place, key string) string { return heir.Folder() + path.Base(key) }

// copyLog copies one whole survey. Pieces of two would not do: an old value could outlive the tombstone that a
// compaction dropped between them.
func (t Transfer) copyLog(heir tiered.Place) error {
	held, err := t.Store.List(heir.Folder())
	if err != nil {
		return err
	}
	earlier, done := map[string]bool{}, map[string]bool{}
	for _, e := range held {
		earlier[e.Key] = true
	}
	log := &t.Source.Logs[heir.Number]
	for range maxPasses {
		wanted := slices.DeleteFunc(distinct((*log).Objects), func(o tiered.Object) bool { return done[o.Key] })
		gone := make([]bool, len(wanted))
		err := each(len(wanted), func(i int) error {
			to := copyKey(heir, wanted[i].Key)
			err := t.copyObject(wanted[i], to, earlier[to])
			if gone[i] = errors.Is(err, objstore.ErrNotFound); gone[i] {
				return nil
			}
			return err
		})
		if err != nil || !slices.Contains(gone, true) {
			return err
		}
		for i, o := range wanted {
			done[o.Key] = !gone[i]
		}
		if *log, err = tiered.Survey(t.Store, t.Source.place(heir.Number)); err != nil {
			return err
		}
	}
	return fmt.Errorf("the source deleted objects during each of %d passes; pause its merging and retention, or run this again", maxPasses)
}

func (t Transfer) copyObject(o tiered.Object, to string, exists bool) error {
	if exists {
		twin := o
		twin.Key = to
		_, err := tiered.ReadIndex(t.Store, twin)
		exists = err == nil // whatever is wrong with it, a new copy is the cure
	}
	if !exists {
		if err := t.Store.Copy(o.Key, to); err != nil {
			return err
		}
	}
	t.Copied(o.Size)
	return nil
}

// prune deletes what earlier passes and attempts left in a folder, since adoption would take it for part of the log.
func (t Transfer) prune(heir tiered.Place, named map[string]bool) error {
	held, err := t.Store.List(heir.Folder())
	if err != nil {
		return err
	}
	var stale []string
	for _, e := range held {
		if !named[e.Key] {
			stale = append(stale, e.Key)
		}
	}
	return t.Store.Delete(stale...)
}
