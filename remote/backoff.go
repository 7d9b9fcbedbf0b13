package remote

import (
	"context"
	"sync"
	"time"
)

const (
	// A call pauses between its own attempts, doubling from minRetryPause.
	minRetryPause = 25 * time.Millisecond
	maxRetryPause = 500 * time.Millisecond

	// After outageFailures failures in a row, requests of that kind take turns.
	// The gap between turns doubles from minRetryPause up to maxRetryPause.
	outageFailures = 5

	// staleFailure is how long a failure that nobody retries counts against
	// the health of a bucket that is answering other requests.
	staleFailure = 2 * time.Minute
)

// requestKind groups the requests that fail together. Stores grant permissions
// and throttle by kind, so the failures of one kind never hold up another.
type requestKind uint8

const (
	kindRead requestKind = iota
	kindWrite
	kindList
	kindDelete
	requestKinds
)

// backoff paces all callers of a bucket. In an outage it lets through at most
// two requests of a kind per maxRetryPause, however many callers wait, and the
// first success releases them all.
type backoff struct {
	mu          sync.Mutex
	lanes       [requestKinds]backoffLane
	lastSuccess time.Time
}

type backoffLane struct {
	failures  int // in a row
	err       error
	failedAt  time.Time
	advanced  bool          // the last failure was of a read that got further first
	recovered chan struct{} // closed by the success that ends an outage; nil outside one

	// First attempts and retries take turns separately, so that calls stuck on
	// keys that always fail cannot starve a call that would succeed.
	nextFirst, nextRetry time.Time
}

// retryPause is the pause after n earlier ones.
func retryPause(n int) time.Duration {
	return min(minRetryPause<<min(n, 16), maxRetryPause)
}

// await returns nil when a request may be sent. If another caller gets the next
// turn, it returns the failure that the outage last showed.
func (b *backoff) await(ctx context.Context, kind requestKind, retry bool) error {
	wait, recovered, err := b.takeTurn(kind, retry)
	if err == nil {
		return nil
	}
	select {
	case <-recovered:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(wait):
		_, _, err = b.takeTurn(kind, retry)
		return err
	}
}

// takeTurn claims a turn, or returns the last failure and what to wait for.
func (b *backoff) takeTurn(kind requestKind, retry bool) (time.Duration, <-chan struct{}, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	lane := &b.lanes[kind]
	if lane.recovered == nil {
		return 0, nil, nil
	}
	next := &lane.nextFirst
	if retry {
		next = &lane.nextRetry
	}
	if wait := time.Until(*next); wait > 0 {
		return wait, lane.recovered, lane.err
	}
	*next = time.Now().Add(retryPause(lane.failures - outageFailures))
	return 0, nil, nil
}

// failed records a failure and reports whether it begins an outage.
func (b *backoff) failed(kind requestKind, err error, advanced bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	lane := &b.lanes[kind]
	lane.failures++
	lane.err, lane.failedAt, lane.advanced = err, time.Now(), advanced
	if lane.failures != outageFailures {
		return false
	}
	lane.recovered = make(chan struct{})
	return true
}

// advancing reports whether the bucket still delivers bytes between its failures.
func (b *backoff) advancing(kind requestKind) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lanes[kind].advanced
}

// succeeded records an answer and reports whether it ends an outage.
func (b *backoff) succeeded(kind requestKind) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	recovered := b.lanes[kind].recovered
	b.lanes[kind], b.lastSuccess = backoffLane{}, time.Now()
	if recovered == nil {
		return false
	}
	close(recovered)
	return true
}

// health returns the latest failure that still counts.
func (b *backoff) health() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	var err error
	since := b.lastSuccess.Add(-staleFailure)
	for _, lane := range b.lanes {
		if lane.err != nil && lane.failedAt.After(since) {
			err, since = lane.err, lane.failedAt
		}
	}
	return err
}
