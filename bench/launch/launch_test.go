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

func TestClusterFailsAtOnceWhenOneNodeEndsAndNamesEveryVoter(t *testing.T) {
	dir := t.TempDir()
	script := filepath.Join(dir, "broker")
	body := "#!/bin/sh\ngrep -q node.id=2 \"$3\" || exec sleep 600\ngrep voters \"$3\"\nexit 7\n"
	if err := os.WriteFile(script, []byte(body), 0o755); err != nil {
		t.Fatal(err)
	}
	var echo strings.Builder
	_, err := StartCluster(t.Context(), Millrace(script),
		Options{Dir: filepath.Join(dir, "a"), Peer: "127.0.0.1:11"},
		Options{Dir: filepath.Join(dir, "b"), Peer: "127.0.0.1:12", Echo: &echo},
		Options{Dir: filepath.Join(dir, "c"), Peer: "127.0.0.1:13"})
	if err == nil || !strings.Contains(err.Error(), "node 2 ended") {
		t.Fatalf("want the end of node 2, got: %v", err)
	}
	if want := "controller.quorum.voters=1@127.0.0.1:11,2@127.0.0.1:12,3@127.0.0.1:13\n"; echo.String() != want {
		t.Fatalf("node 2 wrote %q", echo.String())
	}
}
