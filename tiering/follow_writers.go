package tiering

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

var errUnread = errors.New("the manifest names a tail that has not been read yet")

// writers is what a read replica knows of the nodes that write its store. It
// follows a single node's tail from the start, and a member's once a manifest names it.
type writers struct {
	// turn is held, by sending, while tails are read.
	turn   chan struct{}
	shared atomic.Bool

	mu    sync.Mutex
	tails map[int32]*writerTail
	// epochs has the highest leader epoch seen of each partition of a cluster.
	epochs map[Partition]int32
}

type writerTail struct {
	index *tailIndex
	// record belongs to the holder of the turn.
	record manifest.Node
	// err is why the index cannot be used. The writers' mu guards it.
	err error
}

func newWriters() *writers {
	return &writers{turn: make(chan struct{}, 1), tails: map[int32]*writerTail{}, epochs: map[Partition]int32{}}
}

// follow has later reads include a node's tail.
func (w *writers) follow(node int32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tails[node] == nil {
		w.tails[node] = &writerTail{index: newTailIndex(node), err: errUnread}
	}
}

// read brings the followed tails up to date, and returns their nodes' records.
func (w *writers) read(ctx context.Context, c *remote.Client) ([]manifest.Node, error) {
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	w.mu.Lock()
	tails := slices.Collect(maps.Values(w.tails))
	w.mu.Unlock()
	records, errs := make([]manifest.Node, len(tails)), make([]error, len(tails))
	inParallel(len(tails), warmUpsAtOnce, func(i int) {
		errs[i] = w.readTail(ctx, c, tails[i])
		records[i] = tails[i].record
	})
	return records, errors.Join(errs...)
}

func (w *writers) readTail(ctx context.Context, c *remote.Client, t *writerTail) (err error) {
	if t.record.Epoch == 0 {
		t.record, err = manifest.ReadNode(ctx, c, t.index.node)
	}
	if err == nil {
		t.record, err = t.index.refresh(ctx, c, t.record)
	}
	if w.shared.Load() && errors.Is(err, remote.ErrNotFound) {
		err = fmt.Errorf("the record of node %d is missing; run tierlog verify --repair: %w", t.index.node, manifest.ErrLost)
	}
	switch {
	case err == nil:
		// A deleted topic's runs go with their objects, which the writer retires.
		t.index.prune(func(Partition) *manifest.View { return nil }, func(manifest.TopicID) bool { return false })
		err = t.index.damage()
	case !w.shared.Load() || !needsOperator(err):
		return err
	}
	// Only the partitions that need this tail are held up.
	w.mu.Lock()
	defer w.mu.Unlock()
	t.err = err
	return nil
}

// share is what one node's tail holds of a partition.
type share struct {
	runs     []run
	logStart int64
	err      error
}

// lookup returns each followed node's share, and the highest offset in any.
func (w *writers) lookup(p Partition) (shares map[int32]share, end int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	shares = make(map[int32]share, len(w.tails))
	for node, t := range w.tails {
		s := share{err: t.err}
		if s.runs, s.logStart = t.index.lookup(p); len(s.runs) > 0 {
			end = max(end, s.runs[len(s.runs)-1].end)
		}
		shares[node] = s
	}
	return shares, end
}

// named joins the shares that count: in a cluster, those that a manifest names.
func (w *writers) named(shares map[int32]share, view *manifest.View) (all share) {
	if !w.shared.Load() {
		return shares[0]
	}
	for _, ref := range view.Tails {
		s, followed := shares[ref.Node]
		if !followed {
			w.follow(ref.Node)
			s.err = errUnread
		}
		for _, r := range s.runs {
			if r.object.id.epoch <= ref.Epoch {
				all.runs = append(all.runs, r)
			}
		}
		all.logStart, all.err = max(all.logStart, s.logStart), errors.Join(all.err, s.err)
	}
	slices.SortStableFunc(all.runs, compareRuns)
	return all
}

// saw raises a partition's leader epoch to the highest that its history shows.
func (w *writers) saw(p Partition, h history) {
	if !w.shared.Load() {
		return
	}
	epoch := h.epochs.At(h.end)
	if !h.view.Deleted {
		epoch = max(epoch, int32(h.view.WriterEpoch()))
	}
	if len(h.runs) > 0 {
		epoch = max(epoch, h.runs[len(h.runs)-1].epoch)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.epochs[p] = max(w.epochs[p], epoch)
}

func (w *writers) epoch(p Partition) (epoch int32, seen bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	epoch, seen = w.epochs[p]
	return epoch, seen
}

func (w *writers) forget(deleted func(manifest.TopicID) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.epochs, func(p Partition, _ int32) bool { return deleted(p.Topic) })
}
