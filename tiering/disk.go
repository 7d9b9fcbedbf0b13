package tiering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/vfs"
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
	// idle is the sum of idleDirs.
	idle atomic.Int64

	mu sync.Mutex
	// idleDirs has the footprints of directories that await a restore. Their
	// logs are not open, so used leaves them out.
	idleDirs map[string]int64
}

func newDiskGuard(m *Manager, limit int64) *diskGuard {
	return &diskGuard{m: m, limit: limit, wake: newSignal(), idleDirs: map[string]int64{}}
}

// Footprint returns how much of the disk limit the files under dir take: none if
// it is missing. A partition's bookkeeping does not count while its log is open,
// so it does not here: setting a directory aside must not break the limit.
func Footprint(fsys vfs.FS, dir string) (total int64, err error) {
	entries, err := fsys.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	for _, e := range entries {
		switch {
		case e.Dir:
			bytes, err := Footprint(fsys, filepath.Join(dir, e.Name))
			if err != nil {
				return 0, err
			}
			total += bytes
		case !hot.IsBookkeeping(e.Name) && e.Name != shippedFile && e.Name != tieredFile:
			total += e.Size
		}
	}
	return total, nil
}

// CountIdle keeps room for a partition's directory, as it is now, until its log
// has opened it for good. It is called again once the directory is removed.
func (m *Manager) CountIdle(dir string) error {
	bytes, err := Footprint(m.o.FS, dir)
	if err == nil {
		m.disk.setIdle(dir, bytes)
	}
	return err
}

func (g *diskGuard) setIdle(dir string, bytes int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.idle.Add(bytes - g.idleDirs[dir])
	if g.idleDirs[dir] = bytes; bytes == 0 {
		delete(g.idleDirs, dir)
	}
}

func (g *diskGuard) used() int64 { return g.m.shared.Used.Load() }

// mark returns a percentage of the room that the segments of open logs have.
func (g *diskGuard) mark(percent int64) int64 {
	return max(0, g.limit-g.idle.Load()-g.aside.Load()) * percent / 100
}

func (g *diskGuard) pressed() bool { return g.used() > g.mark(diskHighMark) }

func (g *diskGuard) squeeze() {
	g.squeezed.Store(true)
	g.wake.send()
}

// admit returns once there is room for an append.
func (g *diskGuard) admit(ctx context.Context, size int64) error {
	if g.used()+size <= g.mark(diskHighMark) {
		return nil
	}
	g.wake.send()
	for deadline := time.Now().Add(roomPatience); g.used()+size > g.mark(100); {
		if size > g.limit-g.aside.Load() || time.Now().After(deadline) {
			return fmt.Errorf("%w: of %d bytes, segments take %d and %d are set aside", ErrDiskFull, g.limit, g.used()+g.idle.Load(), g.aside.Load())
		}
		if g.used() <= g.mark(diskHighMark) {
			g.squeeze() // an append so large that the usual marks leave no room for it
		}
		if !sleep(ctx, roomRecheck, nil) {
			return ctx.Err()
		}
		if g.used()+size <= g.mark(100) {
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
			g.makeRoom(g.mark(diskLowMark))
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
		local := l.local.Load()
		if local == nil {
			continue
		}
		segments, evictable := local.Segments(), max(l.tieredEnd(), local.Bounds().LogStart)
		for _, s := range segments[:len(segments)-1] {
			if s.End <= evictable {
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
		// Segments far below the average are not what fills the disk.
		if g.used()-uploading <= target || c.Bytes <= target/int64(4*len(active)) {
			return
		}
		c.log.report(c.log.local.Load().Roll())
		uploading += c.Bytes
	}
}
