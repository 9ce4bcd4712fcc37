package disk

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The parts of linux/io_uring.h that a ring of reads and writes needs.
const (
	setupTaskrunFlag  = 1 << 9
	setupSingleIssuer = 1 << 12
	setupDeferTaskrun = 1 << 13
	sqTaskrun         = 1 << 2
	enterGetEvents    = 1
	registerFiles     = 2
	registerEventfd   = 4
	opReadv           = 1
	opWritev          = 2
	offsetSQEs        = 0x10000000

	ringEntries = 256
)

type ringParams struct {
	sqEntries, cqEntries, flags uint32
	_                           [7]uint32
	sq                          struct{ head, tail, _, _, flags, _, array, _, _, _ uint32 }
	cq                          struct{ head, tail, _, _, _, cqes, _, _, _, _ uint32 }
}

type sqe struct {
	opcode   uint8
	_        [3]uint8
	fd       int32
	off      int64
	addr     uint64
	length   uint32
	rwFlags  uint32
	userData uint64
	_        [3]uint64
}

type cqe struct {
	userData uint64
	res      int32
	_        uint32
}

// flight is an operation that the kernel holds, and what is left of it.
type flight struct {
	op     *Op
	at     int64
	rest   [][]byte
	iovecs []unix.Iovec
}

// Ring is a Queue on io_uring. Only the thread that made it may use it.
type Ring struct {
	fd                              int
	rings, entries                  []byte
	sqTail, sqFlags, cqHead, cqTail *atomic.Uint32
	sqes                            []sqe
	cqes                            []cqe
	flights                         [ringEntries]flight
	idle                            []uint64 // unused flights
	backlog                         []*Op
	unsubmitted                     uintptr
}

// NewRing makes a ring that signals completions on an eventfd. It needs Linux 6.1, whose deferred completions do not
// interrupt the shard. The ring keeps the directories' locks, so that the next process waits for our last write even if
// this one is killed.
func (o *OS) NewRing(eventfd int) (*Ring, error) {
	p := ringParams{flags: setupSingleIssuer | setupDeferTaskrun | setupTaskrunFlag}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, ringEntries, uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return nil, os.NewSyscallError("io_uring_setup", errno)
	}
	r := &Ring{fd: int(fd)}
	const access, shared = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_SHARED | unix.MAP_POPULATE
	var ringsErr, entriesErr error
	r.rings, ringsErr = unix.Mmap(r.fd, 0, int(max(p.sq.array+4*p.sqEntries, p.cq.cqes+16*p.cqEntries)), access, shared)
	r.entries, entriesErr = unix.Mmap(r.fd, offsetSQEs, int(p.sqEntries)*int(unsafe.Sizeof(sqe{})), access, shared)
	err := errors.Join(ringsErr, entriesErr, r.register(registerEventfd, []int32{int32(eventfd)}), r.register(registerFiles, o.locks))
	if err != nil {
		r.Close()
		return nil, err
	}
	word := func(at uint32) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&r.rings[at])) }
	r.sqTail, r.sqFlags, r.cqHead, r.cqTail = word(p.sq.tail), word(p.sq.flags), word(p.cq.head), word(p.cq.tail)
	r.sqes = unsafe.Slice((*sqe)(unsafe.Pointer(&r.entries[0])), p.sqEntries)
	r.cqes = unsafe.Slice((*cqe)(unsafe.Pointer(&r.rings[p.cq.cqes])), p.cqEntries)
	for i := range p.sqEntries {
		word(p.sq.array + 4*i).Store(i)
		r.idle = append(r.idle, uint64(i))
	}
	return r, nil
}

func (r *Ring) register(what uintptr, fds []int32) error {
	if len(fds) == 0 {
		return nil
	}
	_, _, errno := unix.Syscall6(unix.SYS_IO_URING_REGISTER, uintptr(r.fd), what, uintptr(unsafe.Pointer(&fds[0])), uintptr(len(fds)), 0, 0)
	if errno != 0 {
		return os.NewSyscallError("io_uring_register", errno)
	}
	return nil
}

// Submit implements Queue for files that OS opened.
func (r *Ring) Submit(op *Op) {
	last := len(r.idle) - 1
	if last < 0 {
		r.backlog = append(r.backlog, op)
		return
	}
	slot := r.idle[last]
	r.idle = r.idle[:last]
	f := &r.flights[slot]
	f.op, f.at, f.rest = op, op.At, op.Buffers
	r.push(slot)
}

func (r *Ring) push(slot uint64) {
	f := &r.flights[slot]
	f.iovecs = f.iovecs[:0]
	for _, b := range f.rest[:min(len(f.rest), maxBuffers)] {
		v := unix.Iovec{Base: &b[0]}
		v.SetLen(len(b))
		f.iovecs = append(f.iovecs, v)
	}
	fd, _ := f.op.File.(osFile)
	e := sqe{opcode: opReadv, fd: int32(fd), off: f.at, userData: slot,
		addr: uint64(uintptr(unsafe.Pointer(&f.iovecs[0]))), length: uint32(len(f.iovecs))}
	if f.op.Write {
		e.opcode = opWritev
	}
	if f.op.Sync {
		e.rwFlags = unix.RWF_DSYNC
	}
	tail := r.sqTail.Load()
	r.sqes[tail%ringEntries] = e
	r.sqTail.Store(tail + 1)
	r.unsubmitted++
}

// Flush implements Queue.
func (r *Ring) Flush() {
	for r.unsubmitted > 0 {
		r.unsubmitted -= r.enter(r.unsubmitted, 0, 0)
	}
}

func (r *Ring) enter(submit, wait, flags uintptr) uintptr {
	n, _, errno := unix.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), submit, wait, flags, 0, 0)
	switch errno {
	case 0:
		return n
	case unix.EINTR, unix.EAGAIN:
		return 0
	}
	panic(fmt.Sprintf("disk: io_uring_enter of %d operations: %v", submit, errno))
}

// Reap implements Queue.
func (r *Ring) Reap() {
	// The kernel finishes a bounded number at each call, and can leave the flag set when there are none.
	for r.sqFlags.Load()&sqTaskrun != 0 {
		before := r.cqTail.Load()
		if r.enter(0, 0, enterGetEvents); r.cqTail.Load() == before {
			break
		}
	}
	for head := r.cqHead.Load(); head != r.cqTail.Load(); head++ {
		c := r.cqes[head%uint32(len(r.cqes))]
		r.cqHead.Store(head + 1)
		r.complete(c.userData, int(c.res))
	}
}

func (r *Ring) complete(slot uint64, res int) {
	f := &r.flights[slot]
	op := f.op
	var err error
	if res < 0 {
		res, err = 0, os.NewSyscallError("io_uring", unix.Errno(-res))
	} else if op.Write {
		if f.rest, f.at = after(f.rest, res), f.at+int64(res); len(f.rest) > 0 {
			r.push(slot)
			return
		}
	}
	f.op, f.rest = nil, nil
	r.idle = append(r.idle, slot)
	if len(r.backlog) > 0 {
		next := r.backlog[0]
		r.backlog = r.backlog[1:]
		r.Submit(next)
	}
	op.Done(res, err)
}

// Close frees a ring whose operations have all completed.
func (r *Ring) Close() {
	_, _, _ = unix.Munmap(r.rings), unix.Munmap(r.entries), unix.Close(r.fd)
}
