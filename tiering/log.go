package tiering

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/retention"
)

// Origin says what the disk is known to hold of a partition.
type Origin uint8

const (
	// Created is a partition that this process has just added: it is empty everywhere.
	Created Origin = iota
	// OnDisk is a partition that has a directory.
	OnDisk
	// InBucket is a partition that has no directory, and is restored.
	InBucket
)

// LogOptions describe a partition to OpenLog.
type LogOptions struct {
	Partition Partition
	// Name is the partition's name in messages.
	Name string
	Dir  string
	// AsideDir receives bytes that cannot be used.
	AsideDir string
	Origin   Origin
	Settings *settings.Topic
	// Role is what the log is to a cluster, for one leader epoch, and Previous
	// the closed log that it replaces, if any.
	Role     *replication.Role
	Previous *Log
}

// Log is one partition, whichever tier holds its offsets. It is safe for
// concurrent use.
type Log struct {
	m                   *Manager
	id                  Partition
	name, dir, asideDir string
	origin              Origin
	ctx                 context.Context
	cancel              context.CancelCauseFunc
	settings            atomic.Pointer[settings.Topic]
	watchers            watchers
	refusals            *refusals
	// In a cluster a log has one of these, unless the node holds no replica.
	leader   *leader
	follower *follower
	// owedEnd is where the log ended in the last epoch. lacking is set from when
	// it is found to end lower until it has caught up.
	owedEnd int64
	lacking atomic.Bool

	// local is set once the disk's copy is known to be current.
	local atomic.Pointer[hot.Log]
	// claimed is set once the manifest is claimed and agrees with the disk. A
	// read replica sets followed instead.
	claimed  atomic.Pointer[manifest.Partition]
	followed atomic.Pointer[manifest.View]

	// shipped is the end of what the bucket holds, and shippedStart the log start that it holds.
	shipped, shippedStart atomic.Int64
	// unshippedSince is the Unix time in nanoseconds of the oldest change that
	// the bucket lacks, or 0.
	unshippedSince atomic.Int64
	// exposed is an end that readers may have seen, under another durability or
	// before a restart. The high watermark does not fall below it.
	exposed atomic.Int64
	// savedShipped and savedTiered are what the watermark files hold.
	savedShipped, savedTiered atomic.Int64
	// suspect is set by damage on the disk: reads below it prefer the bucket.
	suspect atomic.Int64
	// quietUntil is the Unix time in milliseconds before which rollIfDue has nothing to do.
	quietUntil atomic.Int64
	// copiedAside is the end of the last segment that was copied aside.
	copiedAside atomic.Int64

	uploadQueued, sweepDue                    atomic.Bool
	appendedRecords, appendedBytes, readBytes atomic.Int64

	// shippedAt belongs to the shipper, which serves the longest unserved first.
	shippedAt int64
	// commits belongs to the worker that is uploading, and counts its commits.
	commits int
	// Each holdOff belongs to whoever is doing that work.
	uploading, compacting, sweeping holdOff
	// followedAt belongs to whoever is catching up: it is when the manifest was last read.
	followedAt time.Time

	mu      sync.Mutex
	loading *load
	// cold has the offsets for which Poll has started a read: nil while it
	// runs, then its error until that is reported.
	cold map[int64]error
	// damaged has the ends of the segments that mend has left for eviction to set aside.
	damaged []int64
	// stopCompacting ends a compaction that is running under the current settings.
	stopCompacting context.CancelFunc
	failure        error
	failedAt       time.Time
	// stuck is a failure that keeps records from the bucket until an operator acts.
	stuck error
}

// OpenLog adds a partition. It does no I/O: the log loads in the background,
// or sooner if a request needs it.
func (m *Manager) OpenLog(o LogOptions) *Log {
	l := &Log{m: m, id: o.Partition, name: o.Name, dir: o.Dir, asideDir: o.AsideDir, origin: o.Origin}
	l.ctx, l.cancel = context.WithCancelCause(m.ctx)
	l.settings.Store(o.Settings)
	l.sweepDue.Store(o.Origin != Created)
	if l.refusals = new(refusals); o.Role != nil && !l.takeRole(*o.Role, o.Previous) {
		return l
	}
	m.mu.Lock()
	if l.leader != nil {
		m.terms.Add(1)
	}
	m.logs[l.id] = l
	m.list = append(m.list, l)
	m.mu.Unlock()
	m.opened.send()
	return l
}

// Configure applies new settings.
func (l *Log) Configure(s *settings.Topic) {
	if local := l.local.Load(); local != nil {
		raise(&l.exposed, l.bounds(local).End)
	}
	l.mu.Lock()
	l.settings.Store(s)
	l.quietUntil.Store(0)
	if l.stopCompacting != nil {
		l.stopCompacting()
	}
	if local := l.local.Load(); local != nil {
		local.Configure(*s)
	}
	l.mu.Unlock()
	l.watchers.notify()
}

func (l *Log) close() error {
	l.cancel(ErrClosed)
	l.watchers.notify()
	l.mu.Lock()
	loading := l.loading
	l.mu.Unlock()
	if loading != nil {
		<-loading.done
	}
	if local := l.local.Load(); local != nil {
		_ = l.saveWatermarks() // they are hints, and a full disk must not fail a stop
		return local.Close()
	}
	return nil
}

// closedError is the answer to a request once the log's context has ended.
func (l *Log) closedError() error {
	switch cause := context.Cause(l.ctx); {
	case l.follower != nil || errors.Is(cause, ErrNotLeader):
		return fmt.Errorf("%s: %w", l.name, ErrNotLeader)
	case cause != nil && !errors.Is(cause, ErrClosed):
		return fmt.Errorf("%s: %w: %w", l.name, ErrClosed, cause)
	default:
		return fmt.Errorf("%s: %w", l.name, ErrClosed)
	}
}

func (l *Log) logger() *slog.Logger { return l.m.o.Logger.With("partition", l.name) }

// failureRepeat is how often a failure that persists is logged again.
const failureRepeat = time.Minute

// report takes the outcome of background work. Learning of a successor stops the
// node, or in a cluster the log.
func (l *Log) report(err error) {
	if err == nil || l.ctx.Err() != nil {
		return
	}
	defer l.watchers.notify()
	switch superseded := errors.Is(err, manifest.ErrSuperseded); {
	case superseded && l.leader != nil:
		l.logger().Warn("another leader has claimed the partition", "error", err)
		l.mu.Lock()
		l.failure, l.failedAt = err, time.Now()
		l.mu.Unlock()
		l.cancel(ErrNotLeader)
		return
	case superseded:
		l.m.stop(err)
		return
	case l.leader != nil && errors.Is(err, hot.ErrFailed):
		l.leader.unfit.Store(true)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if needsOperator(err) {
		l.stuck = err
	}
	if l.failure = err; time.Since(l.failedAt) >= failureRepeat {
		l.failedAt = time.Now()
		l.logger().Error("background work failed and will be retried", "error", err)
	}
}

func needsOperator(err error) bool {
	return slices.ContainsFunc([]error{hot.ErrFailed, hot.ErrFormat, manifest.ErrCorrupt, manifest.ErrFormat, manifest.ErrLost, ErrTailDamaged},
		func(target error) bool { return errors.Is(err, target) })
}

// committed takes a commit as proof that the manifest no longer keeps records from the bucket.
func (l *Log) committed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(l.stuck, manifest.ErrCorrupt) {
		l.stuck = nil
	}
}

// view returns the manifest, or nil if the log is not attached to it yet.
func (l *Log) view() *manifest.View {
	if p := l.claimed.Load(); p != nil {
		return p.View()
	}
	return l.followed.Load()
}

func (l *Log) attached() bool { return l.view() != nil }

func (l *Log) bucketDurable() bool { return l.settings.Load().Durability == settings.Bucket }

// Watch asks for a send on wake after each change that a reader could be
// waiting for. Sends do not block, so wake needs a capacity of 1.
func (l *Log) Watch(wake chan<- struct{}) { l.watchers.add(wake) }

// Unwatch undoes one call of Watch.
func (l *Log) Unwatch(wake chan<- struct{}) { l.watchers.remove(wake) }

// waitFor returns once done does.
func (l *Log) waitFor(ctx context.Context, done func() bool) error {
	wake := newSignal()
	l.Watch(wake)
	defer l.Unwatch(wake)
	for !done() {
		if l.ctx.Err() != nil {
			return l.closedError()
		}
		select {
		case <-wake:
		case <-l.ctx.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Bounds are the borders of a log's tiers.
type Bounds struct {
	// Start is the log start.
	Start int64
	// LocalStart is the first offset on the disk.
	LocalStart int64
	// Tiered is the end of the segment objects, and Shipped of all that the bucket holds.
	Tiered, Shipped int64
	// End is the high watermark: readers see the offsets below it.
	End int64
}

// Bounds returns the log's borders. It waits only if the log has to be restored,
// or if a new leader does not know its high watermark yet.
func (l *Log) Bounds(ctx context.Context) (Bounds, error) {
	local, err := l.openSettled(ctx)
	if err != nil {
		return Bounds{}, err
	}
	return l.bounds(local), nil
}

func (l *Log) bounds(local *hot.Log) Bounds {
	shipped := l.shipped.Load()
	h := local.Bounds()
	b := Bounds{Start: h.LogStart, LocalStart: max(h.Start, h.LogStart), Tiered: h.Start, End: h.End}
	if v := l.view(); v != nil {
		b.Tiered = v.End
	} else if l.follower != nil {
		b.Tiered = l.tieredEnd()
	}
	b.Tiered = min(max(b.Tiered, b.Start), h.End)
	b.Shipped = min(max(shipped, b.Tiered), h.End)
	// What is in the bucket is safe however few replicas there are.
	switch safe := max(b.Shipped, l.exposed.Load()); {
	case l.follower != nil || l.bucketDurable() && !l.m.o.ReadOnly:
		b.End = min(safe, h.End)
	case l.leader != nil:
		b.End = min(max(safe, l.leader.committed.Load()), h.End)
	}
	return b
}

// Status is a log's state, for operators.
type Status struct {
	// Loaded is false, and the figures are zero, until the log can be read.
	Loaded bool
	Bounds
	LocalBytes, RemoteBytes, RemoteSegments int64
	// UnshippedBytes are not in the bucket yet; the oldest were written at UnshippedSince.
	UnshippedBytes int64
	UnshippedSince time.Time
	// DirtyBytes await compaction.
	DirtyBytes int64
	// The counters run from the start of the process.
	AppendedRecords, AppendedBytes, ReadBytes int64
	// Err is a recent failure of background work.
	Err error
}

// Status never waits.
func (l *Log) Status() Status {
	var s Status
	l.mu.Lock()
	if time.Since(l.failedAt) < 2*failureRepeat {
		s.Err = l.failure
	}
	l.mu.Unlock()
	local := l.local.Load()
	if local == nil {
		return s
	}
	s.Loaded, s.Bounds, s.LocalBytes = true, l.bounds(local), local.Bounds().Bytes
	s.AppendedRecords, s.AppendedBytes, s.ReadBytes = l.appendedRecords.Load(), l.appendedBytes.Load(), l.readBytes.Load()
	if since := l.unshippedSince.Load(); since != 0 {
		s.UnshippedSince, s.UnshippedBytes = time.Unix(0, since), local.BytesFrom(s.Shipped)
	}
	if v := l.view(); v != nil {
		s.RemoteBytes, s.RemoteSegments = v.LogBytes, v.Count
		if l.settings.Load().Compact {
			s.DirtyBytes = retention.DirtyBytes(v)
		}
	}
	return s
}
