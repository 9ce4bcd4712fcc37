package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

const (
	nodes = 3
	// clients stands for the namespace that routes between the nodes, where the clients and this process run.
	clients = nodes

	enclosedVariable = "MILLRACE_CHAOS_ENCLOSED"
)

// enclosed says whether this process is the one that enclose started.
func enclosed() bool { return os.Getpid() == 1 && os.Getenv(enclosedVariable) != "" }

// enclose runs this command again in user, mount, network and process namespaces of its own. Nothing there can reach or
// change the host's network, and however either process ends, the kernel ends all the others and drops the namespaces.
func enclose(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), enclosedVariable+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("making namespaces (this needs root, or unprivileged user namespaces): %w", err)
	}
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("the run failed: %w", err)
	}
	return nil
}

// Each node has a subnet, which it shares with the router.
func nodeIP(node int) string   { return fmt.Sprintf("10.0.%d.2", node+1) }
func routerIP(node int) string { return fmt.Sprintf("10.0.%d.1", node+1) }
func nodeName(node int) string { return fmt.Sprintf("node%d", node+1) }

// within is the start of a command that runs the rest in a node's namespace.
func within(node int) []string { return []string{"nsenter", "--net=/run/netns/" + nodeName(node)} }

// firewall sends all packets, routed or local, through the chain "cuts".
const firewall = `table ip chaos {
	counter dropped {}
	chain cuts {}
	chain arriving { type filter hook prerouting priority 0; jump cuts; }
	chain leaving { type filter hook output priority 0; jump cuts; }
}`

// buildNetwork makes the nodes' namespaces. Only an enclosed process may call it.
func buildNetwork() error {
	// ip keeps the names of namespaces in /run, which must not be the host's.
	if err := syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mounting a private /run (this needs root, or unprivileged user namespaces): %w", err)
	}
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0); err != nil {
		return err
	}
	for node := range nodes {
		names := strings.NewReplacer("NAME", nodeName(node), "NODE", nodeIP(node), "ROUTER", routerIP(node))
		if _, err := script(names.Replace(`link set lo up
			netns add NAME
			link add name NAME type veth peer name eth0 netns NAME
			address add ROUTER/24 dev NAME
			link set NAME up`), "ip", "-batch", "-"); err != nil {
			return err
		}
		if _, err := script(names.Replace(`link set lo up
			address add NODE/24 dev eth0
			link set eth0 up
			route add default via ROUTER`), append(within(node), "ip", "-batch", "-")...); err != nil {
			return err
		}
	}
	return nft(firewall)
}

// link is one direction between two nodes, or between a node and the clients.
type link struct{ from, to int }

func between(a, b int) []link { return []link{{a, b}, {b, a}} }

func (l link) String() string {
	name := func(end int) string {
		if end == clients {
			return "clients"
		}
		return nodeName(end)
	}
	return name(l.from) + ">" + name(l.to)
}

func (l link) rule() string {
	from, to := nodeIP(l.from), nodeIP(l.to)
	if l.from == clients {
		from = routerIP(l.to)
	} else if l.to == clients {
		to = routerIP(l.from)
	}
	return fmt.Sprintf("add rule ip chaos cuts ip saddr %s ip daddr %s counter name dropped drop\n", from, to)
}

// cut silently drops the packets of the links, until mend.
func cut(links []link) error {
	var rules strings.Builder
	for _, l := range links {
		rules.WriteString(l.rule())
	}
	return nft(rules.String())
}

// mend ends all cuts, and returns how many packets they dropped.
func mend() (int64, error) {
	if err := nft("flush chain ip chaos cuts"); err != nil {
		return 0, err
	}
	out, err := script("", "nft", "--json", "reset", "counter", "ip", "chaos", "dropped")
	if err != nil {
		return 0, err
	}
	var listing struct {
		Nftables []struct{ Counter struct{ Packets int64 } }
	}
	if err := json.Unmarshal(out, &listing); err != nil {
		return 0, fmt.Errorf("reading nft's counter: %w", err)
	}
	var packets int64
	for _, item := range listing.Nftables {
		packets += item.Counter.Packets
	}
	return packets, nil
}

func nft(commands string) error {
	_, err := script(commands+"\n", "nft", "--file", "-")
	return err
}

// script runs a command on some input, and returns its output.
func script(input string, argv ...string) ([]byte, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, out)
	}
	return out, nil
}
