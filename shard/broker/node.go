// Package broker wires a node together, starts it and drains it.
//
// Node is the whole broker but for threads and sockets: it takes its clock, randomness, disk and workers as arguments,
// and whoever holds it steps its shards, so that one goroutine can run it from a seed. Broker gives a Node the machine.
package broker

import (
	"errors"
	"math/rand/v2"

	"millrace/netio"
	"millrace/shard"
	"millrace/shard/clock"
	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/kafka"
	"millrace/shard/mem"
	"millrace/shard/meta"
	"millrace/tiered/objstore"
	"millrace/wal"
	"millrace/wal/disk"
)

// World is everything that a node takes from outside.
type World struct {
	Clock   clock.Clock
	Rand    *rand.Rand
	FS      disk.FS
	Bucket  objstore.Store // nil if there is no cloud tier
	Workers shard.Workers
	// Each runs the independent parts of recovery, in parallel if it likes.
	Each         func(n int, work func(i int) error) error
	MaxOpenFiles int
	// Wake asks for a step of a shard. Dial, Ready and Fail are as in shard.Env. Any goroutine calls them.
	Dial  func(shard int, address string, done func(netio.Socket))
	Wake  func(shard int)
	Ready func()
	Fail  func(error)
}

// Node is a broker's shards, recovered and not yet started.
type Node struct {
	Shards  []*shard.Shard
	Servers []*kafka.Server // by shard
	logs    *wal.Node
}

// Open recovers a node. cfg must have its shards, memory, log directories and ports settled.
func Open(cfg *config.Broker, w World) (*Node, error) {
	memory := mem.Divide(cfg.MemoryBytes/int64(cfg.Shards), w.Bucket != nil)
	logs, err := wal.Open(wal.Options{
		FS: w.FS, Clock: w.Clock, Rand: w.Rand, Each: w.Each, Dirs: cfg.LogDirs, Node: cfg.NodeID,
		Shards: cfg.Shards, Memory: memory, MaxOpenFiles: max(w.MaxOpenFiles/cfg.Shards, 1),
		ShardOf: func(p id.Partition) int { return meta.ShardOf(p, cfg.Shards) }, Restore: shard.RestoreMachine,
		SetAside: !cfg.Alone(),
	})
	if err != nil {
		return nil, err
	}
	tiers, err := openTier(cfg, &w, memory)
	if err != nil {
		return nil, errors.Join(err, logs.Close())
	}
	var envs []shard.Env
	boot := w.Rand.Uint64() | 1
	for i, store := range logs.Stores {
		envs = append(envs, shard.Env{
			Self: id.Member{Node: cfg.NodeID, Disk: logs.Disk}, Identity: logs.Identity, Join: logs.Join, Boot: boot,
			Dial:   func(address string, done func(netio.Socket)) { w.Dial(i, address, done) },
			Config: cfg, Clock: w.Clock, Rand: rand.New(rand.NewPCG(w.Rand.Uint64(), w.Rand.Uint64())),
			Tier: tiers[i], FS: w.FS, Store: store, Memory: memory, Workers: w.Workers, Wake: func() { w.Wake(i) }, Ready: w.Ready, Fail: w.Fail,
		})
	}
	n := &Node{Shards: shard.New(envs), logs: logs}
	for _, s := range n.Shards {
		n.Servers = append(n.Servers, kafka.NewServer(s))
	}
	return n, nil
}

// Close frees the node's files and memory, once its shards have stopped.
func (n *Node) Close() error { return n.logs.Close() }
