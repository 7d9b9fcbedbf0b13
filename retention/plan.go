package retention

import (
	"iter"
	"math"
	"slices"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
)

// never is a time, in Unix milliseconds like all in this file, that does not come.
const never = math.MaxInt64

const (
	// An object is worth rewriting once 1/garbageShare of it is superseded.
	garbageShare = 10
	// cheapObjectBytes is the size up to which any garbage makes that so.
	cheapObjectBytes = 1 << 20
	// maxHorizons bounds a manifest's horizons. Two make every tombstone go
	// within twice delete.retention.ms, at two compactions in that time.
	maxHorizons = 2
)

// DirtyBytes returns the size of the log in the bucket that has not been compacted.
func DirtyBytes(v *manifest.View) int64 { return v.LogBytes - v.CleanBytes }

// backlog is the part of a log that is old enough to compact.
type backlog struct {
	// end is a segment border.
	end int64
	// dueAt is when compacting up to end is due, if nothing is appended.
	dueAt int64
	// growsAt is when the next segment becomes old enough.
	growsAt int64
}

// planBacklog weighs the segments that have not been compacted, oldest first.
// end is the end of the last, or of the log if there are none.
func planBacklog(s settings.Topic, now, cleanBytes, end int64, dirty iter.Seq[remote.Segment]) backlog {
	b := backlog{end: end, dueAt: never, growsAt: never}
	var bytes int64
	for seg := range dirty {
		if ripe := seg.LastAppend + s.MinCompactionLag.Milliseconds(); s.MinCompactionLag > 0 && now < ripe {
			b.end, b.growsAt = seg.Base, ripe
			break
		}
		bytes += seg.LogBytes
		if float64(bytes) >= s.MinCleanableDirtyRatio*float64(bytes+cleanBytes) {
			b.dueAt = min(b.dueAt, now)
		}
		if s.MaxCompactionLag != settings.Unlimited {
			b.dueAt = min(b.dueAt, seg.FirstAppend+s.MaxCompactionLag.Milliseconds())
		}
		// A deletion must not wait for appends that may never come.
		if seg.Tombstones > 0 && s.DeleteRetention != settings.Unlimited {
			b.dueAt = min(b.dueAt, seg.FirstAppend+s.DeleteRetention.Milliseconds())
		}
	}
	return b
}

// expireHorizons returns the offset below which tombstones may go, or zero, and
// the horizons still to come.
//
// The delay runs from when the deleted values were gone, not from the append:
// a reader that has seen such a value gets delete.retention.ms to reach its
// tombstone. The local tier is not compacted, so it must have moved on too.
func expireHorizons(s settings.Topic, now, logStart, localStart int64, horizons []manifest.Horizon) (below int64, rest []manifest.Horizon) {
	for i, h := range horizons {
		switch {
		case h.Offset <= logStart:
		case s.DeleteRetention == settings.Unlimited || now-h.At < s.DeleteRetention.Milliseconds() || h.Offset > localStart:
			return below, horizons[i:]
		default:
			below = h.Offset
		}
	}
	return below, nil
}

// addHorizon appends h. With no room it takes the place of the newest, whose
// tombstones then wait for it.
func addHorizon(horizons []manifest.Horizon, h manifest.Horizon) []manifest.Horizon {
	return append(slices.Clone(horizons[:min(len(horizons), maxHorizons-1)]), h)
}

// objectBits is what a survey spends on an object, besides a bit for each record.
const objectBits = 512 * 8

func surveyBits(s remote.Segment) int64 { return objectBits + s.Records }

// planRound returns how far one round compacts, given the segments from the log
// start up to a limit. It takes what one survey of maxBits holds. If the clean
// part leaves little room it takes half of that in dirty segments all the same,
// so that the work stays linear in what was appended.
func planRound(segments iter.Seq[remote.Segment], compacted, maxBits int64) (end int64) {
	var all, dirty int64
	for s := range segments {
		all += surveyBits(s)
		if s.End > compacted {
			if dirty > 0 && all > maxBits && dirty+surveyBits(s) > maxBits/2 {
				break
			}
			dirty += surveyBits(s)
		}
		end = s.End
	}
	return end
}

// planWindow returns the leading segments that one survey of maxBits holds: at least one.
func planWindow(segments iter.Seq[remote.Segment], maxBits int64) (window []remote.Segment) {
	for s := range segments {
		if maxBits -= surveyBits(s); maxBits < 0 && len(window) > 0 {
			break
		}
		window = append(window, s)
	}
	return window
}

// worthRewriting reports whether to rewrite a sound object. expire says that
// its expired tombstones may go.
func (o *object) worthRewriting(s settings.Topic, expire bool) bool {
	switch {
	case o.deleted || expire && o.expired:
		return true
	case o.dead == 0:
		return false
	}
	// max.compaction.lag.ms is a promise that old values go, whatever the cost.
	return s.MaxCompactionLag != settings.Unlimited || o.LogBytes <= cheapObjectBytes || o.deadBytes*garbageShare >= o.bytes
}

// shrunk estimates the object's entry after a rewrite.
func (o *object) shrunk() remote.Segment {
	s := o.Segment
	s.Records -= o.dead
	s.LogBytes -= int64(float64(s.LogBytes) * float64(o.deadBytes) / float64(max(o.bytes, 1)))
	return s
}
