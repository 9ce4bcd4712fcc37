package partition

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/tiered"
)

const snapshotVersion = 1

var errSnapshot = errors.New("a partition's snapshot does not decode")

// Snapshot implements wal.Machine. The same bytes end a refill.
func (s *State) Snapshot(dst []byte) []byte {
	dst = s.Outline.AppendTo(appendNumbers(dst, snapshotVersion))
	dst = appendNumbers(s.Tier.AppendTo(dst), int64(s.skipped), int64(s.start), int64(len(s.epochs)))
	for _, e := range s.epochs {
		dst = appendNumbers(dst, int64(e.term), int64(e.first))
	}
	dst = appendNumbers(dst, int64(len(s.producers)))
	for _, pid := range slices.Sorted(maps.Keys(s.producers)) {
		dst = s.producers[pid].appendTo(appendNumbers(dst, int64(pid)))
	}
	dst = appendNumbers(dst, int64(len(s.undo)))
	for i := range s.undo {
		u := &s.undo[i]
		dst = u.before.appendTo(appendNumbers(dst, int64(u.base), int64(u.producer)))
	}
	return dst
}

func (p *producer) appendTo(dst []byte) []byte {
	dst = appendNumbers(dst, int64(p.epoch), p.idleSince, int64(p.count))
	for _, b := range p.recent[:p.count] {
		dst = appendNumbers(dst, int64(b.first), int64(b.last), int64(b.base), b.timestamp)
	}
	return dst
}

func readProducer(r *kbin.Reader) *producer {
	p := &producer{epoch: int16(r.Varlong()), idleSince: r.Varlong()}
	for n := r.Varlong(); n > 0 && r.Ok(); n-- {
		p.remember(stored{int32(r.Varlong()), int32(r.Varlong()), id.Offset(r.Varlong()), r.Varlong()})
	}
	return p
}

// Restore reads a snapshot.
func Restore(snapshot []byte) (*State, error) {
	r := &kbin.Reader{Src: snapshot}
	if version := r.Varlong(); version != snapshotVersion {
		return nil, fmt.Errorf("a partition's snapshot is of version %d, and this build reads %d", version, snapshotVersion)
	}
	outline, err := raftlite.ReadOutline(r)
	if err != nil {
		return nil, err
	}
	manifest, err := tiered.ReadManifest(r)
	if err != nil {
		return nil, err
	}
	s := &State{Outline: outline, Tier: manifest, skipped: id.Offset(r.Varlong()), start: id.Offset(r.Varlong()), producers: map[id.Producer]*producer{}}
	for n := r.Varlong(); n > 0 && r.Ok(); n-- {
		s.epochs = append(s.epochs, epoch{id.Term(r.Varlong()), id.Offset(r.Varlong())})
	}
	for n := r.Varlong(); n > 0 && r.Ok(); n-- {
		pid, p := id.Producer(r.Varlong()), readProducer(r)
		if s.producers[pid] = p; p.count == 0 {
			return nil, errSnapshot
		}
	}
	for n := r.Varlong(); n > 0 && r.Ok(); n-- {
		s.undo = append(s.undo, undo{id.Offset(r.Varlong()), id.Producer(r.Varlong()), *readProducer(r)})
	}
	if !r.Ok() || len(r.Src) > 0 {
		return nil, errSnapshot
	}
	return s, nil
}
