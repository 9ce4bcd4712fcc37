package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"millrace/bench/launch"
	"millrace/tools/ledger"
)

const (
	maxRest      = 6 * time.Second // between rounds
	maxShards    = 3
	backoff      = 100 * time.Millisecond
	auditTimeout = 10 * time.Minute
	timeOfDay    = "15:04:05.000"
)

// Small segments and little memory make rolls, checkpoints and reads from disk frequent. A quick scrub finds flipped bits.
var settings = []string{"log.segment.bytes=1048576", "memory.bytes=134217728", "log.scrub.interval.ms=20000"}

// trial is one run: a cluster, its load, and the counts of what they have been through.
type trial struct {
	options
	runDir  string
	kafka   *launch.Kafka
	out     io.Writer
	rand    *rand.Rand
	cluster launch.Cluster
	down    [nodes]bool // by our doing
	load    *load
	admin   *kadm.Client

	began         time.Time
	rounds        int
	outcomes      map[string]outcome // by fault
	dropped       int64              // packets
	slowestReturn time.Duration      // of a restarted node's leaders
}

// outcome sums up the rounds of one fault.
type outcome struct {
	rounds, elections int
	recovery          time.Duration // the longest, from healing to progress
	stalls            stalls
}

func newTrial(o options, dir string, kafka *launch.Kafka, out io.Writer) *trial {
	return &trial{options: o, runDir: dir, kafka: kafka, out: out, rand: rand.New(rand.NewPCG(o.seed, 0)), outcomes: map[string]outcome{}}
}

// say prints an event with the time of day, by which it can be found in the logs.
func (t *trial) say(format string, args ...any) {
	fmt.Fprintln(t.out, time.Now().Format(timeOfDay), fmt.Sprintf(format, args...))
}

func (t *trial) shards() string { return "shards=" + strconv.Itoa(1+t.rand.IntN(maxShards)) }

func (t *trial) run(ctx context.Context, deck []fault) error {
	if err := t.startCluster(ctx); err != nil {
		return err
	}
	defer t.cluster.Kill()
	t.load = newLoad(t.runDir, ledger.Topic{Name: "history", Brokers: t.cluster.Addrs(), Backoff: backoff}, t.rolling)
	client, err := t.load.topic.Connect()
	if err != nil {
		return err
	}
	defer client.Close()
	t.admin = kadm.NewClient(client)
	if err := t.prepare(ctx); err != nil {
		return err
	}
	if err := t.underLoad(ctx, deck); err != nil {
		return err
	}
	if err := t.audit(ctx); err != nil {
		return err
	}
	return t.cluster.Stop()
}

func (t *trial) startCluster(ctx context.Context) (err error) {
	if err := buildNetwork(); err != nil {
		return err
	}
	var plans []launch.Options
	for node := range nodes {
		plans = append(plans, launch.Options{Dir: filepath.Join(t.runDir, nodeName(node)), Wrapper: within(node),
			Addr: nodeIP(node) + ":9092", Peer: nodeIP(node) + ":9093", Settings: append([]string{t.shards()}, settings...)})
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	t.cluster, err = launch.StartCluster(ctx, launch.Millrace(t.binary), plans...)
	return err
}

// prepare makes the topic, and commits its start for each group, since a Java consumer would otherwise begin at the end.
func (t *trial) prepare(ctx context.Context) error {
	if _, err := t.admin.CreateTopic(ctx, ledger.Partitions, nodes, nil, t.load.topic.Name); err != nil {
		return fmt.Errorf("creating the topic: %w", err)
	}
	for c := range libraries {
		if err := t.commit(ctx, c.String(), 0); err != nil {
			return err
		}
	}
	return nil
}

// underLoad deals the deck, shuffled anew each time, until the time is up and every record has arrived.
func (t *trial) underLoad(ctx context.Context, deck []fault) error {
	defer t.load.close()
	if err := t.load.start(ctx, t.kafka, t.seed, t.rate); err != nil {
		return err
	}
	if err := t.awaitClients(ctx, t.load.nextRecords()); err != nil {
		return err
	}
	var order []int
	for t.began = time.Now(); time.Since(t.began) < t.length; order = order[1:] {
		if len(order) == 0 {
			order = t.rand.Perm(len(deck))
		}
		f := deck[order[0]]
		if err := t.round(ctx, f); err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
	}
	t.load.stopSending()
	t.load.sending.Wait()
	return t.awaitClients(ctx, t.load.ledger.Mark())
}

func (t *trial) round(ctx context.Context, f fault) error {
	t.rounds++
	if err := t.rest(ctx, f.calm); err != nil {
		return err
	}
	// The load's groups commit too often to show whether an offset survives, so an idle group commits the round's number.
	bookmark := "bookmark-" + strconv.Itoa(t.rounds%bookmarks)
	if err := t.commit(ctx, bookmark, int64(t.rounds)); err != nil {
		return err
	}
	before, err := t.epochs(ctx)
	if err != nil {
		return err
	}
	t.load.takeStalls()
	t.say("round %d: %s", t.rounds, f.name)
	if err := f.deal(t, ctx, cast(t.rand.Perm(nodes))); err != nil {
		return err
	}
	healed := time.Now()
	if err := t.awaitClients(ctx, t.load.nextRecords()); err != nil {
		return err
	}
	recovery, stalls := time.Since(healed), t.load.takeStalls()
	after, err := t.epochs(ctx)
	if err != nil {
		return err
	}
	t.say("clients caught up in %.1f s; stalls: %v", recovery.Seconds(), stalls)
	o := t.outcomes[f.name]
	t.outcomes[f.name] = outcome{o.rounds + 1, o.elections + after.risenFrom(before), max(o.recovery, recovery), o.stalls.longer(stalls)}
	return t.checkCommitted(ctx, bookmark, int64(t.rounds))
}

func (t *trial) rest(ctx context.Context, calm bool) error {
	if err := t.linger(ctx, 0, maxRest); err != nil {
		return err
	}
	if calm {
		return t.awaitCalm(ctx)
	}
	return t.await(ctx, "every node to serve", t.cluster.Await)
}

// audit reads the topic back with each node stopped in turn, so that at least two replicas of each partition are read.
func (t *trial) audit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, auditTimeout)
	defer cancel()
	for node := range nodes {
		if err := t.awaitCalm(ctx); err != nil {
			return err
		}
		if err := t.stop(node); err != nil {
			return err
		}
		t.say("read the topic back")
		topic := t.load.topic
		topic.Brokers = []string{t.cluster[(node+1)%nodes].Addr}
		if err := errors.Join(t.load.ledger.Audit(ctx, topic), t.restart(node)); err != nil {
			return fmt.Errorf("without %s: %w", nodeName(node), err)
		}
	}
	return t.awaitCalm(ctx)
}
