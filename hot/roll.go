package hot

import (
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/index"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
)

// extent describes batches that are about to be written together.
type extent struct{ end, size, timestamp int64 }

func (e *extent) include(b record.Batch) {
	e.end = b.EndOffset()
	e.size += int64(len(b))
	e.timestamp = max(e.timestamp, b.MaxTimestamp())
}

// fits reports whether next stays within the limits on size, relative offsets and timestamp spread.
func (s *segment) fits(next extent, set *settings.Topic) bool {
	size := s.Size + next.size
	switch {
	case size > maxSegmentBytes, set.SegmentBytes >= 0 && size > set.SegmentBytes, next.end-s.base > maxSegmentOffsets:
		return false
	case set.SegmentAge < 0, s.FirstTimestamp < 0, next.timestamp < 0:
		return true
	}
	return next.timestamp-s.FirstTimestamp <= set.SegmentAge.Milliseconds()
}

func (s *segment) aged(set *settings.Topic, now int64) bool {
	return set.SegmentAge >= 0 && now-s.FirstAppend >= set.SegmentAge.Milliseconds()
}

// mustRoll reports whether next belongs in a new segment. The caller holds writeMu.
func (l *Log) mustRoll(next extent, now int64) bool {
	s, set := l.active(), l.settings.Load()
	if s.Size == 0 {
		return false
	}
	if !s.fits(next, set) || s.aged(set, now) {
		return true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return set.SegmentIndexBytes >= 0 && s.index.Full(set.SegmentIndexBytes)
}

// Roll starts a new segment, unless the active one is empty. It does not wait for the old one's fsync.
func (l *Log) Roll() error { return l.RollIfBegunBy(time.UnixMilli(math.MaxInt64)) }

// Backdate makes the active segment at least as old as t, for records that were
// first appended elsewhere. The next checkpoint keeps it.
func (l *Log) Backdate(t time.Time) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.active()
	s.FirstAppend = min(s.FirstAppend, t.UnixMilli())
}

// RollIfBegunBy rolls if the active segment's first append was no later than t.
func (l *Log) RollIfBegunBy(t time.Time) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	s, now := l.active(), time.Now().UnixMilli()
	if s.Size == 0 || s.FirstAppend > t.UnixMilli() {
		return nil
	}
	if err := l.writable(); err != nil {
		return err
	}
	return l.roll(s.End, now)
}

// roll starts a segment at base, and leaves syncing the old one to the timer. The caller holds writeMu.
func (l *Log) roll(base, now int64) error {
	next := l.newSegment(base, emptySummary(base, now), index.State{})
	if err := l.createFiles(next); err != nil {
		return noSpace(err)
	}
	l.unreserve(l.active())
	l.mu.Lock()
	old := l.active()
	if base != old.End {
		old.End, old.Gaps, l.needCheckpoint = base, true, true
	}
	old.index.AddPeak(old.Peak)
	next.setSnapshot(l.producers.encode(now))
	l.recent = l.recent[:0]
	l.setSegments(append(slices.Clip(l.list()), next))
	l.newFiles, l.stale = true, true
	l.flushAfter(0)
	l.mu.Unlock()

	if l.shared.OnRoll != nil {
		l.shared.OnRoll()
	}
	if l.rolled != nil {
		l.rolled()
	}
	return nil
}
