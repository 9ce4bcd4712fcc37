package main

import (
	"cmp"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// groupLag is a group of either protocol, with its partitions in order.
type groupLag struct {
	state      string
	members    int
	partitions []kadm.GroupMemberLag
}

func (a admin) groupLag(name string) (groupLag, error) {
	groups, err := a.Lag(a.ctx, name)
	group := groups[name]
	// "Dead" is how older versions of DescribeGroups say it.
	if err = cmp.Or(err, group.Error()); group.State == "Dead" || errors.Is(err, kerr.GroupIDNotFound) {
		return a.consumerGroupLag(name)
	}
	return groupLag{group.State, len(group.Members), group.Lag.Sorted()}, err
}

// consumerGroupLag is for a group with group.protocol=consumer, which the classic requests do not find.
func (a admin) consumerGroupLag(name string) (groupLag, error) {
	groups, err := a.DescribeConsumerGroups(a.ctx, name)
	group := groups[name]
	if err := cmp.Or(err, group.Err); err != nil {
		return groupLag{}, err
	}
	commits, err := a.FetchOffsets(a.ctx, name)
	if err != nil {
		return groupLag{}, err
	}
	wanted := group.AssignedPartitions()
	wanted.Merge(commits.Partitions())
	lag := groupLag{state: group.State, members: len(group.Members)}
	if len(wanted) == 0 {
		return lag, nil
	}
	starts, startsErr := a.ListStartOffsets(a.ctx, wanted.Topics()...)
	ends, endsErr := a.ListEndOffsets(a.ctx, wanted.Topics()...)
	for _, t := range wanted.Sorted() {
		for _, number := range t.Partitions {
			p := kadm.GroupMemberLag{Topic: t.Topic, Partition: number, Commit: kadm.Offset{At: -1}, End: kadm.ListedOffset{Offset: -1}, Lag: -1}
			if commit, ok := commits.Lookup(t.Topic, number); ok {
				p.Commit = commit.Offset
			}
			if end, ok := ends.Lookup(t.Topic, number); ok && end.Err == nil {
				p.End, p.Lag = end, max(end.Offset-max(p.Commit.At, starts[t.Topic][number].Offset), 0)
			}
			if i := slices.IndexFunc(group.Members, func(m kadm.ConsumerGroupMember) bool { return m.Assignment.Lookup(t.Topic, number) }); i >= 0 {
				p.Member = &kadm.DescribedGroupMember{MemberID: group.Members[i].MemberID, ClientHost: group.Members[i].ClientHost}
			}
			lag.partitions = append(lag.partitions, p)
		}
	}
	return lag, cmp.Or(startsErr, endsErr)
}

func (g groupLag) total() (lag int64) {
	for _, p := range g.partitions {
		lag += max(p.Lag, 0)
	}
	return lag
}
