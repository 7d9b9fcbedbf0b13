package record

import (
	"encoding/binary"
	"fmt"
	"math/bits"
)

// Build encodes records as one batch without a producer. Their offsets count
// from 0; the Offset and Epoch fields are ignored. The batch shares no memory
// with them.
func Build(codec Codec, records []Record) (Batch, error) {
	if len(records) == 0 {
		return nil, fmt.Errorf("%w: no records", ErrInvalid)
	}
	base, greatest, size := records[0].Timestamp, int64(noTimestamp), HeaderSize
	for i := range records {
		n := bodySize(&records[i], i, base)
		size += varintSize(int64(n)) + n
		greatest = max(greatest, records[i].Timestamp)
	}
	if size > MaxBatchBytes {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, MaxBatchBytes)
	}

	b := make(Batch, HeaderSize, size)
	b.Place(0, -1)
	b[magicAt] = magic
	b.setInt32(lastOffsetDeltaAt, int32(len(records)-1))
	b.setInt64(baseTimestampAt, base)
	b.setInt64(maxTimestampAt, greatest)
	b.setInt64(producerIDAt, -1)
	b.setInt16(producerEpochAt, -1)
	b.setInt32(baseSequenceAt, -1)
	b.setInt32(countAt, int32(len(records)))
	for i := range records {
		b = appendRecord(b, &records[i], i, base)
	}
	if codec != None {
		var err error
		if b, err = assemble(b, codec, b[HeaderSize:]); err != nil {
			return nil, err
		}
	}
	b.seal()
	return b, nil
}

// Filter returns the batch with only the records that keep accepts; their
// slices are valid only during that call. Offsets, the end offset, the codec
// and the producer are preserved. If every record is kept the result is b
// itself. If none is, it is a bare uncompressed header with a Count of 0.
func (b Batch) Filter(keep func(Record) bool) (Batch, error) {
	kept := newBuffer(min(len(b), maxPooledBytes))
	defer kept.release()
	count, greatest := 0, int64(noTimestamp)
	err := b.each(func(r Record, encoded []byte) bool {
		if keep(r) {
			kept.data = append(kept.data, encoded...)
			count, greatest = count+1, max(greatest, r.Timestamp)
		}
		return true
	})
	if err != nil {
		return nil, err
	}
	if b.Control() || count == b.Count() {
		return b, nil
	}
	codec := b.Codec()
	if count == 0 {
		codec, greatest = None, b.MaxTimestamp()
	}
	filtered, err := assemble(b, codec, kept.data)
	if err != nil {
		return nil, err
	}
	filtered.setInt32(countAt, int32(count))
	filtered.setInt64(maxTimestampAt, greatest)
	filtered.seal()
	return filtered, nil
}

// assemble returns a new, unsealed batch of like's header and the encoded records.
func assemble(like Batch, codec Codec, records []byte) (Batch, error) {
	packed, err := compress(codec, records)
	if err != nil {
		return nil, err
	}
	defer packed.release()
	b := make(Batch, 0, HeaderSize+len(packed.data))
	b = append(append(b, like[:HeaderSize]...), packed.data...)
	b.setInt16(attributesAt, like.attributes()&^codecBits|int16(codec))
	return b, nil
}

// MaxSize returns an upper bound of r's size in an uncompressed batch.
func MaxSize(r Record) int {
	// The length, the attributes and the two deltas.
	const prefix = binary.MaxVarintLen32 + 1 + binary.MaxVarintLen64 + binary.MaxVarintLen32
	return prefix + contentSize(&r)
}

// bodySize returns the size of the record at index i, without its length field.
func bodySize(r *Record, i int, baseTimestamp int64) int {
	return 1 + varintSize(r.Timestamp-baseTimestamp) + varintSize(int64(i)) + contentSize(r)
}

func contentSize(r *Record) int {
	size := fieldSize(len(r.Key)) + fieldSize(len(r.Value)) + varintSize(int64(len(r.Headers)))
	for _, h := range r.Headers {
		size += fieldSize(len(h.Key)) + fieldSize(len(h.Value))
	}
	return size
}

// fieldSize returns the size of n bytes with their length. Null takes as much as empty.
func fieldSize(n int) int { return varintSize(int64(n)) + n }

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

func appendRecord(dst []byte, r *Record, i int, baseTimestamp int64) []byte {
	dst = binary.AppendVarint(dst, int64(bodySize(r, i, baseTimestamp)))
	dst = append(dst, 0) // Attributes.
	dst = binary.AppendVarint(dst, r.Timestamp-baseTimestamp)
	dst = binary.AppendVarint(dst, int64(i))
	dst = appendField(dst, r.Key)
	dst = appendField(dst, r.Value)
	dst = binary.AppendVarint(dst, int64(len(r.Headers)))
	for _, h := range r.Headers {
		dst = append(binary.AppendVarint(dst, int64(len(h.Key))), h.Key...)
		dst = appendField(dst, h.Value)
	}
	return dst
}

func appendField(dst, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}
