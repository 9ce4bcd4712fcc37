package meta

import (
	"encoding/binary"
	"math/rand/v2"

	"millrace/shard/id"
)

// A topic's id is a random UUID but for bytes 1 to 5, which hold its serial: its place in the order of creation. So the
// id alone tells a topic that was deleted, however long ago, from one that a snapshot has yet to hear of.
const (
	serialShift = 16
	serialMask  = 1<<40 - 1
)

// NewTopicID draws the id for the topic with that serial.
func NewTopicID(r *rand.Rand, serial int64) id.UUID {
	u := id.NewUUID(r)
	random := binary.BigEndian.Uint64(u[:]) &^ (serialMask << serialShift)
	binary.BigEndian.PutUint64(u[:], random|uint64(serial&serialMask)<<serialShift)
	return u
}

// Serial returns a topic's place in the order of creation.
func Serial(topic id.UUID) int64 {
	return int64(binary.BigEndian.Uint64(topic[:]) >> serialShift & serialMask)
}

// ShardOf returns the shard that owns a partition on a node with that many. A topic's partitions go round the shards in
// turn, from one that its id picks.
func ShardOf(p id.Partition, shards int) int {
	return int((binary.BigEndian.Uint32(p.Topic[12:])>>1 + uint32(p.Number)) % uint32(shards))
}
