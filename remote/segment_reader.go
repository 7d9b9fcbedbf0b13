package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/tierlog/tierlog/record"
)

const (
	// fetchAttempts is how often bytes that fail their checks are read before
	// the object, and not the network, is taken to be at fault.
	fetchAttempts = 2
	// scanBytes is how much of an object a scan asks for at a time.
	scanBytes = 4 << 20
)

// Describe returns an object's manifest entry and leader epochs from the object
// alone.
func Describe(ctx context.Context, c *Client, o Object) (Segment, record.Epochs, error) {
	return bucketSource(ctx, c, o.Key).describe(o.Size)
}

// Scan yields the verified batches of s in order, bypassing the cache. A batch
// is valid until the next is asked for. After a *DamageError the caller may go
// on, and gets what follows the range that it names; other errors are final.
func Scan(ctx context.Context, c *Client, s Segment) iter.Seq2[record.Batch, error] {
	return bucketSource(ctx, c, s.Key).batches(s)
}

// Producers returns the producer state stored with s, or nil if there is none.
func Producers(ctx context.Context, c *Client, s Segment) ([]byte, error) {
	if s.ProducerBytes == 0 {
		return nil, nil
	}
	return bucketSource(ctx, c, s.Key).section(tagProducers, extent{s.TableAt - s.ProducerBytes, s.ProducerBytes}, Range{})
}

// SegmentFile is a segment object outside any bucket, such as a downloaded one.
type SegmentFile struct {
	Segment Segment
	Epochs  record.Epochs
	source  source
}

// OpenSegmentFile reads the description of the object in r, which has size
// bytes. The name stands in for its key.
func OpenSegmentFile(name string, r io.ReaderAt, size int64) (*SegmentFile, error) {
	src := source{name, func(dst []byte, pos int64) (int, error) {
		n, err := r.ReadAt(dst, pos)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return n, err
	}}
	s, epochs, err := src.describe(size)
	if err != nil {
		return nil, err
	}
	return &SegmentFile{s, epochs, src}, nil
}

// Batches is Scan for a file.
func (f *SegmentFile) Batches() iter.Seq2[record.Batch, error] { return f.source.batches(f.Segment) }

// source is the bytes of one segment object.
type source struct {
	key    string
	readAt func(dst []byte, pos int64) (int, error) // short, without an error, at the end
}

func bucketSource(ctx context.Context, c *Client, key string) source {
	return source{key, func(dst []byte, pos int64) (int, error) { return c.ReadAt(ctx, key, dst, pos) }}
}

func (src source) damage(pos int64, lost Range, cause error) error {
	return &DamageError{Key: src.key, Position: pos, Base: lost.Base, End: lost.End, Reason: cause.Error()}
}

func recordedDamage(s Segment, lost Range) error {
	return &DamageError{Key: s.Key, Position: s.TableAt, Base: lost.Base, End: lost.End, Recorded: true}
}

// fetch fills dst from pos until check accepts it, at most attempts times. The
// offsets that depend on these bytes are lost if it never does.
func (src source) fetch(dst []byte, pos int64, attempts int, lost Range, check func() error) error {
	var cause error
	for range attempts {
		n, err := src.readAt(dst, pos)
		if err != nil {
			return err
		}
		if n < len(dst) {
			cause = errors.New("the object is cut short")
		} else if cause = check(); cause == nil {
			return nil
		} else if errors.Is(cause, errSectionVersion) {
			return fmt.Errorf("read object %s: %w", src.key, cause)
		}
	}
	return src.damage(pos, lost, cause)
}

// section returns the payload of the section with this tag at e.
func (src source) section(tag string, e extent, lost Range) (payload []byte, err error) {
	if !e.within(e.end(), maxSectionBytes) {
		return nil, src.damage(e.At, lost, fmt.Errorf("section %s cannot have %d bytes here", tag, e.Bytes))
	}
	b := make([]byte, e.Bytes)
	err = src.fetch(b, e.At, fetchAttempts, lost, func() (err error) {
		payload, err = decodeSection(tag, b)
		return err
	})
	return payload, err
}

func (src source) describe(size int64) (Segment, record.Epochs, error) {
	footer := extent{max(size-footerBytes, 0), footerBytes}
	payload, err := src.section(tagFooter, footer, Range{})
	if err != nil {
		return Segment{}, nil, err
	}
	var at extent
	if !takeFixed(&payload, &at) || !at.within(footer.At, maxSectionBytes) {
		return Segment{}, nil, src.damage(footer.At, Range{}, errMalformed)
	}
	if payload, err = src.section(tagDescription, at, Range{}); err != nil {
		return Segment{}, nil, err
	}
	s, epochs, err := decodeDescription(payload)
	if err != nil {
		return Segment{}, nil, src.damage(at.At, Range{}, err)
	}
	s.Key, s.Size = src.key, size
	return s, epochs, nil
}

func (src source) table(s Segment) (*chunkTable, error) {
	whole := Range{s.Base, s.End}
	payload, err := src.section(tagTable, extent{s.TableAt, s.TableBytes}, whole)
	if err != nil {
		return nil, err
	}
	t, err := decodeTable(payload, s.TableAt)
	if err == nil && t.head.Range != whole {
		err = fmt.Errorf("it holds the offsets [%d, %d)", t.head.Base, t.head.End)
	}
	if err != nil {
		return nil, src.damage(s.TableAt, whole, err)
	}
	return t, nil
}

// chunk reads c into frame and returns its verified log.
func (src source) chunk(c chunk, d *zstd.Decoder, frame, scratch []byte, attempts int) (log []byte, err error) {
	err = src.fetch(frame, c.Frame.At, attempts, c.Range, func() (err error) {
		log, err = c.decode(d, frame, scratch)
		return err
	})
	return log, err
}

func (src source) batches(s Segment) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		t, err := src.table(s)
		if err != nil {
			yield(nil, err)
			return
		}
		src.scan(s, t, yield)
	}
}

func (src source) scan(s Segment, t *chunkTable, yield func(record.Batch, error) bool) {
	decoder, err := newFrameDecoder(1)
	if err != nil {
		yield(nil, err)
		return
	}
	defer decoder.Close()
	r := chunkScanner{source: src, decoder: decoder}
	offset := s.Base
	for i := 0; ; i++ {
		for _, lost := range t.damageBefore(i, offset) {
			if !yield(nil, recordedDamage(s, lost)) {
				return
			}
		}
		if i == len(t.chunks) {
			return
		}
		offset = t.chunks[i].End
		log, err := r.first(t.chunks[i:])
		if err != nil {
			if _, damaged := errors.AsType[*DamageError](err); !yield(nil, err) || !damaged {
				return
			}
		} else if !src.yieldBatches(t.chunks[i], log, yield) {
			return
		}
	}
}

// yieldBatches yields the batches of one chunk, as far as they are good, and
// reports whether the caller wants more.
func (src source) yieldBatches(c chunk, log []byte, yield func(record.Batch, error) bool) bool {
	rest := c.Range
	for b, err := range c.batches(log) {
		if err == nil {
			err = b.Verify()
		}
		if err != nil {
			return yield(nil, src.damage(c.Frame.At, rest, err))
		}
		if !yield(b, nil) {
			return false
		}
		rest.Base = b.EndOffset()
	}
	return true
}

// batches splits the chunk's log, and checks that the offsets ascend and fill
// the range that the table gives it.
func (c chunk) batches(log []byte) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		offset := c.Base
		for b, err := range record.Batches(log) {
			if err == nil && (b.BaseOffset() < offset || b.EndOffset() > c.End) {
				err = fmt.Errorf("the batch at offset %d is out of order", b.BaseOffset())
			}
			if !yield(b, err) || err != nil {
				return
			}
			offset = b.EndOffset()
		}
		if offset != c.End {
			yield(nil, fmt.Errorf("a chunk's batches stop at offset %d", offset))
		}
	}
}

// chunkScanner reads chunks in order, several to a request.
type chunkScanner struct {
	source
	decoder *zstd.Decoder
	window  []byte
	at      int64 // the position of window in the object
	scratch []byte
}

// first returns the log of the first of the chunks that remain.
func (r *chunkScanner) first(chunks []chunk) ([]byte, error) {
	c := chunks[0]
	if c.Frame.end() > r.at+int64(len(r.window)) {
		size := c.Frame.Bytes
		for _, next := range chunks[1:] {
			if next.Frame.end()-c.Frame.At > scanBytes {
				break
			}
			size = next.Frame.end() - c.Frame.At
		}
		// A short read leaves stale bytes, which fail their checksum below.
		r.window, r.at = slices.Grow(r.window[:0], int(size))[:size], c.Frame.At
		if _, err := r.readAt(r.window, r.at); err != nil {
			return nil, err
		}
	}
	frame := r.window[c.Frame.At-r.at:][:c.Frame.Bytes]
	r.scratch = slices.Grow(r.scratch[:0], int(c.scratchBytes()))
	if log, err := c.decode(r.decoder, frame, r.scratch); err == nil {
		return log, nil
	}
	return r.chunk(c, r.decoder, frame, r.scratch, fetchAttempts-1)
}
