package main

import (
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

func TestPromisesOutlastPowerCuts(t *testing.T) {
	total, err := run(options{seed: 1, cuts: 300})
	if err != nil {
		t.Fatal(err)
	}
	for e, n := range total {
		if n == 0 {
			t.Errorf("the load reached no %s", eventNames[e])
		}
	}
}

func TestADiskThatIgnoresFlushesLosesData(t *testing.T) {
	_, err := run(options{seed: 1, cuts: 300, noFlush: true})
	if !errors.Is(err, errLost) || !strings.Contains(err.Error(), "--no-flush") {
		t.Fatalf("got %v; want lost data, and the command that replays it", err)
	}
}

func TestASeedAlwaysGivesTheSameTrace(t *testing.T) {
	digests := map[uint32]bool{}
	for seed := range uint64(3) {
		first, second := runHistory(seed, options{}), runHistory(seed, options{})
		if first != second {
			t.Errorf("seed %d gave %+v, then %+v", seed, first, second)
		}
		digests[first.digest] = true
	}
	if len(digests) != 3 {
		t.Errorf("three seeds gave %d traces", len(digests))
	}
}
