package main

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
	"millrace/tiered"
	"millrace/tiered/objstore"
	"millrace/wal/batch"
)

const manifestSuffix = ".manifest"

// withoutManifests is a store from which the manifests have been deleted.
type withoutManifests struct{ objstore.Store }

func (s withoutManifests) List(prefix string) ([]objstore.Entry, error) {
	entries, err := s.Store.List(prefix)
	return slices.DeleteFunc(entries, func(e objstore.Entry) bool { return strings.HasSuffix(e.Key, manifestSuffix) }), err
}

// place needs a node that is up, and has joined the cluster.
func (c *cluster) place(p id.Partition) (tiered.Place, bool) {
	for _, h := range c.hosts {
		if h.process != nil && h.snapshot().ClusterID != (id.UUID{}) {
			return tiered.Place{Cluster: h.snapshot().ClusterID, Partition: p}, true
		}
	}
	return tiered.Place{}, false
}

// survey requires that the bucket alone, at this instant, gives every uploaded record at its offset. It returns the last
// offset of each key.
func (c *cluster) survey(p *partition, bare bool) (latest map[string]id.Offset) {
	var store objstore.Store = c.bucket.store
	if bare {
		store = withoutManifests{store}
	}
	m := c.bucket.manifests[p.id()]
	place, ok := c.place(p.id())
	if !ok || m == nil || len(m.objects) == 0 {
		return nil
	}
	found, err := tiered.Survey(store, place)
	require(err == nil, errWrong, "the survey of %s: %w", p, err)
	what := fmt.Sprintf("the survey of %s in %s (without manifests: %t)", p, place.Folder(), bare)
	require(bare || len(found.Problems) == 0, errLost, "%s finds that %q", what, found.Problems)
	require(found.Start <= m.start && found.Name == p.topic.name, errLost, "%s gives %q from offset %d, not %d", what, found.Name, found.Start, m.start)
	latest, next := map[string]id.Offset{}, m.start
	for _, o := range found.Objects {
		if o.Next <= next {
			continue
		}
		require(o.Base <= next, errLost, "%s has no object for offset %d", what, next)
		reached := p.read(next, c.bucket.served(o, next), func(r batch.Record) { latest[string(r.Key)] = r.Offset })
		require(reached == p.overVoid(o.Next) || p.topic.policy == compacted, errLost, "%s: %s ends at offset %d, not %d", what, o.Key, reached, o.Next)
		next = o.Next
	}
	require(next >= m.end && next <= m.high, errLost, "%s ends at offset %d, with %d uploaded and %d committed", what, next, m.end, m.high)
	c.counts[surveys]++
	return latest
}

// served returns the batches that an object serves, from an offset on.
func (b *bucket) served(o tiered.Object, from id.Offset) (batches []byte) {
	data := make([]byte, o.Data)
	err := b.store.ReadAt(o.Key, data, 0)
	require(err == nil, errLost, "%w", err)
	for b := range batch.Split(data) {
		if b.NextOffset() > from && b.BaseOffset() < o.Next {
			batches = append(batches, b...)
		}
	}
	return batches
}

// checkBucket follows the audit of a settled cluster, in which all is uploaded.
func (c *cluster) checkBucket() {
	if !c.tier {
		return
	}
	c.await("the bucket's catching up", func() string {
		if why := c.unpublished(); why != "" {
			return why
		}
		return c.litter(false)
	})
	for _, p := range c.live() {
		for _, bare := range []bool{false, true} {
			if latest := c.survey(p, bare); latest != nil && p.topic.policy == compacted {
				c.checkKeys(p, latest)
			}
		}
		req, check := c.timeLookup(p, true)
		check(demand[*kmsg.ListOffsetsResponse](c, c.host(c.groups[p.id()].leader), req))
	}
}

// unpublished names a start or a group's offset that was confirmed, and that the bucket does not show yet.
func (c *cluster) unpublished() string {
	cluster := c.hosts[0].snapshot().ClusterID
	offsets, err := tiered.ReadGroups(c.bucket.store, cluster)
	require(err == nil, errWrong, "the groups' offsets in the bucket: %w", err)
	for _, p := range c.live() {
		stored := int64(id.NoOffset)
		if i := slices.IndexFunc(offsets, func(o tiered.GroupOffset) bool { return o.Topic == p.topic.name && o.Partition == p.number }); i >= 0 {
			stored = int64(offsets[i].Offset)
		}
		if stored < p.commit.confirmed && !p.doubtful[stored] {
			return fmt.Sprintf("the bucket has %d for the committed offset of %s, not %d", stored, p, p.commit.confirmed)
		}
		if p.start.confirmed == 0 || !c.hosts[0].remote(p.id()) {
			continue
		}
		found, err := tiered.Survey(c.bucket.store, tiered.Place{Cluster: cluster, Partition: p.id()})
		if require(err == nil, errWrong, "the survey of %s: %w", p, err); int64(found.Start) < p.start.confirmed {
			return fmt.Sprintf("the bucket has %s from offset %d, not %d", p, found.Start, p.start.confirmed)
		}
	}
	return ""
}

// litter names something that a deleted topic has left in the bucket. Once swept, the other topics may have nothing but the
// objects that they name, and one manifest for each partition.
func (c *cluster) litter(swept bool) string {
	b, snapshot := c.bucket, c.hosts[0].snapshot()
	entries, listErr := b.store.List("")
	pending, err := b.store.Unfinished("")
	require(listErr == nil && err == nil, errWrong, "%w", errors.Join(listErr, err))
	live := map[string]bool{snapshot.ClusterID.String() + "/groups/": false}
	for t := range snapshot.Topics() {
		live[fmt.Sprintf("%s/%s/", snapshot.ClusterID, t.ID)] = true
	}
	wanted := func(key string, used bool) bool {
		topic, known := live[topicFolder(key)]
		return known && (used || !swept || !topic) || !known && b.stragglers[key]
	}
	for i, e := range entries {
		// A partition's manifests sort last.
		only := strings.HasSuffix(e.Key, manifestSuffix) && (i+1 == len(entries) || path.Dir(entries[i+1].Key) != path.Dir(e.Key))
		if !wanted(e.Key, only || b.named[e.Key] != nil) {
			return e.Key + " is left"
		}
	}
	for _, p := range pending {
		if !wanted(p.Key, false) {
			return "the unfinished upload of " + p.Key + " is left"
		}
	}
	return ""
}

// checkSweeps lets a day pass, and requires that the leaders have then cleared all that the faults left, and nothing else.
func (c *cluster) checkSweeps() {
	if !c.tier {
		return
	}
	c.quiesce()
	c.await("the last requests to the store", func() string {
		if n := len(c.bucket.jobs); n > 0 {
			return fmt.Sprint(n, " are under way")
		}
		return c.unsettled()
	})
	const day = 25 * time.Hour
	c.note("a day passes")
	c.skew += day
	for _, h := range c.hosts {
		h.ahead += day
		h.process.wakeAll()
	}
	c.runFor(time.Second)
	c.await("the sweep", func() string {
		if why := c.unsettled(); why != "" {
			return why
		}
		return c.litter(true)
	})
	c.checkPromises()
}
