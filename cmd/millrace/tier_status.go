package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"millrace/shard/kafka"
	"millrace/shard/meta"
)

func newTierStatus(c *cluster) *cobra.Command {
	return c.verb(&cobra.Command{
		Use:   "status [TOPIC...]",
		Short: "Show what is in the bucket, what waits for it, and each node's requests and cache",
		Long:  "Show a line for each topic, or for each partition of the named topics. The status is 1 if uploads fail or a node or leader is missing.",
		Example: `  millrace tier status
  millrace tier status orders`,
		Args: cobra.ArbitraryArgs,
	}, func(a admin, out io.Writer, topics []string) error {
		o, err := a.overviewOf(topics)
		if err != nil {
			return err
		}
		s := tierStatus{leaders: map[partitionName]kafka.TierReplica{}}
		if err := s.gather(a, o); err != nil {
			return err
		}
		if len(topics) > 0 {
			s.printPartitions(out, o.partitions)
		} else {
			s.printTopics(out, o.partitions)
		}
		fmt.Fprintln(out)
		s.printNodes(out)
		return s.complain(out, o.partitions)
	})
}

// overviewOf keeps to the partitions of the named topics, or with none to those of all but the broker's own.
func (a admin) overviewOf(topics []string) (overview, error) {
	for _, name := range topics {
		if _, err := a.topic(name); err != nil {
			return overview{}, err
		}
	}
	o, err := a.overview()
	o.partitions = slices.DeleteFunc(o.partitions, func(p partitionState) bool {
		return p.topic == meta.OffsetsTopic || len(topics) > 0 && !slices.Contains(topics, p.topic)
	})
	return o, err
}

type tierStatus struct {
	nodes   []nodeReport
	leaders map[partitionName]kafka.TierReplica
	down    []int32
}

type nodeReport struct {
	node int32
	*kafka.TierReport
}

func (s *tierStatus) gather(a admin, o overview) error {
	for _, b := range o.brokers {
		if b.IsFenced {
			s.down = append(s.down, b.NodeID)
			continue
		}
		report, err := a.tierReport(a.raw.Broker(int(b.NodeID)), nil, kafka.TierTotals)
		if err != nil {
			return fmt.Errorf("node %d: %w", b.NodeID, err)
		}
		s.nodes = append(s.nodes, nodeReport{b.NodeID, report})
		for _, r := range report.Replicas {
			if r.Leading {
				s.leaders[partitionName{r.Topic, r.Partition.Number}] = r
			}
		}
	}
	return nil
}

// waiting counts the offsets that are not uploaded.
func waiting(r kafka.TierReplica) int64 { return int64(r.High - max(r.Tiered, r.Start)) }

func (s *tierStatus) printPartitions(out io.Writer, partitions []partitionState) {
	table := newTable(out, "PARTITION", "START", "LOCAL-FROM", "UPLOADED-TO", "END", "OBJECTS", "IN-BUCKET", "ON-DISK")
	for _, p := range partitions {
		if r, ok := s.leaders[p.partitionName]; ok {
			fmt.Fprintf(table, "%v\t%d\t%d\t%s\t%d\t%d\t%s\t%s\n", p.partitionName, r.Start, r.Local, ifKnown(int64(r.Tiered)), r.High,
				r.ObjectCount, size(r.TieredBytes), size(r.LocalBytes))
		}
	}
	_ = table.Flush() // as for any other line of output
}

func (s *tierStatus) printTopics(out io.Writer, partitions []partitionState) {
	table := newTable(out, "TOPIC", "OBJECTS", "IN-BUCKET", "ON-DISK", "NOT-UPLOADED")
	var objects, tiered, local, offsets int64
	for i, p := range partitions {
		r := s.leaders[p.partitionName]
		objects, tiered, local, offsets = objects+int64(r.ObjectCount), tiered+r.TieredBytes, local+r.LocalBytes, offsets+waiting(r)
		if i+1 == len(partitions) || partitions[i+1].topic != p.topic {
			fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\n", p.topic, objects, size(tiered), size(local), count(int(offsets), "record"))
			objects, tiered, local, offsets = 0, 0, 0, 0
		}
	}
	_ = table.Flush() // as for any other line of output
}

func (s *tierStatus) printNodes(out io.Writer) {
	table := newTable(out, "NODE", "PUTS", "GETS", "LISTS", "DELETES", "ERRORS", "WRITTEN", "READ", "CACHE-DISK", "CACHE-MEMORY", "HITS", "MISSES")
	for _, n := range s.nodes {
		r, c := n.Requests, n.Cache
		fmt.Fprintf(table, "%d\t%d\t%d\t%d\t%d\t%d\t%s\t%s\t%s\t%s\t%d\t%d\n", n.node, r.Puts, r.Gets, r.Lists, r.Deletes, r.Errors,
			size(r.BytesOut), size(r.BytesIn), size(c.DiskBytes), size(c.MemoryBytes), c.Hits, c.Misses)
	}
	_ = table.Flush() // as for any other line of output
}

// complain prints why the tables may not be what they should. Partitions tend to fail alike, so one error stands for all.
func (s *tierStatus) complain(out io.Writer, partitions []partitionState) error {
	var failing, leaderless []partitionName
	for _, p := range partitions {
		if r, ok := s.leaders[p.partitionName]; !ok {
			leaderless = append(leaderless, p.partitionName)
		} else if r.Error != "" {
			failing = append(failing, p.partitionName)
		}
	}
	if len(s.down) > 0 {
		fmt.Fprintln(out, "nodes down:", s.down)
	}
	if len(leaderless) > 0 {
		fmt.Fprintf(out, "leaderless, and left out: %s: %s\n", count(len(leaderless), "partition"), summarize(leaderless))
	}
	if len(failing) > 0 {
		fmt.Fprintf(out, "failing: %s: %s\n%v: %s\n", count(len(failing), "partition"), summarize(failing), failing[0], s.leaders[failing[0]].Error)
	}
	if len(s.down)+len(leaderless)+len(failing) > 0 {
		return errors.New("the tier is unhealthy")
	}
	return nil
}
