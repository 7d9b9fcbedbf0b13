package manifest

import (
	"bytes"
	"context"
	"encoding/json"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

func TestSupersededPartitionWriterChangesNothing(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		a := r.claim(1)
		segments := r.grow(a, 10)
		r.must(a.Trim(20))
		b := r.claim(2)
		live := slices.Concat([]remote.Segment{r.replace(b, segments[2:4]...)}, segments[4:], r.grow(b, 2))
		r.tidy(b)
		before := r.store.Bytes(r.manifestKey())

		_, err := appendRange(a, 100, 110)
		r.wantError(err, ErrSuperseded)
		r.wantError(a.Trim(90), ErrSuperseded)
		r.wantError(a.Drop(), ErrSuperseded)
		r.wantError(a.Collect(r.Context()), ErrSuperseded)
		_, err = Claim(r.Context(), r.options(1))
		r.wantError(err, ErrSuperseded)
		if !bytes.Equal(before, r.store.Bytes(r.manifestKey())) {
			r.Fatal("the superseded writer changed the manifest")
		}
		r.wantStored(true, live...)
	})
}

func TestClaimBuildsOnCommitThatLandsLate(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		life, kill := context.WithCancel(r.Context())
		defer kill()
		a := r.claimFor(life, 1)
		var swaps atomic.Int64
		r.setHook(func(req membucket.Request) membucket.Fault {
			if req.Op != membucket.Put || !strings.HasSuffix(req.Key, manifestName) {
				return membucket.Fault{}
			}
			if swaps.Add(1) == 1 {
				kill()
				return membucket.Fault{Err: errInjected, ApplyAfter: time.Second}
			}
			return membucket.Fault{Delay: 2 * time.Second} // between the claim's read and its swap
		})
		s, err := appendRange(a, 0, 10)
		r.wantError(err, context.Canceled)
		r.wantSegments(r.claim(2).View(), s)
	})
}

func TestConcurrentChangesShareACommit(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		p := r.claim(1)
		r.setHook(func(membucket.Request) membucket.Fault { return membucket.Fault{Delay: time.Second} })
		puts := r.store.Count(membucket.Put)
		errs := make([]error, 50)
		var changes sync.WaitGroup
		for i := range errs {
			changes.Go(func() {
				if i == 20 {
					errs[i] = p.SetCleaning(Cleaning{Compacted: 1000})
				} else {
					errs[i] = p.Trim(int64(i + 1))
				}
			})
			synctest.Wait()
		}
		changes.Wait()
		for i, err := range errs {
			if (err != nil) != (i == 20) {
				r.Errorf("change %d: %v", i, err)
			}
		}
		if n, v := r.store.Count(membucket.Put)-puts, r.load(); n != 2 || v.LogStart != 50 || v.Compacted != 0 {
			r.Fatalf("%d commits left log start %d, compacted %d", n, v.LogStart, v.Compacted)
		}
	})
}

func TestAppendAfterTrimOvertakesIt(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		p := r.claim(1)
		gone, done, err := upload(p, 0, 10)
		defer done()
		r.must(err)
		kept, done, err := upload(p, 10, 20)
		defer done()
		r.must(err)
		r.must(p.Trim(15))
		epochs := record.Epochs{{Epoch: 1}, {Epoch: 2, Offset: 12}, {Epoch: 3, Offset: 18}, {Epoch: 4, Offset: 20}}
		r.must(p.Append([]remote.Segment{gone, kept}, epochs))
		v := r.load()
		r.wantSegments(v, kept)
		if v.LogStart != 15 || !slices.Equal(v.Epochs, epochs[1:3]) {
			r.Fatalf("log start %d, epochs %v", v.LogStart, v.Epochs)
		}
		time.Sleep(rigGrace)
		r.must(p.Collect(r.Context()))
		r.wantNoGarbage()
	})
}

func TestBadChangesAreRefused(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		p := r.claim(1)
		segments := r.grow(p, 3)
		for _, base := range []int64{25, 35} {
			if _, err := appendRange(p, base, 40); err == nil {
				r.Errorf("a segment at %d followed offset 30", base)
			}
		}
		if p.Append([]remote.Segment{r.orphan(p, 30, 40)}, nil) == nil {
			r.Error("a key that the sweep no longer spares was committed")
		}
		s, done, err := upload(p, 0, 10)
		defer done()
		r.must(err)
		r.must(p.Replace(segments[:1], []remote.Segment{s}))
		newer := r.replace(p, s)
		if p.Replace([]remote.Segment{newer}, []remote.Segment{s}) == nil {
			r.Error("a listed key was referenced again")
		}
		_, err = replaceRange(p, segments[:2])
		r.wantError(err, ErrChanged)
		r.wantSegments(r.load(), newer, segments[1], segments[2])

		r.must(p.Drop())
		_, err = appendRange(p, 30, 40)
		r.wantError(err, ErrChanged)
	})
}

func TestClaimLeavesDamagedManifestAlone(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		p := r.claim(1)
		r.grow(p, 1)
		key, o := r.manifestKey(), r.options(2)
		good := r.store.Bytes(key)
		for pos := range good {
			r.store.Set(key, good)
			r.flip(key, pos)
			bad := r.store.Bytes(key)
			_, err := Claim(r.Context(), o)
			r.wantError(err, ErrCorrupt, key, "tierlog verify --repair")
			if !bytes.Equal(bad, r.store.Bytes(key)) {
				r.Fatalf("a claim replaced the manifest with byte %d flipped", pos)
			}
		}
		r.wantError(p.Trim(5), ErrCorrupt, key)

		r.store.Set(key, []byte(`{"format":2,"body":[]}`))
		_, err := Claim(r.Context(), o)
		r.wantError(err, ErrFormat, key)
		_, err = Rebuild(r.Context(), o)
		r.wantError(err, ErrFormat, key)

		r.store.Remove(key)
		_, err = Claim(r.Context(), o)
		r.wantError(err, ErrLost, key, "tierlog verify --repair")

		o.Partition++
		r.store.Set(o.folder()+manifestName, good)
		_, err = Claim(r.Context(), o)
		r.wantError(err, ErrCorrupt, "belongs to partition 3")
	})
}

func TestManifestSavedByAnEditorStillLoads(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		segments := r.grow(r.claim(1), 2)
		key := r.manifestKey()
		r.store.Set(key, []byte("\ufeff"+strings.ReplaceAll(string(r.store.Bytes(key)), ",", ",\r\n  ")+"\r\n"))
		r.wantSegments(r.load(), segments...)
	})
}

func TestDamagedPageIsLocated(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		p := r.claim(1)
		segments := r.grow(p, 6)
		key := p.View().tree.folder + p.View().doc.Pages[0].Name
		r.flip(key, -8) // in gzip's checksum: a flip in the stream can unpack to the same bytes
		_, err := r.load().Find(r.Context(), 15)
		r.wantError(err, ErrCorrupt, key, "tierlog verify --repair")
		r.wantError(r.claim(2).Sweep(r.Context()), ErrCorrupt)

		r.store.Remove(key)
		_, err = r.load().Find(r.Context(), 15)
		r.wantError(err, ErrLost, key)
		r.wantError(err, remote.ErrNotFound)
		r.wantStored(true, segments...)
	})
}

func TestFindWithDoneContextUsesTheCache(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		segments := r.grow(r.claim(1), 6)
		v := r.load()
		r.setHook(func(membucket.Request) membucket.Fault { return membucket.Fault{Delay: time.Second} })
		ctx, cancel := context.WithCancel(r.Context())
		cancel()
		gets := r.store.Count(membucket.Get)
		if s, err := v.Find(ctx, 0); err != nil || s != segments[0] {
			r.Fatalf("the oldest segment needs no page, but got %v, %v", s, err)
		}
		for range 3 {
			_, err := v.Find(ctx, 15)
			r.wantError(err, context.Canceled)
		}
		time.Sleep(2 * time.Second)
		s, err := v.Find(ctx, 15)
		if n := r.store.Count(membucket.Get) - gets; err != nil || s != segments[1] || n != 1 {
			r.Fatalf("got %v, %v after %d downloads", s, err, n)
		}
	})
}

func TestKeyEpoch(t *testing.T) {
	for key, want := range map[string]int64{
		"topics/ab/0/" + segmentName{base: 19, epoch: 7, serial: 1 << 32}.unique(): 7,
		"topics/ab/0/" + newPageName(12):                                           12,
		"topics/ab/0/manifest.json":                                                -1,
		"topics/ab/0/aside/3-x":                                                    -1,
		"topics/ab/0/notes.log.zst":                                                -1,
	} {
		if got, ok := KeyEpoch(key); ok != (want >= 0) || ok && got != want {
			t.Errorf("KeyEpoch(%q) = %d, %t; want %d", key, got, ok, want)
		}
	}
}

// likeReal returns entries for n segments from base, with keys that are reserved
// until done and numbers as long and as varied as real ones.
func likeReal(p *Partition, base int64, n int) (segments []remote.Segment, done func()) {
	var all []func()
	for range n {
		key, done := p.NewKey(base)
		noise := int64(uint64(base) * 0x9e3779b97f4a7c15 >> 44)
		at := 1_700_000_000_000 + base
		s := remote.Segment{
			Key: key, Base: base, End: base + 400_000 + noise%9973, Size: 15<<20 + noise, LogBytes: 63<<20 + noise/3, Records: 400_000 + noise%9973,
			MaxTimestamp: at + noise%977, FirstAppend: at - noise, LastAppend: at, TableAt: 14<<20 + noise/7, TableBytes: 2900 + noise%99, ProducerBytes: 140,
		}
		segments, all, base = append(segments, s), append(all, done), s.End
	}
	return segments, func() {
		for _, done := range all {
			done()
		}
	}
}

func (r *partitionRig) appendLikeReal(p *Partition, n int) {
	segments, done := likeReal(p, p.View().End, n)
	defer done()
	r.must(p.Append(segments, record.Epochs{{Epoch: 1}}))
}

func TestMillionSegments(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes a manifest of a million entries")
	}
	t.Parallel()
	withRig(t, func(r *partitionRig) {
		ctx, p := r.Context(), r.claim(1)
		p.shape = defaultShape
		for range 50 {
			r.appendLikeReal(p, 20_000)
		}
		var written, largest int64
		r.setHook(func(req membucket.Request) membucket.Fault {
			if req.Op == membucket.Put {
				written += req.Size
			}
			return membucket.Fault{}
		})
		commit := func(what string, change func()) {
			written = 0
			change()
			if largest = max(largest, written); written >= 128<<10 {
				r.Errorf("%s wrote %d bytes", what, written)
			}
		}
		for range 300 {
			commit("an append", func() { r.appendLikeReal(p, 1) })
		}
		for i, n := range []int{2, 200, 1024} {
			// These straddle the border between two pages of pages.
			var old []remote.Segment
			for s, err := range p.View().Segments(ctx, p.View().doc.Pages[i+1].Base-1) {
				r.must(err)
				if old = append(old, s); len(old) == n {
					break
				}
			}
			merged, done := likeReal(p, old[0].Base, 1)
			merged[0].End = old[n-1].End
			commit("a merge", func() { r.must(p.Replace(old, merged)) })
			done()
		}
		for _, share := range []int64{1000, 100, 30} {
			offset := p.View().End / share * 29
			want, err := p.View().Find(ctx, offset)
			r.must(err)
			gets := r.store.Count(membucket.Get)
			byOffset, err := r.load().Find(ctx, offset)
			r.must(err)
			if n := r.store.Count(membucket.Get) - gets; n > 3 || byOffset != want {
				r.Errorf("finding an offset took %d reads and gave %v, want %v", n, byOffset, want)
			}
			gets = r.store.Count(membucket.Get)
			var byTime remote.Segment
			for byTime, err = range r.load().Since(ctx, want.MaxTimestamp, 0) {
				break
			}
			if n := r.store.Count(membucket.Get) - gets; n > 3 || byTime != want {
				r.Errorf("finding a time took %d reads and gave %v, %v; want %v", n, byTime, err, want)
			}
		}
		commit("a trim", func() { r.must(p.Trim(p.View().End / 2)) })
		commit("a drop", func() { r.must(p.Drop()) })
		r.Logf("the largest commit wrote %d bytes", largest)
	})
}

func TestIdlePartitionsAreCheap(t *testing.T) {
	const partitions, maxBytesEach = 500, 5 << 10
	withRig(t, func(r *partitionRig) {
		heap := func() int64 {
			var m runtime.MemStats
			runtime.GC()
			runtime.GC()
			runtime.ReadMemStats(&m)
			return int64(m.HeapAlloc)
		}
		o, goroutines := r.options(1), runtime.NumGoroutine()
		held := make([]*Partition, partitions)
		for i := range held {
			o.Partition = int32(i)
			p, err := Claim(r.Context(), o)
			r.must(err)
			r.appendLikeReal(p, defaultShape.rootSegments)
			held[i] = p
		}
		synctest.Wait()
		extra, with := runtime.NumGoroutine()-goroutines, heap()
		clear(held)
		each := (with - heap()) / partitions
		if r.Logf("%d bytes each", each); each > maxBytesEach || extra > 0 {
			r.Fatalf("an idle partition takes %d bytes, and all take %d goroutines", each, extra)
		}
	})
}

func FuzzDecodeManifest(f *testing.F) {
	f.Add([]byte(`{"log_start":1,"end":5,"pages":[{"name":"p","end":2,"count":1}],"segments":[{"name":"s","base":2,"end":5}]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		_, _ = decodePage(body)
		var doc partitionDocument
		if json.Unmarshal(body, &doc) != nil {
			return
		}
		data, err := encode(doc)
		if err != nil {
			t.Fatal(err)
		}
		if doc, err = decodeManifest(Options{}, data); err == nil && doc.LogStart < doc.End && doc.search(doc.LogStart) == doc.len() {
			t.Fatalf("accepted a manifest that does not hold its log start: %s", data)
		}
	})
}
