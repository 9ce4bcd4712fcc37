package main

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"testing"

	"millrace/shard/broker/brokertest"
)

// asCommand, in the environment, makes the test binary act as millrace.
const asCommand = "MILLRACE_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	m.Run()
}

// serveUntil runs `serve` as a process, uses it, and checks that the signal ends it with success and no complaint.
func serveUntil(t *testing.T, signal syscall.Signal, dir string, use func(terminal)) {
	t.Helper()
	cmd := exec.CommandContext(brokertest.Context(t), os.Args[0], "serve",
		"--set", "listeners=PLAINTEXT://127.0.0.1:0", "--set", "log.dirs="+dir, "--set", "shards=2")
	cmd.Env = append(os.Environ(), asCommand+"=1")
	pipe, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	log := bufio.NewReader(pipe)
	var serving []string
	for seen := ""; serving == nil; serving = regexp.MustCompile(`serving listener=(\S+)`).FindStringSubmatch(seen) {
		line, err := log.ReadString('\n')
		if seen += line; err != nil {
			t.Fatalf("serve ended (%v):\n%s", cmd.Wait(), seen)
		}
	}
	use(terminal{t, serving[1]})
	if err := cmd.Process.Signal(signal); err != nil {
		t.Fatal(err)
	}
	rest, _ := io.ReadAll(log) // Wait reports what went wrong
	if err := cmd.Wait(); err != nil || regexp.MustCompile(`WARN|ERROR`).Match(rest) {
		t.Fatalf("after %v: %v\n%s", signal, err, rest)
	}
}

func TestServeStopsCleanlyOnASignalAndKeepsItsData(t *testing.T) {
	dir := t.TempDir()
	serveUntil(t, syscall.SIGTERM, dir, func(term terminal) {
		term.run("topic create kept")
		term.feed("a\nb\n", "produce kept")
	})
	serveUntil(t, syscall.SIGINT, dir, func(term terminal) { term.prints("consume kept -e", "a\nb\n") })
}
