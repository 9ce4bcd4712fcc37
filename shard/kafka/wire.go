package kafka

import "github.com/twmb/franz-go/pkg/kbin"

// encoder writes the fields of Produce and Fetch responses, which kmsg cannot do without copying and allocating.
type encoder struct {
	bytes    []byte
	flexible bool
}

func (e *encoder) int16(v int16) { e.bytes = kbin.AppendInt16(e.bytes, v) }
func (e *encoder) int32(v int32) { e.bytes = kbin.AppendInt32(e.bytes, v) }
func (e *encoder) int64(v int64) { e.bytes = kbin.AppendInt64(e.bytes, v) }

// length opens an array or bytes. -1 is null.
func (e *encoder) length(n int) {
	if e.flexible {
		e.bytes = kbin.AppendUvarint(e.bytes, uint32(n+1))
	} else {
		e.int32(int32(n))
	}
}

func (e *encoder) string(s string) {
	if e.flexible {
		e.bytes = kbin.AppendCompactString(e.bytes, s)
	} else {
		e.bytes = kbin.AppendString(e.bytes, s)
	}
}

// message writes a nullable string, with null for "".
func (e *encoder) message(s string) {
	switch {
	case s != "":
		e.string(s)
	case e.flexible:
		e.bytes = append(e.bytes, 0)
	default:
		e.int16(-1)
	}
}

// end closes a struct that has no tagged fields.
func (e *encoder) end() {
	if e.flexible {
		e.bytes = append(e.bytes, 0)
	}
}

// endPartition closes a partition's answer, with its hint, if it has one, as the only tagged field.
func (e *encoder) endPartition(tag byte, h hint) {
	if !h.known {
		e.end()
		return
	}
	const size = 9
	e.bytes = append(e.bytes, 1, tag, size)
	e.int32(int32(h.leader))
	e.int32(int32(h.epoch))
	e.end()
}

// endResponse closes a response, with the brokers that its hints name, if any, as tagged field 0.
func (e *encoder) endResponse(named []broker) {
	if len(named) == 0 {
		e.end()
		return
	}
	field := encoder{flexible: true}
	field.length(len(named))
	for _, b := range named {
		field.int32(b.NodeID)
		field.string(b.Host)
		field.int32(b.Port)
		field.bytes = kbin.AppendCompactNullableString(field.bytes, b.Rack)
		field.end()
	}
	e.bytes = append(kbin.AppendUvarint(append(e.bytes, 1, 0), uint32(len(field.bytes))), field.bytes...)
}

// decoder reads a Produce request in place.
type decoder struct {
	kbin.Reader
	flexible bool
}

// length reads that of an array or of bytes, which is -1 for null.
func (d *decoder) length() int {
	if d.flexible {
		return int(d.Uvarint()) - 1
	}
	return int(d.Int32())
}

// string returns nil for null.
func (d *decoder) string() []byte {
	n := 0
	if d.flexible {
		n = int(d.Uvarint()) - 1
	} else {
		n = int(d.Int16())
	}
	if n < 0 {
		return nil
	}
	return d.Span(n)
}

// end skips a struct's tagged fields.
func (d *decoder) end() {
	if !d.flexible {
		return
	}
	for n := d.Uvarint(); n > 0 && d.Ok(); n-- {
		d.Uvarint()
		d.Span(int(d.Uvarint()))
	}
}
