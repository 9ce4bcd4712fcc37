// Package launch runs Apache Kafka or Millrace as a child process, for the benchmark and the tools that compare or
// torment the two. Both start from the same generated single-node KRaft server.properties on free loopback ports.
//
// A broker never outlives the process that started it: the kernel kills it when its parent dies.
// A Broker's methods are for one goroutine at a time.
package launch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	startTimeout = 5 * time.Minute
	stopTimeout  = 2 * time.Minute
	logTailBytes = 4096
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
}

// Broker is one launched broker. It keeps its address and data across restarts.
type Broker struct {
	Addr        string        // host:port of the client listener
	DataDir     string        // the generated log.dirs
	FirstAnswer time.Duration // from the latest exec to the first Metadata answer

	program    Program
	options    Options
	controller string
	process    *os.Process
	exited     chan struct{}
	exitErr    error // set before exited closes
}

// Start launches the program and returns once it answers. The context bounds the start only.
func Start(ctx context.Context, program Program, options Options) (*Broker, error) {
	dir, err := filepath.Abs(options.Dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	options.Dir = dir
	addrs, err := freeAddrs(2)
	if err != nil {
		return nil, err
	}
	b := &Broker{Addr: addrs[0], controller: addrs[1], DataDir: filepath.Join(dir, "data"), program: program, options: options}
	if err := b.writeConfig(); err != nil {
		return nil, err
	}
	if err := program.format(ctx, b.configPath()); err != nil {
		return nil, err
	}
	if err := b.run(ctx); err != nil {
		return nil, err
	}
	return b, nil
}

// Restart starts the broker again on the same ports and data, after killing it if it still runs.
// The settings join those it had.
func (b *Broker) Restart(ctx context.Context, settings ...string) error {
	b.Kill()
	b.options.Settings = append(append([]string(nil), b.options.Settings...), settings...)
	if err := b.writeConfig(); err != nil {
		return err
	}
	return b.run(ctx)
}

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
	return fmt.Errorf("%s ended (%s); its log ends:\n%s", b.program.Name(), status, log[max(0, len(log)-logTailBytes):])
}

func (b *Broker) configPath() string { return filepath.Join(b.options.Dir, "server.properties") }

func (b *Broker) writeConfig() error {
	lines := append([]string{
		"process.roles=broker,controller",
		"node.id=1",
		"listeners=PLAINTEXT://" + b.Addr + ",CONTROLLER://" + b.controller,
		"advertised.listeners=PLAINTEXT://" + b.Addr,
		"controller.listener.names=CONTROLLER",
		"controller.quorum.voters=1@" + b.controller,
		"log.dirs=" + b.DataDir,
		"offsets.topic.replication.factor=1",
	}, b.options.Settings...)
	return os.WriteFile(b.configPath(), []byte(strings.Join(lines, "\n")+"\n"), 0o644)
}

func (b *Broker) run(ctx context.Context) error {
	log, err := os.OpenFile(b.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	argv := b.program.serve(b.configPath())
	if b.options.Cgroup != "" {
		// Joining before the exec gets every page charged, and lets the broker see its limit.
		argv = append([]string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, b.options.Cgroup}, argv...)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	began := time.Now()
	if err := b.spawn(cmd); err != nil {
		return fmt.Errorf("start %s: %w", b.program.Name(), err)
	}
	if err := b.awaitAnswer(ctx); err != nil {
		b.Kill()
		return err
	}
	b.FirstAnswer = time.Since(began)
	return nil
}

// spawn forks from a thread of its own: the child inherits that thread's affinity, and Pdeathsig fires when the
// thread ends, so the thread must last as long as the child.
func (b *Broker) spawn(cmd *exec.Cmd) error {
	started, exited := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread()
		var err error
		if b.options.CPUs != nil {
			err = unix.SchedSetaffinity(0, b.options.CPUs)
		}
		if err == nil {
			err = cmd.Start()
		}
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

// freeAddrs holds all its ports open at once, so that they differ.
func freeAddrs(n int) ([]string, error) {
	var addrs []string
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = l.Close() }()
		addrs = append(addrs, l.Addr().String())
	}
	return addrs, nil
}
