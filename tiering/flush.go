package tiering

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tierlog/tierlog/hot"
)

// Flush returns once everything that was appended or trimmed before the call is in the
// bucket. In a cluster that covers the partitions that this node leads, and fails
// with ErrNotLeader if one has moved meanwhile.
func (m *Manager) Flush(ctx context.Context) error {
	if m.o.ReadOnly {
		return nil
	}
	m.shipper.flushes.Add(1)
	defer m.shipper.flushes.Add(-1)
	m.shipper.wake.send()
	logs := m.all()
	goals := make([]*hot.Bounds, len(logs))
	for i, l := range logs {
		if local := l.local.Load(); local != nil {
			goals[i] = new(local.Bounds())
		}
	}
	var failures []error
	for i, l := range logs {
		if goals[i] == nil && l.origin != OnDisk || l.follower != nil || l.ctx.Err() != nil && m.ctx.Err() == nil {
			continue
		}
		switch err := l.awaitShipped(ctx, goals[i]); {
		case err == nil:
		case ctx.Err() != nil || m.ctx.Err() != nil:
			return errors.Join(append(failures, err)...)
		case !errors.Is(err, ErrClosed) || errors.Is(err, ErrNotLeader): // but not if its topic was deleted
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// awaitShipped returns once the bucket holds a log up to goal, or cannot. A nil
// goal is where the log turns out to be when it has loaded.
func (l *Log) awaitShipped(ctx context.Context, goal *hot.Bounds) error {
	var stuck error
	err := l.waitFor(ctx, func() bool {
		if local := l.local.Load(); goal == nil && local != nil {
			goal = new(local.Bounds())
		}
		if goal != nil && l.shipped.Load() >= goal.End && l.shippedStart.Load() >= goal.LogStart {
			return true
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		stuck = l.stuck
		return stuck != nil
	})
	if stuck != nil {
		return fmt.Errorf("%s: %w", l.name, stuck)
	}
	return err
}

// describeUnshipped says what a failed drain leaves on the disk alone.
func (m *Manager) describeUnshipped() string {
	const named = 10
	var left []string
	count := 0
	for _, l := range m.all() {
		s := l.Status()
		if s.UnshippedSince.IsZero() && (s.Loaded || l.origin != OnDisk || l.follower != nil) {
			continue
		}
		if count++; count <= named {
			left = append(left, fmt.Sprintf("%s from offset %d (%d bytes)", l.name, s.Shipped, s.UnshippedBytes))
		}
	}
	return fmt.Sprintf("%d partitions may hold records that are not in the bucket: %s", count, strings.Join(left, ", "))
}
