// Package shard is the per-core actor. A Shard owns its replicas, its connections and its store, and carries out what the
// state machines below it ask for.
//
// One goroutine calls Step, and all else runs inside it: nothing here takes a lock but the mailbox, and nothing blocks.
// Shards reach each other with Send, and other goroutines reach a shard with Post. Whatever a message refers to is the
// receiver's until it sends it back.
package shard

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"millrace/netio"
	"millrace/raftlite"
	"millrace/shard/clock"
	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/shard/meta"
	"millrace/wal"
	"millrace/wal/disk"
)

// messagesPerStep keeps a flood of mail from starving the sockets.
const messagesPerStep = 4096

// Workers runs what must not run on a shard. Each takes work from any goroutine and returns at once.
type Workers struct {
	Disk    func(work func()) // blocking file system calls
	Compute func(work func()) // decoding that a client waits for
	Churn   func(work func()) // compaction
	Cloud   func(work func()) // requests to the object store
}

// Env is everything that a shard takes from outside.
type Env struct {
	Config *config.Broker
	Self   id.Member
	// Identity is the cluster that the disk belonged to at the start, and Join stores one. Boot is drawn at each start.
	Identity id.Identity
	Join     func(id.Identity) error
	Boot     uint64
	Clock    clock.Clock
	Rand     *rand.Rand // this shard's alone
	FS       disk.FS
	Store    *wal.Store
	Memory   mem.Shares
	Workers  Workers
	Tier     *Tier // nil if there is none
	// Wake makes someone call Step soon. Any goroutine calls it.
	Wake func()
	// Dial connects to another node's peer port, and posts a call of done: with nil, if it failed.
	Dial func(address string, done func(netio.Socket))
	// Ready is called once, on one shard, when the node knows the cluster and its leaders, or has waited long enough.
	Ready func()
	// Fail reports an error after which the node must stop.
	Fail func(error)
}

// Shard is one core's share of a broker.
type Shard struct {
	Env
	Hub    *netio.Hub
	Timers clock.Timers

	number int
	peers  []*Shard
	now    time.Time
	queue  disk.Queue
	meta   *meta.Snapshot

	mailbox struct {
		sync.Mutex
		messages []func()
	}
	inbox     []func()
	outboxes  [][]func()
	addressed []int // the outboxes that are not empty

	replicas map[id.Partition]*Replica
	byTopic  map[id.UUID][]*Replica
	control  *control // on the controller's shard only
	network  network
	raft     raftlite.Config
	// The replicas that have entries to send, that need ticks, and that have an errand.
	behind, awake, errands []*Replica
	ticks                  ticks
	claims                 claims
	departure              departure
	tierWork               tierWork
	scrub                  scrub

	spareShipments []*shipment
	scratchNodes   []id.Node

	stalled  []*Appends
	lending  lending
	scans    scans
	chores   chores
	working  int
	stopping bool
}

// New returns a node's shards, one for each Env.
func New(envs []Env) []*Shard {
	shards := make([]*Shard, len(envs))
	for i, env := range envs {
		shards[i] = &Shard{Env: env, number: i, peers: shards, meta: &meta.Snapshot{Controller: id.NoNode}, outboxes: make([][]func(), len(envs)),
			Hub:      netio.NewHub(env.Store.Arena(), env.Memory.Requests),
			replicas: map[id.Partition]*Replica{}, byTopic: map[id.UUID][]*Replica{}}
		s := shards[i]
		s.lending.Limit, s.ticks.timer.Fire = env.Memory.Loans, s.tickGroups
		s.raft = raftlite.Config{Self: env.Self, Rand: env.Rand, LagTicks: int(env.Config.ReplicaLagMax / raftlite.TickInterval)}
	}
	return shards
}

// Start comes before the first Step, on the same goroutine. With a nil queue, reads and writes go to the workers.
func (s *Shard) Start(queue disk.Queue) {
	run := s.runner(s.Workers.Disk)
	if s.queue, s.now = queue, s.Clock.Now(); queue == nil {
		s.queue = run
	}
	s.Store.Start(wal.Host{Queue: s.queue, Run: run, Churn: s.runner(s.Workers.Churn), Fail: s.Fail})
	s.startNetwork()
	for _, log := range s.Store.Logs() {
		s.addReplica(log)
	}
	if s.Owner(controlPartition) == s {
		s.startControl()
	}
	s.startChores()
}

// Step does all that can be done without waiting, within bounds.
func (s *Shard) Step() netio.Next {
	s.now = s.Clock.Now()
	mesh := s.network.mesh
	s.queue.Reap()
	s.readMail()
	mesh.Receive(s.now)
	s.Timers.Run(s.now)
	s.resumeAppends()
	s.Hub.Receive(s.now)
	s.readMail()
	// Followers get their entries first, so that their disks and this one work at the same time.
	serveQueue(behindQueue, &s.behind, (*Replica).replicate)
	s.network.payDebts()
	more := mesh.Flush()
	s.Store.Flush(s.now)
	more = s.Hub.Flush() || more
	s.sendMail()
	return netio.Next{
		At:   s.Timers.Next(),
		Now:  more || len(s.inbox)+len(s.behind) > 0 || s.canResumeAppends() || s.network.canPay(),
		Stop: s.stopping && s.working == 0 && s.Store.Idle(),
	}
}

// Stop closes the connections and, unless the disk has failed, takes a checkpoint. Step says when that is done.
func (s *Shard) Stop() {
	s.stopping = true
	s.Hub.Close()
	s.network.mesh.Close()
	s.Store.Drain()
}

// Now is the time at which this step began.
func (s *Shard) Now() time.Time { return s.now }

// Meta is the latest snapshot that this shard has seen.
func (s *Shard) Meta() *meta.Snapshot { return s.meta }

// Number is the shard's place among Peers.
func (s *Shard) Number() int { return s.number }

// Peers is all the node's shards, this one too.
func (s *Shard) Peers() []*Shard { return s.peers }

// Owner returns the shard that owns a partition.
func (s *Shard) Owner(p id.Partition) *Shard { return s.peers[meta.ShardOf(p, len(s.peers))] }

// Send runs a message on a shard, which may be this one. Messages from one shard to another keep their order.
func (s *Shard) Send(to *Shard, message func()) {
	if to == s {
		s.inbox = append(s.inbox, message)
		return
	}
	if len(s.outboxes[to.number]) == 0 {
		s.addressed = append(s.addressed, to.number)
	}
	s.outboxes[to.number] = append(s.outboxes[to.number], message)
}

// Ask runs work on another shard. Once that calls its argument, done runs here.
func (s *Shard) Ask(to *Shard, work func(finish func()), done func()) {
	s.Send(to, func() { work(func() { to.Send(s, done) }) })
}

// AskAll is Ask of every shard, with one done after the last.
func (s *Shard) AskAll(work func(peer *Shard, finish func()), done func()) {
	all := NewJoin(done)
	for _, peer := range s.peers {
		s.Ask(peer, func(finish func()) { work(peer, finish) }, all.Add())
	}
	all.Done()
}

// Post runs messages on the shard. Any goroutine may call it. The mailbox needs no limit of its own: every message
// stands for a request or a job that a budget has admitted.
func (s *Shard) Post(messages ...func()) {
	s.mailbox.Lock()
	s.mailbox.messages = append(s.mailbox.messages, messages...)
	s.mailbox.Unlock()
	s.Wake()
}

func (s *Shard) sendMail() {
	for _, number := range s.addressed {
		box := s.outboxes[number]
		s.peers[number].Post(box...)
		clear(box)
		s.outboxes[number] = box[:0]
	}
	s.addressed = s.addressed[:0]
}

func (s *Shard) readMail() {
	s.mailbox.Lock()
	s.inbox = append(s.inbox, s.mailbox.messages...)
	clear(s.mailbox.messages)
	s.mailbox.messages = s.mailbox.messages[:0]
	s.mailbox.Unlock()
	count := 0
	for ; count < len(s.inbox) && count < messagesPerStep; count++ {
		s.inbox[count]()
	}
	s.inbox = slices.Delete(s.inbox, 0, count)
}

func (s *Shard) runner(workers func(func())) disk.Runner {
	return func(work, done func()) {
		s.working++
		workers(func() {
			work()
			s.Post(func() {
				s.working--
				done()
			})
		})
	}
}

// Compute runs work that takes long on a worker, and then done on the shard.
func (s *Shard) Compute(work, done func()) { s.runner(s.Workers.Compute)(work, done) }

// Block runs a blocking file system call on a worker, and then done on the shard.
func (s *Shard) Block(work, done func()) { s.runner(s.Workers.Disk)(work, done) }

// Join calls a function once several things on one shard have finished. It starts with one, for its maker to finish.
type Join struct {
	left int
	done func()
}

// NewJoin returns a Join that will call done.
func NewJoin(done func()) *Join { return &Join{left: 1, done: done} }

// Add counts one more thing, and returns the function that finishes it.
func (j *Join) Add() func() {
	j.left++
	return j.Done
}

// Done finishes one thing.
func (j *Join) Done() {
	if j.left--; j.left == 0 {
		j.done()
	}
}
