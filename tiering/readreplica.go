package tiering

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

// catchUpAttempts bounds how often a read replica starts over because the
// writer deleted what it was about to read.
const catchUpAttempts = 5

// ReadTails brings a read replica's view of the tails up to date, for a store
// that is a cluster's if shared is set. Logs can be loaded once it has succeeded.
func (m *Manager) ReadTails(ctx context.Context, shared bool) error {
	if m.writers.shared.Store(shared); !shared {
		m.writers.follow(0)
	}
	records, err := m.writers.read(ctx, m.o.Client)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(records, func(n manifest.Node) bool { return n.ID == 0 }); !shared {
		m.leaderEpoch.Store(records[i].LeaderEpoch)
	}
	m.connected.Store(true)
	return nil
}

// CatchUp applies what ReadTails found to the logs that are in use. Only one
// call may run at a time.
func (m *Manager) CatchUp() {
	m.writers.forget(m.o.Catalog.Deleted)
	logs := m.all()
	inParallel(len(logs), warmUpsAtOnce, func(i int) {
		if l := logs[i]; l.loaded() {
			// A busy partition goes straight into segment objects, and never shows in the tail.
			l.report(l.catchUp(time.Since(l.followedAt) >= m.o.MaxLag))
		} else {
			l.learnEpoch()
		}
	})
}

// LeaderEpochOf returns a partition's leader epoch on a node that is not a member
// of a cluster. On a read replica it is at least that of every readable record.
func (m *Manager) LeaderEpochOf(p Partition) int32 {
	if !m.writers.shared.Load() {
		return m.LeaderEpoch()
	}
	epoch, _ := m.writers.epoch(p)
	return max(epoch, m.LeaderEpoch())
}

// learnEpoch reads the manifest of a cluster's partition once before it is used,
// so that the epoch which clients are told does not fall when the replica restarts.
func (l *Log) learnEpoch() {
	w := l.m.writers
	if _, seen := w.epoch(l.id); seen || !w.shared.Load() {
		return
	}
	view, err := manifest.Load(l.ctx, l.m.manifestOptions(l.id))
	if err != nil {
		view = new(manifest.View) // the first reader gets the error
	}
	w.saw(l.id, newHistory(view, nil, 0))
}

// catchUp makes a read replica's disk hold the log's tail.
func (l *Log) catchUp(reload bool) (err error) {
	w := l.m.writers
	for range catchUpAttempts {
		// The tails are looked up first: what leaves them after that is in the manifest.
		shares, end := w.lookup(l.id)
		view := l.view()
		if reload || l.historyOf(view, w.named(shares, view)).end < end {
			l.followedAt = time.Now()
			if view, err = manifest.Load(l.ctx, l.m.manifestOptions(l.id)); err != nil {
				return err
			}
		}
		tail := w.named(shares, view)
		if err = tail.err; err == nil {
			err = l.follow(l.historyOf(view, tail))
		}
		if !errors.Is(err, remote.ErrNotFound) && !errors.Is(err, errUnread) {
			return err
		}
		if _, err := w.read(l.ctx, l.m.o.Client); err != nil {
			return err
		}
		reload = true
	}
	return err
}

// historyOf is newHistory for a disk that may hold runs which have left the tail since.
func (l *Log) historyOf(view *manifest.View, tail share) history {
	h := newHistory(view, tail.runs, tail.logStart)
	if local := l.local.Load(); local != nil && local.Bounds().End > h.floor {
		h.end = local.Bounds().End
		if h.runs = chain(tail.runs, h.end, false); len(h.runs) > 0 {
			h.end = h.runs[len(h.runs)-1].end
		}
	}
	return h
}

func (l *Log) follow(h history) error {
	l.m.writers.saw(l.id, h)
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
