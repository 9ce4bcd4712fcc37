package main

import (
	"errors"
	"fmt"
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
	total, err := run(options{seed: 1, cuts: 200})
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
