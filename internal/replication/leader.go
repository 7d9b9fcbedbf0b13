package replication

import (
	"math"
	"slices"
	"time"
)

const (
	// joinLag is how close to the leader a follower must be for commits to wait for it.
	joinLag = time.Second
	// handoverPause bounds how long appends are refused for the followers to catch up.
	handoverPause = 2 * time.Second
	// shrinkPatience is how long a leader takes appends while it fails to drop a follower.
	shrinkPatience = 3 * time.Second
)

// Leader follows a partition's replicas through one epoch. It is not safe for concurrent use.
type Leader struct {
	// MaxLag is how long a follower may stay behind and still be in sync.
	MaxLag time.Duration

	self       Replica
	assignment Assignment
	// start is where the log ended at the election, and end where it ends now.
	start, end      int64
	held, committed int64
	followers       []*follower
	// askedAt is when a handover was first asked for, or zero.
	askedAt time.Time
	// overdueAt is since when an in-sync follower has been too far behind, or zero.
	overdueAt time.Time
}

type follower struct {
	Replica
	end, logStart int64
	// goal is where the leader's log ended at goalAt. Reaching it makes that the
	// time at which the follower was last caught up.
	goal               int64
	goalAt, caughtUpAt time.Time
	// level is set if the follower had the whole log when it was last looked at.
	level bool
	// joining holds commits back, so that a follower that is close can draw level.
	joining bool
	// proposed is set while a write that adds the follower to InSync may still land.
	proposed bool
}

// NewLeader begins an epoch on a log that ends at end. An epoch must have only
// one, for a second would not know what the first has proposed.
func NewLeader(self Replica, a Assignment, end int64, now time.Time) *Leader {
	l := &Leader{self: self, assignment: a, start: end, end: end}
	l.Observe(a, now)
	return l
}

// Held returns the offset below which every in-sync replica holds the log. Only
// that may go to the bucket.
func (l *Leader) Held() int64 { return l.held }

// Committed returns the offset below which at least MinInSync replicas do.
func (l *Leader) Committed() int64 { return l.committed }

// LogStart returns the lowest log start among the in-sync followers.
func (l *Leader) LogStart() int64 {
	least := int64(math.MaxInt64)
	for _, f := range l.followers {
		if l.inSync(f) {
			least = min(least, f.logStart)
		}
	}
	return least
}

// UnderMin reports whether nothing can be committed.
func (l *Leader) UnderMin() bool { return l.assignment.UnderMin() }

// Yielding reports whether appends should go elsewhere: the leader is handing
// over, or is cut off from both a follower and etcd, and may have been replaced.
func (l *Leader) Yielding(now time.Time) bool {
	return !l.askedAt.IsZero() && now.Sub(l.askedAt) < handoverPause ||
		!l.overdueAt.IsZero() && now.Sub(l.overdueAt) > shrinkPatience
}

// Observe takes the assignment as it is stored. It needs every new Version, even
// if nothing else differs. It ignores older ones, and those of another leadership.
func (l *Leader) Observe(a Assignment, now time.Time) {
	if a.Version < l.assignment.Version || a.Epoch != l.assignment.Epoch || a.Leader != l.assignment.Leader {
		return
	}
	if a.Version != l.assignment.Version {
		// A write that was conditional on the old version has landed, or never will.
		for _, f := range l.followers {
			f.joining, f.proposed = f.joining && !slices.Contains(a.InSync, f.Replica), false
		}
		l.overdueAt = time.Time{}
	}
	l.assignment = a
	for _, r := range a.InSync {
		if r != l.self {
			l.follower(r, now)
		}
	}
	if a.Successor == NoNode {
		l.askedAt = time.Time{}
	} else if l.askedAt.IsZero() {
		l.askedAt = now
	}
	l.advance()
}

func (l *Leader) follower(r Replica, now time.Time) *follower {
	for _, f := range l.followers {
		if f.Replica == r {
			return f
		}
	}
	f := &follower{Replica: r, end: -1, goal: l.end, goalAt: now, caughtUpAt: now}
	l.followers = append(l.followers, f)
	return f
}

func (l *Leader) inSync(f *follower) bool { return slices.Contains(l.assignment.InSync, f.Replica) }

// counts reports whether commits wait for a follower. They must for any that
// the stored assignment may have in InSync.
func (l *Leader) counts(f *follower) bool { return f.joining || f.proposed || l.inSync(f) }

// Appended takes the new end of the leader's log.
func (l *Leader) Appended(end int64) {
	l.end = max(l.end, end)
	l.advance()
}

// Report takes how far a follower's log, which is a prefix of the leader's, has come.
func (l *Leader) Report(r Replica, end, logStart int64, now time.Time) {
	if !slices.Contains(l.assignment.Holders(), r.Node) {
		return
	}
	f := l.follower(r, now)
	f.end, f.logStart = end, logStart
	l.look(f, now)
	if end >= f.goal {
		f.joining = !l.inSync(f) && (f.joining || now.Sub(f.goalAt) <= joinLag)
		f.caughtUpAt, f.goal, f.goalAt = f.goalAt, l.end, now
	}
	l.advance()
}

// look starts a follower's clock. The time for which a log was idle is not lag.
func (l *Leader) look(f *follower, now time.Time) {
	level := f.end >= l.end
	if level || f.level {
		f.caughtUpAt, f.goal, f.goalAt = now, l.end, now
	}
	f.level = level
}

func (l *Leader) advance() {
	least := l.end
	for _, f := range l.followers {
		if l.counts(f) {
			least = min(least, f.end)
		}
	}
	if l.held = max(l.held, least); !l.UnderMin() {
		l.committed = l.held
	}
}

func (l *Leader) lags(f *follower, now time.Time) bool {
	return f.end < l.end && now.Sub(f.caughtUpAt) > l.MaxLag
}

// Propose returns the assignment to store, if a write is due. The write must be
// conditional on its Version, and may be repeated or given up at any time.
func (l *Leader) Propose(ms Members, now time.Time) (Assignment, bool) {
	next, unresolved, overdue := l.assignment, false, false
	if next.Recover {
		next.Recover, next.Recovered, next.RecoveredAt = false, next.Epoch, now.UnixMilli()
	}
	for _, f := range l.followers {
		l.look(f, now)
		switch {
		case l.inSync(f):
			if l.lags(f, now) {
				overdue = true
				next.demote(func(r Replica) bool { return r == f.Replica })
			}
		case l.lags(f, now) || !ms.running(f.Replica) || !slices.Contains(next.Holders(), f.Node):
			f.joining = false
		// Below the start there may be records that an earlier leader committed.
		case f.joining && f.end >= max(l.held, l.start):
			f.proposed = true
			next.promote(f.Replica)
		}
		unresolved = unresolved || f.proposed
	}
	if !overdue {
		l.overdueAt = time.Time{}
	} else if l.overdueAt.IsZero() {
		l.overdueAt = now
	}
	l.followers = slices.DeleteFunc(l.followers, func(f *follower) bool { return !l.counts(f) && !ms.running(f.Replica) })
	l.advance()
	next.settle(ms)
	// Waiting saves the records that were acknowledged with acks=1. It is safe not to.
	if next.Successor != NoNode && (l.held == l.end || now.Sub(l.askedAt) >= handoverPause) {
		next.Leader, next.Successor = next.Successor, NoNode
		next.Epoch++
	}
	return next, unresolved || !next.Equal(l.assignment)
}
