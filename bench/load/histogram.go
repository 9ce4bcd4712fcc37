package load

import (
	"math"
	"math/bits"
	"time"
)

const (
	precisionBits = 8 // a bucket is at most 1/256 of its value wide
	perDoubling   = 1 << precisionBits
)

// Histogram holds any number of durations in fixed memory, to within 0.4%.
type Histogram struct {
	buckets [(64 - precisionBits) * perDoubling]int64
	count   int64
}

func (h *Histogram) add(d time.Duration) {
	ns := uint64(max(d, 0))
	shift := max(bits.Len64(ns)-precisionBits-1, 0)
	h.buckets[shift*perDoubling+int(ns>>shift)]++
	h.count++
}

func (h *Histogram) merge(other *Histogram) {
	for i, n := range other.buckets {
		h.buckets[i] += n
	}
	h.count += other.count
}

// Percentile is the least duration that p percent of the samples do not exceed, or 0 if there are none.
func (h *Histogram) Percentile(p float64) time.Duration {
	// The nudge keeps 99.9% of 1,000 at rank 999, although 99.9 is not exact in binary.
	rank := int64(math.Ceil(p*float64(h.count)/100 - 1e-6))
	for i, n := range h.buckets {
		if rank -= n; rank <= 0 && n > 0 {
			shift := max(i/perDoubling-1, 0)
			return time.Duration(i-shift*perDoubling+1)<<shift - 1
		}
	}
	return 0
}
