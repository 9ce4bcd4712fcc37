package batch

import "github.com/twmb/franz-go/pkg/kmsg"

// Gap returns a batch that spans so many offsets and holds no record, like one that compaction has emptied.
func Gap(width int32) Batch {
	b := Batch((&kmsg.RecordBatch{Magic: 2, LastOffsetDelta: width - 1, FirstTimestamp: -1, MaxTimestamp: -1,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}).AppendTo(nil))
	b.seal()
	return b
}
