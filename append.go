package tierlog

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/record"
)

// Record is an entry of a log. A nil Key or Value is null, which differs from
// empty: a null value deletes its key.
type Record struct {
	Key, Value []byte
	Headers    []Header
	// Time is kept to the millisecond. Append takes the zero Time, and Unix millisecond 0, for now.
	Time time.Time
	// Position is set on records that are read, and ignored by Append.
	Position Position
}

// Header is a named value that travels with a record.
type Header = record.Header

// Position identifies a record. The leader epoch tells it from another that
// took its offset after it was lost.
type Position struct {
	Partition int32
	Offset    int64
	Epoch     int32
}

// AppendOptions vary an append.
type AppendOptions struct {
	// Partition, unless nil, takes all the records.
	Partition *int32
	// NoSync acknowledges without waiting for an fsync, as acks=1 does. It has no
	// effect on a topic with bucket durability.
	NoSync bool
}

// Append writes records, and returns their positions once they are as durable
// as the topic's durability setting says. It creates the topic if need be.
// Records with a key go to the partition that Kafka's Java client would choose,
// and the others to one that changes with each call.
//
// If a record is refused, none is written. After any other error, a cancelled
// ctx included, some or all may have been written. Append keeps none of the slices.
func (n *Node) Append(ctx context.Context, topic string, records ...Record) ([]Position, error) {
	return n.AppendWith(ctx, topic, AppendOptions{}, records...)
}

// AppendWith is Append with options.
func (n *Node) AppendWith(ctx context.Context, topic string, o AppendOptions, records ...Record) ([]Position, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	t, err := n.engine.EnsureTopic(topic)
	if err != nil {
		return nil, err
	}
	partition := int32(-1)
	if o.Partition != nil {
		partition = *o.Partition
		if _, err := t.Partition(partition); err != nil {
			return nil, err
		}
	}
	outgoing := make([]engine.Outgoing, len(records))
	for i, r := range records {
		outgoing[i] = engine.Outgoing{Record: record.Record{Key: r.Key, Value: r.Value, Headers: r.Headers}, Partition: partition}
		if !r.Time.IsZero() {
			outgoing[i].Timestamp = r.Time.UnixMilli()
		}
	}
	placed, err := n.engine.Append(ctx, t, outgoing, !o.NoSync)
	if err != nil {
		return nil, err
	}
	positions := make([]Position, len(placed))
	for i, p := range placed {
		positions[i] = Position(p)
	}
	return positions, nil
}
