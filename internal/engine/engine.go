// Package engine is one node: its data directories, its hold on a store in the
// bucket, its topics and their logs, and the consumer groups' offsets. The
// Kafka server, the HTTP API and the root package are faces on it.
//
// With Options.Cluster the node is a member of a cluster, and [Engine.Assign]
// gives its partitions their roles. The files named member*.go hold that part.
package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

// Engine is a running node. It is safe for concurrent use.
type Engine struct {
	o        Options
	defaults settings.Topic
	disks    *disks
	// client reaches the whole prefix, and store the part that this node serves.
	client, store *remote.Client
	slot          int
	manager       *tiering.Manager
	catalog       *catalog
	offsets       *Offsets
	// member is nil on a single node.
	member  *member
	workers sync.WaitGroup

	topics atomic.Pointer[topicSet]
	// epoch is that of the node's lease, or 0 until it holds one.
	epoch atomic.Int64
	// sticky picks the partition for records without a key.
	sticky  atomic.Uint32
	closing atomic.Bool
}

// Open returns once the node can serve. While another process owns the store it
// waits as a standby, and a member waits until it is registered. ctx bounds only
// that wait.
func Open(ctx context.Context, o Options) (_ *Engine, err error) {
	if o, err = o.withDefaults(); err != nil {
		return nil, err
	}
	e := &Engine{o: o, slot: manifest.NoSlot}
	if e.defaults, err = settings.Defaults().With(o.TopicDefaults); err != nil {
		return nil, fmt.Errorf("topic defaults: %w", err)
	}
	if err := e.checkReplicas(e.defaults); err != nil {
		return nil, fmt.Errorf("topic defaults: %w", err)
	}
	for name, overrides := range o.Topics {
		if _, err := e.resolve(name, overrides); err != nil {
			return nil, fmt.Errorf("topic %q: %w", name, err)
		}
	}
	if e.disks, err = lockDisks(o); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, e.shutDown())
		}
	}()
	if err := e.o.sizeDisk(); err != nil {
		return nil, err
	}
	e.client = remote.NewClient(o.Bucket, remote.ClientOptions{Logger: o.Logger, NoFencing: o.NoFencing, OnRequest: o.Observer.Request})
	e.catalog = newCatalog(e)
	e.topics.Store(&topicSet{replaced: make(chan struct{})})
	e.offsets = newOffsets(e, e.o.OffsetRetention)
	start := e.startWriter
	if o.ReadOnly {
		start = e.startReplica
	} else if o.Cluster != nil {
		start = e.startMember
	}
	if err := start(ctx); err != nil {
		return nil, err
	}
	return e, nil
}

// newManager sets up the logs' background work for the store in a slot.
func (e *Engine) newManager(slot int, leaderEpoch, tenure int32) error {
	openFiles, err := openFileLimit()
	if err != nil {
		return err
	}
	o := e.o
	e.slot, e.store = slot, manifest.SlotClient(e.client, slot)
	e.manager, err = tiering.NewManager(tiering.Options{
		FS: o.FS, WorkDir: e.disks.dirs[0], Client: e.store, Catalog: e.catalog, Logger: o.Logger, Observer: o.Observer,
		LeaderEpoch: leaderEpoch, Tenure: tenure, ReadOnly: o.ReadOnly, Cluster: o.Cluster != nil, Node: o.NodeID,
		MaxLag: o.MaxLag, Linger: o.Linger, Lease: o.Lease, DeleteAfter: o.DeleteAfter, CheckInterval: o.CheckInterval,
		MemoryBytes: o.MemoryBytes, DiskBytes: o.DiskBytes, CacheBytes: o.CacheBytes,
		BackgroundBytesPerSecond: o.BackgroundBytesPerSecond, OpenFiles: openFiles,
	})
	return err
}

// every does a chore once an interval until the node stops.
func (e *Engine) every(interval time.Duration, what string, chore func(context.Context) error) {
	ctx := e.manager.Context()
	e.workers.Go(func() {
		var logged time.Time
		for pause.For(ctx, interval) == nil {
			switch err := chore(ctx); {
			case err == nil || ctx.Err() != nil:
			case errors.Is(err, manifest.ErrSuperseded):
				e.manager.Stop(err)
			case time.Since(logged) >= time.Minute:
				logged = time.Now()
				e.o.Logger.Warn(what+" failed and will be retried", "error", err)
			}
		}
	})
}

// Flush returns once everything acknowledged so far is in the bucket. In a
// cluster that covers the partitions that this node leads.
func (e *Engine) Flush(ctx context.Context) error {
	if err := e.manager.Flush(ctx); err != nil {
		return err
	}
	return e.catalog.flush(ctx)
}

// Close ships what the bucket lacks, releases the lease and stops. If ctx ends
// first it stops all the same, keeps the lease, and says what is left on the disk.
func (e *Engine) Close(ctx context.Context) error {
	if e.closing.Swap(true) {
		return tiering.ErrClosed
	}
	err := e.Err()
	if err == nil && !e.o.ReadOnly {
		err = e.manager.Drain(ctx, e.catalog.flush)
	}
	return errors.Join(err, e.shutDown())
}

func (e *Engine) shutDown() (err error) {
	if e.manager != nil {
		e.manager.Stop(tiering.ErrClosed)
		e.workers.Wait()
		// A change of topics that is under way ends before the logs are closed.
		e.catalog.lock <- struct{}{}
		err = e.manager.Close()
		<-e.catalog.lock
	}
	return errors.Join(err, e.disks.unlock())
}

// Done is closed when the node has stopped, by Close or by itself.
func (e *Engine) Done() <-chan struct{} { return e.manager.Context().Done() }

// Err says why the node has stopped, or is nil while it runs.
func (e *Engine) Err() error { return context.Cause(e.manager.Context()) }

// Changed returns a channel that is closed at the next change of topics, assignments or members.
func (e *Engine) Changed() <-chan struct{} { return e.topics.Load().replaced }

// StoreID identifies the store across restarts and restores.
func (e *Engine) StoreID() [16]byte { return e.topics.Load().store }

// Defaults returns the settings of a topic that overrides none.
func (e *Engine) Defaults() settings.Topic { return e.defaults.Replicated(e.Clustered()) }

// AutoCreates reports whether a missing topic is created on first use.
func (e *Engine) AutoCreates() bool { return !e.o.NoAutoCreate && !e.o.ReadOnly }

// MemoryBytes returns the node's memory limit.
func (e *Engine) MemoryBytes() int64 { return e.o.MemoryBytes }

// Offsets returns the consumer groups' committed offsets.
func (e *Engine) Offsets() *Offsets { return e.offsets }

// Status is a node's state, for operators.
type Status struct {
	// Epoch is that of the node's lease, or 0 while it holds none.
	Epoch int64
	// Slot is manifest.NoSlot unless slots are configured.
	Slot     int
	ReadOnly bool
	// BucketErr is the bucket's last failure, until a like request succeeds.
	BucketErr            error
	DiskBytes, DiskLimit int64
	Cache                remote.CacheStats
	// UnshippedSince is the time of the oldest write that the bucket lacks, or zero.
	UnshippedSince time.Time
	DataDirs       []string
}

// Status never waits.
func (e *Engine) Status() Status {
	s := Status{
		Epoch: e.epoch.Load(), Slot: e.slot, ReadOnly: e.o.ReadOnly, BucketErr: e.client.Health(),
		DiskLimit: e.o.DiskBytes, UnshippedSince: e.manager.UnshippedSince(), DataDirs: e.disks.dirs,
	}
	s.DiskBytes, s.Cache = e.manager.Usage()
	return s
}
