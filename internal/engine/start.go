package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// bucketPatience is how long a node with its own disk waits for the bucket
	// before it starts without it.
	bucketPatience = 3 * time.Second
	// Failed attempts to connect are repeated after a pause that doubles between these bounds.
	minConnectPause = 250 * time.Millisecond
	maxConnectPause = 4 * time.Second
)

// ErrOtherStore means that the data directory and the bucket do not belong together.
var ErrOtherStore = errors.New("the data directory belongs to another store")

// claimant takes a writer through the steps of claiming its store. A step that
// has succeeded is not repeated by the next attempt.
type claimant struct {
	e     *Engine
	token string
	// serving is set once the node has started without the bucket.
	serving bool
	// patience ends the attempt of a node that could start without the bucket.
	patience *time.Timer

	lease     *manifest.Lease
	inherited bool
	store     *manifest.Store
	// adopted is set if the bucket is ahead of the disk, as after a takeover.
	adopted bool
}

func (e *Engine) startWriter(ctx context.Context) error {
	journal, err := e.readJournal()
	if err != nil {
		return err
	}
	if journal.Disk != 0 {
		return manifest.ErrClustered
	}
	if journal.Known() && (journal.Slot >= e.o.Slots || (journal.Slot == manifest.NoSlot) != (e.o.Slots == 0)) {
		return fmt.Errorf("%w: it was written with another value of remote.slots", ErrOtherStore)
	}
	c := &claimant{e: e, token: journal.NewClaim()}
	e.catalog.journal = journal
	if err := e.catalog.record(func(*manifest.Journal) {}); err != nil {
		return err
	}
	if err := c.connectOrGoWithout(ctx); err != nil {
		return err
	}
	if c.store != nil {
		e.manager.Start()
	}
	if err := e.loadTopics(c.adopted); err != nil {
		return err
	}
	if err := e.declareTopics(); err != nil {
		return err
	}
	e.every(e.o.CheckInterval, "checking the data directories", e.tendDisks)
	e.every(e.o.CheckInterval, "expiring group offsets", e.offsets.expire)
	if c.store != nil {
		c.keepCatalog()
		return nil
	}
	c.serving = true
	e.workers.Go(func() {
		if err := c.retry(e.manager.Context()); err != nil {
			e.manager.Stop(err)
			return
		}
		e.o.Logger.Info("the bucket answers again")
		e.manager.Start()
		c.keepCatalog()
	})
	return nil
}

func (e *Engine) readJournal() (manifest.Journal, error) {
	journal, err := manifest.ReadJournal(e.o.FS, e.disks.dirs)
	switch {
	case errors.Is(err, manifest.ErrCorrupt) && e.Clustered():
		err = fmt.Errorf("%w; empty the data directories, and the other replicas refill them", err)
	case errors.Is(err, manifest.ErrCorrupt):
		err = fmt.Errorf("%w; run tierlog verify --repair", err)
	case err == nil && journal.Sequence == 0:
		err = e.disks.expectNoPartitions()
	}
	return journal, err
}

// keepCatalog starts the catalog's work in the bucket.
func (c *claimant) keepCatalog() {
	e := c.e
	e.workers.Go(func() { e.catalog.commitChanges(e.manager.Context(), c.store) })
	e.every(e.o.CheckInterval, "removing deleted topics", e.catalog.purge)
}

// connectOrGoWithout returns with the store claimed or, if the disk is the
// store's own and the bucket does not answer, with just a manager.
func (c *claimant) connectOrGoWithout(ctx context.Context) error {
	e, journal := c.e, &c.e.catalog.journal
	if journal.NextLeaderEpoch >= journal.LeaderEpochEnd {
		return c.retry(ctx)
	}
	impatient, cancel := context.WithCancel(ctx)
	defer cancel()
	c.patience = time.AfterFunc(bucketPatience, cancel)
	defer c.patience.Stop()
	failure := c.connect(impatient)
	if failure == nil || ctx.Err() != nil || fatal(failure, c.serving) {
		return failure
	}
	if c.lease == nil {
		var epoch int32
		var reserved bool
		if err := e.catalog.record(func(j *manifest.Journal) { epoch, reserved = j.TakeLeaderEpoch() }); err != nil {
			return err
		}
		if !reserved {
			return c.retry(ctx)
		}
		if err := e.newManager(journal.Slot, epoch, journal.Tenure); err != nil {
			return err
		}
	} else if !journal.Continues(c.lease) {
		return c.retry(ctx)
	}
	e.o.Logger.Warn("starting without the bucket", "error", errors.Join(e.client.Health(), failure))
	return nil
}

func (c *claimant) retry(ctx context.Context) error { return c.e.retry(ctx, c.serving, c.connect) }

// retry repeats a step that needs the bucket, for as long as that can help.
func (e *Engine) retry(ctx context.Context, serving bool, step func(context.Context) error) error {
	for wait := minConnectPause; ; wait = min(2*wait, maxConnectPause) {
		err := step(ctx)
		if err == nil || fatal(err, serving) {
			return err
		}
		if ctx.Err() == nil && wait < maxConnectPause {
			e.o.Logger.Warn("waiting for the bucket", "error", err)
		}
		if pause.For(ctx, wait) != nil {
			if errors.Is(err, ctx.Err()) {
				return err
			}
			return fmt.Errorf("%w; the last attempt: %w", ctx.Err(), err)
		}
	}
}

// fatal reports whether waiting cannot help. A node that is serving outlasts a
// refusal, as it would have if it had come later.
func fatal(err error, serving bool) bool {
	if errors.Is(err, remote.ErrDenied) || errors.Is(err, remote.ErrMisconfigured) {
		return !serving
	}
	for _, final := range []error{
		ErrOtherStore, errJournal, manifest.ErrSuperseded, manifest.ErrCorrupt, manifest.ErrFormat, manifest.ErrLost,
		manifest.ErrClustered, manifest.ErrNotReleased, settings.ErrInvalid, ErrPartitionCount, tiering.ErrProtected,
	} {
		if errors.Is(err, final) {
			return true
		}
	}
	return false
}

func (c *claimant) connect(ctx context.Context) error {
	e := c.e
	if c.lease == nil {
		if err := c.acquire(ctx); err != nil {
			return err
		}
	}
	node := c.lease.Claimed()
	if e.manager == nil {
		if err := e.newManager(c.lease.Slot, node.LeaderEpoch, node.Tenure); err != nil {
			return fmt.Errorf("%w: %w", errJournal, err)
		}
	}
	if !c.inherited {
		if err := e.manager.Inherit(ctx, c.lease); err != nil {
			return err
		}
		c.inherited = true
	}
	store, claimed, err := manifest.ClaimStore(ctx, e.store, node.Epoch)
	if err != nil {
		return err
	}
	adopted := false
	err = e.catalog.record(func(j *manifest.Journal) {
		// Within a tenure the disk's catalog is the bucket's, or ahead of it.
		if adopted = !j.Continues(c.lease) || j.Catalog.Revision < claimed.Revision; adopted {
			j.Catalog = claimed
			j.Reserve(c.lease)
		}
	})
	if err != nil {
		return err
	}
	if adopted && c.serving {
		return fmt.Errorf("the bucket's catalog is newer than the disk's; start again to load it: %w", manifest.ErrSuperseded)
	}
	e.catalog.publish(claimed)
	e.epoch.Store(node.Epoch)
	c.store, c.adopted = store, adopted
	return nil
}

func (c *claimant) acquire(ctx context.Context) error {
	e, journal := c.e, c.e.catalog.snapshot()
	if err := e.client.Probe(ctx); err != nil {
		return err
	}
	if err := e.checkStore(ctx, journal); err != nil {
		return err
	}
	lease, err := manifest.Acquire(ctx, manifest.Contender{
		Client: e.client, Slots: e.o.Slots, Lease: e.o.Lease, Owner: owner(),
		Claim: c.token, Claims: journal.Claims, Displaced: c.displaced,
	})
	if err != nil {
		return err
	}
	c.lease = lease
	return e.catalog.record(func(j *manifest.Journal) {
		if j.Continues(lease) {
			j.Reserve(lease)
		}
	})
}

// checkStore fails unless the bucket holds the disk's store, and one that this node may write.
func (e *Engine) checkStore(ctx context.Context, journal manifest.Journal) error {
	slot := manifest.NoSlot
	if journal.Known() {
		slot = journal.Slot
	}
	found, err := manifest.ReadCatalog(ctx, manifest.SlotClient(e.client, slot))
	switch {
	case err != nil && !errors.Is(err, remote.ErrNotFound):
		return err
	case journal.Known() && found.Store != journal.Catalog.Store:
		return fmt.Errorf("%w: the bucket does not hold store %s; check remote.url, or run tierlog verify --repair if store.json was lost",
			ErrOtherStore, journal.Catalog.Store)
	case found.Clustered() && !e.Clustered():
		return manifest.ErrClustered
	}
	return nil
}

// owner names the process for people.
func owner() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("process %d on %s", os.Getpid(), host)
}

// displaced is called when the store turns out not to be this disk's.
func (c *claimant) displaced(holder string, wait bool) error {
	if c.patience != nil {
		c.patience.Stop()
	}
	if err := c.e.catalog.record((*manifest.Journal).Displaced); err != nil {
		return err
	}
	if c.serving {
		return fmt.Errorf("%s took over while this node ran without the bucket: %w", holder, manifest.ErrSuperseded)
	}
	if wait {
		c.e.o.Logger.Info("standing by until a lease is free", "holder", holder)
	}
	return nil
}
