package memstore

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
)

// What every Store promises is tested in package etcd, on this one too. These
// tests cover the faults.

var errInjected = errors.New("injected")

func count(t *testing.T, s *Server) int {
	t.Helper()
	synctest.Wait()
	entries, _, err := s.Connect(nil).Load(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}

func put(t *testing.T, s *Server, key string, lease cluster.Lease) {
	t.Helper()
	if made, err := s.Connect(nil).Swap(t.Context(), cluster.Guard{}, cluster.Write{Key: key, Value: []byte("v"), Lease: lease}); err != nil || !made[0] {
		t.Fatal(made, err)
	}
}

func TestFailedWrites(t *testing.T) {
	for name, c := range map[string]struct {
		fault      Fault
		now, later int
	}{
		"refused":    {Fault{Err: errInjected}, 0, 0},
		"reply lost": {Fault{Err: errInjected, Applied: true}, 1, 1},
		"late":       {Fault{Err: errInjected, ApplyAfter: time.Second}, 0, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := New()
			defer s.Close()
			_, err := s.Connect(func(string) Fault { return c.fault }).Swap(t.Context(), cluster.Guard{}, cluster.Write{Key: "k", Value: []byte("v")})
			now := count(t, s)
			time.Sleep(time.Second)
			if later := count(t, s); !errors.Is(err, errInjected) || now != c.now || later != c.later {
				t.Errorf("%s: %v, with %d keys and then %d", name, err, now, later)
			}
		})
	}
}

func TestLeasesOutliveAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New()
		defer s.Close()
		store := s.Connect(nil)
		lease, _ := store.Grant(t.Context(), 3*time.Second)
		put(t, s, "k", lease)
		time.Sleep(2 * time.Second)
		s.Stop()
		if err := store.Renew(t.Context(), lease); !errors.Is(err, errDown) {
			t.Fatalf("renewal in an outage: %v", err)
		}
		s.Start()
		time.Sleep(3*time.Second - 1)
		if count(t, s) != 1 {
			t.Fatal("the lease did not get its full ttl")
		}
		time.Sleep(time.Nanosecond)
		if count(t, s) != 0 {
			t.Fatal("the lease did not expire")
		}
	})
}

func TestFaultsOfARunningWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New()
		defer s.Close()
		put(t, s, "a", 0)
		faults := map[string]Fault{Deliver: {Delay: time.Minute}}
		start := time.Now()
		err := s.Connect(func(op string) Fault { return faults[op] }).Watch(t.Context(), firstRevision, func(changes []cluster.Entry) {
			if changes[0].Key != "a" || time.Since(start) != time.Minute {
				t.Fatalf("got %v after %v", changes, time.Since(start))
			}
			faults[Deliver] = Fault{Err: errInjected}
			put(t, s, "b", 0)
		})
		if !errors.Is(err, errInjected) {
			t.Fatal(err)
		}
	})
}
