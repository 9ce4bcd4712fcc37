package batch

import (
	"errors"
	"fmt"
)

// Rules is what a topic and a request demand of a produced batch.
type Rules struct {
	MaxBytes   int  // max.message.bytes
	RequireKey bool // the topic is compacted
	AllowZstd  bool // the request is version 7 or later

	// MaxRecordBytes, if positive, is the most that one record of a compressed batch may decode to, after its length field.
	MaxRecordBytes int

	// SkipDecode takes compressed records on trust, and judges their timestamps by the header's latest alone. They are
	// still decoded to find a missing max timestamp, to check keys or record sizes, or to change their codec.
	SkipDecode bool

	Codec Codec // compression.type; note that the zero value is None, not KeepCodec
	Level int   // for Codec; 0 is its default

	LogAppendTime bool
	// Unless LogAppendTime is set, a record's timestamp may lie this far before and after Now.
	Now, BeforeMaxMs, AfterMaxMs int64

	// Budget, if positive, is the most bytes that the caller can wait to have decompressed or recompressed.
	Budget int
}

// Accept checks one partition's records from a Produce request of version 3 or later, as Kafka does and in its order.
// It settles the batch's timestamps in place and returns data, or a new batch if the rules name another codec.
// The error is ErrOverBudget or an *Error, and leaves data untouched.
func Accept(data []byte, rules *Rules) (Batch, error) {
	b, err := onlyBatch(data, rules)
	if refusal, ok := errors.AsType[*Error](err); ok {
		refusal.Early = true
		return nil, refusal
	}
	if err := b.checkHeader(rules); err != nil {
		return nil, err
	}
	recode := rules.Codec != KeepCodec && rules.Codec != b.Codec()
	if recode && rules.Budget > 0 && len(b)-HeaderSize > rules.Budget {
		return nil, ErrOverBudget
	}
	latest := b.MaxTimestamp()
	if recode || !b.trusted(rules) {
		if latest, err = b.checkRecords(rules); err != nil {
			return nil, err
		}
	}
	if recode {
		b, err = b.rewrite(rules.Codec, rules.Level, rules.MaxBytes, func(int) bool { return true })
		if errors.Is(err, errOutgrown) {
			return nil, refuse(codeMessageTooLarge, "as %v it is larger than max.message.bytes, %d", rules.Codec, rules.MaxBytes)
		} else if err != nil {
			return nil, refuse(codeUnknownServerError, "%v", err)
		}
	}
	b.settleTimestamp(latest, rules)
	return b, nil
}

// onlyBatch finds the one batch that data must hold. Like Kafka, it ignores the start of a second one that is cut short.
func onlyBatch(data Batch, rules *Rules) (Batch, error) {
	size, err := firstSize(data)
	switch {
	case err != nil:
		return nil, &Error{Code: codeCorruptMessage, Message: err.Error(), cause: err.Error()}
	case size == 0:
		return nil, refuse(codeInvalidRecord, "the request holds no whole batch")
	case data[atMagic] != magic:
		return nil, refuse(codeInvalidRecord, "message format %d is too old; send format 2", data[atMagic])
	case size > atFlags && data.Codec() == Zstd && !rules.AllowZstd:
		return nil, refuse(codeUnsupportedCompression, "zstd needs Produce version 7 or later")
	case size > atFlags && data.Codec() > Zstd && !rules.AllowZstd:
		return nil, refuse(codeUnknownServerError, "%v is unknown", data.Codec())
	}
	if second, err := firstSize(data[size:]); err != nil {
		return nil, refuse(codeCorruptMessage, "after the first batch: %v", err)
	} else if second > 0 {
		return nil, refuse(codeInvalidRecord, "the request holds more than one batch for the partition")
	}
	return data[:size], nil
}

// firstSize is the size of the first entry of data, in any message format, or 0 if it is cut short.
func firstSize(data Batch) (int, error) {
	const smallest = prefixSize + 14 // an empty message of format 0
	switch {
	case len(data) < prefixSize:
		return 0, nil
	case data.Size() < smallest:
		return 0, fmt.Errorf("a batch's length field, %d, is too small", data.int32At(atLength))
	case len(data) > atMagic && data[atMagic] > magic:
		return 0, fmt.Errorf("a batch's magic byte, %d, is unknown", data[atMagic])
	case data.Size() > len(data):
		return 0, nil
	}
	return data.Size(), nil
}

func (b Batch) checkHeader(rules *Rules) error {
	switch {
	case b.BaseOffset() != 0:
		return refuse(codeInvalidRecord, "its base offset is %d, not 0", b.BaseOffset())
	case len(b) > rules.MaxBytes:
		return refuse(codeMessageTooLarge, "its %d bytes are more than max.message.bytes, %d", len(b), rules.MaxBytes)
	case !b.Intact():
		return refuse(codeCorruptMessage, "its CRC is wrong")
	case b.Codec() > Zstd:
		return refuse(codeUnknownServerError, "%v is unknown", b.Codec())
	case b.Count() <= 0 || int64(b.Count()) != int64(b.NextOffset()):
		return refuse(codeInvalidRecord, "it counts %d records for %d offsets", b.Count(), b.NextOffset())
	case b.IsControl():
		return refuse(codeInvalidRecord, "only brokers write control batches")
	case b.Producer() >= 0 && b.BaseSequence() < 0:
		return refuse(codeInvalidRecord, "producer %d gave it the negative sequence %d", b.Producer(), b.BaseSequence())
	}
	return nil
}

// trusted reports whether the records may go unread.
func (b Batch) trusted(rules *Rules) bool {
	return rules.SkipDecode && b.Codec() != None && !rules.RequireKey && !b.capped(rules) && !b.IsLogAppendTime() &&
		b.MaxTimestamp() != noTimestamp && rules.timely(b.MaxTimestamp())
}

// capped reports whether the rules hold b's records to less than any record may decode to.
func (b Batch) capped(rules *Rules) bool {
	return b.Codec() != None && rules.MaxRecordBytes > 0 && rules.MaxRecordBytes < MaxDecodedRecordBytes
}

func (r *Rules) timely(timestamp int64) bool {
	switch {
	case r.LogAppendTime || timestamp == noTimestamp:
		return true
	case timestamp < r.Now: // unsigned, a distance cannot overflow
		return uint64(r.Now-timestamp) <= uint64(r.BeforeMaxMs)
	default:
		return uint64(timestamp-r.Now) <= uint64(r.AfterMaxMs)
	}
}

// checkRecords walks every record, and returns the latest timestamp.
func (b Batch) checkRecords(rules *Rules) (int64, error) {
	var (
		c     cursor
		found faults
	)
	c.open(b, rules.Budget)
	defer c.close()
	base, latest, stamped := b.int64At(atBaseTimestamp), int64(noTimestamp), b.IsLogAppendTime()
	capped := b.capped(rules)
	skimmable := !stamped && base > shortRange && rules.timely(base-shortRange) && rules.timely(base+shortRange) &&
		(!capped || rules.MaxRecordBytes >= shortRange)
	for i := 0; ; i++ {
		if skimmable {
			if next, maxDelta := c.skim(i, rules.RequireKey); next > i {
				i, latest = next, max(latest, base+maxDelta)
			}
		}
		if !c.next() {
			break
		}
		if capped && c.size() > rules.MaxRecordBytes {
			return 0, refuse(codeInvalidRecord, "record %d decodes to %d bytes, more than max.decompressed.message.bytes, %d", i, c.size(), rules.MaxRecordBytes)
		}
		timestamp := base + c.timestampDelta
		if stamped {
			timestamp = b.MaxTimestamp()
		}
		latest = max(latest, timestamp)
		switch {
		case rules.RequireKey && c.key.size < 0:
			found.add(i, codeInvalidRecord, "a compacted topic needs a key in every record")
		case !rules.timely(timestamp):
			found.add(i, codeInvalidTimestamp,
				"the timestamp is further from the broker's clock than message.timestamp.before.max.ms or message.timestamp.after.max.ms allows")
		case stamped && (rules.LogAppendTime || timestamp == noTimestamp):
			found.add(i, codeInvalidTimestamp, "only the broker may set the timestamp type to LogAppendTime")
		case c.offsetDelta != i:
			found.add(i, codeInvalidRecord, "the offset delta must be the record's place in the batch")
		}
	}
	if c.err != nil {
		return 0, undecodable(c.err)
	}
	return latest, found.refusal()
}

func undecodable(err error) error {
	switch {
	case errors.Is(err, ErrOverBudget):
		return err
	case errors.Is(err, errTooLarge):
		return &Error{Code: codeMessageTooLarge, Message: err.Error() + "; send smaller batches", cause: err.Error()}
	case errors.Is(err, errMalformed), errors.Is(err, errCount):
		return refuse(codeInvalidRecord, "%v", err)
	default:
		return refuse(codeUnknownServerError, "it does not decompress: %v", err)
	}
}

// faults gathers the records that break a rule.
type faults struct {
	records []RecordError
	total   int
	code    int16
}

func (f *faults) add(index int, code int16, message string) {
	if f.total++; f.total <= maxRecordErrors {
		f.records = append(f.records, RecordError{int32(index), message})
	}
	if f.code != codeInvalidTimestamp { // it outranks the others
		f.code = code
	}
}

func (f *faults) refusal() error {
	if f.total == 0 {
		return nil
	}
	first := f.records[0]
	message := fmt.Sprintf("%d of the batch's records are invalid, starting with record %d: %s", f.total, first.Index, first.Message)
	return &Error{Code: f.code, Message: message, Records: f.records, cause: message}
}

// settleTimestamp writes the max timestamp and its type, and pays for a new CRC only if they change.
func (b Batch) settleTimestamp(latest int64, rules *Rules) {
	flags := b[atFlags] &^ flagLogAppendTime
	if rules.LogAppendTime {
		flags, latest = flags|flagLogAppendTime, rules.Now
	}
	if flags != b[atFlags] || latest != b.MaxTimestamp() {
		b[atFlags] = flags
		b.putInt64(atMaxTimestamp, latest)
		b.seal()
	}
}
