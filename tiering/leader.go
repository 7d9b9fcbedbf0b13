package tiering

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/record"
)

// leader applies the rules of replication to a log. It implements replication.Leading.
type leader struct {
	l        *Log
	self     replication.Replica
	epoch    int32
	recovers bool
	// began is the log as it was at the election. It is set before the log serves.
	began hot.Bounds

	// These repeat what rules says, for those who take no lock.
	held, committed, followersStart atomic.Int64
	underMin                        atomic.Bool
	// uploadAt, unless 0, is the end of a rolled segment that waits for the followers.
	uploadAt atomic.Int64
	// unfit is set if the directory has failed or lacks records.
	unfit atomic.Bool

	// appending is shared by appends, so that none is under way when a handover begins.
	appending sync.RWMutex

	mu         sync.Mutex
	assignment replication.Assignment
	// rules is nil until the log serves.
	rules *replication.Leader
}

func newLeader(l *Log, r replication.Role) *leader {
	d := &leader{l: l, self: r.Self, epoch: r.Epoch, recovers: r.Recover, assignment: r.Assignment}
	d.underMin.Store(r.UnderMin())
	return d
}

func (d *leader) begin(b hot.Bounds) {
	d.l.lacking.Store(false)
	d.mu.Lock()
	d.began, d.rules = b, replication.NewLeader(d.self, d.assignment, b.End, time.Now())
	d.mu.Unlock()
	d.update(func(*replication.Leader) {})
}

// update passes an event to the rules, and wakes whoever waits for what it has changed.
func (d *leader) update(event func(*replication.Leader)) {
	l := d.l
	d.mu.Lock()
	if d.rules == nil {
		d.mu.Unlock()
		return
	}
	d.rules.MaxLag = l.settings.Load().ReplicaLag
	event(d.rules)
	held, committed, start, underMin := d.rules.Held(), d.rules.Committed(), d.rules.LogStart(), d.rules.UnderMin()
	moved := d.held.Swap(held) != held
	changes := [...]bool{moved, d.committed.Swap(committed) != committed, d.followersStart.Swap(start) != start, d.underMin.Swap(underMin) != underMin}
	d.mu.Unlock()

	if slices.Contains(changes[:], true) {
		l.watchers.notify()
	}
	if moved && (l.bucketDurable() || l.m.shipper.flushes.Load() > 0) {
		l.m.shipper.wake.send()
	}
	if at := d.uploadAt.Load(); at != 0 && held >= at && d.uploadAt.CompareAndSwap(at, 0) {
		l.m.uploads.push(l)
	}
}

func (d *leader) append(local *hot.Log, batches []record.Batch, now time.Time) (hot.Appended, error) {
	d.appending.RLock()
	defer d.appending.RUnlock()
	d.mu.Lock()
	yielding := d.rules.Yielding(now)
	d.mu.Unlock()
	if yielding {
		return hot.Appended{}, fmt.Errorf("%s: %w", d.l.name, ErrNotLeader)
	}
	a, err := local.Append(d.epoch, batches...)
	d.update(func(rules *replication.Leader) { rules.Appended(local.Bounds().End) })
	return a, err
}

// CheckInSync fails with ErrTooFewReplicas if batches could not be acknowledged
// with acks=all. It is called before they are appended.
func (l *Log) CheckInSync(batches ...record.Batch) error {
	if l.leader == nil || !l.leader.underMin.Load() || l.ctx.Err() != nil {
		return nil
	}
	l.refusals.add(batches)
	return l.leader.tooFew()
}

func (d *leader) tooFew() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return fmt.Errorf("%s: %w: it has %d, and min.insync.replicas is %d", d.l.name, ErrTooFewReplicas, len(d.assignment.InSync), d.assignment.MinInSync)
}

func (d *leader) awaitCommit(ctx context.Context, end int64) error {
	err := d.l.waitFor(ctx, func() bool { return d.committed.Load() >= end || d.underMin.Load() })
	if err == nil && d.committed.Load() < end {
		return d.tooFew()
	}
	return err
}

// awaitLogStart returns once no in-sync replica could bring back what lies below offset.
func (d *leader) awaitLogStart(ctx context.Context, offset int64) error {
	return d.l.waitFor(ctx, func() bool { return d.followersStart.Load() >= offset })
}

// uploadable returns the first of some rolled segments that every in-sync
// replica holds. The log is queued for upload again when they hold the next.
func (d *leader) uploadable(segments []hot.Segment) []hot.Segment {
	for i, s := range segments {
		if s.End > d.held.Load() {
			if d.uploadAt.Store(s.End); s.End > d.held.Load() {
				return segments[:i]
			}
		}
	}
	return segments
}

// shippedAgain reports whether the bucket has from this node all that it had from earlier leaders.
func (d *leader) shippedAgain() bool {
	return d.l.shipped.Load() >= d.began.End && d.l.shippedStart.Load() >= d.began.LogStart
}

// hasRivals reports whether another replica holds all that is committed.
func (d *leader) hasRivals() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.assignment.InSync)+len(d.assignment.Eligible) > 1
}

func (d *leader) Watch(changed func()) (stop func()) { return d.l.watchers.call(changed) }

func (d *leader) Observe(a replication.Assignment) {
	if a.Successor != replication.NoNode {
		d.appending.Lock()
		defer d.appending.Unlock()
	}
	d.mu.Lock()
	d.assignment = a
	d.mu.Unlock()
	d.update(func(rules *replication.Leader) { rules.Observe(a, time.Now()) })
}

func (d *leader) Propose(ms replication.Members) (next replication.Assignment, due bool) {
	// Without rivals, resigning gets the partition one attempt at a recovery.
	if d.unfit.Load() && (!d.recovers || d.hasRivals()) {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.assignment.Resign(), true
	}
	if _, err := d.l.replica(); err == nil {
		d.update(func(rules *replication.Leader) { next, due = rules.Propose(ms, time.Now()) })
	}
	return next, due
}

func (d *leader) Report(r replication.Replica, p replication.Position) error {
	l := d.l
	local, err := l.replica()
	if err != nil {
		return err
	}
	// What followers report may be committed, and must then survive here as it does there.
	if l.settings.Load().Durability != settings.PageCache {
		if err := local.Sync(p.End); err != nil {
			return l.localError(err)
		}
	}
	d.update(func(rules *replication.Leader) { rules.Report(r, p.End, p.LogStart, time.Now()) })
	if p.Pressed > 0 {
		if segments := local.Segments(); p.Pressed > segments[len(segments)-1].Base {
			l.report(local.Roll())
		}
	}
	return nil
}

// restartOffset returns the last border of a segment below which the bucket holds all that is retained.
func restartOffset(local *hot.Log, b Bounds) int64 {
	segments := local.Segments()
	for len(segments) > 1 && segments[0].End <= b.Tiered {
		segments = segments[1:]
	}
	return segments[0].Base
}

func (d *leader) History() (replication.History, error) {
	local, err := d.l.replica()
	if err != nil {
		return replication.History{}, err
	}
	h := replication.History{Restart: restartOffset(local, d.l.bounds(local)), End: local.Bounds().End, Epochs: d.l.epochs(local)}
	h.Producers, err = local.Producers(h.Restart)
	return h, err
}

func (d *leader) Feed(p replication.Position, maxBytes int) (marks replication.Marks, batches vfs.Span, realign bool, err error) {
	l := d.l
	local, err := l.replica()
	if err != nil {
		return marks, batches, false, err
	}
	b, end := l.bounds(local), local.Bounds().End
	marks = replication.Marks{HighWatermark: b.End, LogStart: b.Start, Tiered: l.tieredEnd(), Sync: l.settings.Load().Durability != settings.PageCache}
	if view := l.view(); view != nil {
		marks.Compacted = view.Compacted
	}
	if p.End < b.Tiered && p.End < restartOffset(local, b) {
		return marks, batches, true, nil
	}
	if p.End < end {
		batches, _, err = local.Read(p.End, end, maxBytes)
	}
	if errors.Is(err, hot.ErrEvicted) {
		return marks, batches, true, nil
	}
	return marks, batches, false, err
}
