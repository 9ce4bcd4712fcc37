package kafka

import (
	"millrace/shard"
	"millrace/shard/id"
)

// visits takes a request's questions to the shards that own their partitions, with one message for each shard.
type visits struct {
	*call
	byShard [][]visit
}

type visit func(owner *shard.Shard, finish func())

func (c *call) newVisits() *visits { return &visits{c, make([][]visit, len(c.shard.Peers()))} }

// at runs ask on a partition's shard.
func (v *visits) at(p id.Partition, ask visit) {
	owner := v.shard.Owner(p).Number()
	v.byShard[owner] = append(v.byShard[owner], ask)
}

// add runs ask on the partition's leader, or sets code to say why it cannot. epoch is what the client believes.
func (v *visits) add(topic string, number int32, epoch id.Term, code *int16, ask func(leader shard.Partition, finish func())) {
	t := v.shard.Meta().Topic(topic)
	if !has(t, number) {
		*code = absent(v.shard.Meta(), false)
		return
	}
	p := id.Partition{Topic: t.ID, Number: number}
	v.at(p, func(owner *shard.Shard, finish func()) {
		var leader shard.Partition
		if leader, *code = owner.Leader(p, epoch); leader == nil {
			finish()
			return
		}
		ask(leader, finish)
	})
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
			for _, ask := range list {
				ask(owner, all.Add())
			}
			all.Done()
		}, shards.Add())
	}
	shards.Done()
}
