package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// In a cluster the bucket's catalog comes first. Any node changes it, with a
// conditional write, and its journal only ever follows.

const (
	// changePatience is how long a change of topics waits for the bucket, and then for leaders.
	changePatience = 5 * time.Second
	// EpochBlock is how many leader epochs ReserveEpochs sets aside.
	EpochBlock = 100_000
)

// CatalogRevision returns the revision of the catalog that the node's topics come from.
func (e *Engine) CatalogRevision() int64 { return e.topics.Load().revision }

// behind reports whether the cluster has topics that this node may not know.
func (e *Engine) behind() bool {
	set := e.topics.Load()
	return set.revision < set.view.CatalogRevision
}

// RefreshCatalog brings a member's topics up to the bucket's catalog.
func (e *Engine) RefreshCatalog(ctx context.Context) error {
	latest, err := manifest.ReadCatalog(ctx, e.client)
	if err != nil {
		return err
	}
	e.catalog.lock <- struct{}{}
	defer func() { <-e.catalog.lock }()
	return e.member.adopt(latest)
}

// adopt takes a catalog that was in the bucket. The caller holds the catalog's lock.
func (m *member) adopt(latest manifest.Catalog) error {
	e, c := m.e, m.e.catalog
	switch known := c.journal.Catalog; {
	case e.Err() != nil:
		return tiering.ErrClosed
	case latest.Store != known.Store:
		return fmt.Errorf("%w: the bucket now holds store %s", ErrOtherStore, latest.Store)
	case latest.Revision > known.Revision:
		if err := c.write(func(j *manifest.Journal) { j.Catalog = latest }); err != nil {
			return err
		}
	}
	if c.committed.Load().Revision < c.journal.Catalog.Revision {
		c.publish(c.journal.Catalog)
	}
	if e.CatalogRevision() == c.journal.Catalog.Revision {
		return nil
	}
	return m.apply()
}

// apply stops a member that cannot follow its journal, so that others lead in its place.
func (m *member) apply() error {
	err := m.e.apply(m.e.catalog.journal.Catalog, func(string) (string, tiering.Origin) { return "", tiering.InBucket })
	if err != nil {
		m.e.Stop(err)
	}
	return err
}

// skipRefusedCatalog brings a journal that the node's defaults contradict up to
// the bucket's catalog, where the topic may have been changed or deleted since.
func (m *member) skipRefusedCatalog(ctx context.Context) error {
	e, known := m.e, m.e.catalog.snapshot().Catalog
	if !slices.ContainsFunc(known.Topics, func(t manifest.Topic) bool {
		_, err := e.resolve(t.Name, t.Settings)
		return err != nil
	}) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, bucketPatience)
	defer cancel()
	if latest, err := manifest.ReadCatalog(ctx, e.client); err == nil && latest.Store == known.Store && latest.Revision > known.Revision {
		return e.catalog.record(func(j *manifest.Journal) { j.Catalog = latest })
	}
	return nil // loading the topics names the one that is refused
}

// change edits the latest catalog until the result is in the bucket.
func (m *member) change(edit func(*manifest.Catalog) error) (*topicSet, error) {
	e := m.e
	ctx, cancel := context.WithTimeout(e.manager.Context(), changePatience)
	defer cancel()
	unavailable := func(cause error) error {
		return fmt.Errorf("%w: topics can be changed only while etcd and the bucket answer: %w", tiering.ErrUnavailable, cause)
	}
	if err := e.o.Cluster.Health(); err != nil {
		return nil, unavailable(err)
	}
	select {
	case m.changing <- struct{}{}:
		defer func() { <-m.changing }()
	case <-ctx.Done():
		return nil, unavailable(errors.Join(e.client.Health(), ctx.Err()))
	}
	for {
		store, latest, err := manifest.OpenClusterStore(ctx, e.client)
		if err != nil {
			return nil, unavailable(err)
		}
		e.catalog.lock <- struct{}{}
		var next manifest.Catalog
		if err = m.adopt(latest); err == nil {
			next, err = e.catalog.draft(edit)
		}
		<-e.catalog.lock
		switch {
		case errors.Is(err, errUnchanged):
			return e.topics.Load(), nil
		case err != nil:
			return nil, err
		case next.Revision != latest.Revision+1 && pause.For(ctx, minConnectPause) == nil:
			continue // a refresh has found a newer one
		case ctx.Err() != nil:
			return nil, unavailable(ctx.Err())
		}
		if err := store.Commit(ctx, next); errors.Is(err, manifest.ErrSuperseded) {
			continue
		} else if err != nil {
			return nil, unavailable(err)
		}
		e.catalog.lock <- struct{}{}
		defer func() { <-e.catalog.lock }()
		err = m.adopt(next)
		return e.topics.Load(), err
	}
}

// awaitLeaders returns a topic once its partitions from first on have leaders, or as it is after a while.
func (m *member) awaitLeaders(name string, first int) (*Topic, error) {
	patience := time.NewTimer(changePatience)
	defer patience.Stop()
	for {
		changed := m.e.Changed()
		t, err := m.e.Topic(name)
		if err != nil || !slices.ContainsFunc(t.assignments[min(first, len(t.assignments)):], func(a replication.Assignment) bool { return a.Version == 0 }) {
			return t, err
		}
		select {
		case <-changed:
		case <-patience.C:
			return t, nil
		case <-m.e.Done():
			return t, nil
		}
	}
}

// ReserveEpochs returns the first of EpochBlock leader epochs that exceed all that have been used.
func (e *Engine) ReserveEpochs() (first int32, err error) {
	_, err = e.member.change(func(c *manifest.Catalog) error {
		if first = c.LeaderEpochEnd; first >= math.MaxInt32-EpochBlock {
			return errors.New("the store has run out of leader epochs")
		}
		c.LeaderEpochEnd += EpochBlock
		return nil
	})
	return first, err
}

// EpochEnd returns the end of the leader epochs that are known to be reserved.
func (e *Engine) EpochEnd() int32 { return e.catalog.committed.Load().LeaderEpochEnd }

// HeldNodes is manifest.HeldNodes for the node's store.
func (e *Engine) HeldNodes(ctx context.Context) (map[int32]remote.Version, error) {
	return manifest.HeldNodes(ctx, e.client)
}

// LastLeader returns the node that last claimed a partition's manifest, or NoNode if none has.
func (e *Engine) LastLeader(ctx context.Context, p tiering.Partition) (int32, error) {
	view, err := manifest.Load(ctx, manifest.Options{Client: e.client, Topic: p.Topic, Partition: p.Number})
	if err != nil || len(view.Tails) == 0 {
		return replication.NoNode, err
	}
	return view.Tails[len(view.Tails)-1].Node, nil
}
