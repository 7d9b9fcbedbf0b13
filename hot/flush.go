package hot

import (
	"time"

	"github.com/tierlog/tierlog/internal/vfs"
)

// unsyncedFile holds open the descriptor that a segment was written through.
type unsyncedFile struct {
	segment *segment
	file    vfs.File
}

// pin notes an unsynced write through f. If it returns true it has taken over
// the caller's hold on f, until the next flush. The caller holds mu.
func (l *Log) pin(s *segment, f vfs.File) bool {
	if s.pinned {
		return false
	}
	s.pinned = true
	l.unsynced = append(l.unsynced, unsyncedFile{s, f})
	l.shared.unsynced.Add(1)
	if interval := l.settings.Load().FlushInterval; interval >= 0 && !l.timerSet {
		l.flushAfter(interval)
	}
	return true
}

func (l *Log) unpin(files []unsyncedFile) {
	for _, u := range files {
		u.segment.file.Release()
	}
	l.shared.unsynced.Add(-int64(len(files)))
	clear(files)
}

// flushAfter sets the log's one timer. The caller holds mu.
func (l *Log) flushAfter(d time.Duration) {
	l.timerSet = true
	if l.timer == nil {
		l.timer = time.AfterFunc(d, l.flushOnTimer)
	} else {
		l.timer.Reset(d)
	}
}

func (l *Log) flushOnTimer() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timerSet = false
	l.awaitTurn()
	if l.stopped == nil && (len(l.unsynced) > 0 || l.stale) {
		l.flushRecords()
	}
}

// Sync returns once every record that the log holds below end is fsynced.
// Concurrent callers share one fsync.
func (l *Log) Sync(end int64) error {
	if l.synced.Load() >= end {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	end = min(end, l.end.Load())
	for l.synced.Load() < min(end, l.end.Load()) {
		switch {
		case l.flushing:
			l.turn.Wait()
		case l.stopped != nil:
			return l.stopped
		default:
			l.flushRecords()
		}
	}
	return nil
}

// commit syncs the log and saves a checkpoint, which edit may change first.
func (l *Log) commit(edit func(*checkpoint)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.awaitTurn()
	if l.stopped != nil {
		return l.stopped
	}
	l.stale = true
	return l.flush(edit)
}

// awaitTurn returns when nobody is flushing. The caller holds mu.
func (l *Log) awaitTurn() {
	for l.flushing {
		l.turn.Wait()
	}
}

// endTurn lets the next flush begin. The caller holds mu.
func (l *Log) endTurn() {
	l.flushing = false
	l.turn.Broadcast()
}

// flushRecords is flush for a caller that needs only the records to be durable.
// If they are not, the log has stopped. An unsaved checkpoint just means that
// recovery reads more.
func (l *Log) flushRecords() { _ = l.flush(nil) }

// flush syncs everything written so far, and then records that: in a checkpoint
// if the last is stale, or else in the mark. The caller holds mu and has awaited
// its turn; mu is released meanwhile.
func (l *Log) flush(edit func(*checkpoint)) error {
	l.flushing = true
	defer l.endTurn()
	s := l.active()
	m := mark{checkpoint: l.checkpointID, end: s.End, size: s.Size, firstAppend: s.FirstAppend}
	files, newFiles := l.unsynced, l.newFiles
	for _, u := range files {
		u.segment.pinned = false
	}
	l.unsynced, l.spare, l.newFiles = l.spare[:0], files, false
	var c *checkpoint
	if l.stale {
		c, l.stale = l.capture(), false
	}
	list := l.list()
	l.mu.Unlock()

	err := l.syncFiles(files, newFiles)
	synced := err == nil
	switch {
	case !synced:
		err = l.abort(err)
	case c == nil:
		l.saveMark(m)
	default:
		if edit != nil {
			edit(c)
		}
		if err = l.saveWithSegments(c, list); err != nil {
			l.warn("checkpoint not saved", err)
		}
	}

	l.mu.Lock()
	if synced {
		l.synced.Store(m.end)
	}
	if err != nil {
		l.stale = true
	} else if c != nil {
		l.logStart.Store(c.LogStart)
		l.tenure = c.Tenure
	}
	return err
}

func (l *Log) syncFiles(files []unsyncedFile, dir bool) error {
	defer l.unpin(files)
	for _, u := range files {
		start := time.Now()
		if err := u.file.Sync(); err != nil {
			return err
		}
		if l.shared.OnSync != nil {
			l.shared.OnSync(time.Since(start))
		}
	}
	if dir {
		return l.shared.FS.SyncDir(l.dir)
	}
	return nil
}
