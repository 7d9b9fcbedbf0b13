package tiering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

// maxColdReads bounds the downloads that Poll keeps going for one log.
const maxColdReads = 256

// Slice is a run of whole batches, pinned until Release is called. The first
// may begin before the offset that was asked for.
type Slice struct {
	vfs.Span
	// Next is the offset to read next.
	Next int64
	// bounds are those that the read went by.
	bounds Bounds
}

// Read returns batches from an offset on: at least one, and beyond that at most
// maxBytes. It may return less than there is, and an empty Slice at the end. It
// waits for the bucket if it must, but not for appends.
func (l *Log) Read(ctx context.Context, offset int64, maxBytes int) (Slice, error) {
	s, err := l.read(ctx, offset, maxBytes)
	l.readBytes.Add(int64(s.Len()))
	return s, err
}

func (l *Log) read(ctx context.Context, offset int64, maxBytes int) (Slice, error) {
	local, err := l.open(ctx)
	if err != nil {
		return Slice{Next: offset}, err
	}
	for {
		s := Slice{Next: offset, bounds: l.bounds(local)}
		switch {
		case offset < s.bounds.Start || offset > local.Bounds().End:
			return s, l.outOfRange(offset, s.bounds)
		case offset >= s.bounds.End:
			return s, nil
		}
		span, next, err := l.readTier(ctx, local, offset, s.bounds.End, maxBytes)
		switch {
		case err != nil && offset < local.Bounds().LogStart:
			// Retention overtook the read.
		case err != nil:
			return s, err
		case span.Len() > 0 || next <= offset:
			s.Span, s.Next = span, max(next, offset)
			return s, nil
		default:
			offset = next // compaction left nothing in between
		}
	}
}

func (l *Log) readTier(ctx context.Context, local *hot.Log, offset, limit int64, maxBytes int) (vfs.Span, int64, error) {
	if offset >= l.suspect.Load() {
		span, next, err := local.Read(offset, limit, maxBytes)
		if !errors.Is(err, hot.ErrEvicted) {
			if _, damaged := errors.AsType[*hot.DamageError](err); !damaged {
				return span, next, l.localError(err)
			}
			if err := l.mend(ctx, offset, err); err != nil {
				return vfs.Span{}, 0, err
			}
		}
	}
	// Eviction follows the commit, so a view taken now covers the offset.
	view, err := l.attach(ctx)
	if err != nil {
		return vfs.Span{}, 0, err
	}
	l.m.waiting.Add(1)
	defer l.m.waiting.Add(-1)
	for {
		var span vfs.Span
		var next int64
		segment, err := view.Find(ctx, offset)
		if err == nil {
			span, next, err = l.m.cache.Read(ctx, segment, offset, maxBytes, l.successor)
		}
		if latest := l.newerView(view, err); latest != nil {
			view = latest
			continue
		}
		return span, next, l.remoteError(ctx, err)
	}
}

// newerView returns the manifest to try again with, if err may come from an
// object that was replaced after view was taken.
func (l *Log) newerView(view *manifest.View, err error) *manifest.View {
	if latest := l.view(); latest != view && errors.Is(err, remote.ErrNotFound) {
		return latest
	}
	return nil
}

func (l *Log) successor(ctx context.Context, end int64) (remote.Segment, bool) {
	view := l.view()
	if end >= min(view.End, l.local.Load().Bounds().Start) {
		return remote.Segment{}, false
	}
	segment, err := view.Find(ctx, end)
	return segment, err == nil
}

// mend deals with damage on the disk by sending reads of its segment to the
// bucket, where the uploader puts whatever can be saved of it. The next eviction
// sets the segment aside. If the bucket cannot take over, mend returns damage.
func (l *Log) mend(ctx context.Context, offset int64, damage error) error {
	local := l.local.Load()
	_, err := l.attach(ctx)
	segments := local.Segments()
	i := slices.IndexFunc(segments, func(s hot.Segment) bool { return offset < s.End })
	if err == nil && i == len(segments)-1 && !l.m.o.ReadOnly {
		err = local.Roll()
	}
	if err == nil && i >= 0 {
		patient, cancel := context.WithTimeout(ctx, loadPatience)
		defer cancel()
		if err = l.waitFor(patient, func() bool { return l.view().End >= segments[i].End }); err == nil {
			l.logger().Error("a damaged segment is read from the bucket instead", "error", damage)
			l.mu.Lock()
			if !slices.Contains(l.damaged, segments[i].End) {
				l.damaged = append(l.damaged, segments[i].End)
			}
			l.mu.Unlock()
			raise(&l.suspect, segments[i].End)
			return nil
		}
	}
	return cmp.Or(ctx.Err(), damage)
}

// remoteError marks a failure of the bucket as retriable. Damage is not.
func (l *Log) remoteError(ctx context.Context, err error) error {
	_, damaged := errors.AsType[*remote.DamageError](err)
	switch {
	case err == nil || damaged || errors.Is(err, manifest.ErrCorrupt) || errors.Is(err, ctx.Err()):
		return err
	case l.ctx.Err() != nil:
		return l.closedError()
	default:
		return fmt.Errorf("%s: %w: %w", l.name, ErrUnavailable, err)
	}
}

func (l *Log) outOfRange(offset int64, b Bounds) error {
	return fmt.Errorf("%s holds offsets %d to %d, not %d: %w", l.name, b.Start, b.End, offset, ErrOutOfRange)
}

// Poll is a Read that never waits for the bucket. If the offset is not at hand
// it starts the download and returns an empty Slice; watchers are woken when
// the download has ended.
func (l *Log) Poll(offset int64, maxBytes int) (Slice, error) {
	s, err := l.Read(l.m.atHand, offset, maxBytes)
	if !errors.Is(err, context.Canceled) {
		return s, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	failure, started := l.cold[offset]
	if failure != nil {
		delete(l.cold, offset)
		return s, failure
	}
	if len(l.cold) >= maxColdReads {
		maps.DeleteFunc(l.cold, func(_ int64, failure error) bool { return failure != nil })
	}
	if !started && len(l.cold) < maxColdReads && l.m.spawn(func() { l.download(offset) }) {
		if l.cold == nil {
			l.cold = map[int64]error{}
		}
		l.cold[offset] = nil
	}
	return s, nil
}

// download brings an offset into the cache.
func (l *Log) download(offset int64) {
	s, err := l.read(l.ctx, offset, 1)
	s.Release()
	l.mu.Lock()
	if l.cold[offset] = err; err == nil || errors.Is(err, ErrOutOfRange) {
		delete(l.cold, offset)
	}
	l.mu.Unlock()
	l.watchers.notify()
}
