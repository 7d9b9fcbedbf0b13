package etcd

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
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

// A server is a process of the real etcd.
type server struct {
	t            *testing.T
	address, dir string
	args         []string
	cmd          *exec.Cmd
}

// freeAddresses returns distinct addresses that nothing listens on.
func freeAddresses(t *testing.T, n int) (addresses []string) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}

// startEtcd starts a cluster whose clients use scheme, and does not wait for it.
func startEtcd(t *testing.T, members int, scheme string, flags ...string) (servers []*server) {
	if _, err := exec.LookPath("etcd"); err != nil && os.Getenv("ITEST_REQUIRE") != "1" {
		t.Skip("etcd is not on PATH")
	}
	addresses := freeAddresses(t, 2*members)
	var initial []string
	for i, peer := range addresses[members:] {
		initial = append(initial, fmt.Sprintf("%d=http://%s", i, peer))
	}
	for i, address := range addresses[:members] {
		s := &server{t: t, address: address, dir: t.TempDir()}
		client, peer := scheme+"://"+address, "http://"+addresses[members+i]
		s.args = slices.Concat(flags, []string{
			fmt.Sprint("--name=", i), "--data-dir=" + filepath.Join(s.dir, "data"), "--initial-cluster=" + strings.Join(initial, ","),
			"--listen-client-urls=" + client, "--advertise-client-urls=" + client,
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer,
			"--heartbeat-interval=50", "--election-timeout=500", "--bcrypt-cost=4",
		})
		s.start()
		t.Cleanup(func() {
			if s.kill(); t.Failed() {
				log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
				t.Logf("etcd %s:\n%s", address, log[max(len(log)-2000, 0):])
			}
		})
		servers = append(servers, s)
	}
	return servers
}

func (s *server) start() {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	check(s.t, err)
	defer log.Close()
	s.cmd = exec.Command("etcd", s.args...)
	s.cmd.Stderr = log
	check(s.t, s.cmd.Start())
}

func (s *server) kill() {
	_ = s.cmd.Process.Kill() // it may be dead already
	_ = s.cmd.Wait()
}

// replace puts an empty etcd at the same address.
func (s *server) replace() {
	s.kill()
	check(s.t, os.RemoveAll(filepath.Join(s.dir, "data")))
	s.start()
}

func open(t *testing.T, o Options, servers ...*server) *Store {
	for _, s := range servers {
		o.Endpoints = append(o.Endpoints, s.address)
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
	made, err := store.Swap(t.Context(), writes...)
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
