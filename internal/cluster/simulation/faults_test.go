package simulation

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

// clearUp mends every link.
func (w *world) clearUp() {
	w.say("the weather clears")
	for _, m := range w.machines {
		m.etcd.Store(fair)
		m.bucket.Store(fair)
		m.deafTo.Store(0)
	}
	if w.etcdDown {
		w.etcdDown = false
		w.etcd.Start()
	}
}

// strike ends a machine's process, may wipe its disk, and may start the next at once.
func (w *world) strike(m *machine) {
	if p := m.process.Load(); p != nil {
		w.end(p, w.random.IntN(2) == 0)
	}
	switch roll := w.random.IntN(10); {
	case roll < 2:
		w.wipe(m)
	case roll < 4 && len(w.options.DataDirs) > 1:
		dir := oneOf(w.random, w.options.DataDirs...)
		w.say("%s of %d is wiped", dir, m.id)
		w.must(errors.Join(m.fs.RemoveAll(dir), m.fs.SyncDir("/")))
		w.befall(func(m *mishaps) { m.wipes++ })
	}
	if w.random.IntN(2) == 0 {
		if p := w.start(m); w.random.IntN(5) == 0 {
			p.fuse.Store(1 + w.random.Int64N(200))
		}
	}
}

func (w *world) wipe(m *machine) {
	w.say("the disk of %d is wiped", m.id)
	m.fs = memfs.New(0)
	w.befall(func(m *mishaps) { m.wipes++ })
}

// replaceMachine starts a node on an empty disk while its last process, which
// has lost only etcd, still has its clients, its connections and the bucket.
func (w *world) replaceMachine() {
	m := oneOf(w.random, w.machines...)
	p := m.process.Load()
	if p == nil || !p.running() || p.engine.Load().Status().Epoch == 0 {
		return
	}
	w.endOrphan()
	w.say("%s is orphaned", p.name)
	p.orphaned.Store(true)
	w.orphan.Store(p)
	w.wipe(m)
	w.start(m)
	if w.random.IntN(2) == 0 {
		time.Sleep(between(w.random, 0, 3*session))
		w.say("%s reaches etcd again", p.name)
		// If it takes its place back, the new disk counts as lost in turn.
		w.befall(func(m *mishaps) { m.wipes++ })
		w.contested = true
		p.orphaned.Store(false)
	}
}

func (w *world) failDisk() {
	if p := oneOf(w.random, w.machines...).process.Load(); p != nil {
		w.say("the disk of %s fails", p.name)
		p.failing.Store(true)
		w.befall(func(m *mishaps) { m.failures++ })
	}
}

func (w *world) strikeAll() {
	for _, m := range w.machines {
		if p := m.process.Load(); p != nil {
			w.end(p, w.random.IntN(4) > 0)
		}
	}
	w.startAll()
}

// loseOne kills a node of a calm cluster. What has a replica to spare must serve again soon after the lease expires.
func (w *world) loseOne() {
	w.settle()
	w.disturb()
	spared := slices.DeleteFunc(slices.Clone(w.partitions), func(p *partition) bool {
		a := w.stored(p)
		return len(a.InSync) <= a.MinInSync
	})
	w.end(oneOf(w.random, w.running()...), true)
	time.Sleep(session + time.Second)
	for _, p := range spared {
		if a := w.stored(p); a.UnderMin() || len(w.leaders(p)) == 0 {
			w.must(fmt.Errorf("%v has not failed over: it is %s", p, describe(a)))
		}
		l := w.leaders(p)[0]
		if _, err := l.log.Bounds(w.within(500 * time.Millisecond)); err != nil && !w.cramped {
			w.must(fmt.Errorf("after a failover: %w", err))
		}
	}
}

// failOverTwice strikes a leader, and its successor just after the election.
func (w *world) failOverTwice() {
	p := w.pick()
	for range 2 {
		a := w.stored(p)
		if a.Version == 0 || a.Leader == replication.NoNode {
			return
		}
		w.strike(w.machines[a.Leader])
		for deadline := time.Now().Add(2 * session); w.stored(p).Epoch == a.Epoch && time.Now().Before(deadline); {
			time.Sleep(20 * time.Millisecond)
		}
		time.Sleep(between(w.random, 0, oneOf(w.random, 20*time.Millisecond, 300*time.Millisecond)))
	}
}

func (w *world) lightFuse() {
	if p := oneOf(w.random, w.machines...).process.Load(); p != nil {
		p.fuse.Store(1 + w.random.Int64N(150))
	}
}

func (w *world) cutPeers() {
	x, y := oneOf(w.random, w.machines...), oneOf(w.random, w.machines...)
	if x == y {
		w.isolate(x)
		return
	}
	w.say("%d does not hear %d", x.id, y.id)
	x.deafTo.Or(1 << y.id)
}

func (w *world) isolate(m *machine) {
	w.say("%d is cut off from its peers", m.id)
	for _, other := range w.machines {
		other.deafTo.Or(1 << m.id)
		m.deafTo.Or(1 << other.id)
	}
}

// isolateLeader makes a leader that is deposed without knowing it, and still has clients and the bucket.
func (w *world) isolateLeader() {
	if a := w.stored(w.pick()); a.Leader != replication.NoNode {
		m := w.machines[a.Leader]
		if w.random.IntN(3) > 0 {
			w.isolate(m)
			time.Sleep(oneOf(w.random, 0, replicaLag+2*time.Second))
		}
		w.say("%d is cut off from etcd", m.id)
		m.etcd.Store(silent)
	}
}

func (w *world) badWeather(what string) weather {
	next := oneOf(w.random, flaky, flaky, refusing, silent)
	w.say("the %s has weather %d", what, next)
	return next
}

func (w *world) spoilForAll() {
	etcd := w.random.IntN(2) == 0
	next := w.badWeather(fmt.Sprintf("bucket, or etcd (%t), of all", etcd))
	for _, m := range w.machines {
		if etcd {
			m.etcd.Store(next)
		} else {
			m.bucket.Store(next)
		}
	}
}

func (w *world) stopEtcd() {
	w.say("etcd stops, and forgets its history")
	synctest.Wait()
	w.etcd.Compact()
	w.etcd.Stop()
	w.etcdDown = true
}

// loseEtcd replaces etcd with an empty one: under running nodes, or with every disk lost as well.
func (w *world) loseEtcd(andDisks bool) {
	w.say("etcd is lost")
	w.endOrphan()
	for _, m := range w.machines {
		if p := m.process.Load(); p != nil && (andDisks || w.random.IntN(2) == 0) {
			w.end(p, w.random.IntN(2) == 0)
		}
		if andDisks {
			w.wipe(m)
		}
	}
	w.unfollow()
	synctest.Wait()
	w.locked(func() {
		for _, p := range w.partitions {
			p.uncleanIn = math.MaxInt32
		}
	})
	w.group.owed = 0
	w.etcd.Wipe()
	w.followEtcd()
	w.startAll()
}
