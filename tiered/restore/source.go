// Package restore owns the bucket's side of a restore: finding what another cluster left there, and putting it where
// the topics of a new one will adopt it. It writes only under the new cluster's id. Every call blocks.
package restore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/tiered"
	"millrace/tiered/objstore"
)

// width is how many topics, partitions or objects are worked on at a time.
const width = 8

// Topic is a topic of the source, as the bucket tells of it.
type Topic struct {
	tiered.Description
	Cluster, ID id.UUID
	// Logs has a survey of each partition, once Survey has run.
	Logs []*tiered.Surveyed
}

func (t *Topic) place(number int32) tiered.Place {
	return tiered.Place{Cluster: t.Cluster, Partition: id.Partition{Topic: t.ID, Number: number}}
}

// each runs do for 0 to n, side by side, and starts no more after a failure.
func each(n int, do func(i int) error) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(width)
	for i := 0; i < n && failed.Err() == nil; i++ {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

// Topics returns the topics of a cluster, by name. It reads only as many partitions as it takes to learn each name.
// The faults are those of folders in which nothing can be read. looked is called for each folder, from any goroutine.
func Topics(store objstore.Store, cluster id.UUID, looked func()) (topics []*Topic, faults []string, err error) {
	ids, err := tiered.Topics(store, cluster)
	if err != nil {
		return nil, nil, err
	}
	all, problems := make([]*Topic, len(ids)), make([][]string, len(ids))
	err = each(len(ids), func(i int) (err error) {
		defer looked()
		all[i] = &Topic{Cluster: cluster, ID: ids[i]}
		problems[i], err = all[i].identify(store)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	topics = slices.DeleteFunc(all, func(t *Topic) bool { return t.Name == "" })
	slices.SortStableFunc(topics, func(a, b *Topic) int { return cmp.Compare(a.Name, b.Name) })
	return topics, slices.Concat(problems...), nil
}

// identify takes the description from the last partition that has one, which counts all the partitions before it.
func (t *Topic) identify(store objstore.Store) (problems []string, err error) {
	numbers, err := tiered.Partitions(store, t.Cluster, t.ID)
	if err != nil {
		return nil, err
	}
	for _, number := range slices.Backward(numbers) {
		log, err := tiered.Survey(store, t.place(number))
		if err != nil {
			return nil, err
		}
		if log.Found {
			t.Description = log.Description
			break
		}
		problems = append(problems, log.Problems...)
	}
	return problems, nil
}

// Survey reads every partition, and settles the description. looked is called for each, from any goroutine.
func (t *Topic) Survey(store objstore.Store, looked func()) error {
	// Any partition may know of more that have been added since.
	for t.Logs = nil; len(t.Logs) < t.Partitions; {
		first, more := len(t.Logs), make([]*tiered.Surveyed, t.Partitions-len(t.Logs))
		err := each(len(more), func(i int) (err error) {
			defer looked()
			more[i], err = tiered.Survey(store, t.place(int32(first+i)))
			return err
		})
		if err != nil {
			return fmt.Errorf("topic %s: %w", t.Name, err)
		}
		for _, log := range more {
			t.Logs, t.Partitions = append(t.Logs, log), max(t.Partitions, log.Partitions)
		}
	}
	// The first partition publishes every change of settings. The others carry those of when they last wrote.
	if t.Logs[0].Found {
		t.Configs = t.Logs[0].Configs
	} else if latest := slices.MaxFunc(t.Logs, byLastUpload); latest.Found {
		t.Configs = latest.Configs
	}
	configs := map[string]string{}
	maps.Copy(configs, t.Configs)
	delete(configs, config.RestoreKey)
	t.Configs = configs
	return nil
}

func byLastUpload(a, b *tiered.Surveyed) int { return cmp.Compare(lastUpload(a), lastUpload(b)) }

func lastUpload(log *tiered.Surveyed) (ms int64) {
	for i := range log.Objects {
		ms = max(ms, log.Objects[i].Created)
	}
	return ms
}

// LastUpload returns when the topic's newest object was written, in milliseconds, or 0 if it has none.
func (t *Topic) LastUpload() int64 { return lastUpload(slices.MaxFunc(t.Logs, byLastUpload)) }

// Size returns the number of the topic's objects, and their bytes.
func (t *Topic) Size() (objects int, bytes int64) {
	for _, log := range t.Logs {
		for _, o := range distinct(log.Objects) {
			objects, bytes = objects+1, bytes+o.Size
		}
	}
	return objects, bytes
}

// distinct leaves out repeats: a cover may name one key on both sides of a newer object.
func distinct(objects []tiered.Object) []tiered.Object {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(objects), func(o tiered.Object) bool {
		repeated := seen[o.Key]
		seen[o.Key] = true
		return repeated
	})
}

// Expired counts the offsets that retention would take at once, under limits of which a negative one is none.
func (t *Topic) Expired(now, maxMs, maxBytes int64) (offsets int64) {
	for _, log := range t.Logs {
		var m tiered.Manifest
		m.Apply(&tiered.Change{Replace: true, Add: log.Objects})
		offsets += int64(max(m.Expired(now, maxMs, maxBytes, 0)-log.Start, 0))
	}
	return offsets
}
