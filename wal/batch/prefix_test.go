package batch

import (
	"bytes"
	"slices"
	"testing"
)

func TestPrefixEndsAtABatchWhereverThePiecesEnd(t *testing.T) {
	batches := [][]byte{plain.batch(events(1, 5)...), plain.batch(events(3, 20)...), plain.batch(events(2, 1)...)}
	all := slices.Concat(batches...)
	for pieceSize := 1; pieceSize <= len(all); pieceSize++ {
		pieces := slices.Collect(slices.Chunk(all, pieceSize))
		for count := 1; count <= len(batches); count++ {
			fits, fewer := slices.Concat(batches[:count]...), slices.Concat(batches[:count-1]...)
			for limit, want := range map[int][]byte{len(fits): fits, len(fits) - 1: fewer} {
				if prefix, size := Prefix(pieces, limit); size != len(want) || !bytes.Equal(slices.Concat(prefix...), want) {
					t.Fatalf("pieces of %d, limit %d: got %d bytes, want %d", pieceSize, limit, size, len(want))
				}
			}
		}
	}
}
