package tiering

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/record"
)

// decodeBytes is how much a reader of records copies out of a log at a time.
const decodeBytes = 256 << 10

// errEnough ends a walk whose consumer wants no more.
var errEnough = errors.New("enough records")

// Query selects records of a log.
type Query struct {
	From int64
	// Epoch is the leader epoch of the record before From, or -1 if it is not known.
	Epoch int32
	// To is the offset to stop before. With -1 it is the end as of now, or none with Follow.
	To int64
	// Follow waits for appends.
	Follow bool
	// Key, unless nil, selects the records of one key.
	Key []byte
	// Idle, unless nil, is called before each wait for appends.
	Idle func()
}

// Records yields the retained records that q selects, once each and in order,
// or ends with an error. A record's slices are valid until the next iteration.
func (l *Log) Records(ctx context.Context, q Query) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		err := l.query(ctx, q, func(r record.Record) bool {
			return (q.Key != nil && !hasKey(r, q.Key)) || yield(r, nil)
		})
		if err != nil && !errors.Is(err, errEnough) {
			yield(record.Record{}, err)
		}
	}
}

func hasKey(r record.Record, key []byte) bool { return r.Key != nil && bytes.Equal(r.Key, key) }

func (l *Log) query(ctx context.Context, q Query, visit func(record.Record) bool) error {
	local, err := l.openSettled(ctx)
	if err != nil {
		return err
	}
	if err := l.checkPosition(local, q.From, q.Epoch); err != nil {
		return err
	}
	for from := q.From; ; {
		to := l.bounds(local).End
		if q.To >= 0 {
			to = min(to, q.To)
		}
		if q.Key != nil {
			err = l.walkKey(ctx, local, q.Key, from, to, visit)
		} else {
			err = l.walk(ctx, from, to, visit)
		}
		from = max(from, to)
		if err != nil || !q.Follow || (q.To >= 0 && from >= q.To) {
			return err
		}
		if q.Idle != nil && l.bounds(local).End <= from {
			q.Idle()
		}
		if err := l.waitFor(ctx, func() bool { return l.bounds(local).End > from }); err != nil {
			return err
		}
	}
}

// checkPosition fails if a reader at offset has seen records that the log has
// since lost, or if the offset is out of range.
func (l *Log) checkPosition(local *hot.Log, offset int64, epoch int32) error {
	b, end := l.bounds(local), local.Bounds().End
	if epoch >= 0 && offset > b.Start && (offset > end || local.Epochs().At(offset-1) != epoch) {
		_, agreed := local.Epochs().EndOf(epoch, end)
		return fmt.Errorf("%s: offset %d does not follow a record of leader epoch %d, which ends at %d: %w", l.name, offset, epoch, agreed, ErrTruncated)
	}
	if offset < b.Start || offset > end {
		return l.outOfRange(offset, b)
	}
	return nil
}

// walk visits the records in [from, to), from either tier.
func (l *Log) walk(ctx context.Context, from, to int64, visit func(record.Record) bool) error {
	var data []byte
	for from < to {
		if err := ctx.Err(); err != nil {
			return err
		}
		s, err := l.Read(ctx, from, decodeBytes)
		if err != nil {
			return err
		}
		data, err = s.AppendTo(data[:0])
		s.Release()
		if err != nil {
			return err
		}
		if s.Next <= from {
			return nil
		}
		reached, err := visitBatches(data, from, to, visit)
		switch {
		case err == nil:
			from = s.Next
		case errors.Is(err, record.ErrCorrupt) && reached >= max(s.bounds.LocalStart, l.suspect.Load()):
			if err := l.mend(ctx, reached, l.locateDamage(reached, s.Next, err)); err != nil {
				return err
			}
			from = reached
		default:
			return err
		}
	}
	return nil
}

// locateDamage turns a batch that failed its checks into an error that names the place.
func (l *Log) locateDamage(from, to int64, cause error) error {
	for _, err := range l.local.Load().Scan(from, to) {
		if _, located := errors.AsType[*hot.DamageError](err); located {
			return err
		}
	}
	return fmt.Errorf("%s: offset %d: %w", l.name, from, cause)
}

// visitBatches verifies batches and visits their records in [from, to). It
// returns the offset below which all have been visited.
func visitBatches(data []byte, from, to int64, visit func(record.Record) bool) (int64, error) {
	for b, err := range record.Batches(data) {
		if err == nil {
			err = b.Verify()
		}
		if err == nil && b.EndOffset() <= from {
			err = fmt.Errorf("a batch is out of order: %w", record.ErrCorrupt)
		}
		if err != nil {
			return from, err
		}
		if b.BaseOffset() >= to {
			break
		}
		for r, err := range b.Records() {
			if err != nil {
				return from, err
			}
			if from <= r.Offset && r.Offset < to && !visit(r) {
				return from, errEnough
			}
		}
		from = b.EndOffset()
	}
	return from, nil
}
