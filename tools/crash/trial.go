package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"millrace/bench/launch"
	"millrace/tools/ledger"
)

const (
	// roundsPerTopic bounds the disk: a topic is deleted after this many.
	roundsPerTopic = 4
	maxLoadTime    = 400 * time.Millisecond
	maxShards      = 4
	stepTimeout    = time.Minute
	progressRounds = 20
	// backoff is short, so that clients find a restarted broker at once.
	backoff = 10 * time.Millisecond
)

// trial is one run: a broker, and the counts of what it has been through.
type trial struct {
	binary, dir string
	rand        *rand.Rand
	out         io.Writer
	broker      *launch.Broker
	shards      int // less one

	tally              ledger.Tally
	unanswered         int64
	rounds, startKills int
}

func (t *trial) run(ctx context.Context, rounds int) (err error) {
	// Little memory makes checkpoints, journal reuse and reads from disk frequent.
	t.broker, err = launch.Start(ctx, launch.Millrace(t.binary), launch.Options{Dir: t.dir, Settings: []string{
		"log.dirs=" + filepath.Join(t.dir, "a") + "," + filepath.Join(t.dir, "b"),
		"log.segment.bytes=1048576", "message.max.bytes=2097152", "memory.bytes=134217728", t.otherShards(),
	}})
	if err != nil {
		return err
	}
	defer t.broker.Kill()
	for t.rounds < rounds {
		if err := t.useTopic(ctx, min(roundsPerTopic, rounds-t.rounds)); err != nil {
			return errors.Join(err, t.broker.Died())
		}
	}
	return t.broker.Stop()
}

// otherShards returns the setting for a shard count that differs from the last.
func (t *trial) otherShards() string {
	t.shards = (t.shards + 1 + t.rand.IntN(maxShards-1)) % maxShards
	return "shards=" + strconv.Itoa(t.shards+1)
}

func administer(topic ledger.Topic, job func(*kadm.Client) error) error {
	client, err := topic.Connect()
	if err != nil {
		return err
	}
	defer client.Close()
	return job(kadm.NewClient(client))
}

func (t *trial) useTopic(ctx context.Context, rounds int) error {
	topic := ledger.Topic{Name: "from-round-" + strconv.Itoa(t.rounds+1), Brokers: []string{t.broker.Addr}, Backoff: backoff}
	l := &load{topic: topic, ledger: ledger.New(tailer)}
	err := administer(topic, func(admin *kadm.Client) error {
		_, err := admin.CreateTopic(ctx, ledger.Partitions, 1, nil, topic.Name)
		return err
	})
	if err == nil {
		err = l.open()
	}
	for i := 0; err == nil && i < rounds; i++ {
		err = t.round(ctx, l)
	}
	l.close()
	if err != nil {
		return err
	}
	t.count(l.ledger.Tally())
	// The consumer may have found a fault since the last audit.
	return errors.Join(l.ledger.Fault(), administer(topic, func(admin *kadm.Client) error {
		_, err := admin.DeleteTopic(ctx, topic.Name)
		return err
	}))
}

func (t *trial) count(topic ledger.Tally) {
	t.tally.Acknowledged += topic.Acknowledged
	t.tally.Bytes += topic.Bytes
	t.tally.Consumed += topic.Consumed
	t.tally.Audited += topic.Audited
}

func (t *trial) round(ctx context.Context, l *load) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if t.rounds++; t.rounds%progressRounds == 0 {
		fmt.Fprintln(t.out, "round", t.rounds)
	}
	l.during(t.rand.Uint64(), func() {
		t.waitUpTo(maxLoadTime)
		err = t.broker.Died()
		t.broker.Kill()
		tally := l.ledger.Tally()
		t.unanswered += tally.Sent - tally.Acknowledged
	})
	for err == nil && t.rand.IntN(3) == 0 {
		err = t.killDuringStart(ctx)
	}
	if err == nil {
		err = t.broker.Restart(ctx, t.otherShards())
	}
	if err != nil {
		return err
	}
	return l.audit(ctx)
}

func (t *trial) waitUpTo(limit time.Duration) {
	time.Sleep(time.Duration(t.rand.Float64() * float64(limit)))
}

// killDuringStart starts the broker, and kills it within the time that its last start took.
func (t *trial) killDuringStart(ctx context.Context) error {
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	var log bytes.Buffer
	cmd := exec.CommandContext(ctx, t.binary, "serve", "--config", filepath.Join(t.dir, "server.properties"), "--set", t.otherShards())
	cmd.Stderr = &log
	if err := cmd.Start(); err != nil {
		return err
	}
	t.waitUpTo(t.broker.FirstAnswer)
	kill()
	if err := cmd.Wait(); cmd.ProcessState.Exited() {
		return fmt.Errorf("the broker ended by itself while starting (%w):\n%s", err, &log)
	}
	if !bytes.Contains(log.Bytes(), []byte("INFO serving")) {
		t.startKills++
	}
	return nil
}
