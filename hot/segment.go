package hot

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sort"
	"strconv"
	"sync"

	"github.com/tierlog/tierlog/index"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/record"
)

const (
	logSuffix      = ".log"
	snapshotSuffix = ".snapshot"
	baseDigits     = 20

	// Kafka's index entries hold positions and relative offsets in signed 32 bits.
	maxSegmentBytes   = math.MaxInt32
	maxSegmentOffsets = math.MaxInt32 + 1
)

// summary is what a checkpoint knows of a segment's batches.
type summary struct {
	End            int64      `json:"end"`
	Size           int64      `json:"size"`
	FirstTimestamp int64      `json:"first_timestamp"` // the greatest of the first batch that has one, or -1
	Peak           index.Peak `json:"peak"`
	FirstAppend    int64      `json:"first_append"`
	LastAppend     int64      `json:"last_append"`
	Gaps           bool       `json:"gaps,omitempty"`     // offsets may be missing; otherwise a gap is damage
	Damaged        bool       `json:"damaged,omitempty"`  // some batches were never counted in Peak
	Snapshot       bool       `json:"snapshot,omitempty"` // there are producers at the base
}

func emptySummary(base, now int64) summary {
	return summary{End: base, FirstTimestamp: -1, Peak: index.Peak{Timestamp: -1}, FirstAppend: now, LastAppend: now}
}

// add counts the batch that lies at the segment's end, and returns its location.
func (s *summary) add(b record.Batch) index.Location {
	at := index.Location{LastOffset: b.EndOffset() - 1, Position: s.Size}
	s.Gaps = s.Gaps || b.BaseOffset() != s.End
	s.End = b.EndOffset()
	s.Size += int64(len(b))
	if ts := b.MaxTimestamp(); ts > s.Peak.Timestamp {
		s.Peak = index.Peak{Timestamp: ts, Offset: at.LastOffset}
		if s.FirstTimestamp < 0 {
			s.FirstTimestamp = ts
		}
	}
	return at
}

type segment struct {
	base int64
	stem string // the path of its files, without their endings
	file *vfs.Handle

	reserved int64 // blocks are allocated below this position; written under Log.writeMu and Log.mu
	hinted   int64 // write-back has been started below this position; guarded by Log.writeMu

	inspectMu sync.Mutex
	closed    bool

	// Guarded by Log.mu. The summary changes only under Log.writeMu as well.
	summary
	index       *index.Files
	damage      []DamageError // ascending; replaced, never changed
	unchecked   bool          // it holds bytes that this process has neither written nor verified
	inspections int           // how many have ended
	pinned      bool          // it is in Log.unsynced
	snapshot    []byte        // the producers at the base, until they are in their file
	charged     int64         // its share of Shared.Used
}

func (l *Log) stem(base int64) string {
	return filepath.Join(l.dir, fmt.Sprintf("%0*d", baseDigits, base))
}

// parseName splits the name of a segment's file.
func parseName(name string) (base int64, suffix string, ok bool) {
	if len(name) <= baseDigits {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:baseDigits], 10, 63)
	return int64(n), name[baseDigits:], err == nil
}

// newSegment does no I/O.
func (l *Log) newSegment(base int64, sum summary, state index.State) *segment {
	stem := l.stem(base)
	return &segment{
		base: base, stem: stem, summary: sum, hinted: sum.Size, unchecked: sum.Size > 0,
		file: l.shared.Files.Handle(stem + logSuffix), index: l.indexes.Open(stem, base, state),
	}
}

// createFiles makes whichever of a segment's files are missing. The .log comes
// last, so a failure leaves nothing that recovery would take for a segment.
func (l *Log) createFiles(s *segment) error {
	if err := s.index.Create(); err != nil {
		return err
	}
	return l.touch(s.stem + logSuffix)
}

func (l *Log) touch(name string) error {
	f, err := l.shared.FS.Open(name, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	_ = f.Close() // nothing was written
	return nil
}

// removeFiles durably deletes a closed segment. The .log goes first, so that a
// segment which outlives a power loss still has its snapshot.
func (l *Log) removeFiles(base int64) error {
	stem := l.stem(base)
	if err := l.remove(stem + logSuffix); err != nil {
		return err
	}
	if err := l.shared.FS.SyncDir(l.dir); err != nil {
		return l.abort(err)
	}
	return errors.Join(l.remove(stem+snapshotSuffix), l.indexes.Remove(stem))
}

// remove deletes a file, if it exists.
func (l *Log) remove(name string) error {
	if err := l.shared.FS.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// cutFile durably shortens a segment's .log to the size in its summary.
func (s *segment) cutFile() error {
	f, err := s.file.Acquire()
	if err != nil {
		return err
	}
	defer s.file.Release()
	if err := f.Truncate(s.Size); err != nil {
		return err
	}
	return f.Sync()
}

// closeSegment ends the use of a segment that has left the list. Spans of it stay readable.
func (l *Log) closeSegment(s *segment) {
	s.inspectMu.Lock()
	defer s.inspectMu.Unlock()
	s.closed = true
	l.mu.Lock()
	indexes := s.index
	l.shared.Used.Add(-s.charged)
	s.charged = 0
	l.mu.Unlock()
	s.file.Close()
	indexes.Close()
}

// charge brings the segment's share of the disk in use up to date. The caller holds mu.
func (l *Log) charge(s *segment) {
	size := max(s.Size, s.reserved) + s.index.Size()
	l.shared.Used.Add(size - s.charged)
	s.charged = size
}

// holding returns the number of the last segment whose base is at most offset, or -1.
func holding(list []*segment, offset int64) int {
	return sort.Search(len(list), func(i int) bool { return list[i].base > offset }) - 1
}
