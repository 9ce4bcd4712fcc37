package disk

// Op is one asynchronous read or write. Its buffers must be left alone until Done.
type Op struct {
	File    File
	At      int64
	Buffers [][]byte // a read takes exactly one
	Write   bool
	Sync    bool // the write is on stable storage when it completes
	// Done runs on the queue's shard. n is the number of bytes that a read got.
	Done func(n int, err error)
}

// Queue carries out one shard's reads and writes. They complete in any order.
type Queue interface {
	Submit(op *Op)
	// Reap runs Done for the operations that have completed.
	Reap()
	// Flush starts the operations submitted since the last call.
	Flush()
}

// Runner runs work off the shard, then done on it.
type Runner func(work, done func())

// Submit implements Queue with a blocking call on a worker.
func (run Runner) Submit(op *Op) {
	var n int
	var err error
	run(func() {
		if op.Write {
			err = op.File.WriteAt(op.Buffers, op.At, op.Sync)
		} else {
			n, err = op.File.ReadAt(op.Buffers[0], op.At)
		}
	}, func() { op.Done(n, err) })
}

// Reap implements Queue. Workers post their own completions.
func (Runner) Reap() {}

// Flush implements Queue.
func (Runner) Flush() {}
