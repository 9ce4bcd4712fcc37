package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"millrace/wal/batch"
)

const sample = "testdata/server.properties"

func load(t *testing.T, file string, sets ...string) *Broker {
	t.Helper()
	b, err := Load(file, sets)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func write(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "s.properties")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func read(t *testing.T, file string) string {
	t.Helper()
	raw, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(raw)
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestNoSettingsServeLoopbackFromData(t *testing.T) {
	b := load(t, "")
	same(t, "listeners", b.Listeners, []Listener{{"PLAINTEXT", "127.0.0.1", 9092, "127.0.0.1", 9092}})
	same(t, "directories", b.LogDirs, []string{"data"})
	same(t, "group", b.Group, Group{3 * time.Second, 6 * time.Second, 30 * time.Minute, 168 * time.Hour, 10 * time.Minute, 1<<31 - 1, 4096,
		ConsumerGroup{45 * time.Second, 5 * time.Second, time.Second, 1<<31 - 1, []string{"uniform", "range"}}})
	same(t, "topic", *Layers{Static: b.Static}.Resolve(), Topic{
		Delete: true, RetentionMs: 604800000, RetentionBytes: -1, SegmentBytes: 1 << 30, SegmentMs: 604800000,
		DeleteRetentionMs: 86400000, MaxCompactionLagMs: 1<<63 - 1, MinCleanableDirtyRatio: 0.5, MinInSyncReplicas: 1,
		LocalRetentionMs: 604800000, LocalRetentionBytes: -1,
		Rules: batch.Rules{MaxBytes: 1048588, MaxRecordBytes: 2147483639, Codec: batch.KeepCodec, BeforeMaxMs: 1<<63 - 1, AfterMaxMs: 3600000},
	})
}

func TestKafkasFileStartsASingleNode(t *testing.T) {
	b := load(t, sample)
	same(t, "node", b.NodeID, 7)
	same(t, "listeners", b.Listeners, []Listener{{"PLAINTEXT", "", 9092, "localhost", 9092}})
	same(t, "directories", b.LogDirs, []string{"/var/lib/a", "/var/lib/b"})
	same(t, "ignored", b.Ignored, []string{"num.network.threads", "transaction.state.log.min.isr"})
}

func TestEditorsDoNotChangeTheMeaning(t *testing.T) {
	text, want := read(t, sample), load(t, sample)
	for name, variant := range map[string]string{
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"BOM":              "\ufeff" + text,
		"trailing spaces":  strings.NewReplacer("\\\n", "\\\n", "\n", " \t\n").Replace(text),
		"spaced":           strings.ReplaceAll(text, "=", " : "),
		"no final newline": strings.TrimSpace(text),
		"Latin-1 comment":  "# caf\xe9 \\\n" + text,
	} {
		same(t, name, load(t, write(t, variant)), want)
	}
}

func TestLastValueWinsAndNothingIsExpanded(t *testing.T) {
	b := load(t, write(t, "shards=x\nshards=2\nnum.partitions=2\nbroker.rack=${HOME}"), "num.partitions=5")
	same(t, "shards", b.Shards, 2)
	same(t, "partitions", b.NumPartitions, 5)
	same(t, "rack", b.Rack, "${HOME}")
}

func TestUnusualSettingsAreUnderstood(t *testing.T) {
	b := load(t, "", "log.dirs=memory", "broker.id=4", "connections.max.idle.ms=-1", "admin.listener=",
		"log.cleaner.backoff.ms=9223372036854775807", "security.inter.broker.protocol=PLAINTEXT",
		"listeners=inside://[::1]:0,PLAINTEXT://0.0.0.0:1", "listener.security.protocol.map=INSIDE:PLAINTEXT,PLAINTEXT:PLAINTEXT")
	host, _ := os.Hostname()
	same(t, "in memory", b.InMemory, true)
	same(t, "node", b.NodeID, 4)
	same(t, "no limit", []time.Duration{b.ConnectionsMaxIdle, b.CleanerBackoff}, []time.Duration{never, never})
	same(t, "listeners", b.Listeners, []Listener{{"INSIDE", "::1", 0, "::1", 0}, {"PLAINTEXT", "0.0.0.0", 1, host, 1}})
}

func TestBadSettingsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"# c\nlog.dirs=a,\\\n b\nnum.partitons=3": `:4: unknown key "num.partitons": the nearest is num.partitions`,
		"retention.ms=1":                             "log.retention.ms",
		"num.partitions=3 # three":                   ":1: invalid value 3 # three",
		"num.partitions=2147483648":                  "within 32 bits",
		"memory.bytes=1000":                          "at least 67108864",
		"log.retention.hours=0":                      "at least 1, or -1",
		"log.dirs=memory,a":                          "mixes memory",
		"log.dirs=":                                  "log.dirs is empty",
		`log.dirs=C:\users`:                          "backslash doubled",
		"\xff\xfes\x00":                              "UTF-8",
		"node.id=1\nbroker.id=2":                     "remove broker.id",
		"listeners=SSL://:9093":                      "no TLS",
		"listeners=OTHER://:9093":                    "OTHER:PLAINTEXT",
		"listeners=localhost:9092":                   "NAME://host:port",
		"listeners=PLAINTEXT://:1,PLAINTEXT://:2":    "twice",
		"controller.listener.names=PLAINTEXT":        "none for clients",
		"advertised.listeners=OUT://a:1":             "not in listeners",
		"advertised.listeners=PLAINTEXT://0.0.0.0:1": "no client can connect",
		"group.consumer.session.timeout.ms=5000":     "no consumer could stay",
		"group.consumer.assignors=":                  "name uniform, range or both",
		"group.min.session.timeout.ms=9999999":       "no consumer could join",
		"authorizer.class.name=x":                    "protection",
		"listener.name.a.plain.sasl.jaas.config=x":   "protection",
		"ssl.client.auth=required":                   "protection",
		"admin.listener=:9644":                       "no such feature",
		strings.Repeat("#", maxFileBytes+1):          "larger than",
	} {
		if _, err := Load(write(t, text), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want an error with %q", text, err, want)
		}
	}
}

func TestTopicDefaultsComeFromTheStrongestLayerAndUnit(t *testing.T) {
	l := Layers{Static: Values{"log.retention.hours": "-1"}}
	same(t, "negative hours", l.Resolve().RetentionMs, -1)
	l.Static["log.retention.minutes"] = "2"
	same(t, "minutes", l.Resolve().RetentionMs, 120000)
	l.Cluster = Values{"log.retention.ms": "3"}
	same(t, "cluster", l.Resolve().RetentionMs, 3)
	l.Node = Values{"log.retention.ms": "4"}
	same(t, "node", l.Resolve().RetentionMs, 4)
	l.Topic = Values{"retention.ms": "5"}
	same(t, "topic", l.Resolve().RetentionMs, 5)
}

func TestOverridesReachTheBatchRules(t *testing.T) {
	rules := Layers{Topic: Values{"cleanup.policy": "compact", "compression.type": "zstd", "compression.zstd.level": "7",
		"compression.verify": "false", "message.timestamp.type": "LogAppendTime", "max.message.bytes": "9",
		"message.timestamp.before.max.ms": "1", "message.timestamp.after.max.ms": "2", "max.decompressed.message.bytes": "8"}}.Resolve().Rules
	same(t, "rules", rules, batch.Rules{MaxBytes: 9, MaxRecordBytes: 8, RequireKey: true, SkipDecode: true, Codec: batch.Zstd, Level: 7,
		LogAppendTime: true, BeforeMaxMs: 1, AfterMaxMs: 2})
	for _, name := range TopicKeys.Find("compression.type").allowed {
		if _, ok := batch.ParseCodec(name); !ok {
			t.Errorf("compression.type allows %s, which is no codec", name)
		}
	}
}

func TestEveryDefaultIsValidAndPrintedAsKafkaDoes(t *testing.T) {
	for _, k := range slices.Concat(BrokerKeys.sorted, TopicKeys.sorted) {
		if got, err := k.Parse(k.Default()); k.fallback != nil && (err != nil || got != k.Default()) {
			t.Errorf("%s: the default %q parses as %q, %v", k.Name, k.Default(), got, err)
		}
	}
}

func TestThePageListsEveryKeyThatMatters(t *testing.T) {
	page := read(t, "../../docs/configuration.md")
	for _, k := range slices.Concat(BrokerKeys.sorted, TopicKeys.sorted) {
		prefix, _, _ := strings.Cut(k.Name, ".")
		switch {
		case strings.Contains(page, "`"+k.Name+"`"), strings.Contains(page, "`"+k.Name+"="):
		case k.use == security && strings.Contains(page, "`"+prefix+".*`"):
		case TopicKeys.Find(k.Name) == nil && (k.use == ignored || k.use == hidden): // the page covers these as a class
		default:
			t.Errorf("docs/configuration.md does not mention %s", k.Name)
		}
	}
}

func FuzzAcceptedSettingsGiveAPortAndAPlaceForData(f *testing.F) {
	f.Add("controller.quorum.voters=1@a:1,2@b:1\nprocess.roles=controller\npeer.port=1")
	f.Add("controller.quorum.bootstrap.servers=localhost:1\ninter.broker.listener.name=plaintext")
	f.Add("listeners=PLAINTEXT://[::1]:0,\\\n C://:1\ncontroller.listener.names=c\nlog.retention.minutes=-5")
	f.Add("log.dirs:memory\rlog.cleaner.min.cleanable.ratio 1e-9")
	f.Fuzz(func(t *testing.T, text string) {
		given, err := parseProperties("f", text)
		if err != nil {
			return
		}
		if b, err := interpret(given); err == nil && (b.Peer == nil && (len(b.Listeners) == 0 || !b.Alone()) || b.InMemory == (len(b.LogDirs) > 0)) {
			t.Errorf("accepted as %+v", b)
		}
	})
}
