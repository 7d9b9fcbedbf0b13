// Package record builds, validates and reads Kafka record batches (format
// version 2), the unit in which tierlog stores and transfers records.
//
// A [Batch] is its bytes, the same on the wire, on disk and in the bucket.
// [Build] makes one, [Admit] checks one that a producer sent, and
// [Batch.Records] reads one. [Batches] and [Scanner] split a log into batches.
// [Epochs] is a log's history of leader epochs.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
)

// The errors of this package wrap one of these.
var (
	// ErrCorrupt means that a batch's framing or checksum is wrong.
	ErrCorrupt = errors.New("corrupt record batch")
	// ErrInvalid means that a batch arrived intact, but its contents are not acceptable.
	ErrInvalid = errors.New("invalid record batch")
	// ErrTooLarge means that a batch exceeds a limit, as it is or decompressed.
	ErrTooLarge = errors.New("record batch too large")
	// ErrOldFormat means a message set from before Kafka 0.11.
	ErrOldFormat = errors.New("message formats 0 and 1 are not supported")
	// ErrCodec means an unknown compression codec.
	ErrCodec = errors.New("unknown compression codec")
	// ErrTimestamp means that a record's timestamp is too far from the present.
	ErrTimestamp = errors.New("record timestamp out of range")
)

// Record is one entry of a log.
type Record struct {
	Offset    int64
	Epoch     int32  // The leader epoch in which it was appended.
	Timestamp int64  // Unix milliseconds, or -1 for none.
	Key       []byte // Nil is null, which differs from empty.
	Value     []byte // Nil is null: a tombstone in a compacted topic.
	Headers   []Header
}

// Header is a named value attached to a record. Keys may repeat.
type Header struct {
	Key   string
	Value []byte // Nil is null.
}

// noTimestamp is the timestamp of a record that has none.
const noTimestamp = -1

// Records verifies the batch and yields its records. Their slices are valid
// until the next iteration and must not be changed. An error ends the sequence.
// A control batch yields nothing.
//
// The caller may pause between records, and no other waits for it. All callers
// together keep at most 64 MiB of decompressed records, and
// beyond that each keeps 4 MiB, or the record that it is at if that is larger.
func (b Batch) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		err := b.each(func(r Record, _ []byte) bool { return yield(r, nil) })
		if err != nil {
			yield(Record{}, err)
		}
	}
}

// each passes every record and its encoding to visit, until that returns false.
func (b Batch) each(visit func(r Record, encoded []byte) bool) error {
	if err := b.Verify(); err != nil || b.Control() || b.Count() == 0 {
		return err
	}
	plain := window{codec: b.Codec(), src: b[HeaderSize:]}
	defer plain.release()
	data, err := plain.first()
	if err != nil {
		return err
	}

	previous := int64(-1)
	var f fields
	var headers []Header
	for i := range b.Count() {
		if len(data) == 0 && plain.beyond > 0 {
			if data, err = plain.next(); err != nil {
				return err
			}
		}
		n := f.parse(data)
		if n == 0 || f.offsetDelta <= previous || f.offsetDelta > int64(b.lastOffsetDelta()) {
			return fmt.Errorf("%w: record %d of the batch at offset %d is malformed", ErrInvalid, i, b.BaseOffset())
		}
		previous = f.offsetDelta
		r := Record{
			Offset:    b.BaseOffset() + f.offsetDelta,
			Epoch:     b.LeaderEpoch(),
			Timestamp: b.baseTimestamp() + f.timestampDelta,
			Key:       f.key,
			Value:     f.value,
		}
		if b.LogAppendTime() {
			r.Timestamp = b.MaxTimestamp()
		}
		if len(f.headers) > 0 {
			headers = appendHeaders(headers[:0], f.headers)
			r.Headers = headers
		}
		if !visit(r, data[:n]) {
			return nil
		}
		data = data[n:]
	}
	if extra := len(data) + plain.beyond; extra > 0 {
		return fmt.Errorf("%w: %d bytes follow the last record of the batch at offset %d", ErrInvalid, extra, b.BaseOffset())
	}
	return nil
}

// fields is a record as it is encoded, with its headers checked but still packed.
type fields struct {
	timestampDelta, offsetDelta, headerCount int64
	key, value, headers                      []byte
}

// parse reads the record at the start of data and returns its size, or 0 if it is malformed.
func (f *fields) parse(data []byte) int {
	outer := cursor{data: data}
	c := cursor{data: outer.bytes(), pos: 1} // The first byte holds attributes, of which none is defined.
	f.timestampDelta = c.varint(binary.MaxVarintLen64)
	f.offsetDelta = c.varint(binary.MaxVarintLen32)
	f.key = c.bytes()
	f.value = c.bytes()
	f.headerCount = c.varint(binary.MaxVarintLen32)
	if c.failed() || f.headerCount < 0 {
		return 0
	}
	f.headers = c.data[c.pos:]
	for range f.headerCount {
		if key := c.bytes(); key == nil {
			return 0
		}
		c.bytes()
	}
	if c.pos != len(c.data) {
		return 0
	}
	return outer.pos
}

// appendHeaders unpacks headers that parse has checked.
func appendHeaders(dst []Header, packed []byte) []Header {
	for c := (cursor{data: packed}); c.pos < len(packed); {
		dst = append(dst, Header{Key: string(c.bytes()), Value: c.bytes()})
	}
	return dst
}

// cursor reads the fields of a record. A bad one moves it past the end for
// good, so that its user checks only once.
type cursor struct {
	data []byte
	pos  int
}

func (c *cursor) fail()        { c.pos = math.MaxInt }
func (c *cursor) failed() bool { return c.pos > len(c.data) }

// varint reads a zigzag integer of at most maxBytes, the length at which Java's reader gives up.
func (c *cursor) varint(maxBytes int) int64 {
	var u uint64
	for i, pos := 0, c.pos; i < maxBytes && uint(pos) < uint(len(c.data)); i, pos = i+1, pos+1 {
		b := c.data[pos]
		u |= uint64(b&0x7f) << (7 * uint(i) & 63)
		if b < 0x80 {
			c.pos = pos + 1
			return int64(u>>1) ^ -int64(u&1)
		}
	}
	c.fail()
	return 0
}

// bytes reads a length and that many bytes. It returns nil for null and on failure.
func (c *cursor) bytes() []byte {
	n := c.varint(binary.MaxVarintLen32)
	if n == -1 {
		return nil
	}
	if n < 0 || n > int64(len(c.data)-c.pos) {
		c.fail()
		return nil
	}
	start := c.pos
	c.pos += int(n)
	return c.data[start:c.pos:c.pos]
}
