package retention

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/remote"
)

// simulateMerging appends an object an hour, and returns the objects left and
// how many times the average byte was copied.
func simulateMerging(s settings.Topic, hours int, size func() int64) (log []remote.Segment, copies float64) {
	var appended, copied, from int64
	for hour := range int64(hours) {
		at, bytes := hour*time.Hour.Milliseconds(), size()
		log = append(log, remote.Segment{Base: hour, End: hour + 1, LogBytes: bytes, Records: 1, FirstAppend: at, LastAppend: at})
		appended += bytes
		for {
			index := func(offset int64) int {
				i, _ := slices.BinarySearchFunc(log, offset, func(s remote.Segment, offset int64) int { return int(s.Base - offset) })
				return i
			}
			var old []remote.Segment
			if old, from = planMerge(s, from, slices.Values(log[index(from):])); old == nil {
				break
			}
			merged, i := old[0], index(old[0].Base)
			for _, next := range old[1:] {
				merged.End, merged.LastAppend = next.End, next.LastAppend
				merged.LogBytes, merged.Records = merged.LogBytes+next.LogBytes, merged.Records+next.Records
			}
			copied += merged.LogBytes
			log = slices.Replace(log, i, i+len(old), merged)
		}
	}
	return log, float64(copied) / float64(appended)
}

func TestMergingYearsOfASlowTopic(t *testing.T) {
	s, random := topic(t, settings.Overrides{"retention.ms": "-1"}), rand.New(rand.NewPCG(1, 0))
	for name, size := range map[string]func() int64{
		"tiny":   func() int64 { return 200 },
		"small":  func() int64 { return 100 << 10 },
		"uneven": func() int64 { return 1 << random.IntN(22) },
	} {
		log, copies := simulateMerging(s, 60_000, size)
		var total int64
		for _, o := range log {
			if total += o.LogBytes; o.LogBytes > s.SegmentBytes {
				t.Errorf("%s: an object of %d bytes", name, o.LogBytes)
			}
		}
		t.Logf("%s: %d objects, each byte copied %.1f times", name, len(log), copies)
		if limit := 2*total/s.SegmentBytes + 40; int64(len(log)) > limit || copies > 7 {
			t.Errorf("%s: %d objects (at most %d), each byte copied %.1f times", name, len(log), limit, copies)
		}
	}
}

func TestMergingLeavesRetentionFine(t *testing.T) {
	for name, c := range map[string]struct {
		overrides settings.Overrides
		most      int64 // hours in one object
	}{
		"time":    {settings.Overrides{"retention.ms": "10d"}, 25},
		"bytes":   {settings.Overrides{"retention.ms": "-1", "retention.bytes": "200000"}, 20},
		"records": {settings.Overrides{"retention.ms": "-1", "retention.records": "300"}, 30},
	} {
		log, _ := simulateMerging(topic(t, c.overrides), 500, func() int64 { return 1000 })
		var most int64
		for _, o := range log {
			most = max(most, o.End-o.Base)
		}
		if most > c.most || most < c.most/2 {
			t.Errorf("%s: the largest object holds %d hours, want about %d", name, most, c.most)
		}
	}
}

func TestMergeLeavesOut(t *testing.T) {
	s := settings.Defaults()
	for name, middle := range map[string]remote.Segment{
		"a full object":                {Base: 1, End: 2, LogBytes: s.SegmentBytes / 2},
		"a damaged object":             {Base: 1, End: 2, Damaged: true},
		"beyond the reach of an index": {Base: 1, End: 1 << 32},
	} {
		log := []remote.Segment{{End: 1}, middle, {Base: middle.End, End: middle.End + 1}, {Base: middle.End + 1, End: middle.End + 2, Damaged: true}}
		if old, _ := planMerge(s, 0, slices.Values(log)); old != nil {
			t.Errorf("merged %s: %v", name, old)
		}
	}
}

func TestMergingKeepsEveryRecord(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings = topic(t, settings.Overrides{"retention.ms": "-1"})
		damaged := r.put("k=0")
		r.flip(damaged)
		reports := 0
		for i := range 50 {
			r.put(fmt.Sprint("k=", i), "k")
			if err := r.run(); err != nil {
				if _, ok := errors.AsType[*remote.DamageError](err); !ok {
					r.Fatal(err)
				}
				reports++
			}
		}
		r.flip(damaged)
		if all, n := r.check(), len(r.segments()); !slices.Equal(all, r.history) || n > 20 || reports != 1 {
			r.Fatalf("%d records in %d objects, after %d reports of damage", len(all), n, reports)
		}
	})
}
