package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard"
	"millrace/shard/id"
)

// visits takes a request's questions to the leaders of their partitions, with one message for each shard.
type visits struct {
	*call
	byShard [][]visit
}

type visit struct {
	partition id.Partition
	epoch     id.Term
	code      *int16
	ask       func(leader shard.Partition, finish func())
}

func (c *call) newVisits() *visits { return &visits{c, make([][]visit, len(c.shard.Peers()))} }

// add runs ask on the partition's shard, or sets code to say why it cannot. epoch is what the client believes.
func (v *visits) add(topic string, number int32, epoch id.Term, code *int16, ask func(leader shard.Partition, finish func())) {
	t := v.shard.Meta().Topic(topic)
	if !has(t, number) {
		*code = kerr.UnknownTopicOrPartition.Code
		return
	}
	p := id.Partition{Topic: t.ID, Number: number}
	owner := v.shard.Owner(p).Number()
	v.byShard[owner] = append(v.byShard[owner], visit{p, epoch, code, ask})
}

// run makes the visits, and calls done when all have finished.
func (v *visits) run(done func()) {
	shards := shard.NewJoin(done)
	for number, list := range v.byShard {
		if len(list) == 0 {
			continue
		}
		owner := v.shard.Peers()[number]
		v.shard.Ask(owner, func(finish func()) {
			all := shard.NewJoin(finish)
			for _, visit := range list {
				var leader shard.Partition
				if leader, *visit.code = owner.Leader(visit.partition, visit.epoch); leader != nil {
					visit.ask(leader, all.Add())
				}
			}
			all.Done()
		}, shards.Add())
	}
	shards.Done()
}
