package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// quietSpell is how long consume waits for a record before it checks why there is none.
const quietSpell = 2 * time.Second

// consumer is one run of the consume command.
type consumer struct {
	cluster
	from       position
	partitions []int32
	group      string
	count      uint64
	exitAtEnd  bool
	fields     []string

	topic      string
	printer    *printer
	printed    uint64
	lastAnswer time.Time
	unread     map[int32]place // the partitions that have not reached the end they had at the start
}

func newConsume() *cobra.Command {
	c := &consumer{from: position{text: "start"}}
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's records, one to a line",
		Example: `  millrace consume orders --exit-at-end
  millrace consume orders --from 10m --print time,key,value
  millrace consume orders --group billing --count 100`,
		Args: expect(cobra.ExactArgs(1)),
		RunE: c.run,
	}
	c.addFlags(cmd)
	flags := cmd.Flags()
	flags.Var(&c.from, "from", "where to begin, unless the group has an offset: "+positionHelp)
	flags.Int32SliceVarP(&c.partitions, "partitions", "p", nil, "only these partitions")
	flags.StringVarP(&c.group, "group", "g", "", "read as a member of this group, and commit what is printed")
	flags.Uint64VarP(&c.count, "count", "n", 0, "exit after this many records; 0 is no limit")
	flags.BoolVarP(&c.exitAtEnd, "exit-at-end", "e", false, "exit after the records that are there now")
	flags.StringSliceVar(&c.fields, "print", []string{"value"}, "fields to print, between tabs: partition, offset, time, key, value, headers")
	cmd.MarkFlagsMutuallyExclusive("group", "partitions")
	return cmd
}

func (c *consumer) run(cmd *cobra.Command, args []string) (err error) {
	c.topic = args[0]
	if c.printer, err = newPrinter(bufio.NewWriter(cmd.OutOrStdout()), c.fields); err != nil {
		return err
	}
	var options []kgo.Opt
	err = c.administer(cmd.Context(), func(a admin) (err error) {
		options, err = c.plan(a)
		return err
	})
	if err != nil || c.done() {
		return err
	}
	life, abandon := context.WithCancel(context.WithoutCancel(cmd.Context()))
	defer abandon()
	client, err := c.client(append(options, kgo.WithContext(life))...)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	err = c.follow(ctx, client)
	stop()

	// Committing and leaving the group would go on retrying a broker that has gone.
	defer time.AfterFunc(min(contactTimeout, c.timeout), abandon).Stop()
	defer client.Close()
	return cmp.Or(err, c.commit(life, client))
}

// plan works out where each partition's reading begins and ends.
func (c *consumer) plan(a admin) ([]kgo.Opt, error) {
	places, err := a.locate(c.topic, c.partitions, c.from)
	if err != nil {
		return nil, err
	}
	if err := c.resume(a, places); err != nil {
		return nil, err
	}
	c.unread = make(map[int32]place)
	offsets := make(map[int32]kgo.Offset)
	for _, p := range places {
		p.at = p.nearest()
		offsets[p.partition] = kgo.NewOffset().At(p.at)
		if p.at < p.end {
			c.unread[p.partition] = p
		}
	}
	// Transaction markers are not printed, but one may be all that lies between the last record and the end.
	options := []kgo.Opt{kgo.KeepControlRecords(), kgo.FetchMaxWait(500 * time.Millisecond), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart())}
	if c.group == "" {
		return append(options, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{c.topic: offsets})), nil
	}
	begin := func(_ context.Context, assigned map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
		for partition, committed := range assigned[c.topic] {
			if planned, ok := offsets[partition]; ok && committed.EpochOffset().Offset < 0 {
				assigned[c.topic][partition] = planned
			}
		}
		return assigned, nil
	}
	return append(options, kgo.ConsumerGroup(c.group), kgo.ConsumeTopics(c.topic), kgo.AutoCommitMarks(), kgo.AdjustFetchOffsetsFn(begin),
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer())), nil
}

// resume moves places to the group's offsets, where it has any.
func (c *consumer) resume(a admin, places []place) error {
	if c.group == "" {
		return nil
	}
	var committed kadm.OffsetResponses
	err := a.awaitCoordinator(func() (err error) {
		committed, err = a.FetchOffsets(a.ctx, c.group)
		return err
	})
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return explain("group", c.group, err, "")
	}
	for i, p := range places {
		if offset, ok := committed.Lookup(c.topic, p.partition); ok && offset.At >= 0 {
			places[i].at = offset.At
		}
	}
	return nil
}

func (c *consumer) done() bool {
	return c.count > 0 && c.printed == c.count || c.exitAtEnd && len(c.unread) == 0
}

// follow prints records until there are enough, or ctx ends.
func (c *consumer) follow(ctx context.Context, client *kgo.Client) error {
	lastRecord := time.Now()
	c.lastAnswer = lastRecord
	for !c.done() {
		poll, cancel := context.WithTimeout(ctx, quietSpell)
		fetches := client.PollFetches(poll)
		cancel()
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil && !transient(err) {
			return explain("topic", c.topic, err, "")
		}
		if records := fetches.Records(); len(records) > 0 {
			if err := c.print(client, records); err != nil {
				return err
			}
			lastRecord = time.Now()
			c.lastAnswer = lastRecord
		} else if err := c.checkQuiet(ctx, time.Since(lastRecord)); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// transient reports whether a poll only ran out of time, or lost a group session that the client will take up again.
func transient(err error) bool {
	if answer, ok := errors.AsType[*kerr.Error](err); ok {
		return answer.Retriable || errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.IllegalGeneration)
	}
	_, lostSession := errors.AsType[*kgo.ErrGroupSession](err)
	return lostSession || errors.Is(err, context.DeadlineExceeded)
}

// print writes out the records that are wanted, and only then lets the group commit them.
func (c *consumer) print(client *kgo.Client, records []*kgo.Record) error {
	taken := records[:0]
	for _, r := range records {
		if c.done() {
			break
		}
		if c.exitAtEnd && !c.advance(r) {
			continue
		}
		taken = append(taken, r)
		if !r.Attrs.IsControl() {
			c.printer.print(r)
			c.printed++
		}
	}
	if err := c.printer.out.Flush(); err != nil {
		return err
	}
	client.MarkCommitRecords(taken...)
	return nil
}

// advance notes that r was read, and reports whether it lies before its partition's end.
func (c *consumer) advance(r *kgo.Record) bool {
	p, ok := c.unread[r.Partition]
	if p.at = r.Offset + 1; p.at < p.end {
		c.unread[r.Partition] = p
	} else {
		delete(c.unread, r.Partition)
	}
	return ok && r.Offset < p.end
}

// commit saves the group's progress, if there is a group.
func (c *consumer) commit(ctx context.Context, client *kgo.Client) error {
	if err := client.CommitMarkedOffsets(ctx); err != nil {
		return fmt.Errorf("committing the offsets of group %q: %w", c.group, err)
	}
	return nil
}
