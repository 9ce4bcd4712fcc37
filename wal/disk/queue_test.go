package disk

import (
	"bytes"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"millrace/shard/mem"
)

func TestRingCompletesEveryOperation(t *testing.T) {
	runtime.LockOSThread()
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Close(bell) }()
	ring, err := (&OS{}).NewRing(bell)
	if err != nil {
		t.Skipf("the kernel refuses io_uring: %v", err)
	}
	defer ring.Close()
	// Like a shard, it reaps only when the bell rings.
	writeAndReadBack(t, ring, func() {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(bell), Events: unix.POLLIN}}, 30_000); n == 0 {
			t.Fatal("operations are outstanding, and the bell does not ring")
		}
		_, _ = unix.Read(bell, make([]byte, 8))
	})
}

func TestWorkersCompleteEveryOperation(t *testing.T) {
	writeAndReadBack(t, Runner(func(work, done func()) {
		work()
		done()
	}), func() { t.Fatal("an operation did not complete") })
}

// writeAndReadBack has more operations in flight than a ring holds, and one with more buffers than a system call takes.
func writeAndReadBack(t *testing.T, q Queue, wait func()) {
	const singles, pages = 2 * ringEntries, 2*ringEntries + maxBuffers + 10
	f, err := (&OS{}).Open(filepath.Join(t.TempDir(), "file"), true)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = f.Close() }()
	open, read := 0, 0
	submit := func(op *Op) {
		open++
		op.File, op.Done = f, func(n int, err error) {
			if open, read = open-1, n; err != nil {
				t.Error(err)
			}
		}
		q.Submit(op)
	}
	drain := func() {
		for q.Flush(); open > 0; q.Flush() {
			wait()
			q.Reap()
		}
	}
	want, long := mem.Aligned(pages*mem.Page), &Op{At: singles * mem.Page, Write: true, Sync: true}
	for i := range pages {
		page := want[i*mem.Page:][:mem.Page]
		if page[0], page[1] = byte(i), byte(i>>8); i < singles {
			submit(&Op{At: int64(i * mem.Page), Buffers: [][]byte{page}, Write: true})
		} else {
			long.Buffers = append(long.Buffers, page)
		}
	}
	submit(long)
	drain()
	got := mem.Aligned(len(want) + mem.Page)
	submit(&Op{Buffers: [][]byte{got}})
	if drain(); !bytes.Equal(got[:read], want) {
		t.Fatalf("read %d bytes, which are not the %d written", read, len(want))
	}
}
