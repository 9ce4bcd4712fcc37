package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func newTopic() *cobra.Command {
	c := new(cluster)
	cmd := newNoun("topic", "Create, inspect, change and delete topics",
		newTopicCreate(c), newTopicList(c), newTopicDescribe(c), newTopicDelete(c), newTopicAddPartitions(c), newTopicTrim(c),
		newNoun("config", "Read and change a topic's settings", newConfigGet(c), newConfigSet(c), newConfigUnset(c)))
	c.addFlags(cmd)
	return cmd
}

func newTopicCreate(c *cluster) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create TOPIC...",
		Short: "Create topics",
		Example: `  millrace topic create orders --partitions 6
  millrace topic create prices -c cleanup.policy=compact --replicas 3
  millrace topic create placed --assign 1,2,3 --assign 2,3,4`,
		Args: cobra.MinimumNArgs(1),
	}
	partitions := cmd.Flags().Int32P("partitions", "p", -1, "number of partitions; -1 is the broker's default")
	replicas := cmd.Flags().Int16P("replicas", "r", -1, "copies of each partition; -1 is the broker's default")
	pairs := cmd.Flags().StringArrayP("config", "c", nil, "a setting, as KEY=VALUE (repeatable)")
	assigned := cmd.Flags().StringArray("assign", nil, "the `nodes` of the next partition, as 1,2,3 with its preferred leader first (repeatable)")
	cmd.MarkFlagsMutuallyExclusive("assign", "partitions")
	cmd.MarkFlagsMutuallyExclusive("assign", "replicas")
	return c.verb(cmd, func(a admin, out io.Writer, names []string) (err error) {
		topic := kmsg.CreateTopicsRequestTopic{NumPartitions: *partitions, ReplicationFactor: *replicas}
		if topic.ReplicaAssignment, err = parseAssignment(*assigned); err != nil {
			return err
		}
		for _, pair := range *pairs {
			key, value, err := splitPair(pair)
			if err != nil {
				return err
			}
			topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
		}
		return each(out, "created topic", names, func(name string) error {
			topic.Topic = name
			return a.create(topic)
		})
	})
}

func parseAssignment(lists []string) (assignment []kmsg.CreateTopicsRequestTopicReplicaAssignment, err error) {
	for i, list := range lists {
		p := kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i)}
		for text := range strings.SplitSeq(list, ",") {
			node, err := strconv.ParseUint(text, 10, 31)
			if err != nil {
				return nil, fmt.Errorf("--assign %q is not a list of node ids, such as 1,2,3", list)
			}
			p.Replicas = append(p.Replicas, int32(node))
		}
		assignment = append(assignment, p)
	}
	return assignment, nil
}

func (a admin) create(topic kmsg.CreateTopicsRequestTopic) error {
	req := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}, TimeoutMillis: a.patience()}
	resp, err := req.RequestWith(a.ctx, a.raw)
	if err != nil {
		return err
	}
	for _, answer := range resp.Topics {
		err = explain("topic", topic.Topic, kerr.ErrorForCode(answer.ErrorCode), *cmp.Or(answer.ErrorMessage, new("")))
	}
	return err
}

func newTopicList(c *cluster) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List topics", Example: "  millrace topic list --internal", Args: cobra.NoArgs}
	internal := cmd.Flags().Bool("internal", false, "include the broker's own topics")
	return c.verb(cmd, func(a admin, out io.Writer, _ []string) error {
		topics, err := a.ListTopicsWithInternal(a.ctx)
		if err != nil {
			return err
		}
		table := newTable(out, "TOPIC", "PARTITIONS", "REPLICAS")
		for _, t := range topics.Sorted() {
			if *internal || !t.IsInternal {
				fmt.Fprintf(table, "%s\t%d\t%d\n", t.Topic, len(t.Partitions), t.Partitions.NumReplicas())
			}
		}
		return table.Flush()
	})
}

func newTopicDescribe(c *cluster) *cobra.Command {
	return c.verb(&cobra.Command{
		Use:     "describe TOPIC",
		Short:   "Show each partition's replicas and offsets",
		Example: "  millrace topic describe orders",
		Args:    cobra.ExactArgs(1),
	}, func(a admin, out io.Writer, args []string) error {
		topic, err := a.topic(args[0])
		if err != nil {
			return err
		}
		starts, ends := a.offsetsAt(topic, earliest), a.offsetsAt(topic, latest)
		table := newTable(out, "PARTITION", "LEADER", "EPOCH", "REPLICAS", "IN-SYNC", "OFFLINE", "START", "END")
		for _, p := range topic.Partitions.Sorted() {
			leader := "none"
			if p.Leader >= 0 {
				leader = strconv.Itoa(int(p.Leader))
			}
			fmt.Fprintf(table, "%d\t%s\t%d\t%v\t%v\t%v\t%s\t%s\n", p.Partition, leader, p.LeaderEpoch, p.Replicas, p.ISR, p.OfflineReplicas,
				cmp.Or(starts[p.Partition], "-"), cmp.Or(ends[p.Partition], "-"))
		}
		return table.Flush()
	})
}

// The timestamps that ask ListOffsets for a partition's ends.
const (
	latest   = -1
	earliest = -2
)

// offsetsAt returns the offsets that the leaders tell. A topic must be describable when some of them cannot.
func (a admin) offsetsAt(topic kadm.TopicDetail, timestamp int64) map[int32]string {
	req, asked := kmsg.NewPtrListOffsetsRequest(), kmsg.ListOffsetsRequestTopic{Topic: topic.Topic}
	for _, p := range topic.Partitions.Sorted() {
		if p.Leader >= 0 {
			asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p.Partition, CurrentLeaderEpoch: -1, Timestamp: timestamp})
		}
	}
	req.Topics = []kmsg.ListOffsetsRequestTopic{asked}
	offsets := map[int32]string{}
	for _, shard := range a.raw.RequestSharded(a.ctx, req) {
		if resp, ok := shard.Resp.(*kmsg.ListOffsetsResponse); ok && len(resp.Topics) == 1 {
			for _, p := range resp.Topics[0].Partitions {
				if p.ErrorCode == 0 {
					offsets[p.Partition] = strconv.FormatInt(p.Offset, 10)
				}
			}
		}
	}
	return offsets
}

func newTopicDelete(c *cluster) *cobra.Command {
	return c.verb(&cobra.Command{
		Use:     "delete TOPIC...",
		Short:   "Delete topics and all their records",
		Example: "  millrace topic delete orders prices",
		Args:    cobra.MinimumNArgs(1),
	}, func(a admin, out io.Writer, names []string) error {
		return each(out, "deleted topic", names, func(name string) error {
			answer, err := a.DeleteTopic(a.ctx, name)
			return explain("topic", name, err, answer.ErrMessage)
		})
	})
}

func newTopicAddPartitions(c *cluster) *cobra.Command {
	return c.verb(&cobra.Command{
		Use:     "add-partitions TOPIC COUNT",
		Short:   "Give a topic COUNT more partitions",
		Example: "  millrace topic add-partitions orders 2",
		Args:    cobra.ExactArgs(2),
	}, func(a admin, out io.Writer, args []string) error {
		count, err := strconv.ParseUint(args[1], 10, 30)
		if err != nil || count == 0 {
			return fmt.Errorf("COUNT %q is not a positive number of partitions", args[1])
		}
		topic, err := a.topic(args[0])
		if err != nil {
			return err
		}
		name, total := topic.Topic, len(topic.Partitions)+int(count)
		answers, err := a.UpdatePartitions(a.ctx, total, name)
		if err := explain("topic", name, cmp.Or(err, answers[name].Err), answers[name].ErrMessage); err != nil {
			return err
		}
		fmt.Fprintf(out, "topic %s has %d partitions\n", name, total)
		return nil
	})
}

func newTopicTrim(c *cluster) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trim TOPIC --before POSITION",
		Short: "Delete a topic's oldest records",
		Example: `  millrace topic trim orders --before 24h
  millrace topic trim orders --partitions 0 --before 1500`,
		Args: cobra.ExactArgs(1),
	}
	var before position
	cmd.Flags().Var(&before, "before", "the first record to keep: "+positionHelp)
	cobra.CheckErr(cmd.MarkFlagRequired("before"))
	partitions := cmd.Flags().Int32SliceP("partitions", "p", nil, "only these partitions")
	return c.verb(cmd, func(a admin, out io.Writer, args []string) error {
		topic := args[0]
		places, err := a.locate(topic, *partitions, before)
		if err != nil {
			return err
		}
		var offsets kadm.Offsets
		for _, p := range places {
			if p.at > p.end {
				return fmt.Errorf("partition %d ends at offset %d, before %d; nothing was deleted", p.partition, p.end, p.at)
			}
			offsets.AddOffset(topic, p.partition, p.nearest(), -1)
		}
		answers, err := a.DeleteRecords(a.ctx, offsets)
		failures := []error{err}
		for _, answer := range answers.Sorted() {
			switch {
			case errors.Is(answer.Err, kerr.PolicyViolation):
				return fmt.Errorf("topic %q cannot be trimmed unless its cleanup.policy includes delete", topic)
			case answer.Err != nil:
				failures = append(failures, fmt.Errorf("partition %d: %w", answer.Partition, answer.Err))
			default:
				fmt.Fprintf(out, "partition %d starts at offset %d\n", answer.Partition, answer.LowWatermark)
			}
		}
		return errors.Join(failures...)
	})
}
