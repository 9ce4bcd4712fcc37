package mem

// Budget counts the bytes that one use of memory holds.
type Budget struct {
	Limit, Used int64
}

// Full reports whether the use should take on no more work.
func (b *Budget) Full() bool { return b.Used >= b.Limit }

// Block is a counted reference to aligned memory.
type Block struct {
	Bytes  []byte
	arena  *Arena
	budget *Budget
	page   int32
	refs   int32
	loans  int32
}

// Retain adds a reference.
func (b *Block) Retain() { b.refs++ }

// Shared reports whether anyone but the caller holds a reference.
func (b *Block) Shared() bool { return b.refs > 1 }

// Release drops a reference.
func (b *Block) Release() {
	switch b.refs--; {
	case b.refs == 0:
		b.arena.put(b)
	case b.refs < 0:
		panic("mem: a block was released twice")
	}
}

// Loan keeps blocks alive for a reader outside the log, such as a socket. Budget counts each lent block once, however
// many loans hold it.
type Loan struct {
	Budget *Budget
	blocks []*Block
}

// Add keeps b until Return.
func (l *Loan) Add(b *Block) {
	b.refs++
	if b.loans++; b.loans == 1 {
		l.Budget.Used += int64(len(b.Bytes))
	}
	l.blocks = append(l.blocks, b)
}

// Empty reports whether the loan holds nothing.
func (l *Loan) Empty() bool { return len(l.blocks) == 0 }

// Return gives everything back. The loan may be used again.
func (l *Loan) Return() {
	for _, b := range l.blocks {
		if b.loans--; b.loans == 0 {
			l.Budget.Used -= int64(len(b.Bytes))
		}
		b.Release()
	}
	l.blocks = l.blocks[:0]
}

// Shares is how one shard's slice of memory.bytes is divided. The rest is left to the Go heap.
type Shares struct {
	Requests int64 // frames being received or served
	Tails    int64 // the ends of the logs; half of it may be waiting for the disk
	Cache    int64 // older data read from disk
	Loans    int64 // tail and cache blocks that responses still refer to
	Cloud    int64 // downloads, and uploads on their way
	Heap     int64
}

// Divide splits a shard's memory. A cloud tier takes its part from the tails and the heap.
func Divide(bytes int64, tiered bool) Shares {
	s := Shares{Requests: bytes / 8, Tails: bytes * 3 / 8, Cache: bytes / 8, Loans: bytes / 8, Heap: bytes / 4}
	if tiered {
		s.Cloud, s.Tails, s.Heap = bytes*3/16, bytes/4, bytes*3/16
	}
	return s
}
