package hot

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlog/tierlog/index"
	"github.com/tierlog/tierlog/record"
)

// remainder is what is left of a log after a truncation or a reset.
type remainder struct {
	kept      []*segment // untouched
	cut       *segment   // the first part of a segment, or nil
	end       int64
	epochs    record.Epochs
	producers producers
	aside     bool // the segments from end on are set aside, not dropped
}

// Truncate sets aside, and then removes, everything from offset on. A batch or
// a damaged range that holds offset goes whole, so the log may end lower. At or
// below the first segment's base, the log ends up empty at offset. Whole segments
// are moved, so it needs room only for a copy of the end of the one that it cuts.
func (l *Log) Truncate(offset int64) error {
	l.evictMu.Lock()
	defer l.evictMu.Unlock()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if offset < 0 {
		return fmt.Errorf("truncate %s: offset %d is negative", l.dir, offset)
	}
	if err := l.writable(); err != nil || offset >= l.end.Load() {
		return err
	}
	// Once the cut is saved, a failure would stop the log.
	if err := l.shared.FS.MkdirAll(l.asideDir); err != nil {
		return noSpace(err)
	}
	list := l.list()
	i := holding(list, offset)
	rest := remainder{kept: list[:max(i, 0)], end: offset, epochs: l.Epochs(), aside: true}
	if i >= 0 {
		if err := l.cutAt(list[:i+1], &rest); err != nil {
			return err
		}
	}
	l.unreserve(list[len(list)-1])
	return l.replace(rest)
}

// cutAt works out what stays of the last of list. If anything does, it sets aside the rest.
func (l *Log) cutAt(list []*segment, rest *remainder) (err error) {
	old := list[len(list)-1]
	if rest.producers, err = l.producersAt(list); err != nil {
		return err
	}
	v, interval := l.view(old), l.settings.Load().IndexIntervalBytes
	s := l.newSegment(old.base, emptySummary(old.base, v.FirstAppend), index.State{})
	s.LastAppend, s.Snapshot = v.LastAppend, v.Snapshot
	for b, err := range v.batches(v.whole()) {
		if d := asDamage(err); d != nil {
			if d.End > rest.end {
				rest.end = min(rest.end, d.Base)
				break
			}
			s.passDamage(d)
			continue
		} else if err != nil {
			return err
		}
		if b.EndOffset() > rest.end {
			rest.end = min(rest.end, b.BaseOffset())
			break
		}
		rest.producers.add(b, s.LastAppend)
		at := s.add(b)
		s.index.Add(at, s.Peak, interval)
	}
	if rest.end == s.base {
		return nil
	}
	s.finish(rest.end)
	rest.cut = s
	return l.setAsideFrom(s.base, border{offset: rest.end, pos: s.Size})
}

// Reset drops every segment and goes on, empty, at offset, with the given epochs
// and producer snapshot. After a crash the log is either as it was or reset.
func (l *Log) Reset(offset int64, epochs record.Epochs, producers []byte) error {
	if offset < 0 {
		return fmt.Errorf("reset %s: offset %d is negative", l.dir, offset)
	}
	ps, err := decodeProducers(producers)
	if err != nil {
		return fmt.Errorf("reset %s: %w", l.dir, err)
	}
	l.evictMu.Lock()
	defer l.evictMu.Unlock()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	return l.replace(remainder{end: offset, epochs: slices.Clone(epochs), producers: ps})
}

// replace makes the log what rest describes, followed by an empty segment. A
// file that is cut never grows again, so a span taken earlier cannot come to
// hold other records. The caller holds evictMu and writeMu.
func (l *Log) replace(rest remainder) error {
	now := time.Now().UnixMilli()
	fresh := l.newSegment(rest.end, emptySummary(rest.end, now), index.State{})
	fresh.setSnapshot(rest.producers.encode(now))
	list := slices.Clone(rest.kept)
	if rest.cut != nil {
		list = append(list, rest.cut)
	}
	list = append(list, fresh)

	l.mu.Lock()
	l.awaitTurn()
	err := l.stopped
	if err == nil && (l.stale || len(l.unsynced) > 0) {
		err = l.flush(nil)
	}
	if err != nil {
		l.mu.Unlock()
		return err
	}
	l.flushing = true
	c := l.capture()
	c.Cut, c.Aside = true, rest.aside
	c.LostEnd, c.Epochs, c.Producers = 0, epochsBelow(rest.epochs, rest.end), fresh.snapshot
	c.describe(list)
	l.mu.Unlock()

	err = l.switchTo(c, list, rest)
	l.mu.Lock()
	l.endTurn()
	l.mu.Unlock()
	if err != nil {
		return err
	}
	// Until Cut is cleared, recovery would remove what is written next.
	l.needCheckpoint = l.commit(nil) != nil
	return l.writable()
}

// switchTo saves c, which decides the matter, and then makes memory and disk agree with it.
func (l *Log) switchTo(c *checkpoint, list []*segment, rest remainder) error {
	if err := l.save(c); err != nil {
		if saved, _, readErr := readCheckpoint(l.shared.FS, l.dir); readErr == nil && saved.ID != c.ID {
			return err
		}
		return l.abort(err)
	}
	l.mu.Lock()
	old := l.list()[len(rest.kept):]
	l.epochs, l.producers, l.lostEnd, l.recent = c.Epochs, rest.producers, 0, l.recent[:0]
	l.setSegments(list)
	l.synced.Store(rest.end)
	l.mu.Unlock()
	for _, s := range old {
		l.closeSegment(s)
	}
	l.evicted = nil
	err := l.applyCut(c)
	if err == nil && rest.cut != nil {
		err = rest.cut.index.Create()
	}
	if err != nil {
		return l.abort(err)
	}
	return nil
}

// applyCut removes from the directory whatever c does not describe. It can be repeated.
func (l *Log) applyCut(c *checkpoint) error {
	// A process that was killed may have left c's own name unsynced.
	if err := l.shared.FS.SyncDir(l.dir); err != nil {
		return err
	}
	entries, err := l.shared.FS.List(l.dir)
	if err != nil {
		return err
	}
	rolled := c.Segments[:len(c.Segments)-1]
	for _, e := range entries {
		base, suffix, ok := parseName(e.Name)
		if !ok || suffix != logSuffix {
			continue
		}
		if c.Aside && base >= c.last().Base && e.Size > 0 {
			if err := l.moveAside(e); err != nil {
				return err
			}
		}
		i := slices.IndexFunc(rolled, func(s savedSegment) bool { return s.Base == base })
		if i < 0 {
			err = l.removeFiles(base)
		} else if e.Size > rolled[i].Size {
			s := l.newSegment(base, rolled[i].summary, index.State{})
			err = s.cutFile()
			s.file.Close()
		}
		if err != nil {
			return err
		}
	}
	last := l.newSegment(c.last().Base, c.last().summary, index.State{})
	return errors.Join(l.createFiles(last), l.shared.FS.SyncDir(l.dir))
}

// epochsBelow returns the epochs that begin below end.
func epochsBelow(e record.Epochs, end int64) record.Epochs {
	for len(e) > 0 && e[len(e)-1].Offset >= end {
		e = e[:len(e)-1]
	}
	return slices.Clip(e)
}
