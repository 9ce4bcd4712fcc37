package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/shard/broker/brokertest"
)

// terminal runs client commands, in this process, against one address.
type terminal struct {
	t    *testing.T
	addr string
}

func newTerminal(t *testing.T) terminal {
	return terminal{t, brokertest.Start(t, "group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1").Addr}
}

func (term terminal) execute(ctx context.Context, in io.Reader, out io.Writer, line string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	root := newRoot()
	root.SetArgs(append(strings.Fields(line), "--brokers", term.addr))
	root.SetIn(in)
	root.SetOut(out)
	return root.ExecuteContext(ctx)
}

// feed runs a command that must succeed, and returns its output.
func (term terminal) feed(input, line string) string {
	term.t.Helper()
	var out strings.Builder
	if err := term.execute(term.t.Context(), strings.NewReader(input), &out, line); err != nil {
		term.t.Fatalf("%s: %v", line, err)
	}
	return out.String()
}

func (term terminal) run(line string) string {
	term.t.Helper()
	return term.feed("", line)
}

func (term terminal) prints(line, want string) {
	term.t.Helper()
	if got := term.run(line); got != want {
		term.t.Errorf("%s printed %.200q, want %.200q", line, got, want)
	}
}

// shows waits for a command's output to hold want, however it is spaced.
func (term terminal) shows(line, want string) {
	term.t.Helper()
	for deadline := time.Now().Add(5 * time.Second); ; {
		got := strings.Join(strings.Fields(term.run(line)), " ")
		if strings.Contains(got, want) {
			return
		}
		if time.Now().After(deadline) {
			term.t.Fatalf("%s printed %q, want %q in it", line, got, want)
		}
	}
}

func (term terminal) fails(input, line, want string) {
	term.t.Helper()
	if err := term.execute(term.t.Context(), strings.NewReader(input), io.Discard, line); err == nil || !strings.Contains(err.Error(), want) {
		term.t.Errorf("%s: error %v, want %q in it", line, err, want)
	}
}

func TestTopicIsCreatedChangedAndDeleted(t *testing.T) {
	term := newTerminal(t)
	term.prints("topic create life -p 2 -c retention.ms=7000000", "created topic life\n")
	term.fails("", "topic create life", "already exists")
	term.fails("", "topic create copies -r 2", "replication factor")
	term.fails("", "topic create placed --assign 1,x", "list of node ids")
	term.shows("topic list", "life 2 1")
	term.prints("topic add-partitions life 1", "topic life has 3 partitions\n")
	term.shows("topic list", "life 3 1")
	term.shows("topic config get life retention.ms", "retention.ms 7000000 topic")
	term.run("topic config set life compression.type=lz4")
	term.shows("topic config get life", "compression.type lz4 topic")
	term.run("topic config unset life compression.type")
	term.shows("topic config get life", "compression.type producer default")
	term.fails("", "topic config get life retention", `no setting "retention"`)
	term.fails("", "topic config set life retention.ms=soon", "soon")
	term.fails("", "topic delete absent life", `"absent" does not exist`)
	term.fails("", "topic delete life", `"life" does not exist`)
}

func TestTrimDeletesOnlyWhatItIsAskedTo(t *testing.T) {
	term := newTerminal(t)
	term.run("topic create trimmed")
	term.feed("a\nb\nc\n", "produce trimmed")
	term.fails("", "topic trim trimmed --before 4", "nothing was deleted")
	term.prints("topic trim trimmed --before 2", "partition 0 starts at offset 2\n")
	term.shows("topic describe trimmed", "] 2 3")
	term.prints("consume trimmed -e", "c\n")
}

func TestLinesComeBackWhateverTheirEndingsAndLength(t *testing.T) {
	term := newTerminal(t)
	term.run("topic create lines")
	long := strings.Repeat("x", 512<<10)
	term.feed("a\r\n\nb\n"+long+"\r\n"+long, "produce lines")
	term.prints("consume lines -e", "a\n\nb\n"+long+"\n"+long+"\n")
	term.fails("ok\n"+long+long+long, "produce lines", "line 2 is too large")
	term.fails(long+long+long, "produce lines --max-bytes 4000000", "max.message.bytes")
}

func TestKeysHeadersAndPartitionArriveWithEachCodec(t *testing.T) {
	term := newTerminal(t)
	term.run("topic create keyed -p 2 -c cleanup.policy=compact")
	value := strings.Repeat("v:", 100)
	for _, flags := range []string{"-z none", "-z gzip", "-z snappy", "-z lz4", "-z zstd --acks 1", "--acks 0"} {
		term.feed("k:"+value, "produce keyed -K : -p 1 -H a=1 -H b=2 "+flags)
	}
	term.prints("consume keyed -n 6 --print partition,key,value,headers", strings.Repeat("1\tk\t"+value+"\ta=1,b=2\n", 6))
	term.prints("consume keyed -e -p 0", "")
	term.fails("k:v\nbare\n", "produce keyed -K :", `line 2: the key separator ":" is missing (records written: 1)`)
	term.fails("bare\n", "produce keyed", "needs keys")
	term.fails("", "produce keyed -p 2", "no partition 2")
}

func TestConsumeBeginsWhereItIsTold(t *testing.T) {
	term := newTerminal(t)
	term.run("topic create places")
	term.feed("a\nb\nc\n", "produce places")
	for from, want := range map[string]string{"start": "a\nb\nc\n", "2": "c\n", "99": "", "end": "", "1h": "a\nb\nc\n", "2999-01-01T00:00:00Z": ""} {
		term.prints("consume places -e --from "+from, want)
	}
	term.prints("consume places --from 1 -n 1 --print offset,value", "1\tb\n")
}

func TestGroupResumesAfterWhatWasPrinted(t *testing.T) {
	term := newTerminal(t)
	term.run("topic create work")
	term.feed("a\nb\nc\nd\n", "produce work")
	term.prints("consume work -g crew --from 1 -n 1", "b\n")
	term.shows("group describe crew", "work 0 2 4 2 -")
	term.shows("group list", "crew Empty")
	term.shows("group reset crew work --to start --dry-run", "work 0 0")
	term.prints("consume work -g crew -e", "c\nd\n")
	term.prints("consume work -g crew -e", "")
	term.run("group reset crew work --to 3")
	term.prints("consume work -g crew -e", "d\n")
	term.prints("group delete crew", "deleted group crew\n")
	term.fails("", "group describe crew", `"crew" does not exist`)
}

func TestLiveGroupIsProtectedAndCommitsWhenInterrupted(t *testing.T) {
	term := newTerminal(t)
	term.run("topic create feed")
	term.feed("a\n", "produce feed")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	printed, out := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		defer out.CloseWithError(io.EOF)
		ended <- term.execute(ctx, nil, out, "consume feed -g live")
	}()
	if _, err := bufio.NewReader(printed).ReadString('\n'); err != nil {
		t.Fatal(<-ended)
	}
	term.fails("", "group reset live feed --to start", "has members")
	term.fails("", "group delete live", "has members")
	interrupt()
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
	term.shows("group describe live", "members 0, lag 0")
}

func TestMissingTopicIsNamed(t *testing.T) {
	term := newTerminal(t)
	for _, line := range []string{"produce absent", "consume absent", "topic describe absent", "topic config get absent", "group reset g absent --to end"} {
		term.fails("v\n", line, `topic "absent" does not exist`)
	}
}

func TestSilentOrClosedPortEndsTheCommand(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	term := terminal{t, listener.Addr().String()}
	term.fails("", "topic list --timeout 1s", "no broker answers at "+term.addr)
	if err := listener.Close(); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{"produce t", "consume t", "group list"} {
		term.fails("v\n", line, "no broker answers at "+term.addr)
	}
}

func TestMistakesAreCaughtBeforeConnecting(t *testing.T) {
	term := terminal{t, "127.0.0.1:0"}
	for line, want := range map[string]string{
		"topic frob":            `unknown command "frob"`,
		"topic describe":        "usage: millrace topic describe TOPIC",
		"topic trim t":          `"before" not set`,
		"produce t -z brotli":   "gzip, lz4, none, snappy, zstd",
		"produce t --acks 2":    "0, 1, all",
		"produce t -H bare":     "KEY=VALUE",
		"consume t --from -3":   "RFC 3339",
		"consume t --print all": "headers, key, offset",
	} {
		term.fails("", line, want)
	}
}

func TestGroupOfTheConsumerProtocolIsDescribed(t *testing.T) {
	term := newTerminal(t)
	term.run("topic create work")
	term.feed("a\nb\nc\n", "produce work")
	member, err := kgo.NewClient(kgo.SeedBrokers(term.addr), kgo.ConsumerGroup("crew"), kgo.ConsumeTopics("work"), kgo.ServerSideBalancer(), kgo.DisableAutoCommit())
	if err != nil {
		t.Fatal(err)
	}
	defer member.Close()
	ctx := brokertest.Context(t)
	if err := member.CommitRecords(ctx, member.PollRecords(ctx, 1).Records()...); err != nil {
		t.Fatal(err)
	}
	memberID, _ := member.GroupMetadata()
	term.shows("group describe crew", "members 1, lag 2")
	term.shows("group describe crew", "work 0 1 3 2 "+memberID)
}
