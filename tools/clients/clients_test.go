package main

import (
	"context"
	"errors"
	"strings"
	"testing"
)

func TestOneFailureFailsTheRunAndShowsInTheTable(t *testing.T) {
	var table strings.Builder
	broken := errors.New("broken")
	err := runChecks(t.Context(), []check{
		{"good", "a", func(context.Context) error { return nil }},
		{"bad", "b", func(context.Context) error { return broken }},
	}, &table)
	got := strings.Join(strings.Fields(table.String()), " ")
	if !errors.Is(err, broken) || !strings.Contains(got, "pass good a") || !strings.Contains(got, "FAIL bad b") {
		t.Errorf("error %v, table:\n%s", err, &table)
	}
}

func TestDumpMustBeValidAndComplete(t *testing.T) {
	const dump = "Dumping 0.log\nbaseOffset: 0 crc: 1 isvalid: true\n| offset: 0 keySize: 1 key: k payload: v\n"
	want := []string{"0 k v"}
	if err := checkDump(lines(dump), want); err != nil {
		t.Fatal(err)
	}
	for _, wrong := range []string{
		strings.Replace(dump, "true", "false", 1), strings.Replace(dump, "payload: v", "payload: w", 1),
		dump + "Found 4096 invalid bytes at the end of 0.log", "Dumping 0.log",
	} {
		if checkDump(lines(wrong), want) == nil {
			t.Errorf("accepted:\n%s", wrong)
		}
	}
}
