package partition

import (
	"millrace/raftlite"
	"millrace/shard/id"
	"millrace/tiered"
)

// TierChange is the control entry that changes the manifest.
func TierChange(term id.Term, c *tiered.Change) []byte {
	e := raftlite.Entry{Position: raftlite.Position{Term: term}, Data: c.AppendTo(appendNumbers(nil, tierChange))}
	return e.Encode()
}

func (s *State) changeTier(at raftlite.Position, data []byte) {
	c, err := tiered.ReadChange(data)
	var removed []tiered.Object
	fits := err == nil
	if fits {
		removed, fits = s.Tier.Apply(c)
	}
	if s.removed = append(s.removed, removed...); !fits {
		s.misfits++
		return
	}
	if c.Replace && c.End > at.Offset {
		// The bucket knows more than the log, which goes on from its end.
		s.skipped, s.epochs = c.End, nil
		for _, e := range c.Epochs {
			s.beginEpoch(e.Term, e.First)
		}
		s.beginEpoch(at.Term, c.End)
	}
	if !c.Replace {
		c.Start = 0
	}
	// The start may have passed an object while it was being uploaded.
	s.moveStart(min(c.Start, max(c.End, at.Offset)))
}

// Changes counts the entries applied that moved the start or changed the manifest, and Misfits the changes that came to
// nothing. Neither is stored.
func (s *State) Changes() int { return s.changes }

// Misfits is described with Changes.
func (s *State) Misfits() int { return s.misfits }

// TakeRemoved returns the objects that have left the manifest since the last call.
func (s *State) TakeRemoved() []tiered.Object {
	removed := s.removed
	s.removed = nil
	return removed
}

// Evictable is the offset below which no replica needs its own copy. A topic that was compacted before it was tiered must
// first be uploaded whole.
func (s *State) Evictable() id.Offset {
	if t := &s.Tier; len(t.Objects) > 0 && t.End >= t.Since {
		return t.End
	}
	return 0
}

// RemoteBelow is the offset below which only the bucket is right, whatever the disk holds.
func (s *State) RemoteBelow() id.Offset { return max(s.skipped, s.Tier.Cleaned) }

// Epochs returns the leader epochs.
func (s *State) Epochs() []tiered.Epoch {
	epochs := make([]tiered.Epoch, len(s.epochs))
	for i, e := range s.epochs {
		epochs[i] = tiered.Epoch{Term: e.term, First: e.first}
	}
	return epochs
}
