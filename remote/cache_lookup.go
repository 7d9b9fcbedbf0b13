package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tierlog/tierlog/index"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/record"
)

// cachePageBytes is the unit in which ReadAt downloads and caches an object.
const cachePageBytes = 1 << 20

// OffsetForTime returns the Offset, Epoch and Timestamp of the first record of s
// at or above offset from whose timestamp is at least ts. If that record comes
// straight after a damaged range, the true answer is probably among the lost
// records, and it returns the *DamageError.
func (c *Cache) OffsetForTime(ctx context.Context, s Segment, ts, from int64) (record.Record, bool, error) {
	t, err := c.table(ctx, s)
	if err != nil {
		return record.Record{}, false, err
	}
	for i := t.find(from); i < len(t.chunks); i++ {
		ch := t.chunks[i]
		if ch.MaxTimestamp < ts {
			continue
		}
		var r record.Record
		var found bool
		err := c.use(ctx, c.chunkItem(s, ch), func(e *entry, whole vfs.Span) (err error) {
			c.noteRead(s, t, i, e, ch.Range, false)
			if r, found, err = firstSince(whole, ts, from); err != nil {
				return source{key: s.Key}.damage(ch.Frame.At, ch.Range, err)
			}
			return nil
		})
		if err != nil {
			return record.Record{}, false, err
		}
		if !found {
			continue
		}
		if lost := t.damageBefore(i, max(from, t.border(i))); r.Offset == ch.Base && len(lost) > 0 {
			return record.Record{}, false, recordedDamage(s, lost[0])
		}
		return r, true, nil
	}
	return record.Record{}, false, nil
}

func firstSince(log vfs.Span, ts, from int64) (record.Record, bool, error) {
	batches := record.NewScanner(io.NewSectionReader(log, 0, int64(log.Len())))
	for {
		b, err := batches.Next()
		if errors.Is(err, io.EOF) {
			return record.Record{}, false, nil
		} else if err != nil {
			return record.Record{}, false, err
		}
		if b.EndOffset() <= from || b.MaxTimestamp() < ts {
			continue
		}
		for r, err := range b.Records() {
			if err != nil {
				return record.Record{}, false, err
			}
			if r.Offset >= from && r.Timestamp >= ts {
				return record.Record{Offset: r.Offset, Epoch: r.Epoch, Timestamp: r.Timestamp}, true, nil
			}
		}
	}
}

// KeyRanges returns, in ascending order, the ranges of s that may hold key. Each
// is one chunk or one damaged range. If s has no key filters, or they are
// damaged, that is all of them.
func (c *Cache) KeyRanges(ctx context.Context, s Segment, key []byte) ([]Range, error) {
	t, err := c.table(ctx, s)
	if err != nil {
		return nil, err
	}
	filtered := t.head.Filtered
	var candidates []int
	if filtered {
		candidates, err = c.chunksWithKey(ctx, s, t, key)
		if _, damaged := errors.AsType[*DamageError](err); damaged {
			c.options.Logger.Warn("searching an object without its key filters", "error", err)
			filtered = false
		} else if err != nil {
			return nil, err
		}
	}
	ranges := slices.Clone(t.damage)
	for i, ch := range t.chunks {
		if !filtered || slices.Contains(candidates, i) {
			ranges = append(ranges, ch.Range)
		}
	}
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.Base, b.Base) })
	return ranges, nil
}

func (c *Cache) chunksWithKey(ctx context.Context, s Segment, t *chunkTable, key []byte) ([]int, error) {
	var chunks []int
	for _, at := range t.filters {
		it := item{
			id:   itemID{s.Key, filterItem, at.At},
			size: at.Bytes,
			fetch: func(src source, _ [2][]byte) (content, error) {
				set, err := src.section(tagKeys, at, Range{})
				return content{data: set}, err
			},
		}
		err := c.use(ctx, it, func(e *entry, whole vfs.Span) error {
			found, err := index.ChunksWithKey(whole, e.size, key)
			if err != nil {
				return source{key: s.Key}.damage(at.At, Range{}, err)
			}
			chunks = append(chunks, found...)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return chunks, nil
}

// ReadAt fills dst from position pos of any immutable object. It returns
// io.ErrUnexpectedEOF if the object ends first. The cache cannot verify these
// bytes: a caller that finds them bad should Forget the key and read again.
func (c *Cache) ReadAt(ctx context.Context, key string, dst []byte, pos int64) error {
	for len(dst) > 0 {
		skip := pos % cachePageBytes
		part := dst[:min(int64(len(dst)), cachePageBytes-skip)]
		short := false
		err := c.use(ctx, pageOf(key, pos-skip), func(e *entry, whole vfs.Span) error {
			if short = skip+int64(len(part)) > e.size; short {
				return nil
			}
			if n, err := whole.ReadAt(part, skip); n < len(part) {
				return err
			}
			return nil
		})
		if err != nil {
			return err
		}
		if short {
			return fmt.Errorf("read %d bytes at %d of object %s: %w", len(dst), pos, key, io.ErrUnexpectedEOF)
		}
		dst, pos = dst[len(part):], pos+int64(len(part))
	}
	return nil
}

func pageOf(key string, at int64) item {
	return item{
		id:      itemID{key, pageItem, at},
		size:    cachePageBytes,
		buffers: [2]int64{cachePageBytes},
		fetch: func(src source, buffers [2][]byte) (content, error) {
			n, err := src.readAt(buffers[0], at)
			return content{data: buffers[0][:n]}, err
		},
	}
}
