package api

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/settings"
)

// Anchor says what a Position is measured from.
type Anchor uint8

// The anchors, and what N means with each.
const (
	AtStart   Anchor = iota // nothing
	AtOffset                // the offset
	BeforeEnd               // how many offsets before the end
	AtTime                  // Unix milliseconds
)

// Position is a place in a partition, as a user names it.
type Position struct {
	Anchor Anchor
	N      int64
}

// ParsePosition reads "start", "end", an offset, "-N" for N offsets before the
// end, an RFC 3339 time, a date in UTC, or "-DURATION" for that long before now.
func ParsePosition(text string, now time.Time) (Position, error) {
	switch strings.ToLower(text) {
	case "start":
		return Position{Anchor: AtStart}, nil
	case "end":
		return Position{Anchor: BeforeEnd}, nil
	}
	magnitude, back := strings.CutPrefix(text, "-")
	if n, err := strconv.ParseUint(magnitude, 10, 63); err == nil {
		if back {
			return Position{BeforeEnd, int64(n)}, nil
		}
		return Position{AtOffset, int64(n)}, nil
	}
	if ago, err := settings.ParseDuration(magnitude); err == nil && back {
		return Position{AtTime, now.Add(-ago).UnixMilli()}, nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, strings.ToUpper(text)); err == nil {
			return Position{AtTime, t.UnixMilli()}, nil
		}
	}
	return Position{}, fmt.Errorf("%.60q is not a position; write start, end, an offset, -10, -1h, 2026-01-31 or 2026-01-31T12:00:00Z", text)
}
