package tiering

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/replication"
)

// follower keeps a copy of a leader's log on the disk. It never touches the
// bucket. It implements replication.Following.
type follower struct {
	l *Log
	// tiered and compacted are the leader's, as far as the copy is known to match.
	tiered, compacted atomic.Int64

	// These belong to the caller.
	aligned, sync bool
	// wholeAt is the end at which the copy holds all that is committed, and marked
	// is set once the directory says so. A replica that begins in sync holds it already.
	wholeAt        int64
	inSync, marked bool
}

func (f *follower) Position() (replication.Position, error) {
	local, err := f.l.replica()
	if err == nil {
		err = f.Sync()
	}
	if err != nil {
		return replication.Position{}, err
	}
	b := local.Bounds()
	if f.aligned && !f.marked && (f.inSync && !f.l.lacking.Load() || b.End >= f.wholeAt) {
		if err := local.SetTenure(f.l.m.currentMark()); err != nil {
			return replication.Position{}, f.failed(err)
		}
		f.marked = true
		f.l.lacking.Store(false)
	}
	p := replication.Position{End: b.End, LogStart: b.LogStart, Aligned: f.aligned}
	if f.l.m.disk.pressed() {
		segments := local.Segments()
		p.Pressed = segments[len(segments)-1].Base
	}
	return p, nil
}

func (f *follower) Align(h replication.History) error {
	l := f.l
	local, err := l.replica()
	if err != nil {
		return err
	}
	f.aligned = false
	b := local.Bounds()
	keep, restart := h.Align(local.Epochs(), b.End)
	if keep < b.End {
		l.logger().Warn("records that the leader lacks were set aside", "from", keep, "to", b.End, "into", l.asideDir)
		// A log start from the history that is cut off would hide the leader's records.
		if err = local.LowerLogStart(keep); err == nil {
			err = local.Truncate(keep)
		}
		l.exposed.Store(min(l.exposed.Load(), keep))
	}
	if err == nil && (restart || keep < b.Start || local.Bounds().End < h.Restart) {
		err = local.Reset(h.Restart, h.Epochs, h.Producers)
	}
	f.aligned, f.wholeAt = err == nil, h.End
	return f.failed(err)
}

func (f *follower) Take(marks replication.Marks, batches []byte) error {
	l := f.l
	local, err := l.replica()
	if err != nil {
		return err
	}
	f.sync = marks.Sync
	// The marks come first, since they may be what frees the room.
	if err := f.mark(local, marks); err != nil || len(batches) == 0 {
		return f.failed(err)
	}
	// Waiting for room would hold up the other partitions of this leader.
	if l.m.disk.admit(l.m.atHand, int64(len(batches))) != nil {
		return f.failed(fmt.Errorf("%w: the copy waits for its leader's uploads", ErrDiskFull))
	}
	if err := local.Replicate(batches); err != nil {
		f.aligned = f.aligned && !errors.Is(err, hot.ErrBackwards)
		return f.failed(err)
	}
	return f.failed(f.mark(local, marks))
}

func (f *follower) mark(local *hot.Log, marks replication.Marks) error {
	b := local.Bounds()
	raise(&f.l.exposed, min(marks.HighWatermark, b.End))
	if start := min(marks.LogStart, b.End); start > b.LogStart {
		if err := local.SetLogStart(start); err != nil {
			return err
		}
	}
	f.compacted.Store(marks.Compacted)
	if tiered := min(marks.Tiered, b.End); f.tiered.Swap(tiered) < tiered {
		return f.l.evict()
	}
	return nil
}

func (f *follower) Sync() error {
	local := f.l.local.Load()
	if local == nil || !f.sync {
		return nil
	}
	return f.failed(local.Sync(local.Bounds().End))
}

func (f *follower) failed(err error) error {
	f.l.report(f.l.localError(err))
	return err
}
