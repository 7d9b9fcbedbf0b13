package simulation

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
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

// reap ends the processes that have crashed. None may stop by itself, unless two have one id.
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
			if !w.contested {
				w.must(fmt.Errorf("%s has stopped: %w", p.name, e.Err()))
			}
			w.end(p, false)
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
