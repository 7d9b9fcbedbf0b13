package record

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
)

const (
	// HeaderSize is the size of a batch's header in bytes.
	HeaderSize = 61
	// MaxBatchBytes bounds a batch whatever a topic allows. A header that
	// declares more is taken to be corrupt.
	MaxBatchBytes = 128 << 20
)

// Positions of the header's fields.
const (
	baseOffsetAt      = 0
	lengthAt          = 8 // The length counts what follows it.
	leaderEpochAt     = 12
	magicAt           = 16
	crcAt             = 17 // The CRC covers what follows it.
	attributesAt      = 21
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	baseSequenceAt    = 53
	countAt           = 57
)

// Bits of the attributes field.
const (
	codecBits        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
)

const magic = 2

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Batch is an encoded record batch. Its accessors need only the first
// [HeaderSize] bytes, and panic on fewer: check untrusted bytes first, with
// [Batch.CheckHeader] or [Batch.Verify].
type Batch []byte

func (b Batch) int16(at int) int16 { return int16(binary.BigEndian.Uint16(b[at:])) }
func (b Batch) int32(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

func (b Batch) setInt16(at int, v int16) { binary.BigEndian.PutUint16(b[at:], uint16(v)) }
func (b Batch) setInt32(at int, v int32) { binary.BigEndian.PutUint32(b[at:], uint32(v)) }
func (b Batch) setInt64(at int, v int64) { binary.BigEndian.PutUint64(b[at:], uint64(v)) }

func (b Batch) attributes() int16      { return b.int16(attributesAt) }
func (b Batch) lastOffsetDelta() int32 { return b.int32(lastOffsetDeltaAt) }
func (b Batch) baseTimestamp() int64   { return b.int64(baseTimestampAt) }
func (b Batch) checksum() int32        { return int32(crc32.Checksum(b[attributesAt:], castagnoli)) }

// BaseOffset returns the first offset that the batch covers.
func (b Batch) BaseOffset() int64 { return b.int64(baseOffsetAt) }

// EndOffset returns the offset after the last that the batch covers. Compaction
// removes records but leaves this range as it is.
func (b Batch) EndOffset() int64 { return b.BaseOffset() + int64(b.lastOffsetDelta()) + 1 }

// Size returns the size in bytes that the header declares for the whole batch.
func (b Batch) Size() int { return leaderEpochAt + int(b.int32(lengthAt)) }

// LeaderEpoch returns the epoch in which the batch was appended.
func (b Batch) LeaderEpoch() int32 { return b.int32(leaderEpochAt) }

// MaxTimestamp returns the greatest timestamp of the records, in Unix milliseconds.
func (b Batch) MaxTimestamp() int64 { return b.int64(maxTimestampAt) }

// Count returns the number of records.
func (b Batch) Count() int { return int(b.int32(countAt)) }

// Codec returns how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecBits) }

// ProducerID returns the id of the idempotent producer that sent the batch, or -1.
func (b Batch) ProducerID() int64 { return b.int64(producerIDAt) }

// ProducerEpoch returns that producer's epoch, or -1.
func (b Batch) ProducerEpoch() int16 { return b.int16(producerEpochAt) }

// BaseSequence returns that producer's sequence number for the base offset, or -1.
func (b Batch) BaseSequence() int32 { return b.int32(baseSequenceAt) }

// Transactional reports whether the batch is part of a transaction.
func (b Batch) Transactional() bool { return b.attributes()&transactionalBit != 0 }

// Control reports whether the batch holds a transaction marker instead of data.
func (b Batch) Control() bool { return b.attributes()&controlBit != 0 }

// LogAppendTime reports whether MaxTimestamp is the time of the append, and
// stands for the timestamp of every record.
func (b Batch) LogAppendTime() bool { return b.attributes()&logAppendTimeBit != 0 }

// Place sets the base offset and leader epoch in place. The CRC covers neither.
func (b Batch) Place(base int64, epoch int32) {
	b.setInt64(baseOffsetAt, base)
	b.setInt32(leaderEpochAt, epoch)
}

// CheckHeader checks that b starts with a plausible header. Its errors wrap
// [ErrCorrupt], and [ErrOldFormat] too where the bytes look like that.
func (b Batch) CheckHeader() error {
	if err := b.checkFraming(); err != nil {
		if b.oldFormat() {
			return fmt.Errorf("%w (%w)", err, ErrOldFormat)
		}
		return err
	}
	base, delta := b.BaseOffset(), int64(b.lastOffsetDelta())
	switch {
	case base < 0 || delta < 0 || base >= math.MaxInt64-delta:
		return fmt.Errorf("%w: base offset %d with last offset delta %d", ErrCorrupt, base, delta)
	case b.Count() < 0 || int64(b.Count()) > delta+1:
		return fmt.Errorf("%w: %d records in %d offsets", ErrCorrupt, b.Count(), delta+1)
	}
	return nil
}

func (b Batch) checkFraming() error {
	switch {
	case len(b) < HeaderSize:
		return fmt.Errorf("%w: %d bytes are less than a header", ErrCorrupt, len(b))
	case b[magicAt] != magic:
		return fmt.Errorf("%w: format version %d", ErrCorrupt, b[magicAt])
	case b.Size() < HeaderSize || b.Size() > MaxBatchBytes:
		return fmt.Errorf("%w: declared size of %d bytes", ErrCorrupt, b.Size())
	}
	return nil
}

// oldFormat reports whether b starts like a message of format 0 or 1, which
// have their length and version where format 2 does.
func (b Batch) oldFormat() bool {
	const minLength = 14
	return len(b) > magicAt && b[magicAt] < magic && b.int32(lengthAt) >= minLength
}

// Verify checks that b is exactly one batch, with a plausible header and the
// right CRC. Its errors wrap [ErrCorrupt].
func (b Batch) Verify() error {
	if err := b.CheckHeader(); err != nil {
		return err
	}
	return b.checkBody()
}

func (b Batch) checkBody() error {
	if b.Size() != len(b) {
		return fmt.Errorf("%w: %d bytes where the header declares %d", ErrCorrupt, len(b), b.Size())
	}
	if got, want := b.checksum(), b.int32(crcAt); got != want {
		return fmt.Errorf("%w: CRC %08x where the header declares %08x", ErrCorrupt, uint32(got), uint32(want))
	}
	return nil
}

// seal sets the length and the CRC.
func (b Batch) seal() {
	b.setInt32(lengthAt, int32(len(b)-leaderEpochAt))
	b.setInt32(crcAt, b.checksum())
}
