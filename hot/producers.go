package hot

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/tierlog/tierlog/record"
)

const (
	// producerWindow is how many batches of a producer are remembered: as many as it may have in flight.
	producerWindow = 5
	// maxProducers bounds the producers remembered for one partition.
	maxProducers = 10_000
	// producerExpiry is how long after its last append a producer is remembered.
	producerExpiry = 24 * time.Hour
)

// producers is the state of a partition's idempotent producers, by id. The nil map is empty.
type producers map[int64]*producer

type producer struct {
	epoch   int16
	count   int
	seen    int64                     // the time of its last append
	batches [producerWindow]sentBatch // oldest first
}

type sentBatch struct {
	lastOffset   int64
	lastSequence int32
	delta        int32 // from the first offset to the last
}

func idempotent(b record.Batch) bool { return b.ProducerID() >= 0 && b.BaseSequence() >= 0 }

// addSequence adds to a sequence number, which wraps to 0 after the greatest int32.
func addSequence(sequence, n int32) int32 { return (sequence + n) & math.MaxInt32 }

func sent(b record.Batch) sentBatch {
	delta := int32(b.EndOffset() - 1 - b.BaseOffset())
	return sentBatch{lastOffset: b.EndOffset() - 1, lastSequence: addSequence(b.BaseSequence(), delta), delta: delta}
}

func (p *producer) expired(now int64) bool { return p.seen < now-producerExpiry.Milliseconds() }

// check decides whether b is its producer's next batch, a retry, or neither.
// As in Kafka, a producer that is not remembered may start at any sequence.
func (ps producers) check(b record.Batch, now int64) (Appended, error) {
	p := ps[b.ProducerID()]
	if p == nil || p.expired(now) {
		return Appended{}, nil
	}
	if b.ProducerEpoch() < p.epoch {
		return Appended{}, fmt.Errorf("%w: producer %d sent epoch %d after %d", ErrProducerEpoch, b.ProducerID(), b.ProducerEpoch(), p.epoch)
	}
	var want int32
	if b.ProducerEpoch() == p.epoch {
		this := sent(b)
		for _, old := range p.batches[:p.count] {
			if old.lastSequence == this.lastSequence && old.delta == this.delta {
				return Appended{Base: old.lastOffset - int64(old.delta), End: old.lastOffset + 1, Duplicate: true}, nil
			}
		}
		want = addSequence(p.batches[p.count-1].lastSequence, 1)
	}
	if b.BaseSequence() != want {
		return Appended{}, fmt.Errorf("%w: producer %d sent %d, expected %d", ErrOutOfOrderSequence, b.ProducerID(), b.BaseSequence(), want)
	}
	return Appended{}, nil
}

// Knows reports whether the log remembers a batch of a producer.
func (l *Log) Knows(producerID int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.producers[producerID] != nil
}

// add notes a batch that is in the log.
func (ps *producers) add(b record.Batch, now int64) {
	if idempotent(b) {
		ps.remember(b.ProducerID(), b.ProducerEpoch(), sent(b), now)
	}
}

func (ps *producers) remember(id int64, epoch int16, b sentBatch, now int64) {
	p := (*ps)[id]
	if p == nil {
		if *ps == nil {
			*ps = producers{}
		}
		if len(*ps) >= maxProducers {
			ps.forgetOldest()
		}
		p = new(producer)
		(*ps)[id] = p
	}
	switch {
	case p.epoch != epoch, p.expired(now):
		p.count = 0
	case p.count == producerWindow:
		p.count = copy(p.batches[:], p.batches[1:])
	}
	p.epoch, p.seen, p.batches[p.count] = epoch, now, b
	p.count++
}

// forgetOldest drops the eighth that wrote longest ago, so that sorting is rare.
func (ps producers) forgetOldest() {
	last := func(id int64) int64 { return ps[id].batches[ps[id].count-1].lastOffset }
	ids := slices.SortedFunc(maps.Keys(ps), func(a, b int64) int { return cmp.Compare(last(a), last(b)) })
	for _, id := range ids[:len(ids)/8] {
		delete(ps, id)
	}
}
