package hot

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/index"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/record"
)

// defaultMaxUnsynced is Shared.MaxUnsynced when that is zero, in descriptors.
const defaultMaxUnsynced = 256

// Shared holds what the logs of one process have in common.
type Shared struct {
	FS     vfs.FS
	Files  *vfs.Pool
	Logger *slog.Logger
	// Used counts the bytes of the segments and indexes of all open logs.
	Used *atomic.Int64
	// MaxUnsynced bounds the files with unsynced writes; zero means 256. Each keeps
	// its descriptor, because closing it could lose a write-back error. Past the
	// bound, a write is synced before it returns.
	MaxUnsynced int
	// OnSync and OnRoll observe each fsync and each roll. They may be nil.
	OnSync func(time.Duration)
	OnRoll func()
	// OnAside is told the size of each file that is set aside, in recovery too. It may be nil.
	OnAside func(bytes int64)

	unsynced atomic.Int64
	mappings index.Mappings
}

// Options configures one log.
type Options struct {
	Shared *Shared
	// TopicID must match the id that the directory holds. Zero accepts any.
	TopicID  [16]byte
	Settings settings.Topic
	// AsideDir is where unusable bytes go. It must be on the log's volume, is made
	// on demand, and defaults to a directory inside the log's.
	AsideDir string
	// Rolled is called after each roll. It may be nil, and must not block.
	Rolled func()
}

// Log is one partition on local disk. Its methods are safe for concurrent use.
//
// Locks are taken in the order evictMu, writeMu, the flushing turn, a segment's
// inspectMu, mu.
type Log struct {
	dir, asideDir string
	shared        *Shared
	indexes       index.Store
	topicID       [16]byte
	rolled        func()
	settings      atomic.Pointer[settings.Topic]

	// These change under mu, and are read without it.
	segments                     atomic.Pointer[[]*segment] // never empty; a published slice never changes
	logStart, synced, end, bytes atomic.Int64

	evictMu sync.Mutex
	evicted []int64 // bases of the segments whose files have yet to go, oldest first

	writeMu        sync.Mutex
	needCheckpoint bool // recovery would misread further writes until a checkpoint is saved
	hints          sync.WaitGroup
	hinting        atomic.Bool

	// These belong to whoever holds the flushing turn.
	checkpointID  uint64
	checkpointEnd int64
	markFile      *vfs.Handle
	markBuf       []byte
	spare         []unsyncedFile

	mu        sync.Mutex // never held across I/O
	turn      sync.Cond  // signalled when flushing ends
	flushing  bool
	unsynced  []unsyncedFile
	newFiles  bool // the directory has unsynced entries
	stale     bool // the checkpoint lacks a segment or an epoch
	timer     *time.Timer
	timerSet  bool
	recent    borders
	epochs    record.Epochs
	producers producers
	tenure    int64
	lostEnd   int64 // where the log ended before recovery found records missing
	stopped   error // why writes are refused
}

// Bounds says which offsets a log holds.
type Bounds struct {
	LogStart int64 // of the whole two-tier log, as set by SetLogStart
	Start    int64 // the first segment's base
	Synced   int64 // everything below it survives power loss
	End      int64
	Bytes    int64 // of the .log files
}

// Bounds takes no lock.
func (l *Log) Bounds() Bounds {
	b := Bounds{LogStart: l.logStart.Load(), Start: l.list()[0].base, Synced: l.synced.Load(), End: l.end.Load(), Bytes: l.bytes.Load()}
	// A truncation may have come between the loads.
	b.Start, b.Synced = min(b.Start, b.End), min(b.Synced, b.End)
	return b
}

// Segment describes one segment. Each ends where the next begins.
type Segment struct {
	Base, End, Bytes        int64
	MaxTimestamp            int64     // -1 if it is empty
	FirstAppend, LastAppend time.Time // when it was made, if it is empty
}

// Segments lists the segments, oldest first. The last is the active one.
func (l *Log) Segments() []Segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := l.list()
	out := make([]Segment, len(list))
	for i, s := range list {
		out[i] = Segment{
			Base: s.base, End: s.End, Bytes: s.Size, MaxTimestamp: s.Peak.Timestamp,
			FirstAppend: time.UnixMilli(s.FirstAppend), LastAppend: time.UnixMilli(s.LastAppend),
		}
	}
	return out
}

// Epochs returns the leader epochs, those of evicted offsets too, down to the log start.
func (l *Log) Epochs() record.Epochs {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs
}

// Configure applies new settings to later writes.
func (l *Log) Configure(s settings.Topic) {
	l.settings.Store(&s)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.unsynced) > 0 && l.stopped == nil && s.FlushInterval >= 0 {
		l.flushAfter(0) // the timer may be running on a longer interval
	}
}

// Damaged reports whether recovery found synced records missing at the end. It
// stays true, across restarts, until the log regains its former end or is
// appended to, truncated or reset.
func (l *Log) Damaged() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end.Load() < l.lostEnd
}

// Tenure returns what SetTenure stored, or 0 if it was never set or is lost.
func (l *Log) Tenure() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tenure
}

// SetTenure durably stores a number for the layer above.
func (l *Log) SetTenure(tenure int64) error {
	if l.Tenure() == tenure {
		return nil
	}
	return l.commit(func(c *checkpoint) { c.Tenure = tenure })
}

// SetLogStart durably raises the log start. It deletes nothing.
func (l *Log) SetLogStart(offset int64) error {
	if offset <= l.logStart.Load() {
		return nil
	}
	return l.commit(func(c *checkpoint) { c.LogStart = max(c.LogStart, offset) })
}

// LowerLogStart durably lowers the log start, for a log that is about to be cut back below it.
func (l *Log) LowerLogStart(offset int64) error {
	if offset >= l.logStart.Load() {
		return nil
	}
	return l.commit(func(c *checkpoint) { c.LogStart = min(c.LogStart, offset) })
}

// Close syncs the log and saves a checkpoint. Spans stay readable until they are released.
func (l *Log) Close() error {
	l.evictMu.Lock()
	defer l.evictMu.Unlock()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.mu.Lock()
	l.awaitTurn()
	if l.stopped == ErrClosed { //nolint:errorlint // only Close stores it, unwrapped
		l.mu.Unlock()
		return nil
	}
	l.stale = l.stale || l.checkpointEnd != l.end.Load()
	if l.stopped == nil && (l.stale || len(l.unsynced) > 0) {
		l.flushRecords()
	}
	err := l.stopped
	l.stopped = ErrClosed
	l.mu.Unlock()
	l.unreserve(l.active())
	l.release()
	return err
}

// release frees what a stopped log holds.
func (l *Log) release() {
	l.mu.Lock()
	if l.timer != nil {
		l.timer.Stop()
	}
	files := l.unsynced
	l.unsynced = nil
	l.mu.Unlock()
	l.hints.Wait()
	l.unpin(files)
	for _, s := range l.list() {
		l.closeSegment(s)
	}
	l.markFile.Close()
}

// fail stops writes for good, and returns the error that they get. The caller holds mu.
func (l *Log) fail(cause error) error {
	if l.stopped == nil {
		l.stopped = fmt.Errorf("%w: %s: %w", ErrFailed, l.dir, cause)
	}
	return l.stopped
}

// abort is fail for a caller that does not hold mu.
func (l *Log) abort(cause error) error {
	l.shared.Logger.Error("partition stops taking writes until it is reopened", "dir", l.dir, "err", cause)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fail(cause)
}

func (l *Log) warn(msg string, err error) {
	l.shared.Logger.Warn(msg, "dir", l.dir, "err", err)
}

func (l *Log) list() []*segment { return *l.segments.Load() }

// listThrough returns the segments up to and including the one that begins at base.
func (l *Log) listThrough(base int64) ([]*segment, error) {
	list := l.list()
	i := holding(list, base)
	if i < 0 {
		return nil, ErrEvicted
	}
	if list[i].base != base {
		return nil, fmt.Errorf("%s: no segment begins at offset %d", l.dir, base)
	}
	return list[:i+1], nil
}

func (l *Log) active() *segment {
	list := l.list()
	return list[len(list)-1]
}

// setSegments publishes a segment list and the bounds that follow from it. The caller holds mu.
func (l *Log) setSegments(list []*segment) {
	var bytes int64
	for _, s := range list {
		bytes += s.Size
		l.charge(s)
	}
	l.bytes.Store(bytes)
	l.end.Store(list[len(list)-1].End)
	l.segments.Store(&list)
}
