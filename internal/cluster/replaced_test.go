package cluster_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

type swap struct {
	guard  cluster.Guard
	writes []cluster.Write
}

// recordingStore keeps the swaps of all but members' own entries.
type recordingStore struct {
	cluster.Store
	mu    *sync.Mutex
	swaps *[]swap
}

func (s recordingStore) Swap(ctx context.Context, guard cluster.Guard, writes ...cluster.Write) ([]bool, error) {
	if !strings.HasPrefix(writes[0].Key, "members/") {
		s.mu.Lock()
		*s.swaps = append(*s.swaps, swap{guard, slices.Clone(writes)})
		s.mu.Unlock()
	}
	return s.Store.Swap(ctx, guard, writes...)
}

func (r *rig) entries() map[string]cluster.Entry {
	entries, _, err := r.Etcd.Connect(nil).Load(r.t.Context())
	r.must(err)
	byKey := map[string]cluster.Entry{}
	for _, e := range entries {
		byKey[e.Key] = e
	}
	return byKey
}

func (r *rig) deleteKeys() {
	var deletes []cluster.Write
	for key, e := range r.entries() {
		deletes = append(deletes, cluster.Write{Key: key, Version: e.Version})
	}
	made, err := r.Etcd.Connect(nil).Swap(r.t.Context(), cluster.Guard{}, deletes...)
	if err != nil || slices.Contains(made, false) {
		r.t.Fatalf("deleted %v: %v", made, err)
	}
}

// Such a write would leave a partition with an epoch below its manifest's, and so without a leader.
func TestALateWriteChangesNothingInAnEmptiedEtcd(t *testing.T) {
	for name, empty := range map[string]func(*rig){"replaced": func(r *rig) { r.Etcd.Wipe() }, "keys deleted": (*rig).deleteKeys} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, 0, nil, func(r *rig) {
				var mu sync.Mutex
				var swaps []swap
				r.adjust = func(o *cluster.Options) { o.Store = recordingStore{o.Store, &mu, &swaps} }
				for id := range int32(3) {
					r.Start(id)
				}
				_, err := r.engine(0).CreateTopic(topicName, nil, false)
				r.must(err)
				r.AwaitInSync()
				r.append(5)
				r.moveTo(2, 1, 0)
				synctest.Wait()
				mu.Lock()
				late := slices.Clone(swaps)
				mu.Unlock()
				if len(late) < 4 {
					r.t.Fatalf("only %d swaps were recorded", len(late))
				}

				empty(r)
				for range 100 {
					for _, s := range late {
						now := r.entries()
						for i, w := range s.writes {
							s.writes[i].Version = now[w.Key].Version // as it may be by chance
						}
						if _, err := r.Etcd.Connect(nil).Swap(r.t.Context(), s.guard, s.writes...); !errors.Is(err, cluster.ErrExpired) {
							r.t.Fatalf("a late write of %s gave %v", s.writes[0].Key, err)
						}
					}
					time.Sleep(100 * time.Millisecond)
				}
				r.AwaitInSync()
				r.append(3)
				r.expect()
			})
		})
	}
}

func TestAChangeWorkedOutBeforeEtcdWasReplacedIsRefused(t *testing.T) {
	inCluster(t, 3, nil, func(r *rig) {
		r.append(5)
		replace := sync.OnceFunc(func() {
			r.Etcd.Wipe()
			time.Sleep(10 * time.Second)
			r.AwaitInSync()
		})
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
		defer cancel()
		err := r.Node(0).Change(ctx, r.topic(0), 0, func(a replication.Assignment, _ replication.Members) (replication.Assignment, error) {
			replace()
			return a, nil
		})
		if !errors.Is(err, cluster.ErrExpired) {
			r.t.Errorf("the change gave %v", err)
		}
		r.append(3)
		r.expect()
	})
}

// stalledStore holds up a watch between its load and its start.
type stalledStore struct {
	cluster.Store
	resume <-chan struct{}
}

func (s stalledStore) Watch(ctx context.Context, after int64, apply func([]cluster.Entry)) error {
	select {
	case <-s.resume:
	case <-ctx.Done():
	}
	return s.Store.Watch(ctx, after, apply)
}

func TestAViewOfTwoEtcdsIsLoadedAgain(t *testing.T) {
	inCluster(t, 2, nil, func(r *rig) {
		r.append(5)
		resume := make(chan struct{})
		r.adjust = func(o *cluster.Options) { o.Store = stalledStore{o.Store, resume} }
		r.Start(2)
		synctest.Wait()
		store := r.Etcd.Connect(nil)
		_, revision, err := store.Load(r.t.Context())
		r.must(err)

		// The new etcd has other users, so the watch finds the revision that it asks for.
		r.Etcd.Wipe()
		for range revision {
			_, err := store.Swap(r.t.Context(), cluster.Guard{}, cluster.Write{Key: "other", Value: []byte("v"), Version: r.entries()["other"].Version})
			r.must(err)
		}
		close(resume)
		time.Sleep(5 * time.Second)
		r.AwaitInSync()
		r.append(3)
		r.expect()
	})
}

// pausedStore hears nothing of etcd from when paused is set until resume is
// closed. Its loads are slow, so that a renewal comes before the next one ends.
type pausedStore struct {
	cluster.Store
	paused *atomic.Bool
	resume <-chan struct{}
}

func (s pausedStore) wait() {
	if s.paused.Load() {
		<-s.resume
	}
}

func (s pausedStore) Renew(ctx context.Context, lease cluster.Lease) error {
	if s.paused.Load() {
		return context.DeadlineExceeded
	}
	return s.Store.Renew(ctx, lease)
}

func (s pausedStore) Watch(ctx context.Context, after int64, apply func([]cluster.Entry)) error {
	defer s.wait()
	return s.Store.Watch(ctx, after, func(entries []cluster.Entry) {
		if !s.paused.Load() {
			apply(entries)
		}
	})
}

func (s pausedStore) Load(ctx context.Context) ([]cluster.Entry, int64, error) {
	s.wait()
	time.Sleep(200 * time.Millisecond)
	return s.Store.Load(ctx)
}

// Each is its etcd's first key, so the entries of the two processes have the same version.
func TestAPausedNodeLeavesItsReplacementSeated(t *testing.T) {
	inCluster(t, 0, nil, func(r *rig) {
		var paused atomic.Bool
		resume := make(chan struct{})
		r.adjust = func(o *cluster.Options) { o.Store = pausedStore{o.Store, &paused, resume} }
		r.Start(0)
		r.AwaitInSync()
		old := r.Node(0)
		defer func() { _ = old.Close(context.Background()) }() // it has been ousted
		paused.Store(true)
		time.Sleep(3 * time.Second)

		r.Etcd.Wipe()
		r.adjust = func(o *cluster.Options) { o.Engine.FS = memfs.New(0) }
		r.Start(0)
		paused.Store(false)
		close(resume)
		time.Sleep(time.Minute)
		if err := r.engine(0).Err(); err != nil || old.Engine().Err() == nil {
			r.t.Errorf("the replacement has error %v and the old process %v, but only that one should have stopped", err, old.Engine().Err())
		}
	})
}
