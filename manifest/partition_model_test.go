package manifest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/remote"
)

// partitionModel is what a manifest should say.
type partitionModel struct {
	logStart, end, compacted int64
	segments                 []remote.Segment
}

func (m partitionModel) where(keep func(remote.Segment) bool) []remote.Segment {
	return slices.DeleteFunc(slices.Clone(m.segments), func(s remote.Segment) bool { return !keep(s) })
}

func (m partitionModel) check(r *partitionRig, v *View, random *rand.Rand) {
	r.Helper()
	ctx := r.Context()
	r.wantSegments(v, m.segments...)
	var bytes, clean int64
	for _, s := range m.segments {
		if bytes += s.LogBytes; s.End <= m.compacted {
			clean += s.LogBytes
		}
	}
	got, want := []int64{v.LogStart, v.End, v.Count, v.LogBytes, v.CleanBytes}, []int64{m.logStart, m.end, int64(len(m.segments)), bytes, clean}
	if !slices.Equal(got, want) {
		r.Fatalf("start, end, count, bytes and clean bytes are %v, want %v", got, want)
	}
	offset, ts := random.Int64N(m.end+5), random.Int64N(1000)
	holder := m.where(func(s remote.Segment) bool { return s.Base <= offset && offset < s.End })
	if s, err := v.Find(ctx, offset); len(holder) == 0 && !errors.Is(err, ErrNoSegment) || len(holder) == 1 && s != holder[0] {
		r.Fatalf("Find(%d) = %v, %v; want %v", offset, s, err, holder)
	}
	if !slices.Equal(r.all(v.Since(ctx, ts, offset)), m.where(func(s remote.Segment) bool { return s.MaxTimestamp >= ts && s.End > offset })) {
		r.Fatalf("Since(%d, %d) differs from a linear scan", ts, offset)
	}
	below := m.where(func(s remote.Segment) bool { return s.Base < offset })
	slices.Reverse(below)
	if !slices.Equal(r.all(v.Backward(ctx, offset)), below) {
		r.Fatalf("Backward(%d) differs from a linear scan", offset)
	}
	if n := len(v.doc.Deletions); n > tinyShape.rootDeletions || len(v.doc.Pages) > tinyShape.rootPages || len(v.doc.Segments) > tinyShape.rootSegments {
		r.Fatalf("the root outgrew its bounds: %+v", v.doc.page)
	}
	keys := r.store.Keys()
	for _, s := range m.segments {
		if _, ok := slices.BinarySearch(keys, s.Key); !ok {
			r.Fatalf("live object %s was deleted", s.Key)
		}
	}
}

// step makes one random change. It returns the model as it is if that lands.
func (m partitionModel) step(p *Partition, random *rand.Rand) (next partitionModel, err error) {
	var s remote.Segment
	switch n := random.IntN(20); {
	case n < 12 || len(m.segments) == 0:
		s, err = appendRange(p, m.end, m.end+1+random.Int64N(9))
		m.segments, m.end = append(slices.Clone(m.segments), s), s.End
	case n < 15:
		i := random.IntN(len(m.segments))
		j := min(i+1+random.IntN(1+random.IntN(8)), len(m.segments))
		s, err = replaceRange(p, m.segments[i:j])
		m.segments = slices.Concat(m.segments[:i], []remote.Segment{s}, m.segments[j:])
	case n < 16:
		m.logStart += random.Int64N(1 + random.Int64N(40))
		m.end = max(m.end, m.logStart)
		m.segments = m.where(func(s remote.Segment) bool { return s.End > m.logStart })
		err = p.Trim(m.logStart)
	case n < 17:
		m.compacted = random.Int64N(m.end + 1)
		err = p.SetCleaning(Cleaning{Compacted: m.compacted})
	case n < 18:
		err = p.Sweep(p.life)
	default:
		time.Sleep(rigGrace * 2 / 3)
		err = p.Collect(p.life)
	}
	return m, err
}

func TestPartitionAgreesWithModel(t *testing.T) {
	t.Parallel()
	eachSeed(t, 4, func(r *partitionRig, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		var m partitionModel
		p := r.claim(1)
		for i := range 200 {
			var err error
			m, err = m.step(p, random)
			r.must(err)
			m.check(r, p.View(), random)
			if i%40 == 39 {
				p = r.claim(p.options.Epoch + random.Int64N(2))
			}
		}
		// Without failures the deletion list alone accounts for all garbage.
		time.Sleep(rigGrace)
		r.must(p.Collect(r.Context()))
		r.wantNoGarbage()
		m.check(r, r.load(), random)

		r.must(p.Drop())
		time.Sleep(rigGrace)
		r.must(p.Collect(r.Context()))
		if v := r.load(); !v.Deleted || !v.Empty() || len(r.store.Keys()) != 1 {
			r.Fatalf("after a drop the bucket has %v", r.store.Keys())
		}
	})
}

// Each request in turn is refused, loses its reply or lands late. The writer
// either goes on, or dies at that request and is succeeded at once.
func TestPartitionSurvivesEachFault(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]membucket.Fault{
		"refused":    {Err: errInjected},
		"lost reply": {Err: errInjected, Applied: true},
		"late":       {Err: errInjected, ApplyAfter: time.Second},
	} {
		for _, dies := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, dies=%t", name, dies), func(t *testing.T) {
				for n, hit := int64(1), true; hit; n++ {
					withRig(t, func(r *partitionRig) { hit = runWithFault(r, n, fault, dies) })
				}
			})
		}
	}
}

func runWithFault(r *partitionRig, n int64, fault membucket.Fault, dies bool) (hit bool) {
	defer func() {
		if r.Failed() {
			r.Logf("the fault was at request %d", n)
		}
	}()
	life, kill := context.WithCancel(r.Context())
	defer kill()
	p := r.claimFor(life, 1)
	var requests atomic.Int64
	r.setHook(func(membucket.Request) membucket.Fault {
		if requests.Add(1) != n {
			return membucket.Fault{}
		}
		if dies {
			kill()
		}
		return fault
	})
	random := rand.New(rand.NewPCG(4, 0))
	var m partitionModel
	for range 18 {
		next, err := m.step(p, random)
		if life.Err() == nil {
			r.must(err)
			m = next
			continue
		}
		p = r.claim(2)
		if v := p.View(); err == nil || v.LogStart == next.logStart && v.Compacted == next.compacted && slices.Equal(r.all(v.Segments(r.Context(), 0)), next.segments) {
			m = next
		}
		break
	}
	r.setHook(nil)
	time.Sleep(2 * time.Second)
	m.check(r, r.load(), random)
	r.tidy(p)
	m.check(r, r.load(), random)
	r.wantNoGarbage(p.Strays()...)
	return requests.Load() >= n
}
