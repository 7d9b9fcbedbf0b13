package tiering

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/hot"
)

const (
	// Room is made from the high mark down to the low one, both in percent of the limit.
	diskHighMark = 75
	diskLowMark  = 60
	// roomPatience is how long an append at the limit waits for uploads that are going well.
	roomPatience = 10 * time.Second
	roomRecheck  = 10 * time.Millisecond
)

// diskGuard keeps the hot tier within its share of the disk limit.
type diskGuard struct {
	m     *Manager
	limit int64
	wake  signal
	// aside is the size of what was set aside, which only an operator removes.
	aside atomic.Int64
	// squeezed is set when the volume itself has refused a write.
	squeezed atomic.Bool
}

func newDiskGuard(m *Manager, limit int64) *diskGuard {
	return &diskGuard{m: m, limit: limit, wake: newSignal()}
}

func (g *diskGuard) used() int64 { return g.m.shared.Used.Load() + g.aside.Load() }

func (g *diskGuard) pressed() bool { return g.used() > g.limit/100*diskHighMark }

func (g *diskGuard) squeeze() {
	g.squeezed.Store(true)
	g.wake.send()
}

// admit returns once there is room for an append.
func (g *diskGuard) admit(ctx context.Context, size int64) error {
	if g.used()+size <= g.limit/100*diskHighMark {
		return nil
	}
	g.wake.send()
	for deadline := time.Now().Add(roomPatience); g.used()+size > g.limit; {
		if size > g.limit || time.Now().After(deadline) {
			return fmt.Errorf("%w: the hot tier holds %d of its %d bytes", ErrDiskFull, g.used(), g.limit)
		}
		if g.used() <= g.limit/100*diskHighMark {
			g.squeeze() // an append so large that the usual marks leave no room for it
		}
		if !sleep(ctx, roomRecheck, nil) {
			return ctx.Err()
		}
		if g.used()+size <= g.limit {
			break
		}
		if err := g.m.o.Client.Health(); err != nil {
			return fmt.Errorf("%w, and uploads fail: %w", ErrDiskFull, err)
		}
	}
	return nil
}

func (g *diskGuard) run() {
	for sleep(g.m.ctx, tick, g.wake) {
		switch {
		case g.squeezed.Swap(false):
			g.makeRoom(0)
		case g.pressed():
			g.makeRoom(g.limit / 100 * diskLowMark)
		default:
			continue
		}
		sleep(g.m.ctx, roomRecheck, nil)
	}
}

// makeRoom evicts the oldest tiered segments until target bytes are used. If
// that is not enough, nor will be once the rolled segments are uploaded, it
// rolls the largest active ones.
func (g *diskGuard) makeRoom(target int64) {
	type candidate struct {
		log *Log
		hot.Segment
	}
	var tiered, active []candidate
	var uploading int64
	for _, l := range g.m.all() {
		local, view := l.local.Load(), l.view()
		if local == nil || view == nil {
			continue
		}
		segments := local.Segments()
		for _, s := range segments[:len(segments)-1] {
			if s.End <= view.End {
				tiered = append(tiered, candidate{l, s})
			} else {
				uploading += s.Bytes
			}
		}
		active = append(active, candidate{l, segments[len(segments)-1]})
	}
	slices.SortStableFunc(tiered, func(a, b candidate) int { return a.LastAppend.Compare(b.LastAppend) })
	for _, c := range tiered {
		if g.used() <= target {
			return
		}
		c.log.report(c.log.evictBelow(c.End))
	}
	slices.SortStableFunc(active, func(a, b candidate) int { return cmp.Compare(b.Bytes, a.Bytes) })
	for _, c := range active {
		if g.used()-uploading <= target || c.Bytes == 0 {
			return
		}
		c.log.report(c.log.local.Load().Roll())
		uploading += c.Bytes
	}
}
