package tiering

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/manifest"
)

// loadPatience is how long a request waits for a log that needs the bucket
// before it gets ErrUnavailable. The load goes on.
const loadPatience = 20 * time.Second

var errOffline = errors.New("the bucket has not answered since the node started")

// load is one attempt to make a log ready. It has two steps: open, after which
// the disk's copy serves, and attach, after which the manifest does too. A
// directory that this disk kept up to date opens without the bucket.
type load struct {
	opened, done chan struct{}
	// err and ended are set before done is closed.
	err   error
	ended time.Time
}

// open returns the disk's copy of the log, once that is current.
func (l *Log) open(ctx context.Context) (*hot.Log, error) {
	if l.ctx.Err() != nil || l.follower != nil {
		return nil, l.closedError()
	}
	// Where the disk cannot tell the high watermark of a topic with bucket
	// durability, the bucket is worth waiting for unless it is away.
	local := l.local.Load()
	needsBucket := (local == nil || l.endUnknown(local)) && l.bucketDurable() && l.m.connected.Load() && l.m.o.Client.Health() == nil
	if local != nil && !needsBucket {
		return local, nil
	}
	attempt := l.startLoad()
	var err error
	if local == nil {
		err = l.awaitLoad(ctx, attempt, attempt.opened)
		if local = l.local.Load(); local == nil {
			return nil, err
		}
	}
	if needsBucket && l.endUnknown(local) {
		if err = l.awaitLoad(ctx, attempt, nil); err != nil && !errors.Is(err, ErrUnavailable) {
			return nil, err
		}
	}
	return local, nil
}

// endUnknown reports whether records that readers cannot see may have been acknowledged.
func (l *Log) endUnknown(local *hot.Log) bool {
	return l.leader == nil && !l.attached() && l.bounds(local).End < local.Bounds().End
}

// attach returns the log's manifest, once the disk agrees with the bucket.
func (l *Log) attach(ctx context.Context) (*manifest.View, error) {
	if v := l.view(); v != nil {
		return v, nil
	}
	if l.follower != nil {
		return nil, l.closedError()
	}
	if err := l.awaitLoad(ctx, l.startLoad(), nil); err != nil {
		return nil, err
	}
	return l.view(), nil
}

func (l *Log) awaitLoad(ctx context.Context, attempt *load, enough <-chan struct{}) error {
	patience := time.NewTimer(loadPatience)
	defer patience.Stop()
	select {
	case <-attempt.done:
	default:
		select {
		case <-enough:
			return nil
		case <-attempt.done:
		case <-patience.C:
			return fmt.Errorf("%s: %w: still waiting for the bucket", l.name, ErrUnavailable)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	switch {
	case attempt.err == nil:
		return nil
	case l.ctx.Err() != nil:
		return l.closedError()
	default:
		return fmt.Errorf("%s: %w: %w", l.name, ErrUnavailable, attempt.err)
	}
}

// loaded reports whether an attempt has ended in success.
func (l *Log) loaded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.loading != nil && l.loading.err == nil && !l.loading.ended.IsZero()
}

// startLoad returns the attempt that is running, has succeeded or has just
// failed, and otherwise starts one.
func (l *Log) startLoad() *load {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := l.loading; last != nil {
		connectedSince := errors.Is(last.err, errOffline) && l.m.connected.Load()
		if last.err == nil || (time.Since(last.ended) < tick && !connectedSince) {
			return last
		}
	}
	attempt := &load{opened: make(chan struct{}), done: make(chan struct{})}
	l.loading = attempt
	started := l.ctx.Err() == nil && l.m.spawn(func() {
		err := l.load(attempt)
		if !errors.Is(err, errOffline) {
			l.report(err)
		}
		l.mu.Lock()
		if attempt.err, attempt.ended = err, time.Now(); err == nil {
			l.stuck = nil
		}
		l.mu.Unlock()
		close(attempt.done)
		l.watchers.notify()
	})
	if !started {
		attempt.err = ErrClosed
		close(attempt.done)
	}
	return attempt
}

func (l *Log) load(attempt *load) error {
	m := l.m
	var err error
	switch {
	case l.local.Load() != nil:
	case m.o.Cluster:
		err = l.openReplica()
	case l.origin != InBucket:
		err = l.openCurrent()
	}
	if err != nil {
		return err
	}
	if l.local.Load() != nil {
		close(attempt.opened)
	}
	if l.follower != nil {
		return nil
	}
	if !m.connected.Load() {
		return errOffline
	}
	if err := m.attaching.Acquire(l.ctx, 1); err != nil {
		return err
	}
	defer m.attaching.Release(1)
	if m.o.ReadOnly {
		return l.catchUp(true)
	}
	if err := m.o.Catalog.Committed(l.ctx, l.id); err != nil {
		return err
	}
	o := m.manifestOptions(l.id)
	if l.leader != nil {
		o.Epoch, o.Tail = int64(l.leader.epoch), m.ownTail()
		m.sweepDue.Store(true) // for the last leader's uploads
	}
	claimed, err := manifest.Claim(l.ctx, o)
	if err != nil {
		return err
	}
	if err := l.reconcile(claimed.View()); err != nil {
		m.inherited.forget() // their owners may have retired what was to be read
		return err
	}
	l.claimed.Store(claimed)
	l.settle(time.Now().Add(-m.o.MaxLag))
	m.uploads.push(l)
	m.shipper.wake.send()
	return nil
}

func (m *Manager) manifestOptions(p Partition) manifest.Options {
	o := manifest.Options{Client: m.o.Client, Pages: m.pages, Topic: p.Topic, Partition: p.Number, Grace: m.o.DeleteAfter}
	if keeper := m.keeper.Load(); keeper != nil {
		o.Epoch = keeper.epoch
	}
	return o
}

// currentMark is the tenure mark of a directory that holds everything that the
// bucket does. Its negative marks one that was written in this tenure but has
// lost records. Any other was written before another disk held the store.
func (m *Manager) currentMark() int64 { return int64(m.o.Tenure) + 1 }

func (l *Log) openLocal() (*hot.Log, error) {
	if _, _, err := ReadWatermarks(l.m.o.FS, l.dir); err != nil {
		return nil, err
	}
	return hot.Open(l.dir, hot.Options{
		Shared: l.m.shared, TopicID: l.id.Topic, Settings: *l.settings.Load(), AsideDir: l.asideDir,
		Rolled: func() { l.m.uploads.push(l) },
	})
}

// closeLocal closes a directory that cannot serve yet, and keeps its room.
func (l *Log) closeLocal(local *hot.Log) error {
	return errors.Join(l.m.CountIdle(l.dir), local.Close())
}

// openCurrent opens the directory, and lets it serve if it is current.
func (l *Log) openCurrent() error {
	local, err := l.openLocal()
	if err != nil {
		return err
	}
	mark := l.m.currentMark()
	switch {
	case l.origin == Created:
		err = local.SetTenure(mark)
	case local.Tenure() == mark && (local.Damaged() || local.Bounds().End < l.tailEnd()):
		err = local.SetTenure(-mark)
	}
	if err != nil || local.Tenure() != mark {
		return errors.Join(err, l.closeLocal(local))
	}
	l.m.disk.setIdle(l.dir, 0)
	l.loadWatermarks()
	raise(&l.exposed, l.tailEnd())
	if b := local.Bounds(); b.End > b.Start {
		l.unshippedSince.Store(time.Now().UnixNano())
	}
	l.publish(local)
	return nil
}

// tailEnd returns the highest offset that the tail is known to hold.
func (l *Log) tailEnd() (end int64) {
	runs, _ := l.m.tail.lookup(l.id)
	for _, r := range chain(runs, 0, true) {
		end = r.end
	}
	return end
}

// publish lets a directory serve, under settings that may have changed since it was opened.
func (l *Log) publish(local *hot.Log) {
	if l.leader != nil {
		l.leader.begin(local.Bounds())
	}
	l.mu.Lock()
	local.Configure(*l.settings.Load())
	l.local.Store(local)
	l.mu.Unlock()
	l.watchers.notify()
}

// SetAside moves a partition's directory into asideDir, under a name of its own.
func SetAside(fsys vfs.FS, dir, asideDir string) error {
	if err := fsys.MkdirAll(asideDir); err != nil {
		return err
	}
	name := filepath.Join(asideDir, time.Now().UTC().Format("20060102T150405.000000000"))
	if err := fsys.Rename(dir, name); err != nil {
		return err
	}
	return errors.Join(fsys.SyncDir(asideDir), fsys.SyncDir(filepath.Dir(dir)))
}
