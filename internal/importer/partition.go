package importer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/record"
)

// Partition is one of the source's partitions.
type Partition struct {
	Number    int32  `json:"partition"`
	Directory string `json:"directory"`
	// Start and End are its log start and its end.
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// Records and Bytes count the batches that are imported.
	Records int64 `json:"records"`
	Bytes   int64 `json:"bytes"`
	// Aborted and Undecided count the records of transactions that are left out.
	Aborted   int64 `json:"aborted"`
	Undecided int64 `json:"undecided"`
	// Resumed is the offset below which an earlier run had imported it.
	Resumed int64    `json:"resumed_at"`
	Notes   []string `json:"notes,omitempty"`

	topic    string
	topicID  [16]byte
	segments []segment
	// swap is a file that Kafka was putting in the place of others.
	swap string
	// The rest of this block comes from the checkpoints of its log directory.
	logStart, flushed               int64
	hasLogStart, cleaned, cleanStop bool

	// lastEpoch is that of the last batch, if there is one.
	lastEpoch    int32
	hasBatch     bool
	transactions transactions
}

type segment struct {
	path       string
	base, size int64
}

func (p *Partition) name() string { return engine.PartitionName(p.topic, p.Number) }

func (p *Partition) hasID() bool { return p.topicID != [16]byte{} }

func (p *Partition) sourceBytes() (total int64) {
	for _, s := range p.segments {
		total += s.size
	}
	return total
}

// survey reads every batch, and learns the outcome of each transaction.
func (p *Partition) survey(ctx context.Context, advance func(bytes int64)) error {
	if p.swap != "" {
		return refusef("Kafka was replacing segments with %s; start the broker and stop it cleanly", p.swap)
	}
	if len(p.segments) == 0 {
		return refusef("%s holds no segment", p.Directory)
	}
	first := p.segments[0].base
	p.Start, p.End = max(first, p.logStart), first
	if p.hasLogStart && p.logStart < first {
		p.note("Kafka's log starts at %d, but this directory at %d; what Kafka moved to its own remote tier is not imported", p.logStart, first)
	}
	for i := range p.segments {
		if err := p.surveySegment(ctx, i, advance); err != nil {
			return err
		}
	}
	if p.End < p.flushed {
		short := fmt.Sprintf("it ends at offset %d, but Kafka had flushed it up to %d", p.End, p.flushed)
		if p.cleanStop {
			return refusef("%s, so files are missing or cut short", short)
		}
		p.note("%s; unless Kafka was truncating it when it crashed, files are missing or cut short", short)
	}
	p.End = max(p.End, p.Start)
	for _, t := range p.transactions.abandonOpen() {
		p.Undecided, p.Records, p.Bytes = p.Undecided+t.records, p.Records-t.records, p.Bytes-t.bytes
		if t.records > 0 {
			p.note("a transaction that was never decided is left out: %d records within offsets [%d, %d)", t.records, t.base, t.end)
		}
	}
	return nil
}

func (p *Partition) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

func (p *Partition) surveySegment(ctx context.Context, i int, advance func(bytes int64)) error {
	s := p.segments[i]
	if s.base < p.End {
		return refusef("%s overlaps the segment before it", s.path)
	}
	if from := max(p.End, p.Start); s.base > from && !p.cleaned {
		p.note("no file holds offsets [%d, %d), and Kafka's cleaner has no record of this partition; unless it was compacted, a segment is missing", from, s.base)
	}
	p.End = s.base
	var position int64
	for b, err := range s.batches(ctx) {
		if errors.Is(err, record.ErrCorrupt) {
			return p.endAt(i, position, err)
		} else if err != nil {
			return err
		}
		if b.BaseOffset() < p.End {
			return refusef("%s: byte %d: offset %d comes after offset %d", s.path, position, b.BaseOffset(), p.End-1)
		}
		p.End, p.lastEpoch, position = b.EndOffset(), b.LeaderEpoch(), position+int64(len(b))
		p.hasBatch = true
		advance(int64(len(b)))
		if !p.carries(b) && !b.Control() {
			continue
		}
		aborted, err := p.transactions.see(b)
		if err != nil {
			return refusef("%s: offset %d: %v", s.path, b.BaseOffset(), err)
		}
		if !b.Control() {
			p.Records, p.Bytes = p.Records+int64(b.Count()), p.Bytes+int64(len(b))
		}
		p.Aborted, p.Records, p.Bytes = p.Aborted+aborted.records, p.Records-aborted.records, p.Bytes-aborted.bytes
	}
	return nil
}

// endAt decides about a segment that is not sound from a position on. It may end
// in the zeros of preallocation, or in a write that a crash cut short.
func (p *Partition) endAt(i int, position int64, cause error) error {
	s := &p.segments[i]
	blank, err := s.blankFrom(position)
	switch torn := i == len(p.segments)-1 && !p.cleanStop && p.End >= p.flushed && errors.Is(cause, io.ErrUnexpectedEOF); {
	case err != nil:
		return err
	case blank && i == len(p.segments)-1:
	case errors.Is(cause, record.ErrOldFormat) || s.beginsOldMessage(position):
		return refusef("%s: byte %d: %v; consume the topic and produce it again, or let Kafka expire these segments", s.path, position, record.ErrOldFormat)
	case torn:
		p.note("the last %d bytes of %s are a write that a crash cut short, and are left out", s.size-position, s.path)
	default:
		return refusef("%s: byte %d, after offset %d: %v", s.path, position, p.End-1, cause)
	}
	s.size = position
	return nil
}

func (s segment) blankFrom(position int64) (bool, error) {
	f, err := os.Open(s.path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	for r := bufio.NewReader(io.NewSectionReader(f, position, s.size-position)); ; {
		if c, err := r.ReadByte(); errors.Is(err, io.EOF) {
			return true, nil
		} else if err != nil || c != 0 {
			return false, err
		}
	}
}

// beginsOldMessage recognises a message of format 0 or 1 that is shorter than a batch's header.
func (s segment) beginsOldMessage(position int64) bool {
	f, err := os.Open(s.path)
	if err != nil {
		return false
	}
	defer f.Close()
	head := make(record.Batch, record.HeaderSize)
	n, _ := f.ReadAt(head, position) // a short read is the case of interest
	return errors.Is(head[:n].CheckHeader(), record.ErrOldFormat)
}

// batches yields a segment's verified batches, each valid until the next. An error is the last.
func (s segment) batches(ctx context.Context) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		f, err := os.Open(s.path)
		if err != nil {
			yield(nil, err)
			return
		}
		defer f.Close()
		for scanner := record.NewScanner(io.LimitReader(f, s.size)); ; {
			b, err := scanner.Next()
			if errors.Is(err, io.EOF) {
				return
			} else if err == nil {
				err = ctx.Err()
			}
			if !yield(b, err) || err != nil {
				return
			}
		}
	}
}

// carries reports whether a batch has records that Kafka still retains.
func (p *Partition) carries(b record.Batch) bool {
	return !b.Control() && b.Count() > 0 && b.EndOffset() > p.Start
}

// imported yields the batches of some segments as they are imported: those that
// a read_committed consumer sees, as batches outside any transaction.
func (p *Partition) imported(ctx context.Context, segments []segment) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		for _, s := range segments {
			for b, err := range s.batches(ctx) {
				if err != nil {
					yield(nil, fmt.Errorf("%s: %w", s.path, err))
					return
				}
				if p.carries(b) && !p.transactions.hides(b) && !yield(withoutAttribute(b, transactionalBit), nil) {
					return
				}
			}
		}
	}
}

// holding returns the index of the segment that holds an offset, or 0 below the first.
func (p *Partition) holding(offset int64) int {
	if i := slices.IndexFunc(p.segments, func(s segment) bool { return s.base > offset }); i >= 0 {
		return max(i-1, 0)
	}
	return len(p.segments) - 1
}
