package raftlite

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/shard/id"
)

// Position is the place after an entry: its index and term, and the offset that the next record gets.
type Position struct {
	Index  id.Index
	Offset id.Offset
	Term   id.Term
}

// Entry is a control entry. It counts one index and has no offset. Every term begins with one.
type Entry struct {
	Position
	Members *Members // nil unless it changes them
	Data    []byte   // the owner's
}

// Encode returns the bytes that are stored and sent. The index and the offset follow from where they lie.
func (e *Entry) Encode() []byte {
	dst := kbin.AppendBool(kbin.AppendVarint(nil, int32(e.Term)), e.Members != nil)
	if e.Members != nil {
		dst = e.Members.appendTo(dst)
	}
	return append(dst, e.Data...)
}

func decodeEntry(raw []byte) (Entry, error) {
	r := kbin.Reader{Src: raw}
	e := Entry{Position: Position{Term: id.Term(r.Varint())}}
	if r.Bool() {
		e.Members = readMembers(&r)
	}
	if !r.Ok() {
		return e, fmt.Errorf("control entry %.100x does not decode", raw)
	}
	if len(r.Src) > 0 {
		e.Data = bytes.Clone(r.Src)
	}
	return e, nil
}

// Outline is a log less its batches: where it ends, and the control entries since its base. What lies at or below the
// base is committed, and can reach another replica only by a refill.
type Outline struct {
	base, last Position
	members    *Members // at the base
	current    *Members // at the end
	entries    []Entry
	commit     id.Index // as far as the owner has applied
	// hollow means that the batches were dropped for a refill. The rest stays as it was, for the replica to vote by.
	hollow bool
}

// NewOutline returns that of an empty log.
func NewOutline(founders []id.Member) Outline {
	start, members := Position{Term: id.NoTerm}, &Members{Voters: founders}
	return Outline{base: start, last: start, members: members, current: members}
}

// Last is the end of the log.
func (o *Outline) Last() Position { return o.last }

// Applied is the index of the last call of Apply.
func (o *Outline) Applied() id.Index { return o.commit }

// Hollow reports whether the log waits for a refill.
func (o *Outline) Hollow() bool { return o.hollow }

// Emptied returns the outline of a new log that has this one's members.
func (o *Outline) Emptied() Outline {
	empty := NewOutline(nil)
	empty.members, empty.current = o.current, o.current
	return empty
}

// SetHollow records that the batches were dropped.
func (o *Outline) SetHollow() { o.hollow = true }

// Members is the membership in force.
func (o *Outline) Members() *Members { return o.current }

// MembersSince is the index of the last change of membership, or else the base.
func (o *Outline) MembersSince() id.Index {
	_, since := o.membersAt(o.last.Index)
	return since
}

// membersAt returns the membership at an index, and where it began or else the base.
func (o *Outline) membersAt(index id.Index) (*Members, id.Index) {
	for i := o.count(index) - 1; i >= 0; i-- {
		if e := &o.entries[i]; e.Members != nil {
			return e.Members, e.Index
		}
	}
	return o.members, o.base.Index
}

// Batch takes in a batch that ends before the given offset.
func (o *Outline) Batch(next id.Offset) {
	o.last.Index += id.Index(next - o.last.Offset)
	o.last.Offset = next
}

// Control takes in a control entry.
func (o *Outline) Control(raw []byte) error {
	e, err := decodeEntry(raw)
	if err == nil && e.Term < o.last.Term {
		err = fmt.Errorf("a control entry of term %d follows one of term %d", e.Term, o.last.Term)
	}
	if err == nil {
		e.Index, e.Offset = o.last.Index+1, o.last.Offset
		o.entries, o.last, o.current = append(o.entries, e), e.Position, cmp.Or(e.Members, o.current)
	}
	return err
}

// count returns how many of the entries lie at or below an index.
func (o *Outline) count(index id.Index) int {
	if n := len(o.entries); n == 0 || o.entries[n-1].Index <= index {
		return n
	}
	return sort.Search(len(o.entries), func(i int) bool { return o.entries[i].Index > index })
}

// after returns the position that follows the first n entries.
func (o *Outline) after(n int) Position {
	if n == 0 {
		return o.base
	}
	return o.entries[n-1].Position
}

// At returns the position of an index from the base to the end.
func (o *Outline) At(index id.Index) Position {
	p := o.after(o.count(index))
	return Position{index, p.Offset + id.Offset(index-p.Index), p.Term}
}

// endOfTerm returns the last index whose term is at most the given one, or -1 if that lies below the base.
func (o *Outline) endOfTerm(term id.Term) id.Index {
	switch i := sort.Search(len(o.entries), func(i int) bool { return o.entries[i].Term > term }); {
	case term < o.base.Term:
		return -1
	case i < len(o.entries):
		return o.entries[i].Index - 1
	}
	return o.last.Index
}

// Apply returns the control entries that are newly committed by an index. They are valid until the outline next changes.
func (o *Outline) Apply(commit id.Index) []Entry {
	from := o.count(o.commit)
	o.commit = max(o.commit, commit)
	return o.entries[from:o.count(o.commit)]
}

// Truncate drops all after a position.
func (o *Outline) Truncate(to Position) {
	if to.Index < o.commit {
		panic(fmt.Sprintf("raftlite: a log committed to %d was truncated to %d", o.commit, to.Index))
	}
	o.entries, o.last = slices.Delete(o.entries, o.count(to.Index), len(o.entries)), to
	o.current, _ = o.membersAt(to.Index)
}

// fold moves the base up to an index, as far as that is applied.
func (o *Outline) fold(index id.Index) {
	if index = min(index, o.commit); index > o.base.Index {
		n, base := o.count(index), o.At(index)
		o.members, _ = o.membersAt(index)
		o.base, o.entries = base, slices.Delete(o.entries, 0, n)
	}
}

// FoldBelow says that the batches below an offset may be gone or compacted.
func (o *Outline) FoldBelow(offset id.Offset) {
	if offset > o.base.Offset {
		p := o.after(sort.Search(len(o.entries), func(i int) bool { return o.entries[i].Offset >= offset }))
		o.fold(p.Index + id.Index(offset-p.Offset))
	}
}

// AppendTo appends the outline to dst.
func (o *Outline) AppendTo(dst []byte) []byte {
	for _, n := range []int64{int64(o.base.Index), int64(o.base.Offset), int64(o.base.Term), int64(o.last.Offset), int64(o.commit)} {
		dst = kbin.AppendVarlong(dst, n)
	}
	dst = kbin.AppendVarint(o.members.appendTo(kbin.AppendBool(dst, o.hollow)), int32(len(o.entries)))
	for i := range o.entries {
		dst = kbin.AppendVarintBytes(kbin.AppendVarlong(dst, int64(o.entries[i].Offset)), o.entries[i].Encode())
	}
	return dst
}

var errOutline = errors.New("a log's outline does not decode")

// ReadOutline reads what AppendTo wrote.
func ReadOutline(r *kbin.Reader) (Outline, error) {
	base := Position{id.Index(r.Varlong()), id.Offset(r.Varlong()), id.Term(r.Varlong())}
	end := id.Offset(r.Varlong())
	o := Outline{base: base, last: base, commit: id.Index(r.Varlong()), hollow: r.Bool(), members: readMembers(r)}
	o.current = o.members
	for n := r.Varint(); n > 0 && r.Ok(); n-- {
		offset := id.Offset(r.Varlong())
		if offset < o.last.Offset {
			return o, errOutline
		}
		o.Batch(offset)
		if err := o.Control(r.VarintBytes()); err != nil {
			return o, err
		}
	}
	if !r.Ok() || end < o.last.Offset {
		return o, errOutline
	}
	if o.Batch(end); o.commit < base.Index || o.commit > o.last.Index {
		return o, errOutline
	}
	return o, nil
}
