// Package mem owns the memory that holds record bytes: aligned for direct I/O, off the Go heap, and counted against budgets.
//
// An Arena, its Blocks and its Budgets belong to one shard and take no locks. Another goroutine may read a block's bytes
// for as long as the owner holds a reference for it. A block is reused as soon as its last reference goes.
package mem

import (
	"fmt"
	"math/bits"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Page is the size of the smallest block, and the alignment of all direct I/O.
const Page = 4096

const (
	regionOrder = 15 // a region is 2^15 pages, 128 MiB of address space, which the kernel backs only where it is touched
	regionPages = 1 << regionOrder
	hugePage    = 2 << 20
	none        = -1
)

// Arena is a buddy allocator. It prefers the block freed last, which the CPU's cache is likeliest to hold.
type Arena struct {
	mappings [][]byte
	regions  [][]byte
	pages    []link
	free     [regionOrder + 1]int32
	spare    []*Block
}

// link places the first page of a free block in the list of its order.
type link struct {
	next, prev int32
	freeOrder  int8 // order plus one; zero unless a free block starts here
}

// NewArena returns an arena that has mapped nothing yet.
func NewArena() *Arena {
	a := &Arena{}
	for order := range a.free {
		a.free[order] = none
	}
	return a
}

// Close unmaps the arena. No block may be touched afterwards.
func (a *Arena) Close() {
	for _, m := range a.mappings {
		unmap(m)
	}
	a.mappings = nil
}

// Fit returns the size of the block that holds n bytes.
func Fit(n int) int { return Page << bits.Len(uint(max(n, 1)-1)/Page) }

// Alloc returns a block of Fit(n) bytes with one reference, charged to budget. It does not look at the budget's limit:
// whoever takes in new work does that.
func (a *Arena) Alloc(n int, budget *Budget) *Block {
	var b *Block
	if last := len(a.spare) - 1; last >= 0 {
		b, a.spare = a.spare[last], a.spare[:last]
	} else {
		b = &Block{arena: a}
	}
	n = Fit(n)
	b.refs, b.budget = 1, budget
	budget.Used += int64(n)
	if n > regionPages*Page {
		b.page, b.Bytes = none, mapBytes(n)
		return b
	}
	b.page = a.take(orderOf(n))
	at := int(b.page%regionPages) * Page
	b.Bytes = a.regions[b.page/regionPages][at : at+n : at+n]
	return b
}

func orderOf(size int) int { return bits.TrailingZeros(uint(size / Page)) }

func (a *Arena) take(order int) int32 {
	found := order
	for found <= regionOrder && a.free[found] == none {
		found++
	}
	if found > regionOrder {
		found = regionOrder
		a.grow()
	}
	page := a.free[found]
	a.unlink(page, found)
	for found > order {
		found--
		a.link(page+1<<found, found)
	}
	return page
}

func (a *Arena) put(b *Block) {
	b.budget.Used -= int64(len(b.Bytes))
	if page, order := b.page, orderOf(len(b.Bytes)); page == none {
		unmap(b.Bytes)
	} else {
		for ; order < regionOrder && int(a.pages[page^1<<order].freeOrder) == order+1; order++ {
			a.unlink(page^1<<order, order)
			page &^= 1 << order
		}
		a.link(page, order)
	}
	b.Bytes = nil
	a.spare = append(a.spare, b)
}

func (a *Arena) link(page int32, order int) {
	head := a.free[order]
	a.pages[page] = link{next: head, prev: none, freeOrder: int8(order + 1)}
	if head != none {
		a.pages[head].prev = page
	}
	a.free[order] = page
}

func (a *Arena) unlink(page int32, order int) {
	l := a.pages[page]
	if l.prev == none {
		a.free[order] = l.next
	} else {
		a.pages[l.prev].next = l.next
	}
	if l.next != none {
		a.pages[l.next].prev = l.prev
	}
	a.pages[page].freeOrder = 0
}

func (a *Arena) grow() {
	m := mapBytes(regionPages*Page + hugePage)
	a.mappings = append(a.mappings, m)
	a.regions = append(a.regions, alignTo(m, hugePage))
	first := int32(len(a.pages))
	a.pages = append(a.pages, make([]link, regionPages)...)
	a.link(first, regionOrder)
}

func mapBytes(n int) []byte {
	m, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		panic(fmt.Sprintf("mem: cannot map %d bytes: %v", n, err))
	}
	// Huge pages make pinning for direct I/O cheaper. A kernel without them refuses, which costs only speed.
	_ = unix.Madvise(m, unix.MADV_HUGEPAGE)
	return m
}

func unmap(m []byte) {
	if err := unix.Munmap(m); err != nil {
		panic(fmt.Sprintf("mem: cannot unmap %d bytes: %v", len(m), err))
	}
}

func alignTo(b []byte, to uintptr) []byte {
	return b[-uintptr(unsafe.Pointer(unsafe.SliceData(b)))&(to-1):]
}

// Aligned returns zeroed heap memory fit for direct I/O, of n bytes rounded up to whole pages. It is for workers and
// start-up, which have no arena.
func Aligned(n int) []byte {
	n = RoundUp(n)
	return alignTo(make([]byte, n+Page), Page)[:n:n]
}

// RoundUp rounds n up to whole pages.
func RoundUp[N ~int | ~int64](n N) N { return (n + Page - 1) &^ (Page - 1) }

// RoundDown rounds n down to whole pages.
func RoundDown[N ~int | ~int64](n N) N { return n &^ (Page - 1) }
