// Package launch runs Apache Kafka or Millrace as a child process, for the benchmark and the tools that compare or
// torment the two. Both start from the same generated KRaft server.properties, one for each node.
//
// A broker never outlives the process that started it: the kernel kills it when its parent dies.
// A Broker's methods are for one goroutine at a time.
package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	startTimeout = 5 * time.Minute
	stopTimeout  = 2 * time.Minute
	logTailBytes = 4096
	maxReplicas  = 3
)

// Program is a broker that can be launched: a *Kafka or a Millrace.
type Program interface {
	Name() string
	format(ctx context.Context, config string) error
	serve(config string) []string
}

// Millrace is the path of a millrace binary. It is a Program.
type Millrace string

// Name is "millrace".
func (Millrace) Name() string { return "millrace" }

func (Millrace) format(context.Context, string) error { return nil } // it formats its own directory

func (m Millrace) serve(config string) []string {
	return []string{string(m), "serve", "--config", config}
}

// Options says where and how a broker runs.
type Options struct {
	Dir      string       // gets server.properties, broker.log and data/; the caller removes it
	Settings []string     // "key=value" lines, which override the generated ones
	CPUs     *unix.CPUSet // the broker's affinity mask; nil inherits ours
	Cgroup   string       // folder of a cgroup that the broker joins before it runs; may be empty
	Addr     string       // host:port of the client listener; empty is a free loopback port
	Peer     string       // the same for the controller listener
	Wrapper  []string     // a command that execs its arguments, such as "ip netns exec a"; may be empty
	Echo     io.Writer    // gets the broker's output too; may be nil
}

// Broker is one launched broker. It keeps its address and data across restarts.
type Broker struct {
	ID          int32         // node.id
	Addr        string        // host:port of the client listener
	DataDir     string        // the generated log.dirs
	FirstAnswer time.Duration // from the latest exec to the first Metadata answer

	program Program
	options Options
	voters  []string // id@host:port
	began   time.Time
	process *os.Process
	exited  chan struct{}
	exitErr error // set before exited closes
}

// Start launches a lone node and returns once it answers. The context bounds the start only.
func Start(ctx context.Context, program Program, options Options) (*Broker, error) {
	cluster, err := StartCluster(ctx, program, options)
	if err != nil {
		return nil, err
	}
	return cluster[0], nil
}

// Restart is Respawn, and returns once the broker answers.
func (b *Broker) Restart(ctx context.Context, settings ...string) error {
	if err := b.Respawn(settings...); err != nil {
		return err
	}
	if err := b.awaitAnswer(ctx, 1); err != nil {
		b.Kill()
		return err
	}
	return nil
}

// Respawn starts the broker again on the same ports and data, after killing it if it still runs.
// The settings join those it had. It does not wait for an answer, which a node may not give without a majority.
func (b *Broker) Respawn(settings ...string) error {
	b.Kill()
	b.options.Settings = slices.Concat(b.options.Settings, settings)
	if err := b.writeConfig(); err != nil {
		return err
	}
	return b.run()
}

// Pause is SIGSTOP. A paused broker can be killed, but must be resumed before Stop.
func (b *Broker) Pause() error { return b.process.Signal(syscall.SIGSTOP) }

// Resume is SIGCONT.
func (b *Broker) Resume() error { return b.process.Signal(syscall.SIGCONT) }

// Exited closes when the latest process has ended.
func (b *Broker) Exited() <-chan struct{} { return b.exited }

// Pid is the id of the latest process.
func (b *Broker) Pid() int { return b.process.Pid }

// LogPath is the file that holds the output of every start.
func (b *Broker) LogPath() string { return filepath.Join(b.options.Dir, "broker.log") }

// Kill is kill -9, and returns once the process is gone. It is harmless on a broker that has ended.
func (b *Broker) Kill() {
	_ = b.process.Kill() // fails only if the process has ended
	<-b.exited
}

// Stop sends SIGTERM and waits. It is an error if the broker had ended already, fails, or has to be killed.
func (b *Broker) Stop() error {
	if err := b.Died(); err != nil {
		return err
	}
	_ = b.process.Signal(syscall.SIGTERM) // fails only if the process has ended
	select {
	case <-b.exited:
	case <-time.After(stopTimeout):
		b.Kill()
		return fmt.Errorf("%s ignored SIGTERM for %v and was killed", b.program.Name(), stopTimeout)
	}
	// A JVM reports an orderly shutdown as 128 plus the signal.
	var exit *exec.ExitError
	if b.exitErr == nil || errors.As(b.exitErr, &exit) && exit.ExitCode() == 128+int(syscall.SIGTERM) {
		return nil
	}
	return b.Died()
}

// Died is nil while the broker runs, and afterwards an error with its exit status and the end of its log.
func (b *Broker) Died() error {
	select {
	case <-b.exited:
	default:
		return nil
	}
	status := "exit status 0"
	if b.exitErr != nil {
		status = b.exitErr.Error()
	}
	log, _ := os.ReadFile(b.LogPath()) // the status is worth reporting without it
	return fmt.Errorf("%s node %d ended (%s); its log ends:\n%s", b.program.Name(), b.ID, status, log[max(0, len(log)-logTailBytes):])
}

// ConfigPath is the generated server.properties.
func (b *Broker) ConfigPath() string { return filepath.Join(b.options.Dir, "server.properties") }

func (b *Broker) writeConfig() error {
	replicas := min(len(b.voters), maxReplicas)
	lines := []string{
		"process.roles=broker,controller",
		fmt.Sprintf("node.id=%d", b.ID),
		"listeners=PLAINTEXT://" + b.Addr + ",CONTROLLER://" + b.options.Peer,
		"advertised.listeners=PLAINTEXT://" + b.Addr,
		"controller.listener.names=CONTROLLER",
		"controller.quorum.voters=" + strings.Join(b.voters, ","),
		"log.dirs=" + b.DataDir,
		fmt.Sprintf("offsets.topic.replication.factor=%d", replicas),
	}
	if replicas == maxReplicas {
		// Millrace has these by default; Kafka must be told.
		lines = append(lines, "default.replication.factor=3", "min.insync.replicas=2")
	}
	return os.WriteFile(b.ConfigPath(), []byte(strings.Join(append(lines, b.options.Settings...), "\n")+"\n"), 0o644)
}

func (b *Broker) run() error {
	log, err := os.OpenFile(b.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	argv := slices.Concat(b.options.Wrapper, b.program.serve(b.ConfigPath()))
	if b.options.Cgroup != "" {
		// Joining before the exec gets every page charged, and lets the broker see its limit.
		argv = append([]string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, b.options.Cgroup}, argv...)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout = log
	if b.options.Echo != nil {
		cmd.Stdout = io.MultiWriter(log, b.options.Echo)
	}
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	b.began = time.Now()
	if err := b.spawn(cmd, log); err != nil {
		return fmt.Errorf("start %s: %w", b.program.Name(), err)
	}
	return nil
}

// spawn forks from a thread of its own, and holds it for as long as the child lasts: Pdeathsig fires when the thread
// ends. It then hands the thread back, which a Tool may have been forked from. It closes the log when the child has ended.
func (b *Broker) spawn(cmd *exec.Cmd, log *os.File) error {
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer func() { _ = log.Close() }()
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := startOn(b.options.CPUs, cmd)
		started <- err
		if err == nil {
			b.exitErr = cmd.Wait()
			close(exited)
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	b.process, b.exited = cmd.Process, exited
	return nil
}

// startOn lends the calling thread the affinity that the child is to inherit.
func startOn(cpus *unix.CPUSet, cmd *exec.Cmd) error {
	if cpus == nil {
		return cmd.Start()
	}
	var own unix.CPUSet
	if err := unix.SchedGetaffinity(0, &own); err != nil {
		return err
	}
	if err := unix.SchedSetaffinity(0, cpus); err != nil {
		return err
	}
	defer func() { _ = unix.SchedSetaffinity(0, &own) }() // it was allowed a moment ago
	return cmd.Start()
}
