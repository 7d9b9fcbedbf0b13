package retention

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/record"
)

func randomBatches(random *rand.Rand, keys int) [][]row {
	batches := make([][]row, 1+random.IntN(4))
	for i := range batches {
		for range 1 + random.IntN(30) {
			k := random.IntN(keys)
			row := row{key: strings.Repeat(fmt.Sprint(k, "-"), k%40), value: strings.Repeat("v", random.IntN(20))}
			switch n := random.IntN(100); {
			case n < 15:
				row.value = null
			case n < 17:
				row.key = null
			}
			batches[i] = append(batches[i], row)
		}
	}
	return batches
}

// wantSettled lets all delays pass with nothing appended, and checks that every tombstone goes.
func (r *rig) wantSettled() {
	r.Helper()
	for range 4 {
		r.runAfter(day)
	}
	seen := map[string]bool{}
	for _, row := range r.check() {
		if row.key != null && (row.value == null || seen[row.key] && row.offset < r.partition.View().Compacted) {
			r.Fatalf("%v is a tombstone, or its key's second record, in a settled log", row)
		}
		seen[row.key] = true
	}
}

func TestCompactionAgreesWithModel(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			withRig(t, func(r *rig) {
				random := rand.New(rand.NewPCG(seed, 0))
				r.settings.SegmentBytes = 1 << (11 + random.IntN(6))
				r.settings.MinCleanableDirtyRatio = random.Float64()
				r.settings.MinCompactionLag = time.Duration(random.IntN(2)) * 9 * time.Hour
				r.limits.MemoryBytes, r.limits.DiskBytes = minMemoryBytes, int64(seed%3)*8<<10
				r.restart()
				keys := 5 << random.IntN(7)
				for range 60 {
					switch n := random.IntN(20); {
					case n < 9:
						r.append(record.Codec(random.IntN(5)), randomBatches(random, keys)...)
					case n < 15:
						r.runAfter(time.Duration(random.IntN(20)) * time.Hour)
						r.check()
					case n < 16:
						v := r.partition.View()
						r.must(r.partition.Trim(v.LogStart + random.Int64N(1+(v.End-v.LogStart)/4)))
					case n < 17:
						r.must(r.partition.Collect(r.Context()))
					case n < 18:
						r.restart()
					default:
						r.loseManifest()
						r.check()
					}
				}
				r.wantSettled()
			})
		})
	}
}

// More objects than one survey holds, with every tombstone far from its values.
func TestCompactionInSeveralWindowsAndRounds(t *testing.T) {
	t.Parallel()
	withRig(t, func(r *rig) {
		r.settings.SegmentBytes, r.limits.MemoryBytes = 1, minMemoryBytes
		r.restart()
		n := int(r.compactor.maxSurveyBits()/objectBits) + 10
		for i := range n {
			r.put(fmt.Sprintf("kept%d=v", i), fmt.Sprintf("k%d=v", i))
		}
		for i := range n {
			r.put(fmt.Sprintf("k%d", i))
		}
		r.runAfter(0)
		if v := r.partition.View(); v.Compacted != v.End || len(r.check()) != 2*n {
			r.Fatalf("compacted to %d of %d, leaving %d records", v.Compacted, v.End, v.Records)
		}
		r.runAfter(day)
		r.runAfter(day)
		if left := len(r.check()); left != n {
			r.Fatalf("%d records are left, want %d", left, n)
		}
	})
}

// A run that removes values, drops tombstones and merges dies at each request in
// turn, which is refused, loses its reply or lands late.
func TestCompactionSurvivesEachFault(t *testing.T) {
	for name, fault := range map[string]membucket.Fault{
		"refused":    {Err: errInjected},
		"lost reply": {Err: errInjected, Applied: true},
		"late":       {Err: errInjected, ApplyAfter: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for n, hit := int64(1), true; hit; n++ {
				withRig(t, func(r *rig) { hit = r.dieAtRequest(n, fault) })
			}
		})
	}
}

func (r *rig) dieAtRequest(n int64, fault membucket.Fault) (hit bool) {
	defer func() {
		if r.Failed() {
			r.Logf("the fault was at request %d", n)
		}
	}()
	r.settings.SegmentBytes = 200
	r.put("a=1", "b=1", "c=1", "x=1")
	r.put("a", "d=1", "y=1", "z=1")
	r.runAfter(0)
	r.put("b")
	r.put("c=2")
	r.put("e=1")
	r.put("d", "f=1", "g=1")
	time.Sleep(day)

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	var requests atomic.Int64
	kill := r.kill
	r.setHook(func(membucket.Request) membucket.Fault {
		if requests.Add(1) != n {
			return membucket.Fault{}
		}
		cancel()
		kill()
		return fault
	})
	err := r.compactor.Run(ctx, r.partition, r.settings, r.partition.View().End)
	r.setHook(nil)
	if hit = requests.Load() >= n; !hit {
		r.must(err)
	}
	r.restart()
	time.Sleep(2 * time.Second)
	r.check()
	if n%2 == 0 {
		r.loseManifest()
		r.check()
	}
	r.wantSettled()

	r.must(r.partition.Sweep(r.Context()))
	time.Sleep(grace)
	r.must(r.partition.Collect(r.Context()))
	r.check()
	if keys := r.store.Keys(); len(keys) != 1+len(r.segments()) {
		r.Fatalf("garbage is left among %v", keys)
	}
	return hit
}
