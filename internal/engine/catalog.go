package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/tiering"
)

var errJournal = errors.New("the data directory cannot be written")

// catalog keeps the list of topics: first in the disk's journal, so that a
// change needs no bucket, and then in the bucket. A cluster has the opposite
// order (member_catalog.go).
type catalog struct {
	e         *Engine
	changed   chan struct{}
	committed atomic.Pointer[committedCatalog]
	// purges belongs to the goroutine that calls purge.
	purges map[manifest.TopicID]*tiering.Purge

	// lock is held, by sending, to use journal and to change the node's topics.
	lock    chan struct{}
	journal manifest.Journal
}

// committedCatalog is the catalog as the bucket is known to hold it.
type committedCatalog struct {
	manifest.Catalog
	partitions map[manifest.TopicID]int32
	// replaced is closed when there is a newer one.
	replaced chan struct{}
}

func newCatalog(e *Engine) *catalog {
	c := &catalog{e: e, changed: make(chan struct{}, 1), lock: make(chan struct{}, 1), purges: map[manifest.TopicID]*tiering.Purge{}}
	c.publish(manifest.Catalog{Revision: -1})
	return c
}

func (c *catalog) snapshot() manifest.Journal {
	c.lock <- struct{}{}
	defer func() { <-c.lock }()
	return c.journal
}

// record changes the journal durably.
func (c *catalog) record(edit func(*manifest.Journal)) error {
	c.lock <- struct{}{}
	defer func() { <-c.lock }()
	return c.write(edit)
}

func (c *catalog) write(edit func(*manifest.Journal)) error {
	next := c.journal
	edit(&next)
	err := next.Write(c.e.o.FS, c.e.disks.dirs)
	if errors.Is(err, syscall.ENOSPC) && c.e.disks.dropBallast() == nil {
		err = next.Write(c.e.o.FS, c.e.disks.dirs)
	}
	if err != nil {
		// A copy may have been written; the next write must outrank it.
		c.journal.Sequence = next.Sequence
		return fmt.Errorf("%w: %w", errJournal, err)
	}
	c.journal = next
	return nil
}

// errUnchanged is how an edit of the catalog succeeds without a new revision.
var errUnchanged = errors.New("the catalog is unchanged")

// change edits a copy of the catalog, journals it, and brings the node's topics in line.
func (c *catalog) change(edit func(*manifest.Catalog) error) (*topicSet, error) {
	e := c.e
	if e.o.ReadOnly {
		return nil, tiering.ErrReadOnly
	}
	if e.member != nil {
		return e.member.change(edit)
	}
	c.lock <- struct{}{}
	defer func() { <-c.lock }()
	next, err := c.draft(edit)
	if errors.Is(err, errUnchanged) {
		return e.topics.Load(), nil
	} else if err != nil {
		return nil, err
	}
	if err := c.write(func(j *manifest.Journal) { j.Catalog = next }); err != nil {
		return nil, err
	}
	select {
	case c.changed <- struct{}{}:
	default:
	}
	err = e.apply(next, func(string) (string, tiering.Origin) { return "", tiering.Created })
	return e.topics.Load(), err
}

// draft returns the next revision of the journal's catalog. The caller holds the lock.
func (c *catalog) draft(edit func(*manifest.Catalog) error) (manifest.Catalog, error) {
	next := c.journal.Catalog
	if c.e.closing.Load() || c.e.Err() != nil {
		return next, tiering.ErrClosed
	}
	next.Topics, next.Deleted = slices.Clone(next.Topics), slices.Clone(next.Deleted)
	next.Revision++
	err := edit(&next)
	return next, err
}

// commitChanges keeps the bucket's catalog up to date until the node stops.
func (c *catalog) commitChanges(ctx context.Context, store *manifest.Store) {
	for {
		if latest := c.snapshot().Catalog; latest.Revision > c.committed.Load().Revision {
			if err := store.Commit(ctx, latest); err != nil {
				c.e.manager.Stop(err)
				return
			}
			c.publish(latest)
		}
		select {
		case <-c.changed:
		case <-ctx.Done():
			return
		}
	}
}

func (c *catalog) publish(latest manifest.Catalog) {
	next := &committedCatalog{Catalog: latest, partitions: map[manifest.TopicID]int32{}, replaced: make(chan struct{})}
	for _, t := range latest.Topics {
		next.partitions[t.ID] = t.Partitions
	}
	if old := c.committed.Swap(next); old != nil {
		close(old.replaced)
	}
}

func (c *catalog) await(ctx context.Context, enough func(*committedCatalog) bool) error {
	for {
		committed := c.committed.Load()
		if enough(committed) {
			return nil
		}
		select {
		case <-committed.replaced:
		case <-c.e.Done():
			return fmt.Errorf("%w: %w", tiering.ErrClosed, c.e.Err())
		case <-ctx.Done():
			return fmt.Errorf("changes to topics are not in the bucket: %w", ctx.Err())
		}
	}
}

// flush returns once the bucket has every change so far.
func (c *catalog) flush(ctx context.Context) error {
	revision := c.snapshot().Catalog.Revision
	return c.await(ctx, func(committed *committedCatalog) bool { return committed.Revision >= revision })
}

// Committed implements tiering.Catalog.
func (c *catalog) Committed(ctx context.Context, p tiering.Partition) error {
	return c.await(ctx, func(committed *committedCatalog) bool { return p.Number < committed.partitions[p.Topic] })
}

// Deleted implements tiering.Catalog. No object names a topic before the
// bucket's catalog does, so one that the catalog lacks has been deleted.
func (c *catalog) Deleted(topic manifest.TopicID) bool {
	return c.committed.Load().partitions[topic] == 0
}

// Outdated implements tiering.Catalog.
func (c *catalog) Outdated() bool { return c.e.behind() }

// purge works on the objects of deleted topics, and forgets each topic once they are gone.
func (c *catalog) purge(ctx context.Context) error {
	if c.e.member != nil && !c.e.o.Cluster.Controls() {
		clear(c.purges)
		return nil
	}
	var errs []error
	for _, topic := range c.committed.Load().Deleted {
		if c.purges[topic.ID] == nil {
			c.purges[topic.ID] = c.e.manager.NewPurge(topic)
		}
		done, err := c.purges[topic.ID].Step(ctx)
		if c.e.member != nil && errors.Is(err, manifest.ErrSuperseded) { // by another controller
			delete(c.purges, topic.ID)
			continue
		}
		if done {
			_, err = c.change(func(next *manifest.Catalog) error {
				i := slices.IndexFunc(next.Deleted, func(t manifest.Topic) bool { return t.ID == topic.ID })
				if i < 0 {
					return errUnchanged
				}
				next.Deleted = slices.Delete(next.Deleted, i, i+1)
				return nil
			})
			delete(c.purges, topic.ID)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
