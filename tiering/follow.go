package tiering

import (
	"context"
	"errors"
	"time"

	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

// catchUpAttempts bounds how often a read replica starts over because the
// writer deleted what it was about to read.
const catchUpAttempts = 5

// ReadTail brings a read replica's view of the tail up to date. Logs can be
// loaded once it has succeeded.
func (m *Manager) ReadTail(ctx context.Context) error {
	select {
	case node := <-m.writer:
		defer func() { m.writer <- node }()
		var err error
		if node.Epoch == 0 {
			if node, err = manifest.ReadNode(ctx, m.o.Client, 0); err != nil {
				return err
			}
		}
		if node, err = m.tail.refresh(ctx, m.o.Client, node); err != nil {
			return err
		}
		m.leaderEpoch.Store(node.LeaderEpoch)
		m.connected.Store(true)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// CatchUp applies what ReadTail found to the logs that are in use. Only one
// call may run at a time.
func (m *Manager) CatchUp() {
	m.tail.prune(func(Partition) *manifest.View { return nil }, m.o.Catalog.Deleted)
	logs := m.all()
	inParallel(len(logs), warmUpsAtOnce, func(i int) {
		if l := logs[i]; l.loaded() {
			// A busy partition goes straight into segment objects, and never shows in the tail.
			l.report(l.catchUp(time.Since(l.followedAt) >= m.o.MaxLag))
		}
	})
}

// catchUp makes a read replica's disk hold the log's tail.
func (l *Log) catchUp(reload bool) (err error) {
	for range catchUpAttempts {
		// The tail is looked up first: what leaves it after that is in the manifest.
		runs, tailStart := l.m.tail.lookup(l.id)
		view := l.view()
		if !reload {
			reload = len(runs) > 0 && l.historyOf(view, runs, tailStart).end < runs[len(runs)-1].end
		}
		if reload {
			l.followedAt = time.Now()
			if view, err = manifest.Load(l.ctx, l.m.manifestOptions(l.id)); err != nil {
				return err
			}
		}
		if err = l.follow(l.historyOf(view, runs, tailStart)); !errors.Is(err, remote.ErrNotFound) {
			return err
		}
		if err := l.m.ReadTail(l.ctx); err != nil {
			return err
		}
		reload = true
	}
	return err
}

// historyOf is newHistory for a disk that may hold runs which have left the tail since.
func (l *Log) historyOf(view *manifest.View, runs []run, tailStart int64) history {
	h := newHistory(view, runs, tailStart)
	if local := l.local.Load(); local != nil && local.Bounds().End > h.floor {
		h.end = local.Bounds().End
		if h.runs = chain(runs, h.end, false); len(h.runs) > 0 {
			h.end = h.runs[len(h.runs)-1].end
		}
	}
	return h
}

func (l *Log) follow(h history) error {
	if err := l.m.tail.damage(); err != nil {
		return err
	}
	local := l.local.Load()
	if local == nil {
		var err error
		if local, err = l.openLocal(); err != nil {
			return err
		}
		if err := errors.Join(l.replay(local, h), local.SetLogStart(h.logStart)); err != nil {
			return errors.Join(err, local.Close())
		}
		l.publish(local)
	}
	defer l.watchers.notify()
	// Readers must find the manifest's new segments before the disk gives them up.
	l.followed.Store(h.view)
	if err := errors.Join(l.replay(local, h), local.SetLogStart(min(h.logStart, local.Bounds().End))); err != nil {
		return err
	}
	raise(&l.shipped, local.Bounds().End)
	if segments := local.Segments(); segments[len(segments)-1].Base < h.floor {
		if err := local.Roll(); err != nil {
			return err
		}
	}
	return local.Evict(h.floor)
}
