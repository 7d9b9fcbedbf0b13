package engine

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// maxKnownEpochs bounds the histories of other nodes' partitions that are kept.
const maxKnownEpochs = 16 << 10

// Cluster is what the engine of a member needs of its cluster.
type Cluster interface {
	// Register returns once no other process has the node's id.
	Register(ctx context.Context, store manifest.TopicID, disk uint64) (replication.Replica, error)
	// Health fails while the node is out of touch with the others.
	Health() error
	// Controls reports whether this node is the one to do what only one should.
	Controls() bool
	// Epochs asks a leader for the history of a partition in its epoch.
	Epochs(ctx context.Context, p tiering.Partition, leader, epoch int32) (record.Epochs, error)
}

// member is the part of an engine that is in a cluster.
type member struct {
	e    *Engine
	self replication.Replica
	// changing is held, by sending, for the length of a change to the catalog.
	changing chan struct{}
	epochs   *lru.Cache[leaderEpoch, record.Epochs]
	// view is guarded by the catalog's lock.
	view View

	// These belong to whoever is connecting.
	lease     *manifest.Lease
	inherited bool
}

// leaderEpoch is one of a partition.
type leaderEpoch struct {
	tiering.Partition
	epoch int32
}

// Clustered reports whether the node is a member of a cluster.
func (e *Engine) Clustered() bool { return e.o.Cluster != nil }

// NodeID returns the node's id, which is 0 on a single node.
func (e *Engine) NodeID() int32 { return e.o.NodeID }

// startMember opens the topics that the disk knows. Their partitions wait for Assign.
func (e *Engine) startMember(ctx context.Context) (err error) {
	m := &member{e: e, changing: make(chan struct{}, 1)}
	if m.epochs, err = lru.New[leaderEpoch, record.Epochs](maxKnownEpochs); err != nil {
		return err
	}
	e.member = m
	if e.catalog.journal, err = e.readJournal(); err != nil {
		return err
	}
	if e.catalog.journal.Disk == 0 {
		if err := e.retry(ctx, false, m.enrolDisk); err != nil {
			return err
		}
	}
	journal := e.catalog.snapshot()
	if journal.Node != e.o.NodeID {
		return fmt.Errorf("%w: it was written with cluster.node_id %d", ErrOtherStore, journal.Node)
	}
	// A data directory that has been replaced needs its copy before it gets partitions.
	if err := e.catalog.record(func(*manifest.Journal) {}); err != nil {
		return err
	}
	if m.self, err = e.o.Cluster.Register(ctx, journal.Catalog.Store, journal.Disk); err != nil {
		return err
	}
	if err := e.newManager(manifest.NoSlot, 0, 0); err != nil {
		return err
	}
	if err := m.skipRefusedCatalog(ctx); err != nil {
		return err
	}
	if err := e.loadTopics(false); err != nil {
		return err
	}
	e.every(e.o.CheckInterval, "checking the data directories", e.tendDisks)
	e.every(e.o.CheckInterval, "expiring group offsets", e.offsets.expire)

	impatient, cancel := context.WithTimeout(ctx, bucketPatience)
	defer cancel()
	err = m.connect(impatient)
	connected := err == nil
	if connected {
		m.startBucketWork()
		err = e.declareTopics()
	}
	if err == nil || ctx.Err() != nil || fatal(err, false) {
		return err
	}
	e.o.Logger.Warn("starting without the bucket", "error", errors.Join(e.client.Health(), err))
	e.workers.Go(func() {
		if err := m.finishStart(e.manager.Context(), connected); err != nil {
			e.manager.Stop(err)
		}
	})
	return nil
}

// finishStart takes the steps that a node which is serving had to put off.
func (m *member) finishStart(ctx context.Context, connected bool) error {
	e := m.e
	if !connected {
		if err := e.retry(ctx, true, m.connect); err != nil {
			return err
		}
		e.o.Logger.Info("the bucket answers again")
		m.startBucketWork()
	}
	return e.retry(ctx, true, func(context.Context) error { return e.declareTopics() })
}

// enrolDisk makes an empty disk, or that of the single node from which the
// cluster grows, a member's.
func (m *member) enrolDisk(ctx context.Context) error {
	e, journal := m.e, m.e.catalog.snapshot()
	if err := e.client.Probe(ctx); err != nil {
		return err
	}
	if err := e.checkStore(ctx, journal); err != nil {
		return err
	}
	if journal.Known() {
		// Any other disk may hold records that readers have seen the log without.
		single, err := manifest.ReadNode(ctx, manifest.SlotClient(e.client, journal.Slot), 0)
		if err != nil {
			return err
		}
		if e.o.NodeID != 0 || journal.Slot != manifest.NoSlot || single.Member || !slices.Contains(journal.Claims, single.Claim) {
			return fmt.Errorf("%w: a single node's can join a cluster only as node 0, and only if it was the last to write the store; use an empty one", ErrOtherStore)
		}
	}
	_, shared, err := manifest.OpenClusterStore(ctx, e.client)
	if err != nil {
		return err
	}
	var id [8]byte
	_, _ = rand.Read(id[:]) // it never fails
	return e.catalog.record(func(j *manifest.Journal) {
		j.Slot, j.Node, j.Disk, j.Catalog = manifest.NoSlot, e.o.NodeID, binary.BigEndian.Uint64(id[:])|1, shared
	})
}

// connect takes the steps that need the bucket. One that has succeeded is not repeated.
func (m *member) connect(ctx context.Context) error {
	e := m.e
	if m.lease == nil {
		if err := e.client.Probe(ctx); err != nil {
			return err
		}
		if err := e.checkStore(ctx, e.catalog.snapshot()); err != nil {
			return err
		}
		lease, err := manifest.Seize(ctx, e.client, e.o.NodeID, owner())
		if err != nil {
			return err
		}
		m.lease = lease
	}
	if !m.inherited {
		if err := e.manager.Inherit(ctx, m.lease); err != nil {
			return err
		}
		m.inherited = true
	}
	// The catalog is read after the tail, so that it names every topic there that still exists.
	return e.RefreshCatalog(ctx)
}

func (m *member) startBucketWork() {
	e := m.e
	e.epoch.Store(m.lease.Claimed().Epoch)
	e.manager.Start()
	e.every(e.o.CheckInterval, "removing deleted topics", e.catalog.purge)
}

// epochs returns a partition's history from its leader. It ends with the current
// epoch, and does not change while that lasts.
func (e *Engine) epochs(ctx context.Context, t *Topic, n int32) (record.Epochs, error) {
	if t.Leads(n) {
		return t.Partitions[n].Epochs(ctx)
	}
	a := t.Assignment(n)
	if a.Leader == replication.NoNode {
		return nil, fmt.Errorf("%s: %w: it has no leader", PartitionName(t.Name, n), tiering.ErrUnavailable)
	}
	key := leaderEpoch{tiering.Partition{Topic: t.ID, Number: n}, a.Epoch}
	if epochs, ok := e.member.epochs.Get(key); ok {
		return epochs, nil
	}
	epochs, err := e.o.Cluster.Epochs(ctx, key.Partition, a.Leader, a.Epoch)
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %w", PartitionName(t.Name, n), tiering.ErrUnavailable, err)
	}
	e.member.epochs.Add(key, epochs)
	return epochs, nil
}
