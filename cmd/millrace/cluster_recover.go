package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

const uncleanElection = 1

func newClusterRecover(c *cluster) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Bring back the partitions that lost their majority, at the risk of losing records",
		Long: `Find the partitions that lost their majority, and say what going on without it would cost.
Nothing changes without --yes. If the missing nodes can be started with their disks, do that instead: it loses nothing.`,
		Example: `  millrace cluster recover
  millrace cluster recover --yes`,
		Args: cobra.NoArgs,
	}
	yes := cmd.Flags().Bool("yes", false, "accept the losses, and recover")
	return c.verb(cmd, func(a admin, out io.Writer, _ []string) error {
		losses, err := a.losses()
		if err != nil {
			return err
		}
		if len(losses) == 0 {
			fmt.Fprintln(out, "no partition has lost its majority")
			return nil
		}
		if !*yes {
			printLosses(out, losses)
			return errors.New("nothing was changed; start the missing nodes, or accept these losses with --yes")
		}
		// With a controller, some partitions return by themselves and others come to light.
		if losses[0].partitionName == controllerLog {
			if err := a.force(out, losses[:1]); err != nil {
				return err
			}
			if losses, err = a.losses(); err != nil {
				return err
			}
		}
		return a.force(out, losses)
	})
}

// loss is a partition that cannot elect a leader.
type loss struct {
	partitionName
	missing   []int32          // the nodes whose replicas are down or wiped
	survivors []*replicaReport // the best log first
}

// losses finds them, with the controller's log first.
func (a admin) losses() ([]loss, error) {
	o, err := a.overview()
	if err != nil {
		return nil, err
	}
	if o.controller == nil {
		return nil, errors.New("this broker has joined no cluster; set --brokers to one that has kept its disk")
	}
	var suspects []loss
	if o.controller.leader == id.NoNode {
		suspects = append(suspects, loss{partitionName: controllerLog})
	}
	for _, p := range o.partitions {
		if p.leaderless() {
			suspects = append(suspects, loss{partitionName: p.partitionName, missing: p.Replicas})
		}
	}
	if err := a.findSurvivors(o.live(), suspects); err != nil {
		return nil, err
	}
	var losses []loss
	for _, l := range suspects {
		if len(l.survivors) == 0 {
			losses = append(losses, l)
		} else if best := l.survivors[0]; best.lostMajority() || slices.ContainsFunc(l.survivors, (*replicaReport).impaired) {
			l.missing = absentees(best.voters)
			losses = append(losses, l)
		}
	}
	return losses, nil
}

func (a admin) findSurvivors(brokers []int32, suspects []loss) error {
	var names []partitionName
	for _, l := range suspects {
		names = append(names, l.partitionName)
	}
	for _, node := range brokers {
		reports, err := a.replicas(a.raw.Broker(int(node)), names)
		if err != nil {
			return fmt.Errorf("node %d: %w", node, err)
		}
		for i, name := range names {
			if r := reports[name]; r != nil {
				suspects[i].survivors = append(suspects[i].survivors, r)
			}
		}
	}
	for _, l := range suspects {
		slices.SortStableFunc(l.survivors, bestFirst)
	}
	return nil
}

// impaired replicas cannot lead, so they may leave a majority with no one to elect.
func (r *replicaReport) impaired() bool { return r.Damaged || r.Refilling }

// bestFirst is the order in which the brokers choose. A log that is being refilled counts as empty.
func bestFirst(a, b *replicaReport) int {
	switch {
	case a.Refilling == b.Refilling:
		return cmp.Or(cmp.Compare(b.LastTerm, a.LastTerm), cmp.Compare(b.Last, a.Last), cmp.Compare(a.Node, b.Node))
	case b.Refilling:
		return -1
	}
	return 1
}

func printLosses(out io.Writer, losses []loss) {
	table := newTable(out, "PARTITION", "MISSING", "KEPT", "MAY BE LOST", "DISCARDED")
	for _, l := range losses {
		fmt.Fprintf(table, "%v\t%v\t%s\n", l.partitionName, l.missing, l.cost())
	}
	_ = table.Flush() // as for any other line of output
}

// cost fills the columns that say what a recovery does.
func (l loss) cost() string {
	if len(l.survivors) == 0 {
		return "-\t-\tnothing: it cannot be recovered until one of its nodes is up, if need be with an empty disk"
	}
	best := l.survivors[0]
	kept, risked := fmt.Sprintf("node %d's log, up to offset %d", best.Node, best.Next), fmt.Sprintf("records from offset %d on", best.Next)
	switch {
	case best.Refilling, best.Next == 0:
		kept, risked = "nothing", "every record"
	case best.Damaged:
		kept, risked = fmt.Sprintf("what can be read of node %d's log", best.Node), "any record"
	case l.partitionName == controllerLog:
		risked = "the latest changes to topics and settings"
	}
	var discarded []string
	for _, other := range l.survivors[1:] {
		discarded = append(discarded, fmt.Sprintf("node %d's log, which ends at offset %d", other.Node, other.Next))
	}
	discarded = append(discarded, "what the missing nodes hold, when they return")
	return strings.Join([]string{kept, risked, strings.Join(discarded, "; ")}, "\t")
}

// force recovers the partitions, and returns once they have leaders.
func (a admin) force(out io.Writer, losses []loss) error {
	if len(losses) == 0 {
		return nil
	}
	printLosses(out, losses)
	req := &kmsg.ElectLeadersRequest{ElectionType: uncleanElection, TimeoutMillis: a.patience()}
	for _, l := range losses {
		req.Topics = append(req.Topics, kmsg.ElectLeadersRequestTopic{Topic: l.topic, Partitions: []int32{l.number}})
	}
	resp, err := req.RequestWith(a.ctx, a.seed())
	if err != nil {
		return err
	}
	var recovered, failed []partitionName
	var cause error
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if name := (partitionName{t.Topic, p.Partition}); p.ErrorCode == 0 {
				recovered = append(recovered, name)
			} else if p.ErrorCode != kerr.ElectionNotNeeded.Code {
				failed, cause = append(failed, name), kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	if len(recovered) > 0 {
		fmt.Fprintf(out, "recovered %s: %s\n", count(len(recovered), "partition"), summarize(recovered))
	}
	if cause != nil {
		return fmt.Errorf("could not recover %s: %s: %w", count(len(failed), "partition"), summarize(failed), cause)
	}
	return nil
}
