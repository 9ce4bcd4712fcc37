package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/bench/wire"
)

const (
	metadataVersion = 7 // the first with leader epochs
	leaderPoll      = 500 * time.Millisecond
	controlTopic    = "__cluster_metadata"
)

type partitionState = kmsg.MetadataResponseTopicPartition

func (t *Topic) metadataRequest() *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Version: metadataVersion, Topics: []kmsg.MetadataRequestTopic{{Topic: &t.Name}}}
}

// states are all the partitions of a Metadata answer.
func (t *Topic) states(response *kmsg.MetadataResponse) ([]partitionState, error) {
	if len(response.Topics) != 1 {
		return nil, errors.New("a Metadata answer leaves the topic out")
	}
	topic := response.Topics[0]
	if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
		return nil, err
	}
	if len(topic.Partitions) < t.shape.Partitions {
		return nil, kerr.UnknownTopicOrPartition
	}
	for _, p := range topic.Partitions {
		if err := t.checkPartition(p.Partition, 0); err != nil {
			return nil, err
		}
	}
	return topic.Partitions, nil
}

// everyView has each partition once for each broker, since a broker's view may be stale.
func (t *Topic) everyView(ctx context.Context) (all []partitionState, err error) {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	for _, addr := range t.brokers {
		response, err := wire.Ask(ctx, addr, t.metadataRequest())
		if err != nil {
			return nil, fmt.Errorf("ask %s for metadata: %w", addr, err)
		}
		view, err := t.states(response.(*kmsg.MetadataResponse))
		if err != nil {
			return nil, err
		}
		all = append(all, view...)
	}
	return all, nil
}

// AwaitLeaders returns once all brokers say that every partition is led by its preferred replica and has all its
// replicas in sync. It asks for the preferred leaders, which Kafka would otherwise restore only after minutes.
func (t *Topic) AwaitLeaders(ctx context.Context) error {
	if err := t.Reconnect(); err != nil {
		return err
	}
	for began := time.Now(); ; {
		err := t.restoreLeaders(ctx)
		if err == nil {
			_, err = t.awaitEnds(ctx) // for the routes
			return err
		}
		if !kerr.IsRetriable(err) || time.Since(began) > adminTimeout {
			return fmt.Errorf("wait for the preferred leaders of %s: %w", t.Name, err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(leaderPoll):
		}
	}
}

// restoreLeaders is nil if there was nothing to do.
func (t *Topic) restoreLeaders(ctx context.Context) error {
	states, err := t.everyView(ctx)
	if err != nil {
		return err
	}
	var misled []int32
	for _, p := range states {
		if len(p.Replicas) == 0 || len(p.ISR) < len(p.Replicas) {
			return fmt.Errorf("partition %d has %v of %v in sync: %w", p.Partition, p.ISR, p.Replicas, kerr.NotEnoughReplicas)
		}
		if p.Leader != p.Replicas[0] {
			misled = append(misled, p.Partition)
		}
	}
	if len(misled) == 0 {
		return nil
	}
	slices.Sort(misled)
	misled = slices.Compact(misled)
	request := kmsg.NewPtrElectLeadersRequest()
	request.Topics = []kmsg.ElectLeadersRequestTopic{{Topic: t.Name, Partitions: misled}}
	if _, err := request.RequestWith(ctx, t.client); err != nil { // the next views tell the outcome
		return err
	}
	return fmt.Errorf("%d partitions have another leader: %w", len(misled), kerr.PreferredLeaderNotAvailable)
}

// Epochs is the sum of the leader epochs of the partitions and of the controller. Every election raises it.
func (t *Topic) Epochs(ctx context.Context) (total int64, err error) {
	states, err := t.everyView(ctx)
	if err != nil {
		return 0, err
	}
	newest := make([]int32, t.shape.Partitions)
	for _, p := range states {
		newest[p.Partition] = max(newest[p.Partition], p.LeaderEpoch)
	}
	for _, epoch := range newest {
		total += int64(epoch)
	}
	quorum, err := t.quorum(ctx)
	return total + int64(quorum.LeaderEpoch), err
}

// Controller is the node that leads the controller's log.
func (t *Topic) Controller(ctx context.Context) (int32, error) {
	quorum, err := t.quorum(ctx)
	return quorum.LeaderID, err
}

func (t *Topic) quorum(ctx context.Context) (state kmsg.DescribeQuorumResponseTopicPartition, err error) {
	request := kmsg.NewPtrDescribeQuorumRequest()
	request.Topics = []kmsg.DescribeQuorumRequestTopic{{Topic: controlTopic, Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}}
	err = retry(ctx, func() error {
		response, err := request.RequestWith(ctx, t.client)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
			return err
		}
		if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
			return errors.New("the answer does not name its log")
		}
		state = response.Topics[0].Partitions[0]
		return kerr.ErrorForCode(state.ErrorCode)
	})
	if err != nil {
		return state, fmt.Errorf("describe the controller's quorum: %w", err)
	}
	return state, nil
}
