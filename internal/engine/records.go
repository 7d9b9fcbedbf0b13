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

// share is the part of an Append that goes to one partition.
type share struct {
	log *tiering.Log
	// indexes are the records' places in the call.
	indexes []int
	batches []record.Batch
	receipt tiering.Receipt
}

// Append writes records and waits until they are acknowledged, as for acks=all
// or else acks=1. If any record is refused none is written. After any other
// error some partitions may have taken theirs.
func (e *Engine) Append(ctx context.Context, t *Topic, records []Outgoing, all bool) ([]Placed, error) {
	if t.Internal {
		return nil, fmt.Errorf("%q: %w", t.Name, ErrInternalTopic)
	}
	return e.append(ctx, t, records, all)
}

func (e *Engine) append(ctx context.Context, t *Topic, records []Outgoing, all bool) ([]Placed, error) {
	shares, err := e.divide(t, records)
	if err != nil {
		return nil, err
	}
	order := slices.Sorted(maps.Keys(shares))
	now := time.Now().UnixMilli()
	for _, n := range order {
		if err := shares[n].build(records, now, int(min(t.Settings.MaxMessageBytes, batchBytes)), len(shares) > 1); err != nil {
			return nil, err
		}
	}
	placed := make([]Placed, len(records))
	for _, n := range order {
		s := shares[n]
		if s.receipt, err = s.log.Append(ctx, s.batches...); err != nil {
			return nil, err
		}
		for i, index := range s.indexes {
			placed[index] = Placed{Partition: n, Offset: s.receipt.Base + int64(i), Epoch: s.receipt.Epoch}
		}
	}
	var g errgroup.Group
	g.SetLimit(partitionsAtOnce)
	for _, n := range order {
		if s := shares[n]; !s.log.Acked(s.receipt, all) {
			g.Go(func() error { return s.log.Await(ctx, s.receipt, all) })
		}
	}
	if err := g.Wait(); err != nil {
		return nil, err
	}
	return placed, nil
}

func (e *Engine) divide(t *Topic, records []Outgoing) (map[int32]*share, error) {
	shares := map[int32]*share{}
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
		if shares[n] == nil {
			log, err := t.Partition(n)
			if err != nil {
				return nil, err
			}
			shares[n] = &share{log: log}
		}
		shares[n].indexes = append(shares[n].indexes, i)
	}
	return shares, nil
}

// build cuts the share's records into batches. With check it also makes sure
// that the log will take them, before another partition is written.
func (s *share) build(records []Outgoing, now int64, limit int, check bool) error {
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
		if err == nil && check {
			err = s.log.Check(b)
		}
		if err != nil {
			return err
		}
		s.batches, pending, size = append(s.batches, b), pending[:0], record.HeaderSize
	}
	return nil
}

// Get returns the newest record of a key, and its partition. With partition -1
// it searches them all, since clients partition differently; between
// partitions the greater timestamp is the newer.
func (e *Engine) Get(ctx context.Context, t *Topic, key []byte, partition int32) (record.Record, int32, error) {
	logs, first := t.Partitions, int32(0)
	if partition != -1 {
		log, err := t.Partition(partition)
		if err != nil {
			return record.Record{}, -1, err
		}
		logs, first = []*tiering.Log{log}, partition
	}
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
	if err := g.Wait(); err != nil {
		return record.Record{}, -1, err
	}
	newest := -1
	for i, r := range latest {
		if r != nil && (newest < 0 || r.Timestamp > latest[newest].Timestamp) {
			newest = i
		}
	}
	if newest < 0 || latest[newest].Value == nil {
		return record.Record{}, -1, fmt.Errorf("%w in topic %q", ErrNoKey, t.Name)
	}
	return *latest[newest], first + int32(newest), nil
}
