package tiering

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/retention"
)

const (
	// attachesAtOnce bounds the partitions that are being compared with the
	// bucket. The warm-up takes fewer, which leaves room for those that a
	// request is waiting for.
	attachesAtOnce = 24
	warmUpsAtOnce  = 16
	// tick is how often work that goes by age is looked for, and failed work retried.
	tick = time.Second
)

// Observer receives measurements. Each function may be nil, and none may block.
type Observer struct {
	Append, Sync func(time.Duration)
	Roll         func()
	Request      func(op string, bytes int64, took time.Duration, err error)
}

// Catalog is what a Manager needs to know of the node's topics.
type Catalog interface {
	// Committed returns once the bucket's catalog names the partition.
	Committed(context.Context, Partition) error
	// Deleted reports whether a topic is gone, in the bucket's catalog too.
	Deleted(manifest.TopicID) bool
	// Outdated reports whether the settings of topics may have changed since.
	Outdated() bool
}

// Options configure a Manager. No field has a default.
type Options struct {
	FS vfs.FS
	// WorkDir holds the chunk cache and the compactor's scratch files.
	WorkDir  string
	Client   *remote.Client
	Catalog  Catalog
	Logger   *slog.Logger
	Observer Observer
	// LeaderEpoch is given to every batch that a single node appends.
	LeaderEpoch int32
	// Tenure is the leader epoch at which this disk took over the store.
	Tenure   int32
	ReadOnly bool
	// Cluster is set for a member of one, whose logs each have a Role. Its
	// LeaderEpoch and Tenure are 0, and Node is its id.
	Cluster bool
	Node    int32

	MaxLag, Linger, Lease, DeleteAfter, CheckInterval time.Duration

	MemoryBytes, DiskBytes, CacheBytes, BackgroundBytesPerSecond int64
	OpenFiles                                                    int
}

// Manager runs the background work of a node's logs.
type Manager struct {
	o         Options
	shared    *hot.Shared
	cache     *remote.Cache
	pages     *manifest.Pages
	compactor *retention.Compactor
	tail      *tailIndex
	inherited inheritedTails
	disk      *diskGuard
	uploads   *uploadQueue
	shipper   *shipper
	attaching *semaphore.Weighted
	opening   *semaphore.Weighted

	ctx     context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
	// atHand is a context that has ended. Reads under it answer from the caches or not at all.
	atHand context.Context

	leaderEpoch atomic.Int32
	// keeper is set once the node holds the lease and has sealed earlier tails.
	keeper atomic.Pointer[leaseKeeper]
	// writers is used by a read replica, in place of tail.
	writers *writers
	// connected is set once partitions may be compared with the bucket.
	connected          atomic.Bool
	draining, sweepDue atomic.Bool
	// waiting counts the requests that wait for the bucket; compaction yields to them.
	waiting atomic.Int32
	// terms counts the logs that were opened to lead.
	terms  atomic.Int64
	opened signal

	mu   sync.Mutex
	logs map[Partition]*Log
	// list holds the same logs in order of opening. It is replaced, not changed.
	list   []*Log
	closed bool
}

// NewManager starts the work that needs no bucket.
func NewManager(o Options) (*Manager, error) {
	m := &Manager{
		o:         o,
		pages:     manifest.NewPages(o.Client, o.MemoryBytes/32),
		tail:      newTailIndex(o.Node),
		opening:   semaphore.NewWeighted(syncsAtOnce),
		attaching: semaphore.NewWeighted(attachesAtOnce),
		opened:    newSignal(),
		writers:   newWriters(),
		logs:      map[Partition]*Log{},
	}
	m.leaderEpoch.Store(o.LeaderEpoch)
	m.shared = &hot.Shared{
		FS: o.FS, Files: vfs.NewPool(o.FS, o.OpenFiles), Logger: o.Logger, Used: new(atomic.Int64),
		MaxUnsynced: o.OpenFiles / 2, OnSync: o.Observer.Sync, OnRoll: o.Observer.Roll,
		OnAside: func(bytes int64) { m.disk.aside.Add(bytes) },
	}
	var err error
	m.cache, err = remote.NewCache(o.Client, remote.CacheOptions{
		FS: o.FS, Files: m.shared.Files, Dir: filepath.Join(o.WorkDir, "cache"), Logger: o.Logger,
		DiskBytes: o.CacheBytes, MemoryBytes: o.MemoryBytes / 4,
	})
	if err != nil {
		return nil, err
	}
	scratchBytes := o.DiskBytes / 10
	m.compactor = retention.NewCompactor(retention.CompactorOptions{
		Client: o.Client, FS: o.FS, Dir: filepath.Join(o.WorkDir, "scratch"),
		MemoryBytes: o.MemoryBytes * 3 / 16, DiskBytes: scratchBytes, BytesPerSecond: o.BackgroundBytesPerSecond,
		Busy: func() bool { return m.waiting.Load() > 0 },
	})
	m.disk = newDiskGuard(m, o.DiskBytes-o.CacheBytes-scratchBytes)
	m.uploads = newUploadQueue()
	m.shipper = &shipper{m: m, wake: newSignal()}
	m.ctx, m.stop = context.WithCancelCause(context.Background())
	atHand, end := context.WithCancel(context.Background())
	end()
	m.atHand = atHand
	if !o.ReadOnly {
		m.spawn(m.disk.run)
		m.spawn(m.warmUp)
		m.spawn(func() { m.every(tick, (*Log).rollIfDue) })
		m.spawn(func() { m.every(o.CheckInterval, (*Log).tidy) })
	}
	return m, nil
}

// Inherit takes over the tails of a lease's earlier holders and starts renewing
// it. The catalog is claimed after this, and then Start is called.
func (m *Manager) Inherit(ctx context.Context, lease *manifest.Lease) error {
	keeper := newLeaseKeeper(m, lease)
	if err := keeper.inherit(ctx); err != nil {
		return err
	}
	if err := m.tail.damage(); err != nil {
		m.o.Logger.Error("partitions that are not on this disk cannot be restored", "error", err)
	}
	m.keeper.Store(keeper)
	m.spawn(keeper.run)
	return nil
}

// Start begins the work that needs the bucket.
func (m *Manager) Start() {
	m.connected.Store(true)
	m.opened.send()
	m.spawn(m.shipper.run)
	for range uploadsAtOnce {
		m.spawn(m.upload)
	}
	m.spawn(func() { m.every(m.o.CheckInterval, (*Log).collect) })
	m.spawn(func() { m.every(m.o.CheckInterval, (*Log).compact) })
	m.spawn(m.sweep)
	if m.o.Cluster {
		m.spawn(m.tendHandedOver)
	}
}

// spawn runs work until the Manager stops, and reports whether it started.
func (m *Manager) spawn(work func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.closed {
		m.workers.Go(work)
	}
	return !m.closed
}

// every does a chore for each log in turn, once an interval.
func (m *Manager) every(interval time.Duration, chore func(*Log) error) {
	for sleep(m.ctx, interval, nil) {
		for _, l := range m.all() {
			if l.ctx.Err() == nil {
				l.report(chore(l))
			}
		}
	}
}

// warmUp loads every log, so that none depends on a request for its tail to be
// shipped and its retention applied.
func (m *Manager) warmUp() {
	turns := make(chan struct{}, warmUpsAtOnce)
	for {
		for _, l := range m.all() {
			if l.attached() || l.ctx.Err() != nil || (l.local.Load() != nil && (l.follower != nil || !m.connected.Load())) {
				continue
			}
			turns <- struct{}{}
			if !m.spawn(func() { <-l.startLoad().done; <-turns }) {
				return
			}
		}
		if !sleep(m.ctx, tick, m.opened) {
			return
		}
	}
}

func (m *Manager) all() []*Log {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.list
}

func (m *Manager) log(p Partition) *Log {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.logs[p]
}

// CloseLogs closes logs for good. Their directories can then be removed, or opened again.
func (m *Manager) CloseLogs(logs []*Log) error {
	m.mu.Lock()
	for _, l := range logs {
		if m.logs[l.id] == l {
			delete(m.logs, l.id)
		}
		if m.o.Cluster {
			l.cancel(ErrNotLeader)
		}
	}
	m.list = slices.DeleteFunc(slices.Clone(m.list), func(l *Log) bool { return m.logs[l.id] != l })
	m.mu.Unlock()
	return closeLogs(logs)
}

func closeLogs(logs []*Log) error {
	errs := make([]error, len(logs))
	inParallel(len(logs), syncsAtOnce, func(i int) { errs[i] = logs[i].close() })
	return errors.Join(errs...)
}

// LeaderEpoch returns the leader epoch of every log of a single node.
func (m *Manager) LeaderEpoch() int32 { return m.leaderEpoch.Load() }

// Usage returns the bytes under the data directories, and the cache's figures.
func (m *Manager) Usage() (int64, remote.CacheStats) {
	cache := m.cache.Stats()
	return m.disk.used() + m.disk.aside.Load() + cache.Bytes, cache
}

// UnshippedSince returns the time of the oldest change that the bucket lacks, or zero.
func (m *Manager) UnshippedSince() (oldest time.Time) {
	for _, l := range m.all() {
		if since := l.unshippedSince.Load(); since != 0 && (oldest.IsZero() || since < oldest.UnixNano()) {
			oldest = time.Unix(0, since)
		}
	}
	return oldest
}

// CountAside tells the Manager how much of the disk limit is taken by bytes
// that were set aside.
func (m *Manager) CountAside(bytes int64) { m.disk.aside.Store(bytes) }

// Stop ends all work and refuses all requests, for the given reason.
func (m *Manager) Stop(cause error) { m.stop(cause) }

// Context ends when the Manager has stopped, with the reason as its cause.
func (m *Manager) Context() context.Context { return m.ctx }

// Drain refuses further appends, waits until the bucket holds everything, and
// releases the lease, after beforeRelease has succeeded too. If it fails
// the lease is kept, and the error says what is left.
func (m *Manager) Drain(ctx context.Context, beforeRelease func(context.Context) error) error {
	m.draining.Store(true)
	err := m.Flush(ctx)
	for errors.Is(err, ErrNotLeader) && ctx.Err() == nil { // the next leader ships that partition
		err = m.Flush(ctx)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", m.describeUnshipped(), err)
	}
	if err := beforeRelease(ctx); err != nil {
		return err
	}
	if m.keeper.Load() == nil {
		return errOffline
	}
	return m.keeper.Load().release(ctx)
}

// Close stops all work and closes every log.
func (m *Manager) Close() error {
	m.stop(ErrClosed)
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.workers.Wait()
	err := closeLogs(m.all())
	err = errors.Join(err, m.cache.Close())
	m.pages.Close()
	return err
}
