package hot

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/tierlog/tierlog/index"
)

// suspectError means that a segment and its indexes disagree, and only an inspection can say which is wrong.
type suspectError struct{ error }

// withIndex calls use on a segment whose old bytes have been verified. If use
// suspects damage, it inspects the segment and calls use once more.
func (l *Log) withIndex(s *segment, use func(view) error) error {
	v := l.view(s)
	if v.unchecked {
		if err := l.inspect(v); err != nil {
			return err
		}
		v = l.view(s)
	}
	err := use(v)
	if _, ok := errors.AsType[*suspectError](err); !ok {
		return err
	}
	if err := l.inspect(v); err != nil {
		return err
	}
	err = use(l.view(s))
	if suspect, ok := errors.AsType[*suspectError](err); ok {
		return suspect.error
	}
	return err
}

// Verify reads every segment, rebuilds the indexes that are wrong, and returns the damaged ranges.
func (l *Log) Verify() ([]DamageError, error) {
	var damage []DamageError
	for _, s := range l.list() {
		if err := l.inspect(l.view(s)); err == nil {
			damage = append(damage, l.view(s).damage...)
		} else if !l.dropped(s, err) {
			return nil, l.gone(s, err)
		}
	}
	return damage, nil
}

// inspect verifies a whole segment, notes its damaged ranges, and rebuilds its
// indexes if they fail their checksums. It does nothing if another inspection
// has ended since the view was taken.
func (l *Log) inspect(since view) error {
	s := since.segment
	s.inspectMu.Lock()
	defer s.inspectMu.Unlock()
	if s.closed {
		return fs.ErrClosed
	}
	v := l.view(s)
	if v.inspections != since.inspections {
		return nil
	}
	var rebuilt *index.Files
	if err := v.index.Verify(); err != nil {
		l.warn("rebuilding an index", err)
		rebuilt = l.indexes.Open(s.stem, s.base, index.State{})
	}
	var damage []DamageError
	seen, interval := emptySummary(s.base, 0), l.settings.Load().IndexIntervalBytes
	for b, err := range v.batches(v.whole()) {
		if d := asDamage(err); d != nil {
			damage = append(damage, *d)
			seen.Size = d.resume
			if !slices.Contains(v.damage, *d) {
				l.shared.Logger.Error("segment is damaged", "err", d)
			}
		} else if err != nil {
			return err
		} else if at := seen.add(b); rebuilt != nil {
			rebuilt.Add(at, seen.Peak, interval)
		}
	}
	if rebuilt != nil {
		l.replaceIndex(s, v.index, rebuilt)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s.damage, s.unchecked = damage, false
	s.inspections++
	if len(damage) > 0 && s == l.active() {
		l.recent = l.recent[:0]
	}
	return nil
}

// replaceIndex switches to indexes built in memory. Batches appended meanwhile
// get no entries, which a sparse index allows. The old files are removed rather
// than overwritten, because a flush of them may still be under way.
func (l *Log) replaceIndex(s *segment, old, rebuilt *index.Files) {
	old.Close()
	if err := errors.Join(l.indexes.Remove(s.stem), rebuilt.Create()); err != nil {
		l.warn("rebuilt index stays in memory", err)
	}
	l.mu.Lock()
	if s != l.active() {
		rebuilt.AddPeak(s.Peak)
	}
	s.index, l.stale = rebuilt, true
	l.charge(s)
	l.mu.Unlock()
	l.flushIndex(rebuilt, true)
}
