package hot

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/index"
)

// Open creates the log in dir or recovers the one that is there, which may have
// been written by Kafka. It reads no segment of a log that was closed cleanly.
func Open(dir string, o Options) (*Log, error) {
	l := &Log{
		dir: dir, asideDir: cmp.Or(o.AsideDir, filepath.Join(dir, "aside")),
		shared: o.Shared, topicID: o.TopicID, rolled: o.Rolled,
		indexes:  index.Store{FS: o.Shared.FS, Files: o.Shared.Files, Mappings: &o.Shared.mappings},
		markFile: o.Shared.Files.Handle(filepath.Join(dir, markName)),
	}
	l.turn.L = &l.mu
	l.settings.Store(&o.Settings)
	r := &recovery{Log: l}
	if err := r.run(); err != nil {
		l.segments.Store(&r.found)
		l.stopped = ErrClosed
		l.release()
		return nil, fmt.Errorf("open %s: %w", dir, noSpace(err))
	}
	return l, nil
}

// logFile is a .log file in the directory.
type logFile struct{ base, size, modified int64 }

// recovery has the log to itself while it opens it.
type recovery struct {
	*Log
	found      []*segment
	companions []string // the sorted names of index and snapshot files
	mustSave   bool     // the checkpoint on disk is missing or claims too much
}

func (r *recovery) run() error {
	if err := r.shared.FS.MkdirAll(r.dir); err != nil {
		return err
	}
	c, err := r.loadCheckpoint()
	if err != nil {
		return err
	}
	if c != nil && c.Cut {
		if err := r.applyCut(c); err != nil {
			return err
		}
	}
	files, err := r.listFiles()
	if err != nil {
		return err
	}
	if c == nil {
		err = r.adopt(files)
	} else {
		err = r.resume(c, files)
	}
	if err != nil {
		return err
	}
	if err := r.publish(); err != nil {
		return err
	}
	if err := errors.Join(r.removeStrays(), r.restoreMetadata()); err != nil {
		r.warn("directory not tidied", err)
	}
	return nil
}

// loadCheckpoint returns nil if there is no usable checkpoint. It also settles the topic id.
func (r *recovery) loadCheckpoint() (*checkpoint, error) {
	c, sound, err := readCheckpoint(r.shared.FS, r.dir)
	if errors.Is(err, ErrUnreadable) {
		r.warn("rebuilding the checkpoint from the segments", err)
		err = r.copyAside(filepath.Join(r.dir, checkpointName), 0, checkpointName)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	var id [16]byte
	if c != nil {
		id, r.stale = [16]byte(c.TopicID), !sound
	} else if id, err = readMetadata(r.shared.FS, r.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	r.topicID = cmp.Or(r.topicID, id)
	if id != [16]byte{} && id != r.topicID {
		return nil, fmt.Errorf("%w: its id is %x, not %x", errOtherTopic, id, r.topicID)
	}
	return c, nil
}

func (r *recovery) listFiles() ([]logFile, error) {
	entries, err := r.shared.FS.List(r.dir)
	if err != nil {
		return nil, err
	}
	var files []logFile
	for _, e := range entries {
		base, suffix, ok := parseName(e.Name)
		switch {
		case !ok || e.Dir:
		case suffix == logSuffix && e.Size > maxSegmentBytes:
			return nil, fmt.Errorf("%w: %s is larger than a segment can be", ErrFormat, e.Name)
		case suffix == logSuffix:
			files = append(files, logFile{base: base, size: e.Size, modified: e.ModTime.UnixMilli()})
		case strings.HasSuffix(suffix, ".swap"):
			return nil, fmt.Errorf("%w: Kafka was replacing %s; start it and stop it cleanly first", ErrFormat, e.Name)
		case suffix == index.OffsetSuffix, suffix == index.TimeSuffix, suffix == snapshotSuffix:
			r.companions = append(r.companions, e.Name)
		}
	}
	return files, nil
}

// has reports whether the directory held one of a segment's companions.
func (r *recovery) has(s *segment, suffix string) bool {
	_, ok := slices.BinarySearch(r.companions, filepath.Base(s.stem)+suffix)
	return ok
}

// publish makes what was found the log, and durable.
func (r *recovery) publish() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setSegments(r.found)
	if r.mustSave || len(r.unsynced) > 0 {
		r.stale = true
		if err := r.flush(nil); err != nil && (r.mustSave || r.stopped != nil) {
			return err
		}
	}
	r.synced.Store(r.end.Load())
	return nil
}

// removeStrays deletes the indexes and snapshots that belong to no segment.
func (r *recovery) removeStrays() error {
	for _, name := range r.companions {
		base, suffix, _ := parseName(name)
		i, ok := slices.BinarySearchFunc(r.found, base, func(s *segment, base int64) int { return cmp.Compare(s.base, base) })
		if ok && (suffix != snapshotSuffix || r.found[i].Snapshot) {
			continue
		}
		if err := r.remove(filepath.Join(r.dir, name)); err != nil {
			return err
		}
	}
	return nil
}
