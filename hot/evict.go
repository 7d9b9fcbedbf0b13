package hot

import (
	"errors"
	"slices"
)

// Evict deletes the rolled segments that end at or below offset. It works on a
// full disk, does not hold up appends, and never leaves a hole if it is cut short.
func (l *Log) Evict(offset int64) error {
	l.evictMu.Lock()
	defer l.evictMu.Unlock()
	victims, err := l.unlist(offset)
	if err != nil {
		return err
	}
	for _, s := range victims {
		l.closeSegment(s)
		l.evicted = append(l.evicted, s.base)
	}
	return l.removeEvicted()
}

// unlist takes the segments that end at or below offset off the list.
func (l *Log) unlist(offset int64) ([]*segment, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if holding(l.list(), offset) < 1 {
		return nil, nil
	}
	// The segment that becomes the first must be on disk, with the epochs and producers before it.
	l.awaitTurn()
	n := holding(l.list(), offset)
	if l.stopped == nil && (l.stale || l.newFiles) {
		if err := l.flush(nil); err != nil && !errors.Is(err, ErrNoSpace) {
			return nil, err
		}
	}
	if l.stopped != nil {
		return nil, l.stopped
	}
	list := l.list()
	l.setSegments(slices.Clone(list[n:]))
	return list[:n], nil
}

// removeEvicted deletes the oldest first, and stops at a failure. The caller holds evictMu.
func (l *Log) removeEvicted() error {
	for len(l.evicted) > 0 {
		if err := l.removeFiles(l.evicted[0]); err != nil {
			return err
		}
		l.evicted = l.evicted[1:]
	}
	return nil
}
