package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/tierlog/tierlog/index"
	"github.com/tierlog/tierlog/record"
)

const defaultIndexInterval = 4096 // bytes, as in Kafka

var errWriterDone = errors.New("the segment writer is finished")

// WriterOptions configures a SegmentWriter.
type WriterOptions struct {
	Base int64
	// KeyFilters stores Bloom filters of the keys, and implies CountTombstones.
	KeyFilters      bool
	CountTombstones bool
	// Raw skips compression, for when uploads are falling behind.
	Raw bool
	// IndexInterval is index.interval.bytes. Zero means Kafka's default.
	IndexInterval int64
	// Source, if set, holds the first batches that will be added, back to back.
	// Chunks that stay uncompressed are then read from it again as they are sent,
	// in place of waiting in memory, and the upload fails if they differ. It is
	// read concurrently, until Finish or Abort returns.
	Source *io.SectionReader
}

// Trailer is what an object says about itself that its batches do not.
type Trailer struct {
	End, FirstAppend, LastAppend int64
	// Producers is the producer state at End, stored as it is.
	Producers []byte
	// Epochs are the leader epochs of the object's offsets. If it is empty
	// they are taken from the batches, which is exact only without gaps.
	Epochs record.Epochs
	// MaxTimestamp is the greatest that the records in damaged ranges may have had.
	MaxTimestamp int64
}

// SegmentWriter streams one segment object to the bucket. It holds one chunk of
// the log at a time. An error gives up the upload, and every later call returns
// it. It is not safe for concurrent use.
type SegmentWriter struct {
	upload  *Upload
	options WriterOptions
	err     error

	segment Segment // Size and End are those of what has been taken so far
	epochs  record.Epochs
	table   chunkTable
	indexes *index.Builder
	keys    index.KeyFilters
	encoder frameEncoder

	// The chunk being filled.
	open       chunk
	log        []byte
	compressed int // bytes of log in batches that the producer compressed
}

// NewSegmentWriter begins the object key. The caller must Finish or Abort it.
func NewSegmentWriter(ctx context.Context, c *Client, key string, o WriterOptions) *SegmentWriter {
	return &SegmentWriter{
		upload:  c.Upload(ctx, key),
		options: o,
		segment: Segment{Key: key, Base: o.Base, End: o.Base, MaxTimestamp: -1},
		table:   chunkTable{head: tableHead{Filtered: o.KeyFilters}},
		indexes: index.NewBuilder(o.Base, cmp.Or(o.IndexInterval, defaultIndexInterval)),
	}
}

// Add copies the next batch, which the caller has verified, into the object.
// Offsets may skip forward but never go back.
func (w *SegmentWriter) Add(b record.Batch) error {
	if len(b) > maxChunkBytes {
		w.fail(fmt.Errorf("a batch of %d bytes is over the limit of %d", len(b), maxChunkBytes))
	}
	if len(w.log)+len(b) > chunkBytes {
		w.closeChunk()
	}
	if !w.advance(Range{b.BaseOffset(), b.EndOffset()}) {
		return w.err
	}
	if len(w.log) == 0 {
		w.open = chunk{Range: Range{Base: b.BaseOffset()}, MaxTimestamp: -1}
	}
	w.log = append(w.log, b...)
	w.open.End = b.EndOffset()
	w.open.MaxTimestamp = max(w.open.MaxTimestamp, b.MaxTimestamp())
	if b.Codec() != record.None {
		w.compressed += len(b)
	}

	w.segment.LogBytes += int64(len(b))
	w.segment.Records += int64(b.Count())
	w.segment.MaxTimestamp = max(w.segment.MaxTimestamp, b.MaxTimestamp())
	if n := len(w.epochs); b.LeaderEpoch() >= 0 && (n == 0 || b.LeaderEpoch() > w.epochs[n-1].Epoch) {
		w.epochs = append(w.epochs, record.EpochStart{Epoch: b.LeaderEpoch(), Offset: b.BaseOffset()})
	}
	w.indexes.Add(b)
	if w.options.KeyFilters || w.options.CountTombstones {
		w.addKeys(b)
	}
	return w.err
}

// AddDamage lists the offsets [base, end), which follow everything added so
// far, as lost. A failure is reported by the next Add or Finish.
func (w *SegmentWriter) AddDamage(base, end int64) {
	if base == end {
		return
	}
	w.closeChunk()
	if w.advance(Range{base, end}) {
		w.table.damage = append(w.table.damage, Range{base, end})
		w.segment.Damaged = true
	}
}

// ForgetSource says that the batches from here on are not those in the Source.
func (w *SegmentWriter) ForgetSource() { w.options.Source = nil }

// LogBytes returns the size of the batches added so far.
func (w *SegmentWriter) LogBytes() int64 { return w.segment.LogBytes }

// Abort gives the object up. It does nothing after Finish.
func (w *SegmentWriter) Abort() { w.fail(errWriterDone) }

// Finish stores the object, which may have no batches, and returns its entry.
// After an error the object may exist, but never in part.
func (w *SegmentWriter) Finish(t Trailer) (Segment, error) {
	s := &w.segment
	if t.End < s.End {
		w.fail(fmt.Errorf("it cannot end at offset %d, having reached %d", t.End, s.End))
	}
	w.closeChunk()
	s.End, s.FirstAppend, s.LastAppend = t.End, t.FirstAppend, t.LastAppend
	if s.Damaged {
		s.MaxTimestamp = max(s.MaxTimestamp, t.MaxTimestamp)
	}
	w.table.head.Range = Range{s.Base, s.End}
	if len(t.Epochs) == 0 {
		t.Epochs = w.epochs
	}

	w.flushKeys()
	offsets, times := w.indexes.Finish()
	w.writeSection(tagOffsetIndex, offsets)
	w.writeSection(tagTimeIndex, times)
	if len(t.Producers) > 0 {
		s.ProducerBytes = w.writeSection(tagProducers, t.Producers).Bytes
	}
	table := w.writeSection(tagTable, w.table.encode())
	s.TableAt, s.TableBytes = table.At, table.Bytes
	description := w.writeSection(tagDescription, encodeDescription(*s, t.Epochs))
	w.writeSection(tagFooter, appendFixed(nil, description))
	if w.err == nil {
		w.fail(w.upload.Commit())
	}
	if w.err != nil {
		return Segment{}, w.err
	}
	w.err = errWriterDone
	return *s, nil
}

// fail keeps the first error and gives up the upload.
func (w *SegmentWriter) fail(err error) {
	if err != nil && w.err == nil {
		w.err = fmt.Errorf("write object %s: %w", w.segment.Key, err)
		w.upload.Abort()
	}
}

// advance moves the end of the segment over r, and reports whether all is well.
func (w *SegmentWriter) advance(r Range) bool {
	if r.Base < w.segment.End || r.End <= r.Base {
		w.fail(fmt.Errorf("offsets [%d, %d) cannot follow %d", r.Base, r.End, w.segment.End))
	}
	w.segment.End = r.End
	return w.err == nil
}

func (w *SegmentWriter) addKeys(b record.Batch) {
	for r, err := range b.Records() {
		if err != nil {
			// The bytes are still worth storing. Without filters a lookup
			// reads every chunk, and so meets this error itself.
			w.table.head.Filtered = false
			return
		}
		if r.Key == nil {
			continue
		}
		if r.Value == nil {
			w.segment.Tombstones++
		}
		if w.table.head.Filtered && w.keys.Add(len(w.table.chunks), r.Key) {
			w.flushKeys()
		}
	}
}

func (w *SegmentWriter) flushKeys() {
	if set := w.keys.Flush(); set != nil {
		w.table.filters = append(w.table.filters, w.writeSection(tagKeys, set))
	}
}

func (w *SegmentWriter) closeChunk() {
	if len(w.log) == 0 || w.err != nil {
		return
	}
	var frame []byte
	if !w.options.Raw && pays(len(w.log), w.compressed) {
		var err error
		frame, err = w.encoder.compress(w.log)
		w.fail(err)
	}
	c := w.open
	c.Frame.At, c.LogBytes, c.Raw = w.segment.Size, uint32(len(w.log)), frame == nil
	write := func(piece []byte, from origin) {
		c.CRC = crc32.Update(c.CRC, segmentCRC, piece)
		c.Frame.Bytes += w.write(piece, from).Bytes
	}
	if c.Raw {
		from := w.originOfChunk()
		for head, block := range rawFrame(w.log) {
			write(head, origin{})
			write(block, from)
			from = from.plus(len(block))
		}
	} else {
		write(frame, origin{})
	}
	w.table.chunks = append(w.table.chunks, c)
	w.log, w.compressed = w.log[:0], 0
}

func (w *SegmentWriter) originOfChunk() origin {
	source, end := w.options.Source, w.segment.LogBytes
	if source == nil || end > source.Size() {
		return origin{}
	}
	return origin{source, end - int64(len(w.log))}
}

func (w *SegmentWriter) writeSection(tag string, payload []byte) extent {
	if sectionOverhead+len(payload) > maxSectionBytes {
		w.fail(fmt.Errorf("section %s of %d bytes is over the limit of %d", tag, len(payload), maxSectionBytes))
		return extent{}
	}
	return w.write(encodeSection(tag, payload), origin{})
}

func (w *SegmentWriter) write(b []byte, from origin) extent {
	e := extent{w.segment.Size, int64(len(b))}
	if w.err == nil {
		_, err := w.upload.write(b, from)
		w.fail(err)
		w.segment.Size = e.end()
	}
	return e
}
