package launch

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
)

// KafkaVersion is the release of Apache Kafka that FetchKafka gets.
const KafkaVersion = "4.4.0"

const (
	oldestJava = 17
	clusterID  = "bWlsbHJhY2UtbGF1bmNoZQ"
)

//go:embed pom.xml
var pom []byte

// Kafka is Apache Kafka's jars and a JDK to run them on. It is a Program.
type Kafka struct {
	Java        string // path of the java command
	JavaVersion int    // its major version
	Libs        string // folder of jars
}

// FetchKafka picks the newest JDK present and, on first use, has Maven copy Kafka's jars into the user's cache folder.
func FetchKafka(ctx context.Context) (*Kafka, error) {
	java, version := newestJava()
	if version < oldestJava {
		return nil, fmt.Errorf("no JDK %d or newer in JAVA_HOME, on PATH or in /usr/lib/jvm: install one to run Kafka", oldestJava)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	// A change to the list of jars gets a new folder.
	folder := fmt.Sprintf("kafka-%s-%08x", KafkaVersion, crc32.ChecksumIEEE(pom))
	k := &Kafka{Java: java, JavaVersion: version, Libs: filepath.Join(cache, "millrace", folder)}
	if _, err := os.Stat(k.Libs); err == nil {
		return k, nil
	}
	if err := download(ctx, k.Libs); err != nil {
		return nil, fmt.Errorf("fetch Kafka %s (this needs Maven's mvn on PATH): %w", KafkaVersion, err)
	}
	return k, nil
}

// download renames the jars into place, so that an interrupted or concurrent fetch never shows half of them.
func download(ctx context.Context, libs string) error {
	if err := os.MkdirAll(filepath.Dir(libs), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(libs), "fetch-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	if err := os.WriteFile(filepath.Join(work, "pom.xml"), pom, 0o644); err != nil {
		return err
	}
	mvn := exec.CommandContext(ctx, "mvn", "-q", "-B", "dependency:copy-dependencies",
		"-Dkafka.version="+KafkaVersion, "-DoutputDirectory=libs")
	mvn.Dir = work
	if out, err := mvn.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	if err := os.Rename(filepath.Join(work, "libs"), libs); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

var javaVersionLine = regexp.MustCompile(`(?m)^JAVA_VERSION="(\d+)`)

func newestJava() (java string, version int) {
	homes, _ := filepath.Glob("/usr/lib/jvm/*") // fails only on a malformed pattern
	if home := os.Getenv("JAVA_HOME"); home != "" {
		homes = append(homes, home)
	}
	if onPath, err := exec.LookPath("java"); err == nil {
		if target, err := filepath.EvalSymlinks(onPath); err == nil {
			homes = append(homes, filepath.Dir(filepath.Dir(target)))
		}
	}
	for _, home := range homes {
		release, _ := os.ReadFile(filepath.Join(home, "release")) // a folder without one is no JDK
		if m := javaVersionLine.FindSubmatch(release); m != nil {
			if v, _ := strconv.Atoi(string(m[1])); v > version {
				java, version = filepath.Join(home, "bin", "java"), v
			}
		}
	}
	return java, version
}

// Tool builds the command for one of Kafka's Java tools, named by its class, such as
// "org.apache.kafka.tools.ProducerPerformance" or "kafka.tools.DumpLogSegments". The tool dies with this process.
func (k *Kafka) Tool(ctx context.Context, class string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, k.Java, append(k.jvmArgs(class, "-Xmx512M"), args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// jvmArgs has the collector flags of Kafka's own start script.
func (k *Kafka) jvmArgs(class string, flags ...string) []string {
	return append(flags, "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
		"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15", "-Djava.awt.headless=true",
		"--enable-native-access=ALL-UNNAMED", "-cp", filepath.Join(k.Libs, "*"), class)
}

// Name is "kafka".
func (*Kafka) Name() string { return "kafka" }

func (k *Kafka) format(ctx context.Context, config string) error {
	tool := k.Tool(ctx, "kafka.tools.StorageTool", "format", "--ignore-formatted", "--cluster-id", clusterID, "--config", config)
	if out, err := tool.CombinedOutput(); err != nil {
		return fmt.Errorf("format Kafka's storage: %w\n%s", err, out)
	}
	return nil
}

func (k *Kafka) serve(config string) []string {
	return append(append([]string{k.Java}, k.jvmArgs("kafka.Kafka", "-Xms1G", "-Xmx1G")...), config)
}
