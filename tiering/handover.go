package tiering

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

// When a partition changes leader, its newest records are in the old leader's
// tail. The manifest names that tail until the new leader has shipped them
// again, and the old one keeps them for as long. A leader that was in sync holds
// them already. Any other seals the named tails, and replays them.

func (m *Manager) ownTail() manifest.TailRef {
	return manifest.TailRef{Node: m.o.Node, Epoch: m.keeper.Load().tail.Load()}
}

// mayShip reports whether a restore would find what the log puts in the open tail.
func (l *Log) mayShip() bool {
	view := l.view()
	return view != nil && l.ctx.Err() == nil && (l.leader == nil || slices.Contains(view.Tails, l.m.ownTail()))
}

// nameTail has the manifest name the open tail. That fails if the last was
// sealed to replace this very leader.
func (l *Log) nameTail() error {
	if l.leader == nil || l.mayShip() {
		return nil
	}
	return l.claimed.Load().NameTail(l.m.ownTail())
}

// tendHandedOver lets go of what the tail holds for partitions that other nodes lead.
func (m *Manager) tendHandedOver() {
	for sleep(m.ctx, m.o.CheckInterval, nil) {
		m.inherited.forget()
		terms := m.terms.Load()
		elsewhere := slices.DeleteFunc(m.tail.partitions(), func(p Partition) bool {
			l := m.log(p)
			return l != nil && l.leader != nil
		})
		inParallel(len(elsewhere), warmUpsAtOnce, func(i int) {
			// A failure is the leader's to report, and costs only some room in the bucket.
			if view, err := manifest.Load(m.ctx, m.manifestOptions(elsewhere[i])); err == nil {
				m.tail.yield(elsewhere[i], view, func() bool { return m.terms.Load() != terms })
			}
		})
	}
}

// withInherited adds to the node's own runs and log start those in the other
// tails that a claimed manifest names.
func (l *Log) withInherited(view *manifest.View, runs []run, logStart int64) ([]run, int64, error) {
	for _, ref := range view.Tails {
		if ref.Node == l.m.o.Node {
			continue
		}
		x, err := l.m.inherited.get(l.ctx, l.m, ref)
		if err == nil {
			err = x.damage()
		}
		if err != nil {
			return nil, 0, err
		}
		more, start := x.lookup(l.id)
		runs, logStart = append(runs, more...), max(logStart, start)
	}
	slices.SortStableFunc(runs, compareRuns)
	return runs, logStart, nil
}

// inheritedTails lets the partitions of a recovery share the work of reading other nodes' tails.
type inheritedTails struct {
	mu      sync.Mutex
	reading map[manifest.TailRef]*tailReading
}

type tailReading struct {
	done  chan struct{}
	index *tailIndex
	err   error
}

func (t *inheritedTails) get(ctx context.Context, m *Manager, ref manifest.TailRef) (*tailIndex, error) {
	t.mu.Lock()
	r := t.reading[ref]
	if r == nil {
		if r = (&tailReading{done: make(chan struct{})}); t.reading == nil {
			t.reading = map[manifest.TailRef]*tailReading{}
		}
		t.reading[ref] = r
		m.spawn(func() {
			defer close(r.done)
			r.index, r.err = sealTails(m.ctx, m.o.Client, ref)
		})
	}
	t.mu.Unlock()
	select {
	case <-r.done:
		return r.index, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (t *inheritedTails) forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reading = nil
}

// sealTails seals and indexes tails of a node that may be running. That node
// deletes an object only after its record has retired it, so the record is read
// again to tell the end of a tail, or a loss, from such a hole.
func sealTails(ctx context.Context, c *remote.Client, ref manifest.TailRef) (*tailIndex, error) {
	node, err := manifest.ReadNode(ctx, c, ref.Node)
	for err == nil {
		x := newTailIndex(ref.Node)
		node.Tails = slices.DeleteFunc(node.Tails, func(t manifest.Tail) bool { return t.Epoch > ref.Epoch })
		node.Epoch = ref.Epoch + 1
		if err := x.inherit(ctx, c, node); err != nil {
			return nil, err
		}
		before := node
		if node, err = manifest.ReadNode(ctx, c, ref.Node); err == nil && !x.overtaken(before, node) {
			return x, nil
		}
	}
	if errors.Is(err, remote.ErrNotFound) {
		err = errors.Join(err, manifest.ErrLost)
	}
	return nil, err
}

// overtaken reports whether the owner's deletions may have misled an index that
// was read between two versions of its record.
func (x *tailIndex) overtaken(before, after manifest.Node) bool {
	for i, t := range x.tails {
		if !before.Tails[i].Sealed && after.Retired(t.Epoch, t.Floor) {
			return true
		}
	}
	for id, o := range x.objects {
		if o.damage != nil && after.Retired(id.epoch, id.sequence) {
			return true
		}
	}
	return false
}
