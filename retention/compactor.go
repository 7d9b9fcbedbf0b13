package retention

import (
	"context"
	"errors"
	"time"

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
		memos:     newMemos(),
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

// maxSurveyBits is the memory that one survey may spend on marks and objects.
func (c *Compactor) maxSurveyBits() int64 { return c.options.MemoryBytes / surveyShare * 8 }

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
