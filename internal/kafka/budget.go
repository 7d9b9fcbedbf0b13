package kafka

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tierlog/tierlog/internal/pause"
)

// unchargedBytes is what a request may take without a share of a budget, so
// that heartbeats and the like never wait.
const unchargedBytes = 64 << 10

// budget bounds the bytes that all connections hold at once for one purpose.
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

// contended reports whether a request is waiting for its turn.
func (b *budget) contended() bool { return b.waiters.Load() > 0 }

// untilContended returns a context for a request that waits while it holds
// bytes. After contendedSilence, it ends when another waits for its turn.
func (b *budget) untilContended(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	timer := time.AfterFunc(contendedSilence, func() {
		defer cancel()
		for !b.contended() {
			if pause.For(ctx, progressInterval) != nil {
				return
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}

// share is the part of a budget that one request holds. The zero share is empty.
type share struct {
	budget *budget
	bytes  int
}

// take waits for a share of n bytes. No share exceeds three quarters of the
// limit, so the largest run one at a time, yet need not wait for all the small.
func (b *budget) take(ctx context.Context, n int) (share, error) {
	if n <= unchargedBytes {
		return share{}, nil
	}
	n = int(min(int64(n), b.limit-b.limit/4))
	if err := b.reserve(ctx, n); err != nil {
		return share{}, err
	}
	return share{b, n}, nil
}

// tryTake returns an empty share unless n bytes are free and nobody waits.
func (b *budget) tryTake(n int) share {
	if !b.bytes.TryAcquire(int64(n)) {
		return share{}
	}
	return share{b, n}
}

func (s *share) held() bool { return s.bytes > 0 }

// shrink gives back what the share holds beyond n bytes.
func (s *share) shrink(n int) {
	if n < s.bytes {
		s.budget.release(s.bytes - n)
		s.bytes = n
	}
}

func (s *share) release() { s.shrink(0) }
