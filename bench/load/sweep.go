package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/bench/wire"
	"millrace/shard/id"
)

const refreshInterval = 10 * time.Millisecond

// sweep writes one batch to each of some partitions, as soon as any broker will take it. Each live broker is asked
// what it leads itself, over and over, and each write has a connection of its own: nothing waits for a broker that is
// down, or behind another write. A retry has the same sequence number, so the batch is stored once.
type sweep struct {
	topic *Topic
	stamp stamp
	tasks sync.WaitGroup
	end   context.CancelCauseFunc

	mu      sync.Mutex
	missing map[int32]bool
	writing map[attempt]bool
	lastAck time.Time
}

type attempt struct{ node, partition int32 }

// Touch writes one batch to every partition.
func (t *Topic) Touch(ctx context.Context) error {
	var all []int32
	for _, r := range t.routes {
		all = append(all, r.partitions...)
	}
	_, err := t.sweep(ctx, t.routes, all, func() error { return nil })
	return err
}

// Failover calls fault, which must take the node down, and measures the time from that call until every partition
// that the node led has acknowledged a write elsewhere.
func (t *Topic) Failover(ctx context.Context, node int32, fault func() error) (time.Duration, error) {
	i := slices.IndexFunc(t.routes, func(r route) bool { return r.node == node })
	if i < 0 {
		return 0, fmt.Errorf("node %d leads no partition of %s", node, t.Name)
	}
	return t.sweep(ctx, slices.Concat(t.routes[:i], t.routes[i+1:]), t.routes[i].partitions, fault)
}

func (t *Topic) sweep(ctx context.Context, live []route, partitions []int32, first func() error) (time.Duration, error) {
	granted, err := t.producerID(ctx)
	if err != nil {
		return 0, err
	}
	s := &sweep{topic: t, stamp: stamp{producerID: id.Producer(granted.ProducerID), epoch: granted.ProducerEpoch, unixMilli: time.Now().UnixMilli()}}
	return s.run(ctx, live, partitions, first)
}

func (s *sweep) run(ctx context.Context, live []route, partitions []int32, first func() error) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	ctx, s.end = context.WithCancelCause(ctx)
	s.missing, s.writing = map[int32]bool{}, map[attempt]bool{}
	for _, partition := range partitions {
		s.missing[partition] = true
	}
	for _, r := range live {
		s.start(func() error { return s.watch(ctx, r) })
	}
	began := time.Now()
	if err := first(); err != nil {
		s.end(err)
	}
	s.tasks.Wait()
	if len(s.missing) > 0 {
		return 0, fmt.Errorf("%d of %d partitions of %s took no write: %w", len(s.missing), len(partitions), s.topic.Name, context.Cause(ctx))
	}
	return s.lastAck.Sub(began), nil
}

func (s *sweep) start(task func() error) {
	s.tasks.Go(func() {
		if err := task(); err != nil {
			s.end(err)
		}
	})
}

// watch lasts until the sweep ends.
func (s *sweep) watch(ctx context.Context, r route) error {
	conn, err := wire.Dial(ctx, r.addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	for {
		response, err := conn.Ask(s.topic.metadataRequest())
		if err != nil {
			return fmt.Errorf("ask node %d for metadata: %w", r.node, err)
		}
		states, err := s.topic.states(response.(*kmsg.MetadataResponse))
		if err != nil {
			return err
		}
		if partitions := s.claim(r.node, states); len(partitions) > 0 {
			s.start(func() error { return s.write(ctx, r, partitions) })
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(refreshInterval):
		}
	}
}

// claim picks the partitions that the node leads, that lack their batch, and that it is not being sent already.
func (s *sweep) claim(node int32, states []partitionState) (partitions []int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range states {
		if a := (attempt{node, p.Partition}); p.Leader == node && s.missing[p.Partition] && !s.writing[a] {
			s.writing[a] = true
			partitions = append(partitions, p.Partition)
		}
	}
	return partitions
}

func (s *sweep) write(ctx context.Context, r route, partitions []int32) error {
	entries := make([]kmsg.ProduceRequestTopicPartition, len(partitions))
	batch := slices.Clone(s.topic.template.batch)
	s.topic.template.patchBatch(batch, s.stamp)
	for i, partition := range partitions {
		entries[i].Partition, entries[i].Records = partition, batch
	}
	response, err := wire.Ask(ctx, r.addr, produceRequest(s.topic.Name, entries))
	if err != nil {
		return fmt.Errorf("produce to node %d: %w", r.node, err)
	}
	topics := response.(*kmsg.ProduceResponse).Topics
	if len(topics) != 1 || len(topics[0].Partitions) != len(partitions) {
		return errors.New("a Produce answer leaves partitions out")
	}
	return s.answered(r.node, topics[0].Partitions)
}

func (s *sweep) answered(node int32, answers []kmsg.ProduceResponseTopicPartition) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range answers {
		delete(s.writing, attempt{node, p.Partition})
		switch err := kerr.ErrorForCode(p.ErrorCode); {
		case err != nil && !kerr.IsRetriable(err):
			return fmt.Errorf("produce to partition %d on node %d: %w", p.Partition, node, err)
		case err == nil && s.missing[p.Partition]:
			delete(s.missing, p.Partition)
			s.topic.ends[p.Partition] += id.Offset(s.topic.shape.Records)
			s.lastAck = time.Now()
		}
	}
	if len(s.missing) == 0 {
		s.end(nil)
	}
	return nil
}
