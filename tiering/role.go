package tiering

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
)

// In a cluster a Log lasts for one leader epoch, in which it leads, follows or
// stands for a partition that is elsewhere. The next epoch gets a new Log on the
// same directory, so that no request or chore carries over.

// settlePatience is how long a request waits for a new leader to learn its high watermark.
const settlePatience = 5 * time.Second

var errUnfit = errors.New("the directory has lost records that another replica holds")

// takeRole reports whether the node holds a replica.
func (l *Log) takeRole(r replication.Role, previous *Log) bool {
	holds := slices.Contains(r.Holders(), r.Self.Node)
	if previous != nil {
		l.refusals = previous.refusals
	}
	if previous != nil && holds {
		l.owedEnd = previous.owedEnd
		l.lacking.Store(previous.lacking.Load())
		if local := previous.local.Load(); local != nil {
			// A recovery may cut the log back below what was visible.
			if l.owedEnd = local.Bounds().End; !r.Recover {
				l.exposed.Store(previous.bounds(local).End)
			}
		}
	}
	switch {
	case r.LedBy(r.Self):
		l.leader = newLeader(l, r)
	case holds:
		l.follower = &follower{l: l, inSync: slices.Contains(r.InSync, r.Self), sync: l.settings.Load().Durability != settings.PageCache}
	default:
		l.cancel(ErrNotLeader)
	}
	return l.leader != nil || l.follower != nil
}

// Leading returns the log's side of replication if it leads, and otherwise nil.
func (l *Log) Leading() replication.Leading {
	if l.leader == nil {
		return nil
	}
	return l.leader
}

// Following returns the log's side of replication if it follows, and otherwise nil.
func (l *Log) Following() replication.Following {
	if l.follower == nil {
		return nil
	}
	return l.follower
}

// openReplica opens the directory. It lets it serve, unless that is for a recovery to do.
func (l *Log) openReplica() error {
	if err := l.m.opening.Acquire(l.ctx, 1); err != nil {
		return err
	}
	defer l.m.opening.Release(1)
	local, err := l.openLocal()
	if err != nil {
		if l.leader != nil {
			l.leader.unfit.Store(true)
		}
		return err
	}
	l.m.disk.setIdle(l.dir, 0)
	if local.Damaged() || local.Bounds().End < l.owedEnd {
		l.lacking.Store(true)
	}
	if d := l.leader; d != nil && (d.recovers || l.lacking.Load()) {
		// A directory gets its mark when it first holds all that is committed, so one
		// without it has taken the place of a directory that was lost.
		unfit := !d.recovers || (local.Tenure() == 0 || l.lacking.Load()) && d.hasRivals()
		if d.unfit.Store(unfit); unfit {
			err = errUnfit
		}
		return errors.Join(err, l.closeLocal(local))
	}
	if l.leader != nil {
		if err := local.SetTenure(l.m.currentMark()); err != nil {
			return errors.Join(err, l.closeLocal(local))
		}
		if b := local.Bounds(); b.End > b.Start {
			l.unshippedSince.Store(time.Now().UnixNano())
		}
	}
	l.loadWatermarks()
	l.publish(local)
	return nil
}

// SetAsideIfOlder is for the directory of a partition that the node no longer
// holds, before it is removed. If its last records are from before a leader
// epoch, those that are not known to be in segment objects are set aside.
func (l *Log) SetAsideIfOlder(epoch int32) error {
	local, err := l.openLocal()
	if err != nil {
		return err
	}
	l.loadWatermarks()
	b := local.Bounds()
	if from := max(b.Start, b.LogStart, l.savedTiered.Load()); from < b.End && local.Epochs().At(b.End-1) < epoch {
		l.logger().Warn("records from before etcd was replaced were set aside", "from", from, "to", b.End, "into", l.asideDir)
		err = local.Truncate(from)
	}
	return errors.Join(err, local.Close())
}

// replica returns the directory without waiting for it.
func (l *Log) replica() (*hot.Log, error) {
	if l.ctx.Err() != nil {
		return nil, l.closedError()
	}
	if local := l.local.Load(); local != nil {
		return local, nil
	}
	l.startLoad()
	return nil, ErrUnavailable
}

// held returns the offset below which the log may go to the bucket.
func (l *Log) held() int64 {
	if l.leader == nil {
		return math.MaxInt64
	}
	return l.leader.held.Load()
}

// openSettled is open for a caller that goes by the high watermark.
func (l *Log) openSettled(ctx context.Context) (*hot.Log, error) {
	local, err := l.open(ctx)
	if err != nil {
		return nil, err
	}
	return local, l.awaitSettled(ctx, local)
}

// awaitSettled returns once the high watermark is at least any earlier leader's.
func (l *Log) awaitSettled(ctx context.Context, local *hot.Log) error {
	if l.leader == nil || l.bounds(local).End >= l.leader.began.End {
		return nil
	}
	patient, cancel := context.WithTimeout(ctx, settlePatience)
	defer cancel()
	err := l.waitFor(patient, func() bool { return l.bounds(local).End >= l.leader.began.End })
	if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s: %w: its new leader is waiting for the followers", l.name, ErrUnavailable)
	}
	return err
}
