package tiering

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/retention"
)

// Every roll rewrites a checkpoint that lists all local segments, so a log of
// small ones keeps only so many, whatever its local retention.
const (
	maxSmallSegments  = 128
	smallSegmentBytes = 1 << 20
)

// rollIfDue rolls an active segment that is old, so that it is uploaded and
// can be compacted, and queues uploads that have failed.
func (l *Log) rollIfDue() error {
	now, quietUntil := time.Now(), l.quietUntil.Load()
	local := l.local.Load()
	if local == nil || now.UnixMilli() < quietUntil {
		return nil
	}
	// A reset of quietUntil from here on must not be overwritten.
	l.quietUntil.Store(1)
	if len(l.untiered()) > 0 {
		l.m.uploads.push(l)
	}
	s, segments := l.settings.Load(), local.Segments()
	age := orForever(s.SegmentAge)
	if s.Compact {
		age = min(age, orForever(s.MaxCompactionLag))
	}
	due := now.Add(age)
	if active := segments[len(segments)-1]; active.Bytes > 0 {
		if due = active.FirstAppend.Add(age); !due.After(now) {
			return local.RollIfBegunBy(active.FirstAppend)
		}
	}
	l.quietUntil.CompareAndSwap(1, due.UnixMilli())
	return nil
}

// orForever turns the -1 of a setting without a limit into a duration.
func orForever(d time.Duration) time.Duration {
	if d < 0 {
		return math.MaxInt64
	}
	return d
}

// tidy applies the delete policy and local retention. It commits nothing, so it
// goes on while the bucket is away.
func (l *Log) tidy() error {
	local := l.local.Load()
	if local == nil {
		return nil
	}
	if b := local.Bounds(); b.End == 0 {
		return nil
	}
	return errors.Join(l.expire(local), l.evict(), l.saveWatermarks())
}

// expire moves the log start as the delete policy says. A follower takes its leader's.
func (l *Log) expire(local *hot.Log) error {
	if l.follower != nil || l.m.o.Catalog.Outdated() {
		return nil
	}
	view := l.view()
	if view == nil {
		if b := local.Bounds(); b.Start > b.LogStart {
			return nil // the oldest segments are in the bucket alone
		}
		view = &manifest.View{}
	}
	b, segments := l.bounds(local), local.Segments()
	var readErr error
	// A segment that the bucket holds counts once, whether or not it is on the disk too.
	oldestFirst := func(yield func(retention.Extent) bool) {
		for s, err := range view.Segments(l.ctx, b.Start) {
			if readErr = err; err != nil {
				return
			}
			if !yield(retention.Extent{Base: s.Base, End: s.End, Bytes: s.LogBytes, LastAppend: time.UnixMilli(s.LastAppend)}) {
				return
			}
		}
		for _, s := range segments {
			if s.End > max(view.End, b.Start) && s.End <= b.End && !yield(extent(s)) {
				return
			}
		}
	}
	total := view.LogBytes + local.BytesFrom(max(view.End, b.LocalStart)) - local.BytesFrom(b.End)
	// Segments stay in the manifest for a while after the log start has passed them.
	for s, err := range view.Segments(l.ctx, view.LogStart) {
		if err != nil {
			return err
		}
		if s.End > b.Start {
			break
		}
		total -= s.LogBytes
	}
	start := retention.LogStart(*l.settings.Load(), time.Now(), b.Start, b.End, total, oldestFirst)
	return errors.Join(readErr, l.raiseLogStart(local, start))
}

func extent(s hot.Segment) retention.Extent {
	return retention.Extent{Base: s.Base, End: s.End, Bytes: s.Bytes, LastAppend: s.LastAppend}
}

// evict deletes the local segments that have expired, or that the manifest
// holds and that are past local retention, compacted or damaged.
func (l *Log) evict() error {
	local := l.local.Load()
	if b := local.Bounds(); b.LogStart == b.End && b.Start < b.End {
		if err := local.Roll(); err != nil {
			return err
		}
	}
	segments := local.Segments()
	extents := make([]retention.Extent, len(segments))
	for i, s := range segments {
		extents[i] = extent(s)
	}
	below := retention.Evictable(*l.settings.Load(), time.Now(), extents, l.tieredEnd())
	if n := len(segments); n > maxSmallSegments && local.Bounds().Bytes/int64(n) < smallSegmentBytes {
		below = max(below, segments[n-maxSmallSegments].Base)
	}
	if view := l.view(); view != nil {
		below = max(below, view.Compacted)
	} else if l.follower != nil {
		below = max(below, l.follower.compacted.Load())
	}
	if l.m.disk.pressed() {
		l.m.disk.wake.send()
	}
	return l.evictBelow(max(below, l.suspect.Load(), local.Bounds().LogStart))
}

// evictBelow is the one place where a writer deletes segments from the disk.
func (l *Log) evictBelow(offset int64) error {
	local := l.local.Load()
	offset = min(offset, max(l.tieredEnd(), local.Bounds().LogStart))
	l.mu.Lock()
	damaged := slices.Clone(l.damaged)
	l.mu.Unlock()
	for _, s := range local.Segments() {
		if slices.Contains(damaged, s.End) && s.Base < s.End && s.End <= offset {
			if err := l.setAside(s); err != nil {
				return err
			}
			l.mu.Lock()
			l.damaged = slices.DeleteFunc(l.damaged, func(end int64) bool { return end <= s.End })
			l.mu.Unlock()
		}
	}
	return local.Evict(offset)
}

// setAside keeps a copy of a damaged segment: one, however often its upload is tried.
func (l *Log) setAside(s hot.Segment) error {
	if l.copiedAside.Load() == s.End {
		return nil
	}
	err := l.local.Load().SetAside(s.Base)
	if err == nil {
		l.copiedAside.Store(s.End)
	}
	return err
}

// compact compacts and merges segment objects, and evicts the copies that they replace.
func (l *Log) compact() error {
	claimed := l.claimed.Load()
	if claimed == nil || claimed.View().Count == 0 || l.m.o.Catalog.Outdated() {
		return nil
	}
	ctx, cancel := context.WithCancel(l.ctx)
	defer cancel()
	l.mu.Lock()
	l.stopCompacting = cancel
	l.mu.Unlock()
	err := l.compacting.try(func() error {
		err := l.m.compactor.Run(ctx, claimed, *l.settings.Load(), l.local.Load().Bounds().Start)
		if err != nil {
			l.orphaned()
		}
		return err
	})
	if ctx.Err() != nil {
		return nil // the next run starts over under the new settings
	}
	return errors.Join(err, l.evictBelow(claimed.View().Compacted))
}
