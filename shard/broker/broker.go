package broker

import (
	"context"
	crand "crypto/rand"
	"errors"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"sync"

	"millrace/netio"
	"millrace/shard"
	"millrace/shard/clock"
	"millrace/shard/config"
	"millrace/tiered/objstore"
	"millrace/wal/disk"
)

// diskWorkers is how many file system calls may block at a time.
const diskWorkers = 32

// cloudWorkers is how many requests to the object store each shard may wait for at a time. Its callers keep well within it.
const cloudWorkers = 256

// Broker is a node that runs on this machine.
type Broker struct {
	cfg       *config.Broker
	node      *Node
	bucket    objstore.Store // nil with no cloud tier
	files     *disk.OS       // nil with log.dirs=memory
	loops     []*netio.Loop
	listeners *listeners
	peers     peers
	ready     chan struct{}
	pools     []*pool
	running   sync.WaitGroup
	failed    context.Context
	fail      context.CancelCauseFunc
	noRing    sync.Once
}

// Start runs a broker, which serves clients once it is Ready. It settles what cfg leaves to the machine, in place.
func Start(cfg *config.Broker) (_ *Broker, err error) {
	cpus, err := settle(cfg)
	if err != nil {
		return nil, err
	}
	b := &Broker{cfg: cfg, ready: make(chan struct{})}
	b.peers.init(b)
	b.failed, b.fail = context.WithCancelCause(context.Background())
	defer func() {
		if err != nil {
			err = errors.Join(err, b.release())
		}
	}()
	// Clients that come during recovery wait in the backlog.
	if b.listeners, err = listen(cfg); err != nil {
		return nil, err
	}
	for range cfg.Shards {
		loop, err := netio.NewLoop()
		if err != nil {
			return nil, err
		}
		b.loops = append(b.loops, loop)
	}
	if b.bucket, err = openBucket(cfg); err != nil {
		return nil, err
	}
	if b.node, err = Open(cfg, b.world()); err != nil {
		return nil, err
	}
	for i := range b.loops {
		b.running.Go(func() { b.runShard(i, cpus[i%len(cpus)]) })
	}
	b.listeners.serve(b)
	return b, nil
}

func (b *Broker) world() World {
	var seed [32]byte
	_, _ = crand.Read(seed[:]) // it never fails
	b.pools = []*pool{newPool(diskWorkers), newPool(b.cfg.Shards), newPool(max(b.cfg.Shards/4, 1)), newPool(cloudWorkers * b.cfg.Shards)}
	w := World{
		Clock: clock.System{}, Rand: rand.New(rand.NewChaCha8(seed)), MaxOpenFiles: openFileLimit() / 2,
		Workers: shard.Workers{Disk: b.pools[0].run, Compute: b.pools[1].run, Churn: b.pools[2].run, Cloud: b.pools[3].run}, Bucket: b.bucket, Each: b.pools[0].each,
		Wake: func(i int) { b.loops[i].Wake() }, Dial: b.peers.dial, Ready: func() { close(b.ready) }, Fail: b.fail,
	}
	if b.cfg.InMemory {
		// Its pages are on the Go heap, which the collector lets grow to twice what is live.
		w.FS = disk.NewMemory(b.cfg.MemoryBytes / 4)
	} else {
		b.files = &disk.OS{}
		w.FS = b.files
	}
	return w
}

func (b *Broker) runShard(number, cpu int) {
	// The thread is never unlocked, so it ends with the shard and its affinity goes with it.
	runtime.LockOSThread()
	if err := pin(cpu); err != nil {
		b.fail(err)
	}
	s, loop := b.node.Shards[number], b.loops[number]
	var queue disk.Queue
	if b.files != nil {
		ring, err := b.files.NewRing(loop.Bell())
		if err != nil {
			b.noRing.Do(func() {
				slog.Warn("the kernel refuses io_uring, so disk I/O goes through worker threads", "error", err)
			})
		} else {
			defer ring.Close()
			queue = ring
		}
	}
	s.Start(queue)
	if err := loop.Run(s.Step); err != nil {
		panic(err) // epoll fails only if it is misused
	}
}

// Ready is closed when the broker begins to serve clients.
func (b *Broker) Ready() <-chan struct{} { return b.ready }

// Failed is closed when the broker can no longer keep its promises, and must be stopped.
func (b *Broker) Failed() <-chan struct{} { return b.failed.Done() }

// Stop hands the leaderships over, drains the broker and frees all that it holds. It returns the error that made it fail,
// if one did.
func (b *Broker) Stop() error {
	if b.cfg.ControlledShutdown && b.failed.Err() == nil {
		var handing sync.WaitGroup
		for _, s := range b.node.Shards {
			handing.Add(1)
			s.Post(func() { s.HandOver(handing.Done) })
		}
		handing.Wait()
	}
	b.listeners.close()
	b.peers.close()
	for _, s := range b.node.Shards {
		s.Post(s.Stop)
	}
	b.closeBucket()
	b.running.Wait()
	return errors.Join(context.Cause(b.failed), b.release())
}

// closeBucket ends the requests under way. What they leave in the bucket is swept.
func (b *Broker) closeBucket() {
	if b.bucket != nil {
		b.bucket.Close()
	}
}

func (b *Broker) release() (err error) {
	if b.listeners != nil {
		b.listeners.close()
	}
	b.peers.close()
	b.closeBucket()
	for _, p := range b.pools {
		p.wait()
	}
	if b.node != nil {
		err = b.node.Close()
	}
	for _, loop := range b.loops {
		loop.Close()
	}
	return err
}
