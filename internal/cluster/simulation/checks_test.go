package simulation

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// readAll reads a log until its end stands still, so that compaction cannot have relied on a record beyond it.
func (w *world) readAll(p *partition, l leadership, promised level) (start int64, log []sighting, err error) {
	ctx := w.within(2 * requestTimeout)
	b, err := l.log.Bounds(ctx)
	for start, from := b.Start, b.Start; err == nil; {
		if from == b.End {
			return start, log, nil
		}
		err = w.read(ctx, p, l, tiering.Query{From: from, Epoch: -1, To: b.End}, promised, func(s sighting) { log = append(log, s) })
		from, b = b.End, l.log.Status().Bounds
	}
	return 0, nil, err
}

// check compares a partition with the model, and reports whether its leader could be read.
func (w *world) check(p *partition) bool {
	var owed []*entry
	w.locked(func() {
		// A leader may not have heard yet that a write has reached the bucket.
		owed = slices.DeleteFunc(slices.Clone(p.entries), func(e *entry) bool { return !e.owed() || e.from.by == nil })
	})
	for _, l := range w.leaders(p) {
		began := time.Now()
		start, log, err := w.readAll(p, l, visible)
		w.say("check %v on %s: %d records from %d: %v", p, l.by.name, len(log), start, err)
		if !errors.Is(err, tiering.ErrOutOfRange) || l.log.Status().Start == 0 {
			w.must(l.unexpected(fmt.Sprint("reading ", p), err))
		}
		// A deposed leader lacks what came after it, and a slow reader may miss a tombstone.
		if err == nil && l.epoch == w.stored(p).Epoch && (!p.topic.compacted || time.Since(began) < tombstoneLife) {
			w.locked(func() { err = p.compare(start, log, owed) })
			w.must(err)
			return true
		}
	}
	return false
}

// checkBucket reads a copy of the bucket as it is now. It must hold all that was
// promised to be there, and whatever it holds must last.
func (w *world) checkBucket() {
	synctest.Wait()
	o, copied := w.options, membucket.New()
	for _, key := range w.bucket.Keys() {
		copied.Set(key, w.bucket.Bytes(key))
	}
	var owed [][]*entry
	w.locked(func() {
		for _, p := range w.partitions {
			owed = append(owed, slices.DeleteFunc(slices.Clone(p.entries), func(e *entry) bool { return e.level < inBucket }))
		}
	})
	o.FS, o.Bucket, o.ReadOnly, o.DiskBytes = memfs.New(0), copied.Connect(nil), true, 0
	replica, err := engine.Open(w.ctx, o)
	w.must(err)
	defer func() { w.report(replica.Close(w.ctx)) }()
	for i, p := range w.partitions {
		t, err := replica.Topic(p.topic.name)
		w.must(err)
		start, log, err := w.readAll(p, leadership{log: t.Partitions[p.number]}, inBucket)
		w.say("the bucket has %d records of %v from %d: %v", len(log), p, start, err)
		if err == nil {
			w.locked(func() { err = p.compare(start, log, owed[i]) })
		}
		if err != nil {
			w.must(fmt.Errorf("from the bucket alone: %w", err))
		}
	}
}

// broken says what keeps the cluster from being whole.
func (w *world) broken() error {
	running := w.running()
	if len(running) < len(w.machines) {
		return fmt.Errorf("%d nodes run", len(running))
	}
	for _, by := range running {
		e := by.engine.Load()
		if err := by.node.Load().Health(); err != nil || len(e.Members()) < len(running) || len(e.Topics()) < len(w.topics) {
			return errors.Join(fmt.Errorf("%s knows %d members and %d topics", by.name, len(e.Members()), len(e.Topics())), err)
		}
		for _, t := range e.Topics() {
			for n := range int32(len(t.Partitions)) {
				a := t.Assignment(n)
				live := 0
				for _, m := range e.Members() {
					if slices.Contains(a.InSync, m.Replica) {
						live++
					}
				}
				if a.UnderReplicated() || live < len(a.Replicas) || a.Target != nil || a.Recover || w.rebalance > 0 && a.Leader != a.Replicas[0] {
					return errors.Join(fmt.Errorf("%s-%d is %s on %s", t.Name, n, describe(a), by.name), t.Partitions[n].Status().Err)
				}
			}
		}
	}
	return nil
}

// repair does an operator's part: it starts nodes, restarts those whose disks have failed, and clears small disks.
func (w *world) repair() {
	w.reap()
	for _, m := range w.machines {
		if p := m.process.Load(); p != nil && p.failing.Load() {
			w.end(p, true)
		}
	}
	w.startAll()
	for _, m := range w.machines {
		m.process.Load().fuse.Store(0)
		for _, dir := range w.options.DataDirs {
			if w.cramped {
				_ = m.fs.RemoveAll(dir + "/set-aside") // fails only if the process has crashed
			}
		}
	}
}

// settle stops the faults, and expects the cluster to heal and to hold what it owes.
func (w *world) settle() {
	if w.calm() {
		return
	}
	w.clearUp()
	w.endOrphan()
	deadline := time.Now().Add(recovery)
	for whole := time.Now(); time.Since(whole) < lateness+maxLag; time.Sleep(250 * time.Millisecond) {
		w.repair()
		if err := w.broken(); err != nil {
			if whole = time.Now(); whole.After(deadline) {
				w.must(fmt.Errorf("no healing: %w", err))
			}
		}
	}
	w.say("the cluster is calm")
	// What may have been lost is owed again only if the check below finds it.
	w.eachEntry(func(e *entry) {
		if !e.owed() && (e.level > nothing || e.ackedAt.Before(time.Now().Add(-maxLag))) {
			e.level, e.ackedAt = nothing, time.Time{}
		}
		e.mishaps = mishaps{}
	})
	w.calmSince, w.contested = time.Now(), false
	w.checkAll()
}

func (w *world) checkAll() {
	for _, p := range w.partitions {
		w.await(fmt.Sprint("a read of ", p), func() bool { return w.check(p) })
	}
}

// batchesOn returns the batches that a node's disk holds of a partition, by their ends.
func (w *world) batchesOn(by *process, t *engine.Topic, n int32) map[int64]record.Batch {
	batches := map[int64]record.Batch{}
	files, err := by.m.fs.List(t.DataDir(n) + fmt.Sprintf("/%s-%d", t.Name, n))
	w.must(err)
	for _, f := range files {
		if filepath.Ext(f.Name) != ".log" {
			continue
		}
		data, err := vfs.ReadFile(by.m.fs, fmt.Sprintf("%s/%s-%d/%s", t.DataDir(n), t.Name, n, f.Name))
		w.must(err)
		for b, err := range record.Batches(data) {
			w.must(err)
			batches[b.EndOffset()] = b
		}
	}
	return batches
}

// checkReplicas expects every replica of an idle cluster to end where its
// leader does, with the same bytes, and no other node to keep a copy.
func (w *world) checkReplicas() {
	for _, p := range w.partitions {
		a, want := w.stored(p), w.leaders(p)[0].log.Status()
		all := map[int64]record.Batch{}
		for _, by := range w.running() {
			t, err := by.engine.Load().Topic(p.topic.name)
			w.must(err)
			if !slices.Contains(a.Replicas, by.m.id) {
				if t.DataDir(p.number) != "" {
					w.must(fmt.Errorf("%s keeps a copy of %v", by.name, p))
				}
				continue
			}
			if got := t.Partitions[p.number].Status(); got.End != want.End || got.Start < want.Start {
				w.must(fmt.Errorf("%v is %+v on %s, and %+v on its leader", p, got.Bounds, by.name, want.Bounds))
			}
			batches := w.batchesOn(by, t, p.number)
			for end, b := range batches {
				if other, ok := all[end]; end > want.End || ok && end > want.Start && !bytes.Equal(b, other) {
					w.must(fmt.Errorf("%v: the batch that ends at %d differs on %s", p, end, by.name))
				}
			}
			maps.Copy(all, batches)
		}
	}
}

// checkTails expects a cluster that has been idle for longer than segment.ms to
// keep tail objects only for log starts and group commits, and each manifest to
// depend on its leader's tail alone. Deleted topics must be gone.
func (w *world) checkTails() error {
	const sealSize = 16
	objects := slices.DeleteFunc(w.bucket.Keys(), func(key string) bool {
		return !strings.HasPrefix(key, "tail/") || len(w.bucket.Bytes(key)) <= sealSize
	})
	// Retention counts as one more trim.
	if len(objects) > len(w.group.tried)+w.trims+1 {
		return fmt.Errorf("%d commits and %d trims leave %d tail objects: %v", len(w.group.tried), w.trims, len(objects), objects)
	}
	catalog, err := manifest.ReadCatalog(w.ctx, w.observer)
	if w.must(err); len(catalog.Deleted) > 0 {
		return fmt.Errorf("%d deleted topics are left", len(catalog.Deleted))
	}
	for _, p := range w.partitions {
		view, err := manifest.Load(w.ctx, manifest.Options{Client: w.observer, Topic: p.topic.id, Partition: p.number})
		w.must(err)
		if leader := w.stored(p).Leader; len(view.Tails) != 1 || view.Tails[0].Node != leader {
			return fmt.Errorf("%v is led by %d, and depends on the tails %v", p, leader, view.Tails)
		}
	}
	return nil
}

// finish checks everything in a calm, again from the bucket alone, and then that no tails pile up.
func (w *world) finish() {
	w.settle()
	w.commit()
	w.quiet.Store(true)
	time.Sleep(requestTimeout)
	w.checkAll()
	w.checkReplicas()
	// By now every record that can be read was written more than max_lag ago.
	w.eachEntry(func(e *entry) {
		if e.owed() {
			e.level = inBucket
		}
	})
	if w.random.IntN(2) == 0 {
		commit := w.group.owed
		w.disturb()
		w.loseEtcd(true)
		w.group.owed, w.group.mishaps = commit, mishaps{}
		w.settle()
		w.commit()
	}
	if t := w.topics[1]; t.busy {
		_, err := w.running()[0].engine.Load().AlterTopic(t.name, func(o settings.Overrides) error {
			delete(o, "segment.ms")
			return nil
		}, false)
		w.must(err)
	}
	for deadline := time.Now().Add(2 * recovery); w.checkTails() != nil && time.Now().Before(deadline); {
		time.Sleep(2 * time.Second)
	}
	w.must(w.checkTails())
	w.must(w.stop(w.running()...))
}
