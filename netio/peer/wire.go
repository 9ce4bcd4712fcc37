// Package peer is the protocol between nodes: one shard's connections to the others, their liveness and their flow control.
//
// Each shard dials every other node once, and sends all that it has for that node over that Link. The other end is an
// Inbound, on which only the welcome and beats travel back. Both ends beat every tick and close the connection when they
// hear nothing, so a failure in either direction is seen by both. Nothing is lost or reordered while a connection lasts.
//
// A frame is its size (4 bytes), "MP", the version and the type. docs/formats.md has the rest. A Mesh and all that it
// hands out belong to one shard.
package peer

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/raftlite"
	"millrace/shard/id"
)

const (
	magic    = "MP"
	version  = 1
	headSize = 4
	// maxHello is the limit before a node has said who it is, and maxFrame the limit after.
	maxHello  = 64 << 10
	maxFrame  = 1 << 30
	maxShards = 1 << 12
)

// Type is what a frame holds.
type Type uint8

// The types of frame. Those from Raft on are Envelopes.
const (
	typeHello Type = iota + 1
	typeBeat
	// Raft is a message of a partition's group.
	Raft
	// Announce says that the sender leads a partition in Term, with the ISR as its Payload, or with none no longer does.
	Announce
	// Request asks the controller for the decision in its Payload, and Response answers that Round. Index is the offset
	// in the controller's log that shows the effect. It is Refused by a node that does not lead.
	Request
	Response
	// Seen tells the controller that the sender serves by its log up to the offset in Index.
	Seen
)

// Hello opens a connection, and the other node's Hello answers it.
type Hello struct {
	id.Member
	id.Identity
	// Boot is drawn at each start.
	Boot    uint64             `json:"boot,string"`
	Shard   int                `json:"shard"`
	Shards  int                `json:"shards"`
	Address string             `json:"address"`
	Voters  map[id.Node]string `json:"voters"`
	// Window is how many bytes of entries may be on their way to the sender over this connection.
	Window int64 `json:"window"`
	// Asking means that the dialer wants only the answer. It may have a link to this node already, which must stay.
	Asking bool `json:"asking,omitempty"`
}

// Envelope is a message about a partition.
type Envelope struct {
	Type      Type
	Partition id.Partition
	raftlite.Message
}

// Cost is the credit that the envelope uses.
func (e *Envelope) Cost() int64 {
	if e.Type == Raft && (e.Kind == raftlite.Batches || e.Kind == raftlite.RefillBatches) {
		return int64(len(e.Payload))
	}
	return 0
}

var errMalformed = errors.New("a frame does not decode")

func openFrame(dst []byte, t Type) []byte {
	return append(append(kbin.AppendInt32(dst[:0], 0), magic...), version, byte(t))
}

// closeFrame sets the size of a frame that more bytes will follow.
func closeFrame(frame []byte, more int) []byte {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4+more))
	return frame
}

func admit(head []byte, size, limit int) error {
	switch {
	case string(head[:2]) != magic:
		return errors.New("it does not speak Millrace's peer protocol; clients belong on the other listeners")
	case head[2] != version:
		return fmt.Errorf("it speaks version %d of the peer protocol, and this build speaks %d", head[2], version)
	case size > limit:
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", size, limit)
	}
	return nil
}

// encode returns an envelope's frame up to its payload, which is of the given length.
func encode(dst []byte, t Type, p id.Partition, m *raftlite.Message, payload int) []byte {
	dst = append(append(openFrame(dst, t), p.Topic[:]...), byte(m.Kind), byte(m.Flags))
	for _, n := range [...]int64{int64(p.Number), int64(m.Term), int64(m.LogTerm), int64(m.Round), int64(m.Index), int64(m.Commit), int64(m.Floor), m.Width} {
		dst = kbin.AppendVarlong(dst, n)
	}
	return closeFrame(dst, payload)
}

// decode reads a frame without its size. The payload aliases it.
func decode(frame []byte, e *Envelope) error {
	r := kbin.Reader{Src: frame[headSize:]}
	e.Type, e.Partition.Topic, e.Kind, e.Flags = Type(frame[3]), r.Uuid(), raftlite.Kind(r.Int8()), raftlite.Flags(r.Int8())
	e.Partition.Number, e.Term, e.LogTerm, e.Round = r.Varint(), id.Term(r.Varint()), id.Term(r.Varint()), r.Varint()
	e.Index, e.Commit, e.Floor, e.Width = id.Index(r.Varlong()), id.Index(r.Varlong()), id.Index(r.Varlong()), r.Varlong()
	if e.Payload = r.Src; !r.Ok() || e.Type < Raft || e.Type > Seen || e.Type == Raft && (e.Kind == 0 || e.Kind > raftlite.LastKind) ||
		min(e.Index, e.Commit, e.Floor, id.Index(e.Width), id.Index(e.Partition.Number)) < 0 {
		return errMalformed
	}
	return nil
}

// AppendNodes encodes an ISR.
func AppendNodes(dst []byte, nodes []id.Node) []byte {
	for _, node := range nodes {
		dst = kbin.AppendVarint(dst, int32(node))
	}
	return dst
}

// Nodes decodes an ISR.
func Nodes(payload []byte) (nodes []id.Node) {
	for r := (kbin.Reader{Src: payload}); len(r.Src) > 0; {
		if node := id.Node(r.Varint()); r.Ok() {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// PreambleSize is the length of what a dialer sends before any frame, for the other node to choose a shard by.
const PreambleSize = 4

// Preamble names the dialing shard.
func Preamble(shard int) []byte { return binary.BigEndian.AppendUint16([]byte(magic), uint16(shard)) }

// ReadPreamble returns the shard that a preamble names.
func ReadPreamble(b [PreambleSize]byte) (shard int, ok bool) {
	return int(binary.BigEndian.Uint16(b[2:])), string(b[:2]) == magic
}
