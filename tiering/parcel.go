package tiering

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/record"
)

// parcel is a tail object in the making.
type parcel struct {
	entries []tailEntry
	data    []byte
	// limit and maxEntries say when it is full.
	limit, maxEntries int
}

// progress is how far a log is in the bucket once a parcel is.
type progress struct {
	end, logStart int64
	// complete is set if that is all that could go.
	complete bool
}

func (p *parcel) full() bool { return len(p.data) >= p.limit || len(p.entries) >= p.maxEntries }

func (p *parcel) encode() []byte { return append(encodeTailTable(p.entries), p.data...) }

// addNew adds as much of what the bucket lacks of a log as fits.
func (p *parcel) addNew(l *Log) (progress, error) {
	b := l.local.Load().Bounds()
	entries := len(p.entries)
	due := offsets{max(l.shipped.Load(), b.LogStart), min(b.Synced, l.held())}
	end, err := p.addRuns(l, b.LogStart, due)
	// A log that followers hold back altogether stays as overdue as it is.
	complete := err == nil && end >= due.end && (due.end == b.Synced || end > due.base)
	if len(p.entries) == entries && b.LogStart > l.shippedStart.Load() {
		p.entries = append(p.entries, tailEntry{Partition: l.id, LogStart: b.LogStart})
	}
	return progress{end: end, logStart: b.LogStart, complete: complete}, err
}

// addCarried adds a log's start, and those parts of ranges that neither a
// segment object holds nor that start has passed.
func (p *parcel) addCarried(l *Log, ranges []offsets) error {
	logStart := l.local.Load().Bounds().LogStart
	entries := len(p.entries)
	for _, r := range ranges {
		r.base = max(r.base, logStart, l.view().End)
		if end, err := p.addRuns(l, logStart, r); err != nil || end < r.end {
			return cmp.Or(err, errors.New("the carried batches do not fit a tail object"))
		}
	}
	if len(p.entries) == entries {
		p.entries = append(p.entries, tailEntry{Partition: l.id, LogStart: logStart})
	}
	return nil
}

// addRuns copies a range of a log until the parcel is full, and returns the offset reached.
func (p *parcel) addRuns(l *Log, logStart int64, r offsets) (int64, error) {
	local := l.local.Load()
	epochs, segments := local.Epochs(), local.Segments()
	for r.base < r.end && !p.full() {
		epoch, epochEnd := epochs.EndOf(epochs.At(r.base), r.end)
		span, next, err := local.Read(r.base, min(epochEnd, r.end), runBytes)
		if errors.Is(err, hot.ErrEvicted) {
			break // uploaded or expired meanwhile; the next object starts after it
		}
		if err != nil {
			return r.base, err
		}
		data, err := span.AppendTo(p.data)
		span.Release()
		if err != nil || next <= r.base {
			return r.base, err
		}
		batches := data[len(p.data):]
		if err := checkRun(batches, r.base, next, epoch); err != nil {
			return r.base, l.locateDamage(r.base, next, err)
		}
		for len(segments) > 1 && segments[0].End < next {
			segments = segments[1:]
		}
		p.data = data
		p.entries = append(p.entries, tailEntry{
			Partition: l.id, LogStart: logStart, Base: r.base, End: next, Began: segments[0].FirstAppend.UnixMilli(), Epoch: epoch,
			Size: uint32(len(batches)), CRC: crc32.Checksum(batches, castagnoli),
		})
		r.base = next
	}
	return r.base, nil
}

// checkRun keeps damage on the disk out of the bucket.
func checkRun(batches []byte, base, end int64, epoch int32) error {
	for b, err := range record.Batches(batches) {
		if err == nil {
			err = b.Verify()
		}
		if err != nil {
			return err
		}
		if b.EndOffset() <= base || b.EndOffset() > end || b.LeaderEpoch() != epoch {
			return fmt.Errorf("a batch is out of place: %w", record.ErrCorrupt)
		}
		base = b.EndOffset()
	}
	return nil
}
