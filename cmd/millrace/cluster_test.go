package main

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"millrace/shard/broker/brokertest"
)

func startThree(t *testing.T) (*brokertest.Cluster, terminal) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, "controlled.shutdown.enable=false", "auto.leader.rebalance.enable=false")
	return c, terminal{t, strings.Join(c.Addrs(), ",")}
}

// reports waits until a command fails with a complaint, and has printed each of want, however it is spaced.
func (term terminal) reports(line, complaint string, want ...string) {
	term.t.Helper()
	var got string
	var err error
	defer func() { term.t.Logf("%s: %v\n%s", line, err, got) }()
	brokertest.Await(term.t, fmt.Sprintf("%s prints %q", line, want), func() bool {
		var out strings.Builder
		err = term.execute(term.t.Context(), nil, &out, line)
		got = out.String()
		return err != nil && strings.Contains(err.Error(), complaint) &&
			!slices.ContainsFunc(want, func(phrase string) bool { return !strings.Contains(strings.Join(strings.Fields(got), " "), phrase) })
	})
}

func (term terminal) becomesHealthy(want string) {
	term.t.Helper()
	brokertest.Await(term.t, "the cluster is healthy", func() bool {
		var out strings.Builder
		return term.execute(term.t.Context(), nil, &out, "cluster health") == nil && strings.HasPrefix(out.String(), want)
	})
}

func TestHealthGivesEachReason(t *testing.T) {
	c, term := startThree(t)
	term.run("topic create wide -p 4 -r 3")
	term.run("topic create strict -c min.insync.replicas=3")
	term.run("topic create lone --assign 1 --assign 2")
	term.becomesHealthy("healthy: 3 brokers, 7 partitions")

	c.Node(1).Stop()
	term.reports("cluster health", "unhealthy", "node down: 1 ("+c.Node(1).Addr+")", "leaderless: 1 partition: lone-0",
		"under min ISR: 1 partition: strict-0", "under-replicated: 4 partitions: 4 of wide")
	term.shows("topic describe lone", "[1] - - 1 2")
	c.Node(2).Stop()
	term.reports("cluster health", "unhealthy", "node down: 2", "no controller: of its 3 voters, [1 2] are down", "leaderless: 7 partitions")
	term.fails("", "topic create late --timeout 2s", "may yet take effect")

	c.Start(c.Nodes[:2]...)
	term.becomesHealthy("healthy: 3 brokers")
}

func TestHealthNamesAControllerOnlyNodeThatIsDown(t *testing.T) {
	t.Parallel()
	c := brokertest.NewCluster(t, []string{brokertest.Combined, brokertest.Combined, brokertest.ControllerOnly})
	c.Start(c.Nodes...)
	term := terminal{t, c.Node(1).Addr}
	term.becomesHealthy("healthy: 2 brokers")
	c.Node(3).Stop()
	term.reports("cluster health", "unhealthy", "node down: 3")
}

func TestSilentSeedCostsNoTime(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = silent.Close() })
	term := terminal{t, silent.Addr().String() + "," + newTerminal(t).addr}
	began := time.Now()
	term.prints("cluster health", "healthy: 1 broker, 0 partitions, and node 1 is the controller\n")
	if took := time.Since(began); took >= contactTimeout {
		t.Errorf("it took %v", took)
	}
}

func TestReasonNamesOnlyAFewTopics(t *testing.T) {
	var partitions []partitionName
	for i := range int32(9000) {
		partitions = append(partitions, partitionName{fmt.Sprint("t", (i+99)/100), i % 100})
	}
	if got, want := summarize(partitions), "t0-0, 100 of t1, 100 of t2, 100 of t3, 100 of t4, and those of 86 more topics"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRecoverSaysWhatMayBeLostAndActsOnlyWhenTold(t *testing.T) {
	c, term := startThree(t)
	c.Create("kept", []int32{1, 2, 3}, "min.insync.replicas=1")
	c.Create("emptied", []int32{1})
	term.feed("a\nb\n", "produce kept")
	term.feed("x\n", "produce emptied")
	term.prints("cluster recover --yes", "no partition has lost its majority\n")
	brokertest.Await(t, "node 3 has the records", func() bool { return c.Node(3).Quorum("kept").HighWatermark == 2 })
	c.Stop(c.Nodes[:2]...)

	term.reports("cluster recover", "nothing was changed", "__cluster_metadata-0 [1 2] node 3's log",
		"kept-0 [1 2] node 3's log, up to offset 2 records from offset 2 on what the missing nodes hold", "emptied-0 [1] - - nothing: it cannot be recovered")
	term.reports("cluster health", "unhealthy", "no controller", "leaderless: 2 partitions")
	term.reports("cluster recover --yes", "could not recover 1 partition: emptied-0", "recovered 1 partition: __cluster_metadata-0", "recovered 1 partition: kept-0")
	term.feed("c\n", "produce kept")
	term.prints("consume kept -e", "a\nb\nc\n")

	c.Node(1).Wipe()
	c.Start(c.Nodes[:2]...)
	term.reports("cluster recover", "nothing was changed", "emptied-0 [1] nothing every record")
	term.run("cluster recover --yes")
	term.becomesHealthy("healthy: 3 brokers, 2 partitions")
	term.prints("consume emptied -e", "")
}
