package machine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const cgroupRoot = "/sys/fs/cgroup"

// Cgroup is a memory cgroup beneath this process's own, so every limit on this process holds for it too.
type Cgroup struct {
	Dir       string
	limitFile string
	unlimited string
	undo      []func() error
}

// NewCgroup makes one, under either version of cgroups. It fails where the user may not.
func NewCgroup() (*Cgroup, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	own, version := ownCgroup(string(membership))
	name := fmt.Sprintf("millrace-bench-%d", os.Getpid())
	c := &Cgroup{Dir: filepath.Join(own, name), limitFile: "memory.limit_in_bytes", unlimited: "-1"}
	if version == 2 {
		c.limitFile, c.unlimited = "memory.max", "max"
		err = c.delegateMemory(own)
	}
	if err == nil {
		err = c.mkdir(c.Dir)
	}
	if err != nil {
		return nil, errors.Join(err, c.Remove())
	}
	return c, nil
}

func ownCgroup(membership string) (dir string, version int) {
	for line := range strings.Lines(membership) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			return filepath.Join(cgroupRoot, "memory", path), 1
		}
		if controllers == "" {
			dir = filepath.Join(cgroupRoot, path)
		}
	}
	return dir, 2
}

// delegateMemory lets the children of a version 2 cgroup have memory limits. The kernel allows that only for a
// cgroup with no process in it, so this one first steps into a child of its own.
func (c *Cgroup) delegateMemory(own string) error {
	delegated, err := os.ReadFile(filepath.Join(own, "cgroup.subtree_control"))
	if err != nil || slices.Contains(strings.Fields(string(delegated)), "memory") {
		return err
	}
	pid, leaf := strconv.Itoa(os.Getpid()), c.Dir+"-load"
	if err := c.mkdir(leaf); err != nil {
		return err
	}
	if err := write(leaf, "cgroup.procs", pid); err != nil {
		return err
	}
	c.undo = append(c.undo, func() error { return write(own, "cgroup.procs", pid) })
	if err := write(own, "cgroup.subtree_control", "+memory"); err != nil {
		return err
	}
	c.undo = append(c.undo, func() error { return write(own, "cgroup.subtree_control", "-memory") })
	return nil
}

// Sibling makes another cgroup beside this one, with a limit of its own. This one's Remove removes it too.
func (c *Cgroup) Sibling(suffix string) (*Cgroup, error) {
	sibling := &Cgroup{Dir: c.Dir + suffix, limitFile: c.limitFile, unlimited: c.unlimited}
	return sibling, c.mkdir(sibling.Dir)
}

func (c *Cgroup) mkdir(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	c.undo = append(c.undo, func() error { return os.Remove(dir) })
	return nil
}

// Limit bounds the memory of the cgroup's processes, page cache included.
func (c *Cgroup) Limit(bytes int64) error {
	return write(c.Dir, c.limitFile, strconv.FormatInt(bytes, 10))
}

// Lift takes the limit away.
func (c *Cgroup) Lift() error { return write(c.Dir, c.limitFile, c.unlimited) }

// Remove undoes NewCgroup. The cgroup's processes must have ended.
func (c *Cgroup) Remove() (err error) {
	for _, undo := range slices.Backward(c.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

func write(dir, file, value string) error {
	return os.WriteFile(filepath.Join(dir, file), []byte(value), 0o644)
}
