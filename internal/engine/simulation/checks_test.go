package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

const readPatience = 30 * time.Second

// identify returns the entry that a record is, having checked its content and position.
func (w *world) identify(p *partition, r record.Record) *entry {
	id, err := strconv.Atoi(string(r.Headers[0].Value))
	w.must(err)
	e := p.entries[id]
	if e == nil || e.key != string(r.Key) || !bytes.Equal(e.value(), r.Value) {
		w.t.Fatalf("%v: offset %d holds a record that was not appended: %q", p, r.Offset, r.Headers[0].Value)
	}
	w.must(p.locate(e, place{r.Offset, r.Epoch}))
	return e
}

func (w *world) read(p *partition, log *tiering.Log, q tiering.Query) (entries []*entry, err error) {
	q.To = -1
	for r, err := range log.Records(w.within(readPatience), q) {
		if err != nil {
			return entries, err
		}
		entries = append(entries, w.identify(p, r))
	}
	return entries, nil
}

// readAll reads a whole log. Only a log start that has moved excuses being out of range.
func (w *world) readAll(p *partition, log *tiering.Log) (int64, []*entry, error) {
	for {
		b, err := log.Bounds(w.within(readPatience))
		if err != nil {
			return 0, nil, err
		}
		entries, err := w.read(p, log, tiering.Query{From: b.Start, Epoch: -1})
		if !errors.Is(err, tiering.ErrOutOfRange) || log.Status().Start == b.Start {
			return b.Start, entries, err
		}
	}
}

// check compares a partition with the model, and lookups by key with the partition.
func (w *world) check(p *partition) {
	w.say("check %v", p)
	t, log := w.log(w.current, p)
	// After a start without the bucket, readers do not see all that it holds.
	partial := p.topic.durability == "bucket" && !w.calm()
	if partial && p.topic.limit == "" && w.inCharge(w.current) {
		w.checkNotStale(t, p)
	}
	if partial && w.tolerate("flush", w.current.engine.Flush(w.within(maxLag))) {
		return
	}
	start, entries, err := w.readAll(p, log)
	if w.tolerate(fmt.Sprintf("read %v", p), err) || !w.inCharge(w.current) {
		return
	}
	w.forgiveOthers()
	w.must(p.compare(start, entries))
	if p.topic.durability == "bucket" {
		for _, e := range entries {
			p.promise(e, diskLoss, w.current)
		}
	}
	if p.topic.limit == "" {
		w.checkKey(t, p, entries)
	}
}

func (w *world) checkKey(t *engine.Topic, p *partition, entries []*entry) {
	key := fmt.Sprint("k", w.random.IntN(9))
	var want *entry
	for _, e := range entries {
		if e.key == key {
			want = e
		}
	}
	r, _, err := w.current.engine.Get(w.within(readPatience), t, []byte(key), p.number)
	var got *entry
	if err == nil {
		got = w.identify(p, r)
	} else if !errors.Is(err, engine.ErrNoKey) {
		w.tolerate("get", err)
		return
	}
	if want != nil && want.tombstone {
		want = nil
	}
	// A write that was not acknowledged may have become visible since.
	if got != want && (p.topic.durability != "bucket" || t.Partitions[p.number].Status().End == endOf(entries)) {
		w.t.Fatalf("%v: key %s is %v, but a scan gave %v", p, key, got, want)
	}
}

// checkNotStale fails if a lookup gives a value that an acknowledged record has replaced.
func (w *world) checkNotStale(t *engine.Topic, p *partition) {
	if len(p.promised) == 0 {
		return
	}
	last := p.promised[len(p.promised)-1]
	r, _, err := w.current.engine.Get(w.within(readPatience), t, []byte(last.key), p.number)
	if err == nil && r.Offset < last.offset {
		w.t.Fatalf("%v: a lookup gave offset %d after %v", p, r.Offset, last)
	}
}

func endOf(entries []*entry) int64 {
	if len(entries) == 0 {
		return -1
	}
	return entries[len(entries)-1].offset + 1
}

// consume moves a long-lived reader on. It must be told of truncation exactly
// when the last record that it saw is lost, and its group's offset must not skip a record.
func (w *world) consume(p *partition) {
	_, log := w.log(w.current, p)
	if p.topic.compacted {
		return
	}
	start, all, err := w.readAll(p, log)
	if w.tolerate("read", err) || !w.inCharge(w.current) {
		return
	}
	if last := p.reader; last != nil && last.offset >= start {
		_, err := w.read(p, log, tiering.Query{From: last.offset + 1, Epoch: last.epoch})
		lost, truncated := !slices.Contains(all, last) && p.topic.durability != "bucket", errors.Is(err, tiering.ErrTruncated)
		switch {
		case log.Status().Start != start:
		case err != nil && !truncated:
			w.tolerate("resumed read", err)
		case truncated != lost:
			w.t.Fatalf("%v: after %v, lost: %t, a read gave %v", p, last, lost, err)
		}
	}
	offsets := w.current.engine.Offsets()
	commits, err := offsets.Fetch(w.within(readPatience), p.String())
	if w.tolerate("fetch offsets", err) {
		return
	}
	if c := p.commit; c != nil && c.by == w.current && (len(commits) == 0 || commits[0].Offset != c.offset+1) {
		w.t.Fatalf("%v: committed after %v, but the group is at %+v", p, c, commits)
	}
	if c := p.flushedCommit; c != nil && (len(commits) == 0 || commits[0].Offset <= c.offset) {
		w.t.Fatalf("%v: the bucket had a commit after %v, but the group is at %+v", p, c, commits)
	}
	for _, c := range commits {
		for _, e := range all {
			if e.offset < c.Offset && !slices.Contains(p.committed, e) && e.offset >= log.Status().Start {
				w.t.Fatalf("%v: the commit %+v skips %v", p, c, e)
			}
		}
	}
	if len(all) > 0 {
		p.reader, p.committed = all[len(all)-1], append(p.committed, all...)
		commit := engine.Commit{Topic: p.topic.name, Partition: p.number, Offset: p.reader.offset + 1, Epoch: oneOf(w.random, p.reader.epoch, -1)}
		w.say("commit %+v", commit)
		if p.commit = nil; p.flushedCommit != nil && p.flushedCommit.offset > p.reader.offset {
			p.flushedCommit = nil // this reader's node started without the bucket, and saw less
		}
		if !w.tolerate("commit", offsets.Commit(w.within(2*maxLag), p.String(), commit)) {
			p.commit = &entry{id: p.reader.id, place: p.reader.place, by: w.current}
		}
	}
}

// readReplica checks that the bucket alone gives everything that was promised to be in it.
func (w *world) readReplica() {
	replica := w.newProcess(&disk{"replica", memfs.New(0)})
	defer replica.end(false)
	calm := w.calm()
	w.say("%s starts", replica.name)
	if err := replica.open(w.within(readPatience), true); err != nil {
		if calm {
			w.t.Fatalf("replica: %v", err)
		}
		return
	}
	for _, topic := range w.topics {
		t, err := replica.engine.Topic(topic.name)
		if err != nil {
			continue // not committed yet
		}
		p := oneOf(w.random, topic.partitions...)
		start, entries, err := w.readAll(p, t.Partitions[p.number])
		if err != nil {
			if calm {
				w.t.Fatalf("replica: %v", err)
			}
			continue
		}
		inBucket := *p
		inBucket.promised = slices.DeleteFunc(slices.Clone(p.promised), func(e *entry) bool { return e.survives < diskLoss })
		w.must(inBucket.compare(start, entries))
	}
}

// finish checks everything in fair weather, again from the bucket alone, and
// then that no garbage is left.
func (w *world) finish() {
	w.setWeather(fair)
	for settled := false; !settled; {
		if !w.current.running() || !w.inCharge(w.current) {
			w.restart()
		}
		w.current.fuse.Store(0)
		w.unclog()
		time.Sleep(recovery + maxLag)
		settled = w.calm()
	}
	w.eachPartition(w.check)
	w.must(w.current.engine.Close(w.within(maxLag)))
	w.creditFlush(w.current)
	w.crash(w.current, true)
	w.wipe(w.current.disk)
	w.start(w.current.disk)
	for w.current.fuse.Store(0); !w.current.running(); w.current.fuse.Store(0) {
		w.restart()
	}
	time.Sleep(4 * w.options.DeleteAfter)
	if !w.calm() {
		w.t.Fatalf("the node has stopped: %v", w.current.engine.Err())
	}
	w.eachPartition(w.check)
	w.checkGarbage()
}

// onlyCopy reports whether an object has records that a manifest does not.
func (w *world) onlyCopy(key string, view *manifest.View) bool {
	s, epochs, err := remote.Describe(context.Background(), w.observer, remote.Object{Key: key, Size: int64(len(w.bucket.Bytes(key)))})
	w.must(err)
	return s.End > view.End || epochs.Diverge(view.Epochs, s.Base, s.End) < s.End
}

// checkGarbage fails if the bucket holds a redundant segment object that no
// manifest names, or a tail object that the node record has retired.
func (w *world) checkGarbage() {
	ctx := context.Background()
	catalog, err := manifest.ReadCatalog(ctx, w.observer)
	w.must(err)
	node, err := manifest.ReadNode(ctx, w.observer, 0)
	w.must(err)
	pages := manifest.NewPages(w.observer, 1<<20)
	defer pages.Close()
	named := map[string]bool{}
	for _, t := range catalog.Topics {
		for n := range t.Partitions {
			view, err := manifest.Load(ctx, manifest.Options{Client: w.observer, Pages: pages, Topic: t.ID, Partition: n})
			w.must(err)
			for s, err := range view.Segments(ctx, view.LogStart) {
				w.must(err)
				named[s.Key] = true
			}
			for _, key := range w.bucket.Keys() {
				if strings.HasPrefix(key, fmt.Sprintf("topics/%s/%d/", t.ID, n)) && strings.HasSuffix(key, ".log.zst") && w.onlyCopy(key, view) {
					named[key] = true
				}
			}
		}
	}
	var suspects []string
	for _, key := range w.bucket.Keys() {
		var epoch, sequence int64
		_, err := fmt.Sscanf(key, "tail/0-%d/%d", &epoch, &sequence)
		const sealSize = 16
		retired := err == nil && node.Retired(epoch, sequence) && len(w.bucket.Bytes(key)) > sealSize
		if retired || (strings.HasSuffix(key, ".log.zst") && !named[key]) {
			suspects = append(suspects, key)
		}
	}
	time.Sleep(2 * w.options.DeleteAfter)
	for _, key := range suspects {
		if w.bucket.Bytes(key) != nil {
			w.t.Fatalf("%s is never collected", key)
		}
	}
	if len(catalog.Deleted) > 0 || w.bucket.Uploads() > 0 {
		w.t.Fatalf("%d deleted topics and %d uploads are left", len(catalog.Deleted), w.bucket.Uploads())
	}
}
