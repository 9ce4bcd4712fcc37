package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	sharedName       = "shared" // of the topic and of the group
	sharedPartitions = 4
)

// seat is a static member's place in the group.
type seat struct {
	member     string
	partitions []int32
}

// crew is console consumers in one group.
type crew struct {
	*suite
	running map[string]*exec.Cmd // by instance id
	outputs []*bytes.Buffer
	sent    []string
}

// rebalance has a second member join, be killed and return, with records after each step.
// Every record must be printed once, and the return must move no partition.
func (s *suite) rebalance(ctx context.Context) error {
	if err := s.createTopic(ctx, sharedName, sharedPartitions, nil); err != nil {
		return err
	}
	c := &crew{suite: s, running: map[string]*exec.Cmd{}}
	err := c.play(ctx)
	c.kill("first")
	c.kill("second")
	if err != nil {
		return err
	}
	var got []string
	for _, out := range c.outputs {
		if out.Len() == 0 {
			return errors.New("a member printed nothing")
		}
		got = append(got, lines(out.String())...)
	}
	return sameValues(got, c.sent)
}

func (c *crew) play(ctx context.Context) error {
	alone, err := c.join(ctx, "first", "")
	if err != nil {
		return err
	}
	before, err := c.join(ctx, "second", "")
	if err != nil {
		return err
	}
	c.kill("second")
	after, err := c.join(ctx, "second", before["second"].member)
	if err != nil {
		return err
	}
	if after["first"].member != alone["first"].member || !slices.Equal(after["second"].partitions, before["second"].partitions) {
		return fmt.Errorf("a static member's return changed the group from %v to %v", before, after)
	}
	return nil
}

// join starts a member in the place of the one named, if any. Once the group is even, it has it read more records.
func (c *crew) join(ctx context.Context, instance, replaced string) (seats map[string]seat, err error) {
	cmd := c.consoleConsumer(ctx, sharedName, []string{sharedName},
		"--command-property", "partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
		"--command-property", "group.instance.id="+instance,
		"--command-property", "auto.commit.interval.ms=200", "--command-property", "heartbeat.interval.ms=200")
	out := &bytes.Buffer{}
	cmd.Stdout = out
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c.running[instance], c.outputs = cmd, append(c.outputs, out)
	if err := await(ctx, func() (err error) {
		if seats, err = c.evenSeats(ctx); err == nil && seats[instance].member == replaced {
			err = fmt.Errorf("member %s has not joined", instance)
		}
		return err
	}); err != nil {
		return nil, err
	}
	values := sampleValues(fmt.Sprint("step", len(c.outputs)))
	c.sent = append(c.sent, values...)
	if err := c.write(ctx, sharedName, values, kgo.RecordPartitioner(kgo.RoundRobinPartitioner())); err != nil {
		return nil, err
	}
	return seats, await(ctx, func() error { return c.checkCommitted(ctx, sharedName, len(c.sent)) })
}

// evenSeats describes the group, if it is stable and the running members have equal shares.
func (c *crew) evenSeats(ctx context.Context) (map[string]seat, error) {
	groups, err := c.admin.DescribeGroups(ctx, sharedName)
	if err != nil {
		return nil, err
	}
	group, seats := groups[sharedName], map[string]seat{}
	for _, m := range group.Members {
		assigned, ok := m.Assigned.AsConsumer()
		if ok && m.InstanceID != nil && len(assigned.Topics) == 1 && len(assigned.Topics[0].Partitions) == sharedPartitions/len(c.running) {
			seats[*m.InstanceID] = seat{m.MemberID, assigned.Topics[0].Partitions}
		}
	}
	if group.State != "Stable" || group.Protocol != "cooperative-sticky" || len(seats) != len(c.running) {
		return nil, fmt.Errorf("the group is %q under %q, and %d of %d members have their share", group.State, group.Protocol, len(seats), len(c.running))
	}
	return seats, nil
}

func (c *crew) kill(instance string) {
	if cmd := c.running[instance]; cmd != nil {
		_ = cmd.Process.Kill() // fails only if it has ended
		_ = cmd.Wait()         // reports the kill
		delete(c.running, instance)
	}
}
