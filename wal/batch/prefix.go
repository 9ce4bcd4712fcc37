package batch

// Prefix returns as many leading batches as fit in limit bytes, and their size. The pieces hold whole batches end to end,
// though a batch may go on from one piece to the next. They are left as they are.
func Prefix(pieces [][]byte, limit int) (prefix [][]byte, size int) {
	var head [prefixSize]byte
	have, start := 0, 0 // the bytes of head that are filled, and where the piece starts
	for _, piece := range pieces {
		for size+have < start+len(piece) {
			if have += copy(head[have:], piece[size+have-start:]); have < prefixSize {
				break
			}
			next := Batch(head[:]).Size()
			if size+next > limit {
				return firstBytes(pieces, size), size
			}
			size, have = size+next, 0
		}
		start += len(piece)
	}
	return pieces, size
}

func firstBytes(pieces [][]byte, n int) (first [][]byte) {
	for ; n > 0; pieces = pieces[1:] {
		piece := pieces[0][:min(n, len(pieces[0]))]
		first, n = append(first, piece), n-len(piece)
	}
	return first
}
