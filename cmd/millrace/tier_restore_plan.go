package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/tiered"
	"millrace/tiered/restore"
)

// plan finds what is to be restored, checks that this cluster will take it, and says so. It changes nothing.
func (r *restoration) plan(names []string) error {
	source, err := r.source()
	if err != nil {
		return err
	}
	// Offsets first: those of a running source then lie less far beyond the records.
	if r.groups {
		if r.offsets, err = tiered.ReadGroups(r.bucket, source); errors.Is(err, tiered.ErrCorrupt) {
			r.faults = append(r.faults, fmt.Sprint("some groups' offsets cannot be read: ", err))
		} else if err != nil {
			return fmt.Errorf("reading the groups' offsets: %w", err)
		}
	}
	if err := r.pick(source, names); err != nil {
		return err
	}
	if err := r.findHeirs(); err != nil {
		return err
	}
	var doomed []string
	fmt.Fprintf(r.out, "from cluster %v into %v\n", source, r.bucket.cluster)
	table := newTable(r.out, "TOPIC", "PARTITIONS", "OBJECTS", "SIZE", "LAST-UPLOAD")
	for i, t := range r.topics {
		r.progress.say("checked %d of %d topics", i, len(r.topics))
		settings, err := r.effective(t)
		if err != nil {
			return err
		}
		doomed = append(doomed, expiry(t, settings)...)
		objects, bytes := t.Size()
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%s\n", t.Name, t.Partitions, objects, size(bytes), lastUpload(t.Topic))
	}
	_ = table.Flush() // as for any other line of output
	if len(doomed) == 0 {
		return nil
	}
	const cure = "-c retention.ms=-1 -c retention.bytes=-1 keeps them"
	fmt.Fprintf(r.out, "%s\n%s\n", strings.Join(doomed, "\n"), cure)
	if r.takeOver && !r.yes && !r.dryRun {
		return errors.New("nothing was changed: after --take-over those records would be gone for good; keep them, or accept that with --yes")
	}
	return nil
}

func lastUpload(t *restore.Topic) string {
	if ms := t.LastUpload(); ms > 0 {
		return time.UnixMilli(ms).UTC().Format(time.RFC3339)
	}
	return "-"
}

// source returns the cluster that --from names, or the only other one in the bucket.
func (r *restoration) source() (id.UUID, error) {
	clusters, err := tiered.Clusters(r.bucket)
	if err != nil {
		return id.UUID{}, err
	}
	clusters = slices.DeleteFunc(clusters, func(c id.UUID) bool { return c == r.bucket.cluster })
	switch i := slices.IndexFunc(clusters, func(c id.UUID) bool { return c.String() == r.from }); {
	case r.from == r.bucket.cluster.String():
		return id.UUID{}, fmt.Errorf("--from %s is the cluster that --brokers names; restore into a new one", r.from)
	case len(clusters) == 0:
		return id.UUID{}, errors.New("no other cluster has anything under this cluster's tiered.url; start it with that of the source")
	case i >= 0:
		return clusters[i], nil
	case r.from == "" && len(clusters) == 1:
		return clusters[0], nil
	}
	table := newTable(r.out, "CLUSTER", "TOPICS")
	for _, c := range clusters {
		topics, _, err := r.listTopics(c)
		if err != nil {
			return id.UUID{}, err
		}
		fmt.Fprintf(table, "%v\t%s\n", c, sample(topics))
	}
	_ = table.Flush() // as for any other line of output
	if r.from != "" {
		return id.UUID{}, fmt.Errorf("the bucket has no cluster %s; give --from one of those listed", r.from)
	}
	return id.UUID{}, errors.New("the bucket holds several clusters; choose one with --from")
}

// sample names the first few topics.
func sample(topics []*restore.Topic) string {
	const few = 5
	var names []string
	for _, t := range topics[:min(len(topics), few)] {
		names = append(names, t.Name)
	}
	if len(topics) > few {
		names = append(names, fmt.Sprintf("and %d more", len(topics)-few))
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

func (r *restoration) listTopics(source id.UUID) (topics []*restore.Topic, faults []string, err error) {
	var looked atomic.Int64
	return restore.Topics(r.bucket, source, func() { r.progress.say("looked at %d topics of cluster %v", looked.Add(1), source) })
}

// pick surveys the topics that are named, by name or by id, or all.
func (r *restoration) pick(source id.UUID, names []string) error {
	topics, faults, err := r.listTopics(source)
	if err != nil {
		return err
	}
	if len(topics) == 0 {
		return fmt.Errorf("cluster %v has no topic in the bucket that can be read%s", source, strings.Join(slices.Insert(faults, 0, ""), "\n"))
	}
	for _, name := range names {
		if !slices.ContainsFunc(topics, func(t *restore.Topic) bool { return t.Name == name || t.ID.String() == name }) {
			return fmt.Errorf("cluster %v has no topic %q in the bucket; it has %s", source, name, sample(topics))
		}
	}
	if len(names) == 0 {
		r.faults = append(r.faults, faults...)
	}
	var looked atomic.Int64
	for _, t := range topics {
		if len(names) > 0 && !slices.Contains(names, t.Name) && !slices.Contains(names, t.ID.String()) {
			continue
		}
		if err := t.Survey(r.bucket, func() { r.progress.say("surveyed %d partitions, now at %s", looked.Add(1), t.Name) }); err != nil {
			return err
		}
		maps.Copy(t.Configs, r.overrides)
		r.add(t)
	}
	return nil
}

// add takes topics in the order of their names. Of two with one name, one was deleted and has not left the bucket yet.
func (r *restoration) add(t *restore.Topic) {
	if len(r.topics) == 0 || r.topics[len(r.topics)-1].Name != t.Name {
		r.topics = append(r.topics, &restoredTopic{Topic: t})
		return
	}
	kept := r.topics[len(r.topics)-1]
	if t.LastUpload() > kept.LastUpload() {
		kept.Topic, t = t, kept.Topic
	}
	fmt.Fprintf(r.out, "an older topic was also named %s, and is left out; to restore that one instead, name it as %v\n", t.Name, t.ID)
}

// findHeirs finds the topics that an earlier run created, and refuses any other that is in the way.
func (r *restoration) findHeirs() error {
	var existing kadm.TopicDetails
	err := r.administer(r.ctx, func(a admin) (err error) {
		existing, err = a.ListTopics(a.ctx)
		return err
	})
	if err != nil {
		return err
	}
	var taken []*restore.Topic
	for _, t := range r.topics {
		heir, exists := existing[t.Name]
		if !exists {
			continue
		}
		settings, err := r.describe(t.Name)
		if err != nil {
			return err
		}
		switch t.heir, t.stage = id.UUID(heir.ID), settings[config.RestoreKey]; {
		case t.stage == "":
			taken = append(taken, t.Topic)
		case t.stage == config.RestoreReady:
			// Its folder is complete, and is what counts now, whatever the source has done since.
			t.Cluster, t.ID, t.Partitions = r.bucket.cluster, t.heir, len(heir.Partitions)
			err = t.Survey(r.bucket, func() {})
		case len(heir.Partitions) != t.Partitions:
			err = fmt.Errorf("the half-restored topic %s has %s, and the source now has %d; delete it and start again",
				t.Name, count(len(heir.Partitions), "partition"), t.Partitions)
		}
		if err != nil {
			return err
		}
	}
	if len(taken) > 0 {
		return fmt.Errorf("nothing was changed: this cluster already has %s; name only the other topics, or restore into an empty cluster", sample(taken))
	}
	return nil
}

// describe returns all the settings of a topic that exists.
func (r *restoration) describe(topic string) (map[string]string, error) {
	settings := map[string]string{}
	return settings, r.administer(r.ctx, func(a admin) error {
		configs, err := a.topicConfigs(topic)
		for key, c := range configs {
			settings[key] = c.MaybeValue()
		}
		return err
	})
}

// effective returns the settings that a topic will have here. The bucket holds only its own, and not the source's defaults.
func (r *restoration) effective(t *restoredTopic) (map[string]string, error) {
	if t.stage != "" {
		settings, err := r.describe(t.Name)
		maps.Copy(settings, r.overrides)
		return settings, err
	}
	settings := map[string]string{}
	return settings, r.administer(r.ctx, func(a admin) error {
		made, err := r.createTopic(a, t, true)
		for key, c := range made.Configs {
			settings[key] = c.MaybeValue()
		}
		return err
	})
}

// expiry words what retention will delete as soon as a topic opens, if anything.
func expiry(t *restoredTopic, settings map[string]string) []string {
	if !slices.Contains(config.SplitList(settings["cleanup.policy"]), "delete") {
		return nil
	}
	// The broker has checked that they are numbers.
	ms, _ := strconv.ParseInt(settings["retention.ms"], 10, 64)
	bytes, _ := strconv.ParseInt(settings["retention.bytes"], 10, 64)
	expired := t.Expired(time.Now().UnixMilli(), ms, bytes)
	if expired == 0 {
		return nil
	}
	var all int64
	for _, log := range t.Logs {
		all += int64(log.End - log.Start)
	}
	return []string{fmt.Sprintf("retention will at once delete %d of the %s of %s, which here has retention.ms=%d and retention.bytes=%d",
		expired, count(int(all), "record"), t.Name, ms, bytes)}
}
