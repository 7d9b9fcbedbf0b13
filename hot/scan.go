package hot

import (
	"iter"
	"math"

	"github.com/tierlog/tierlog/record"
)

// Scan yields, with CRCs and offset order verified, the batches that end above
// base and begin below end. Each is valid until the next. For a bad range it
// yields a *DamageError, and goes on after it if the caller does. Any other
// error is the last.
func (l *Log) Scan(base, end int64) iter.Seq2[record.Batch, error] {
	return func(yield func(record.Batch, error) bool) {
		for offset := base; ; {
			s, r, err := l.locate(offset, end, math.MaxInt64)
			if l.dropped(s, err) {
				continue
			}
			if err != nil {
				err = l.gone(s, err)
				d := asDamage(err)
				if !yield(nil, err) || d == nil {
					return
				}
				offset = d.End
				continue
			}
			if r.from.pos >= r.to.pos || !l.scanRegion(s, r, yield) {
				return
			}
			offset = r.to.offset
		}
	}
}

func (l *Log) scanRegion(s *segment, r region, yield func(record.Batch, error) bool) bool {
	v := l.view(s)
	for b, err := range v.batches(r) {
		if err != nil {
			err = l.gone(s, err)
			if asDamage(err) == nil {
				yield(nil, err)
				return false
			}
			if err := l.inspect(v); err != nil { // so that Read reports the damage too
				l.warn("damaged segment not inspected", err)
			}
		}
		if !yield(b, err) {
			return false
		}
	}
	return true
}

// OffsetForTime returns the offset, epoch and timestamp of the first record in
// [from, limit) whose timestamp is at least ts. The error is ErrEvicted if a
// segment goes while it is needed, and a *DamageError if the answer could lie in
// a damaged range.
func (l *Log) OffsetForTime(ts, from, limit int64) (record.Record, bool, error) {
	for _, s := range l.list() {
		if v := l.view(s); v.End <= from || s.base >= limit || v.Peak.Timestamp < ts && !v.Damaged {
			continue
		}
		var start, end int64
		err := l.withIndex(s, func(v view) (err error) {
			start, end = s.base, min(v.End, limit)
			if len(v.damage) > 0 {
				return nil // the index may never have seen the damaged batches
			}
			if start, err = v.index.Since(ts); err != nil {
				return &suspectError{err}
			}
			return nil
		})
		if err != nil {
			return record.Record{}, false, l.gone(s, err)
		}
		if r, ok, err := l.firstSince(ts, max(start, from), end); ok || err != nil {
			return r, ok, err
		}
	}
	return record.Record{}, false, nil
}

func (l *Log) firstSince(ts, from, limit int64) (record.Record, bool, error) {
	for b, err := range l.Scan(from, limit) {
		if err != nil {
			return record.Record{}, false, err
		}
		if b.MaxTimestamp() < ts {
			continue
		}
		for r, err := range b.Records() {
			if err != nil {
				return record.Record{}, false, err
			}
			if r.Timestamp >= ts && r.Offset >= from && r.Offset < limit {
				return record.Record{Offset: r.Offset, Epoch: b.LeaderEpoch(), Timestamp: r.Timestamp}, true, nil
			}
		}
	}
	return record.Record{}, false, nil
}
