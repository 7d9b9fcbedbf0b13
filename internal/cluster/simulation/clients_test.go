package simulation

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// requestTimeout is how long a client waits for an answer.
	requestTimeout = 4 * time.Second
	maxBatch       = 3
)

func (w *world) startClients() {
	for i, p := range w.partitions {
		w.background.Go(func() { w.produce(p, rand.New(rand.NewPCG(w.seed, 1<<32+uint64(i)))) })
		w.background.Go(func() { w.consume(p, rand.New(rand.NewPCG(w.seed, 2<<32+uint64(i)))) })
	}
}

// leadership is a node's belief that it leads a partition.
type leadership struct {
	term
	log *tiering.Log
}

// leaders returns every node that believes itself a partition's leader.
func (w *world) leaders(p *partition) (all []leadership) {
	running := w.running()
	if orphan := w.orphan.Load(); orphan != nil && orphan.running() {
		running = append(running, orphan)
	}
	for _, by := range running {
		if t, err := by.engine.Load().Topic(p.topic.name); err == nil && t.Leads(p.number) {
			all = append(all, leadership{term{by, t.Assignment(p.number).Epoch}, t.Partitions[p.number]})
		}
	}
	return all
}

// unexpected returns an error that no fault explains.
func (l leadership) unexpected(what string, err error) error {
	retriable := []error{tiering.ErrClosed, tiering.ErrUnavailable, tiering.ErrTooFewReplicas, context.DeadlineExceeded, context.Canceled}
	if l.by.w.cramped {
		retriable = append(retriable, tiering.ErrDiskFull)
	}
	if err == nil || l.by.crashed.Load() || l.by.failing.Load() || slices.ContainsFunc(retriable, func(target error) bool { return errors.Is(err, target) }) {
		return nil
	}
	return fmt.Errorf("%s on %s: %w", what, l.by.name, err)
}

// producer is the identity under which batches are retried.
type producer struct {
	id       int64
	sequence int32
	// last is its newest acknowledged record, and epoch that of the leader which acknowledged it.
	last  *entry
	epoch int32
}

// stamp makes a batch the producer's.
func (pr *producer) stamp(b record.Batch) {
	const crcAt, coveredAt, producerAt = 17, 21, 43
	binary.BigEndian.PutUint64(b[producerAt:], uint64(pr.id))
	binary.BigEndian.PutUint16(b[producerAt+8:], 0)
	binary.BigEndian.PutUint32(b[producerAt+10:], uint32(pr.sequence))
	binary.BigEndian.PutUint32(b[crcAt:], crc32.Checksum(b[coveredAt:], crc32.MakeTable(crc32.Castagnoli)))
}

// newBatch makes records. Each carries its id in a header, which a tombstone has too.
func (w *world) newBatch(p *partition, r *rand.Rand) (entries []*entry, b record.Batch) {
	var records []record.Record
	w.locked(func() {
		for range 1 + r.IntN(maxBatch) {
			w.records++
			e := &entry{p: p, id: w.records, key: fmt.Sprint("k", r.IntN(20)), tombstone: r.IntN(4) == 0, mishaps: w.atStart()}
			entries, p.entries, p.byID[e.id] = append(entries, e), append(p.entries, e), e
			records = append(records, record.Record{
				Key: []byte(e.key), Value: e.value(), Timestamp: time.Now().UnixMilli(),
				Headers: []record.Header{{Key: "id", Value: fmt.Append(nil, e.id)}},
			})
		}
	})
	b, err := record.Build(record.None, records)
	w.report(err)
	return entries, b
}

// produce sends one batch at a time: with acks=all until it is acknowledged, or with acks=1 once.
func (w *world) produce(p *partition, r *rand.Rand) {
	pr := producer{id: r.Int64()}
	pauses := []time.Duration{time.Millisecond, 40 * time.Millisecond, 600 * time.Millisecond, 4 * time.Second}
	if p.topic.busy {
		pauses = []time.Duration{100 * time.Millisecond}
	}
	for w.sleep(between(r, 0, oneOf(r, pauses...))) {
		if w.quiet.Load() {
			continue
		}
		entries, batch := w.newBatch(p, r)
		if r.IntN(4) == 0 {
			w.report(w.send(p, r, entries, batch, false).refusal)
			continue
		}
		pr.stamp(batch)
		outcome := w.send(p, r, entries, batch, true)
		for !outcome.acked && outcome.refusal == nil && w.sleep(between(r, 0, 400*time.Millisecond)) {
			outcome = w.send(p, r, entries, batch, true)
		}
		if outcome.acked {
			pr.sequence, pr.last, pr.epoch = pr.sequence+int32(len(entries)), entries[0], outcome.epoch
			continue
		}
		// A gap in the sequence is how a producer learns of a loss, or of a deposed leader.
		w.locked(func() {
			if !errors.Is(outcome.refusal, hot.ErrOutOfOrderSequence) || pr.last == nil || pr.last.owed() && outcome.epoch >= pr.epoch {
				w.report(outcome.refusal)
			}
		})
		pr = producer{id: r.Int64()}
	}
}

type outcome struct {
	term
	acked bool
	// refusal is an error that a retry would not cure.
	refusal error
}

func (w *world) send(p *partition, r *rand.Rand, entries []*entry, batch record.Batch, all bool) outcome {
	leaders := w.leaders(p)
	if len(leaders) == 0 {
		return outcome{}
	}
	l, promised := oneOf(r, leaders...), nothing
	ctx, cancel := context.WithTimeout(w.ctx, requestTimeout)
	defer cancel()
	var receipt tiering.Receipt
	var err error
	if batch = slices.Clone(batch); all {
		promised, err = acknowledged, l.log.CheckInSync(batch)
	}
	if err == nil {
		receipt, err = l.log.Append(ctx, batch)
	}
	if err == nil {
		if keep := p.topic.keep; keep > 0 {
			w.locked(func() { p.trimmedTo = max(p.trimmedTo, receipt.End+maxBatch-keep) })
		}
		err = l.log.Await(ctx, receipt, all)
	}
	if !errors.Is(err, tiering.ErrTooFewReplicas) || receipt.End > 0 {
		w.say("%v: %s in epoch %d takes record %d at %d to %d, all: %t: %v", p, l.by.name, l.epoch, entries[0].id, receipt.Base, receipt.End, all, err)
	}
	if err != nil {
		return outcome{term: l.term, refusal: l.unexpected(fmt.Sprint("append to ", p), err)}
	}
	w.locked(func() {
		for i, e := range entries {
			w.report(p.found(e, place{receipt.Base + int64(i), receipt.Epoch}, l.term, promised))
			e.ackedAt = time.Now()
		}
	})
	return outcome{term: l.term, acked: true}
}

// read passes the records that a query selects to the model, and to visit.
func (w *world) read(ctx context.Context, p *partition, l leadership, q tiering.Query, promised level, visit func(sighting)) error {
	for r, err := range l.log.Records(ctx, q) {
		if err != nil {
			return err
		}
		id, err := strconv.Atoi(string(r.Headers[0].Value))
		s := sighting{at: place{r.Offset, r.Epoch}}
		w.locked(func() {
			if s.entry = p.byID[id]; err != nil || s.entry == nil || s.key != string(r.Key) || !bytes.Equal(s.value(), r.Value) {
				err = fmt.Errorf("%v: offset %d holds a record that was not appended: %q", p, r.Offset, r.Headers[0].Value)
			} else {
				w.report(p.found(s.entry, s.at, l.term, promised))
			}
		})
		if err != nil {
			return err
		}
		visit(s)
	}
	return nil
}

// consume follows the end of a log, so that whatever becomes visible is seen at
// once. It may be told of truncation only if the last record that it saw may be lost.
func (w *world) consume(p *partition, r *rand.Rand) {
	last := sighting{at: place{-1, -1}}
	var seenIn int32
	for w.sleep(between(r, 0, 300*time.Millisecond)) {
		// As Kafka's clients do, it never goes back to an older leader.
		leaders := slices.DeleteFunc(w.leaders(p), func(l leadership) bool { return l.epoch < seenIn })
		if len(leaders) == 0 {
			continue
		}
		l := oneOf(r, leaders...)
		ctx, cancel := context.WithTimeout(w.ctx, requestTimeout)
		err := w.read(ctx, p, l, tiering.Query{From: last.at.offset + 1, Epoch: last.at.epoch, To: -1, Follow: true}, visible, func(s sighting) { last, seenIn = s, l.epoch })
		cancel()
		if errors.Is(err, tiering.ErrTruncated) || errors.Is(err, tiering.ErrOutOfRange) {
			w.locked(func() {
				if last.at.offset < p.trimmedTo || last.entry != nil && (!last.owed() || last.place != last.at) {
					err = nil
				}
			})
			last = sighting{at: place{l.log.Status().Start - 1, -1}}
		}
		w.report(l.unexpected(fmt.Sprint("following ", p), err))
	}
}
