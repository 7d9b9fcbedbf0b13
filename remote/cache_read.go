package remote

import (
	"context"
	"errors"
	"sort"

	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/record"
)

// markBytes is how far apart the marks of a cached chunk are, at least.
const markBytes = 32 << 10

// mark is a batch border in a cached chunk. Every batch begins less than
// markBytes after a mark, so one small read finds it.
type mark struct {
	pos    int64
	offset int64 // where the batch before it ends
}

// Read returns whole batches of s, from the first that ends above offset, and
// the offset to read next. They come from one chunk and take at most maxBytes,
// but there is at least one. If none is left the span is empty and the next
// offset is s.End. The caller must release the span.
//
// A reader that goes from one chunk into the next gets read-ahead, unless next
// is nil. The cache may call next after Read has returned.
func (c *Cache) Read(ctx context.Context, s Segment, offset int64, maxBytes int, next Successor) (span vfs.Span, nextOffset int64, err error) {
	t, err := c.table(ctx, s)
	if err != nil {
		return vfs.Span{}, 0, err
	}
	i := t.find(offset)
	if lost := t.damageBefore(i, offset); len(lost) > 0 {
		return vfs.Span{}, 0, recordedDamage(s, lost[0])
	}
	if i == len(t.chunks) {
		return vfs.Span{}, s.End, nil
	}
	ch := t.chunks[i]
	it := c.chunkItem(s, ch)
	if next != nil && offset <= ch.Base {
		c.enterChunk(s, t, i, it, next)
	}
	err = c.use(ctx, it, func(e *entry, whole vfs.Span) error {
		start, end, err := cutBatches(whole, e.marks, ch, offset, maxBytes)
		if err != nil {
			return err
		}
		if span, err = e.span(start, int(end.pos-start)); err != nil {
			return err
		}
		nextOffset = end.offset
		c.noteRead(s, t, i, e, Range{offset, nextOffset}, next != nil)
		return nil
	})
	return span, nextOffset, err
}

func (c *Cache) table(ctx context.Context, s Segment) (*chunkTable, error) {
	e, err := c.get(ctx, tableOf(s))
	if err != nil {
		return nil, err
	}
	return e.table, nil
}

func tableOf(s Segment) item {
	return item{
		id:   itemID{s.Key, tableItem, s.TableAt},
		size: s.TableBytes + s.TableBytes/4, // structs are padded in memory
		fetch: func(src source, _ [2][]byte) (content, error) {
			t, err := src.table(s)
			return content{table: t}, err
		},
	}
}

func (c *Cache) chunkItem(s Segment, ch chunk) item {
	return item{
		id:      itemID{s.Key, chunkItem, ch.Frame.At},
		size:    int64(ch.LogBytes),
		buffers: [2]int64{ch.Frame.Bytes, ch.scratchBytes()},
		fetch: func(src source, buffers [2][]byte) (content, error) {
			var log []byte
			decode := func() (err error) {
				log, err = ch.decode(c.decoder, buffers[0], buffers[1])
				return err
			}
			err := src.fetch(buffers[0], ch.Frame.At, fetchAttempts, ch.Range, func() error { return c.onCore(decode) })
			if err != nil {
				return content{}, err
			}
			marks, err := markBatches(ch, log)
			if err != nil {
				return content{}, src.damage(ch.Frame.At, ch.Range, err)
			}
			return content{data: log, marks: marks}, nil
		},
	}
}

func markBatches(ch chunk, log []byte) ([]mark, error) {
	here := mark{0, ch.Base}
	marks := append(make([]mark, 0, min(len(log), chunkBytes)/markBytes+1), here)
	for b, err := range ch.batches(log) {
		if err != nil {
			return nil, err
		}
		if here.pos-marks[len(marks)-1].pos >= markBytes {
			marks = append(marks, here)
		}
		here = mark{here.pos + int64(len(b)), b.EndOffset()}
	}
	return marks, nil
}

// cutBatches finds the batches that Read returns. For a whole chunk it reads
// nothing.
func cutBatches(log vfs.Span, marks []mark, ch chunk, offset int64, maxBytes int) (start int64, end mark, err error) {
	if offset > ch.Base {
		from := marks[sort.Search(len(marks), func(i int) bool { return marks[i].offset > offset })-1]
		if from.offset < offset {
			from, err = walkBatches(log, from, func(_, after mark) bool { return after.offset <= offset })
			if err != nil {
				return 0, mark{}, err
			}
		}
		start = from.pos
	}
	size := int64(log.Len())
	if int64(maxBytes) >= size-start {
		return start, mark{size, ch.End}, nil
	}
	limit := start + int64(max(maxBytes, 0))
	from := marks[sort.Search(len(marks), func(i int) bool { return marks[i].pos > limit })-1]
	end, err = walkBatches(log, from, func(before, after mark) bool { return after.pos <= limit || before.pos <= start })
	return start, end, err
}

// walkBatches steps from a mark over the batches that pass accepts, at most as
// far as the next mark, and returns the border where it stops.
func walkBatches(log vfs.Span, from mark, pass func(before, after mark) bool) (mark, error) {
	size := int64(log.Len())
	window := getBuffer(min(markBytes+record.HeaderSize, size-from.pos))
	defer putBuffer(window)
	if n, err := log.ReadAt(window, from.pos); n < len(window) {
		return mark{}, err
	}
	here := from
	for here.pos-from.pos < markBytes && here.pos < size {
		b := record.Batch(window[here.pos-from.pos:])
		if len(b) < record.HeaderSize || b.CheckHeader() != nil || int64(b.Size()) > size-here.pos || b.BaseOffset() < here.offset {
			return mark{}, errors.New("a batch header has changed since it was verified")
		}
		after := mark{here.pos + int64(b.Size()), b.EndOffset()}
		if !pass(here, after) {
			break
		}
		here = after
	}
	return here, nil
}
