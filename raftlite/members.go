package raftlite

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/shard/id"
)

// Members is a group's membership. It is in force from the moment that it is in a log, and never changes once made.
type Members struct {
	// Epoch counts the changes before it.
	Epoch            int32
	Voters, Learners []id.Member
}

func (ms *Members) isVoter(m id.Member) bool { return slices.Contains(ms.Voters, m) }

func (ms *Members) quorum() int { return len(ms.Voters)/2 + 1 }

func (ms *Members) majority(counts func(id.Member) bool) bool {
	n := 0
	for _, m := range ms.Voters {
		if counts(m) {
			n++
		}
	}
	return n >= ms.quorum()
}

func (ms *Members) all() []id.Member { return slices.Concat(ms.Voters, ms.Learners) }

// with returns the next membership, in which m takes the place of whatever its node had.
func (ms *Members) with(m id.Member, voter bool) *Members {
	others := func(list []id.Member) []id.Member {
		return slices.DeleteFunc(slices.Clone(list), func(old id.Member) bool { return old.Node == m.Node })
	}
	next := &Members{Epoch: ms.Epoch + 1, Voters: others(ms.Voters), Learners: others(ms.Learners)}
	if voter {
		next.Voters = append(next.Voters, m)
	} else {
		next.Learners = append(next.Learners, m)
	}
	return next
}

// ledBy returns the next membership, in which m is the only voter.
func (ms *Members) ledBy(m id.Member) *Members {
	return (&Members{Epoch: ms.Epoch, Learners: ms.all()}).with(m, true)
}

func (ms *Members) appendTo(dst []byte) []byte {
	dst = kbin.AppendVarint(dst, ms.Epoch)
	for _, list := range [][]id.Member{ms.Voters, ms.Learners} {
		dst = kbin.AppendVarint(dst, int32(len(list)))
		for _, m := range list {
			dst = append(kbin.AppendVarint(dst, int32(m.Node)), m.Disk[:]...)
		}
	}
	return dst
}

func readMembers(r *kbin.Reader) *Members {
	ms := &Members{Epoch: r.Varint()}
	for _, list := range []*[]id.Member{&ms.Voters, &ms.Learners} {
		for n := r.Varint(); n > 0 && r.Ok(); n-- {
			*list = append(*list, id.Member{Node: id.Node(r.Varint()), Disk: r.Uuid()})
		}
	}
	return ms
}
