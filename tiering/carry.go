package tiering

import (
	"cmp"
	"math/bits"
	"slices"
)

// offsets is the range [base, end).
type offsets struct{ base, end int64 }

// carry is a plan to move what several objects hold into the next one.
type carry struct {
	objects map[*tailObject]bool
	// ranges has an entry, perhaps empty, for each partition in those objects.
	ranges map[Partition][]offsets
}

// planCarry picks objects of up to budget bytes, once there are too many or they
// hold more than maxRuns. It takes the smallest, and only if each grows by half,
// so that a batch is carried a few times at most; and among those of like size the oldest,
// whose runs are neighbours and merge. An object with a partition that cannot
// be read locally yet stays.
func (x *tailIndex) planCarry(maxRuns int, budget int64, readable func(Partition) bool) carry {
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.objects) <= maxLiveTailObjects && x.runs <= maxRuns {
		return carry{}
	}
	x.runs = x.count()
	var live []*tailObject
	for _, o := range x.objects {
		if o.entries > 0 {
			live = append(live, o)
		}
	}
	if len(live) <= maxLiveTailObjects && x.runs <= maxRuns {
		return carry{}
	}
	stays := map[*tailObject]bool{}
	for p, h := range x.holdings {
		if !readable(p) {
			stays[h.startIn] = true
			for _, r := range h.runs {
				stays[r.object] = true
			}
		}
	}
	sizeClass := func(o *tailObject) int { return bits.Len64(uint64(o.bytes)) / 2 }
	slices.SortFunc(live, func(a, b *tailObject) int {
		return cmp.Or(cmp.Compare(sizeClass(a), sizeClass(b)), compareObjects(a, b))
	})
	live = slices.DeleteFunc(live, func(o *tailObject) bool { return stays[o] })
	var bytes, largest int64
	var entries, picked int
	for i, o := range live[:min(len(live), maxLiveTailObjects/2)] {
		bytes, largest, entries = bytes+o.bytes, max(largest, o.bytes), entries+o.entries
		if bytes > budget || entries > maxCarriedEntries {
			break
		}
		if i > 0 && 2*bytes >= 3*largest {
			picked = i + 1
		}
	}
	if picked == 0 {
		return carry{}
	}
	plan := carry{objects: map[*tailObject]bool{}, ranges: map[Partition][]offsets{}}
	for _, o := range live[:picked] {
		plan.objects[o] = true
	}
	for p, h := range x.holdings {
		var ranges []offsets
		for _, r := range h.runs {
			if plan.objects[r.object] {
				ranges = append(ranges, offsets{r.base, r.end})
			}
		}
		if len(ranges) > 0 || plan.objects[h.startIn] {
			plan.ranges[p] = mergeOffsets(ranges)
		}
	}
	return plan
}

func mergeOffsets(ranges []offsets) (merged []offsets) {
	slices.SortFunc(ranges, func(a, b offsets) int { return cmp.Compare(a.base, b.base) })
	for _, r := range ranges {
		if n := len(merged); n > 0 && r.base <= merged[n-1].end {
			merged[n-1].end = max(merged[n-1].end, r.end)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}
