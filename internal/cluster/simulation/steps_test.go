package simulation

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/tiering"
)

// deal returns the steps to choose from. Each seed stresses some faults and
// leaves others out, which reaches more corners than one mix would.
func (w *world) deal() (deck []func()) {
	type choice struct {
		weight int
		do     func()
	}
	harmless := []choice{
		{10, func() { w.check(w.pick()) }},
		{6, w.commit},
		{3, w.flush},
		{2, w.trim},
		{4, w.settle},
		{3, w.stopOne},
		{1, w.stopAll},
		{12, w.startAll},
		{9, w.clearUp},
	}
	disturbing := []choice{
		{1, w.loseOne},
		{7, func() { w.strike(oneOf(w.random, w.machines...)) }},
		{4, w.failOverTwice},
		{2, w.strikeAll},
		{4, w.lightFuse},
		{2, w.replaceMachine},
		{1, w.failDisk},
		{5, w.cutPeers},
		{3, w.isolateLeader},
		{4, func() { oneOf(w.random, w.machines...).etcd.Store(w.badWeather("etcd of one")) }},
		{4, func() { oneOf(w.random, w.machines...).bucket.Store(w.badWeather("bucket of one")) }},
		{3, w.spoilForAll},
		{2, w.stopEtcd},
		{5, w.reassign},
		{2, func() { w.change(w.pick(), "preferred election", replication.Assignment.ElectPreferred) }},
		{2, w.electUnclean},
		{1, w.alterTopic},
		{2, w.recreateScratch},
		{1, func() { w.loseEtcd(w.random.IntN(2) == 0) }},
	}
	for _, c := range harmless {
		deck = append(deck, slices.Repeat([]func(){c.do}, c.weight)...)
	}
	for _, c := range disturbing {
		deck = append(deck, slices.Repeat([]func(){func() { w.disturb(); c.do() }}, c.weight*oneOf(w.random, 0, 0, 1, 1, 2, 6))...)
	}
	return deck
}

func (w *world) step(deck []func()) {
	oneOf(w.random, deck...)()
	time.Sleep(between(w.random, 0, oneOf(w.random, 20*time.Millisecond, 500*time.Millisecond, w.pace)))
	if w.reap(); w.random.IntN(4) == 0 {
		w.checkBucket()
	}
}

func (w *world) pick() *partition { return oneOf(w.random, w.partitions...) }

func (w *world) stored(p *partition) (a replication.Assignment) {
	synctest.Wait()
	w.locked(func() { a = p.stored() })
	return a
}

func (w *world) calm() bool { return !w.calmSince.IsZero() }

// disturb ends a calm, in which what was acknowledged max_lag ago has reached the bucket.
func (w *world) disturb() {
	if w.calm() {
		w.credit(inBucket, w.calmSince, time.Now().Add(-maxLag), nil)
	}
	w.calmSince = time.Time{}
}

// reap ends the processes that have crashed. None may stop by itself.
func (w *world) reap() {
	w.must(nil)
	for _, m := range w.machines {
		p := m.process.Load()
		if p == nil {
			continue
		}
		if e := p.engine.Load(); p.crashed.Load() {
			w.end(p, w.random.IntN(2) == 0)
		} else if e != nil && e.Err() != nil {
			w.must(fmt.Errorf("%s has stopped: %w", p.name, e.Err()))
		}
	}
}

func (w *world) startAll() {
	for _, i := range w.random.Perm(len(w.machines)) {
		if m := w.machines[i]; m.process.Load() == nil {
			w.start(m)
			time.Sleep(oneOf(w.random, 0, 0, 50*time.Millisecond, time.Second))
		}
	}
}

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

// change makes an operator's request on any node. It may well be refused.
func (w *world) change(p *partition, what string, edit func(replication.Assignment, replication.Members) (replication.Assignment, error)) {
	if running := w.running(); len(running) > 0 {
		by := oneOf(w.random, running...)
		if t, err := by.engine.Load().Topic(p.topic.name); err == nil {
			w.say("%s of %v on %s: %v", what, p, by.name, by.node.Load().Change(w.within(time.Second), t, p.number, edit))
		}
	}
}

func (w *world) reassign() {
	p := w.pick()
	for range 1 + w.random.IntN(3) {
		var target []int32
		for _, i := range w.random.Perm(len(w.machines))[:oneOf(w.random, p.topic.copies, p.topic.factor, 0, 3)] {
			target = append(target, int32(i))
		}
		w.change(p, fmt.Sprint("reassignment to ", target), func(a replication.Assignment, ms replication.Members) (replication.Assignment, error) {
			return a.Reassign(target, ms)
		})
		time.Sleep(between(w.random, 0, time.Second))
	}
}

func (w *world) electUnclean() {
	for _, p := range w.partitions {
		if w.stored(p).Leader == replication.NoNode {
			w.locked(func() { p.uncleanAsked = true })
			w.change(p, "unclean election", replication.Assignment.ElectUnclean)
		}
	}
}

func (w *world) alterTopic() {
	t, running := oneOf(w.random, w.topics...), w.running()
	if len(running) == 0 {
		return
	}
	next := *t
	next.factor, next.minInSync = 1+w.random.IntN(3), 1+w.random.IntN(3)
	w.locked(func() { t.copies = min(t.copies, next.factor, next.minInSync) })
	_, err := oneOf(w.random, running...).engine.Load().AlterTopic(t.name, func(o settings.Overrides) error { return next.replicate(o) }, false)
	w.say("%s gets a factor of %d and a minimum of %d: %v", t.name, next.factor, next.minInSync, err)
}

// recreateScratch replaces a topic by a new one of its name, which must start empty.
func (w *world) recreateScratch() {
	running := w.running()
	if len(running) == 0 {
		return
	}
	const name = "scratch"
	err := oneOf(w.random, running...).engine.Load().DeleteTopic(name)
	w.say("scratch is deleted: %v", err)
	created, err := oneOf(w.random, running...).engine.Load().CreateTopic(name, settings.Overrides{"partitions": "1"}, false)
	if w.say("scratch is created: %v", err); err != nil {
		return
	}
	time.Sleep(100 * time.Millisecond)
	for _, p := range running {
		e := p.engine.Load()
		if t, err := e.TopicByID(created.ID); err == nil && t.Leads(0) {
			placed, err := e.Append(w.within(time.Second), t, []engine.Outgoing{{}}, true)
			if err == nil && placed[0].Offset > 0 {
				w.must(fmt.Errorf("the first record of a new topic is at %+v", placed))
			}
			return
		}
	}
}

func (w *world) trim() {
	p := w.pick()
	leaders := w.leaders(p)
	if len(leaders) == 0 || p.topic.compacted {
		return
	}
	l := oneOf(w.random, leaders...)
	b := l.log.Status().Bounds
	offset := b.Start + w.random.Int64N(b.End-b.Start+1)
	w.locked(func() { p.trimmedTo = max(p.trimmedTo, offset) })
	w.trims++
	_, err := l.log.Trim(w.within(requestTimeout), offset)
	w.say("trim %v to %d on %s: %v", p, offset, l.by.name, err)
	if err == nil && p.topic.durability == "bucket" {
		p.mustStartAt = max(p.mustStartAt, offset)
	}
	w.must(l.unexpected("trim", err))
}

// flush puts in the bucket what a node has acknowledged, as far as it still leads.
func (w *world) flush() {
	running := w.running()
	if len(running) == 0 {
		return
	}
	by, began := oneOf(w.random, running...), time.Now()
	err := by.engine.Load().Flush(w.within(requestTimeout))
	w.say("flush on %s: %v", by.name, err)
	if err != nil {
		if w.calm() && !errors.Is(err, tiering.ErrNotLeader) {
			w.must(fmt.Errorf("flush: %w", err))
		}
		return
	}
	terms := map[*partition]term{}
	for _, p := range w.partitions {
		for _, l := range w.leaders(p) {
			if _, err := l.log.Bounds(w.within(time.Millisecond)); err == nil && l.by == by {
				terms[p] = l.term
			}
		}
	}
	w.credit(inBucket, time.Time{}, began.Add(-1), terms)
}

// stop ends processes as SIGTERM does, all at once, and returns their errors.
func (w *world) stop(processes ...*process) error {
	errs := make([]error, len(processes))
	var stops sync.WaitGroup
	for i, p := range processes {
		ctx := w.within(4 * maxLag)
		p.stopping.Store(true)
		w.say("%s is told to stop", p.name)
		stops.Go(func() {
			p.node.Load().Leave(ctx)
			errs[i] = p.node.Load().Close(ctx)
			w.say("%s has stopped: %v", p.name, errs[i])
		})
	}
	stops.Wait()
	for _, p := range processes {
		w.end(p, w.random.IntN(2) == 0)
	}
	return errors.Join(errs...)
}

// stopOne stops a node, which in a calm must succeed and keep even what had acks=1.
func (w *world) stopOne() {
	if w.random.IntN(2) == 0 {
		w.settle()
	}
	since, running := w.calmSince, w.running()
	if w.disturb(); len(running) == 0 {
		return
	}
	if err := w.stop(oneOf(w.random, running...)); !since.IsZero() {
		w.must(err)
		time.Sleep(time.Second)
		w.credit(visible, since, time.Now().Add(-time.Second), nil)
	}
}

// stopAll stops a calm cluster, together or in turn. Everything is then in the bucket.
func (w *world) stopAll() {
	w.settle()
	since := w.calmSince
	w.disturb()
	for running := w.running(); len(running) > 0; running = w.running() {
		w.must(w.stop(running[w.random.IntN(len(running)):]...))
	}
	w.credit(inBucket, since, time.Now(), nil)
	if w.random.IntN(2) == 0 {
		w.loseEtcd(true)
	}
	w.startAll()
}
