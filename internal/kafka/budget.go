package kafka

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// budget bounds the bytes of large frames that all connections hold at once.
// It is granted in the order asked for.
type budget struct {
	limit   int64
	bytes   *semaphore.Weighted
	waiters atomic.Int32
}

func newBudget(limit int64) *budget {
	return &budget{limit: limit, bytes: semaphore.NewWeighted(limit)}
}

// reserve waits for n bytes. A frame above the whole limit runs alone.
func (b *budget) reserve(ctx context.Context, n int) error {
	weight := min(int64(n), b.limit)
	if b.bytes.TryAcquire(weight) {
		return nil
	}
	b.waiters.Add(1)
	defer b.waiters.Add(-1)
	return b.bytes.Acquire(ctx, weight)
}

func (b *budget) release(n int) { b.bytes.Release(min(int64(n), b.limit)) }

// contended reports whether a frame is waiting for its turn.
func (b *budget) contended() bool { return b.waiters.Load() > 0 }
