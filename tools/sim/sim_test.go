package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	debug.SetGCPercent(gcPercent)
	os.Exit(m.Run())
}

// checkRun requires that a run breaks no promise, and reaches all that it counts.
func checkRun(t *testing.T, o options) {
	t.Helper()
	total, err := run(o)
	if err != nil {
		t.Fatal(err)
	}
	for e, end := eventsOf(o); e < end; e++ {
		if total[e] == 0 {
			t.Errorf("the load reached no %s", eventNames[e])
		}
	}
}

func TestPromisesOutlastPowerCuts(t *testing.T) { checkRun(t, options{seed: 1, cuts: 200}) }

func TestAClusterKeepsItsPromisesAndHeals(t *testing.T) {
	checkRun(t, options{seed: 1, cluster: true, seeds: 300})
}

func TestATieredClusterKeepsItsPromisesAndTidiesTheBucket(t *testing.T) {
	total, err := run(options{seed: 1, cluster: true, tier: true, seeds: 64})
	if err != nil {
		t.Fatal(err)
	}
	for e := objectsUploaded; e < events; e++ {
		if total[e] == 0 {
			t.Errorf("the load reached no %s", eventNames[e])
		}
	}
}

func TestADiskThatIgnoresFlushesLosesData(t *testing.T) {
	// Other seeds fail sooner, when recovery finds a hole in the journal and refuses to start.
	for seed := range uint64(50) {
		if _, err := run(options{seed: seed, noFlush: true}); errors.Is(err, errLost) {
			if want := fmt.Sprintf("--seed %d --trace --no-flush", seed); !strings.HasSuffix(err.Error(), want) {
				t.Errorf("the failure does not end in %q: %v", want, err)
			}
			return
		}
	}
	t.Error("no seed found that data was lost")
}

func TestASeedAlwaysGivesTheSameTrace(t *testing.T) {
	for _, o := range []options{{}, {cluster: true}, {cluster: true, tier: true}} {
		const count = 8
		digests := map[uint32]bool{}
		for seed := range uint64(count) {
			first, second := runHistory(seed, o), runHistory(seed, o)
			if first.counts != second.counts || first.digest != second.digest {
				t.Errorf("seed %d of %+v gave %+v, then %+v", seed, o, first, second)
			}
			digests[first.digest] = true
		}
		if len(digests) != count {
			t.Errorf("%d seeds of %+v gave %d traces", count, o, len(digests))
		}
	}
}
