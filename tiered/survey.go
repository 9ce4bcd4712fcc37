package tiered

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"

	"millrace/shard/id"
	"millrace/tiered/objstore"
)

// Surveyed is what the bucket alone tells of a partition.
type Surveyed struct {
	Published
	Found    bool     // there is a manifest or an object that can be read
	MaxTerm  id.Term  // of all keys and epochs
	Problems []string // what is damaged or missing
}

// Survey finds the best cover of a partition's offsets, from the newest good manifest and the footers of the objects that
// it does not name. Every object holds only committed records, and is made of what was current when it was begun. So where
// objects overlap the newest is right, even if it was never committed, and an older one may hold keys deleted since.
func Survey(store objstore.Store, place Place) (*Surveyed, error) {
	places, err := lineage(store, place)
	if err != nil {
		return nil, err
	}
	footers := map[objstore.Entry]*Index{}
	var problems []string
	for n := 1; ; n++ {
		l := look{store: store, footers: footers}
		switch err := l.run(places); {
		case errors.Is(err, objstore.ErrNotFound) && n < maxLooks:
		case err != nil:
			return nil, err
		case len(l.Problems) == 0 || slices.Equal(l.Problems, problems) || n == maxLooks:
			return &l.Surveyed, nil
		default:
			// A listing that overlaps a merge may miss both the inputs and the output.
			problems = l.Problems
		}
	}
}

// candidate is an object that may serve its offsets.
type candidate struct {
	Object
	depth int // of its folder in the lineage
	stamp
	footer  *Index // nil if the manifest names it
	missing bool
}

// look is one reading of the folders.
type look struct {
	Surveyed
	store      objstore.Store
	footers    map[objstore.Entry]*Index // kept from one look to the next
	candidates []candidate
	lost       []Object // named by the manifest, and not there
}

func (l *look) run(places []Place) error {
	listings := make([][]objstore.Entry, len(places))
	for depth, place := range places {
		var err error
		if listings[depth], err = l.store.List(place.Folder()); err != nil {
			return err
		}
		if err := l.readManifest(listings[depth]); err != nil {
			return err
		}
	}
	if err := l.gather(places, listings); err != nil {
		return err
	}
	slices.SortStableFunc(l.candidates, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.depth, b.depth), b.compare(a.stamp)) })
	if !l.Found && len(l.candidates) > 0 {
		l.Found, l.Description = true, l.candidates[0].footer.Description
	}
	l.settle(cover(l.candidates, l.Start))
	return nil
}

// tolerate turns damage into a problem.
func (l *look) tolerate(err error) error {
	if errors.Is(err, ErrCorrupt) {
		l.Problems = append(l.Problems, err.Error())
		return nil
	}
	return err
}

// readManifest takes the newest good one of a folder, unless an heir had one.
func (l *look) readManifest(listing []objstore.Entry) error {
	for _, m := range newestFirst(listing, manifestSuffix) {
		if l.MaxTerm = max(l.MaxTerm, m.term); l.Found {
			break
		}
		if p, err := fetchSealed(l.store, m.Entry, kindManifest, decoder.published); err == nil {
			l.Published, l.Found = p, true
		} else if err = l.tolerate(err); err != nil {
			return err
		}
	}
	return nil
}

// gather makes candidates of the objects that the manifest names, and of the others.
func (l *look) gather(places []Place, listings [][]objstore.Entry) error {
	sizes := map[string]int64{} // -1 until the named key is found
	for i := range l.Objects {
		sizes[l.Objects[i].Key] = -1
	}
	for depth, listing := range listings {
		for _, e := range newestFirst(listing, dataSuffix) {
			if l.MaxTerm = max(l.MaxTerm, e.term); sizes[e.Key] < 0 {
				sizes[e.Key] = e.Size
			} else if err := l.tolerate(l.discover(e, depth)); err != nil {
				return err
			}
		}
	}
	for _, o := range l.Objects {
		c := candidate{Object: o, missing: sizes[o.Key] != o.Size}
		c.stamp, _ = stampOf(o.Key)
		c.depth = max(slices.IndexFunc(places, func(p Place) bool { return strings.HasPrefix(o.Key, p.Folder()) }), 0)
		// An older object may stand in for a missing one, unless compaction could have deleted keys that it holds.
		if !c.missing || o.CleanedAt != 0 {
			l.candidates = append(l.candidates, c)
		}
		if c.missing && o.Next > l.Start {
			l.lost = append(l.lost, o)
		}
	}
	return nil
}

func (l *look) discover(e stamped, depth int) error {
	x := l.footers[e.Entry]
	if x == nil {
		var err error
		if x, err = discover(l.store, e.Entry); err != nil {
			return err
		}
		x.Marks, x.Sums = nil, nil
		l.footers[e.Entry] = x
	}
	c := candidate{Object: x.Object, depth: depth, stamp: e.stamp, footer: x}
	c.Key, c.Size = e.Key, e.Size
	l.Start, l.candidates = max(l.Start, x.Start), append(l.candidates, c)
	return nil
}

// cover gives each offset from start on to the first candidate that has it, and returns the pieces in order.
func cover(candidates []candidate, start id.Offset) (pieces []candidate) {
	var edges []id.Offset
	for i := range candidates {
		edges = append(edges, candidates[i].Base, candidates[i].Next)
	}
	slices.Sort(edges)
	edges = slices.Compact(edges)
	owners := make([]*candidate, len(edges)) // of the offsets from each edge to the next
	for i := range slices.Backward(candidates) {
		c := &candidates[i]
		for k, _ := slices.BinarySearch(edges, c.Base); edges[k] < c.Next; k++ {
			owners[k] = c
		}
	}
	for from, to := 0, 1; to < len(edges); to++ {
		if c := owners[from]; c != owners[to] {
			if c != nil && !c.missing && edges[to] > start {
				piece := *c
				piece.Object = c.clip(edges[from], edges[to])
				pieces = append(pieces, piece)
			}
			from = to
		}
	}
	return pieces
}

// settle makes the result of the pieces.
func (l *look) settle(pieces []candidate) {
	for _, e := range l.Epochs {
		l.MaxTerm = max(l.MaxTerm, e.Term)
	}
	// Beyond its end the manifest's epochs are of a log that may have been lost since, so the footers have the say.
	l.Epochs = slices.DeleteFunc(l.Epochs, func(e Epoch) bool { return e.First >= l.End })
	l.Objects = nil
	for i := range pieces {
		if p := &pieces[i]; p.footer == nil || l.follow(p) {
			l.Objects = append(l.Objects, p.Object)
		}
	}
	l.reportGaps()
	if len(l.Objects) > 0 {
		l.Start, l.End = max(l.Start, l.Objects[0].Base), max(l.End, l.Objects[len(l.Objects)-1].Next)
	}
	l.End = max(l.End, l.Start)
	if first := l.epochOf(l.Start); first >= 0 {
		l.Epochs = l.Epochs[first:]
		l.Epochs[0].First = l.Start
	}
}

func (l *look) epochOf(offset id.Offset) int {
	return sort.Search(len(l.Epochs), func(i int) bool { return l.Epochs[i].First > offset }) - 1
}

// follow takes in the epochs of a piece. It refuses one that a leader from before a forced recovery added to a history
// that has gone on without it.
func (l *look) follow(p *candidate) bool {
	epochs := p.footer.Epochs
	if i := l.epochOf(p.Base); i >= 0 && len(epochs) > 0 && max(p.term, epochs[len(epochs)-1].Term) < l.Epochs[i].Term {
		return false
	}
	for _, e := range epochs {
		l.MaxTerm = max(l.MaxTerm, e.Term)
		if n := len(l.Epochs); e.First < p.Next && (n == 0 || e.Term > l.Epochs[n-1].Term && e.First > l.Epochs[n-1].First) {
			l.Epochs = append(l.Epochs, e)
		}
	}
	return true
}

// reportGaps names the offsets that should be in the bucket, and that no object serves.
func (l *look) reportGaps() {
	from, to := maxOffset, id.Offset(0)
	if len(l.lost) > 0 {
		from, to = max(l.lost[0].Base, l.Start), l.lost[len(l.lost)-1].Next
	}
	gap := func(to id.Offset) {
		if from < to {
			l.Problems = append(l.Problems, fmt.Sprintf("offsets %d to %d are lost: their object is missing or damaged", from, to-1))
		}
	}
	for i := range l.Objects {
		gap(l.Objects[i].Base)
		from = l.Objects[i].Next
	}
	gap(to)
}
