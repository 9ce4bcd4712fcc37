package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheManualListsTheDeliberateDifferences(t *testing.T) {
	manual, err := os.ReadFile("../../docs/compatibility.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(manual), "\n## Deliberate differences\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var listed, want []string
	for _, row := range regexp.MustCompile(`(?m)^\| \*\*(.+?)\*\* \|`).FindAllStringSubmatch(section, -1) {
		listed = append(listed, row[1])
	}
	for _, e := range deliberateDifferences {
		want = append(want, e.name)
	}
	wantProblems(t, listed, slices.Compact(want)...)
}
