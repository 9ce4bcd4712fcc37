package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"millrace/shard/id"
	"millrace/shard/kafka"
	"millrace/tiered"
	"millrace/tiered/objstore"
)

// verifyWidth is how many partitions are checked at a time, and how many objects of each.
const verifyWidth = 4

func newTierVerify(c *cluster) *cobra.Command {
	var where bucketFlags
	cmd := &cobra.Command{
		Use:   "verify [TOPIC...]",
		Short: "Read every object, and check it against its checksums and the cluster",
		Long: `Read every object of the named topics, or of all. Check the checksums, that no offset is missing between the bucket and
the disks, and that a restore would find it all. It changes nothing. The status is 1 if there is a fault.`,
		Example: `  millrace tier verify
  millrace tier verify orders --config server.properties`,
		RunE: func(cmd *cobra.Command, topics []string) error {
			v := verification{cluster: c, ctx: cmd.Context(), out: cmd.OutOrStdout(), progress: newProgress(cmd)}
			var o overview
			err := c.administer(v.ctx, func(a admin) (err error) {
				if o, err = a.overviewOf(topics); err == nil {
					v.bucket, err = where.open(a)
				}
				return err
			})
			if err != nil {
				return err
			}
			defer v.bucket.Close()
			return withKeysHint(v.run(o.partitions))
		},
	}
	where.addFlags(cmd)
	return cmd
}

type verification struct {
	*cluster
	ctx      context.Context
	bucket   bucket
	out      io.Writer
	progress *progress

	asking sync.Mutex // cluster is for one goroutine

	mu                  sync.Mutex
	partitions, objects int
	bytes               int64
}

func (v *verification) run(partitions []partitionState) error {
	faults := make([][]string, len(partitions))
	group, failed := errgroup.WithContext(v.ctx)
	group.SetLimit(verifyWidth)
	for i := 0; i < len(partitions) && failed.Err() == nil; i++ {
		group.Go(func() (err error) {
			if faults[i], err = v.check(partitions[i].partitionName); err != nil {
				return fmt.Errorf("%v: %w", partitions[i].partitionName, err)
			}
			v.advance(1, 0, 0)
			return nil
		})
	}
	err, found := errors.Join(group.Wait(), v.ctx.Err()), 0
	for i, p := range partitions {
		for _, fault := range faults[i] {
			found++
			fmt.Fprintf(v.out, "%v: %s\n", p.partitionName, fault)
		}
	}
	if err != nil {
		return err
	}
	summary := fmt.Sprintf("%s of %s, %s", count(v.objects, "object"), count(v.partitions, "partition"), size(v.bytes))
	if found > 0 {
		return fmt.Errorf("%s in %s", count(found, "fault"), summary)
	}
	fmt.Fprintln(v.out, "no faults in", summary)
	return nil
}

func (v *verification) advance(partitions, objects int, bytes int64) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.partitions, v.objects, v.bytes = v.partitions+partitions, v.objects+objects, v.bytes+bytes
	v.progress.say("read %s, %s; %s finished", count(v.objects, "object"), size(v.bytes), count(v.partitions, "partition"))
}

// check verifies the offsets that a partition had uploaded when it began. An object is missing only if the leader names
// it both before and after it was not found: otherwise it was merged or has expired, and what replaces it is read.
func (v *verification) check(p partitionName) (faults []string, err error) {
	r, err := v.leader(p)
	if r == nil {
		return nil, err
	}
	end, outcomes := r.Tiered, map[string]error{}
	for {
		unread := slices.DeleteFunc(slices.Clone(r.Objects), func(o tiered.Object) bool {
			_, read := outcomes[o.Key]
			return read || o.Base >= end
		})
		missed, err := v.read(unread, outcomes)
		if err != nil {
			return nil, err
		}
		if !missed {
			break
		}
		if r, err = v.leader(p); r == nil {
			return nil, err
		}
	}
	for _, o := range r.Objects {
		if err := outcomes[o.Key]; err != nil {
			faults = append(faults, fmt.Sprintf("offsets %d to %d: %v", o.Base, o.Next-1, err))
		}
	}
	if faults = append(faults, holes(r)...); len(faults) > 0 {
		return faults, nil // a survey would only repeat them
	}
	return v.restorable(p, r)
}

// read notes what is wrong with each object, and reports whether any was not found. Its error is the store's own failure.
func (v *verification) read(objects []tiered.Object, outcomes map[string]error) (missed bool, err error) {
	results := make([]error, len(objects))
	group, failed := errgroup.WithContext(v.ctx)
	group.SetLimit(verifyWidth)
	for i := 0; i < len(objects) && failed.Err() == nil; i++ {
		group.Go(func() error {
			err := tiered.Verify(v.bucket, objects[i])
			if err != nil && !errors.Is(err, objstore.ErrNotFound) && !errors.Is(err, tiered.ErrCorrupt) {
				return err
			}
			results[i] = err
			v.advance(0, 1, objects[i].Size)
			return nil
		})
	}
	err = errors.Join(group.Wait(), v.ctx.Err())
	for i, o := range objects {
		outcomes[o.Key], missed = results[i], missed || errors.Is(results[i], objstore.ErrNotFound)
	}
	return missed, err
}

// holes finds the offsets that are neither in an object nor on the leader's disk.
func holes(r *kafka.TierReplica) (faults []string) {
	covered := r.Start
	reach := func(offset id.Offset) {
		if offset = min(offset, r.Local); offset > covered {
			faults = append(faults, fmt.Sprintf("offsets %d to %d are in no object, and not on the leader's disk", covered, offset-1))
		}
	}
	for _, o := range r.Objects {
		reach(o.Base)
		covered = max(covered, o.Next)
	}
	reach(r.Local)
	return faults
}

// restorable checks that the bucket alone tells of all that the leader has uploaded.
func (v *verification) restorable(p partitionName, r *kafka.TierReplica) (faults []string, err error) {
	if len(r.Objects) == 0 {
		return nil, nil
	}
	found, err := tiered.Survey(v.bucket, tiered.Place{Cluster: v.bucket.cluster, Partition: r.Partition})
	if err != nil {
		return nil, err
	}
	if faults = found.Problems; found.End < r.Tiered {
		faults = append(faults, fmt.Sprintf("a restore would end at offset %d, though the leader has uploaded up to %d", found.End, r.Tiered))
	}
	if len(faults) > 0 {
		if now, err := v.leader(p); now == nil || now.Partition != r.Partition {
			return nil, err // the topic has been deleted
		}
	}
	return faults, nil
}

// leader returns a partition's manifest as its leader has it, or nil if the topic is gone. It waits out an election.
func (v *verification) leader(p partitionName) (leader *kafka.TierReplica, err error) {
	v.asking.Lock()
	defer v.asking.Unlock()
	err = v.administer(v.ctx, func(a admin) error {
		for {
			var gone bool
			if leader, gone = a.tierLeader(p); leader != nil || gone {
				return nil
			}
			select {
			case <-a.ctx.Done():
				return fmt.Errorf("no leader answers within --timeout %v; see `millrace cluster health`", v.timeout)
			case <-time.After(100 * time.Millisecond):
			}
		}
	})
	return leader, err
}

// tierLeader asks once. Any failure may be that of a leader which has just gone, and gives nil.
func (a admin) tierLeader(p partitionName) (leader *kafka.TierReplica, gone bool) {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &p.topic}}}
	resp, err := req.RequestWith(a.ctx, a.raw)
	if err != nil || len(resp.Topics) != 1 {
		return nil, false
	}
	for _, state := range resp.Topics[0].Partitions {
		if state.Partition != p.number || state.Leader < 0 {
			continue
		}
		asked := []kmsg.DescribeLogDirsRequestTopic{{Topic: p.topic, Partitions: []int32{p.number}}}
		report, err := a.tierReport(a.raw.Broker(int(state.Leader)), asked, kafka.TierObjects)
		if err == nil && len(report.Replicas) == 1 && report.Replicas[0].Leading {
			return &report.Replicas[0], false
		}
	}
	return nil, resp.Topics[0].ErrorCode == kerr.UnknownTopicOrPartition.Code
}
