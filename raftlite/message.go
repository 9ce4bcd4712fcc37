package raftlite

import (
	"time"

	"millrace/shard/id"
)

// TickInterval is the unit of all the timeouts.
const TickInterval = 100 * time.Millisecond

// Kind says what a Message is, and so what its fields mean.
type Kind uint8

// The kinds of message.
const (
	// PreVote asks whether a Vote in Term would be granted, to a log that ends at Index and LogTerm.
	PreVote Kind = iota + 1
	PreVoteReply
	Vote
	VoteReply
	// Batches has Width offsets of batches that follow Index and LogTerm. Commit is the leader's, and every member has the
	// log up to Floor.
	Batches
	// Control is Batches for one control entry.
	Control
	// Notice is Batches with none, and Probe is a Notice that is answered at once.
	Notice
	Probe
	// Reply answers a leader's Round. Commit is how far the follower durably has the leader's log. If it is Refused, Index
	// and LogTerm are the last place where the logs could agree.
	Reply
	// RefillBegin has the follower drop its log, RefillBatches brings it the leader's, and RefillEnd the state that they
	// add up to. In each, Index is the offset that the copy has reached.
	RefillBegin
	RefillBatches
	RefillEnd
	// TakeOver has a follower campaign at once, and Resign tells it that it has no leader.
	TakeOver
	Resign
	// Wake asks a leader to probe the sender, or a candidate to ask it again.
	Wake
	// Prefer and AskRecovery are Group.Prefer and Group.Recover, from any node.
	Prefer
	AskRecovery
	// Recovery asks a survivor to yield to a log that ends at Index and LogTerm.
	Recovery
	RecoveryReply

	// LastKind is the highest kind.
	LastKind = RecoveryReply
)

// Flags qualify a reply.
type Flags uint8

// The flags.
const (
	Refused Flags = 1 << iota
	// Busy means that the follower can store nothing now.
	Busy
	// Hollow means that only a refill can bring it up to date.
	Hollow
	// Damaged means that it would like one.
	Damaged
	// Unplaced means that it does not know its topic yet, and so could not lead.
	Unplaced
)

// Message goes from one replica of a group to another.
type Message struct {
	Kind          Kind
	Flags         Flags
	Term, LogTerm id.Term
	// Round tells the answers to a leader's latest try from those to earlier ones.
	Round                int32
	Index, Commit, Floor id.Index
	Width                int64
	Payload              []byte
}

func (m *Message) has(f Flags) bool { return m.Flags&f != 0 }

func refusedUnless(granted bool) Flags {
	if granted {
		return 0
	}
	return Refused
}

// Absent returns the answer, if one is due, of a node that has no replica of the group.
func Absent(m *Message, announced id.Term) (Message, bool) {
	return Message{Kind: RecoveryReply, Term: announced}, m.Kind == Recovery
}
