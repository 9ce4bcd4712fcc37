// Package id gives offsets, terms and identities types of their own, so that they cannot be mixed up.
package id

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// Offset is a Kafka offset: the number of a record in its partition.
type Offset int64

// Index is a Raft log position: the next offset plus the control entries so far. No client sees one.
type Index int64

// Term is a Raft term, which clients see as the leader epoch.
type Term int32

// Node is a broker's node.id.
type Node int32

// Producer is the id of an idempotent producer.
type Producer int64

// The values that stand for "none", as on the wire.
const (
	NoOffset   Offset   = -1
	NoTerm     Term     = -1
	NoNode     Node     = -1
	NoProducer Producer = -1
)

// UUID names a topic, a cluster or a disk. It prints as Kafka prints one.
type UUID [16]byte

// NewUUID draws a version 4 UUID. Like Kafka's, it never prints with a leading dash, which tools would take for a flag.
func NewUUID(r *rand.Rand) UUID {
	for {
		var u UUID
		binary.BigEndian.PutUint64(u[:], r.Uint64())
		binary.BigEndian.PutUint64(u[8:], r.Uint64())
		u[6], u[8] = u[6]&0x0f|0x40, u[8]&0x3f|0x80
		if u.String()[0] != '-' {
			return u
		}
	}
}

func (u UUID) String() string { return base64.RawURLEncoding.EncodeToString(u[:]) }

// MarshalText implements encoding.TextMarshaler.
func (u UUID) MarshalText() ([]byte, error) { return []byte(u.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *UUID) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.DecodeString(string(text))
	if err != nil || len(raw) != len(u) {
		return fmt.Errorf("%q is not a UUID of 22 base64 characters", text)
	}
	copy(u[:], raw)
	return nil
}

// Partition names one partition of one incarnation of a topic.
type Partition struct {
	Topic  UUID
	Number int32
}

// Member is a node with the disk that it has now. A node that comes back with an empty disk has forgotten its votes and
// its entries, so it is another member.
type Member struct {
	Node Node `json:"node"`
	Disk UUID `json:"disk"`
}

// Identity names a cluster, and the members that its controller began with. It is zero until a node has joined one.
type Identity struct {
	Cluster  UUID     `json:"cluster"`
	Founders []Member `json:"founders"`
}

// eraShift leaves each era a million terms.
const eraShift = 20

// Era counts the forced recoveries before a term. Each starts a new era, in which entries that were committed may be gone.
func (t Term) Era() int32 { return int32(max(t, 0)) >> eraShift }

// EraStart returns the first term of t's era.
func (t Term) EraStart() Term { return Term(t.Era()) << eraShift }

// NextEra returns the first term of the era after t's.
func (t Term) NextEra() Term { return t.EraStart() + 1<<eraShift }
