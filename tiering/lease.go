package tiering

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/manifest"
)

// renewalsPerLease leaves room for two renewals to be late.
const renewalsPerLease = 3

// leaseKeeper renews the node's lease. Each renewal also publishes which tail
// objects are live, after which the others are deleted.
type leaseKeeper struct {
	m     *Manager
	epoch int64
	// tail is the epoch of the open tail, which in a cluster can pass that of the claim.
	tail atomic.Int64
	// lease holds the lease while nobody is using it.
	lease chan *manifest.Lease
}

func newLeaseKeeper(m *Manager, lease *manifest.Lease) *leaseKeeper {
	k := &leaseKeeper{m: m, epoch: lease.Node().Epoch, lease: make(chan *manifest.Lease, 1)}
	k.tail.Store(k.epoch)
	k.lease <- lease
	return k
}

func (k *leaseKeeper) with(ctx context.Context, use func(*manifest.Lease) error) error {
	select {
	case lease := <-k.lease:
		defer func() { k.lease <- lease }()
		return use(lease)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (k *leaseKeeper) inherit(ctx context.Context) error {
	return k.with(ctx, func(lease *manifest.Lease) error {
		return k.m.tail.inherit(ctx, k.m.o.Client, lease.Node())
	})
}

func (k *leaseKeeper) run() {
	m := k.m
	ticker := time.NewTicker(m.o.Lease / renewalsPerLease)
	defer ticker.Stop()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
		}
		var retired []tailID
		err := k.with(m.ctx, func(lease *manifest.Lease) error {
			if lease.Node().Released {
				return nil
			}
			var tails []manifest.Tail
			tails, retired = k.retire()
			return lease.Renew(m.ctx, tails)
		})
		if err != nil {
			m.stop(err)
			return
		}
		if len(retired) > 0 {
			m.spawn(func() { m.deleteTailObjects(m.ctx, retired) })
		}
	}
}

func (k *leaseKeeper) retire() ([]manifest.Tail, []tailID) {
	m := k.m
	if m.connected.Load() {
		m.tail.prune(func(p Partition) *manifest.View {
			if l := m.log(p); l != nil {
				return l.view()
			}
			return nil
		}, m.o.Catalog.Deleted)
	}
	return m.tail.retire()
}

func (k *leaseKeeper) release(ctx context.Context) error {
	var retired []tailID
	err := k.with(ctx, func(lease *manifest.Lease) error {
		var tails []manifest.Tail
		tails, retired = k.retire()
		return lease.Release(ctx, tails)
	})
	if err != nil {
		return fmt.Errorf("the lease is not released: %w", err)
	}
	k.m.deleteTailObjects(ctx, retired)
	return nil
}

// reopenTail goes on in a new tail, after a new leader of some partition has
// sealed this one. If the seal is a successor's, the record shows that.
func (k *leaseKeeper) reopenTail() error {
	m := k.m
	m.o.Logger.Info("another node has sealed the tail; opening the next")
	return k.with(m.ctx, func(lease *manifest.Lease) error {
		m.tail.reopen()
		tails, retired := k.retire()
		if err := lease.Advance(m.ctx, tails); err != nil {
			return err
		}
		k.tail.Store(lease.Node().Epoch)
		m.spawn(func() { m.deleteTailObjects(m.ctx, retired) })
		return nil
	})
}

// node returns the node record as last committed.
func (k *leaseKeeper) node(ctx context.Context) (node manifest.Node, err error) {
	err = k.with(ctx, func(lease *manifest.Lease) error {
		node = lease.Node()
		return nil
	})
	return node, err
}

// deleteTailObjects deletes objects that the node record has retired. What it
// fails to delete is found again by the next sweep.
func (m *Manager) deleteTailObjects(ctx context.Context, ids []tailID) {
	if len(ids) == 0 {
		return
	}
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = id.key()
	}
	if err := m.o.Client.Delete(ctx, keys...); err != nil && ctx.Err() == nil {
		m.sweepDue.Store(true)
		m.o.Logger.Warn("tail objects are left for the next sweep", "error", err)
	}
}
