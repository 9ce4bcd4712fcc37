package launch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBrokerThatEndsAtOnceIsReportedWithItsLog(t *testing.T) {
	dir := t.TempDir()
	script := filepath.Join(dir, "broker")
	if err := os.WriteFile(script, []byte("#!/bin/sh\ntail -n 1 \"$3\"\nexit 7\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	_, err := Start(t.Context(), Millrace(script), Options{Dir: dir, Settings: []string{"num.partitions=3"}})
	if err == nil || !strings.Contains(err.Error(), "exit status 7") || !strings.Contains(err.Error(), "num.partitions=3") {
		t.Fatalf("want the exit status and the last setting, got: %v", err)
	}
}
