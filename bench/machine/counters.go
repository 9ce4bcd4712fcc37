package machine

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const tick = 10 * time.Millisecond // the unit of times in /proc

// Sample is the machine's counters at one moment.
type Sample struct {
	at                  time.Time
	cpus                int
	unused, own, broker time.Duration
	read, written       int64
	err                 error
}

// Usage is what happened between two samples.
type Usage struct {
	Elapsed       time.Duration
	Load          time.Duration // CPU of this process, and of the children that ended meanwhile
	Process       time.Duration // CPU of the brokers' processes, to the nanosecond
	Broker        time.Duration // CPU of the whole machine, less Load
	Read, Written int64         // bytes, on all disks
}

// Take samples the counters. A failure is reported by Since.
func Take(brokerPids ...int) Sample {
	s := Sample{at: time.Now()}
	stat, statErr := os.ReadFile("/proc/stat")
	var self, children unix.Rusage
	var processErr, diskErr error
	s.broker, processErr = processTime(brokerPids)
	s.read, s.written, diskErr = diskBytes()
	s.err = errors.Join(statErr, processErr, diskErr,
		unix.Getrusage(unix.RUSAGE_SELF, &self), unix.Getrusage(unix.RUSAGE_CHILDREN, &children))

	// The kernel times idleness exactly but only samples the kinds of work, so busy time is taken as what is left.
	s.cpus = bytes.Count(stat, []byte("\ncpu"))
	s.unused = tick * time.Duration(sumFields(stat, 4, 5, 8)) // idle, iowait, stolen
	s.own = time.Duration(self.Utime.Nano() + self.Stime.Nano() + children.Utime.Nano() + children.Stime.Nano())
	return s
}

// processTime reads the scheduler's own clocks: those in /proc count in ticks, too coarse for an idle broker.
func processTime(pids []int) (total time.Duration, err error) {
	for _, pid := range pids {
		var spent unix.Timespec
		// The id that clock_getcpuclockid(3) makes. The clock takes in threads that have ended.
		if err := unix.ClockGettime(int32(^pid<<3|2), &spent); err != nil {
			return 0, fmt.Errorf("read the CPU time of process %d: %w", pid, err)
		}
		total += time.Duration(spent.Nano())
	}
	return total, nil
}

// Since is the usage from an earlier sample to this one.
func (s Sample) Since(earlier Sample) (Usage, error) {
	u := Usage{
		Elapsed: s.at.Sub(earlier.at), Load: s.own - earlier.own, Process: s.broker - earlier.broker,
		Read: s.read - earlier.read, Written: s.written - earlier.written,
	}
	// The process's own time is a floor that rounding in the machine's counters must not undercut.
	u.Broker = max(u.Elapsed*time.Duration(s.cpus)-(s.unused-earlier.unused)-u.Load, u.Process)
	return u, errors.Join(earlier.err, s.err)
}

// ThreadTime is the CPU time of those live threads of the processes whose names contain the word.
func ThreadTime(word string, pids ...int) (total time.Duration, err error) {
	for _, pid := range pids {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		if err != nil {
			return 0, err
		}
		for _, thread := range threads {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/stat", pid, thread.Name())) // it may have just ended
			if name, rest, _ := bytes.Cut(stat, []byte(") ")); bytes.Contains(name, []byte(word)) {
				total += tick * time.Duration(sumFields(rest, 11, 12)) // user, system
			}
		}
	}
	return total, nil
}

// Resident is the bytes of memory that a process occupies.
func Resident(pid int) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return sumFields(after(status, "VmRSS:"), 0) << 10, err
}

// Describe names the processor and the kernel.
func Describe() (string, error) {
	info, err := os.ReadFile("/proc/cpuinfo")
	var name unix.Utsname
	model := strings.Trim(string(after(info, "model name")), "\t :")
	err = errors.Join(err, unix.Uname(&name))
	return strings.TrimSpace(fmt.Sprintf("%s (%s), Linux %s", model, runtime.GOARCH, unix.ByteSliceToString(name.Release[:]))), err
}

func diskBytes() (read, written int64, err error) {
	vmstat, err := os.ReadFile("/proc/vmstat")
	return sumFields(after(vmstat, "pgpgin "), 0) << 10, sumFields(after(vmstat, "pgpgout "), 0) << 10, err
}

// after is the rest of the line that begins with the label.
func after(text []byte, label string) []byte {
	_, rest, _ := bytes.Cut(text, []byte("\n"+label))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	return line
}

func sumFields(text []byte, indexes ...int) (sum int64) {
	fields := bytes.Fields(text)
	for _, i := range indexes {
		if i < len(fields) {
			n, _ := strconv.ParseInt(string(fields[i]), 10, 64) // the kernel writes numbers there
			sum += n
		}
	}
	return sum
}
