package main

import (
	"errors"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"millrace/netio"
	"millrace/shard"
	"millrace/shard/broker"
	"millrace/shard/clock"
	"millrace/shard/config"
	"millrace/shard/id"
	"millrace/wal/disk"
)

// host is one machine of a cluster: all that outlasts a process.
type host struct {
	cluster *cluster
	id      id.Node
	name    string
	config  *config.Broker
	volume  *volume
	dirs    int
	disk    id.UUID  // as of the last start; zero after a wipe
	process *process // nil while it is down
	routes  []route  // to each node, by its id

	ahead     time.Duration // its clock
	dark      bool          // it has no power, so it does not even refuse connections
	orphans   []*socket     // those that it had when the power went
	paused    int
	slowDisk  int
	diskStuck time.Time // no I/O that starts now completes before this
	faulty    bool      // an I/O error is planted
}

// Now implements clock.Clock.
func (h *host) Now() time.Time { return h.cluster.clock.Now().Add(h.ahead) }

// process is one run of a node.
type process struct {
	*host
	node    *broker.Node
	config  *config.Broker
	threads []thread // by shard
	jobs    []*ioJob // of the disk, not yet done
	sockets []*socket
	ready   bool
	failed  bool
	leaving bool
	ended   bool
	epochs  map[id.Partition]id.Term // as its Metadata had them
}

type thread struct {
	timer   clock.Timer
	woken   bool
	stopped bool
}

type ioJob struct {
	clock.Timer
	work func()
}

// start runs the node, unless it is running. If its recovery is cut short it tries again soon.
func (h *host) start() {
	c := h.cluster
	if h.process != nil {
		return
	}
	h.powerOn()
	cfg := *h.config
	cfg.Shards = pick(c.rand, 1, 1, 1, 2, 2, 3)
	cfg.MemoryBytes, cfg.LogDirs = int64(cfg.Shards)*pick[int64](c.rand, 2<<20, 8<<20), logDirs[:h.dirs]
	p := &process{host: h, config: &cfg, threads: make([]thread, cfg.Shards), epochs: map[id.Partition]id.Term{}}
	c.counts[boots]++
	c.note("%s starts with %d shards", h.name, cfg.Shards)
	if c.storming && c.chance(8) {
		h.volume.power.CutAfter(c.rand.IntN(40 * cfg.Shards * h.dirs))
	}
	if err := p.open(); err != nil {
		require(errors.Is(err, disk.ErrPowerCut) || h.volume.power.Off() || h.injected(err), errRefused, "%s: %w", h.name, err)
		c.counts[recoveryCuts]++
		h.powerOff()
		c.after(c.between(time.Millisecond, time.Second), h.start)
		return
	}
	h.process = p
	self := p.node.Shards[0].Self
	if h.disk != (id.UUID{}) && h.disk != self.Disk {
		require(h == c.victim && c.flipped, errLost, "%s set its disk aside, which nothing had damaged", h.name)
		c.counts[setAside]++
	}
	h.disk = self.Disk
	for i, s := range p.node.Shards {
		p.threads[i].timer.Fire = func() { p.step(i) }
		s.Start(nil)
		p.wake(i)
	}
}

func (p *process) open() (err error) {
	c := p.cluster
	openFiles := p.config.Shards * pick(c.rand, 2, 1000, 1000)
	p.volume.mayOpen, p.volume.power.IgnoreFlushes = openFiles+forWorkers*p.config.Shards, false
	p.node, err = broker.Open(p.config, broker.World{
		Clock: p.host, Rand: rand.New(rand.NewPCG(c.rand.Uint64(), 0)), FS: p.volume, Each: c.each, MaxOpenFiles: openFiles,
		Workers: shard.Workers{Disk: p.submit, Compute: p.compute, Churn: p.compute, Cloud: p.cloud}, Bucket: p.openBucket(),
		Wake: p.wake, Ready: func() { p.ready = true }, Fail: p.fail, Dial: p.dial,
	})
	p.volume.power.IgnoreFlushes = c.noFlush
	return err
}

func (h *host) injected(err error) bool { return h.faulty && errors.Is(err, syscall.EIO) }

func (p *process) fail(err error) {
	c := p.cluster
	if p.ended || p.volume.power.Off() {
		return
	}
	require(p.injected(err), errWrong, "%s failed: %w", p.name, err)
	p.failed = true
	c.note("%s fails: %v", p.name, err)
	// It is given every chance to acknowledge what it must not.
	c.after(c.between(10*time.Microsecond, 300*time.Millisecond), func() {
		if !p.ended && !p.leaving {
			c.counts[ioErrors]++
			p.leave()
		}
	})
}

func (p *process) wake(shard int) {
	if c, t := p.cluster, &p.threads[shard]; !t.woken && !p.ended {
		delay := 5*time.Microsecond + c.upTo(100*time.Microsecond)
		if c.chance(64) {
			delay = c.upTo(5 * time.Millisecond)
		}
		t.woken = true
		c.timers.Set(&t.timer, c.clock.Now().Add(delay))
	}
}

func (p *process) wakeAll() {
	for i := range p.threads {
		p.wake(i)
	}
}

func (p *process) step(shard int) {
	c, t := p.cluster, &p.threads[shard]
	if t.woken = false; p.ended || p.paused > 0 || t.stopped {
		return
	}
	next := p.node.Shards[shard].Step()
	if p.lostPower() {
		return
	}
	c.observe(p, p.node.Shards[shard])
	p.schedule(shard, next)
}

func (p *process) schedule(shard int, next netio.Next) {
	switch t := &p.threads[shard]; {
	case next.Stop:
		if t.stopped = true; !slices.ContainsFunc(p.threads, func(t thread) bool { return !t.stopped }) {
			p.kill()
			p.restartSoon()
		}
	case next.Now:
		p.wake(shard)
	case !t.woken && !next.At.IsZero():
		p.cluster.timers.Set(&t.timer, next.At.Add(-p.ahead))
	}
}

// submit is the disk's workers. Their jobs complete in any order.
func (p *process) submit(work func()) {
	c, job := p.cluster, &ioJob{work: work}
	job.Fire = func() {
		if !p.ended {
			p.jobs = slices.DeleteFunc(p.jobs, func(j *ioJob) bool { return j == job })
			work()
			p.lostPower()
		}
	}
	latency := 50*time.Microsecond + c.upTo(time.Millisecond)
	if p.slowDisk > 0 || c.chance(50) {
		latency = c.between(time.Millisecond, 20*time.Millisecond*time.Duration(1+10*p.slowDisk))
	}
	p.jobs = append(p.jobs, job)
	c.timers.Set(&job.Timer, c.clock.Now().Add(max(p.diskStuck.Sub(c.clock.Now()), 0)+latency))
}

func (p *process) compute(work func()) {
	p.cluster.after(p.cluster.between(20*time.Microsecond, 50*time.Millisecond), func() {
		if !p.ended {
			work()
			p.lostPower()
		}
	})
}

// lostPower ends the process if a cut that was set for its start has come.
func (p *process) lostPower() bool {
	if !p.volume.power.Off() {
		return false
	}
	p.cutPower()
	p.restartSoon()
	return true
}

func (h *host) restartSoon() {
	h.cluster.lasting(h.cluster.between(time.Millisecond, 2*time.Second), h.start)
}

// leave is SIGTERM. The node is started again once it has exited.
func (p *process) leave() {
	if p.leaving {
		return
	}
	p.leaving = true
	p.cluster.note("%s hands over", p.name)
	left := len(p.node.Shards)
	for _, s := range p.node.Shards {
		s.Post(func() {
			s.HandOver(func() {
				if left--; left == 0 {
					p.ready = false
					for _, s := range p.node.Shards {
						s.Post(s.Stop)
					}
				}
			})
		})
	}
}

// end stops the process in the midst of the I/O that it has submitted.
func (p *process) end() {
	c := p.cluster
	p.ended, p.process = true, nil
	if !p.volume.power.Off() {
		p.volume.power.CutAfter(c.rand.IntN(2*len(p.jobs) + 1))
	}
	for _, i := range c.rand.Perm(len(p.jobs)) {
		p.jobs[i].work()
	}
	_ = p.node.Close() // locks in memory always close
	p.faulty, p.volume.failing = false, false
}

func (p *process) kill() {
	p.cluster.note("%s exits", p.name)
	p.end()
	p.volume.power.Revive()
	for _, s := range p.sockets {
		s.Close()
	}
}

func (p *process) cutPower() {
	if !p.ready {
		p.cluster.counts[recoveryCuts]++
	}
	p.end()
	for _, s := range p.sockets {
		s.vanish()
	}
	p.orphans = p.sockets
	p.powerOff()
}

func (h *host) powerOff() {
	h.cluster.counts[powerCuts]++
	h.cluster.note("%s loses power", h.name)
	h.volume.cutPower()
	h.dark = true
}

func (h *host) powerOn() {
	for _, s := range h.orphans {
		s.Close()
	}
	h.dark, h.orphans = false, nil
}

// wipe gives the host an empty disk.
func (h *host) wipe() {
	c := h.cluster
	if h.process != nil {
		h.process.kill()
	}
	c.counts[wipes]++
	c.note("%s is wiped", h.name)
	h.volume, h.disk = newVolume(c.world, h.name), id.UUID{}
}
