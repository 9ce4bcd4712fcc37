package main

import (
	"strings"
	"testing"
)

func TestBenchReportsBothSidesAndRemovesItsTopic(t *testing.T) {
	term := newTerminal(t)
	out := term.run("bench --producers 2 --partitions 3 --batches 2 --records 5 --size 100 --consumers 2 --rate 1 --duration 100ms")
	for _, want := range []string{"\nproduce ", "\nconsume ", "\n1000 records acknowledged"} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in:\n%s", want, out)
		}
	}
	if topics := term.run("topic list"); strings.Contains(topics, "millrace-bench") {
		t.Errorf("the topic is still there:\n%s", topics)
	}
}
