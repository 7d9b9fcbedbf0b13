package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

func (w *world) step() {
	if !w.current.running() {
		w.restart()
	}
	w.creditLag()
	choices := []struct {
		weight int
		do     func()
	}{
		{36, func() { w.appendSome(w.current, w.pick()) }},
		{12, w.wait},
		{8, func() { w.check(w.pick()) }},
		{6, func() { w.consume(w.pick()) }},
		{5, w.changeWeather},
		{4, w.restart},
		{4, func() { w.current.fuse.Store(1 + w.random.Int64N(60)) }},
		{3, w.takeOver},
		{2, w.stopCleanly},
		{2, w.flush},
		{2, w.trim},
		{2, w.recreateScratch},
		{1, w.readReplica},
		{1, w.burst},
		{2, w.unclog},
	}
	total := 0
	for _, c := range choices {
		total += c.weight
	}
	roll := w.random.IntN(total)
	for _, c := range choices {
		if roll -= c.weight; roll < 0 {
			c.do()
			return
		}
	}
}

func (w *world) pick() *partition {
	var all []*partition
	w.eachPartition(func(p *partition) { all = append(all, p) })
	return oneOf(w.random, all...)
}

func (w *world) log(by *process, p *partition) (*engine.Topic, *tiering.Log) {
	t, err := by.engine.Topic(p.topic.name)
	w.must(err)
	return t, t.Partitions[p.number]
}

// tolerate fails the run on an error that nothing excuses, and reports whether there was one.
func (w *world) tolerate(what string, err error) bool {
	if err == nil {
		return false
	}
	w.say("%s: %v", what, err)
	passing := errors.Is(err, tiering.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded)
	if w.cramped && errors.Is(err, tiering.ErrDiskFull) && !w.calm() {
		return true
	}
	if w.calm() || (w.current.running() && !passing) {
		w.t.Fatalf("%s: %v", what, err)
	}
	return true
}

func (w *world) wait() {
	d := oneOf(w.random, 10*time.Millisecond, 300*time.Millisecond, maxLag, maxLag, 3*maxLag, recovery+maxLag)
	w.say("%v pass", d)
	time.Sleep(d)
}

func (w *world) changeWeather() {
	next := oneOf(w.random, fair, fair, flaky, flaky, refusingWrites, down)
	w.say("the weather is %d", next)
	w.setWeather(next)
}

// newEntries makes records. Each carries its id in a header, which a tombstone has too.
func (w *world) newEntries(p *partition) (entries []*entry, records []engine.Outgoing) {
	for range 1 + w.random.IntN(5) {
		w.records++
		e := &entry{id: w.records, key: fmt.Sprint("k", w.random.IntN(8)), tombstone: w.random.IntN(5) == 0, triedAt: time.Now()}
		p.entries[e.id] = e
		r := record.Record{Key: []byte(e.key), Value: e.value(), Headers: []record.Header{{Key: "id", Value: fmt.Append(nil, e.id)}}}
		entries, records = append(entries, e), append(records, engine.Outgoing{Record: r, Partition: p.number})
	}
	return entries, records
}

func (e *entry) value() []byte {
	if e.tombstone {
		return nil
	}
	return bytes.Repeat(fmt.Append(nil, e.id, " "), 1+e.id%60)
}

func (w *world) appendSome(by *process, p *partition) {
	t, log := w.log(by, p)
	entries, records := w.newEntries(p)
	all := w.random.IntN(3) > 0
	local, began := log.Status().Loaded && p.topic.durability != "bucket", time.Now()
	reach := p.reach
	p.reach += int64(len(records))
	placed, err := by.engine.Append(w.within(2*maxLag), t, records, all)
	if local && time.Since(began) > 0 && !w.cramped {
		w.t.Fatalf("%v: a local append waited %v", p, time.Since(began))
	}
	if s := by.engine.Status(); s.DiskBytes > s.DiskLimit {
		w.t.Fatalf("%d bytes are on a disk limited to %d", s.DiskBytes, s.DiskLimit)
	}
	if by != w.current && err != nil {
		return
	}
	if w.tolerate(fmt.Sprintf("append to %v", p), err) {
		return
	}
	w.say("%s appended %d records to %v at %+v, all: %t", by.name, len(placed), p, placed[0], all)
	p.reach = max(reach, placed[0].Offset+int64(len(placed)))
	for i, e := range entries {
		w.must(p.locate(e, place{placed[i].Offset, placed[i].Epoch}))
		p.promise(e, p.topic.acknowledgement(all), by)
	}
}

// burst now and then writes so many tail objects that they have to be carried.
func (w *world) burst() {
	if w.random.IntN(10) > 0 {
		return
	}
	for i := 0; i < 300 && w.current.running() && weather(w.weather.Load()) <= flaky; i++ {
		w.appendSome(w.current, w.topics[1].partitions[0])
	}
}

func (w *world) trim() {
	p := w.pick()
	_, log := w.log(w.current, p)
	b, err := log.Bounds(w.within(2 * maxLag))
	if w.tolerate("bounds", err) || p.topic.compacted {
		return
	}
	offset := b.Start + w.random.Int64N(b.End-b.Start+1)
	p.trimmedTo = max(p.trimmedTo, offset)
	w.say("trim %v to %d", p, offset)
	_, err = log.Trim(w.within(2*maxLag), offset)
	if !w.tolerate("trim", err) && p.topic.durability == "bucket" {
		p.mustStartAt = max(p.mustStartAt, offset)
	}
}

// recreateScratch replaces a topic by a new one of its name, which must start empty.
func (w *world) recreateScratch() {
	e := w.current.engine
	w.say("recreate scratch")
	w.scratch.partitions = nil
	if err := e.DeleteTopic(w.scratch.name); !errors.Is(err, engine.ErrUnknownTopic) && w.tolerate("delete", err) {
		return
	}
	if _, err := e.CreateTopic(w.scratch.name, settings.Overrides{"partitions": "1"}, false); !w.tolerate("create", err) {
		w.scratch.reset(1)
	}
}

func (w *world) flush() {
	w.say("flush")
	if !w.tolerate("flush", w.current.engine.Flush(w.within(2*maxLag))) && w.inCharge(w.current) {
		w.creditFlush(w.current)
	}
}

func (w *world) stopCleanly() {
	p, calm := w.current, w.calm()
	err := p.engine.Close(w.within(3 * maxLag))
	w.say("%s stopped: %v", p.name, err)
	if err == nil {
		w.creditFlush(p)
	} else if calm && !w.clogged() {
		w.t.Fatalf("stop: %v", err)
	}
	w.restart()
}

func (w *world) otherDisk() *disk {
	if w.current.disk == w.disks[0] {
		return w.disks[1]
	}
	return w.disks[0]
}

// restart ends the process in charge, and starts one on the same disk, on a
// wiped one, or on the one that was used before.
func (w *world) restart() {
	w.crash(w.current, w.random.IntN(2) == 0)
	d := w.current.disk
	switch w.random.IntN(6) {
	case 0:
		w.wipe(d)
	case 1:
		d = w.otherDisk()
	}
	w.start(d)
}

func (w *world) wipe(d *disk) {
	w.say("disk %s is wiped", d.name)
	d.fs = memfs.New(0)
	w.eachPartition(func(p *partition) {
		p.forgive(func(e *entry) bool { return e.survives < diskLoss && e.by.disk == d })
	})
}

// takeOver cuts the writer off for about a lease while a standby watches, and
// has the writer go on appending before, during and after the handover.
func (w *world) takeOver() {
	old, standby := w.current, w.newProcess(w.otherDisk())
	if w.random.IntN(2) == 0 {
		w.wipe(standby.disk)
		standby = w.newProcess(standby.disk)
	}
	pause := lease - 500*time.Millisecond + time.Duration(w.random.Int64N(int64(2*time.Second)))
	w.say("%s is cut off for %v while %s stands by", old.name, pause, standby.name)
	old.pausedUntil.Store(time.Now().Add(pause).UnixNano())
	w.scratch.partitions, w.current, w.fairSince = nil, standby, time.Now().Add(pause)

	opened := make(chan error, 1)
	ctx := w.within(3 * lease)
	w.others.Go(func() { opened <- standby.open(ctx, false) })
	for until := time.Now().Add(pause + time.Second); time.Now().Before(until); time.Sleep(100 * time.Millisecond) {
		w.appendSome(old, oneOf(w.random, w.topics[1].partitions[0], w.pick()))
	}
	if err := <-opened; err != nil {
		w.say("%s stayed a standby: %v", standby.name, err)
		w.crash(standby, false)
		w.current = old
		return
	}
	w.say("%s serves in tenure %d at leader epoch %d", standby.name, standby.tenure, standby.engine.Topics()[0].Assignment(0).Epoch)
	// Let the successor write, upload and collect before its predecessor is gone.
	w.appendSome(standby, w.topics[1].partitions[0])
	w.appendSome(old, w.topics[1].partitions[0])
	w.wait()
	w.appendSome(old, w.topics[1].partitions[0])
	w.crash(old, false)
}
