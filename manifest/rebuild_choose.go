package manifest

import (
	"math"
	"slices"
	"sort"

	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// candidate is a segment object that a rebuild may use. It can be live,
// replaced, expired or an orphan; nothing in it says which.
type candidate struct {
	segmentName
	remote.Segment
	epochs record.Epochs
	// unreadable says that only the key is known.
	unreadable bool
}

// placeholder reports whether the object only stands for lost offsets.
func (c *candidate) placeholder() bool { return c.Damaged && c.LogBytes == 0 }

// follows reports whether one history can have c's offsets after those of before.
func (c *candidate) follows(before *candidate) bool {
	last, first := before.epochs.At(before.End-1), c.epochs.At(c.End-1)
	if at := c.epochs.At(c.Base); at >= 0 {
		first = at
	}
	return before.End <= c.Base && (first < 0 || last <= first) &&
		c.epochs.Diverge(before.epochs, before.Base, before.End) == before.End
}

// logStartOf returns the highest log start that there is evidence for. Expired
// objects must stay out: the tombstones of their records may be gone.
func logStartOf(found []*candidate, known int64) int64 {
	if len(found) == 0 {
		return known
	}
	first := int64(math.MaxInt64)
	for _, c := range found {
		known = max(known, c.logStart)
	}
	for _, c := range found {
		if c.End > known || c.unreadable && c.base >= known {
			first = min(first, c.base)
		}
	}
	if first == math.MaxInt64 {
		return known
	}
	return max(known, first)
}

// chooseHistory returns, in offset order, the objects that make up the log.
//
// Newer keys win. An object is made from what was committed when its key was
// issued, so whether or not it was committed itself, it holds nothing that
// compaction had removed by then. An older object is taken only where it fits
// between the newer ones, in offsets and in leader epochs, and never in the
// place of a newer one that cannot be read.
func chooseHistory(found []*candidate, logStart int64) []*candidate {
	found = slices.Clone(found)
	slices.SortFunc(found, func(a, b *candidate) int {
		switch {
		case a.placeholder() == b.placeholder():
			return b.compareAge(a.segmentName)
		case a.placeholder():
			return 1
		}
		return -1
	})
	var chosen []*candidate // highest offsets first, so that most are added at the end
	spoiled := map[int64]bool{}
	for _, c := range found {
		if c.unreadable {
			spoiled[c.base] = true
		}
		if spoiled[c.base] || c.End <= logStart {
			continue
		}
		i := sort.Search(len(chosen), func(i int) bool { return chosen[i].Base < c.Base })
		if (i == 0 || chosen[i-1].follows(c)) && (i == len(chosen) || c.follows(chosen[i])) {
			chosen = slices.Insert(chosen, i, c)
		}
	}
	slices.Reverse(chosen)
	return chosen
}
