package record

import (
	"fmt"
	"math"
)

// MaxHeaders bounds the headers of a record. One that is two bytes in a batch,
// and next to nothing once compressed, takes forty in every reader's memory.
const MaxHeaders = 1 << 16

// Rules are what a topic asks of a new batch.
type Rules struct {
	// MaxBytes bounds the batch as sent and as stored. Zero or less means [MaxBatchBytes].
	MaxBytes int
	// Recompress stores the batch in Codec instead of the producer's codec.
	Recompress bool
	Codec      Codec
	// LogAppendTime gives every record the timestamp Now.
	LogAppendTime bool
	// RequireKey refuses records with a null key.
	RequireKey bool
	// Now is the present in Unix milliseconds.
	Now int64
	// MaxBefore and MaxAfter bound, in milliseconds, how far a producer's
	// timestamp may lie from Now. A negative value is no bound.
	MaxBefore, MaxAfter int64
}

// Admit validates a producer's batch down to its last record, and returns it
// as it is to be stored, with the right greatest timestamp and timestamp type.
// The result is b, changed in place, unless it had to be recompressed. The base
// offset and leader epoch are ignored. An uncompressed batch costs no allocation.
func Admit(b Batch, r Rules) (Batch, error) {
	if err := r.checkEnvelope(b); err != nil {
		return nil, err
	}
	plain, err := decompressBriefly(b.Codec(), b[HeaderSize:])
	if err != nil {
		return nil, err
	}
	defer plain.release()
	greatest, err := r.checkRecords(b, plain.data)
	if err != nil {
		return nil, err
	}
	if r.Recompress && r.Codec != b.Codec() {
		if b, err = assemble(b, r.Codec, plain.data); err != nil {
			return nil, err
		}
		b.seal()
		if err := r.checkSize(b); err != nil {
			return nil, fmt.Errorf("stored as %s: %w", r.Codec, err)
		}
	}
	attributes := b.attributes() &^ logAppendTimeBit
	if r.LogAppendTime {
		attributes, greatest = attributes|logAppendTimeBit, r.Now
	}
	if attributes != b.attributes() || greatest != b.MaxTimestamp() {
		b.setInt16(attributesAt, attributes)
		b.setInt64(maxTimestampAt, greatest)
		b.seal()
	}
	return b, nil
}

func (r Rules) checkSize(b Batch) error {
	limit := MaxBatchBytes
	if r.MaxBytes > 0 {
		limit = min(limit, r.MaxBytes)
	}
	if len(b) > limit {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, len(b), limit)
	}
	return nil
}

// checkEnvelope checks everything but the records.
func (r Rules) checkEnvelope(b Batch) error {
	if b.oldFormat() {
		return ErrOldFormat
	}
	if err := b.checkFraming(); err != nil {
		return err
	}
	if b.Size() < len(b) {
		return fmt.Errorf("%w: %d bytes follow the batch; send one batch at a time", ErrInvalid, len(b)-b.Size())
	}
	if err := r.checkSize(b); err != nil {
		return err
	}
	if err := b.checkBody(); err != nil {
		return err
	}
	switch {
	case b.Transactional() || b.Control():
		return fmt.Errorf("%w: transactions are not supported", ErrInvalid)
	case b.Count() <= 0 || b.Count()-1 != int(b.lastOffsetDelta()):
		return fmt.Errorf("%w: %d records with last offset delta %d", ErrInvalid, b.Count(), b.lastOffsetDelta())
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return fmt.Errorf("%w: producer %d sent sequence number %d", ErrInvalid, b.ProducerID(), b.BaseSequence())
	}
	return nil
}

// checkRecords checks b's decompressed records and returns their greatest timestamp.
func (r Rules) checkRecords(b Batch, data []byte) (int64, error) {
	earliest, latest := r.timestampRange()
	base, greatest := b.baseTimestamp(), int64(noTimestamp)
	var f fields
	for i := range b.Count() {
		n := f.parse(data)
		timestamp := base + f.timestampDelta
		switch {
		case n == 0:
			return 0, fmt.Errorf("%w: record %d is malformed", ErrInvalid, i)
		case f.offsetDelta != int64(i):
			return 0, fmt.Errorf("%w: record %d has offset delta %d", ErrInvalid, i, f.offsetDelta)
		case f.headerCount > MaxHeaders:
			return 0, fmt.Errorf("%w: record %d has %d headers, and the limit is %d", ErrTooLarge, i, f.headerCount, MaxHeaders)
		case r.RequireKey && f.key == nil:
			return 0, fmt.Errorf("%w: record %d has no key, which a compacted topic requires", ErrInvalid, i)
		case (timestamp < earliest || timestamp > latest) && timestamp != noTimestamp:
			return 0, fmt.Errorf("%w: record %d has %d, outside [%d, %d]", ErrTimestamp, i, timestamp, earliest, latest)
		}
		greatest = max(greatest, timestamp)
		data = data[n:]
	}
	if len(data) > 0 {
		return 0, fmt.Errorf("%w: %d bytes follow the last record", ErrInvalid, len(data))
	}
	return greatest, nil
}

func (r Rules) timestampRange() (earliest, latest int64) {
	earliest, latest = math.MinInt64, math.MaxInt64
	if r.LogAppendTime {
		return earliest, latest
	}
	if r.MaxBefore >= 0 {
		earliest = r.Now - r.MaxBefore
	}
	if r.MaxAfter >= 0 && r.Now+r.MaxAfter >= r.Now {
		latest = r.Now + r.MaxAfter
	}
	return earliest, latest
}
