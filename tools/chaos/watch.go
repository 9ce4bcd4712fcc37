package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"millrace/tools/ledger"
)

const (
	// patience is how long a healed cluster has for anything. It outlasts the timeouts of a Java client on its defaults.
	patience     = 90 * time.Second
	tryTimeout   = 10 * time.Second
	pollInterval = 100 * time.Millisecond
	// bookmarks is how many idle groups take turns, so that their coordinators are on all nodes.
	bookmarks = 7
)

// trouble returns what has gone wrong for good: a fault in the history, or a broker that ended by itself.
func (t *trial) trouble(ctx context.Context) error {
	errs := []error{ctx.Err(), t.load.ledger.Fault()}
	for node, b := range t.cluster {
		if !t.down[node] {
			errs = append(errs, b.Died())
		}
	}
	return errors.Join(errs...)
}

// linger lets a random time pass.
func (t *trial) linger(ctx context.Context, shortest, longest time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(shortest + time.Duration(t.rand.Int64N(int64(longest-shortest)))):
	}
	return t.trouble(ctx)
}

// await tries until there is no error, and gives up when there is trouble or patience runs out.
func (t *trial) await(ctx context.Context, what string, try func(context.Context) error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(pollInterval) {
		once, cancel := context.WithTimeout(ctx, tryTimeout)
		err := try(once)
		cancel()
		if trouble := t.trouble(ctx); trouble != nil || err == nil {
			return trouble
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %v for %s: %w", patience, what, err)
		}
	}
}

func (t *trial) awaitClients(ctx context.Context, mark ledger.Mark) error {
	return t.await(ctx, "the clients to catch up", func(context.Context) error { return t.load.ledger.Behind(mark) })
}

// awaitCalm waits until every replica is in sync and every partition has its preferred leader. Only the health command
// knows about the controller's log.
func (t *trial) awaitCalm(ctx context.Context) error {
	return t.await(ctx, "a healthy cluster", func(ctx context.Context) error {
		if err := t.cluster.Await(ctx); err != nil {
			return err
		}
		partitions, err := t.partitions(ctx)
		if err != nil {
			return err
		}
		if err := settled(partitions); err != nil {
			return err
		}
		if out, err := exec.CommandContext(ctx, t.binary, "cluster", "health", "--brokers", t.cluster[0].Addr).CombinedOutput(); err != nil {
			return fmt.Errorf("millrace cluster health: %w\n%s", err, out)
		}
		return nil
	})
}

func settled(partitions []kadm.PartitionDetail) error {
	for _, p := range partitions {
		if len(p.ISR) != nodes || p.Leader != p.Replicas[0] {
			return fmt.Errorf("%s-%d has replicas %v, of which %v are in sync and %d leads", p.Topic, p.Partition, p.Replicas, p.ISR, p.Leader)
		}
	}
	return nil
}

// partitions describes those of all topics, the internal ones too. It is an error if one has no leader.
func (t *trial) partitions(ctx context.Context) (all []kadm.PartitionDetail, err error) {
	metadata, err := t.admin.Metadata(ctx)
	if err := errors.Join(err, metadata.Topics.Error()); err != nil {
		return nil, err
	}
	if !metadata.Topics.Has(t.load.topic.Name) {
		return nil, errors.New("a broker does not list the topic")
	}
	for _, topic := range metadata.Topics.Sorted() {
		for _, p := range topic.Partitions.Sorted() {
			if p.Err != nil {
				return nil, fmt.Errorf("%s-%d: %w", p.Topic, p.Partition, p.Err)
			}
			all = append(all, p)
		}
	}
	return all, nil
}

// epochs is the leader epoch of every partition, in the order of topic and number.
type epochs []int32

func (t *trial) epochs(ctx context.Context) (e epochs, err error) {
	err = t.await(ctx, "every partition to have a leader", func(ctx context.Context) error {
		partitions, err := t.partitions(ctx)
		for _, p := range partitions {
			e = append(e, p.LeaderEpoch)
		}
		return err
	})
	return e, err
}

// risenFrom counts the partitions that have had an election.
func (e epochs) risenFrom(before epochs) (risen int) {
	for i := range min(len(e), len(before)) {
		if e[i] > before[i] {
			risen++
		}
	}
	return risen
}

// commit sets a group's offset in every partition.
func (t *trial) commit(ctx context.Context, group string, offset int64) error {
	var offsets kadm.Offsets
	for p := range int32(ledger.Partitions) {
		offsets.AddOffset(t.load.topic.Name, p, offset, -1)
	}
	return t.await(ctx, "a commit of "+group, func(ctx context.Context) error { return t.admin.CommitAllOffsets(ctx, group, offsets) })
}

// checkCommitted holds the first answer that is not an error to what was committed.
func (t *trial) checkCommitted(ctx context.Context, group string, want int64) error {
	var offsets kadm.OffsetResponses
	if err := t.await(ctx, "the offsets of "+group, func(ctx context.Context) (err error) {
		offsets, err = t.admin.FetchOffsets(ctx, group)
		return errors.Join(err, offsets.Error())
	}); err != nil {
		return err
	}
	for p := range int32(ledger.Partitions) {
		if got, _ := offsets.Lookup(t.load.topic.Name, p); got.At != want {
			return fmt.Errorf("partition %d: lost: %s committed offset %d, and now has %d", p, group, want, got.At)
		}
	}
	return nil
}
