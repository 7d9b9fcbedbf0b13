package cluster

import (
	"context"
	"fmt"
	"sync/atomic"
)

// mirror keeps the latest view. Only one goroutine at a time loads or watches.
//
// If etcd is replaced between a load and the watch that follows it, the view
// mixes the keys of both. So it is loaded again for each of the node's leases,
// and its guard has the lease from before the load: that holds only in an etcd
// from which the whole view has come.
type mirror struct {
	store    Store
	node     int32
	tenure   atomic.Pointer[tenure]
	latest   atomic.Pointer[view]
	failure  atomic.Pointer[error]
	revision int64
}

// tenure is the time for which a lease is the node's latest. ctx ends with it.
type tenure struct {
	lease Lease
	ctx   context.Context
	end   context.CancelFunc
}

func newMirror(ctx context.Context, store Store, node int32) *mirror {
	m := &mirror{store: store, node: node}
	m.latest.Store(emptyView())
	m.granted(ctx, 0)
	return m
}

// granted takes the node's new lease.
func (m *mirror) granted(ctx context.Context, lease Lease) {
	t := &tenure{lease: lease}
	t.ctx, t.end = context.WithCancel(ctx)
	if last := m.tenure.Swap(t); last != nil {
		last.end()
	}
}

func (m *mirror) view() *view { return m.latest.Load() }

func (m *mirror) publish(v *view) { close(m.latest.Swap(v).replaced) }

func (m *mirror) health() error {
	if failure := m.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// load returns the tenure in which it began.
func (m *mirror) load(ctx context.Context) (*tenure, error) {
	t := m.tenure.Load()
	entries, revision, err := m.store.Load(ctx)
	if err != nil {
		return t, err
	}
	v := emptyView()
	v.guard, m.revision = Guard{Key: memberKey(m.node), Lease: t.lease}, revision
	m.publish(v.with(entries))
	m.failure.Store(nil)
	return t, nil
}

// watchStore keeps a mirror that was loaded in t up to date. The last view stays while etcd is away.
func (n *Node) watchStore(t *tenure) {
	m := n.mirror
	for n.ctx.Err() == nil {
		err := m.store.Watch(t.ctx, m.revision, func(entries []Entry) { m.publish(m.view().with(entries)) })
		if t != m.tenure.Load() {
			t, err = m.load(n.ctx)
		}
		for ; err != nil; t, err = m.load(n.ctx) {
			if m.failure.Store(new(fmt.Errorf("etcd: %w", err))); !n.pause(retryPause, nil, nil) {
				return
			}
		}
	}
}
