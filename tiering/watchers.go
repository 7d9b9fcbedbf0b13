package tiering

import (
	"slices"
	"sync"
	"sync/atomic"
)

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
