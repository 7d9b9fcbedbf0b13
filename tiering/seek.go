package tiering

import (
	"context"
	"errors"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/record"
)

// OffsetForTime returns the offset, leader epoch and timestamp of the first
// retained record whose timestamp is at least ts.
func (l *Log) OffsetForTime(ctx context.Context, ts int64) (record.Record, bool, error) {
	local, err := l.openSettled(ctx)
	if err != nil {
		return record.Record{}, false, err
	}
	for from := int64(0); ; {
		b := l.bounds(local)
		from = max(from, b.Start)
		if from < b.LocalStart {
			if r, found, err := l.remoteOffsetForTime(ctx, ts, from, b.LocalStart); found || err != nil {
				return r, found, err
			}
			from = b.LocalStart
		}
		r, found, err := local.OffsetForTime(ts, from, b.End)
		// An eviction meanwhile may have hidden an earlier match.
		if !errors.Is(err, hot.ErrEvicted) && local.Bounds().Start <= from {
			return r, found, l.localError(err)
		}
	}
}

func (l *Log) remoteOffsetForTime(ctx context.Context, ts, from, below int64) (record.Record, bool, error) {
	view, err := l.attach(ctx)
	if err != nil {
		return record.Record{}, false, err
	}
	for segment, err := range view.Since(ctx, ts, from) {
		if err != nil || segment.Base >= below {
			return record.Record{}, false, l.remoteError(ctx, err)
		}
		r, found, err := l.m.cache.OffsetForTime(ctx, segment, ts, from)
		if err != nil {
			return r, false, l.remoteError(ctx, err)
		}
		if segment.Damaged {
			// A lost record may have been the answer. Reading up to ours finds out.
			if !found {
				r.Offset = segment.End
			}
			err = l.walk(ctx, max(from, segment.Base), r.Offset, func(record.Record) bool { return true })
		}
		if found || err != nil {
			return r, err == nil, err
		}
	}
	return record.Record{}, false, nil
}

// MaxTimestamp returns the offset, leader epoch and timestamp of the first
// retained record with the greatest timestamp.
func (l *Log) MaxTimestamp(ctx context.Context) (best record.Record, found bool, err error) {
	local, err := l.openSettled(ctx)
	if err != nil {
		return best, false, err
	}
	b := l.bounds(local)
	greatest := int64(-1)
	// A segment's own figure may come from a record that readers cannot see.
	consider := func(base, end, ts int64) error {
		if b.Start <= base && end <= b.End {
			greatest = max(greatest, ts)
			return nil
		}
		return l.walk(ctx, max(base, b.Start), min(end, b.End), func(r record.Record) bool {
			greatest = max(greatest, r.Timestamp)
			return true
		})
	}
	segments := local.Segments()
	for _, s := range segments {
		if err := consider(s.Base, s.End, s.MaxTimestamp); err != nil {
			return best, false, err
		}
	}
	if b.Start < segments[0].Base {
		view, err := l.attach(ctx)
		if err != nil {
			return best, false, err
		}
		for s, err := range view.Since(ctx, greatest+1, b.Start) {
			if err == nil && s.MaxTimestamp > greatest {
				err = consider(s.Base, s.End, s.MaxTimestamp)
			}
			if err != nil {
				return best, false, l.remoteError(ctx, err)
			}
		}
	}
	return l.OffsetForTime(ctx, greatest)
}

// EndOfEpoch returns the greatest leader epoch that is not above the given one,
// and the offset at which it ends.
func (l *Log) EndOfEpoch(ctx context.Context, epoch int32) (int32, int64, error) {
	local, err := l.open(ctx)
	if err != nil {
		return -1, -1, err
	}
	end := local.Bounds().End
	found, end := local.Epochs().EndOf(epoch, end)
	if epoch == l.leaderEpoch() {
		found = epoch // the current one begins at the end even if it has no records yet
	}
	return found, end, nil
}

// Epochs returns the history of leader epochs. It ends with the current one,
// which begins at the end if it has no records yet.
func (l *Log) Epochs(ctx context.Context) (record.Epochs, error) {
	local, err := l.open(ctx)
	if err != nil {
		return nil, err
	}
	return l.epochs(local), nil
}

func (l *Log) epochs(local *hot.Log) record.Epochs {
	end := local.Bounds().End
	return local.Epochs().Extend(record.Epochs{{Epoch: l.leaderEpoch(), Offset: end}})
}

func (l *Log) leaderEpoch() int32 {
	if l.leader != nil {
		return l.leader.epoch
	}
	return l.m.LeaderEpochOf(l.id)
}

// EpochAt returns the leader epoch of an offset, or -1 if it is not known.
func (l *Log) EpochAt(ctx context.Context, offset int64) (int32, error) {
	local, err := l.open(ctx)
	if err != nil {
		return -1, err
	}
	return local.Epochs().At(offset), nil
}
