package retention

import (
	"iter"
	"math"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/remote"
)

const (
	// An object expires as a whole, so one that is made of several spans at
	// most 1/retentionShare of each limit of the delete policy.
	retentionShare = 10
	// maxGroupObjects bounds the objects that one rewrite replaces.
	maxGroupObjects = 1024
	// A group that can still grow is merged only once it has minMergeObjects
	// and is minMergeGrowth times its largest. So the number of times a byte is
	// copied is logarithmic in segment.bytes.
	minMergeObjects = 8
	minMergeGrowth  = 4
	// objectWeightBytes is what an object counts for besides its log.
	objectWeightBytes = 1 << 10
)

// group is a run of neighbours that would make one object.
type group struct {
	members        []remote.Segment
	bytes, records int64
}

func (g *group) add(s remote.Segment) {
	g.members = append(g.members, s)
	g.bytes += s.LogBytes
	g.records += s.Records
}

// fullBytes returns the size of a full object.
func fullBytes(s settings.Topic) int64 {
	if s.Delete && s.RetentionBytes != settings.Unlimited {
		return min(s.SegmentBytes, s.RetentionBytes/retentionShare)
	}
	return s.SegmentBytes
}

// fits reports whether next can join the group. Anything fits an empty one.
func (g *group) fits(s settings.Topic, next remote.Segment) bool {
	if len(g.members) == 0 {
		return true
	}
	first := g.members[0]
	switch {
	case len(g.members) == maxGroupObjects, g.bytes+next.LogBytes > fullBytes(s):
		return false
	case next.End-first.Base > math.MaxInt32: // the reach of an offset index
		return false
	case s.Delete && s.RetentionRecords != settings.Unlimited && g.records+next.Records > s.RetentionRecords/retentionShare:
		return false
	}
	return !s.Delete || s.Retention == settings.Unlimited || next.LastAppend-first.FirstAppend <= s.Retention.Milliseconds()/retentionShare
}

// planMerge returns the first neighbours that are worth merging, if any, and the
// offset from which to look next time, from or above.
func planMerge(s settings.Topic, from int64, segments iter.Seq[remote.Segment]) (merge []remote.Segment, resume int64) {
	var g group
	for seg := range segments {
		small := !seg.Damaged && seg.LogBytes < fullBytes(s)/2
		if !small || !g.fits(s, seg) {
			// The group will never grow, so merging it is final.
			if len(g.members) > 1 {
				return g.members, from
			}
			g, from = group{}, seg.Base
		}
		if small {
			g.add(seg)
		} else {
			from = seg.End
		}
	}
	var total, largest int64
	for i := len(g.members) - 1; i >= 0; i-- {
		weight := g.members[i].LogBytes + objectWeightBytes
		total, largest = total+weight, max(largest, weight)
		if len(g.members)-i >= minMergeObjects && total >= minMergeGrowth*largest {
			merge = g.members[i:]
		}
	}
	return merge, from
}
