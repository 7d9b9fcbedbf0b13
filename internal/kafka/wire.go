package kafka

import (
	"encoding/binary"
	"errors"
	"math"
	"unsafe"
)

var errMalformed = errors.New("malformed request")

// decoder reads Kafka's primitive types without allocating. After reading past
// the end, or an impossible length, it returns zeros and failed is set.
type decoder struct {
	rest     []byte
	flexible bool // compact lengths and tagged fields
	failed   bool
}

func (d *decoder) fail() { d.rest, d.failed = nil, true }

func (d *decoder) take(n int) []byte {
	if n < 0 || n > len(d.rest) {
		d.fail()
		return nil
	}
	b := d.rest[:n:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) int16() int16 {
	if b := d.take(2); b != nil {
		return int16(binary.BigEndian.Uint16(b))
	}
	return 0
}

func (d *decoder) int32() int32 {
	if b := d.take(4); b != nil {
		return int32(binary.BigEndian.Uint32(b))
	}
	return 0
}

func (d *decoder) int64() int64 {
	if b := d.take(8); b != nil {
		return int64(binary.BigEndian.Uint64(b))
	}
	return 0
}

func (d *decoder) uuid() (id [16]byte) {
	copy(id[:], d.take(len(id)))
	return id
}

func (d *decoder) uvarint() int {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 || v > math.MaxInt32 {
		d.fail()
		return 0
	}
	d.rest = d.rest[n:]
	return int(v)
}

// length reads the length of an array or byte string. Null counts as empty.
func (d *decoder) length() int {
	var n int
	if d.flexible {
		n = d.uvarint() - 1
	} else {
		n = int(d.int32())
	}
	if n > len(d.rest) {
		d.fail()
		return 0
	}
	return max(n, 0)
}

func (d *decoder) bytes() []byte { return d.take(d.length()) }

// string reads a string, null as empty. The result shares the frame's memory:
// whoever keeps it beyond the frame must clone it.
func (d *decoder) string() string {
	var b []byte
	if d.flexible {
		b = d.bytes()
	} else {
		b = d.take(max(int(d.int16()), 0))
	}
	if len(b) > math.MaxInt16 {
		d.fail()
		return ""
	}
	return unsafe.String(unsafe.SliceData(b), len(b))
}

// topic reads a topic's id or its name.
func (d *decoder) topic(byID bool) topicRef {
	if byID {
		return topicRef{id: d.uuid(), byID: true}
	}
	return topicRef{name: d.string()}
}

// skipTags passes over the tagged fields that end a flexible structure.
func (d *decoder) skipTags() {
	if !d.flexible {
		return
	}
	for n := d.uvarint(); n > 0 && !d.failed; n-- {
		d.uvarint()
		d.take(d.uvarint())
	}
}

// encoder appends Kafka's primitive types to buf.
type encoder struct {
	buf      []byte
	flexible bool
}

func (e *encoder) int16(v int16) { e.buf = binary.BigEndian.AppendUint16(e.buf, uint16(v)) }
func (e *encoder) int32(v int32) { e.buf = binary.BigEndian.AppendUint32(e.buf, uint32(v)) }
func (e *encoder) int64(v int64) { e.buf = binary.BigEndian.AppendUint64(e.buf, uint64(v)) }
func (e *encoder) uvarint(v int) { e.buf = binary.AppendUvarint(e.buf, uint64(v)) }

// length writes the length of an array or byte string; -1 is null.
func (e *encoder) length(n int) {
	if e.flexible {
		e.uvarint(n + 1)
	} else {
		e.int32(int32(n))
	}
}

func (e *encoder) stringLength(n int) {
	if e.flexible {
		e.uvarint(n + 1)
	} else {
		e.int16(int16(n))
	}
}

func (e *encoder) string(s string) {
	e.stringLength(len(s))
	e.buf = append(e.buf, s...)
}

func (e *encoder) nullableString(s *string) {
	if s == nil {
		e.stringLength(-1)
	} else {
		e.string(*s)
	}
}

func (e *encoder) topic(t topicRef) {
	if t.byID {
		e.buf = append(e.buf, t.id[:]...)
	} else {
		e.string(t.name)
	}
}

// noTags ends a structure that has no tagged fields.
func (e *encoder) noTags() {
	if e.flexible {
		e.buf = append(e.buf, 0)
	}
}

// onlyTag ends a flexible structure with one tagged field, of the size given,
// which the caller writes next.
func (e *encoder) onlyTag(tag, size int) {
	e.uvarint(1)
	e.uvarint(tag)
	e.uvarint(size)
}
