package etcd

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/etcd/etcdtest"
	"github.com/tierlog/tierlog/internal/cluster/memstore"
)

// A subject is an empty store, and what can be done to the server behind it.
type subject struct {
	cluster.Store
	compact, replace, restart func()
}

func inMemory(t *testing.T) subject {
	s := memstore.New()
	t.Cleanup(s.Close)
	return subject{s.Connect(nil), s.Compact, s.Wipe, func() { s.Stop(); s.Start() }}
}

func onEtcd(t *testing.T) subject {
	s := etcdtest.Start(t, 1, "http")[0]
	store := ready(t, open(t, Options{Prefix: "tierlog"}, s))
	compact := func() {
		_, revision := load(t, store)
		_, err := store.members[0].client.Compact(t.Context(), revision, clientv3.WithCompactPhysical())
		check(t, err)
	}
	return subject{store, compact, s.Replace, func() { s.Kill(); s.Start() }}
}

func TestContract(t *testing.T) {
	t.Parallel()
	for kind, start := range map[string]func(*testing.T) subject{"memstore": inMemory, "etcd": onEtcd} {
		for name, test := range map[string]func(*testing.T, subject){
			"conditions": testConditions, "guard": testGuard, "race": testRace, "large": testLarge, "watch": testWatch,
			"leases": testLeases, "expiry": testExpiry, "compaction": testCompaction, "loss": testLoss,
		} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				t.Parallel()
				test(t, start(t))
			})
		}
	}
}

func testConditions(t *testing.T, s subject) {
	write(t, s)
	write(t, s, put("changed", "1"), put("deleted", "1"), put("kept", "1"), put("taken", "1"))
	_, first := load(t, s)
	made, err := s.Swap(t.Context(), cluster.Guard{},
		cluster.Write{Key: "changed", Value: []byte("2"), Version: first},
		put("taken", "2"),
		cluster.Write{Key: "deleted", Version: first},
		cluster.Write{Key: "kept", Version: first - 1},
		put("empty", ""),
		cluster.Write{Key: "absent", Value: []byte("2"), Version: first},
		cluster.Write{Key: "never"},
	)
	if want := []bool{true, false, true, false, true, false, true}; err != nil || !slices.Equal(made, want) {
		t.Fatalf("made %v, want %v: %v", made, want, err)
	}
	got, second := load(t, s)
	if diff := cmp.Diff(map[string]cluster.Entry{
		"changed": {Key: "changed", Value: []byte("2"), Version: second, Created: first},
		"empty":   {Key: "empty", Value: []byte{}, Version: second, Created: second},
		"kept":    {Key: "kept", Value: []byte("1"), Version: first, Created: first},
		"taken":   {Key: "taken", Value: []byte("1"), Version: first, Created: first},
	}, got); diff != "" || second <= first {
		t.Error(diff, first, second)
	}
	if _, err := s.Swap(t.Context(), cluster.Guard{}, put("twice", "1"), put("twice", "2")); err == nil {
		t.Error("a key was written twice in one swap")
	}
}

func testRace(t *testing.T, s subject) {
	var winners atomic.Int32
	var racers sync.WaitGroup
	for range 8 {
		racers.Go(func() {
			if made, err := s.Swap(t.Context(), cluster.Guard{}, put("k", "v")); err != nil {
				t.Error(err)
			} else if made[0] {
				winners.Add(1)
			}
		})
	}
	if racers.Wait(); winners.Load() != 1 {
		t.Errorf("%d winners", winners.Load())
	}
}

// testLarge passes etcd's limits on a transaction, and gRPC's default for a message.
func testLarge(t *testing.T, s subject) {
	_, empty := load(t, s)
	var writes []cluster.Write
	for i := range pageKeys + 1 {
		writes = append(writes, put(fmt.Sprint("small/", i), "v"))
	}
	for i := range 12 {
		writes = append(writes, put(fmt.Sprint("large/", i), strings.Repeat("v", 400<<10)))
	}
	write(t, s, writes...)
	if got, _ := load(t, s); len(got) != len(writes) {
		t.Errorf("loaded %d of %d keys", len(got), len(writes))
	}
	w := watch(t, s, empty)
	for rest := writes; len(rest) > 0; {
		for _, e := range w.next() {
			if e.Key != rest[0].Key {
				t.Fatalf("got %s, want %s", e.Key, rest[0].Key)
			}
			rest = rest[1:]
		}
	}
}

func testWatch(t *testing.T, s subject) {
	write(t, s, put("old", "v"))
	_, after := load(t, s)
	write(t, s, put("a", "1"), put("b", ""))
	w := watch(t, s, after)
	want := []cluster.Entry{
		{Key: "a", Value: []byte("1"), Version: after + 1, Created: after + 1},
		{Key: "b", Value: []byte{}, Version: after + 1, Created: after + 1},
	}
	if diff := cmp.Diff(want, w.next()); diff != "" {
		t.Error(diff)
	}
	write(t, s, cluster.Write{Key: "old", Version: after})
	if diff := cmp.Diff([]cluster.Entry{{Key: "old", Version: after + 2}}, w.next()); diff != "" {
		t.Error(diff)
	}
}

func leased(t *testing.T, s cluster.Store, key string, ttl time.Duration) cluster.Lease {
	t.Helper()
	lease, err := s.Grant(t.Context(), ttl)
	check(t, err)
	write(t, s, cluster.Write{Key: key, Value: []byte("v"), Lease: lease})
	return lease
}

func testLeases(t *testing.T, s subject) {
	lease := leased(t, s, "member", time.Minute)
	w := running(t, s, "unleased")
	s.restart()
	w.fails()
	got, _ := load(t, ready(t, s))
	if got["member"].Lease != lease {
		t.Errorf("got %+v", got)
	}
	check(t, s.Renew(t.Context(), lease))

	check(t, s.Revoke(t.Context(), lease))
	check(t, s.Revoke(t.Context(), lease))
	if err := s.Renew(t.Context(), lease); !errors.Is(err, cluster.ErrExpired) {
		t.Errorf("renewing it: %v", err)
	}
	if _, err := s.Swap(t.Context(), cluster.Guard{}, cluster.Write{Key: "late", Value: []byte("v"), Lease: lease}); !errors.Is(err, cluster.ErrExpired) {
		t.Errorf("writing on it: %v", err)
	}
	if got, _ := load(t, s); len(got) != 1 || got["unleased"].Value == nil {
		t.Errorf("got %+v", got)
	}
}

func testGuard(t *testing.T, s subject) {
	seat := func(lease cluster.Lease) cluster.Guard {
		write(t, s, cluster.Write{Key: "member", Value: []byte("v"), Lease: lease})
		got, _ := load(t, s)
		return cluster.Guard{Key: "member", Lease: lease, Created: got["member"].Created}
	}
	grant := func() cluster.Lease {
		lease, err := s.Grant(t.Context(), time.Minute)
		check(t, err)
		return lease
	}
	refuses := func(guard cluster.Guard) {
		t.Helper()
		_, err := s.Swap(t.Context(), guard, put("refused", "v"))
		if got, _ := load(t, s); !errors.Is(err, cluster.ErrExpired) || got["refused"].Value != nil {
			t.Fatalf("under %+v got %+v: %v", guard, got, err)
		}
	}
	first := seat(grant())
	made, err := s.Swap(t.Context(), first, cluster.Write{Key: "member", Version: first.Created}, cluster.Write{Key: "absent", Version: 1})
	if err != nil || !slices.Equal(made, []bool{true, false}) {
		t.Fatalf("made %v: %v", made, err)
	}
	refuses(first)
	refuses(cluster.Guard{Key: "member", Lease: first.Lease})
	seat(first.Lease)
	refuses(first)

	s.replace()
	ready(t, s)
	if again := seat(grant()); again.Created != first.Created {
		t.Fatalf("the revisions did not repeat: %+v, then %+v", first, again)
	}
	refuses(first)
}

func testExpiry(t *testing.T, s subject) {
	renewed := leased(t, s, "renewed", 2*time.Second)
	leased(t, s, "forgotten", 2*time.Second)
	eventually(t, func() error {
		check(t, s.Renew(t.Context(), renewed))
		if got, _ := load(t, s); len(got) != 1 || got["renewed"].Value == nil {
			return fmt.Errorf("got %+v", got)
		}
		return nil
	})
}

// testCompaction compacts at a deletion, which older servers then leave out of a watch.
func testCompaction(t *testing.T, s subject) {
	write(t, s, put("a", "v"))
	_, before := load(t, s)
	write(t, s, cluster.Write{Key: "a", Version: before})
	s.compact()
	watch(t, s, before).fails()
	running(t, s, "b")
}

func testLoss(t *testing.T, s subject) {
	lease := leased(t, s, "member", time.Minute)
	w := running(t, s, "a")
	_, before := load(t, s)
	s.replace()
	w.fails()
	if got, revision := load(t, ready(t, s)); len(got) > 0 || revision >= before {
		t.Errorf("got %+v at revision %d", got, revision)
	}
	watch(t, s, before).fails()
	if err := s.Renew(t.Context(), lease); !errors.Is(err, cluster.ErrExpired) {
		t.Errorf("renewing a lost lease: %v", err)
	}
	running(t, s, "a")
}
