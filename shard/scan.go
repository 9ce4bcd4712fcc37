package shard

import (
	"errors"
	"fmt"
	"slices"

	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/wal"
	"millrace/wal/batch"
)

const (
	scanBytes = 1 << 20
	// maxScans bounds the memory of a request that looks up a time in thousands of partitions.
	maxScans = 8
)

var errGone = errors.New("the replica was deleted or is being rewritten, or the broker is stopping")

type scans struct {
	running int
	waiting []*scan
}

// scan shows a replica's committed batches to a function on a worker.
type scan struct {
	replica *Replica
	reader  wal.Reader
	refills int
	from    id.Offset
	seek    func(from id.Offset) (id.Offset, bool) // skips what need not be visited
	visit   func(batch.Batch) (more bool, err error)
	done    func(error)
}

func (r *Replica) scan(seek func(id.Offset) (id.Offset, bool), visit func(batch.Batch) (bool, error), done func(error)) {
	s := r.shard
	sc := &scan{replica: r, refills: r.refills, seek: seek, visit: visit, done: done}
	sc.reader = wal.Reader{Loan: mem.Loan{Budget: &s.lending.Budget}, Loaded: func() { s.Send(s, sc.step) }}
	s.scans.waiting = append(s.scans.waiting, sc)
	s.startScan()
}

func (s *Shard) startScan() {
	if q := &s.scans; q.running < maxScans && len(q.waiting) > 0 {
		s.Send(s, q.waiting[0].step)
		q.running, q.waiting = q.running+1, q.waiting[1:]
	}
}

func (sc *scan) step() {
	r := sc.replica
	if r.dropped || r.shard.stopping || r.refills != sc.refills || !r.raft.Whole() {
		sc.finish(errGone)
		return
	}
	from, ok := sc.seek(max(sc.from, r.local()))
	if !ok || from >= r.high {
		sc.finish(nil)
		return
	}
	result := r.log.Read(&sc.reader, wal.Range{From: from, Limit: r.high, MaxBytes: scanBytes, AtLeastOne: true})
	if result.Cold {
		return
	} else if result.Bytes == 0 {
		sc.finish(result.Err)
		return
	}
	var err error
	more := true
	r.shard.Compute(func() {
		for b := range batch.Split(slices.Concat(sc.reader.Slices...)) {
			if !b.Intact() {
				more, err = false, fmt.Errorf("%w: the batch at offset %d fails its checksum", wal.ErrDamaged, b.BaseOffset())
				return
			}
			if more, err = sc.visit(b); !more {
				return
			}
		}
	}, func() {
		if sc.from = result.Next; !more {
			sc.finish(err)
			return
		}
		r.shard.giveBack(&sc.reader)
		sc.step()
	})
}

func (sc *scan) finish(err error) {
	s := sc.replica.shard
	if errors.Is(err, wal.ErrDamaged) && sc.refills == sc.replica.refills {
		sc.replica.damage(err)
	}
	s.giveBack(&sc.reader)
	s.scans.running--
	s.startScan()
	sc.done(err)
}

func (r *Replica) scanFrom(first id.Offset, visit func(batch.Batch) (bool, error), done func(error)) {
	r.scan(func(from id.Offset) (id.Offset, bool) { return max(from, first), true }, visit, done)
}

// replay loads a state machine, on a worker, from the committed records of one of the broker's own logs, and says how far
// it came. Damage can be refilled from another replica. The node cannot serve after any other error, so that stops it.
func (r *Replica) replay(name string, from id.Offset, load func(key, value []byte) error, done func(next id.Offset, damaged bool)) {
	// A compaction could take a tombstone away between the reading of its key and of itself.
	r.replays++
	next := from
	r.scanFrom(from, func(b batch.Batch) (bool, error) {
		var loadErr error
		err := b.Records(func(record batch.Record) bool {
			loadErr = load(record.Key, record.Value)
			return loadErr == nil
		})
		next, err = b.NextOffset(), errors.Join(err, loadErr)
		return err == nil, err
	}, func(err error) {
		switch r.replays--; {
		case err == nil || r.dropped || errors.Is(err, errGone):
			done(next, false)
		case errors.Is(err, wal.ErrDamaged) && !slices.Equal(r.state.Outline.Members().Voters, []id.Member{r.shard.Self}):
			done(next, true)
		default:
			r.shard.Fail(fmt.Errorf("loading partition %d of %s: %w", r.log.Partition().Number, name, err))
		}
	})
}
