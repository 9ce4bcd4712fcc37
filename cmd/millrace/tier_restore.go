package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/tiered"
	"millrace/tiered/restore"
)

// restoration is one run of `tier restore`. Every topic stays shut until the last step, so a run that stops at any other
// can be repeated.
type restoration struct {
	*cluster
	where                         bucketFlags
	from                          string
	settings                      []string
	replicas                      int16
	takeOver, dryRun, yes, groups bool

	ctx       context.Context
	out       io.Writer
	progress  *progress
	bucket    bucket
	overrides map[string]string
	topics    []*restoredTopic
	offsets   []tiered.GroupOffset
	faults    []string
}

// restoredTopic is a topic of the source, and what it has become in this cluster.
type restoredTopic struct {
	*restore.Topic
	heir  id.UUID
	stage string // its tiered.restore; empty until it is created
	ends  []id.Offset
}

func newTierRestore(c *cluster) *cobra.Command {
	r := &restoration{cluster: c}
	cmd := &cobra.Command{
		Use:   "restore [TOPIC...]",
		Short: "Bring another cluster's topics, records and group offsets into this one, from the bucket alone",
		Long: `Restore the named topics, or all, from what another cluster uploaded under the same tiered.url.
The objects are copied within the bucket, and the source, which may be running, is left alone. If it stops, run it again.`,
		Example: `  millrace tier restore --dry-run
  millrace tier restore orders --from 5L6g3nShT-eMCtK--X86sw -c retention.ms=-1
  millrace tier restore --take-over`,
		RunE: func(cmd *cobra.Command, names []string) error {
			r.ctx, r.out, r.progress = cmd.Context(), cmd.OutOrStdout(), newProgress(cmd)
			return withKeysHint(r.run(names))
		},
	}
	r.where.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&r.from, "from", "", "the `id` of the source cluster, if the bucket has several")
	flags.StringArrayVarP(&r.settings, "topic-config", "c", nil, "a `KEY=VALUE` for every restored topic, in place of the source's (repeatable)")
	flags.Int16VarP(&r.replicas, "replicas", "r", -1, "copies of each partition; -1 is the broker's default")
	flags.BoolVar(&r.groups, "groups", true, "restore the groups' offsets in those topics")
	flags.BoolVar(&r.takeOver, "take-over", false, "own the source's objects, and delete them in time, instead of copying them; the source must be gone for good")
	flags.BoolVar(&r.yes, "yes", false, "take over even if retention will delete records at once")
	flags.BoolVar(&r.dryRun, "dry-run", false, "say what would be restored, and change nothing")
	return cmd
}

func (r *restoration) run(names []string) error {
	r.overrides = map[string]string{}
	for _, pair := range r.settings {
		key, value, err := splitPair(pair)
		if err != nil {
			return err
		}
		if r.overrides[key] = value; key == config.RestoreKey {
			return fmt.Errorf("%s is this command's own; leave it out", key)
		}
	}
	err := r.administer(r.ctx, func(a admin) (err error) {
		r.bucket, err = r.where.open(a)
		return err
	})
	if err != nil {
		return err
	}
	defer r.bucket.Close()
	if err := r.plan(names); err != nil {
		return err
	}
	if r.dryRun {
		fmt.Fprintln(r.out, "nothing was changed")
		return r.reportFaults()
	}
	for _, step := range []func() error{r.create, r.transfer, r.adopt, r.commitOffsets, r.open} {
		if err := step(); err != nil {
			return fmt.Errorf("%w\nThe restored topics stay shut: run the command again to go on", err)
		}
	}
	fmt.Fprintf(r.out, "restored %s\n", count(len(r.topics), "topic"))
	return r.reportFaults()
}

// reportFaults fails a restore that may lack something, though what it found is in use.
func (r *restoration) reportFaults() error {
	for _, t := range r.topics {
		for number, log := range t.Logs {
			for _, problem := range log.Problems {
				r.faults = append(r.faults, fmt.Sprintf("%s-%d: %s", t.Name, number, problem))
			}
		}
	}
	if len(r.faults) == 0 {
		return nil
	}
	fmt.Fprintln(r.out, strings.Join(r.faults, "\n"))
	return fmt.Errorf("the source has %s, so something may be missing", count(len(r.faults), "fault"))
}

func (r *restoration) create() error {
	for i, t := range r.topics {
		r.progress.say("created %d of %d topics", i, len(r.topics))
		if t.stage != "" {
			continue
		}
		err := r.administer(r.ctx, func(a admin) error {
			made, err := r.createTopic(a, t, false)
			t.heir, t.stage = id.UUID(made.ID), config.RestorePending
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *restoration) createTopic(a admin, t *restoredTopic, onlyCheck bool) (kadm.CreateTopicResponse, error) {
	configs, create := map[string]*string{config.RestoreKey: new(config.RestorePending)}, a.CreateTopics
	for key, value := range t.Configs {
		configs[key] = &value
	}
	if onlyCheck {
		create = a.ValidateCreateTopics
	}
	answers, err := create(a.ctx, int32(t.Partitions), r.replicas, configs, t.Name)
	made := answers[t.Name]
	if err = explain("topic", t.Name, cmp.Or(err, made.Err), made.ErrMessage); errors.Is(made.Err, kerr.InvalidConfig) {
		err = fmt.Errorf("%w; change the setting with --topic-config", err)
	}
	return made, err
}

func (r *restoration) transfer() error {
	var total int64
	var copied atomic.Int64
	for _, t := range r.topics {
		if _, bytes := t.Size(); t.stage == config.RestorePending {
			total += bytes
		}
	}
	for _, t := range r.topics {
		if t.stage != config.RestorePending {
			continue
		}
		r.progress.say("transferring %s", t.Name)
		err := restore.Transfer{Store: r.bucket, Source: t.Topic, Cluster: r.bucket.cluster, Topic: t.heir, TakeOver: r.takeOver,
			Copied: func(bytes int64) {
				r.progress.say("copied %s of %s, now at %s", size(copied.Add(bytes)), size(total), t.Name)
			}}.Run()
		if err != nil {
			return err
		}
	}
	return nil
}

// adopt has the leaders take up their folders, and waits until each has.
func (r *restoration) adopt() error {
	changes := []kadm.AlterConfig{{Name: config.RestoreKey, Value: new(config.RestoreReady)}}
	for _, key := range slices.Sorted(maps.Keys(r.overrides)) {
		changes = append(changes, kadm.AlterConfig{Name: key, Value: new(r.overrides[key])})
	}
	if err := r.alter(changes); err != nil {
		return err
	}
	left, stalled := -1, time.Now()
	for {
		var waiting []partitionName
		err := r.administer(r.ctx, func(a admin) (err error) {
			waiting, err = r.unadopted(a)
			return err
		})
		switch {
		case err != nil || len(waiting) == 0:
			return err
		case len(waiting) != left:
			left, stalled = len(waiting), time.Now()
		case time.Since(stalled) > r.timeout:
			return fmt.Errorf("%s did not take up their records within --timeout %v: %s; see `millrace tier status`",
				count(left, "partition"), r.timeout, summarize(waiting))
		}
		r.progress.say("waiting for %s to take up their records", count(left, "partition"))
		time.Sleep(100 * time.Millisecond)
	}
}

// unadopted notes where the partitions end, and returns those that do not yet end where they should.
func (r *restoration) unadopted(a admin) (waiting []partitionName, err error) {
	ends, err := a.ListEndOffsets(a.ctx, r.names()...)
	if err != nil && !retriable(err) {
		return nil, fmt.Errorf("listing offsets: %w", err)
	}
	for _, t := range r.topics {
		t.ends = make([]id.Offset, t.Partitions)
		for number := range int32(t.Partitions) {
			end, ok := ends.Lookup(t.Name, number)
			if t.ends[number] = id.Offset(end.Offset); !ok || end.Err != nil || t.ends[number] < t.Logs[number].End {
				waiting = append(waiting, partitionName{t.Name, number})
			}
		}
	}
	return waiting, nil
}

func (r *restoration) names() (names []string) {
	for _, t := range r.topics {
		names = append(names, t.Name)
	}
	return names
}

func (r *restoration) alter(changes []kadm.AlterConfig) error {
	return r.administer(r.ctx, func(a admin) error { return a.alterTopics(changes, r.names()...) })
}

func (r *restoration) commitOffsets() error {
	ends := map[string][]id.Offset{}
	for _, t := range r.topics {
		ends[t.Name] = t.ends
	}
	groups := map[string]kadm.Offsets{}
	for _, o := range r.offsets {
		if int(o.Partition) >= len(ends[o.Topic]) {
			continue
		}
		if end := ends[o.Topic][o.Partition]; o.Offset > end {
			fmt.Fprintf(r.out, "group %s was at offset %d of %s-%d, beyond what was uploaded; it is now at the end, %d\n", o.Group, o.Offset, o.Topic, o.Partition, end)
			o.Offset = end
		}
		// With an epoch that this cluster has not reached, a client would take its metadata for stale.
		offsets := groups[o.Group]
		offsets.Add(kadm.Offset{Topic: o.Topic, Partition: o.Partition, At: int64(o.Offset), LeaderEpoch: int32(id.NoTerm), Metadata: o.Metadata})
		groups[o.Group] = offsets
	}
	for i, group := range slices.Sorted(maps.Keys(groups)) {
		r.progress.say("committed the offsets of %d of %d groups", i, len(groups))
		if err := r.administer(r.ctx, func(a admin) error { return a.commit(group, groups[group]) }); err != nil {
			return err
		}
	}
	if r.groups {
		fmt.Fprintln(r.out, "restored the offsets of", count(len(groups), "group"))
	}
	return nil
}

func (r *restoration) open() error {
	return r.alter([]kadm.AlterConfig{{Op: kadm.DeleteConfig, Name: config.RestoreKey}})
}
