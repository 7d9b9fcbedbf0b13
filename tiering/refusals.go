package tiering

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/record"
)

// maxRefusals bounds the producers that one log remembers having turned away.
const maxRefusals = 1024

// refusals keeps an idempotent producer's batches in order while the log is
// turning batches away. A producer that the log does not know may begin at any
// sequence, so its second batch could otherwise overtake the retry of its first.
type refusals struct {
	// count lets an append skip the mutex when there are none.
	count atomic.Int32

	mu sync.Mutex
	// awaited is the sequence of each producer's first refused batch.
	awaited map[producer]int32
}

type producer struct {
	id    int64
	epoch int16
}

func producerOf(batches []record.Batch) (producer, bool) {
	if len(batches) != 1 || len(batches[0]) < record.HeaderSize || batches[0].ProducerID() < 0 {
		return producer{}, false
	}
	return producer{batches[0].ProducerID(), batches[0].ProducerEpoch()}, true
}

// add notes a refusal that the producer will answer with a retry.
func (r *refusals) add(batches []record.Batch) {
	p, ok := producerOf(batches)
	if !ok {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.awaited == nil || len(r.awaited) >= maxRefusals {
		r.awaited = map[producer]int32{}
	}
	if _, known := r.awaited[p]; !known {
		r.awaited[p] = batches[0].BaseSequence()
	}
	r.count.Store(int32(len(r.awaited)))
}

// check fails for a batch that would overtake a refused one. Once the log knows
// the producer it keeps the order itself: another leader may have taken the batch.
func (r *refusals) check(batches []record.Batch, local *hot.Log) error {
	p, ok := producerOf(batches)
	if !ok || r.count.Load() == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	awaited, known := r.awaited[p]
	// Sequences wrap at 2^31; the nearer half of the circle counts as ahead.
	if ahead := (batches[0].BaseSequence() - awaited) << 1; known && ahead > 0 && !local.Knows(p.id) {
		return fmt.Errorf("%w: sequence %d was refused and has not come again", hot.ErrOutOfOrderSequence, awaited)
	} else if ahead >= 0 {
		delete(r.awaited, p)
		r.count.Store(int32(len(r.awaited)))
	}
	return nil
}
