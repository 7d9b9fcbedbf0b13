package retention

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

const (
	// stepBytes is how much work is done between pauses.
	stepBytes = 1 << 20
	// While the node is busy, each step waits for at most maxYields of yieldInterval.
	maxYields     = 10
	yieldInterval = 5 * time.Millisecond
)

// job is one Run on one partition.
type job struct {
	*Compactor
	ctx        context.Context
	partition  *manifest.Partition
	settings   settings.Topic
	localStart int64

	// damage is the first that was met and that the manifest does not know of.
	damage error
	// unpaced is the work since the last pause, in bytes.
	unpaced int
}

// run compacts if that is due, merges, and updates m.
// scheduled says to compact even if the backlog is not due.
func (j *job) run(m *memo, scheduled bool) (err error) {
	v := j.partition.View()
	mergeTo := v.End
	m.end, m.idleUntil = v.End, never
	if j.settings.Compact {
		now := time.Now().UnixMilli()
		b := planBacklog(j.settings, now, v.CleanBytes, v.End, j.segments(v.Compacted, v.End, &err))
		if err != nil {
			return err
		}
		if scheduled || now >= b.dueAt {
			if err := j.compact(b.end); err != nil {
				return err
			}
			m.mergeFrom, b.dueAt = 0, never
		}
		mergeTo, m.idleUntil = b.end, min(b.dueAt, b.growsAt)
		// Clean and dirty objects merge apart, so that the dirty ratio stays true.
		if compacted := j.partition.View().Compacted; m.mergeFrom < compacted {
			if _, err := j.merge(m.mergeFrom, compacted); err != nil {
				return err
			}
			m.mergeFrom = compacted
		}
	}
	m.mergeFrom, err = j.merge(m.mergeFrom, mergeTo)
	m.count = j.partition.View().Count
	return err
}

// noteDamage returns the damage to an object that err is, or nil. Work goes around it.
func (j *job) noteDamage(err error) *remote.DamageError {
	damage, ok := errors.AsType[*remote.DamageError](err)
	if ok && !damage.Recorded && j.damage == nil {
		j.damage = err
	}
	return damage
}

// segments yields the current segments that end in (from, to], and leaves a
// failure to read them in *failure.
func (j *job) segments(from, to int64, failure *error) iter.Seq[remote.Segment] {
	return func(yield func(remote.Segment) bool) {
		for s, err := range j.partition.View().Segments(j.ctx, from) {
			if *failure = err; err != nil || s.End > to || !yield(s) {
				return
			}
		}
	}
}

// scan is remote.Scan at the pace of background work.
func (j *job) scan(s remote.Segment) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		for b, err := range remote.Scan(j.ctx, j.options.Client, s) {
			if stop := j.pace(len(b)); stop != nil {
				yield(nil, stop)
				return
			}
			if !yield(b, err) {
				return
			}
		}
	}
}

// pace accounts for bytes read or written, and waits when a step is complete.
func (j *job) pace(bytes int) error {
	for j.unpaced += bytes; j.unpaced >= stepBytes; j.unpaced -= stepBytes {
		if err := j.bandwidth.WaitN(j.ctx, stepBytes); err != nil {
			return err
		}
		if err := j.yield(); err != nil {
			return err
		}
	}
	return nil
}

// yield gives way to appends and fetches, but never for long.
func (j *job) yield() error {
	for i := 0; i < maxYields && j.options.Busy != nil && j.options.Busy(); i++ {
		time.Sleep(yieldInterval)
	}
	return j.ctx.Err()
}

// rewrite replaces neighbours with one object, whose batches fill adds for each
// of them in turn. The append times, leader epochs and producer state carry over.
func (j *job) rewrite(old []remote.Segment, fill func(i int, add func(record.Batch) error) error) error {
	first, last := old[0], old[len(old)-1]
	producers, err := remote.Producers(j.ctx, j.options.Client, last)
	if err != nil {
		return err
	}
	trailer := remote.Trailer{
		End: last.End, FirstAppend: first.FirstAppend, Producers: producers,
		Epochs: j.partition.View().Epochs.Between(first.Base, last.End),
	}
	key, done := j.partition.NewKey(first.Base)
	defer done()
	w := remote.NewSegmentWriter(j.ctx, j.options.Client, key, remote.WriterOptions{
		Base: first.Base, KeyFilters: j.settings.KeyIndex(), CountTombstones: j.settings.Compact,
		IndexInterval: j.settings.IndexIntervalBytes,
	})
	defer w.Abort()
	add := func(b record.Batch) error {
		if err := j.pace(len(b)); err != nil {
			return err
		}
		return w.Add(b)
	}
	for i, s := range old {
		trailer.LastAppend = max(trailer.LastAppend, s.LastAppend)
		if err := fill(i, add); err != nil {
			return err
		}
	}
	replacement, err := w.Finish(trailer)
	if err != nil {
		return err
	}
	return j.partition.Replace(old, []remote.Segment{replacement})
}

// merge joins the small neighbours among the segments that end in (from, to],
// and returns where to look next time.
func (j *job) merge(from, to int64) (resume int64, err error) {
	for {
		var readErr error
		old, next := planMerge(j.settings, from, j.segments(from, to, &readErr))
		if readErr != nil {
			return from, readErr
		}
		if from = next; old == nil {
			return from, nil
		}
		err := j.rewrite(old, func(i int, add func(record.Batch) error) error {
			for b, err := range j.scan(old[i]) {
				if err == nil {
					err = add(b)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
		if j.noteDamage(err) != nil {
			from = old[len(old)-1].End
		} else if err != nil {
			return from, err
		}
	}
}
