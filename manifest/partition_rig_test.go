package manifest

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

const rigGrace = 5 * time.Minute

// tinyShape makes a few dozen segments as deep a tree as millions are.
var tinyShape = treeShape{rootSegments: 4, rootPages: 2, rootDeletions: 4, fanout: 4, deletionPage: 8, sweepKeys: 16}

var errInjected = errors.New("injected fault")

// partitionRig is a bucket with one partition in it.
type partitionRig struct {
	*testing.T
	store *membucket.Store
	hook  atomic.Pointer[func(membucket.Request) membucket.Fault]
}

func withRig(t *testing.T, test func(*partitionRig)) {
	synctest.Test(t, func(t *testing.T) { test(&partitionRig{T: t, store: membucket.New()}) })
}

func (r *partitionRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *partitionRig) wantError(err, want error, mentions ...string) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got error %v, want %v", err, want)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			r.Fatalf("error %q does not mention %q", err, text)
		}
	}
}

func (r *partitionRig) setHook(hook func(membucket.Request) membucket.Fault) { r.hook.Store(&hook) }

// options are those of a new process, with nothing cached.
func (r *partitionRig) options(epoch int64) Options {
	c := remote.NewClient(r.store.Connect(func(req membucket.Request) membucket.Fault {
		if hook := r.hook.Load(); hook != nil && *hook != nil {
			return (*hook)(req)
		}
		return membucket.Fault{}
	}), remote.ClientOptions{Logger: slog.New(slog.DiscardHandler)})
	pages := NewPages(c, 1<<20)
	r.Cleanup(pages.Close)
	return Options{Client: c, Pages: pages, Topic: TopicID{1}, Partition: 3, Epoch: epoch, Grace: rigGrace}
}

func (r *partitionRig) manifestKey() string { return r.options(0).folder() + manifestName }

func (r *partitionRig) claim(epoch int64) *Partition { return r.claimFor(r.Context(), epoch) }

func (r *partitionRig) claimFor(life context.Context, epoch int64) *Partition {
	r.Helper()
	p, err := Claim(life, r.options(epoch))
	r.must(err)
	p.shape = tinyShape
	return p
}

func (r *partitionRig) load() *View {
	r.Helper()
	v, err := Load(r.Context(), r.options(0))
	r.must(err)
	return v
}

// upload stores an object with one record, and the given leader epochs.
func upload(p *Partition, base, end int64, epochs ...record.EpochStart) (remote.Segment, func(), error) {
	if len(epochs) == 0 {
		epochs = record.Epochs{{Epoch: 1}}
	}
	key, done := p.NewKey(base)
	b, err := record.Build(record.None, []record.Record{{Timestamp: base * 7919 % 1000, Value: []byte(key)}})
	if err != nil {
		return remote.Segment{}, done, err
	}
	b.Place(base, record.Epochs(epochs).At(base))
	w := remote.NewSegmentWriter(p.life, p.options.Client, key, remote.WriterOptions{Base: base, Raw: true})
	if err := w.Add(b); err != nil {
		return remote.Segment{}, done, err
	}
	s, err := w.Finish(remote.Trailer{End: end, Epochs: epochs})
	return s, done, err
}

func appendRange(p *Partition, base, end int64, epochs ...record.EpochStart) (remote.Segment, error) {
	s, done, err := upload(p, base, end, epochs...)
	defer done()
	if err != nil {
		return s, err
	}
	return s, p.Append([]remote.Segment{s}, append(record.Epochs{{Epoch: 1}}, epochs...))
}

func replaceRange(p *Partition, old []remote.Segment) (remote.Segment, error) {
	s, done, err := upload(p, old[0].Base, old[len(old)-1].End)
	defer done()
	if err != nil {
		return s, err
	}
	return s, p.Replace(old, []remote.Segment{s})
}

// grow appends n segments of ten offsets.
func (r *partitionRig) grow(p *Partition, n int, epochs ...record.EpochStart) (added []remote.Segment) {
	r.Helper()
	for range n {
		end := p.View().End
		s, err := appendRange(p, end, end+10, epochs...)
		r.must(err)
		added = append(added, s)
	}
	return added
}

func (r *partitionRig) replace(p *Partition, old ...remote.Segment) remote.Segment {
	r.Helper()
	s, err := replaceRange(p, old)
	r.must(err)
	return s
}

// orphan uploads an object and never commits it.
func (r *partitionRig) orphan(p *Partition, base, end int64, epochs ...record.EpochStart) remote.Segment {
	r.Helper()
	s, done, err := upload(p, base, end, epochs...)
	done()
	r.must(err)
	return s
}

func (r *partitionRig) all(segments iter.Seq2[remote.Segment, error]) (all []remote.Segment) {
	r.Helper()
	for s, err := range segments {
		r.must(err)
		all = append(all, s)
	}
	return all
}

func (r *partitionRig) wantSegments(v *View, want ...remote.Segment) {
	r.Helper()
	if got := r.all(v.Segments(r.Context(), 0)); !slices.Equal(got, want) {
		r.Fatalf("the manifest has\n%v\nwant\n%v", got, want)
	}
}

func (r *partitionRig) exists(key string) bool { return slices.Contains(r.store.Keys(), key) }

func (r *partitionRig) wantStored(stored bool, segments ...remote.Segment) {
	r.Helper()
	for _, s := range segments {
		if r.exists(s.Key) != stored {
			r.Fatalf("object %s: stored is %t, want %t", s.Key, !stored, stored)
		}
	}
}

// tidy sweeps, waits out the grace period and collects.
func (r *partitionRig) tidy(p *Partition) {
	r.Helper()
	r.must(p.Sweep(r.Context()))
	time.Sleep(rigGrace)
	r.must(p.Collect(r.Context()))
}

// wantNoGarbage checks that the bucket holds just what the manifest leads to.
func (r *partitionRig) wantNoGarbage(extra ...string) {
	r.Helper()
	v, names := r.load(), map[string]bool{manifestName: true}
	r.must(markLive(r.Context(), v.tree, v.doc.page, func(name string) { names[name] = true }))
	want := slices.Clone(extra)
	for name := range names {
		want = append(want, v.tree.folder+name)
	}
	slices.Sort(want)
	if got := r.store.Keys(); !slices.Equal(got, want) {
		r.Fatalf("the bucket has\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func (r *partitionRig) flip(key string, pos int) {
	data := slices.Clone(r.store.Bytes(key))
	data[(pos+len(data))%len(data)] ^= 4
	r.store.Set(key, data)
}

func eachSeed(t *testing.T, n int, test func(r *partitionRig, seed uint64)) {
	for seed := range uint64(n) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { withRig(t, func(r *partitionRig) { test(r, seed) }) })
	}
}
