package retention

import (
	"iter"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/settings"
)

// Extent is a segment in either tier.
type Extent struct {
	Base, End, Bytes int64
	LastAppend       time.Time
}

// LogStart returns where the delete policy puts the start of a log that has the
// offsets [start, end) and totalBytes in all its extents. It never returns less
// than start, and looks no further than the first extent that stays.
//
// Time and size remove whole extents, and size leaves at least retention.bytes.
// retention.records is exact to the offset.
func LogStart(s settings.Topic, now time.Time, start, end, totalBytes int64, oldestFirst iter.Seq[Extent]) int64 {
	if !s.Delete {
		return start
	}
	if s.RetentionRecords != settings.Unlimited {
		start = max(start, end-s.RetentionRecords)
	}
	if s.Retention == settings.Unlimited && s.RetentionBytes == settings.Unlimited {
		return start
	}
	return min(end, expire(oldestFirst, start, totalBytes, s.RetentionBytes, s.Retention, now))
}

// Evictable returns the offset below which local.retention.* lets local segments
// go. It is a segment border, and never above tieredEnd or the base of the
// active segment, which is the last.
func Evictable(s settings.Topic, now time.Time, local []Extent, tieredEnd int64) int64 {
	if len(local) == 0 {
		return 0
	}
	var total int64
	for _, e := range local {
		total += e.Bytes
	}
	tiered := local[:len(local)-1]
	if i := slices.IndexFunc(tiered, func(e Extent) bool { return e.End > tieredEnd }); i >= 0 {
		tiered = tiered[:i]
	}
	return expire(slices.Values(tiered), local[0].Base, total, s.LocalRetentionBytes, s.LocalRetention, now)
}

// expire moves start past the leading extents that a limit does not keep.
func expire(oldestFirst iter.Seq[Extent], start, total, maxBytes int64, maxAge time.Duration, now time.Time) int64 {
	for e := range oldestFirst {
		total -= e.Bytes
		surplus := maxBytes != settings.Unlimited && total >= maxBytes
		old := maxAge != settings.Unlimited && now.Sub(e.LastAppend) >= maxAge
		if e.End > start && !surplus && !old {
			break
		}
		start = max(start, e.End)
	}
	return start
}
