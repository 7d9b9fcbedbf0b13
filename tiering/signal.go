package tiering

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// signal wakes one goroutine. Sends never block, and several count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() { nudge(s) }

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// sleep waits for d to pass or for a signal, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration, wake signal) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-wake:
	case <-timer.C:
	}
	return ctx.Err() == nil
}

// inParallel calls work for each i below n, at most limit at a time.
func inParallel(n, limit int, work func(i int)) {
	if n == 1 {
		work(0)
		return
	}
	var g errgroup.Group
	g.SetLimit(limit)
	for i := range n {
		g.Go(func() error { work(i); return nil })
	}
	_ = g.Wait() // work returns no error
}

// raise lifts v to at least to.
func raise(v *atomic.Int64, to int64) {
	for old := v.Load(); old < to && !v.CompareAndSwap(old, to); old = v.Load() {
	}
}
