package retention

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
	"weak"

	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

// Shares of the memory budget, as divisors. What they leave is for the buffers
// of the object being read and the one being written.
const (
	surveyShare = 2
	tableShare  = 6
	bufferShare = 16

	minMemoryBytes = 64 << 10
	// maxTableBytes keeps positions in a table within 32 bits.
	maxTableBytes = 1 << 30
)

// CompactorOptions configures a Compactor.
type CompactorOptions struct {
	Client *remote.Client
	// Dir, on FS, is for scratch files. It is the compactor's alone: what an
	// earlier process left there is removed.
	FS  vfs.FS
	Dir string
	// MemoryBytes and DiskBytes bound what compaction uses. Less of either
	// costs more passes over the objects. Writing an object takes up to 30 MiB
	// of buffers whatever the limit.
	MemoryBytes, DiskBytes int64
	// BytesPerSecond limits the log bytes read and written. Zero is no limit.
	BytesPerSecond int64
	// Busy, if set, makes work slow down while it returns true.
	Busy func() bool
}

// Compactor compacts and merges the segment objects of a node's partitions, one
// partition at a time. It is safe for concurrent use and owns no goroutine.
type Compactor struct {
	options   CompactorOptions
	bandwidth *rate.Limiter

	// turn is held by the Run that is using the budgets. It guards tidied.
	turn   chan struct{}
	tidied bool

	memos *memos
}

// memos is apart from the Compactor, whose options may lead back to the
// partitions: a cleanup that held on to those would never run.
type memos struct {
	mu sync.Mutex
	of map[weak.Pointer[manifest.Partition]]memo
}

// memo is what the last Run on a partition concluded. It saves reading the
// manifest's pages again for as long as nothing changes.
type memo struct {
	settings   settings.Topic
	end, count int64
	// idleUntil is when time alone brings work, in Unix milliseconds.
	idleUntil int64
	// Nothing is left to merge below mergeFrom.
	mergeFrom int64
}

// NewCompactor returns a compactor. It does no I/O.
func NewCompactor(o CompactorOptions) *Compactor {
	o.MemoryBytes = max(o.MemoryBytes, minMemoryBytes)
	limit := rate.Inf
	if o.BytesPerSecond > 0 {
		limit = rate.Limit(o.BytesPerSecond)
	}
	return &Compactor{
		options:   o,
		bandwidth: rate.NewLimiter(limit, stepBytes),
		turn:      make(chan struct{}, 1),
		memos:     &memos{of: map[weak.Pointer[manifest.Partition]]memo{}},
	}
}

// Run compacts a partition's segment objects if that is due, then merges small
// neighbours where that pays. While nothing changes it makes no request.
//
// localStart is the first offset on the local disk, which is never compacted:
// tombstones go only below it. After Run, whatever it returns, the caller should
// evict local segments below the view's Compacted.
//
// Work goes around a damaged object, and Run then returns its
// *remote.DamageError. After any error the log is valid and Run can be repeated.
func (c *Compactor) Run(ctx context.Context, p *manifest.Partition, s settings.Topic, localStart int64) error {
	v, now := p.View(), time.Now().UnixMilli()
	if v.Count == 0 {
		return nil
	}
	m := c.memos.recall(p)
	if m.settings != s {
		m = memo{settings: s}
	}
	expireBelow, _ := expireHorizons(s, now, v.LogStart, localStart, v.Horizons)
	scheduled := s.Compact && (expireBelow > 0 || v.RetryAt != 0 && now >= v.RetryAt)
	if !scheduled && m.end == v.End && m.count == v.Count && now < m.idleUntil {
		return nil
	}

	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !c.tidied {
		if err := c.options.FS.RemoveAll(c.options.Dir); err != nil {
			return err
		}
		c.tidied = true
	}
	j := &job{Compactor: c, ctx: ctx, partition: p, settings: s, localStart: localStart}
	err := j.run(&m, scheduled)
	if err != nil {
		m = memo{}
	}
	c.memos.remember(p, m)
	// A trim or a deletion took objects away meanwhile. The next Run plans anew.
	if errors.Is(err, manifest.ErrChanged) || errors.Is(err, manifest.ErrNoSegment) {
		err = nil
	}
	return errors.Join(err, j.damage)
}

// run updates m. scheduled says to compact even if the backlog is not due.
func (j *job) run(m *memo, scheduled bool) (err error) {
	v := j.partition.View()
	mergeTo := v.End
	m.end, m.idleUntil = v.End, never
	if j.settings.Compact {
		now := time.Now().UnixMilli()
		b := planBacklog(j.settings, now, v.CleanBytes, v.End, j.segments(v.Compacted, v.End, &err))
		if err != nil {
			return err
		}
		if scheduled || now >= b.dueAt {
			if err := j.compact(b.end); err != nil {
				return err
			}
			m.mergeFrom, b.dueAt = 0, never
		}
		mergeTo, m.idleUntil = b.end, min(b.dueAt, b.growsAt)
		// Clean and dirty objects merge apart, so that the dirty ratio stays true.
		if compacted := j.partition.View().Compacted; m.mergeFrom < compacted {
			if _, err := j.merge(m.mergeFrom, compacted); err != nil {
				return err
			}
			m.mergeFrom = compacted
		}
	}
	m.mergeFrom, err = j.merge(m.mergeFrom, mergeTo)
	m.count = j.partition.View().Count
	return err
}

func (c *memos) recall(p *manifest.Partition) memo {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.of[weak.Make(p)]
}

// remember keeps a memo for as long as its partition is in use.
func (c *memos) remember(p *manifest.Partition, m memo) {
	key := weak.Make(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.of[key]; !known {
		runtime.AddCleanup(p, c.forget, key)
	}
	c.of[key] = m
}

func (c *memos) forget(key weak.Pointer[manifest.Partition]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.of, key)
}

func (c *Compactor) surveyBits() int64 { return c.options.MemoryBytes / surveyShare * 8 }

// newFinder divides the budgets. With less disk than buffers it uses no disk.
func (j *job) newFinder(superseded func(old, by occurrence)) *finder {
	o := j.options
	space, blockBytes := o.MemoryBytes/bufferShare, 0
	if o.DiskBytes > space {
		space, blockBytes = o.DiskBytes, int(space/spillCount)
	}
	return &finder{
		scratch: newScratch(o.FS, o.Dir, blockBytes), scratchBytes: space,
		tableBytes: min(o.MemoryBytes/tableShare, maxTableBytes),
		hash:       seededHash(), superseded: superseded, pause: j.yield,
	}
}
