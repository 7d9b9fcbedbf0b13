package tierlog

import (
	"context"
	"iter"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

// Cursor is a place between two records of a partition.
type Cursor struct {
	kind cursorKind
	// at is an offset or a time in Unix milliseconds.
	at    int64
	epoch int32
}

type cursorKind uint8

const (
	atStart cursorKind = iota
	atEnd
	atOffset
	atTime
)

// After is the place that follows a record. Reading from it fails with
// ErrTruncated if that record has been lost, so it is the safe way to resume.
func After(p Position) Cursor { return Cursor{kind: atOffset, at: p.Offset + 1, epoch: p.Epoch} }

// AtOffset is the place before an offset.
func AtOffset(offset int64) Cursor { return Cursor{kind: atOffset, at: offset, epoch: -1} }

// AtTime is the place before the first record whose time is not before t, or else the end.
func AtTime(t time.Time) Cursor { return Cursor{kind: atTime, at: t.UnixMilli()} }

// AtEnd is the place after the last record, as of the start of the read.
func AtEnd() Cursor { return Cursor{kind: atEnd} }

// resolve returns the cursor's offset, and the leader epoch expected before it.
func (c Cursor) resolve(ctx context.Context, log *tiering.Log) (int64, int32, error) {
	b, err := log.Bounds(ctx)
	switch {
	case err != nil || c.kind == atStart:
		return b.Start, -1, err
	case c.kind == atOffset:
		return c.at, c.epoch, nil
	case c.kind == atTime:
		if r, found, err := log.OffsetForTime(ctx, c.at); found || err != nil {
			return r.Offset, -1, err
		}
	}
	return b.End, -1, nil
}

// ReadOptions select records. The zero value reads all that partition 0 holds now.
type ReadOptions struct {
	Partition int32
	// From is the log start if left zero.
	From Cursor
	// To is the end if left zero.
	To Cursor
	// Follow waits for new records at the end, until ctx ends or To is reached.
	Follow bool
	// Key, unless nil, selects the history of one key, which filters make quick.
	Key []byte
}

// Read yields records in order, each once, from whichever tier holds them. An
// error is the last thing that it yields. A record's slices belong to the Node,
// and are valid until the next iteration.
func (n *Node) Read(ctx context.Context, topic string, o ReadOptions) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		q := tiering.Query{To: -1, Follow: o.Follow, Key: o.Key}
		log, err := n.log(topic, o.Partition)
		if err == nil {
			q.From, q.Epoch, err = o.From.resolve(ctx, log)
		}
		if err == nil && o.To.kind != atStart {
			q.To, _, err = o.To.resolve(ctx, log)
			q.To = max(q.To, 0)
		}
		if err != nil {
			yield(Record{}, err)
			return
		}
		for r, err := range log.Records(ctx, q) {
			if err != nil {
				yield(Record{}, err)
				return
			}
			if !yield(recordOf(r, o.Partition), nil) {
				return
			}
		}
	}
}

// Get returns the newest record of a key in any partition, or ErrNoKey. The
// caller owns its slices.
func (n *Node) Get(ctx context.Context, topic string, key []byte) (Record, error) {
	t, err := n.engine.Topic(topic)
	if err != nil {
		return Record{}, err
	}
	r, partition, err := n.engine.Get(ctx, t, key, -1)
	if err != nil {
		return Record{}, err
	}
	return recordOf(r, partition), nil
}

func recordOf(r record.Record, partition int32) Record {
	return Record{
		Key: r.Key, Value: r.Value, Headers: r.Headers, Time: time.UnixMilli(r.Timestamp),
		Position: Position{Partition: partition, Offset: r.Offset, Epoch: r.Epoch},
	}
}

// Commit durably stores, under a name, the last record of each given partition
// that a reader has dealt with. Kafka clients see the name as a consumer group.
func (n *Node) Commit(ctx context.Context, name, topic string, last ...Position) error {
	commits := make([]engine.Commit, len(last))
	for i, p := range last {
		if p.Offset < 0 {
			return ErrOutOfRange
		}
		commits[i] = engine.Commit{Topic: topic, Partition: p.Partition, Offset: p.Offset + 1, Epoch: p.Epoch}
	}
	return n.engine.Offsets().Commit(ctx, name, commits...)
}

// Committed returns where the reader of that name goes on in a partition: after
// its last commit, or at the log start if it has made none. If the committed
// record was lost, that is after the last one that survived.
func (n *Node) Committed(ctx context.Context, name, topic string, partition int32) (Cursor, error) {
	if _, err := n.log(topic, partition); err != nil {
		return Cursor{}, err
	}
	commits, err := n.engine.Offsets().FetchSome(ctx, name, func(t string, p int32) bool { return t == topic && p == partition })
	if err != nil || len(commits) == 0 {
		return Cursor{}, err
	}
	return Cursor{kind: atOffset, at: commits[0].Offset, epoch: commits[0].Epoch}, nil
}
