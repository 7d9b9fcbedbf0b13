package etcd

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/etcd/etcdtest"
)

const patience = 30 * time.Second

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func open(t *testing.T, o Options, servers ...*etcdtest.Server) *Store {
	for _, s := range servers {
		o.Endpoints = append(o.Endpoints, s.Address)
	}
	store, err := Open(o)
	check(t, err)
	t.Cleanup(store.Close)
	return store
}

func ready[S cluster.Store](t *testing.T, store S) S {
	t.Helper()
	eventually(t, func() error {
		_, _, err := store.Load(t.Context())
		return err
	})
	return store
}

func load(t *testing.T, store cluster.Store) (map[string]cluster.Entry, int64) {
	t.Helper()
	entries, revision, err := store.Load(t.Context())
	check(t, err)
	byKey := map[string]cluster.Entry{}
	for _, e := range entries {
		byKey[e.Key] = e
	}
	if len(byKey) != len(entries) {
		t.Fatalf("%d entries for %d keys", len(entries), len(byKey))
	}
	return byKey, revision
}

func put(key, value string) cluster.Write { return cluster.Write{Key: key, Value: []byte(value)} }

// write fails the test unless every write is made.
func write(t *testing.T, store cluster.Store, writes ...cluster.Write) {
	t.Helper()
	made, err := store.Swap(t.Context(), cluster.Guard{}, writes...)
	if err != nil || len(made) != len(writes) || slices.Contains(made, false) {
		t.Fatalf("made %v: %v", made, err)
	}
}

type watcher struct {
	t       *testing.T
	changes chan []cluster.Entry
	ended   chan error
}

func watch(t *testing.T, store cluster.Store, after int64) watcher {
	w := watcher{t, make(chan []cluster.Entry, 1000), make(chan error, 1)}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	go func() {
		defer cancel()
		if err := store.Watch(ctx, after, func(changes []cluster.Entry) { w.changes <- changes }); ctx.Err() == nil {
			w.ended <- err
		}
		close(w.ended)
	}()
	return w
}

func (w watcher) next() []cluster.Entry {
	w.t.Helper()
	select {
	case changes := <-w.changes:
		return changes
	case err := <-w.ended:
		w.t.Fatalf("the watch ended with no change: %v", err)
		return nil
	}
}

// fails waits for the watch to end by itself, with nothing more delivered.
func (w watcher) fails() {
	w.t.Helper()
	if err := <-w.ended; err == nil || len(w.changes) > 0 {
		w.t.Fatalf("the watch should have failed, but gave %d deliveries and %v", len(w.changes), err)
	}
}

// running returns a watch that is known to have reached the server.
func running(t *testing.T, store cluster.Store, key string) watcher {
	t.Helper()
	_, revision := load(t, store)
	w := watch(t, store, revision)
	write(t, store, put(key, "v"))
	w.next()
	return w
}
