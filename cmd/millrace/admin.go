package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// contactTimeout is how long the first answer may take, so that a wrong address fails quickly.
const contactTimeout = 5 * time.Second

// cluster is how a client command reaches its brokers.
type cluster struct {
	brokers []string
	timeout time.Duration
}

func (c *cluster) addFlags(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringSliceVarP(&c.brokers, "brokers", "b", []string{"127.0.0.1:9092"}, "brokers to contact first, as host:port,...")
	flags.DurationVar(&c.timeout, "timeout", 15*time.Second, "how long to wait for the brokers")
}

func (c *cluster) client(options ...kgo.Opt) (*kgo.Client, error) {
	return newClient(c.brokers, options...)
}

func newClient(seeds []string, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(seeds...), kgo.ClientID("millrace"),
		kgo.DialTimeout(contactTimeout), kgo.MetadataMinAge(250*time.Millisecond))...)
}

// contact returns a client of the broker that answers first, and puts that one ahead of the others for later clients.
// They are asked at once, since a stopped process accepts connections and stays silent.
func (c *cluster) contact(ctx context.Context) (*kgo.Client, error) {
	type answer struct {
		from int
		err  error
	}
	var clients []*kgo.Client
	winner, answers := -1, make(chan answer, len(c.brokers))
	defer func() {
		for i, client := range clients {
			if i != winner {
				client.Close()
			}
		}
	}()
	for i, address := range c.brokers {
		client, err := newClient([]string{address})
		if err != nil {
			return nil, fmt.Errorf("--brokers: %w", err)
		}
		clients = append(clients, client)
		go func() { answers <- answer{i, client.Ping(ctx)} }()
	}
	err, giveUp := errors.New("none is named"), time.After(min(contactTimeout, c.timeout))
	for left := len(clients); left > 0; left-- {
		select {
		case a := <-answers:
			if err = a.err; err == nil {
				winner = a.from
				c.brokers[0], c.brokers[winner] = c.brokers[winner], c.brokers[0]
				return clients[winner], nil
			}
		case <-giveUp:
			err, left = errors.New("timed out"), 0
		}
	}
	return nil, fmt.Errorf("no broker answers at %s (%w); start one with `millrace serve`, or set --brokers", strings.Join(c.brokers, ","), err)
}

// administer runs a job that must end within the timeout, once a broker has answered.
func (c *cluster) administer(ctx context.Context, job func(admin) error) error {
	if c.timeout < time.Second {
		return fmt.Errorf("--timeout %v is too short; the least is 1s", c.timeout)
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	client, err := c.contact(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	a := admin{kadm.NewClient(client), client, ctx}
	a.SetTimeoutMillis(a.patience())
	err = job(a)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer within --timeout %v; check that the brokers' advertised.listeners can be reached from here", c.timeout)
	}
	return err
}

// verb completes cmd as an administrative command.
func (c *cluster) verb(cmd *cobra.Command, run func(a admin, out io.Writer, args []string) error) *cobra.Command {
	cmd.Args = expect(cmd.Args)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return c.administer(cmd.Context(), func(a admin) error { return run(a, cmd.OutOrStdout(), args) })
	}
	return cmd
}

// admin is a connection for one job, with that job's deadline.
type admin struct {
	*kadm.Client
	raw *kgo.Client
	ctx context.Context
}

// patience is the timeout for a request, in milliseconds. The broker's account of what timed out comes before our own.
func (a admin) patience() int32 {
	deadline, _ := a.ctx.Deadline()
	return int32(min(max(time.Until(deadline).Milliseconds()*9/10, 1), math.MaxInt32))
}

// seed is the broker that answered first.
func (a admin) seed() *kgo.Broker { return a.raw.SeedBrokers()[0] }

// topic describes a topic, and checks that it has the given partitions.
func (a admin) topic(name string, partitions ...int32) (kadm.TopicDetail, error) {
	topics, err := a.ListTopicsWithInternal(a.ctx, name)
	if err != nil {
		return kadm.TopicDetail{}, err
	}
	topic := topics[name]
	if err := explain("topic", name, topic.Err, ""); err != nil {
		return topic, err
	}
	for _, p := range partitions {
		if _, ok := topic.Partitions[p]; !ok {
			return topic, fmt.Errorf("topic %q has no partition %d; its last is %d", name, p, len(topic.Partitions)-1)
		}
	}
	return topic, nil
}

// awaitCoordinator repeats a call while the group's coordinator is not ready, as on a cluster's first use of groups.
// The client library gives up on that at once.
func (a admin) awaitCoordinator(call func() error) error {
	for {
		err := call()
		if !errors.Is(err, kerr.CoordinatorNotAvailable) && !errors.Is(err, kerr.CoordinatorLoadInProgress) && !errors.Is(err, kerr.NotCoordinator) {
			return err
		}
		select {
		case <-a.ctx.Done():
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// explain words the broker's answer about a topic or a group. It returns nil for success.
func explain(kind, name string, err error, message string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return fmt.Errorf("topic %q does not exist; see `millrace topic list` and `millrace topic create`", name)
	case errors.Is(err, kerr.GroupIDNotFound):
		return fmt.Errorf("group %q does not exist; see `millrace group list`", name)
	case errors.Is(err, kerr.NonEmptyGroup), errors.Is(err, kerr.UnknownMemberID):
		return fmt.Errorf("group %q has members; stop its consumers first", name)
	case errors.Is(err, kerr.RequestTimedOut):
		return fmt.Errorf("%s %q: the request timed out, and may yet take effect; see `millrace cluster health`", kind, name)
	case message != "":
		return fmt.Errorf("%s %q: %s", kind, name, message)
	default:
		return fmt.Errorf("%s %q: %w", kind, name, err)
	}
}

// each does something to every name, even after a failure, and prints done with the name of each success.
func each(out io.Writer, done string, names []string, do func(name string) error) error {
	var failures []error
	for _, name := range names {
		if err := do(name); err != nil {
			failures = append(failures, err)
		} else {
			fmt.Fprintln(out, done, name)
		}
	}
	return errors.Join(failures...)
}

// newTable prints a heading. Rows are lines with tabs between their cells, and appear on Flush.
func newTable(out io.Writer, heading ...string) *tabwriter.Writer {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join(heading, "\t"))
	return table
}

// splitPair reads KEY=VALUE.
func splitPair(pair string) (key, value string, err error) {
	key, value, ok := strings.Cut(pair, "=")
	if !ok || key == "" {
		return "", "", fmt.Errorf("%q is not of the form KEY=VALUE", pair)
	}
	return key, value, nil
}

// choose looks up a flag's value among those it may take.
func choose[T any](flag, value string, choices map[string]T) (T, error) {
	choice, ok := choices[value]
	if !ok {
		return choice, fmt.Errorf("--%s %q is not one of %s", flag, value, strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
	}
	return choice, nil
}
