package tiering

import (
	"context"
	"slices"
	"sync"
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

// watchers are the channels that want to hear of a log's changes.
type watchers struct {
	// count lets an append skip the mutex when nobody is watching.
	count atomic.Int32

	mu    sync.Mutex
	wakes []chan<- struct{}
	calls []*func()
}

// call is for a watcher that needs to know which log has changed.
func (w *watchers) call(changed func()) (stop func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls = append(w.calls, &changed)
	w.count.Add(1)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.calls = slices.DeleteFunc(w.calls, func(f *func()) bool { return f == &changed })
		w.count.Add(-1)
	}
}

func (w *watchers) add(wake chan<- struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wakes = append(w.wakes, wake)
	w.count.Add(1)
}

func (w *watchers) remove(wake chan<- struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.Index(w.wakes, wake); i >= 0 {
		w.wakes = slices.Delete(w.wakes, i, i+1)
		w.count.Add(-1)
	}
}

func (w *watchers) notify() {
	if w.count.Load() == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, wake := range w.wakes {
		nudge(wake)
	}
	for _, changed := range w.calls {
		(*changed)()
	}
}

// raise lifts v to at least to.
func raise(v *atomic.Int64, to int64) {
	for old := v.Load(); old < to && !v.CompareAndSwap(old, to); old = v.Load() {
	}
}
