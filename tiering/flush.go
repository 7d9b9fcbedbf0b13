package tiering

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tierlog/tierlog/hot"
)

// Flush returns once everything that was appended or trimmed before the call is in the bucket.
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
	for i, l := range logs {
		goal := goals[i]
		if goal == nil && l.origin != OnDisk {
			continue
		}
		err := l.waitFor(ctx, func() bool {
			if local := l.local.Load(); goal == nil && local != nil {
				goal = new(local.Bounds())
			}
			return goal != nil && l.shipped.Load() >= goal.End && l.shippedStart.Load() >= goal.LogStart
		})
		// A log that was closed while the node runs was deleted.
		if err != nil && (!errors.Is(err, ErrClosed) || m.ctx.Err() != nil) {
			return err
		}
	}
	return nil
}

// describeUnshipped says what a failed drain leaves on the disk alone.
func (m *Manager) describeUnshipped() string {
	const named = 10
	var left []string
	count := 0
	for _, l := range m.all() {
		s := l.Status()
		if s.UnshippedSince.IsZero() && (s.Loaded || l.origin != OnDisk) {
			continue
		}
		if count++; count <= named {
			left = append(left, fmt.Sprintf("%s from offset %d (%d bytes)", l.name, s.Shipped, s.UnshippedBytes))
		}
	}
	return fmt.Sprintf("%d partitions may hold records that are not in the bucket: %s", count, strings.Join(left, ", "))
}
