package retention

import (
	"slices"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/settings"
)

// fourExtents returns offsets [100, 140) in extents of 1000 bytes, last appended to 4, 3, 2 and 1 hours ago.
func fourExtents(now time.Time) (extents []Extent) {
	for i := range int64(4) {
		extents = append(extents, Extent{100 + 10*i, 110 + 10*i, 1000, now.Add(time.Duration(i-4) * time.Hour)})
	}
	return extents
}

func TestLogStart(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		overrides settings.Overrides
		want      int64
		looks     int
	}{
		"within limits":        {nil, 103, 1},
		"no limits":            {settings.Overrides{"retention.ms": "-1"}, 103, 0},
		"age":                  {settings.Overrides{"retention.ms": "150m"}, 120, 3},
		"an idle log empties":  {settings.Overrides{"retention.ms": "1m"}, 140, 4},
		"size keeps the limit": {settings.Overrides{"retention.bytes": "2001"}, 110, 2},
		"size exactly":         {settings.Overrides{"retention.bytes": "2000"}, 120, 3},
		"records":              {settings.Overrides{"retention.records": "7"}, 133, 4},
		"more than there are":  {settings.Overrides{"retention.records": "1000"}, 103, 1},
		"the strictest wins":   {settings.Overrides{"retention.records": "25", "retention.bytes": "1000"}, 130, 4},
		"compact alone":        {settings.Overrides{"retention.ms": "1m", "cleanup.policy": "compact"}, 103, 0},
		"compact and delete":   {settings.Overrides{"retention.ms": "150m", "cleanup.policy": "compact,delete"}, 120, 3},
	} {
		looks := 0
		got := LogStart(topic(t, c.overrides), now, 103, 140, 4000, func(yield func(Extent) bool) {
			for _, e := range fourExtents(now) {
				if looks++; !yield(e) {
					return
				}
			}
		})
		if got != c.want || looks != c.looks {
			t.Errorf("%s: log start %d after %d extents, want %d after %d", name, got, looks, c.want, c.looks)
		}
	}
}

func TestLogStartNeverSkipsAYoungExtent(t *testing.T) {
	now := time.Now()
	extents := fourExtents(now)
	extents[1].LastAppend = now.Add(time.Hour)
	if got := LogStart(topic(t, settings.Overrides{"retention.ms": "1m"}), now, 100, 140, 4000, slices.Values(extents)); got != 110 {
		t.Fatalf("log start %d, want 110", got)
	}
}

func TestEvictable(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		overrides       settings.Overrides
		tieredEnd, want int64
	}{
		"within limits":            {nil, 140, 100},
		"age":                      {settings.Overrides{"local.retention.ms": "150m"}, 140, 120},
		"size":                     {settings.Overrides{"local.retention.bytes": "2500"}, 140, 110},
		"never the active segment": {settings.Overrides{"local.retention.bytes": "0"}, 140, 130},
		"only what is tiered":      {settings.Overrides{"local.retention.bytes": "0"}, 125, 120},
		"nothing tiered":           {settings.Overrides{"local.retention.bytes": "0"}, 0, 100},
	} {
		if got := Evictable(topic(t, c.overrides), now, fourExtents(now), c.tieredEnd); got != c.want {
			t.Errorf("%s: evict below %d, want %d", name, got, c.want)
		}
	}
}
