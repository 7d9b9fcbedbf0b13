package tiering

import (
	"math/rand/v2"
	"testing"
)

// Many slow partitions add a run each to every object. Carrying must merge them.
func TestCarryingBoundsTheRunsOfManyPartitions(t *testing.T) {
	const partitions, maxRuns, budget = 100, 2000, 800 << 10
	x, random := newTailIndex(0), rand.New(rand.NewPCG(1, 1))
	var carried int64
	for sequence := range int64(600) {
		size := uint32(90 + random.IntN(20))
		var entries []tailEntry
		for n := range int32(partitions) {
			entries = append(entries, tailEntry{Partition: Partition{Number: n}, Base: sequence, End: sequence + 1, Size: size})
		}
		plan := x.planCarry(maxRuns, budget, func(Partition) bool { return true })
		for p, ranges := range plan.ranges {
			for _, r := range ranges {
				carried += r.end - r.base
				entries = append(entries, tailEntry{Partition: p, Base: r.base, End: r.end, Size: uint32(100 * (r.end - r.base))})
			}
		}
		x.add(&tailObject{id: tailID{0, 1, sequence}}, entries, plan.objects)
		if x.retire(); x.runs > 600*partitions/10 {
			t.Fatalf("%d runs after %d objects", x.runs, sequence)
		}
	}
	if times := carried / (600 * partitions); times > 8 {
		t.Errorf("a batch was carried %d times on average", times)
	}
	runs, _ := x.lookup(Partition{Number: 7})
	if whole := chain(runs, 0, false); whole[len(whole)-1].end != 600 {
		t.Errorf("the runs have a hole: %v", runs)
	}
}
