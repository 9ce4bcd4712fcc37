package main

import (
	"fmt"
	"log"
	"strings"
	"testing"
)

func TestLinesOfDifferentNodesDoNotMix(t *testing.T) {
	var out strings.Builder
	all := options{port: 9092}.nodes(log.New(&out, "", 0))
	fmt.Fprint(all[0].Echo, "one\ntw")
	fmt.Fprint(all[2].Echo, "three\n")
	fmt.Fprint(all[0].Echo, "o\n")
	if want := "node1 | one\nnode3 | three\nnode1 | two\n"; out.String() != want {
		t.Fatalf("got %q, want %q", out.String(), want)
	}
}
