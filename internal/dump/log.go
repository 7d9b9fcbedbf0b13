package dump

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/tierlog/tierlog/record"
)

const (
	// previewBytes is how much of a damaged stretch is shown without Options.Records,
	// and salvageBytes how much goes on a line with it.
	previewBytes = 64
	salvageBytes = 4 << 10
	// magicAt is where a batch has its format version.
	magicAt = 16
	// maxSearchBytes bounds what is checksummed in vain in the search for one batch,
	// since records can be made to look like headers.
	maxSearchBytes = 1 << 30
)

func (d *dumper) log(f File) error { return d.batches(f.SectionReader, 0) }

// batches prints the batches in r, and the stretches between them. r begins at origin in its file.
func (d *dumper) batches(r *io.SectionReader, origin int64) error {
	for position := int64(0); position < r.Size(); {
		scanner := record.NewScanner(io.NewSectionReader(r, position, r.Size()-position))
		b, err := scanner.Next()
		for end := int64(-1); err == nil; b, err = scanner.Next() {
			if b.BaseOffset() < end {
				d.damage(fmt.Sprintf("offset %d comes after offset %d", b.BaseOffset(), end-1), number("position", origin+position))
			}
			if err := d.batch(b, number("position", origin+position)); err != nil {
				return err
			}
			position, end = position+int64(len(b)), b.EndOffset()
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if !errors.Is(err, record.ErrCorrupt) {
			return err
		}
		next, failure := d.findBatch(r, position+1)
		if failure == nil {
			failure = d.stretch(io.NewSectionReader(r, position, next-position), origin+position, err)
		}
		if failure != nil {
			return failure
		}
		position = next
	}
	return nil
}

// findBatch returns the position of the first sound batch from a position on, or else the end.
func (d *dumper) findBatch(r *io.SectionReader, position int64) (int64, error) {
	window := bufio.NewReader(io.NewSectionReader(r, position, r.Size()-position))
	for budget := maxSearchBytes; budget > 0; position++ {
		head, err := window.Peek(record.HeaderSize)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return 0, err
		}
		if h := record.Batch(head); h[magicAt] == 2 && h.CheckHeader() == nil && position+int64(h.Size()) <= r.Size() {
			_, err := record.NewScanner(io.NewSectionReader(r, position, int64(h.Size()))).Next()
			if !errors.Is(err, record.ErrCorrupt) {
				return position, err
			}
			if budget -= h.Size(); d.stopped() != nil {
				return 0, d.stopped()
			}
		}
		_, _ = window.Discard(1) // Peek has buffered it
	}
	return r.Size(), nil
}

// stretch prints bytes that are no batch, with what their header claims if they have one.
func (d *dumper) stretch(r *io.SectionReader, position int64, cause error) error {
	head := make(record.Batch, min(r.Size(), previewBytes))
	if _, err := r.ReadAt(head, 0); err != nil {
		return err
	}
	where := []field{number("position", position), number("bytes", r.Size())}
	if head.CheckHeader() == nil {
		where = append(where, number("base", head.BaseOffset()), number("end", head.EndOffset()))
	}
	if !d.Records {
		d.damage(cause.Error(), append(where, blob("begins", head))...)
		return d.stopped()
	}
	d.damage(cause.Error(), where...)
	piece := make([]byte, salvageBytes)
	for at := int64(0); at < r.Size() && d.stopped() == nil; at += salvageBytes {
		n, err := r.ReadAt(piece, at)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		d.line("bytes", number("position", position+at), blob("data", piece[:n]))
	}
	return d.stopped()
}

func (d *dumper) batch(b record.Batch, where ...field) error {
	fields := append(where, number("base", b.BaseOffset()), number("end", b.EndOffset()), number("records", b.Count()), number("bytes", len(b)),
		number("epoch", b.LeaderEpoch()), word("codec", b.Codec().String()), millis("max_timestamp", b.MaxTimestamp()))
	if b.ProducerID() >= 0 {
		fields = append(fields, number("producer", b.ProducerID()), number("producer_epoch", b.ProducerEpoch()), number("sequence", b.BaseSequence()))
	}
	if b.Transactional() {
		fields = append(fields, flag("transactional", true), flag("control", b.Control()))
	}
	if d.line("batch", fields...); !d.Records {
		return d.stopped()
	}
	for r, err := range b.Records() {
		if err != nil {
			d.damage(err.Error(), number("base", b.BaseOffset()), number("end", b.EndOffset()))
			break
		}
		d.line("record", number("offset", r.Offset), millis("timestamp", r.Timestamp), blob("key", r.Key), blob("value", r.Value))
		for _, h := range r.Headers {
			d.line("header", number("offset", r.Offset), blob("key", []byte(h.Key)), blob("value", h.Value))
		}
	}
	return d.stopped()
}
