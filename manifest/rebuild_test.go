package manifest

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

func (r *partitionRig) rebuild(epoch int64) Rebuilt {
	r.Helper()
	result, err := Rebuild(r.Context(), r.options(epoch))
	r.must(err)
	return result
}

func TestRebuildFindsTheLiveObjects(t *testing.T) {
	t.Parallel()
	eachSeed(t, 10, func(r *partitionRig, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 1))
		var m partitionModel
		p := r.claim(1)
		for i := range 60 {
			var err error
			m, err = m.step(p, random)
			r.must(err)
			if i%15 == 0 {
				r.orphan(p, m.end, m.end+1)
				p = r.claim(p.options.Epoch + random.Int64N(2))
			}
		}
		want := append(m.segments, r.grow(p, 1)...)
		r.store.Remove(r.manifestKey())
		result := r.rebuild(9)
		r.wantSegments(r.load(), want...)
		if v := result.View; v.LogStart != m.logStart || len(r.gaps(v)) > 0 || v.Epochs.At(v.End-1) != 1 {
			r.Fatalf("log start %d, want %d; gaps %v; epochs %v", v.LogStart, m.logStart, r.gaps(v), v.Epochs)
		}
		r.tidy(r.claim(9))
		r.wantNoGarbage()
	})
}

func TestRebuildKeepsTheCorruptManifest(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		segments := r.grow(r.claim(2), 3)
		r.flip(r.manifestKey(), 200)
		bad := r.store.Bytes(r.manifestKey())
		_, err := Rebuild(r.Context(), r.options(1))
		r.wantError(err, ErrSuperseded)

		result := r.rebuild(2)
		p := r.claim(2)
		r.tidy(p)
		r.wantSegments(p.View(), segments...)
		if !bytes.Equal(r.store.Bytes(result.Aside), bad) {
			r.Fatalf("%q is not a copy of the corrupt manifest", result.Aside)
		}

		r.must(p.Drop())
		if !r.rebuild(2).View.Deleted {
			r.Fatal("a rebuild brought a deleted partition back")
		}
		r.tidy(p)
		r.wantNoGarbage()
	})
}

func TestRebuildDoesNotMixHistories(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		a := r.claim(1)
		want := r.grow(a, 1)
		r.orphan(a, 10, 20)
		r.orphan(a, 20, 30)
		want = append(want, r.grow(r.claim(2), 1, record.EpochStart{Epoch: 5, Offset: 10})...)
		r.store.Remove(r.manifestKey())
		v := r.rebuild(3).View
		r.wantSegments(v, want...)
		if !slices.Equal(v.Epochs, record.Epochs{{Epoch: 1}, {Epoch: 5, Offset: 10}}) {
			r.Fatalf("the epochs are %v", v.Epochs)
		}
	})
}

func (r *partitionRig) gaps(v *View) (gaps []remote.Range) {
	r.Helper()
	for _, s := range r.all(v.Segments(r.Context(), v.LogStart)) {
		if s.Damaged {
			gaps = append(gaps, remote.Range{Base: s.Base, End: s.End})
		}
	}
	return gaps
}

func TestRebuildReportsGaps(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		p := r.claim(1)
		segments := r.grow(p, 6)
		lost := r.store.Bytes(segments[1].Key)
		r.store.Remove(segments[1].Key)
		r.store.Remove(segments[5].Key)
		// The object that this one replaced may hold values that were deleted since.
		compacted := r.replace(p, segments[3])
		r.flip(compacted.Key, -10)

		result := r.rebuild(2)
		want := []remote.Range{{Base: 10, End: 20}, {Base: 30, End: 40}, {Base: 50, End: 60}}
		if gaps := r.gaps(result.View); !slices.Equal(gaps, want) {
			r.Fatalf("gaps %v, want %v", gaps, want)
		}
		gap, err := result.View.Find(r.Context(), 15)
		r.must(err)
		for _, err = range remote.Scan(r.Context(), p.options.Client, gap) {
			break
		}
		if damage, ok := errors.AsType[*remote.DamageError](err); !ok || damage.Base != 10 || damage.End != 20 {
			r.Fatalf("reading a gap gave %v", err)
		}

		// An object that turns up outlives sweeps, and fills its gap, even with no manifest to go by.
		r.store.Set(segments[1].Key, lost)
		r.tidy(r.claim(2))
		r.store.Remove(r.manifestKey())
		if gaps := r.gaps(r.rebuild(3).View); !slices.Equal(gaps, want[1:]) {
			r.Fatalf("gaps %v, want %v", gaps, want[1:])
		}
	})
}

func TestSearchByTimeMeetsAGap(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		p := r.claim(1)
		var segments []remote.Segment
		for offset := range int64(4) {
			at := 1000 * (offset + 1)
			b, err := record.Build(record.None, []record.Record{{Timestamp: at}})
			r.must(err)
			b.Place(offset, 1)
			key, done := p.NewKey(offset)
			w := remote.NewSegmentWriter(r.Context(), p.options.Client, key, remote.WriterOptions{Base: offset})
			r.must(w.Add(b))
			s, err := w.Finish(remote.Trailer{End: offset + 1, FirstAppend: at - 1, LastAppend: at - 1})
			r.must(err)
			r.must(p.Append([]remote.Segment{s}, record.Epochs{{Epoch: 1}}))
			done()
			segments = append(segments, s)
		}
		r.store.Remove(segments[1].Key)
		r.store.Remove(segments[3].Key)

		v := r.rebuild(2).View
		for i, s := range segments {
			got := r.all(v.Since(r.Context(), s.MaxTimestamp, 0))
			if lost := i%2 == 1; len(got) == 0 || got[0].Base != s.Base || got[0].Damaged != lost {
				r.Errorf("the search for the time of offset %d begins with %+v", s.Base, got[:min(len(got), 1)])
			}
		}
	})
}

func TestRebuildSharedLeavesOutWhatTheTailsHavePassed(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		p := r.claim(1)
		segments := r.grow(p, 2)
		end := p.View().End
		r.orphan(p, end, end+10)
		r.store.Remove(r.manifestKey())
		tails := []TailRef{{Node: 2, Epoch: 3}, {Node: 1, Epoch: 1}}
		_, err := RebuildForCluster(r.Context(), r.options(5), tails, record.Epochs{{Epoch: 5, Offset: end}})
		r.must(err)
		if r.wantSegments(r.load(), segments...); !slices.Equal(r.load().Tails, tails) {
			r.Fatalf("the manifest names the tails %v, want %v", r.load().Tails, tails)
		}
	})
}
