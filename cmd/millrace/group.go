package main

import (
	"cmp"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

func newGroup() *cobra.Command {
	c := new(cluster)
	cmd := newNoun("group", "Inspect, rewind and delete consumer groups",
		newGroupList(c), newGroupDescribe(c), newGroupDelete(c), newGroupReset(c))
	c.addFlags(cmd)
	return cmd
}

func newGroupList(c *cluster) *cobra.Command {
	return c.verb(&cobra.Command{
		Use:     "list",
		Short:   "List groups",
		Example: "  millrace group list",
		Args:    cobra.NoArgs,
	}, func(a admin, out io.Writer, _ []string) error {
		groups, err := a.ListGroups(a.ctx)
		if err != nil {
			return err
		}
		table := newTable(out, "GROUP", "STATE")
		for _, g := range groups.Sorted() {
			fmt.Fprintf(table, "%s\t%s\n", g.Group, g.State)
		}
		return table.Flush()
	})
}

func newGroupDescribe(c *cluster) *cobra.Command {
	return c.verb(&cobra.Command{
		Use:     "describe GROUP",
		Short:   "Show a group's offsets and lag, and who reads each partition",
		Example: "  millrace group describe billing",
		Args:    cobra.ExactArgs(1),
	}, func(a admin, out io.Writer, args []string) error {
		name := args[0]
		var group groupLag
		err := a.awaitCoordinator(func() (err error) {
			group, err = a.groupLag(name)
			return err
		})
		if err := explain("group", name, err, ""); err != nil {
			return err
		}
		fmt.Fprintf(out, "group %s: state %s, members %d, lag %d\n", name, group.state, group.members, group.total())
		table := newTable(out, "TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER")
		for _, p := range group.partitions {
			member := "-"
			if p.Member != nil {
				member = p.Member.MemberID + " " + p.Member.ClientHost
			}
			fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\n", p.Topic, p.Partition, ifKnown(p.Commit.At), ifKnown(p.End.Offset), ifKnown(p.Lag), member)
		}
		return table.Flush()
	})
}

func ifKnown(n int64) string {
	if n < 0 {
		return "-"
	}
	return strconv.FormatInt(n, 10)
}

func newGroupDelete(c *cluster) *cobra.Command {
	return c.verb(&cobra.Command{
		Use:     "delete GROUP...",
		Short:   "Delete groups that have no members, with their offsets",
		Example: "  millrace group delete billing",
		Args:    cobra.MinimumNArgs(1),
	}, func(a admin, out io.Writer, names []string) error {
		return each(out, "deleted group", names, func(name string) error {
			return explain("group", name, a.awaitCoordinator(func() error {
				answer, err := a.DeleteGroup(a.ctx, name)
				return cmp.Or(err, answer.Err)
			}), "")
		})
	})
}

func newGroupReset(c *cluster) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset GROUP TOPIC --to POSITION",
		Short: "Move the offsets of a group that has no members",
		Example: `  millrace group reset billing orders --to start
  millrace group reset billing orders --to 2h --dry-run`,
		Args: cobra.ExactArgs(2),
	}
	var to position
	cmd.Flags().Var(&to, "to", "the next record to read: "+positionHelp)
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	partitions := cmd.Flags().Int32SliceP("partitions", "p", nil, "only these partitions")
	dryRun := cmd.Flags().Bool("dry-run", false, "show the new offsets and change nothing")
	return c.verb(cmd, func(a admin, out io.Writer, args []string) error {
		group, topic := args[0], args[1]
		places, err := a.locate(topic, *partitions, to)
		if err != nil {
			return err
		}
		var offsets kadm.Offsets
		table := newTable(out, "TOPIC", "PARTITION", "NEW-OFFSET")
		for _, p := range places {
			offsets.AddOffset(topic, p.partition, p.nearest(), -1)
			fmt.Fprintf(table, "%s\t%d\t%d\n", topic, p.partition, p.nearest())
		}
		if !*dryRun {
			if err := a.commit(group, offsets); err != nil {
				return err
			}
		}
		return table.Flush()
	})
}

// commit sets the offsets of a group that has no members.
func (a admin) commit(group string, offsets kadm.Offsets) error {
	return explain("group", group, a.awaitCoordinator(func() error {
		answers, err := a.CommitOffsets(a.ctx, group, offsets)
		return cmp.Or(err, answers.Error())
	}), "")
}
