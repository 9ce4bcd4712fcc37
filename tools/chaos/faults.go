package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	// Outages run from below the brokers' failure detection to beyond the clients' timeouts.
	minOutage, maxOutage = 300 * time.Millisecond, 9 * time.Second
	// No pause within these bounds should cause an election.
	minBriefPause, maxBriefPause = 100 * time.Millisecond, 400 * time.Millisecond
	maxStagger                   = time.Second
)

// cast is the nodes in a random order. A fault's victims are the first of them.
type cast [nodes]int

// fault is one kind of round. Its deal does the harm, and undoes it before it returns.
type fault struct {
	name string
	calm bool // it starts from a healthy cluster with its preferred leaders, not from one that may still be recovering
	deal func(t *trial, ctx context.Context, c cast) error
}

var faults = []fault{
	{"kill", false, func(t *trial, ctx context.Context, c cast) error { return t.crash(ctx, c[:1]) }},
	{"kill-two", false, func(t *trial, ctx context.Context, c cast) error { return t.crash(ctx, c[:2]) }},
	{"kill-all", false, func(t *trial, ctx context.Context, c cast) error { return t.crash(ctx, c[:]) }},
	{"terminate", false, (*trial).terminate},
	{"pause", false, func(t *trial, ctx context.Context, c cast) error { return t.pause(ctx, c[0], time.Second, maxOutage) }},
	{"brief-pause", true, func(t *trial, ctx context.Context, c cast) error {
		return t.pause(ctx, c[0], minBriefPause, maxBriefPause)
	}},
	{"isolate", false, partitioned(fromPeers)},
	{"isolate-from-all", false, partitioned(func(c cast) []link { return append(fromPeers(c), between(c[0], clients)...) })},
	{"mute", false, partitioned(func(c cast) []link { return []link{{c[0], c[1]}, {c[0], c[2]}} })},
	{"deafen", false, partitioned(func(c cast) []link { return []link{{c[1], c[0]}, {c[2], c[0]}} })},
	{"bridge", false, partitioned(func(c cast) []link { return between(c[0], c[1]) })},
	{"lose-answers", true, partitioned(func(c cast) []link { return []link{{c[0], clients}} })},
	{"isolate-and-kill", false, (*trial).isolateAndKill},
	{"wipe", true, (*trial).wipe},
	{"flip", true, (*trial).flip},
}

var rollingRestart = fault{"rolling-restart", true, (*trial).roll}

func faultNames() (names []string) {
	for _, f := range faults {
		names = append(names, f.name)
	}
	return names
}

func faultsNamed(names []string) (deck []fault, err error) {
	known := faultNames()
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("--faults has %q; the faults are %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !slices.Contains(names, f.name) }), nil
}

// kill is kill -9 for a node that must have been running.
func (t *trial) kill(node int) error {
	t.say("kill -9 %s", nodeName(node))
	err := t.cluster[node].Died()
	t.down[node] = true
	t.cluster[node].Kill()
	return err
}

func (t *trial) stop(node int) error {
	t.say("SIGTERM %s", nodeName(node))
	t.down[node] = true
	return t.cluster[node].Stop()
}

func (t *trial) restart(node int) error {
	shards := t.shards()
	t.say("start %s with %s", nodeName(node), shards)
	t.down[node] = false
	return t.cluster[node].Respawn(shards)
}

// crash kills the victims at once, and brings them back one by one.
func (t *trial) crash(ctx context.Context, victims []int) error {
	for _, node := range victims {
		if err := t.kill(node); err != nil {
			return err
		}
	}
	longest := maxOutage
	for _, node := range victims {
		if err := errors.Join(t.linger(ctx, 0, longest), t.restart(node)); err != nil {
			return err
		}
		longest = maxStagger
	}
	return nil
}

func (t *trial) terminate(ctx context.Context, c cast) error {
	if err := t.stop(c[0]); err != nil {
		return err
	}
	return errors.Join(t.linger(ctx, 0, maxOutage/2), t.restart(c[0]))
}

// roll restarts each node as an operator would: the next goes once the cluster is whole and its leaders are back.
func (t *trial) roll(ctx context.Context, c cast) error {
	for _, node := range c {
		if err := t.terminate(ctx, cast{node}); err != nil {
			return err
		}
		started := time.Now()
		if err := t.awaitCalm(ctx); err != nil {
			return err
		}
		t.say("%s leads its partitions again", nodeName(node))
		t.slowestReturn = max(t.slowestReturn, time.Since(started))
	}
	return nil
}

func (t *trial) pause(ctx context.Context, node int, shortest, longest time.Duration) error {
	t.say("SIGSTOP %s", nodeName(node))
	if err := t.cluster[node].Pause(); err != nil {
		return err
	}
	err := errors.Join(t.linger(ctx, shortest, longest), t.cluster[node].Resume())
	t.say("SIGCONT %s", nodeName(node))
	return err
}

func fromPeers(c cast) []link { return append(between(c[0], c[1]), between(c[0], c[2])...) }

// partitioned is the fault that cuts some links for a while.
func partitioned(links func(cast) []link) func(*trial, context.Context, cast) error {
	return func(t *trial, ctx context.Context, c cast) error {
		return t.whileCut(links(c), func() error { return t.linger(ctx, minOutage, maxOutage) })
	}
}

// isolateAndKill leaves a node with a stale log, and then only one node with the newest, which must win.
func (t *trial) isolateAndKill(ctx context.Context, c cast) error {
	err := t.whileCut(fromPeers(c), func() error { return errors.Join(t.linger(ctx, time.Second, maxOutage/2), t.kill(c[1])) })
	if err != nil {
		return err
	}
	return errors.Join(t.linger(ctx, time.Second, maxOutage/2), t.restart(c[1]))
}

func (t *trial) whileCut(links []link, do func() error) error {
	t.say("cut %v", links)
	if err := cut(links); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	packets, err := mend()
	if err != nil {
		return err
	}
	t.say("mend, after %d packets", packets)
	if t.dropped += packets; t.dropped == 0 {
		return errors.New("the firewall has dropped no packet, so the cuts test nothing")
	}
	return nil
}

func (t *trial) wipe(_ context.Context, c cast) error {
	if err := t.kill(c[0]); err != nil {
		return err
	}
	t.say("wipe %s", nodeName(c[0]))
	if err := os.RemoveAll(t.cluster[c[0]].DataDir); err != nil {
		return err
	}
	return t.restart(c[0])
}

// flip damages a segment under a running node, and waits until the node has found that and let the file go.
func (t *trial) flip(ctx context.Context, c cast) error {
	var d damage
	choice := t.rand.Uint64()
	if err := t.await(ctx, "a sealed segment", func(context.Context) (err error) {
		d, err = flipBit(t.cluster[c[0]].DataDir, t.load.topic.Name, choice)
		return err
	}); err != nil {
		return err
	}
	t.say("flip a bit of byte %d in %s", d.position, d.path)
	return t.await(ctx, "the repair", func(context.Context) error { return d.remains() })
}
