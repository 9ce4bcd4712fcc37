package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

// maxExamples is how many topics a reason names.
const maxExamples = 5

func newClusterHealth(c *cluster) *cobra.Command {
	return c.verb(&cobra.Command{
		Use:     "health",
		Short:   "Say what is wrong with the cluster, and fail if anything is",
		Example: "  millrace cluster health --brokers 10.0.0.1:9092,10.0.0.2:9092,10.0.0.3:9092",
		Args:    cobra.NoArgs,
	}, func(a admin, out io.Writer, _ []string) error {
		o, err := a.overview()
		if err != nil {
			return err
		}
		minimums, err := a.minInSync(o.partitions)
		if err != nil {
			return err
		}
		reasons := slices.Concat(o.nodesDown(), o.controllerTrouble(), partitionTrouble(o.partitions, minimums))
		if len(reasons) == 0 {
			fmt.Fprintf(out, "healthy: %s, %s, and node %d is the controller\n", count(len(o.brokers), "broker"), count(len(o.partitions), "partition"), o.controller.leader)
			return nil
		}
		fmt.Fprintln(out, strings.Join(reasons, "\n"))
		return errors.New("the cluster is unhealthy")
	})
}

// minInSync returns min.insync.replicas for the topics that lack a replica.
func (a admin) minInSync(partitions []partitionState) (map[string]int, error) {
	req, minimums := kmsg.NewPtrDescribeConfigsRequest(), map[string]int{}
	for _, p := range partitions {
		if len(p.ISR) < len(p.Replicas) && minimums[p.topic] == 0 {
			minimums[p.topic] = 1 // for a topic that is deleted meanwhile
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
				ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: p.topic, ConfigNames: []string{"min.insync.replicas"}})
		}
	}
	resp, err := req.RequestWith(a.ctx, a.seed())
	if err != nil {
		return nil, fmt.Errorf("reading min.insync.replicas: %w", err)
	}
	for _, topic := range resp.Resources {
		for _, setting := range topic.Configs {
			if minimums[topic.ResourceName], err = strconv.Atoi(*setting.Value); err != nil {
				return nil, fmt.Errorf("min.insync.replicas of topic %q: %w", topic.ResourceName, err)
			}
		}
	}
	return minimums, nil
}

func (o overview) nodesDown() (reasons []string) {
	for _, b := range o.brokers {
		if b.IsFenced {
			reasons = append(reasons, fmt.Sprintf("node down: %d (%s)", b.NodeID, net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))))
		}
	}
	if o.controller == nil {
		return reasons
	}
	// A node that serves no clients shows only among the controller's members: twice, for a while, if its disk is new.
	members := slices.Concat(o.controller.voters, o.controller.learners)
	for _, node := range slices.Compact(absentees(members)) {
		if !slices.ContainsFunc(o.brokers, func(b kmsg.DescribeClusterResponseBroker) bool { return b.NodeID == node }) &&
			!slices.ContainsFunc(members, func(m member) bool { return m.ReplicaID == node && m.LastFetchTimestamp >= 0 }) {
			reasons = append(reasons, fmt.Sprintf("node down: %d", node))
		}
	}
	return reasons
}

func (o overview) controllerTrouble() []string {
	switch c := o.controller; {
	case c == nil:
		return []string{"no controller: this node has joined no cluster; a new one forms once every node of controller.quorum.voters has started"}
	case c.leader == id.NoNode && c.lostMajority():
		return []string{fmt.Sprintf("no controller: of its %s, %v are down or wiped; start them, or see `millrace cluster recover`",
			count(len(c.voters), "voter"), absentees(c.voters))}
	case c.leader == id.NoNode:
		return []string{"no controller: an election is under way"}
	case !c.Current:
		return []string{fmt.Sprintf("node behind: %d has yet to catch up with the controller", c.Node)}
	}
	return nil
}

// partitionTrouble counts each partition under the worst reason that applies to it.
func partitionTrouble(partitions []partitionState, minimums map[string]int) (reasons []string) {
	var leaderless, underMinimum, underReplicated []partitionName
	for _, p := range partitions {
		switch {
		case p.leaderless():
			leaderless = append(leaderless, p.partitionName)
		case len(p.ISR) < min(minimums[p.topic], len(p.Replicas)):
			underMinimum = append(underMinimum, p.partitionName)
		case len(p.ISR) < len(p.Replicas):
			underReplicated = append(underReplicated, p.partitionName)
		}
	}
	add := func(reason string, affected []partitionName) {
		if len(affected) > 0 {
			reasons = append(reasons, fmt.Sprintf("%s: %s: %s", reason, count(len(affected), "partition"), summarize(affected)))
		}
	}
	add("leaderless", leaderless)
	add("under min ISR", underMinimum)
	add("under-replicated", underReplicated)
	return reasons
}

// summarize names the first few topics of a list that is in order of topic.
func summarize(partitions []partitionName) string {
	var topics []string
	for from, to := 0, 1; to <= len(partitions); to++ {
		switch first := partitions[from]; {
		case to < len(partitions) && partitions[to].topic == first.topic:
			continue
		case to-from == 1:
			topics = append(topics, first.String())
		default:
			topics = append(topics, fmt.Sprintf("%d of %s", to-from, first.topic))
		}
		from = to
	}
	if len(topics) > maxExamples {
		topics = append(topics[:maxExamples], "and those of "+count(len(topics)-maxExamples, "more topic"))
	}
	return strings.Join(topics, ", ")
}
