package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// batchBytes is the size at which Append cuts records into batches.
	batchBytes = 256 << 10
	// partitionsAtOnce bounds the partitions that one call waits for or searches in parallel.
	partitionsAtOnce = 16
)

// ErrNoKey means that a key has no record, or that its newest is a tombstone.
var ErrNoKey = errors.New("no such key")

// Outgoing is a record to append. A Timestamp of 0 means now.
type Outgoing struct {
	record.Record
	// Partition is -1 to go by the key, as Kafka's Java client does. The records
	// of one call that have neither go to one partition, which changes with each call.
	Partition int32
}

// Placed says where a record went.
type Placed struct {
	Partition int32
	Offset    int64
	Epoch     int32
}

// Share is the part of an append that goes to one partition.
type Share struct {
	Partition int32
	Batches   []record.Batch
	// indexes are the records' places in the call.
	indexes []int
}

// Append writes records and waits until they are acknowledged, as for acks=all
// or else acks=1. If any record is refused none is written. After any other
// error some partitions may have taken theirs.
func (e *Engine) Append(ctx context.Context, t *Topic, records []Outgoing, all bool) ([]Placed, error) {
	shares, err := e.Divide(t, records)
	if err != nil {
		return nil, err
	}
	logs := make([]*tiering.Log, len(shares))
	for i, s := range shares {
		logs[i] = t.Partitions[s.Partition]
	}
	receipts, err := Write(ctx, logs, shares, all)
	if err != nil {
		return nil, err
	}
	placed := make([]Placed, len(records))
	for i, s := range shares {
		for j, index := range s.indexes {
			placed[index] = Placed{Partition: s.Partition, Offset: receipts[i].Base + int64(j), Epoch: receipts[i].Epoch}
		}
	}
	return placed, nil
}

// Divide turns records into batches, in the order of their partitions, wherever
// those are led. If there are several, none will refuse its share for its content.
func (e *Engine) Divide(t *Topic, records []Outgoing) ([]Share, error) {
	if t.Internal {
		return nil, fmt.Errorf("%q: %w", t.Name, ErrInternalTopic)
	}
	indexes := map[int32][]int{}
	count := uint32(len(t.Partitions))
	sticky := e.sticky.Add(1) % count
	for i, r := range records {
		n := r.Partition
		switch {
		case n == -1 && r.Key != nil:
			n = int32((murmur2(r.Key) & 0x7fffffff) % count)
		case n == -1:
			n = int32(sticky)
		}
		indexes[n] = append(indexes[n], i)
	}
	shares, now := make([]Share, len(indexes)), time.Now().UnixMilli()
	for i, n := range slices.Sorted(maps.Keys(indexes)) {
		log, err := t.Partition(n)
		if err != nil {
			return nil, err
		}
		shares[i] = Share{Partition: n, indexes: indexes[n]}
		if err := shares[i].build(records, now, int(min(t.Settings.MaxMessageBytes, batchBytes))); err != nil {
			return nil, err
		}
		if len(shares) == 1 {
			break // its append is all or none
		}
		for _, b := range shares[i].Batches {
			if err := log.Check(b); err != nil {
				return nil, err
			}
		}
	}
	return shares, nil
}

// build cuts the share's records into batches.
func (s *Share) build(records []Outgoing, now int64, limit int) error {
	var pending []record.Record
	size := record.HeaderSize
	for i, index := range s.indexes {
		r := records[index].Record
		if r.Timestamp == 0 {
			r.Timestamp = now
		}
		pending, size = append(pending, r), size+record.MaxSize(r)
		if i+1 < len(s.indexes) && size+record.MaxSize(records[s.indexes[i+1]].Record) <= limit {
			continue
		}
		b, err := record.Build(record.None, pending)
		if err != nil {
			return err
		}
		s.Batches, pending, size = append(s.Batches, b), pending[:0], record.HeaderSize
	}
	return nil
}

// Write appends each share to the log of the same index, and waits until they
// are acknowledged. With [tiering.ErrNotLeader] it returns the receipts of the
// first shares, and the others are not written. With
// [tiering.ErrTooFewReplicas] none is. After any other error some may be.
func Write(ctx context.Context, logs []*tiering.Log, shares []Share, all bool) ([]tiering.Receipt, error) {
	if all {
		for _, log := range logs {
			if err := log.CheckInSync(); err != nil {
				return nil, err
			}
		}
	}
	receipts := make([]tiering.Receipt, 0, len(logs))
	var moved error
	for i, log := range logs {
		receipt, err := log.Append(ctx, shares[i].Batches...)
		if errors.Is(err, tiering.ErrNotLeader) {
			moved = err
			break
		}
		if err != nil {
			return nil, err
		}
		receipts = append(receipts, receipt)
	}
	var g errgroup.Group
	g.SetLimit(partitionsAtOnce)
	for i, receipt := range receipts {
		if !logs[i].Acked(receipt, all) {
			g.Go(func() error { return logs[i].Await(ctx, receipt, all) })
		}
	}
	switch err := g.Wait(); {
	case errors.Is(err, tiering.ErrNotLeader) || errors.Is(err, tiering.ErrTooFewReplicas):
		return nil, fmt.Errorf("%w: the records are written but may not survive: %s", tiering.ErrUnavailable, err.Error())
	case err != nil:
		return nil, err
	}
	return receipts, moved
}

// Get returns the newest record of a key, and its partition. With partition -1
// it searches them all, since clients partition differently.
func (e *Engine) Get(ctx context.Context, t *Topic, key []byte, partition int32) (record.Record, int32, error) {
	logs, first := t.Partitions, int32(0)
	if partition != -1 {
		log, err := t.Partition(partition)
		if err != nil {
			return record.Record{}, -1, err
		}
		logs, first = []*tiering.Log{log}, partition
	}
	latest, err := Latest(ctx, logs, key)
	if err != nil {
		return record.Record{}, -1, err
	}
	newest, i, err := t.Newest(latest)
	return newest, first + i, err
}

// Latest returns for each log the last record of a key, which may be a tombstone, or nil.
func Latest(ctx context.Context, logs []*tiering.Log, key []byte) ([]*record.Record, error) {
	latest := make([]*record.Record, len(logs))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(partitionsAtOnce)
	for i, log := range logs {
		g.Go(func() error {
			r, found, err := log.Latest(ctx, key)
			if found {
				latest[i] = &r
			}
			return err
		})
	}
	return latest, g.Wait()
}

// Newest picks the one with the greatest timestamp from the last records that
// a key has in each partition.
func (t *Topic) Newest(latest []*record.Record) (record.Record, int32, error) {
	newest := -1
	for i, r := range latest {
		if r != nil && (newest < 0 || r.Timestamp > latest[newest].Timestamp) {
			newest = i
		}
	}
	if newest < 0 || latest[newest].Value == nil {
		return record.Record{}, -1, fmt.Errorf("%w in topic %q", ErrNoKey, t.Name)
	}
	return *latest[newest], int32(newest), nil
}
