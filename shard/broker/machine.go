package broker

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"millrace/shard/config"
)

// minShardMemory is the least that a shard works with.
const minShardMemory = 16 << 20

// settle fills in the settings that default from the machine, and returns the CPUs that the process may use.
func settle(cfg *config.Broker) (cpus []int, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(os.Getpid(), &allowed); err != nil {
		return nil, os.NewSyscallError("sched_getaffinity", err)
	}
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	if cfg.MemoryBytes == 0 {
		var info unix.Sysinfo_t
		if err := unix.Sysinfo(&info); err != nil {
			return nil, os.NewSyscallError("sysinfo", err)
		}
		// The other half is for the kernel's socket buffers, and for whatever else runs there.
		cfg.MemoryBytes = min(int64(info.Totalram)*int64(info.Unit), cgroupMemory(os.DirFS("/"))) / 2
	}
	if cfg.Shards == 0 {
		cfg.Shards = max(min(len(cpus), int(cfg.MemoryBytes/minShardMemory)), 1)
	}
	if cfg.MemoryBytes/int64(cfg.Shards) < minShardMemory {
		return nil, fmt.Errorf("%d shards need memory.bytes of %d or more, and it is %d; raise it, or lower shards", cfg.Shards, cfg.Shards*minShardMemory, cfg.MemoryBytes)
	}
	if cfg.InMemory {
		cfg.LogDirs = []string{"/memory"}
	}
	for i, dir := range cfg.LogDirs {
		if cfg.LogDirs[i], err = filepath.Abs(dir); err != nil {
			return nil, err
		}
	}
	return cpus, nil
}

// cgroupMemory returns the tightest memory limit of the cgroups, of either version, that enclose this process.
func cgroupMemory(root fs.FS) int64 {
	limit := int64(math.MaxInt64)
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup") // without it there is no limit
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		mount, file := "sys/fs/cgroup", "memory.max"
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		} else if controllers != "" {
			continue
		}
		for dir := path.Join(mount, path.Clean("/"+group)); strings.HasPrefix(dir, mount); dir = path.Dir(dir) {
			text, _ := fs.ReadFile(root, path.Join(dir, file))
			if bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
				limit = min(limit, bytes)
			}
		}
	}
	return limit
}

func pin(cpu int) error {
	var only unix.CPUSet
	only.Set(cpu)
	return os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinity(0, &only))
}

func openFileLimit() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // it fails only for a bad argument
	return int(min(limit.Cur, math.MaxInt32))
}
