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
	_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true") // it fails only for a bad name
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	m.Run()
}

// serveUntil runs `serve` as a process until it logs the pattern, uses the address that this captures, and checks that
// the signal ends it with success and no complaint.
func serveUntil(t *testing.T, signal syscall.Signal, dir, pattern string, use func(terminal), settings ...string) {
	t.Helper()
	args := []string{"serve", "--set", "listeners=PLAINTEXT://127.0.0.1:0", "--set", "log.dirs=" + dir, "--set", "shards=2"}
	for _, setting := range settings {
		args = append(args, "--set", setting)
	}
	cmd := exec.CommandContext(brokertest.Context(t), os.Args[0], args...)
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
	for seen := ""; serving == nil; serving = regexp.MustCompile(pattern).FindStringSubmatch(seen) {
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
	const serving = `serving listener=(\S+)`
	dir := t.TempDir()
	serveUntil(t, syscall.SIGTERM, dir, serving, func(term terminal) {
		term.run("topic create kept")
		term.feed("a\nb\n", "produce kept")
	})
	serveUntil(t, syscall.SIGINT, dir, serving, func(term terminal) { term.prints("consume kept -e", "a\nb\n") })
}

func TestServeObeysASignalWhileItWaitsForItsCluster(t *testing.T) {
	c := brokertest.NewCluster(t, []string{brokertest.Combined, brokertest.BrokerOnly})
	serveUntil(t, syscall.SIGTERM, t.TempDir(), `(waiting) for the cluster`, func(terminal) {},
		"node.id=2", "process.roles=broker", "controller.quorum.voters=1@"+c.Node(1).Peer)
}
