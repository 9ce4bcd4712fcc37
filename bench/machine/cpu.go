// Package machine owns what the benchmark asks of Linux: cores, a memory limit, counters and the disk's own speed.
package machine

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Cores is a list of CPU numbers, in ascending order.
type Cores []int

// AllowedCores are those this process may run on.
func AllowedCores() (Cores, error) {
	var mask unix.CPUSet
	if err := unix.SchedGetaffinity(0, &mask); err != nil {
		return nil, fmt.Errorf("read the affinity mask: %w", err)
	}
	var cores Cores
	for cpu := 0; len(cores) < mask.Count(); cpu++ {
		if mask.IsSet(cpu) {
			cores = append(cores, cpu)
		}
	}
	return cores, nil
}

// Mask is the cores as an affinity mask.
func (c Cores) Mask() *unix.CPUSet {
	var mask unix.CPUSet
	for _, cpu := range c {
		mask.Set(cpu)
	}
	return &mask
}

// Pin moves every thread of a process to the cores.
func (c Cores) Pin(pid int) error {
	// The second pass catches threads that were born of a thread not yet moved.
	for range 2 {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		if err != nil {
			return err
		}
		for _, thread := range threads {
			tid, err := strconv.Atoi(thread.Name())
			if err != nil {
				return err
			}
			if err := unix.SchedSetaffinity(tid, c.Mask()); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("pin thread %d: %w", tid, err)
			}
		}
	}
	return nil
}
