package tiering

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// filtersAtOnce bounds the segments whose filters one lookup downloads in parallel.
const filtersAtOnce = 16

// Latest returns the newest record of a key, which may be a tombstone. The
// caller owns its slices.
func (l *Log) Latest(ctx context.Context, key []byte) (newest record.Record, found bool, err error) {
	local, err := l.openSettled(ctx)
	if err != nil {
		return newest, false, err
	}
	if l.endUnknown(local) {
		if _, err := l.attach(ctx); err != nil {
			return newest, false, err
		}
	}
	keep := func(r record.Record) bool {
		if hasKey(r, key) && (!found || r.Offset > newest.Offset) {
			newest, found = cloneRecord(r), true
		}
		return true
	}
	// Compaction removes a record only for one in a segment object. So if those
	// have grown past the range that was searched, what they added is searched too.
	for searched := int64(0); ; {
		b := l.bounds(local)
		err := l.searchBackward(ctx, local, key, max(searched, b.Start), b, keep, func() bool { return found && newest.Offset >= searched })
		switch {
		case errors.Is(err, ErrOutOfRange):
			newest, found, searched = record.Record{}, false, 0 // retention overtook the search
		case err != nil:
			return record.Record{}, false, err
		case l.bounds(local).Tiered <= b.End:
			return newest, found && newest.Offset >= b.Start, nil
		default:
			searched = b.End
		}
	}
}

// searchBackward visits ranges of [from, b.End) that may hold key, the newest
// range first, until found reports true.
func (l *Log) searchBackward(ctx context.Context, local *hot.Log, key []byte, from int64, b Bounds, visit func(record.Record) bool, found func() bool) error {
	if err := l.walk(ctx, max(from, b.Tiered), b.End, visit); err != nil || found() || from >= b.Tiered {
		return err
	}
	view, err := l.attach(ctx)
	if err != nil {
		return err
	}
	for c, err := range l.candidates(ctx, local, view.Backward(ctx, b.Tiered), key, offsets{from, b.Tiered}) {
		if err != nil {
			return err
		}
		for _, r := range slices.Backward(c.ranges) {
			if err := l.walkRange(ctx, local, c.segment, max(r.Base, from), r.End, visit); err != nil || found() {
				return err
			}
		}
	}
	return nil
}

// walkKey visits, in order, the ranges of [from, to) that may hold key.
func (l *Log) walkKey(ctx context.Context, local *hot.Log, key []byte, from, to int64, visit func(record.Record) bool) error {
	tiered := min(l.bounds(local).Tiered, to)
	if from < tiered {
		view, err := l.attach(ctx)
		if err != nil {
			return err
		}
		// The manifest may be behind the log start, or on a read replica ahead of it.
		if b := l.bounds(local); from < max(b.Start, view.LogStart) {
			return l.outOfRange(from, b)
		}
		for c, err := range l.candidates(ctx, local, view.Segments(ctx, from), key, offsets{from, tiered}) {
			if err != nil {
				return err
			}
			for _, r := range c.ranges {
				if err := l.walkRange(ctx, local, c.segment, max(r.Base, from), min(r.End, tiered), visit); err != nil {
					return err
				}
			}
		}
	}
	return l.walk(ctx, max(from, tiered), to, visit)
}

// candidate says where in a segment a key may be.
type candidate struct {
	segment remote.Segment
	ranges  []remote.Range
	err     error
}

// candidates consults the filters of segments, in their order and until one is
// outside a range. The longer the search goes on, the more it downloads at once.
func (l *Log) candidates(ctx context.Context, local *hot.Log, segments iter.Seq2[remote.Segment, error], key []byte, within offsets) iter.Seq2[candidate, error] {
	return func(yield func(candidate, error) bool) {
		var window []candidate
		consult := func() bool {
			inParallel(len(window), filtersAtOnce, func(i int) {
				window[i].ranges, window[i].err = l.keyRanges(ctx, local, window[i].segment, key)
			})
			return !slices.ContainsFunc(window, func(c candidate) bool { return !yield(c, c.err) })
		}
		size := 1
		for s, err := range segments {
			if err != nil {
				_ = consult() && yield(candidate{}, l.remoteError(ctx, err))
				return
			}
			if s.End <= within.base || s.Base >= within.end {
				break
			}
			if window = append(window, candidate{segment: s}); len(window) == size {
				if !consult() {
					return
				}
				window, size = window[:0], min(2*size, filtersAtOnce)
			}
		}
		consult()
	}
}

// keyRanges asks a segment's filters where key may be. A segment that is still
// on the disk is searched whole rather than wait for them.
func (l *Log) keyRanges(ctx context.Context, local *hot.Log, s remote.Segment, key []byte) ([]remote.Range, error) {
	if s.Base < local.Bounds().Start {
		ranges, err := l.m.cache.KeyRanges(ctx, s, key)
		return ranges, l.remoteError(ctx, err)
	}
	if ranges, err := l.m.cache.KeyRanges(l.m.atHand, s, key); err == nil {
		return ranges, nil
	}
	return []remote.Range{{Base: s.Base, End: s.End}}, nil
}

// walkRange visits [from, to) of one segment, and starts no read-ahead.
func (l *Log) walkRange(ctx context.Context, local *hot.Log, s remote.Segment, from, to int64, visit func(record.Record) bool) error {
	if from >= local.Bounds().Start {
		return l.walk(ctx, from, to, visit)
	}
	var data []byte
	for from < to {
		span, next, err := l.m.cache.Read(ctx, s, from, decodeBytes, nil)
		if err != nil {
			return l.remoteError(ctx, err)
		}
		data, err = span.AppendTo(data[:0])
		span.Release()
		if err != nil {
			return err
		}
		if _, err := visitBatches(data, from, to, visit); err != nil {
			return err
		}
		from = next
	}
	return nil
}

func cloneRecord(r record.Record) record.Record {
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i, h := range r.Headers {
		r.Headers[i].Value = bytes.Clone(h.Value)
	}
	return r
}
