package ledger

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"
)

const tagBytes = 16

// tag names a record, and settles every byte of its value.
type tag struct {
	producer, partition uint16
	size                uint32
	number              uint64 // counts the producer's records for the partition, from 0
}

// filler is what values are cut from, each at a place of its own.
var filler = func() []byte {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
	return noise
}()

func (t tag) filling() []byte {
	at := (t.number*7919 + uint64(t.producer)*104729 + uint64(t.partition)*15013) % uint64(len(filler)-int(t.size))
	return filler[at:][:t.size]
}

func (t tag) record() *kgo.Record {
	value := binary.BigEndian.AppendUint16(make([]byte, 0, tagBytes+t.size), t.producer)
	value = binary.BigEndian.AppendUint16(value, t.partition)
	value = binary.BigEndian.AppendUint32(value, t.size)
	value = binary.BigEndian.AppendUint64(value, t.number)
	return &kgo.Record{Partition: int32(t.partition), Value: append(value, t.filling()...)}
}

func (t tag) String() string { return fmt.Sprintf("record %d of producer %d", t.number, t.producer) }

// identify returns the tag of a record that is, byte for byte, one that was sent to its partition.
func (p *partition) identify(r *kgo.Record) (tag, error) {
	if v := r.Value; len(v) >= tagBytes {
		t := tag{binary.BigEndian.Uint16(v), binary.BigEndian.Uint16(v[2:]), binary.BigEndian.Uint32(v[4:]), binary.BigEndian.Uint64(v[8:])}
		sizes := p.sent[t.producer]
		if int32(t.partition) == r.Partition && t.number < uint64(len(sizes)) && sizes[t.number] == t.size && bytes.Equal(v[tagBytes:], t.filling()) {
			return t, nil
		}
	}
	return tag{}, faultAt(r, "invented: nobody sent these %d bytes", len(r.Value))
}
