package main

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/bench/launch"
)

//go:embed Relay.java
var relaySource []byte

// javaLogging keeps the client's log off the standard output, which carries the relay's reports.
const javaLogging = `appender.log.type=Console
appender.log.name=log
appender.log.target=SYSTEM_ERR
appender.log.layout.type=PatternLayout
appender.log.layout.pattern=%d %p %m%n
rootLogger.level=info
rootLogger.appenderRef.log.ref=log
`

// patientJava never gives a record up, never hides a bad offset by a reset, and otherwise notices faults soon.
var patientJava = []string{
	"delivery.timeout.ms=2147483647", "max.block.ms=2147483647", "auto.offset.reset=none",
	"request.timeout.ms=" + milliseconds(requestTimeout), "socket.connection.setup.timeout.ms=2000", "socket.connection.setup.timeout.max.ms=4000",
	"session.timeout.ms=" + milliseconds(sessionTimeout), "heartbeat.interval.ms=" + milliseconds(heartbeatInterval),
}

// startJava runs Relay.java until the context ends, and returns the way to send through it.
func (l *load) startJava(ctx context.Context, kafka *launch.Kafka) (send func(*kgo.Record), err error) {
	source, logging := filepath.Join(l.dir, "Relay.java"), filepath.Join(l.dir, "log4j2.properties")
	if err := errors.Join(os.WriteFile(source, relaySource, 0o644), os.WriteFile(logging, []byte(javaLogging), 0o644)); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(l.dir, "java.log"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	args := []string{l.topic.Name, strconv.Itoa(l.members()), "bootstrap.servers=" + strings.Join(l.topic.Brokers, ","), "group.id=" + java.String()}
	if !l.strict {
		args = append(args, patientJava...)
	}
	cmd := kafka.Tool(ctx, source, args...)
	// The performance file is named by process id, which is not unique across namespaces.
	cmd.Args = slices.Insert(cmd.Args, 1, "-XX:-UsePerfData", "-XX:TieredStopAtLevel=1", "-Dlog4j2.configurationFile="+logging)
	cmd.Stderr = log
	// A parent-death signal would come when the forking thread ends, as it may with a broker. The namespace ends Java anyway.
	cmd.SysProcAttr = nil
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	l.running.Go(func() {
		l.hearJava(output)
		if err := cmd.Wait(); ctx.Err() == nil {
			l.ledger.Fail(errors.Join(errors.New("the Java client ended; see java.log"), err))
		}
	})
	return func(r *kgo.Record) {
		// A write fails only if Java has ended, which is reported above.
		fmt.Fprintln(input, r.Partition, base64.StdEncoding.EncodeToString(r.Value))
	}, nil
}

// hearJava takes the relay's reports until it ends, perhaps in mid-line.
func (l *load) hearJava(output io.Reader) {
	for lines := bufio.NewReader(output); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		switch event, rest, _ := strings.Cut(strings.TrimSpace(line), " "); event {
		case "acknowledged":
			l.hearRecord(rest, l.acknowledged)
		case "consumed":
			l.hearRecord(rest, l.consumed)
		case "uncommitted":
			l.disturbed(java, errors.New(rest))
		default:
			l.ledger.Fail(fmt.Errorf("%v: %s %s", java, event, rest))
		}
	}
}

func (l *load) hearRecord(text string, take func(library, *kgo.Record)) {
	var r kgo.Record
	var value string
	_, err := fmt.Sscan(text, &r.Partition, &r.Offset, &value)
	if err == nil {
		r.Value, err = base64.StdEncoding.DecodeString(value)
	}
	if err != nil {
		l.ledger.Fail(fmt.Errorf("%v reported %.80q: %w", java, text, err))
		return
	}
	take(java, &r)
}
