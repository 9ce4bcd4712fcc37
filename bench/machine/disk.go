package machine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	fioSeconds  = 2
	quietPeriod = 100 * time.Millisecond
	quietBytes  = 1 << 20
	maxSettle   = 3 * time.Second
)

// DiskSpeed is in MB/s.
type DiskSpeed struct{ Write, Read float64 }

type fioSide struct {
	Bytes     int64   `json:"io_bytes"`
	PerSecond float64 `json:"bw_bytes"`
}

type fioJob struct{ Read, Write fioSide }

// MeasureDisk has fio make durable direct writes of 1 MiB to a new file in dir and, if asked, read them again.
func MeasureDisk(ctx context.Context, dir string, read bool) (DiskSpeed, error) {
	file := filepath.Join(dir, "fio.data")
	defer func() { _ = os.Remove(file) }()
	wrote, err := fio(ctx, dir, "--rw=write", "--sync=dsync", "--iodepth=16", "--size=8G")
	speed := DiskSpeed{Write: wrote.Write.PerSecond / 1e6}
	if err != nil || !read {
		return speed, err
	}
	got, err := fio(ctx, dir, "--rw=read", "--iodepth=16", "--time_based", fmt.Sprintf("--size=%d", wrote.Write.Bytes))
	speed.Read = got.Read.PerSecond / 1e6
	return speed, err
}

func fio(ctx context.Context, dir string, args ...string) (fioJob, error) {
	cmd := exec.CommandContext(ctx, "fio", append([]string{"--name=limit", "--filename=fio.data", "--output-format=json",
		"--ioengine=libaio", "--direct=1", "--bs=1M", fmt.Sprintf("--runtime=%d", fioSeconds)}, args...)...)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	// With its buffers in huge pages, as Millrace's are, fio reaches two to four times as much on a virtual disk.
	cmd.Env = append(os.Environ(), "GLIBC_TUNABLES=glibc.malloc.hugetlb=1")
	out, err := cmd.Output()
	if err != nil {
		return fioJob{}, fmt.Errorf("measure the disk (this needs fio, and a folder that allows direct I/O): %w", err)
	}
	var report struct{ Jobs [1]fioJob }
	if err := json.Unmarshal(out, &report); err != nil {
		return fioJob{}, fmt.Errorf("read fio's report: %w", err)
	}
	return report.Jobs[0], nil
}

// Flush writes out the dirty pages of the file system that holds dir.
func Flush(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(f.Fd())), f.Close())
}

// Settle is Flush, and then a bounded wait for the disks to fall quiet.
func Settle(dir string) error {
	if err := Flush(dir); err != nil {
		return err
	}
	last := int64(-quietBytes)
	for began := time.Now(); time.Since(began) < maxSettle; time.Sleep(quietPeriod) {
		read, written, err := diskBytes()
		if err != nil || read+written-last < quietBytes {
			return err
		}
		last = read + written
	}
	return nil
}

// Evict drops the files under dir from the page cache.
func Evict(dir string) error {
	if err := Flush(dir); err != nil {
		return err
	}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			err = evictFile(path)
		}
		if errors.Is(err, fs.ErrNotExist) { // the broker is running
			return nil
		}
		return err
	})
}

func evictFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED), f.Close())
}
