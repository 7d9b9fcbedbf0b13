package manifest

import (
	"slices"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

func TestGraceRunsOnTheCollectorsClock(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		a := r.claim(1)
		segments := r.grow(a, 2)
		r.must(a.Trim(10))
		time.Sleep(10 * rigGrace)

		b := r.claim(2)
		time.Sleep(rigGrace - time.Second)
		r.setHook(func(req membucket.Request) membucket.Fault {
			r.Errorf("with nothing due, Collect made the request %v", req)
			return membucket.Fault{}
		})
		r.must(b.Collect(r.Context()))
		r.setHook(nil)
		time.Sleep(time.Second)
		r.must(b.Collect(r.Context()))
		r.wantStored(false, segments[0])
		r.wantStored(true, segments[1])
	})
}

func TestOldViewReadsThroughTheGracePeriod(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		p := r.claim(1)
		segments := r.grow(p, 40)
		time.Sleep(rigGrace)
		old := r.load()
		r.replace(p, segments[22:31]...)
		r.must(p.Trim(205))
		r.must(p.Sweep(r.Context()))
		time.Sleep(rigGrace - time.Second)
		r.must(p.Collect(r.Context()))
		r.wantSegments(old, segments...)
		r.wantStored(true, segments...)
	})
}

func TestSweepTakesOnlyRedundantOrphans(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		a := r.claim(1)
		r.grow(a, 3)
		expired, covered := r.orphan(a, 0, 5, record.EpochStart{Epoch: 9}), r.orphan(a, 10, 25)
		beyond, diverged := r.orphan(a, 25, 40), r.orphan(a, 20, 30, record.EpochStart{Epoch: 0})
		unreadable := r.orphan(a, 10, 20)
		r.flip(unreadable.Key, -10)
		foreign := remote.Segment{Key: a.options.folder() + "notes.txt"}
		r.store.Set(foreign.Key, nil)

		b := r.claim(2)
		r.must(b.Trim(5))
		inFlight, done, err := upload(b, 10, 20)
		defer done()
		r.must(err)
		successors := remote.Segment{Key: b.options.folder() + segmentName{base: 10, epoch: 3}.unique()}
		r.store.Set(successors.Key, r.store.Bytes(covered.Key))

		r.must(b.Sweep(r.Context()))
		r.wantStored(true, expired, covered)
		r.tidy(b)
		r.wantStored(false, expired, covered)
		r.wantStored(true, beyond, diverged, unreadable, foreign, inFlight, successors)
		if want := []string{unreadable.Key, diverged.Key, beyond.Key}; !slices.Equal(b.Strays(), want) {
			r.Fatalf("the strays are %v, want %v", b.Strays(), want)
		}

		r.must(b.Drop())
		r.tidy(b)
		r.wantNoGarbage(foreign.Key, inFlight.Key, successors.Key)
	})
}

func TestSweepSparesWhatAnOldManifestDoesNotKnow(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		a := r.claim(1)
		segments := r.grow(a, 3)
		backup := r.store.Bytes(r.manifestKey())
		live := []remote.Segment{r.replace(a, segments[:2]...), segments[2], r.grow(a, 1)[0]}
		r.tidy(a)

		r.store.Set(r.manifestKey(), backup)
		r.wantError(a.Trim(1), ErrCorrupt, "older version")
		r.tidy(r.claim(2))
		r.wantStored(true, live...)
		r.wantSegments(r.rebuild(3).View, live...)
	})
}

func TestSweepAndCollectStopOnErrors(t *testing.T) {
	for _, op := range []membucket.Op{membucket.List, membucket.Get, membucket.Delete} {
		withRig(t, func(r *partitionRig) {
			a := r.claim(1)
			segments := r.grow(a, 30)
			r.orphan(a, 200, 210)
			r.must(a.Trim(175))
			p := r.claim(2)
			time.Sleep(rigGrace)
			r.setHook(func(req membucket.Request) membucket.Fault {
				if req.Op == op {
					return membucket.Fault{Err: errInjected}
				}
				return membucket.Fault{}
			})
			if swept, collected := p.Sweep(r.Context()), p.Collect(r.Context()); swept == nil && collected == nil {
				r.Fatalf("no error although every %s fails", op)
			}
			r.setHook(nil)
			r.tidy(p)
			r.wantSegments(r.load(), segments[17:]...)
			r.wantNoGarbage()
		})
	}
}

func TestSweepWorksInRounds(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		p := r.claim(1)
		segments := r.grow(p, 6*tinyShape.sweepKeys)
		r.tidy(p)
		before := r.store.Count(membucket.List)
		r.must(p.Sweep(r.Context()))
		if n := r.store.Count(membucket.List) - before; n != 2 {
			r.Fatalf("a large folder without orphans took %d listings, want 2", n)
		}

		var strays []string
		for _, s := range segments {
			r.orphan(p, s.Base, s.End)
			if s.Base%30 == 0 {
				strays = append(strays, r.orphan(p, s.Base, s.End, record.EpochStart{Epoch: 0}).Key)
			}
		}
		r.tidy(p)
		if !slices.Equal(p.Strays(), strays) {
			r.Fatalf("the strays are %v, want %v", p.Strays(), strays)
		}
		r.wantSegments(r.load(), segments...)
		r.wantNoGarbage(strays...)
	})
}

func TestSweepSparesTheCopyOfAMissingSegment(t *testing.T) {
	withRig(t, func(r *partitionRig) {
		p := r.claim(1)
		lost, spare := r.grow(p, 2)[1], r.orphan(p, 0, 20)
		r.must(p.options.Client.Delete(r.Context(), lost.Key))
		r.tidy(p)
		r.wantStored(true, spare)
	})
}
