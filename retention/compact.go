package retention

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// damageRetry is how long after meeting damage an idle log is compacted again,
// in case it has been repaired.
const damageRetry = 24 * time.Hour

// round compacts the log from its start to a segment border.
//
// A deleted key never returns, because a tombstone goes only in a round that
// has itself read everything before it, and has committed those objects without
// the key. Nothing that an earlier round or process concluded is relied on.
type round struct {
	*job
	end int64
	// Tombstones below expireBelow have served their time.
	expireBelow int64
	// soundBelow is the base of the first object that could not be read or
	// rewritten. It may hold any key, so tombstones from there on stay.
	soundBelow int64
	// repairableAt is the base of the first damaged object that the local disk
	// may hold a good copy of. Compacted stops there, so that the copy stays.
	repairableAt int64
	// Horizons cover the tombstones below watched. unwatched is the first of the others.
	watched, unwatched int64
	// The batches that hold these offsets stay even if emptied: each producer's
	// last, for its sequence, and the last of all, so that readers reach the end.
	producerOffsets []int64
	lastOffset      int64
	// producersLost says that their state is damaged, so that every batch stays.
	producersLost bool
}

// compact runs rounds until the log is compacted up to end.
func (j *job) compact(end int64) error {
	for {
		v := j.partition.View()
		var readErr error
		r := round{job: j, soundBelow: math.MaxInt64, repairableAt: math.MaxInt64, unwatched: math.MaxInt64}
		r.end = planRound(j.segments(v.LogStart, end, &readErr), v.Compacted, j.maxSurveyBits())
		if readErr != nil {
			return readErr
		}
		if err := r.run(v); err != nil || r.end == 0 || r.end >= end || r.repairableAt < r.end {
			return err
		}
	}
}

func (r *round) run(v *manifest.View) (err error) {
	var horizons []manifest.Horizon
	r.expireBelow, horizons = expireHorizons(r.settings, time.Now().UnixMilli(), v.LogStart, r.localStart, v.Horizons)
	r.watched = r.expireBelow
	if len(horizons) > 0 {
		r.watched = horizons[len(horizons)-1].Offset
	}
	if r.producerOffsets, err = r.liveProducers(); err != nil {
		return err
	}
	for from := v.LogStart; from < r.end; {
		var readErr error
		window := planWindow(r.segments(from, r.end, &readErr), r.maxSurveyBits())
		if readErr != nil {
			return readErr
		}
		if len(window) == 0 {
			break
		}
		objects, err := r.survey(window)
		if err == nil {
			err = r.rewriteWindow(objects)
		}
		if err != nil {
			return err
		}
		from = window[len(window)-1].End
	}

	now := time.Now().UnixMilli()
	next := manifest.Cleaning{Compacted: max(v.Compacted, min(r.end, r.repairableAt)), CompactedAt: now, Horizons: horizons}
	if purged := min(r.end, r.soundBelow); r.unwatched < purged {
		next.Horizons = addHorizon(horizons, manifest.Horizon{Offset: purged, At: now})
	}
	if r.soundBelow < r.end {
		next.RetryAt = now + damageRetry.Milliseconds()
	}
	return r.partition.SetCleaning(next)
}

// goAround reports whether err is damage, and if so notes that the objects with
// the offsets [base, end) stay as they are.
func (r *round) goAround(base, end int64, err error) bool {
	damage := r.noteDamage(err)
	if damage == nil {
		return false
	}
	r.soundBelow = min(r.soundBelow, base)
	if !damage.Recorded && end > r.localStart {
		r.repairableAt = min(r.repairableAt, base)
	}
	return true
}

// liveProducers returns the sorted last offsets of the producers that the
// newest object knows.
func (r *round) liveProducers() ([]int64, error) {
	v := r.partition.View()
	newest, err := v.Find(r.ctx, v.End-1)
	if err != nil {
		return nil, err
	}
	snapshot, err := remote.Producers(r.ctx, r.options.Client, newest)
	if r.producersLost = r.goAround(newest.Base, newest.End, err); err != nil && !r.producersLost {
		return nil, err
	}
	if len(snapshot) == 0 {
		return nil, nil
	}
	entries, err := hot.DecodeSnapshot(snapshot)
	if err != nil {
		return nil, fmt.Errorf("object %s: %w", newest.Key, err)
	}
	offsets := make([]int64, len(entries))
	for i, e := range entries {
		offsets[i] = e.LastOffset
	}
	slices.Sort(offsets)
	return offsets, nil
}

// anchored reports whether [base, end) holds an offset whose batch must stay.
func (r *round) anchored(base, end int64) bool {
	if r.producersLost {
		return true
	}
	i, _ := slices.BinarySearch(r.producerOffsets, base)
	return i < len(r.producerOffsets) && r.producerOffsets[i] < end || base <= r.lastOffset && r.lastOffset < end
}

// rewriteWindow rewrites the objects that are worth it, oldest first, joining
// neighbours that will fit in one.
func (r *round) rewriteWindow(objects []object) error {
	for len(objects) > 0 {
		var g group
		for i := range objects {
			o := &objects[i]
			trimmed := o.End <= r.partition.View().LogStart
			if o.unsound || trimmed || !o.worthRewriting(r.settings, o.End <= r.soundBelow) || !g.fits(r.settings, o.shrunk()) {
				break
			}
			g.add(o.shrunk())
		}
		n := len(g.members)
		if n > 0 {
			if err := r.rewriteGroup(objects[:n]); err != nil && !r.goAround(objects[0].Base, objects[n-1].End, err) {
				return err
			}
		}
		n = max(n, 1)
		clear(objects[:n]) // frees their marks
		objects = objects[n:]
	}
	return nil
}

func (r *round) rewriteGroup(objects []object) error {
	old := make([]remote.Segment, len(objects))
	for i, o := range objects {
		old[i] = o.Segment
	}
	return r.rewrite(old, func(i int, add func(record.Batch) error) error { return r.copyLive(&objects[i], add) })
}

// copyLive adds what stays of an object. One of which nothing does is not read.
func (r *round) copyLive(o *object, add func(record.Batch) error) error {
	if o.dead == o.Records && !r.anchored(o.Base, o.End) {
		return nil
	}
	n := int64(-1)
	keep := func(rec record.Record) bool {
		n++
		expired := rec.Key != nil && rec.Value == nil && rec.Offset < r.expireBelow && o.End <= r.soundBelow
		return !expired && !o.isDead(n)
	}
	for b, err := range r.scan(o.Segment) {
		if err != nil {
			return err
		}
		kept, err := b.Filter(keep)
		if err != nil {
			return batchDamage(o.Segment, b, err)
		}
		if kept.Count() > 0 || r.anchored(b.BaseOffset(), b.EndOffset()) {
			if err := add(kept); err != nil {
				return err
			}
		}
	}
	return nil
}
