package controller

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

// plan is a decision that adds partitions, as far as it has got.
type plan struct {
	c       *Controller
	brokers []meta.Node // by id
	loads   loads       // the cluster's, with what was placed so far
	records []batch.Record
	added   int // partitions
	// serial is the next topic's, and firstSerial what that was at the start.
	serial, firstSerial int64
}

func (c *Controller) newPlan() *plan {
	if c.loads == nil {
		c.loads = loads{}
		for _, t := range c.byID {
			c.weigh(c.loads, t, 0, 1)
		}
	}
	serial := max(c.nextSerial, c.era<<serialEraShift)
	brokers := slices.DeleteFunc(c.sortedNodes(), func(n meta.Node) bool { return !n.IsBroker() })
	return &plan{c: c, brokers: brokers, loads: c.loads.clone(), serial: serial, firstSerial: serial}
}

// finish returns the plan's records. The serial comes last, so that no prefix of them makes a new topic seem deleted.
func (p *plan) finish() []batch.Record {
	if p.serial == p.firstSerial {
		return p.records
	}
	return append(p.records, record(serialsKey, stored{Next: p.serial}))
}

// place returns the replicas of count more partitions of a topic: those of manual, unless that is nil.
func (p *plan) place(t *topic, count, factor int, manual [][]int32) (placed [][]id.Member, why *refusal) {
	if manual != nil {
		placed, why = p.assigned(manual, factor)
	} else if why = p.checkBrokers(count, factor); why == nil {
		placed = p.spread(t, count, factor)
	}
	if why == nil {
		why = p.checkRoom(placed)
	}
	if why != nil {
		return nil, why
	}
	for i, founders := range placed {
		p.c.weighOne(p.loads, id.Partition{Topic: t.id, Number: int32(len(t.partitions) + i)}, founders, 1)
	}
	p.added += count
	return placed, nil
}

func (p *plan) checkBrokers(count, factor int) *refusal {
	live, room := 0, 0
	for _, b := range p.brokers {
		if room += min(count, MaxPartitions-p.loads.of(b.Node).replicas); b.Live {
			live++
		}
	}
	switch majority := factor/2 + 1; {
	case factor > len(p.brokers):
		return refuse(kerr.InvalidReplicationFactor, "The replication factor of %d cannot be reached, because only %d broker(s) are registered.",
			factor, len(p.brokers))
	case live < majority:
		return refuse(kerr.InvalidReplicationFactor, "The replication factor of %d needs %d live broker(s) to elect a leader, and only %d are live.",
			factor, majority, live)
	case count*factor > room:
		return refuse(kerr.PolicyViolation, "The brokers have no room for %d more partitions: each holds at most %d. Delete topics, or ask for fewer.",
			count, MaxPartitions)
	}
	return nil
}

func (p *plan) checkRoom(placed [][]id.Member) *refusal {
	more := tally(slices.Concat(placed...), func(m id.Member) id.Node { return m.Node })
	for _, b := range p.brokers {
		if held := p.loads.of(b.Node).replicas; held+more[b.Node] > MaxPartitions {
			return refuse(kerr.PolicyViolation, "Broker %d has %d partitions, and %d more would pass its limit of %d. Delete topics, or ask for fewer.",
				b.Node, held, more[b.Node], MaxPartitions)
		}
	}
	return nil
}

// assigned checks a manual assignment as Kafka does, and adds the brokers' disks.
func (p *plan) assigned(manual [][]int32, factor int) ([][]id.Member, *refusal) {
	placed := make([][]id.Member, len(manual))
	for i, replicas := range manual {
		live := false
		for _, node := range replicas {
			switch b := p.c.nodes[id.Node(node)]; {
			case !b.IsBroker():
				return nil, refuse(kerr.InvalidReplicaAssignment, "The assignment includes broker %d, but no such broker is registered.", node)
			case slices.Contains(placed[i], b.Member):
				return nil, refuse(kerr.InvalidReplicaAssignment, "The assignment gives a partition to broker %d more than once.", node)
			default:
				placed[i], live = append(placed[i], b.Member), live || p.c.live[b.Node]
			}
		}
		if len(replicas) != factor {
			return nil, refuse(kerr.InvalidReplicaAssignment, "The assignment gives a partition %d replica(s), where the topic's others have %d.", len(replicas), factor)
		}
		if !live {
			return nil, refuse(kerr.InvalidReplicaAssignment, "The assignment gives a partition to brokers %v, none of which is live.", replicas)
		}
	}
	return placed, nil
}
